"""No exercise is passed by a function that its notebook gives or shows, or by an earlier answer.

A later answer may well do an earlier job, but a learner who has it has nothing left to copy.
"""

import ast
import inspect
import re
import runpy

import pytest
from lessons import SOURCES, solved

from ffn_tutorial._hooks.launches import python_function
from ffn_tutorial.course import check
from ffn_tutorial.course._lessons import exercises_by_lesson
from ffn_tutorial.course._source import _functions_for

# For each exercise, the functions that take its arguments and do a similar job.
LOOKALIKES = {
    "00": {
        "square_blocks": ["double", "fused_chain"],
        "reverse_vector": ["square_blocks"],
        "negate_blocks": ["faulty_negate", "reverse_vector"],
    },
    "01": {
        "vector_add": ["printing_add"],
        "vector_multiply": ["faulty_multiply", "vector_add"],
    },
    "02": {
        "matmul": ["one_tile_matmul", "faulty_matmul"],
        "batched_matmul": ["faulty_matmul", "matmul"],
    },
    "03": {
        "flat_matmul": ["faulty_matmul"],
        "grouped_order": ["grouped_tile", "faulty_order"],
        "banded_order": ["faulty_order", "grouped_order", "grouped_tile"],
        "tuned_matmul": ["flat_matmul"],
    },
    "04": {
        "tanh_gelu": ["squared_relu"],
        "linear_gelu": ["matmul_bias"],
        "matmul_bias_relu": ["matmul_bias", "linear_gelu"],
    },
    "05": {
        "row_rms": ["row_largest"],
        "layernorm_repaired": ["faulty_layernorm", "rmsnorm"],
        "rmsnorm_in_chunks": ["rmsnorm"],
    },
    "06": {
        "silu_and_mul": ["faulty_geglu"],
        "geglu_repaired": ["faulty_geglu", "silu_and_mul"],
        "any_act_and_mul": ["geglu_repaired"],
        "mish": ["squared_relu"],
    },
    "07": {
        "ffn_steps": ["ffn_in_six", "ffn_in_five"],
        "gated_product": ["gate_with_epilogue"],
        "post_norm_ffn": ["faulty_post_norm_ffn", "ffn_in_five"],
    },
    "08": {
        "stable_softmax": ["naive_softmax"],
        "masked_softmax": ["stable_softmax"],
        "causal_softmax": ["faulty_causal_softmax", "stable_softmax"],
        "chunked_softmax": ["masked_softmax"],
    },
    "10": {"rmsnorm_dw_repeatable": ["faulty_dw", "atomic_dw"]},
    "11": {"swiglu_fake": ["square_fake"], "layer_ffn": ["faulty_layer_ffn"]},
    "13": {
        "flash_attention": ["unfused_attention"],
        "causal_attention": ["flash_attention"],
        "window_attention": ["causal_attention"],
        "grouped_attention": ["causal_attention"],
    },
    "14": {
        "atomic_backward": ["attention_dkdv"],
        "attention_dq": ["atomic_backward", "attention_dkdv"],
        "causal_dv": ["faulty_dv"],
    },
    "15": {"quantize_int4": ["quantize_int8"], "int4_matvec": ["int8_matvec", "unpack_int4"]},
    "16": {
        "end_step": ["faulty_end_step"],
        "token_qkv": ["qkv_in_pytorch"],
        "token_attention": ["attention_in_pytorch"],
    },
}
PAIRS = [
    pytest.param(number, exercise, other, id=f"{exercise}-{other}")
    for number, exercises in LOOKALIKES.items()
    for exercise, others in exercises.items()
    for other in others
]
pytestmark = pytest.mark.xdist_group("copying")


def is_a_definition(node):
    if isinstance(node, ast.Assign):
        return ast.unparse(node.targets[0]).isupper()
    return isinstance(node, ast.FunctionDef | ast.Import | ast.ImportFrom)


@pytest.fixture(scope="module")
def definitions(tmp_path_factory, device):
    """A solved lesson's functions and constants, with none of its demonstrations run."""
    loaded = {}

    def load(number):
        if number not in loaded:
            cells = [cell.source for cell in solved(number).cells if cell.cell_type == "code"]
            nodes = [node for cell in cells[1:] for node in ast.parse(cell).body]
            lines = [ast.unparse(node) for node in nodes if is_a_definition(node)]
            text = "\n".join(["import ffn_tutorial as ft", *lines])
            # Custom ops would stay registered in this process, and transformers is slow to load.
            text = re.sub(
                r"^(@torch\.library|@square\.|import transformers).*", "", text, flags=re.M
            )
            path = tmp_path_factory.mktemp("lesson") / f"lesson_{number}.py"
            path.write_text(text, encoding="utf-8")
            loaded[number] = runpy.run_path(str(path), {"DEVICE": device})
        return loaded[number]

    return load


def in_place_of(answer, other):
    """`other`, given those of the answer's arguments that it has a use for."""
    if not inspect.isfunction(other):
        return other
    wanted, taken = (list(inspect.signature(f).parameters) for f in (answer, other))
    if len(taken) >= len(wanted):
        return other
    places = [wanted.index(name) for name in taken]
    return lambda *args: other(*(args[place] for place in places))


@pytest.mark.parametrize(("number", "exercise", "other"), PAIRS)
def test_another_function_of_the_lesson_fails(definitions, number, exercise, other):
    lesson = definitions(number)
    report = check(exercise, in_place_of(lesson[exercise], lesson[other]), demonstration=True)
    assert report.status == "failed", str(report)
    assert "NameError" not in str(report), "the lesson was not loaded whole"


@pytest.mark.parametrize("number", LOOKALIKES)
def test_the_pairs_name_the_lessons_current_exercises(number):
    assert set(LOOKALIKES[number]) <= {e.name for e in exercises_by_lesson()[number]}


@pytest.mark.parametrize("number", LOOKALIKES)
def test_no_shown_source_takes_the_arguments_of_an_answer(definitions, number):
    """The package's kernels may be shown. One that comes with its launcher is a whole answer."""

    def parameters(function):
        return list(inspect.signature(python_function(function)).parameters)

    lesson = definitions(number)
    text = SOURCES[number].read_text(encoding="utf-8")
    shown = []
    for argument in re.findall(r"^ft\.course\.show_source\((.*)\)", text, re.M):
        value = eval(argument, lesson)
        shown += _functions_for(value) if isinstance(value, str) else [value]
    answers = [parameters(lesson[e.function]) for e in exercises_by_lesson()[number]]
    assert [function for function in shown if parameters(function) in answers] == []
