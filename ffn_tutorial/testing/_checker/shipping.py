"""Carrying a user's functions and kernels to another process.

A kernel travels as its Python function and its source text, and is decorated again on arrival, so
it becomes an interpreted or a compiled kernel as that process requires.
"""

import ast
import contextlib
import dis
import inspect
import io
import linecache
import marshal
import os
import pickle
import sys
import textwrap
import traceback
import types
from typing import Any, NamedTuple

import cloudpickle

from ..._hooks.custom_ops import custom_ops_among
from ..._hooks.decorators import is_decorated, outermost_decoration
from ..._hooks.guard import ApiMoved
from .origins import is_installed
from .recipes import recipe_for


class Parcel(NamedTuple):
    sources: dict[str, list[str]]
    pickled: bytes
    search_path: list[str]


class Unshippable(Exception):
    """An object could not be packed or unpacked. The message is a sentence that names it."""


def _names_in_class_bodies(code: types.CodeType) -> set[str]:
    names = {op.argval for op in dis.get_instructions(code) if op.opname == "LOAD_NAME"}
    inner = (constant for constant in code.co_consts if isinstance(constant, types.CodeType))
    return names.union(*map(_names_in_class_bodies, inner))


def _names_in_annotations(kernel: types.FunctionType) -> set[str]:
    """With those in default values. Triton looks them all up again when it reads the source."""
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(kernel)))
    except (OSError, SyntaxError):
        return set()
    parts: list[ast.AST] = [node for node in ast.walk(tree) if isinstance(node, ast.arguments)]
    parts += [node.annotation for node in ast.walk(tree) if isinstance(node, ast.AnnAssign)]
    return {node.id for part in parts for node in ast.walk(part) if isinstance(node, ast.Name)}


class _Packer(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO, undo: contextlib.ExitStack) -> None:
        super().__init__(file)
        self.undo = undo
        self.sources: dict[str, list[str]] = {}
        self.mentioned: set[str] = set()  # every global and attribute that the code names
        self.kernels: set[int] = set()  # the functions beneath Triton's decorators
        self.variables: dict[int, str] = {}  # what the code calls each object
        self.latest: Any = None

    def reducer_override(self, value: Any) -> Any:
        self.latest = value
        if isinstance(value, types.CodeType):
            self.sources[value.co_filename] = linecache.getlines(value.co_filename)
            self.mentioned.update(value.co_names)
            return marshal.loads, (marshal.dumps(value),)  # cloudpickle would drop the file's name
        if is_decorated(value):
            self.kernels.add(id(outermost_decoration(value).inner))
        if own_recipe := recipe_for(value):
            return own_recipe
        if isinstance(value, (types.FunctionType, type)) and not is_installed(value):
            self._send_by_value(sys.modules.get(value.__module__))
        recipe = super().reducer_override(value)
        if isinstance(value, types.FunctionType) and recipe is not NotImplemented:
            self._complete_globals(value, recipe[2][1]["__globals__"])
        return recipe

    def _complete_globals(self, function: types.FunctionType, sent: dict[str, Any]) -> None:
        """cloudpickle sends only the globals that the function's own bytecode reads."""
        names = _names_in_class_bodies(function.__code__)
        if id(function) in self.kernels:
            names |= _names_in_annotations(function)
        sent |= {name: function.__globals__[name] for name in names & function.__globals__.keys()}
        self.variables |= {id(value): name for name, value in sent.items()}
        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        ):
            with contextlib.suppress(ValueError):  # the variable has no value yet
                self.variables[id(cell.cell_contents)] = name

    def _send_by_value(self, module: types.ModuleType | None) -> None:
        """Importing a learner's module again would run it again, so send its functions whole."""
        if module is None or not hasattr(module, "__file__"):
            return
        if module.__name__ not in cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(module)
            self.undo.callback(cloudpickle.unregister_pickle_by_value, module)

    def dump_with_ops(self, value: Any) -> None:
        """Then the custom ops that the code may reach through `torch.ops`, until none is left."""
        self.dump(value)
        sent: list[Any] = []
        while ops := [op for op in custom_ops_among(self.mentioned) if op not in sent]:
            self.dump(ops)
            sent += ops

    def describe_latest(self) -> str:
        kind = f"an object of type {type(self.latest).__name__}"
        name = self.variables.get(id(self.latest))
        return f"`{name}`, {kind}," if name else kind


def require_function(parameter: str, value: Any) -> None:
    if not callable(value) and not is_decorated(value):
        kind = type(value).__name__
        raise TypeError(f"{parameter} must be the function itself, not its result: got {kind}")


def pack(value: Any) -> Parcel:
    file = io.BytesIO()
    with contextlib.ExitStack() as undo:
        packer = _Packer(file, undo)
        try:
            packer.dump_with_ops(value)
        except ApiMoved:
            raise
        except Exception as error:
            culprit = packer.describe_latest()
            sentence = f"Your code uses {culprit} that cannot be sent to the checker's process."
            raise Unshippable(sentence) from error
    return Parcel(packer.sources, file.getvalue(), list(map(os.path.abspath, sys.path)))


def unpack(parcel: Parcel) -> Any:
    sys.path += [entry for entry in parcel.search_path if entry not in sys.path]
    for name, lines in parcel.sources.items():
        if lines:  # an entry with no modification time is never checked against the disk
            linecache.cache[name] = (sum(map(len, lines)), None, lines, name)
    file = io.BytesIO(parcel.pickled)
    unpacker = pickle.Unpickler(file)
    try:
        value = unpacker.load()
        while file.tell() < len(parcel.pickled):
            unpacker.load()  # custom ops, which are defined as they arrive
    except (Exception, SystemExit) as error:
        raise Unshippable(_why_not_rebuilt(error)) from error
    return value


def _why_not_rebuilt(error: BaseException) -> str:
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    methods = [
        frame.f_code.co_qualname for frame in frames if frame.f_code.co_name == "__setstate__"
    ]
    where = f" in {methods[-1]}" if methods else ""
    reason = f"{type(error).__name__}{where}: {error}".splitlines()[0][:200]
    return f"Something that your code uses cannot be rebuilt in the checker's process ({reason})."
