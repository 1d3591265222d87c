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

HALF = DTYPES[-1]
HOPPER_FFN = ["hopper_norm_kernel", "hopper_gated_kernel", "hopper_matmul_kernel"]
H100 = Gpu(90, 132, 232448)


def packed(inputs, layout):
    """The same block, with gate and up as halves of one tensor."""
    x, w_norm, gate, up, down = inputs
    both = torch.cat([gate, up], 1) if layout == "contiguous" else torch.cat([gate.T, up.T]).T
    return x, w_norm, *both.chunk(2, 1), down


def test_a_strided_input_keeps_the_hopper_products(as_gpu):
    as_gpu(90, sms=2)
    inputs = ffn_inputs((70, 72), 136, HALF, layout="padded")
    kernels = check_op("ffn", *inputs, terms=210, roundings=4)
    assert kernels[::2] == ["rmsnorm_kernel", HOPPER_FFN[2]] and kernels[1].endswith(
        "_gated_kernel"
    )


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
    assert check_op("ffn", x, w_norm, *pair, down, terms=400, roundings=4)[0] == HOPPER_FFN[0]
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
