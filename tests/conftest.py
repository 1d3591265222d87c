import os
from pathlib import Path

import pytest
import torch


@pytest.fixture(autouse=True, scope="session")
def _workers_find_the_helpers():
    """A script that a test starts can import `support`, as the test can."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)
        yield


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def _no_cards(request, monkeypatch):
    """A card takes seconds to compile, so only the tests that are about cards get them."""
    if not request.node.get_closest_marker("cards"):
        monkeypatch.setattr("ffn_tutorial.course._check.card_of", lambda answer: None)


@pytest.fixture
def tensor_cores_off():
    """A T4's. They are put back as they were afterwards."""
    from ffn_tutorial._hooks.turing import use_tensor_cores, uses_tensor_cores

    before = uses_tensor_cores()
    use_tensor_cores(False)
    yield
    use_tensor_cores(before)


@pytest.fixture
def as_gpu(monkeypatch, device):
    """Choose paths and tiles as for another GPU. With few SMs, small shapes take many rounds."""
    from ffn_tutorial.kernels.common.device import KNOWN_GPUS, Gpu

    def pretend(arch, sms, shared_memory=232448):
        here = torch.empty(0, device=device).device
        if here.type == "cuda" and torch.cuda.get_device_capability() != (9, 0):
            pytest.skip("only the interpreter and an sm_90 GPU can run every path")
        monkeypatch.setitem(KNOWN_GPUS, here, Gpu(arch, sms, shared_memory))

    return pretend
