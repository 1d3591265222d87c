"""`nn.GatedFFN` computes what its parts do, whatever is done to them."""

import pytest
import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from models import (
    EDITS,
    WEIGHT_EDITS,
    Adapter,
    Doubling,
    add_bias,
    assert_same,
    gradients,
    subclass_weight,
)
from support import DEVICE, DTYPES, rand

import ffn_tutorial as ft

pytestmark = pytest.mark.filterwarnings("error:.*running unfused")


@triton.jit
def relu2(x):
    return tl.maximum(x, 0.0) * x


@triton.jit
def relu2_derivative(x):
    return 2 * tl.maximum(x, 0.0)


def by_its_parts(block, x, activation=F.silu):
    h = block.norm(x)
    return x + block.down_proj(activation(block.gate_proj(h)) * block.up_proj(h))


def add_adapter(block):
    block.up_proj = Adapter(block.up_proj)
    return block


def check_edit(edit, where="", activation="silu", in_pytorch=F.silu, run=lambda block: block):
    ours = ft.nn.GatedFFN(16, 24, activation=activation, device=DEVICE)
    theirs = ft.nn.GatedFFN(16, 24, device=DEVICE)
    theirs.load_state_dict(ours.state_dict())
    for block in (ours, theirs):
        edit(block.get_submodule(where))
    x, dy = rand(2, 5, 16).requires_grad_(), rand(2, 5, 16)
    twin = x.detach().requires_grad_()
    with pytest.warns(UserWarning, match=f"running unfused.*{where}"):
        got = run(ours)(x)
    expected = by_its_parts(theirs, twin, in_pytorch)
    got.backward(dy)
    expected.backward(dy)
    assert_same((got, x.grad, gradients(ours)), (expected, twin.grad, gradients(theirs)))
    assert all(gradient is not None for gradient in gradients(ours).values())


@pytest.mark.parametrize("where", ["norm", "gate_proj", "up_proj", "down_proj"])
@pytest.mark.parametrize("edit", EDITS | WEIGHT_EDITS)
def test_an_edited_part(edit, where):
    check_edit((EDITS | WEIGHT_EDITS)[edit], where)


@pytest.mark.parametrize(
    "edit",
    [
        add_adapter,
        lambda block: add_bias(block.down_proj),
        lambda block: subclass_weight(block.gate_proj),
        lambda block: setattr(block, "norm", Doubling()),
        lambda block: setattr(block, "norm", torch.nn.LayerNorm(16, device=DEVICE)),
    ],
)
def test_a_replaced_part(edit):
    check_edit(edit)


@pytest.mark.parametrize("compiled", [False, True])
def test_your_own_activation_trains_unfused(compiled):
    torch.compiler.reset()
    run = lambda b: torch.compile(b, fullgraph=True, backend="aot_eager", disable=not compiled)  # noqa: E731
    check_edit(add_adapter, "", (relu2, relu2_derivative), lambda x: x.relu() * x, run)


def test_pefts_lora_takes_effect():
    peft = pytest.importorskip("peft", reason="needs peft")
    config = peft.LoraConfig(target_modules=["up_proj"], init_lora_weights=False)
    block, x = peft.inject_adapter_in_model(config, ft.nn.GatedFFN(16, 24).to(DEVICE)), rand(3, 16)
    with pytest.warns(UserWarning, match="running unfused"):
        assert_same(block(x), by_its_parts(block, x))


@pytest.mark.parametrize("dtype", [torch.float32, DTYPES[-1]])
def test_unfused_under_autocast(dtype):
    block, x = add_adapter(ft.nn.GatedFFN(16, 24, device=DEVICE)), rand(9, 16, dtype=dtype)
    exact = by_its_parts(block, x.float())
    with torch.autocast(DEVICE.type, DTYPES[-1]), pytest.warns(UserWarning, match="unfused"):
        ours, theirs = block(x), by_its_parts(block, x)
    assert ours.dtype == dtype and (ours - exact).norm() < 2 * (theirs - exact).norm()


@pytest.mark.parametrize("strict", [False, True])
def test_a_stock_block_exports_as_one_ffn(strict):
    block, x = ft.nn.GatedFFN(16, 24, device=DEVICE), rand(3, 16)
    program = torch.export.export(block, (x,), strict=strict)
    assert "ffn_tutorial.ffn.default" in [str(node.target) for node in program.graph.nodes]
    assert_same(program.module()(x), by_its_parts(block, x))
