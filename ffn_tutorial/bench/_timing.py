"""Timing GPU work fairly: shuffled rounds, a cold cache, and the same treatment for everyone."""

import functools
import random
import statistics
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from ._results import Timing

Call = Callable[[], Any]
ROUNDS = 7


@functools.cache
def _flush_buffer(device: int) -> Tensor:
    size = 4 * torch.cuda.get_device_properties(device).L2_cache_size
    return torch.zeros(size // 4, dtype=torch.int32, device=f"cuda:{device}")


def _capture(call: Call) -> Call:
    graph = torch.cuda.CUDAGraph()
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        call()  # libraries set up a workspace for each new stream, which cannot be captured
        graph.capture_begin()
        try:
            call()
        finally:
            graph.capture_end()
    torch.cuda.current_stream().wait_stream(stream)
    return graph.replay


def _round(call: Call, repeats: int) -> float:
    """The median time of `repeats` calls, in µs, each starting with the L2 cache flushed."""
    flush = _flush_buffer(torch.cuda.current_device())
    events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(repeats)]
    for start, end in events:
        flush.zero_()
        start.record()
        call()
        end.record()
    torch.cuda.synchronize()
    return statistics.median(1000 * start.elapsed_time(end) for start, end in events)


def peak_bytes(call: Call) -> int:
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    call()
    return torch.cuda.max_memory_allocated() - before


def time_contenders(
    contenders: Mapping[str, Call], graph: bool, rounds: int = ROUNDS, round_us: float = 8000
) -> dict[str, Timing]:
    """Each contender's median over the rounds. A GPU's clock drifts, so each round is shuffled."""
    calls, peaks, repeats = {}, {}, {}
    for name, call in contenders.items():
        call()  # compiles
        peaks[name] = peak_bytes(call)
        calls[name] = _capture(call) if graph else call
        repeats[name] = min(max(round(round_us / (_round(calls[name], 2) + 100)), 5), 40)
    medians: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name in random.sample(list(calls), len(calls)):
            medians[name].append(round(_round(calls[name], repeats[name]), 2))
    return {
        name: Timing(statistics.median(times), min(times), max(times), peak_bytes=peaks[name])
        for name, times in medians.items()
    }
