"""`attention` against float64 PyTorch, on every path: values, gradients and addresses."""

import random

import pytest
import torch
import torch.nn.functional as F
from support import DEVICE, DTYPES, LAYOUTS, assert_close, rand, watched, widen

import ffn_tutorial as ft

HALF = DTYPES[-1]
SPLIT = ["attention_part_kernel", "attention_merge_kernel"]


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
    dscores = weights**2 * ((dout @ v.mT) ** 2 + (dout**2 * of_out).sum(3, keepdim=True)) * scale**2
    of_dk, of_dv = (
        x.unflatten(1, (-1, group)).sum(2) for x in (dscores.mT @ q**2, weights.mT**2 @ dout**2)
    )
    return [x.sqrt() + 1e-4 for x in (of_out, dscores @ k**2, of_dk, of_dv)]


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
    return (
        mask > -0.5
        if rng.random() < 0.5
        else mask.masked_fill_(mask < -0.5, -torch.inf)
        if mask.is_contiguous()
        else mask
    )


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
