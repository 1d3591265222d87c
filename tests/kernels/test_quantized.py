"""`quantize`, its stored format, and `matmul` and `ffn` on what it returns."""

import copy
import random
from unittest import mock

import pytest
import torch
from support import DEVICE, DTYPES, LAYOUTS, assert_close, ffn_inputs, rand, watched, widen

import ffn_tutorial as ft
from ffn_tutorial.kernels.quantized import few_tokens
from ffn_tutorial.kernels.quantized.hopper import HOPPER_PACKED_TILES

HALF = DTYPES[-1]
either = pytest.mark.parametrize("bits", [8, 4])


def exact(w):
    """In float64, with no rounding of the weights to their dtype."""
    return widen(w) if not hasattr(w, "bits") else copy.deepcopy(w).float().dequantize().double()


def check(name, *args, terms, roundings, **options):
    with watched(*args) as launches:
        got = getattr(ft, name)(*args, **options)
    assert got.dtype == args[0].dtype and got.is_contiguous()
    assert_close(got, getattr(ft.reference, name)(*map(exact, args), **options), terms, roundings)
    return [launch.kernel for launch in launches]


@either
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize(("K", "group"), [(1, 128), (255, 128), (130, 7), (64, 2**40), (9, 1)])
@pytest.mark.parametrize("size", [1e-6, 1.0, 1e4])
def test_each_weight_goes_to_the_nearest_level(bits, dtype, K, group, size):
    w = (rand(K, 6, scale=size) + size * torch.arange(6, device=DEVICE) / 3).to(dtype)
    w[:, 0] = 0
    q = ft.quantize(w, bits, group_size=group)
    assert q.dequantize().shape == q.shape == w.shape and q.dequantize().dtype == dtype
    info, part = torch.finfo(dtype), K if bits == 8 else min(group, K)
    for ours, theirs in zip(exact(q).split(part), w.double().split(part), strict=True):
        step = theirs.abs().amax(0) / 127 if bits == 8 else (theirs.amax(0) - theirs.amin(0)) / 15
        step = step * (1 + info.eps) + info.smallest_normal * info.eps
        assert ((ours - theirs).abs() <= step / 2 + 3e-7 * theirs.abs().amax(0)).all()
    assert not q.dequantize()[:, 0].any()


def test_the_stored_format():
    """Users have saved these, so they must never change within a version."""
    w = torch.tensor([[0.0], [15.0], [3.0], [-127.0], [-97.0]])
    state = {k: v.tolist() for k, v in ft.quantize(w, 4, group_size=3).state_dict().items()}
    assert state == {
        "values": [[0xF0, 0x03, 0x0F]], "scales": [[1, 2]], "zeros": [[0, -127]],
        "_extra_state": [1, 4, 5, 3],
    }  # fmt: skip
    state = {k: v.tolist() for k, v in ft.quantize(w, 8).state_dict().items()}
    assert state == {"values": w.T.tolist(), "scales": [[1]], "_extra_state": [1, 8, 5, 5]}


@either
def test_it_moves_saves_and_loads(bits, tmp_path):
    safetensors = pytest.importorskip("safetensors.torch")
    q, other = (ft.quantize(torch.randn(131, 9), bits).to(DEVICE) for _ in range(2))
    safetensors.save_file(q.state_dict(), tmp_path / "state")
    other.load_state_dict(safetensors.load_file(tmp_path / "state"))
    torch.save(q, tmp_path / "whole")
    x = rand(2, 131)
    for loaded in (other, torch.load(tmp_path / "whole", weights_only=False)):
        assert torch.equal(ft.matmul(x, loaded), ft.matmul(x, q))


def test_another_format_is_refused_and_changes_nothing():
    q, other = (ft.quantize(rand(200, 3), 4, group_size=size) for size in (128, 100))
    before = q.dequantize()
    with pytest.raises(ValueError, match="group_size"):
        q.load_state_dict(other.state_dict())
    with pytest.raises(ValueError, match="Upgrade"):
        q.load_state_dict(q.state_dict() | {"_extra_state": torch.tensor([2, 4, 200, 128])})
    assert torch.equal(q.dequantize(), before)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda w: ft.quantize(w / 0, 8), ValueError, "NaN or an infinity"),
        (lambda w: ft.quantize(w * torch.nan, 4), ValueError, "NaN or an infinity"),
        (lambda w: ft.quantize(w, 3), ValueError, "8 or 4"),
        (lambda w: ft.quantize(w, 8.0), TypeError, "bits must be an int"),
        (lambda w: ft.quantize(w, 4, group_size=0), ValueError, "at least 1"),
        (lambda w: ft.quantize(w[0], 4), ValueError, r"\(K, N\)"),
        (lambda w: ft.quantize(w.int(), 4), TypeError, "dtype"),
        (lambda w: ft.matmul(w, ft.quantize(w, 4)), ValueError, r"b must have shape \(3, N\)"),
        (lambda w: ft.matmul(w.T, ft.quantize(w, 8).to("meta")), ValueError, "b must be on"),
        (lambda w: ft.ffn(w.T, w[:, 0], w, w, ft.quantize(w, 8)), ValueError, "w_down must have"),
    ],
)
def test_bad_input(call, error, words):
    with pytest.raises(error, match=words):
        call(rand(4, 3))


@pytest.mark.parametrize("seed", range(30))
def test_random_products(seed, as_gpu):
    rng = random.Random(seed)
    if seed % 2:  # a GPU's tiles, and its splits
        as_gpu(rng.choice((80, 90)), sms=rng.choice((1, 8)))
    M, dtype = rng.choice((1, 1, 2, 16, 17, 70, 257)), rng.choice([*DTYPES, HALF])
    K, N = rng.choice((1, 37, 128, 576, 1025, 1280)), rng.choice((1, 24, 67))
    group, layout = rng.choice((128, 128, 32, 48, 5, 4096)), rng.choice(LAYOUTS)
    b = ft.quantize(rand(K, N, dtype=dtype, scale=K**-0.5), rng.choice((8, 4)), group_size=group)
    bias, residual = (
        rand(*shape, dtype=dtype, layout=layout) if rng.random() < 0.6 else None
        for shape in ((N,), (1, M, N))
    )
    a, activation = rand(1, M, K, dtype=dtype, layout=layout), rng.choice((None, "gelu"))
    check("matmul", a, b, bias, activation, residual, terms=K, roundings=3)


@either
@pytest.mark.parametrize("tile", HOPPER_PACKED_TILES, ids=lambda tile: str(tile.m))
def test_each_hopper_tile(bits, tile, as_gpu, monkeypatch):
    as_gpu(90, sms=4)
    rng, K, N = random.Random(tile.m + bits), 608, 72
    dtype = rng.choice([dtype for dtype in DTYPES if dtype.itemsize == 2])
    parts = rng.choice((1, 2))
    plan = mock.Mock(return_value=(tile, parts))
    monkeypatch.setattr(few_tokens, "hopper_packed_plan", plan)
    b = ft.quantize(rand(K, N, dtype=dtype, scale=K**-0.5), bits, group_size=rng.choice((32, 128)))
    for M in (3, tile.m - 5, tile.m + 7):
        a, bias, residual = (rand(*shape, dtype=dtype) for shape in ((M, K), (N,), (M, N)))
        assert len(check("matmul", a, b, bias, "silu", residual, terms=K, roundings=3)) == parts
    assert plan.call_count == 3


@either
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("tokens", [1, 256])
def test_every_code_is_unpacked_exactly(bits, dtype, tokens, as_gpu):
    as_gpu(90, sms=4)
    q = ft.quantize(rand(256, 256, dtype=dtype), bits)
    every = torch.arange(q.values.numel(), device=DEVICE).view_as(q.values)
    q.values.copy_(every + every[:, :1] // every.shape[1])  # each byte in each place
    q.scales.fill_(0.5)
    if bits == 4:
        q.zeros.fill_(-3)
    eye = torch.eye(256, dtype=dtype, device=DEVICE)
    for first in range(0, 8, tokens):
        rows = slice(first, first + tokens)
        assert torch.equal(ft.matmul(eye[rows], q), q.dequantize()[rows])


@either
@pytest.mark.parametrize(("K", "N"), [(32, 1), (576, 9), (2080, 10), (8320, 3)])
@pytest.mark.parametrize("tokens", [1, 20])
def test_a_gpus_blocks(bits, K, N, tokens, as_gpu):
    as_gpu(90, sms=4)
    x, w_norm, *matrices = ffn_inputs((tokens, K), N, HALF)
    gate, up = (ft.quantize(w, bits, group_size=96) for w in matrices[:2])
    check("matmul", x, gate, terms=K, roundings=3)
    if K < 1000:
        check("ffn", x, w_norm, gate, up, ft.quantize(matrices[2], bits), terms=K, roundings=6)


@either
@pytest.mark.parametrize("dtype", [torch.float32, HALF], ids=str)
@pytest.mark.parametrize(("tokens", "launches"), [(1, 2), (5, 3), (513, 6)])
def test_the_block(bits, dtype, tokens, launches):
    x, w_norm, *matrices = ffn_inputs((tokens, 160), 203, dtype, layout="padded")
    quantised = [ft.quantize(w, bits) for w in matrices]
    options = {"terms": 400, "roundings": 6, "activation": "gelu"}
    assert len(check("ffn", x, w_norm, *quantised, **options)) == launches
    check(
        "ffn", x, w_norm, quantised[0], ft.quantize(matrices[1], 12 - bits), matrices[2], **options
    )
    check("ffn", x, w_norm, ft.quantize(matrices[0], 12 - bits), *quantised[1:], **options)


@either
@pytest.mark.parametrize(("M", "K", "N"), [(0, 4, 3), (2, 0, 3), (1, 4, 0)])
def test_empty_sizes(bits, M, K, N):
    w, a, bias = rand(K, N), rand(M, K), rand(N)
    assert torch.equal(ft.matmul(a, ft.quantize(w, bits), bias), a @ w + bias)


@either
def test_a_gradient_is_refused(bits):
    x, w_norm, *matrices = ffn_inputs((2, 8), 8)
    quantised = [ft.quantize(w, bits) for w in matrices]
    for out in (ft.matmul(x, quantised[0], w_norm.requires_grad_()), ft.ffn(x, w_norm, *quantised)):
        with pytest.raises(NotImplementedError, match="dequantize"):
            out.sum().backward()


@either
def test_compile_and_autocast(bits):
    x, w_norm, *matrices = ffn_inputs((3, 32), 64)
    quantised = [ft.quantize(w, bits) for w in matrices]

    def both(x):
        return ft.matmul(x, quantised[0], None, "silu"), ft.ffn(x, w_norm, *quantised)

    torch.compiler.reset()
    compiled = torch.compile(both, fullgraph=True, backend="aot_eager")
    assert all(map(torch.equal, compiled(x), both(x)))
    with torch.autocast(DEVICE.type, HALF):
        narrow = both(x)
    assert [out.dtype for out in narrow] == [HALF, torch.float32]
    for ours, wide in zip(narrow, both(x), strict=True):
        assert_close(ours.to(HALF), wide.double(), terms=64, roundings=8)


@either
@pytest.mark.gpu
@pytest.mark.parametrize("tokens", [1, 16, 100, 300, 600])
def test_a_real_size_in_a_graph(bits, tokens):
    x, w_norm, *matrices = ffn_inputs((tokens, 2048), 8192, HALF)
    arguments = (x, w_norm, *(ft.quantize(w, bits) for w in matrices))
    check("ffn", *arguments, terms=10240, roundings=6)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = ft.ffn(*arguments)
    x.normal_()
    graph.replay()
    assert torch.equal(out, ft.ffn(*arguments))
