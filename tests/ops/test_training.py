"""Gradients in the company of the rest of PyTorch: compile, autocast, checkpointing and DDP."""

import copy
import inspect
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from support import DEVICE, DTYPES, assert_close, check_gradients, ffn_inputs, rand, widen
from torch.utils.checkpoint import checkpoint

import ffn_tutorial as ft
from ffn_tutorial._catalogue import OPS

HALF = DTYPES[-1]


def arguments(op, tokens=5):
    """The catalogue's plainest example, with `tokens` rows in place of 5, and the op's defaults."""
    args = eval(OPS[op].examples[0].replace("5, ", f"{tokens}, "), {"rand": rand})
    bound = inspect.signature(getattr(ft, op)).bind(*args)
    bound.apply_defaults()
    return args if OPS[op].activation else bound.args


def tracked(args):
    return [x.requires_grad_() if torch.is_tensor(x) else x for x in args]


NONLINEAR = [op for op in OPS if op != "vector_add"]
every_op = pytest.mark.parametrize("op", OPS)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize(
    ("shape", "mask_shape", "dim", "layout"),
    [
        ((2, 3, 9, 33), (2, 1, 9, 33), -1, "contiguous"),
        ((2, 9, 33), (33,), -1, "transposed"),
        ((5, 20, 7), (5, 20, 1), 1, "stepped"),
        ((2, 40001), (2, 40001), 1, "padded"),
        ((0, 3, 8), (3, 8), 2, "unaligned"),
    ],
)
def test_softmax_gradients(dtype, shape, mask_shape, dim, layout):
    x, mask = rand(*shape, dtype=dtype, layout=layout), rand(*mask_shape, dtype=dtype)
    mask[mask < -1] = -torch.inf
    # The saved output is rounded, and is used twice.
    options = {"terms": shape[dim], "roundings": 3, "dy_layout": layout, "scale": 0.5}
    check_gradients("softmax", x, mask, dim, **options)
    check_gradients("softmax", x, mask > 0, dim, causal=shape[-1] < 100, **options)


@every_op
def test_only_some_inputs_need_a_gradient(op):
    args = arguments(op)
    tensors = [x for x in tracked(args) if torch.is_tensor(x)]
    out = getattr(ft, op)(*args)
    dy = torch.randn_like(out)
    for wanted, expected in zip(tensors, torch.autograd.grad(out, tensors, dy), strict=True):
        for x in tensors:
            x.requires_grad_(x is wanted)
        assert torch.equal(torch.autograd.grad(getattr(ft, op)(*args), wanted, dy)[0], expected)


@every_op
def test_a_retained_graph_gives_the_same_gradient_twice(op):
    args = tracked(arguments(op))
    loss = getattr(ft, op)(*args).square().sum()
    assert torch.equal(
        *(torch.autograd.grad(loss, args[0], retain_graph=True)[0] for _ in range(2))
    )


@every_op
def test_the_output_can_be_changed_in_place(op):
    args = tracked(arguments(op))
    assert getattr(ft, op)(*args).add_(1).requires_grad


@pytest.mark.parametrize("op", NONLINEAR)
def test_second_and_forward_derivatives_are_refused(op):
    x, *rest = arguments(op)
    with torch.autograd.forward_ad.dual_level(), pytest.raises(NotImplementedError, match="jvp"):
        getattr(ft, op)(torch.autograd.forward_ad.make_dual(x, x), *rest)
    with pytest.raises(NotImplementedError, match="no second derivative"):
        torch.autograd.grad(getattr(ft, op)(x.requires_grad_(), *rest).sum(), x, create_graph=True)


def test_out_is_refused_when_a_gradient_is_needed():
    with pytest.raises(ValueError, match="out must be None"):
        ft.silu_and_mul(rand(2, 8).requires_grad_(), rand(2, 4))


def test_the_block_saves_less_than_eager():
    args = tracked(ffn_inputs((64, 16), 64))
    inputs = {x.untyped_storage().data_ptr() for x in args}

    def saved_bytes(block):
        storages = {}

        def note(x):
            storages[x.untyped_storage().data_ptr()] = x.untyped_storage().nbytes()
            return x

        with torch.autograd.graph.saved_tensors_hooks(note, lambda x: x):
            block(*args)
        return sum(size for address, size in storages.items() if address not in inputs)

    assert saved_bytes(ft.ffn) == 2 * 64 * 64 * 4 < saved_bytes(ft.reference.ffn) / 2


@pytest.mark.parametrize("case", [*OPS, "ffn, keeping nothing", "attention, keeping nothing"])
def test_opcheck(case):
    op = case.partition(",")[0]
    args = tracked(arguments(op))
    folder, activation = OPS[op].folder, OPS[op].activation
    rest = {"act_and_mul": [activation, None], "softmax": [0.5, True], "ffn": [op == case]}
    rest["attention"] = [None, 0.5, True, op == case]
    getattr(ft, op)  # loading the ops registers them
    results = torch.library.opcheck(
        getattr(torch.ops.ffn_tutorial, folder), args + rest.get(folder, [])
    )
    assert set(results.values()) == {"SUCCESS"}


@every_op
def test_compiles_whole_with_a_dynamic_token_count(op):
    torch.compiler.reset()
    backend = "inductor" if DEVICE.type == "cuda" else "aot_eager"
    compiled = torch.compile(getattr(ft, op), fullgraph=True, dynamic=True, backend=backend)
    check_gradients(op, *arguments(op, 6), terms=64, roundings=8, op=compiled)
    with torch.compiler.set_stance("fail_on_recompile"):
        check_gradients(op, *arguments(op, 11), terms=64, roundings=8, op=compiled)


def test_compiling_is_the_first_use():
    code = (
        "import torch, ffn_tutorial as ft;"
        f"x = torch.randn(3, 8, device='{DEVICE}');"
        "f = torch.compile(lambda x: ft.softmax(x), fullgraph=True, backend='aot_eager');"
        "torch.testing.assert_close(f(x), x.softmax(-1))"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


# PyTorch's own op, where autocast treats it differently from the reference's formula.
MATCHING = {
    "vector_add": torch.add,
    "matmul": lambda a, b, bias, _, residual: F.gelu(F.linear(a, b.T, bias)) + residual,
    "rmsnorm": lambda x, w, eps: F.rms_norm(x, w.shape, w, eps),
    "softmax": lambda x, mask, dim: (x + mask).softmax(dim),
    "attention": lambda *args: F.scaled_dot_product_attention(*args, enable_gqa=True),
}


@every_op
@pytest.mark.parametrize("dtype", [torch.float32, HALF], ids=str)
def test_autocast(op, dtype):
    args = tracked([x.to(dtype) if torch.is_tensor(x) else x for x in arguments(op)])
    wide = tracked([widen(x) for x in args])
    with torch.autocast(DEVICE.type, HALF):
        got, theirs = getattr(ft, op)(*args), MATCHING.get(op, getattr(ft.reference, op))(*args)
    # PyTorch's norm would turn a half-precision residual stream into fp32 on some devices only.
    assert got.dtype == (dtype if op == "ffn" else theirs.dtype)
    expected, dy = getattr(ft.reference, op)(*wide), torch.randn_like(got).to(HALF)
    assert_close(got.to(HALF), expected, terms=64, roundings=8)
    got.backward(dy.to(got.dtype))
    expected.backward(dy.double())
    for x, exact in zip(args, wide, strict=True):
        if torch.is_tensor(x):
            assert x.grad.dtype == dtype
            assert_close(x.grad.to(HALF), exact.grad, terms=64, roundings=12)


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_activation_checkpointing(use_reentrant):
    plain = torch.nn.Sequential(ft.nn.GatedFFN(16, 24), ft.nn.RMSNorm(16)).to(DEVICE)
    twin, x, dy = copy.deepcopy(plain), rand(5, 16).requires_grad_(), rand(5, 16)

    def run(model, x):
        return ft.softmax(ft.matmul(ft.silu_and_mul(model(x)), dy.new_ones(8, 16).tril()))

    run(plain, x).backward(dy)
    checkpoint(run, twin, x, use_reentrant=use_reentrant).backward(dy)
    for ours, theirs in zip(twin.parameters(), plain.parameters(), strict=True):
        assert ours.grad.any() and torch.equal(ours.grad, theirs.grad)


def test_distributed_data_parallel(tmp_path):
    script = Path(__file__).with_name("ddp_worker.py")
    ranks = [
        subprocess.Popen([sys.executable, script, str(n), tmp_path / "store"]) for n in range(2)
    ]
    try:
        assert [rank.wait(300) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()


def test_modules_save_and_load(tmp_path):
    block = ft.nn.GatedFFN(16, 24, activation="gelu", device=DEVICE)
    names = ["norm.weight", "gate_proj.weight", "up_proj.weight", "down_proj.weight"]
    assert list(block.state_dict()) == names  # checkpoints in users' hands depend on these
    torch.save(block.state_dict(), tmp_path / "block.pt")
    loaded = ft.nn.GatedFFN(16, 24, activation="gelu", device=DEVICE)
    loaded.load_state_dict(torch.load(tmp_path / "block.pt"))
    x, (w_norm, *linears) = rand(3, 16), map(widen, block.parameters())
    expected = ft.reference.ffn(widen(x), w_norm, *(w.T for w in linears), activation="gelu")
    assert_close(loaded(x), expected, terms=40, roundings=4)
