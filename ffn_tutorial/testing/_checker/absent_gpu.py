"""The GPU that a launcher finds when it asks, in a worker that has none."""

import contextlib
import sys
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import torch

# PyTorch, Triton and the package go on seeing the truth, or they would try to use the GPU.
_NOT_FOOLED = ("torch", "triton", "ffn_tutorial")
_MEMORY = 80 * 2**30


class StandInProperties:
    """An H100's, but with few SMs, so that a persistent kernel has few programs to interpret."""

    name = "NVIDIA H100 (stand-in)"
    major, minor = 9, 0
    multi_processor_count = 4
    total_memory = _MEMORY
    L2_cache_size = 50 * 2**20
    warp_size = 32
    regs_per_multiprocessor = 65536
    max_threads_per_block = 1024
    max_threads_per_multi_processor = 2048
    shared_memory_per_block = 49152
    shared_memory_per_block_optin = 232448
    shared_memory_per_multiprocessor = 233472
    is_integrated = is_multi_gpu_board = 0
    gcnArchName = name


def _always(answer: Any) -> Any:
    return lambda *args, **kwargs: answer


class StandInQueue(contextlib.AbstractContextManager[Any]):
    """A stream, an event or a choice of device. Work is done at once, so none has anything to do."""

    cuda_stream = device_index = 0
    device = torch.device("cpu")
    __init__ = __exit__ = _always(None)
    synchronize = wait_stream = wait_event = wait = record = _always(None)
    query = _always(True)

    def record_event(self, event: Any = None) -> Any:
        return event or StandInQueue()


ANSWERS: dict[str, Any] = {
    "is_available": _always(True),
    "is_bf16_supported": _always(True),
    "is_tf32_supported": _always(True),
    "is_current_stream_capturing": _always(False),
    "device_count": _always(1),
    "current_device": _always(0),
    "get_device_name": _always(StandInProperties.name),
    "get_device_capability": lambda *_, **__: (StandInProperties.major, StandInProperties.minor),
    "get_device_properties": _always(StandInProperties()),
    "mem_get_info": _always((_MEMORY, _MEMORY)),
    **dict.fromkeys(("current_stream", "default_stream"), _always(StandInQueue())),
    **dict.fromkeys(("Stream", "Event", "stream", "device", "device_of"), StandInQueue),
    **dict.fromkeys(("init", "set_device", "set_stream", "synchronize"), _always(None)),
    "nvtx": types.SimpleNamespace(range=StandInQueue, range_push=_always(0), range_pop=_always(0)),
}


def is_fooled(asker: types.FrameType) -> bool:
    return (asker.f_globals.get("__name__") or "").partition(".")[0] not in _NOT_FOOLED


def names_gpu(value: Any) -> bool:
    return isinstance(value, (str, torch.device)) and str(value).partition(":")[0] == "cuda"


def pretended(func: Callable[..., Any], says_cuda: bool) -> Any:
    """What a CPU tensor's `.is_cuda` or `.device` claims, if `func` reads one. A mode calls this."""
    attribute = getattr(func, "__self__", None)
    if attribute is torch.Tensor.device and says_cuda and is_fooled(sys._getframe(2)):
        return torch.device("cuda", 0)
    return attribute is torch.Tensor.is_cuda


def for_the_cpu(
    func: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
) -> tuple[Callable[..., Any], Sequence[Any], dict[str, Any]]:
    """The same call of PyTorch's, with the CPU wherever it names a GPU."""
    cpu = torch.device("cpu")
    if getattr(func, "__name__", "") == "cuda":
        return torch.Tensor.to, (args[0], cpu), {}
    if isinstance(kwargs.get("device"), int) or names_gpu(kwargs.get("device")):
        kwargs = kwargs | {"device": cpu}
    return func, [cpu if names_gpu(arg) else arg for arg in args], kwargs


class _CudaWithAStandIn(types.ModuleType):
    def __getattribute__(self, name: str) -> Any:
        if name in ANSWERS and is_fooled(sys._getframe(1)):
            return ANSWERS[name]
        return super().__getattribute__(name)


def from_cuda(name: str) -> Any:
    """What `from torch.cuda import name` gives a launcher in this process."""
    return ANSWERS[name] if isinstance(torch.cuda, _CudaWithAStandIn) else getattr(torch.cuda, name)


def pretend_there_is_a_gpu() -> None:
    """For the rest of this process's life."""
    from ..._hooks.driver import stand_in_for_driver
    from ..._hooks.guard import ApiMoved
    from ...kernels.common.device import Gpu

    torch.cuda.__class__ = _CudaWithAStandIn
    facts = StandInProperties
    arch = 10 * facts.major + facts.minor
    with contextlib.suppress(ApiMoved):  # then a launcher that asks the driver is not checked
        stand_in_for_driver(
            Gpu(arch, facts.multi_processor_count, facts.shared_memory_per_block_optin)
        )


@contextlib.contextmanager
def standing_in_for(target: str) -> Iterator[None]:
    """For a while, launchers find that GPU, with all of its SMs. So do the package's."""
    from ..._hooks.offline import TARGETS
    from ...kernels.common.device import KNOWN_GPUS

    gpu = TARGETS[target].gpu
    facts: dict[str, Any] = {
        "major": gpu.arch // 10,
        "minor": gpu.arch % 10,
        "multi_processor_count": gpu.sms,
        "shared_memory_per_block_optin": gpu.shared_memory,
    }
    try:
        with (
            mock.patch.multiple(StandInProperties, **facts),
            mock.patch.dict(KNOWN_GPUS, {torch.device("cpu"): gpu}),
        ):
            pretend_there_is_a_gpu()
            yield
    finally:
        pretend_there_is_a_gpu()
