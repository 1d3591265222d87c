"""Timing one workload: every contender is checked, then all are timed together."""

import gc
from typing import Any

import torch

from .._hooks.guard import replaced
from .._machine.environment import dtype_name, half_dtype
from ._agreement import disagreement
from ._contenders import OURS
from ._peers import AUTOTUNE, EAGER
from ._results import Row
from ._timing import ROUNDS, Call, time_contenders
from ._workloads import SWEEPS, Workload


def _with_fp32_sums(call: Call) -> Any:
    """Left alone, cuBLAS may add up the parts of a long K in half precision."""
    names = [f"allow_{half}_reduced_precision_reduction" for half in ("bf16", "fp16")]
    with replaced((torch.backends.cuda.matmul, name, False) for name in names):
        return call()


@torch.no_grad()
def run_workload(workload: Workload, quick: bool) -> Row:
    in_sweep = workload.key.startswith(SWEEPS)
    dtype = workload.dtype or half_dtype(torch.device("cuda"))
    torch.compiler.reset()
    torch.manual_seed(0)
    contest = workload.build(dtype)
    expected = _with_fp32_sums(contest.calls[EAGER])

    calls, missing = {}, {}
    for name, call in contest.calls.items():
        if name == AUTOTUNE and (quick or in_sweep):
            continue
        try:
            over = disagreement(call(), expected, dtype, contest.depth)
            if over > 1 and name != EAGER:  # eager is timed as people run it
                raise ArithmeticError(f"{over:.2g} times the tolerance against eager PyTorch")
            calls[name] = call
        except Exception as failure:  # a peer's failure is a finding; ours is a bug
            if name == OURS:
                raise
            absent = isinstance(failure, ModuleNotFoundError)
            first_line = f"{type(failure).__name__}: {failure}".splitlines()[0][:120]
            missing[name] = "not installed" if absent else first_line
    del expected

    timings = time_contenders(calls | contest.limit, workload.graph, 5 if in_sweep else ROUNDS)
    for name, timing in timings.items():
        timing.role = "ours" if name == OURS else "limit" if name in contest.limit else "peer"
    del contest, calls
    gc.collect()
    torch.cuda.empty_cache()
    return Row(
        workload.key, workload.title, dtype_name(dtype), workload.graph, timings, missing=missing
    )
