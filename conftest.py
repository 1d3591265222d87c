"""Shared by the tests and the notebooks: the device is chosen before anything imports Triton."""

import pytest
import torch

from ffn_tutorial._machine.environment import SetupError, choose_device, describe_device, notes_on
from ffn_tutorial._machine.turing import is_turing, try_tensor_cores


def pytest_configure(config: pytest.Config) -> None:
    try:
        choose_device()
    except SetupError as error:
        raise pytest.UsageError(str(error)) from None
    if is_turing():  # as setup() does
        try_tensor_cores()
    if hasattr(config.option, "nbval_current_env") and not config.option.nbval_kernel_name:
        config.option.nbval_current_env = True  # never another environment's "python3" kernel
    config.addinivalue_line("markers", "xdist_group: run in one pytest-xdist worker")


def pytest_collectstart(collector: pytest.Collector) -> None:
    """A cost card's HTML varies by device. What other HTML says is also there as plain text."""
    if hasattr(collector, "skip_compare"):  # nbval's
        collector.skip_compare += ("text/html",)


def pytest_report_header() -> list[str]:
    device = choose_device()
    how = "compiled for" if device.type == "cuda" else "interpreted on the"
    lines = [f"Triton kernels: {how} {describe_device(device)}"]
    if is_turing():
        lines.append(f"Tensor cores: {try_tensor_cores().report}")
    return lines + [f"Note: {note}" for note in notes_on(device)]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    gpu = choose_device().type == "cuda"
    absent = {
        "gpu": None if gpu else "needs a GPU",
        "hopper": None if gpu and torch.cuda.get_device_capability() == (9, 0) else "needs sm_90",
        "interpreter": "needs the interpreter: run with TRITON_INTERPRET=1" if gpu else None,
    }
    for item in items:
        if item.path.suffix == ".ipynb":  # a notebook's cells share one kernel
            item.add_marker(pytest.mark.xdist_group(item.path.stem))
        for marker, reason in absent.items():
            if reason and item.get_closest_marker(marker):
                item.add_marker(pytest.mark.skip(reason=reason))


@pytest.fixture(scope="session")
def device() -> torch.device:
    return choose_device()
