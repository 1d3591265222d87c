"""Timing one workload: every contender is checked, then all are timed together."""

import gc

import torch

from .._machine.environment import half_dtype
from ._agreement import disagreement
from ._contenders import OURS
from ._peers import AUTOTUNE, EAGER
from ._results import Row, dtype_name
from ._timing import ROUNDS, time_contenders
from ._workloads import SWEEPS, Workload


@torch.no_grad()
def run_workload(workload: Workload, quick: bool) -> Row:
    in_sweep = workload.key.startswith(SWEEPS)
    dtype = workload.dtype or half_dtype(torch.device("cuda"))
    torch.compiler.reset()
    torch.manual_seed(0)
    contest = workload.build(dtype)
    expected = contest.calls[EAGER]()

    calls, missing = {}, {}
    for name, call in contest.calls.items():
        if name == AUTOTUNE and (quick or in_sweep):
            continue
        try:
            if (over := disagreement(call(), expected, dtype, contest.depth)) > 1:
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
