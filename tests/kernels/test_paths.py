"""Each path and tile, on ragged shapes. The interpreter takes them through a pretended GPU."""

import gc
import itertools
import weakref

import pytest
import torch
import triton
from support import DEVICE, DTYPES, assert_close, check_gradients, check_op, ffn_inputs, rand, widen

import ffn_tutorial as ft
from ffn_tutorial.kernels.common import tiles as paths
from ffn_tutorial.kernels.common.device import Gpu, describe_gpu
from ffn_tutorial.kernels.ffn import hopper as block_hopper
from ffn_tutorial.kernels.ffn import hopper_gated as ffn_hopper
from ffn_tutorial.kernels.matmul import hopper as matmul_hopper
from ffn_tutorial.kernels.tuning import cost_model as plans

HALF = DTYPES[-1]
HOPPER_FFN = ["hopper_norm_kernel", "hopper_gated_kernel", "hopper_matmul_kernel"]
H100 = Gpu(90, 132, 232448)


def packed(inputs, layout):
    """The same block, with gate and up as halves of one tensor."""
    x, w_norm, gate, up, down = inputs
    both = torch.cat([gate, up], 1) if layout == "contiguous" else torch.cat([gate.T, up.T]).T
    return x, w_norm, *both.chunk(2, 1), down


@pytest.mark.parametrize("a_layout", ["padded", "transposed"])
@pytest.mark.parametrize("b_layout", ["contiguous", "transposed"])
def test_hopper_matmul(as_gpu, a_layout, b_layout):
    as_gpu(90, sms=3)
    a, b = rand(200, 136, dtype=HALF, layout=a_layout), rand(136, 520, dtype=HALF, layout=b_layout)
    bias, residual = (
        rand(520, dtype=HALF, layout="stepped"),
        rand(200, 520, dtype=HALF, layout="padded"),
    )
    for extras in [(), (bias, "gelu"), (None, None, residual)]:
        assert check_op("matmul", a, b, *extras, terms=136) == ["hopper_matmul_kernel"]


def test_an_activation_on_many_tiles_takes_the_paired_tile(as_gpu):
    as_gpu(90, sms=2)
    a, b, bias = rand(200, 72, dtype=HALF), rand(72, 520, dtype=HALF), rand(520, dtype=HALF)
    assert plans.hopper_plan(Gpu(90, 2, 232448), 200, 520, 72, True).tile == plans.PAIRED_TILE
    assert check_op("matmul", a, b, bias, "gelu_tanh", terms=72) == ["hopper_matmul_kernel"]


@pytest.mark.parametrize("layout", ["transposed", "contiguous"])
@pytest.mark.parametrize("tile", plans.HOPPER_TILES, ids=lambda tile: f"{tile.m}x{tile.n}")
def test_every_hopper_tile_with_a_tail(as_gpu, monkeypatch, tile, layout):
    as_gpu(90, sms=3)

    def plan(gpu, M, N, K, busy_epilogue=False, stacked=1, widest=256):
        chosen = tile if tile.n >= 16 * stacked else tile._replace(n=32, stages=4)
        wide_n = chosen.n // stacked * (N // chosen.n) if tile.n >= 128 else N
        return plans.Plan(chosen, 2, wide_n, 2)

    monkeypatch.setattr(matmul_hopper, "hopper_plan", plan)
    monkeypatch.setattr(ffn_hopper, "hopper_plan", plan)
    monkeypatch.setattr(block_hopper, "split_plan", lambda *shape: plans.Split(tile, 1))
    inputs = packed(
        ffn_inputs((tile.m + 7, tile.n + 72), 2 * tile.n + 40, HALF, weights=layout), layout
    )
    assert check_op("ffn", *inputs, terms=1000, roundings=4) == HOPPER_FFN


@pytest.mark.parametrize("layout", ["transposed", "contiguous"])
@pytest.mark.parametrize("tile", plans.HOPPER_TILES, ids=lambda tile: f"{tile.m}x{tile.n}")
def test_every_hopper_tile_with_k_split(as_gpu, monkeypatch, tile, layout):
    as_gpu(90, sms=12)
    tokens, split = {
        "transposed": (tile.m + 7, plans.Split(tile, parts=3, programs=11, part_steps=1)),
        "contiguous": (tile.m - 5, plans.Split(tile, parts=2, programs=4, part_steps=2)),
    }[layout]
    monkeypatch.setattr(block_hopper, "split_plan", lambda *shape: split)
    inputs = ffn_inputs((tokens, tile.n + 8), 3 * tile.k + 40, HALF, weights=layout)
    kernels = check_op("ffn", *inputs, terms=1100, roundings=4)
    assert kernels == [*HOPPER_FFN[:2], "split_matmul_kernel"]


@pytest.mark.parametrize("tile", plans.HOPPER_TILES, ids=lambda tile: f"{tile.m}x{tile.n}")
def test_every_hopper_tile_with_a_bias(as_gpu, monkeypatch, tile):
    as_gpu(90, sms=3)
    M, N, K = tile.m + 7, 2 * tile.n + 40, tile.k + 8
    plan = plans.Plan(tile, 2, tile.n if tile.n == 256 else N, 2)
    monkeypatch.setattr(matmul_hopper, "hopper_plan", lambda *shape: plan)
    a, b, bias = rand(M, K, dtype=HALF), rand(K, N, dtype=HALF), rand(N, dtype=HALF)
    assert check_op("matmul", a, b, bias, "silu", terms=K) == ["hopper_matmul_kernel"]


def test_k_is_split_only_when_tiles_are_few():
    assert plans.split_plan(H100, 640, 4096, 14336).parts > 1
    assert plans.split_plan(H100, 1100, 2048, 8192).parts > 1  # the real-size test relies on it
    assert plans.split_plan(H100, 4096, 2048, 8192).parts == 1
    assert plans.split_plan(H100, 16, 2048, 64).parts == 1


@pytest.mark.parametrize("K", [8, 520, 1536, 18944])
def test_every_part_of_a_split_has_programs_and_steps(K):
    for M, N in itertools.product(range(2, 1300, 37), (72, 896, 3584)):
        for _, (tile, parts, programs, part_steps) in plans.timed_splits(H100, M, N, K):
            tiles = -(-M // tile.m) * -(-N // tile.n)
            assert tiles * (parts - 1) < programs <= min(tiles * parts, H100.sms)
            assert 0 < part_steps * (parts - 1) * tile.k < K


def test_a_strided_input_keeps_the_hopper_products(as_gpu):
    as_gpu(90, sms=2)
    inputs = ffn_inputs((70, 72), 136, HALF, layout="padded")
    assert check_op("ffn", *inputs, terms=210, roundings=4) == ["rmsnorm_kernel", *HOPPER_FFN[1:]]


@pytest.mark.parametrize(("shape", "inner"), [((1, 64), 64), ((2, 3, 64), 4096), ((70, 64), 256)])
def test_a_repeated_launch_takes_each_calls_own_arguments(as_gpu, shape, inner):
    """`check_op` watches launches, which turns the shortcuts off. These calls take them."""
    as_gpu(90, sms=8)

    def check(inputs, *options):
        expected = ft.reference.ffn(*map(widen, inputs), *options)
        assert_close(ft.ffn(*inputs, *options), expected, terms=inner + 64, roundings=4)

    for layout in ("transposed", "transposed", "contiguous"):
        inputs = packed(ffn_inputs(shape, inner, HALF, weights=layout), layout)
        check(inputs)
    x, w_norm, gate, up, down = packed(ffn_inputs(shape, inner, HALF), "transposed")
    check((x, w_norm, up, gate, down))
    check((x, w_norm, gate, up, down.contiguous()))
    check((x, w_norm, gate, up, down), 0.5)
    check((x, w_norm, gate, up, down), 0.5, "relu")
    check((rand(*shape[:-1], 65, dtype=HALF)[..., 1:], w_norm, gate, up, down))


def test_a_repeated_rmsnorm_takes_each_calls_own_arguments(as_gpu):
    as_gpu(90, sms=2)
    for rows, eps, layout in itertools.product((1, 35), (1e-6, 0.5), ("contiguous", "unaligned")):
        x, weight = rand(rows, 1, 72, dtype=HALF, layout=layout), rand(72, dtype=HALF)
        expected = ft.reference.rmsnorm(widen(x), widen(weight), eps)
        assert_close(ft.rmsnorm(x, weight, eps), expected, terms=72)


def test_a_replay_keeps_no_tensor_and_confuses_none(as_gpu):
    as_gpu(90, sms=2)
    x, w_norm, gate, up, down = packed(ffn_inputs((64, 64), 64, HALF), "contiguous")
    down = down.contiguous()
    ft.ffn(down, w_norm, gate, up, down)
    inputs = (x, w_norm, gate, up, down)
    for _ in range(2):
        assert_close(ft.ffn(*inputs), ft.reference.ffn(*map(widen, inputs)), 130, roundings=4)
    alive = weakref.ref(down)
    del inputs, down
    gc.collect()
    assert alive() is None


@pytest.mark.parametrize("layout", ["transposed", "contiguous"])
@pytest.mark.parametrize("swapped", [False, True])
def test_separate_weights_in_either_order_in_memory(as_gpu, layout, swapped):
    as_gpu(90, sms=2)
    x, w_norm, *pair, down = ffn_inputs((136, 72), 264, HALF, weights=layout)
    pair.sort(key=torch.Tensor.data_ptr, reverse=swapped)
    assert check_op("ffn", x, w_norm, *pair, down, terms=400, roundings=4) == HOPPER_FFN
    kernels = check_gradients("ffn", x, w_norm, *pair, down, terms=500, roundings=8)
    assert "matmul_kernel" not in kernels and "gated_kernel" not in kernels


@pytest.mark.parametrize(
    ("dtype", "width", "inner"),
    [(dtype, *size) for dtype in DTYPES for size in ((37, 29), (1030, 22))] + [(HALF, 3, 4200)],
    ids=str,
)
def test_one_token(as_gpu, dtype, width, inner):
    as_gpu(90, sms=4)
    inputs = ffn_inputs((1, 1, width), inner, dtype, layout="stepped")
    kernels = check_op("ffn", *inputs, terms=width + inner, roundings=2)
    assert kernels == ["one_token_gated_kernel", "one_token_down_kernel"]


@pytest.mark.parametrize("sms", [1, 132], ids=["online", "split"])
def test_softmax_of_a_few_wide_rows(as_gpu, sms):
    as_gpu(90, sms)
    x, mask = rand(2, 8, 36001, dtype=HALF, layout="unaligned"), rand(2, 1, 36001) > -1
    mask[0], mask[1, :, :9000] = False, False
    expected = ["softmax_kernel"] if sms == 1 else ["split_softmax_kernel"] * 2
    assert check_op("softmax", x, mask, terms=36001, scale=3.0) == expected
    assert check_op("softmax", x[0].T, None, 0, terms=36001, causal=True) == expected


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("width", [4112, 8192, 36000])
@pytest.mark.parametrize("mask_shape", [None, (1,), (2, 3)], ids=str)
def test_softmax_of_contiguous_rows(as_gpu, dtype, width, mask_shape):
    as_gpu(90, sms=1)
    x, mask = rand(2, 3, width, dtype=dtype), mask_shape and rand(*mask_shape, width)
    x[0, 0], x[0, 1, :-9] = -torch.inf, -torch.inf
    assert check_op("softmax", x, mask, terms=width, scale=3.0) == ["row_softmax_kernel"]
    for other in (rand(3, width), rand(2, 3, 1), rand(width) > 0, rand(width, layout="stepped")):
        assert check_op("softmax", x, other, terms=width) == ["softmax_kernel"]


@pytest.mark.parametrize("why", ["unaligned", "odd width", "fp32", "not sm_90"])
def test_falling_to_the_portable_kernels(as_gpu, why):
    as_gpu(80 if why == "not sm_90" else 90, sms=4, shared_memory=101376)
    dtype, width = torch.float32 if why == "fp32" else HALF, 65 if why == "odd width" else 64
    weights = "unaligned" if why == "unaligned" else "transposed"
    kernels = check_op(
        "ffn", *ffn_inputs((9, width), 72, dtype, weights=weights), terms=140, roundings=4
    )
    assert kernels == ["rmsnorm_kernel", "gated_kernel", "matmul_kernel"]


def portable_tiles():
    """Each with the bytes of an element. Two that differ only in stages are one to a test."""
    tables = [*paths.PORTABLE_TILES.items(), *paths.UNALIGNED_TILES.items()]
    tables += [(2, t) for t in (*paths.TURING_MMA_TILES.values(), *paths.TURING_FMA_TILES.values())]
    distinct = {(size, tile[:4]): tile for size, tiles in reversed(tables) for tile in tiles}
    return sorted((size, tile) for (size, _), tile in distinct.items())


@pytest.mark.parametrize(("itemsize", "tile"), portable_tiles(), ids=str)
def test_every_portable_tile(as_gpu, monkeypatch, itemsize, tile):
    as_gpu(80, sms=1)
    monkeypatch.setattr(paths, "portable_tile", lambda *_: tile)
    inputs = ffn_inputs(
        (tile.m + 3, tile.k + 16), tile.n + 5, HALF if itemsize == 2 else torch.float32
    )
    check_op("ffn", *inputs, terms=500, roundings=4)


def test_the_products_are_never_written(as_gpu):
    """Only the output, which holds h first, and the hidden layer are allocated."""
    as_gpu(90, sms=2)
    inputs, sizes = packed(ffn_inputs((8, 16), 64, HALF), "transposed"), []

    class Allocations(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            result = func(*args, **kwargs or {})
            if "empty" in func.__name__ and result.numel():
                sizes.append(result.numel())
            return result

    with Allocations():
        ft.ffn(*inputs)
    assert sizes == [8 * 16, 8 * 64]


def test_a_t4_gets_a_tile_that_fits():
    tile = paths.portable_tile(Gpu(75, 40, 65536), 2, 4096, 4096, 4096)
    assert tile.stages * (tile.m + tile.n) * tile.k * 2 <= 65536
    assert paths.portable_tile(H100, 2, 4096, 4096, 4096) > tile


def test_a_short_last_round_is_cut_into_half_tiles():
    plan = plans.hopper_plan(H100, 512, 14336, 4096, stacked=2)
    assert (plan.tile[:2], plan.waves, plan.wide_n) == ((128, 256), 3, 99 * 128)
    assert plans.hopper_plan(H100, 4096, 4096, 4096).wide_n == 4096


@pytest.mark.hopper
@pytest.mark.parametrize(("width", "inner"), [(2048, 8192), (4096, 2048)])
@pytest.mark.parametrize("tokens", [1, 3, 40, 130, 333, 777, 1100, 1500, 4096])
def test_a_real_size_twice_and_in_a_graph(tokens, width, inner):
    """The second call takes the cheap launch, and a replay must see new values.

    With many tokens, only the down product launches early at one size, and only the gated one at
    the other.
    """
    x, *weights = ffn_inputs((tokens, width), inner, HALF)
    first = ft.ffn(x, *weights)
    assert_close(first, ft.reference.ffn(*map(widen, (x, *weights))), width + inner, roundings=4)
    assert torch.equal(ft.ffn(x, *weights), first)
    graph, held = torch.cuda.CUDAGraph(), torch.zeros_like(x)
    with torch.cuda.graph(graph):
        chained = ft.ffn(ft.ffn(held, *weights), *weights)
    held.copy_(x)
    for _ in range(20):
        graph.replay()
        assert torch.equal(chained, ft.ffn(first, *weights))


@pytest.mark.gpu
def test_every_op_on_a_side_stream_and_in_a_graph():
    x, w = rand(64, 128, dtype=HALF), rand(128, 128, dtype=HALF, scale=0.1)

    def chain():
        y = ft.softmax(ft.rmsnorm(ft.matmul(ft.vector_add(x, x), w), w[0]), w[1], causal=True)
        return ft.silu_and_mul(y)

    chain()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):  # captures a side stream: a launch on any other would be missed
        out = chain()
    x.normal_()
    graph.replay()
    assert torch.equal(out, chain())


@pytest.mark.hopper
@pytest.mark.parametrize("enable_pdl", [True, False])
def test_enable_pdl_changes_the_launch(monkeypatch, enable_pdl):
    from ffn_tutorial.kernels.act_and_mul.portable import act_and_mul_kernel

    ran, run = [], act_and_mul_kernel.run
    monkeypatch.setattr(act_and_mul_kernel, "run", lambda *a, **k: ran.append(run(*a, **k)))
    ft.silu_and_mul(torch.randn(4, 64, device=DEVICE), enable_pdl=enable_pdl)
    assert ran[0].metadata.launch_pdl == enable_pdl
    assert ("griddepcontrol.wait" in ran[0].asm["ptx"]) == enable_pdl


@pytest.mark.gpu
def test_the_gpu_is_described_as_triton_sees_it():
    limits = triton.runtime.driver.active.utils.get_device_properties(0)
    gpu = describe_gpu(torch.device("cuda", 0))
    assert (gpu.sms, gpu.shared_memory) == (
        limits["multiprocessor_count"],
        limits["max_shared_mem"],
    )
