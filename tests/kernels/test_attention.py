"""`attention` against float64 PyTorch, on every path: values, gradients and addresses."""

import itertools
import random

import pytest
import torch
import torch.nn.functional as F
from support import DEVICE, DTYPES, LAYOUTS, SMOLLM, assert_close, check_op, rand, watched, widen

import ffn_tutorial as ft
from ffn_tutorial._cli.demo import TEXT
from ffn_tutorial.bench._timing import peak_bytes
from ffn_tutorial.kernels.attention import few_queries, hopper, tiles
from ffn_tutorial.kernels.attention.few_queries import count_parts
from ffn_tutorial.kernels.attention.hopper_backward import heads_for_each_program

HALF = DTYPES[-1]
SPLIT = ["attention_part_kernel", "attention_merge_kernel"]
PORTABLE = ["attention_kernel"], ["delta_kernel", "attention_dq_kernel", "attention_dkv_kernel"]
# Gluon has no interpreter.
HOPPER_FORWARD = ["hopper_attention_kernel"] if DEVICE.type == "cuda" else PORTABLE[0]
HOPPER_BACKWARD = ["hopper_dq_kernel", "hopper_dkv_kernel"]


def heads(B, H, kv_heads, n_queries, n_keys, D, dtype=HALF, layout="contiguous", D_V=None):
    shapes = [(B, H, n_queries, D), (B, kv_heads, n_keys, D), (B, kv_heads, n_keys, D_V or D)]
    if layout == "tokens first":  # as a model's projections leave them
        return [rand(b, s, h, d, dtype=dtype).transpose(1, 2) for b, h, s, d in shapes]
    return [rand(*shape, dtype=dtype, layout=layout) for shape in shapes]


def integers(*values, dtype=torch.int64):
    return torch.tensor(values, dtype=dtype, device=DEVICE)


def sizes_of_terms(q, k, v, mask, dout, options):
    """For out, dq, dk and dv: the root sum of squares of the terms that each adds up.

    The kernels round the weights, out and dscores to the inputs' dtype, so errors follow these.
    """
    q, k, v = (x.detach().nan_to_num(0, 0, 0) for x in (q, k, v))
    identity = torch.eye(k.shape[2], dtype=q.dtype, device=DEVICE).expand(*k.shape[:3], -1)
    weights = ft.reference.attention(q, k, identity, mask, **options)
    group, scale = q.shape[1] // k.shape[1], options.get("scale", q.shape[3] ** -0.5)
    k, v = (x.repeat_interleave(group, 1) for x in (k, v))
    of_out = weights**2 @ v**2 + (weights @ v) ** 2
    of_delta = (dout**2 * of_out).sum(3, keepdim=True)
    dscores = weights**2 * ((dout @ v.mT) ** 2 + of_delta) * scale**2
    of_dq = dscores @ k**2 + of_delta * (scale * weights @ k) ** 2  # all keys share delta's error
    of_dk, of_dv = (
        x.unflatten(1, (-1, group)).sum(2) for x in (dscores.mT @ q**2, weights.mT**2 @ dout**2)
    )
    return [x.sqrt() + 1e-4 for x in (of_out, of_dq, of_dk, of_dv)]


def check(q, k, v, mask=None, **options):
    """Returns the names of the forward pass's kernels, and of the backward pass's."""
    narrow = [x.detach().requires_grad_() for x in (q, k, v)]
    wide = [widen(x).requires_grad_() for x in (q, k, v)]
    expected = ft.reference.attention(*wide, widen(mask), **options)
    dout = rand(*expected.shape, dtype=q.dtype)
    unchanging = [x for x in (*narrow, mask, dout) if x is not None and not x.isnan().any()]
    with watched(*unchanging) as forward:
        out = ft.attention(*narrow, mask, **options)
    with watched(*unchanging) as backward:
        got = out, *torch.autograd.grad(out, narrow, dout)
    exact = expected, *torch.autograd.grad(expected, wide, dout.double())
    sizes = sizes_of_terms(*wide, widen(mask), dout.double(), options)
    for ours, right, size in zip(got, exact, sizes, strict=True):
        assert ours.dtype == q.dtype and ours.is_contiguous()
        assert_close(ours, right, terms=q.shape[3] * 64, roundings=3, scale=size)
    return [launch.kernel for launch in forward], [launch.kernel for launch in backward]


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("mask", [None, "bool", "float"])
def test_the_reference_is_pytorchs(causal, mask):
    q, k, v = map(widen, heads(2, 6, 2, 7, 11, 8, D_V=5))
    mask = {None: None, "bool": rand(6, 7, 11) > -1, "float": rand(2, 1, 1, 11).double()}[mask]
    both = torch.zeros(7, 11, dtype=q.dtype, device=DEVICE)
    if mask is not None:
        both = both + mask if mask.is_floating_point() else both.masked_fill(~mask, -torch.inf)
    if causal:
        both = both.masked_fill(torch.ones(7, 11, device=DEVICE).triu(1) > 0, -torch.inf)
    theirs = F.scaled_dot_product_attention(q, k, v, both, enable_gqa=True)
    torch.testing.assert_close(ft.reference.attention(q, k, v, mask, causal=causal), theirs)


def test_the_reference_takes_the_queries_to_be_the_last_real_positions():
    q, k, v = map(widen, heads(1, 2, 2, 9, 20, 8))
    whole = F.scaled_dot_product_attention(q, k[:, :, :9], v[:, :, :9], is_causal=True)
    last = ft.reference.attention(q[:, :, 6:], k, v, causal=True, lengths=integers(9))
    torch.testing.assert_close(last, whole[:, :, 6:])


def draw_mask(rng, shape, dtype):
    shape = [size if rng.random() < 0.6 else 1 for size in shape][rng.choice((0, 0, 0, 2, 3)) :]
    mask = rand(*shape, dtype=rng.choice((dtype, torch.float32)), layout=rng.choice(LAYOUTS))
    if rng.random() < 0.5:
        return mask > -0.5
    return mask.masked_fill(mask < -0.5, -torch.inf) if rng.random() < 0.5 else mask


@pytest.mark.parametrize("seed", range(40))
def test_random_inputs(seed):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    B, kv_heads, group = rng.randint(1, 2), rng.randint(1, 2), rng.choice((1, 1, 2, 3))
    n_queries = rng.choice((rng.randint(1, 16), rng.randint(17, 200), 128))
    n_keys = rng.choice((n_queries, rng.randint(1, 400), rng.randint(129, 400)))
    D, dtype = rng.choice((1, 24, 37, 64, 64, 80, 128, 128, 200, 256)), rng.choice([*DTYPES, HALF])
    layout = rng.choice([*LAYOUTS, "contiguous", "tokens first", "tokens first"])
    D_V = rng.choice((D, D, D, 48))
    q, k, v = heads(B, kv_heads * group, kv_heads, n_queries, n_keys, D, dtype, layout, D_V)
    mask = draw_mask(rng, (*q.shape[:3], n_keys), dtype) if rng.random() < 0.5 else None
    options = {"causal": rng.random() < 0.6}
    if rng.random() < 0.3:
        options["lengths"] = integers(*(rng.randint(0, n_keys) for _ in range(B)))
    if rng.random() < 0.3:
        options["scale"] = rng.choice((0.3, -0.1, 0))
    check(q, k, v, mask, **options)


def padding(B, n_keys, kind):
    """Sequence b has 3 + 130 b keys of padding on its left, so some first blocks keep nothing."""
    keep = torch.arange(n_keys, device=DEVICE) >= 3 + 130 * integers(*range(B)).view(B, 1, 1, 1)
    floats = rand(*keep.shape, dtype=HALF).masked_fill(~keep, -torch.inf)
    return {None: None, "bool": keep, "float": floats}[kind]


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(
    ("n_queries", "n_keys", "D", "D_V", "mask"),
    [
        (301, 301, 64, 64, None),
        (129, 400, 128, 128, None),
        (400, 65, 40, 24, None),
        (1, 1, 96, 96, None),
        (130, 140, 256, 200, None),
        (200, 333, 64, 64, "bool"),
        (131, 259, 128, 128, "bool"),
        (131, 259, 80, 80, "float"),
    ],
)
def test_the_hopper_kernels(as_gpu, n_queries, n_keys, D, D_V, mask, causal):
    as_gpu(90, sms=3)  # so each program takes several tiles
    q, k, v = heads(2, 4, 2, n_queries, n_keys, D, layout="tokens first", D_V=D_V)
    backward = HOPPER_BACKWARD if D <= 128 and mask != "float" else PORTABLE[1]
    kernels = check(q, k, v, padding(2, n_keys, mask), causal=causal)
    assert (kernels[0], kernels[1][: len(backward)]) == (HOPPER_FORWARD, backward)


@pytest.mark.parametrize("why", ["fp32", "lengths", "a full mask", "unaligned", "another Triton"])
def test_falling_to_the_portable_attention(as_gpu, monkeypatch, why):
    as_gpu(90, sms=3)
    dtype = torch.float32 if why == "fp32" else HALF
    q, k, v = heads(1, 2, 2, 70, 100, 64, dtype, why if why in LAYOUTS else "contiguous")
    mask = rand(70, 100) > 0 if why == "a full mask" else None
    monkeypatch.setattr(hopper, "KNOWS_GLUON", why != "another Triton")
    forward, backward = check(q, k, v, mask, lengths=integers(77) if why == "lengths" else None)
    assert forward == PORTABLE[0]
    assert backward == (HOPPER_BACKWARD if why == "another Triton" else PORTABLE[1])


@pytest.mark.parametrize("column", range(3))
@pytest.mark.parametrize(
    "table", ["ALIGNED_WALKS", "UNALIGNED_WALKS", "TURING_WALKS", "FP32_WALKS"]
)
def test_every_portable_attention_tile(as_gpu, monkeypatch, table, column):
    as_gpu(80, sms=2)
    walks = getattr(tiles, table)
    monkeypatch.setattr(tiles, "choose_walk", lambda kernel, *_: walks[kernel][column])
    q, k, v = heads(1, 2, 1, 70, 131, 32, torch.float32 if table == "FP32_WALKS" else HALF)
    assert check(q, k, v, causal=True, lengths=integers(99)) == PORTABLE
    monkeypatch.setattr(few_queries, "SHORT_BLOCK", 0)
    assert check(q[:, :, :9], k, v, causal=True, lengths=integers(130))[0] == SPLIT


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(("n_queries", "kernels"), [(1, SPLIT), (5, SPLIT), (70, PORTABLE[0])])
def test_lengths_are_clamped_and_the_rest_is_never_used(n_queries, kernels, causal):
    lengths = integers(-5, 0, 1, 3, 64, 257, 300, 2**40)
    q, k, v = heads(8, 4, 1, n_queries, 300, 32)
    for b, length in enumerate(lengths.clamp(0, 300)):
        k[b, :, length:], v[b, :, length:] = torch.nan, torch.inf
    assert check(q, k, v, causal=causal, lengths=lengths)[0] == kernels


@pytest.mark.parametrize("dtype", [torch.int32, torch.int16, torch.uint8])
def test_lengths_of_any_integers_and_stride(dtype):
    q, k, v = heads(2, 2, 1, 2, 300, 16)
    got = ft.attention(q, k, v, lengths=integers(200, 0, 7, 0, dtype=dtype)[::2], causal=True)
    assert torch.equal(got, ft.attention(q, k, v, lengths=integers(200, 7), causal=True))


@pytest.mark.parametrize("sms", [1, 7, 132])
def test_the_keys_are_split_among_the_sms(as_gpu, sms):
    as_gpu(90, sms=sms)
    q, k, v = heads(1, 6, 2, 3, 1500, 64)
    assert check(q, k, v, rand(6, 3, 1500) > 0)[0] == SPLIT


def test_the_keys_are_split_only_as_far_as_the_sms_need():
    assert [count_parts(programs, 132, 512, False) for programs in (1, 8, 128)] == [64, 32, 1]
    assert count_parts(128, 132, 512, True) == 8 and count_parts(8, 132, 3, True) == 1


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_keys_that_are_not_split_take_one_launch(as_gpu, dtype):
    as_gpu(90, sms=4)
    inputs = *heads(2, 6, 2, 3, 300, 40, dtype), padding(2, 300, "bool")
    assert check_op("attention", *inputs, terms=340, roundings=2) == SPLIT[:1]


@pytest.mark.parametrize(("keys", "D"), [(256, 64), (512, 32), (200, 128)])
@pytest.mark.parametrize("length", [1, 130, 512])
def test_a_short_cache_takes_one_launch(as_gpu, keys, D, length):
    as_gpu(90, sms=132)
    q, k, v = heads(1, 6, 2, 1, keys, D, HALF)
    options = {"causal": True, "lengths": integers(length)}
    assert check_op("attention", q, k, v, terms=keys + D, roundings=3, **options) == SPLIT[:1]
    k[:, :, length:], v[:, :, length:] = torch.nan, torch.inf
    check(q, k, v, **options)


@pytest.mark.parametrize(("sms", "D", "parts"), [(2, 64, 1), (4, 128, 2), (6, 64, 3), (132, 72, 6)])
def test_a_group_is_shared_out_when_its_keys_are_few(as_gpu, sms, D, parts):
    as_gpu(90, sms=sms)
    assert heads_for_each_program(6, 6, sms) == 6 // parts
    _, backward = check(*heads(2, 6, 1, 150, 150, D), padding(2, 150, "bool"), causal=True)
    assert backward == HOPPER_BACKWARD + ["column_sum_kernel"] * 2 * (parts > 1)


@pytest.mark.parametrize("n_queries", [2, 150])
@pytest.mark.parametrize("rows", ["one", "each"])
def test_a_row_with_nothing_kept_gives_zeros(n_queries, rows):
    q, k, v = heads(2, 2, 2, n_queries, 200, 64)
    keep = integers(1, 0).view(2, 1, 1, 1).repeat(1, 1, n_queries if rows == "each" else 1, 200) > 0
    for mask in (keep, keep.float().log()):
        assert not ft.attention(q, k, v, mask)[1].any()
        check(q, k, v, mask)


@pytest.mark.parametrize("n_queries", [2, 150])
def test_a_row_masked_by_the_least_float_is_uniform_and_so_are_its_gradients(n_queries):
    """Hugging Face models pad like this."""
    q, k, v = heads(2, 2, 1, n_queries, 200, 64)
    mask = torch.full((2, 1, 1, 200), torch.finfo(torch.float32).min, device=DEVICE)
    mask[0, ..., 140:] = 0
    check(q, k, v, mask)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_scores_in_the_thousands(dtype):
    q, k, v = heads(1, 2, 2, 140, 140, 64, dtype)
    q, k = (q * 30).round(), (k * 30).round()  # whole numbers, so that fp32 holds each score
    expected = ft.reference.attention(*map(widen, (q, k, v)), causal=True)
    assert_close(ft.attention(q, k, v, causal=True), expected, terms=64, roundings=2)


@pytest.mark.parametrize(
    "sizes", [(0, 2, 1, 3, 4), (2, 0, 0, 3, 4), (2, 2, 1, 0, 4), (2, 2, 1, 3, 0)]
)
def test_nothing_to_attend_to_or_with(sizes):
    inputs = [x.requires_grad_() for x in heads(*sizes, 8)]
    out = ft.attention(*inputs, causal=True)
    gradients = torch.autograd.grad(out.sum(), inputs)
    assert out.shape == inputs[0].shape and not any(x.any() for x in (out, *gradients))
    assert [x.shape for x in gradients] == [x.shape for x in inputs]


def test_a_float_masks_gradient_is_refused():
    q, k, v = heads(1, 1, 1, 3, 4, 8)
    mask = rand(3, 4).requires_grad_()
    with pytest.raises(NotImplementedError, match="no gradient for its mask"):
        ft.attention(q, k, v, mask)
    with torch.no_grad():
        assert torch.equal(ft.attention(q, k, v, mask), ft.attention(q, k, v, mask.detach()))


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        (lambda a: {"q": a["q"][0]}, ValueError, r"q must have shape \(B, H, S, D\)"),
        (lambda a: {"k": a["k"][:1]}, ValueError, r"k must have shape \(2, heads, keys, 8\)"),
        (lambda a: {"k": a["k"][..., :4]}, ValueError, "k must have shape"),
        (lambda a: {"v": a["v"][:, :, :4]}, ValueError, "v must have k's shape"),
        (lambda a: {"q": a["q"][:, :3]}, ValueError, "3 heads must be a multiple of k's, got 2"),
        (lambda a: {"v": rand(2, 2, 5, 257, dtype=HALF)}, ValueError, "1 to 256 wide, got 257"),
        (lambda a: {"k": a["k"].float()}, TypeError, "k must have dtype"),
        (lambda a: {"mask": rand(2, 3, 5)}, ValueError, r"broadcast to \(2, 4, 3, 5\)"),
        (lambda a: {"mask": integers(1)}, TypeError, "mask must have dtype"),
        (lambda a: {"lengths": integers(1)}, ValueError, r"lengths must have shape \(2,\)"),
        (lambda a: {"lengths": rand(2)}, TypeError, "lengths must have dtype"),
        (lambda a: {"lengths": [1, 2]}, TypeError, "lengths must be a torch.Tensor"),
        (lambda a: {"scale": rand()}, TypeError, "scale must be a Python number"),
        (lambda a: {"causal": 1}, TypeError, "causal must be True or False"),
    ],
)
def test_bad_input_is_refused_before_any_launch(change, error, words):
    arguments = dict(zip("qkv", heads(2, 4, 2, 3, 5, 8), strict=True))
    with watched() as launches, pytest.raises(error, match=words):
        ft.attention(**arguments | change(arguments))
    assert not launches


@pytest.mark.gpu
@pytest.mark.parametrize("mask", [None, "bool", "float"])
def test_memory_grows_linearly_and_keys_are_not_expanded(mask):
    def beyond_the_results(n):
        inputs = [x.requires_grad_() for x in heads(8, 16, 4, n, n, 64)]
        dout, kept = torch.randn_like(inputs[0]), padding(8, n, mask)
        peak = peak_bytes(
            lambda: torch.autograd.grad(ft.attention(*inputs, kept, causal=True), inputs, dout)
        )
        return peak - sum(x.nbytes for x in (*inputs, dout))

    floats_a_row, slack = 3 + 32 * (mask == "float"), 2**23  # the allocator rounds up
    for n in (1024, 10240):
        assert 0 < beyond_the_results(n) <= 4 * 8 * 16 * n * floats_a_row + slack


def test_the_activations_of_smollm2(monkeypatch):
    transformers = pytest.importorskip("transformers")
    try:
        model = transformers.AutoModel.from_pretrained(SMOLLM, dtype=torch.float32)
    except OSError:
        pytest.skip(f"{SMOLLM} cannot be downloaded here")
    tokens = transformers.AutoTokenizer.from_pretrained(SMOLLM)(TEXT * 3, return_tensors="pt")
    calls, sdpa = [], F.scaled_dot_product_attention
    monkeypatch.setattr(
        F, "scaled_dot_product_attention", lambda *a, **k: calls.append(a[:3]) or sdpa(*a, **k)
    )
    with torch.no_grad():
        model(tokens.input_ids)
    assert len(calls) == len(model.layers)
    for layer, dtype in zip((0, len(calls) // 2, -1), itertools.cycle(DTYPES)):
        check(*(x.to(DEVICE, dtype) for x in calls[layer]), causal=True)


@pytest.mark.gpu
@pytest.mark.parametrize("n_queries", [1, 200])
def test_one_graph_serves_every_length(n_queries):
    q, k, v = heads(2, 8, 2, n_queries, 5000, 128)
    lengths, graph = integers(1, 1), torch.cuda.CUDAGraph()
    ft.attention(q, k, v, causal=True, lengths=lengths)
    with torch.cuda.graph(graph):
        out = ft.attention(q, k, v, causal=True, lengths=lengths)
    for pair in ((5000, 0), (63, 4097), (200, 9999)):
        lengths.copy_(integers(*pair))
        graph.replay()
        expected = ft.reference.attention(*map(widen, (q, k, v)), causal=True, lengths=lengths)
        assert_close(out, expected, terms=5000, roundings=3, scale=expected.std(3, keepdim=True))


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", DTYPES[1:], ids=str)
@pytest.mark.parametrize("D", [64, 128])
def test_a_real_size_is_right_and_repeats_exactly_in_a_graph(D, dtype):
    inputs = [x.requires_grad_() for x in heads(2, 16, 4, 1501, 1501, D, dtype, "tokens first")]
    check(*inputs, causal=True)

    def step():
        leaves = [x.detach().requires_grad_() for x in inputs]
        out = ft.attention(*leaves, causal=True)
        return out.detach(), *torch.autograd.grad(out, leaves, out.detach())

    first, graph = step(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        again = step()
    for _ in range(20):
        graph.replay()
        assert all(map(torch.equal, first, again))


@pytest.mark.gpu
@pytest.mark.parametrize("n_queries", [1, 100])
def test_offsets_past_32_bits(n_queries):
    if torch.cuda.mem_get_info()[0] < 6 * 2**30:
        pytest.skip("needs 6 GB of free GPU memory")
    q, k, v = heads(1, 2, 2, n_queries, 300, 64)
    storage = torch.empty(300, 2**23, dtype=HALF, device=DEVICE)
    far = storage[:, :256].view(300, 2, 1, 2, 64).permute(1, 2, 3, 0, 4).copy_(torch.stack([k, v]))
    for options in ({}, {"lengths": integers(300)}):
        assert torch.equal(ft.attention(q, *far, **options), ft.attention(q, k, v, **options))
