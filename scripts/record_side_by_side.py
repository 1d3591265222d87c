"""Time rows of the benchmark in several processes, which is many times quicker than `bench`.

Usage: python scripts/record_side_by_side.py RESULTS.json OP...

Most of a row's time goes on compiling. So the processes compile side by side, and each pauses the
others while it times its own row. RESULTS.json must not exist yet, and is rewritten after each row.
"""

import multiprocessing
import os
import signal
import sys
import time
from pathlib import Path
from typing import Any

from ffn_tutorial._machine.output import check_output
from ffn_tutorial.bench import _results, _run
from ffn_tutorial.bench._command import _is_chosen
from ffn_tutorial.bench._results import Row, Timing
from ffn_tutorial.bench._timing import time_contenders
from ffn_tutorial.bench._workloads import WORKLOADS

FORK = multiprocessing.get_context("fork")
PROCESSES = min(len(os.sched_getaffinity(0)), 16)
TURN = FORK.Lock()
PIDS: Any = FORK.Array("i", PROCESSES, lock=False)


def join() -> None:
    with TURN:
        PIDS[list(PIDS).index(0)] = os.getpid()
    vars(_run)["time_contenders"] = time_alone


def signal_the_others(number: int) -> None:
    for pid in set(PIDS) - {0, os.getpid()}:
        os.kill(pid, number)


def time_alone(contenders: Any, graph: bool, rounds: int) -> dict[str, Timing]:
    for call in contenders.values():  # a limit has not been compiled yet
        call()
    with TURN:
        try:
            signal_the_others(signal.SIGSTOP)
            time.sleep(0.03)  # for the kernels that they had launched
            return time_contenders(contenders, graph, rounds)
        finally:
            signal_the_others(signal.SIGCONT)


def time_row(key: str) -> Row | str:
    try:
        return _run.run_workload(WORKLOADS[key], quick=False)
    except Exception as error:  # the other rows can still be timed
        return f"{key}: FAILED, {type(error).__name__}: {error}"


def record(file: Path, keys: list[str]) -> bool:
    """Whether every row was timed."""
    check_output(file, overwrite=False)
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    rows: list[Row] = []
    with FORK.Pool(PROCESSES, join) as pool:
        for result in pool.imap_unordered(time_row, keys):
            if isinstance(result, str):
                print(result, flush=True)
            else:
                rows.append(result)
                _results.save(rows, file, overwrite=True)
    return len(rows) == len(keys)


if __name__ == "__main__":
    chosen = [key for key in WORKLOADS if _is_chosen(key, sys.argv[2:])]
    if not chosen:
        sys.exit(__doc__)
    sys.exit(not record(Path(sys.argv[1]), chosen))
