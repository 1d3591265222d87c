"""Launch what the solved lessons do: each answer at its realistic size, and each measurement."""

import ast
import re
import sys
import types
from functools import partial
from unittest import mock

import torch
from lessons import SOURCES
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

import ffn_tutorial as ft
from ffn_tutorial.course._lessons import exercises_by_lesson
from ffn_tutorial.testing._cost.inputs import Layout, to_layouts, to_tensors
from ffn_tutorial.testing._cost.launcher import OnTheCpu, seeded

DEFINITIONS = (ast.FunctionDef, ast.ClassDef, ast.Import, ast.ImportFrom)
MAKERS = ("partial(", "ft.make_act_and_mul(")  # of functions
NO_KERNEL_OF_ITS_OWN = {"11/model"}  # a whole model, which takes long to build


class NoLargeWork(TorchDispatchMode):
    """PyTorch gives a large result its shape and memory, but works out no values."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if func.namespace != "aten" or func.is_view or func is torch.ops.aten.set_.source_Storage:
            return func(*args, **kwargs)
        tensors = [x for x in tree_leaves((args, kwargs)) if torch.is_tensor(x)]
        if tensors and all(x.numel() < 2**17 for x in tensors):
            return func(*args, **kwargs)
        if func is torch.ops.aten.all.default:  # a check of the values, such as ft.quantize's
            return torch.tensor(True)
        if func._schema.is_mutable:
            return kwargs.get("out", args[0])
        args, kwargs = tree_map_only(torch.Tensor, lambda x: x.to("meta"), (args, kwargs))
        result = func(*args, **kwargs | ({"device": "meta"} if "device" in kwargs else {}))
        return tree_map_only(torch.Tensor, lambda x: Layout.of(x).allocate(), result)


def without_demonstrations(nodes):
    """The definitions and the measurements."""
    measuring = ["ft.course.measure("]
    for node in nodes:
        text = ast.unparse(node)
        if isinstance(node, ast.FunctionDef) and measuring[0] in text:
            measuring.append(f"{node.name}(")
        if isinstance(node, ast.Assign | ast.Expr):
            value = ast.unparse(node.value)
            is_constant = re.match(r"[A-Z_\d, ()]+ = ", text) and "setup()" not in value
            if is_constant or value.startswith((*measuring, *MAKERS)) or ".register_" in value:
                yield node
        elif isinstance(node, DEFINITIONS) and text != "import transformers":
            yield node


def load(number):
    """The lesson's names, and the arguments of each call of `measure`."""
    source, measured = SOURCES[number], []
    tree = ast.parse(source.read_text(encoding="utf-8"))
    tree.body = list(without_demonstrations(tree.body))
    lesson = sys.modules[f"lesson_{number}"] = types.ModuleType(f"lesson_{number}")
    lesson.DEVICE, lesson.transformers = torch.device("cpu"), mock.MagicMock()
    with mock.patch.object(ft.course, "measure", lambda *args, **kw: measured.append((*args, kw))):
        exec(compile(tree, source, "exec"), vars(lesson))
    assert measured, f"no measurement was found in lesson {number}"
    return vars(lesson), measured


def answer(exercise, function, half, is_hopper):
    args = to_tensors(to_layouts(seeded(exercise.realistic.make), floats=False))
    with OnTheCpu(says_cuda=False):
        exercise.call(function, *args)


def measurement(workload, options, half, is_hopper):
    if is_hopper or not options.get("needs_hopper"):
        with NoLargeWork(), OnTheCpu(says_cuda=False):
            for label, contender in workload(options.get("dtype") or half).items():
                if not label.startswith("slow_"):  # lesson 12's, which are slow on purpose
                    contender()


def lesson_calls():
    """By exercise or measurement: a function of the GPU's half dtype, and whether it is sm_90."""
    calls = {}
    for number, exercises in exercises_by_lesson().items():
        names, measured = load(number)
        for exercise in exercises:
            if exercise.realistic:
                calls[exercise.name] = partial(answer, exercise, names[exercise.function])
        for key, workload, options in measured:
            if key not in NO_KERNEL_OF_ITS_OWN:
                calls[key] = partial(measurement, workload, options)
    return calls
