"""No op is left out of the table, and each is wired as the others are."""

import collections
import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import DTYPES, check_op, rand

import ffn_tutorial as ft
from ffn_tutorial import _ops
from ffn_tutorial._catalogue import OPS
from ffn_tutorial._cli.export import SOURCES
from ffn_tutorial._cli.export.extract import Library
from ffn_tutorial.bench._workloads import WORKLOADS


def test_the_table_holds_every_op():
    assert OPS.keys() == set(_ops.__all__) - {"make_act_and_mul"} <= set(ft.__all__)
    kernels = Path(ft.__file__).with_name("kernels")
    folders = {path.stem for path in kernels.glob("[!_]*")} - {
        "common",
        "tuning",
        "quantized",
        "qkv",
    }
    assert {op.folder for op in OPS.values()} == folders
    benched = {key.partition("/")[0] for key in WORKLOADS}
    assert {op.folder for name, op in OPS.items() if name in benched} == folders


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("op", OPS)
def test_its_examples(op, dtype):
    for example in OPS[op].examples:
        args = eval(example, {"rand": lambda *shape: rand(*shape, dtype=dtype)})
        check_op(op, *args, terms=args[0].numel(), roundings=4 if op == "ffn" else 1)


def test_export_can_merge_the_files():
    """The one name that is defined twice is never reached from an op."""
    names = collections.Counter(d.name for file in SOURCES for d in Library([]).read(file))
    assert {name for name, count in names.items() if count > 1} == {"vector_add"}


OWN_KERNEL = """
import torch, triton, triton.language as tl
from triton.runtime import interpreter

@triton.jit
def kernel(x_ptr, out_ptr):
    tl.store(out_ptr, tl.load(x_ptr))

def observe():
    out = torch.empty(1, dtype=torch.bfloat16)
    kernel[(1,)](torch.tensor([1.007]), out)
    owners = (interpreter, interpreter.InterpreterBuilder, interpreter.GridExecutor)
    return out.item(), [dict(vars(owner)) for owner in owners]

before = observe()
import ffn_tutorial as ft
x = torch.full((1, 16), 1.007).bfloat16()
assert ft.matmul(x, x.T).item() == (x.float() @ x.float().T).bfloat16().item()
assert observe() == before
"""


def test_using_an_op_leaves_the_users_own_kernels_as_they_were(tmp_path):
    (tmp_path / "own.py").write_text(OWN_KERNEL)
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    run = subprocess.run(
        [sys.executable, tmp_path / "own.py"], env=environment, capture_output=True
    )
    assert run.returncode == 0, run.stderr.decode()
