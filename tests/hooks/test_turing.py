"""A T4's tensor cores: which kernels get them, and that no cache confuses the two lowerings."""

import sys
from functools import partial
from pathlib import Path

import pytest
import torch
import triton
from products import PRODUCTS, SIZE, product
from support import run_imitating

import ffn_tutorial as ft
from ffn_tutorial._hooks.guard import ApiMoved
from ffn_tutorial._hooks.turing import use_tensor_cores, uses_tensor_cores
from ffn_tutorial.course._drawing.compiled import draw_compiled
from ffn_tutorial.kernels.tuning.launch_cache import SETTINGS
from ffn_tutorial.testing._cost.figures import compile_for

pytestmark = pytest.mark.usefixtures("tensor_cores_off")


def factors(dtype=torch.float16, size=SIZE):
    return [torch.empty(size, size, dtype=dtype, device="meta")] * 2


@pytest.mark.parametrize("name", PRODUCTS)
def test_only_fp16_products_get_them_and_all_assemble(name):
    launcher, dtype, gets_them = PRODUCTS[name]
    use_tensor_cores(True)
    cost = ft.testing.cost(launcher, *factors(dtype), gpu="T4")
    assert cost.registers > 0 and ".target sm_75" in cost.assembly
    assert ("mma.sync.aligned.m16n8k8" in cost.assembly) == gets_them
    assert "cp.async" not in cost.assembly and "m16n8k16" not in cost.assembly


def test_an_int8_product_is_left_to_triton():
    """Which, from 3.6 to 3.9, refuses to compile one for a T4."""
    outcomes = []
    for is_on in (False, True):
        use_tensor_cores(is_on)
        outcomes.append(compile_for("sm_75", partial(product, how="integers"), factors(torch.int8)))
    assert outcomes[0] == outcomes[1]


def test_cards_and_pictures_follow_each_switch():
    for state in ("off", "on", "off", "on"):
        use_tensor_cores(state == "on")
        for launcher, size in ((product, SIZE), (ft.matmul, 2048)):
            cost = ft.testing.cost(launcher, *factors(size=size), gpu="T4")
            assert ("mma.sync" in cost.assembly) == (state == "on") and cost.spilled_bytes <= 32
            assert f"T4, tensor cores {state}" in str(cost)
        figure = draw_compiled(compile_for("sm_75", product, factors()), "sm_75")
        assert f"tensor cores {state}" in figure.subfigs[0].get_suptitle()


def test_other_gpus_are_compiled_for_as_before():
    before = ft.testing.cost(product, *factors(), gpu="A100").assembly
    use_tensor_cores(True)
    assert ft.testing.cost(product, *factors(), gpu="A100").assembly == before


def test_the_launch_cache_tells_them_apart():
    before = SETTINGS(triton.knobs)
    use_tensor_cores(True)
    assert SETTINGS(triton.knobs) != before
    use_tensor_cores(False)
    assert SETTINGS(triton.knobs) == before


def test_a_moved_api_changes_nothing(monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ApiMoved, match="tensor cores"):
        patch.delattr(sys.modules["triton.runtime.jit"], "compute_cache_key")
        use_tensor_cores(True)
    assert not uses_tensor_cores() and triton.knobs.runtime.add_stages_inspection_hook is None


@pytest.mark.gpu
def test_every_product_is_exact_in_both_lowerings():
    run = run_imitating("T4", Path(__file__).with_name("products.py"))
    assert run.returncode == 0, run.stderr[-3000:]
