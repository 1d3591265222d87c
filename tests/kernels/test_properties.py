"""Every op and gradient against float64, over shapes, strides and dtypes."""

import math

import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support import DTYPES, LAYOUTS, check_gradients, check_op, ffn_inputs, rand

seeded = settings(max_examples=30, derandomize=True, deadline=None, database=None)
fewer = settings(seeded, max_examples=15)

dtypes, layouts = st.sampled_from(DTYPES), st.sampled_from(LAYOUTS)
leading = st.lists(st.sampled_from([3, 1, 2, 17, 5, 0]), max_size=2).map(tuple)
widths = st.sampled_from([33, 7, 64, 1, 16, 130, 0])
# With one element a norm's gradient is zero but for eps: all cancellation, so no relative error.
norm_widths = widths.filter(lambda width: width != 1)
activations = st.sampled_from(["silu", "gelu", "gelu_tanh", "relu"])
gated = st.sampled_from(["silu_and_mul", "gelu_and_mul", "gelu_tanh_and_mul"])
F32, F16 = torch.float32, torch.float16


@seeded
@given(leading, widths, dtypes, layouts, layouts)
@example((3,), 1025, F32, "unaligned", "contiguous")
def test_vector_add(lead, n, dtype, x_layout, y_layout):
    x, y = (rand(*lead, n, dtype=dtype, layout=layout) for layout in (x_layout, y_layout))
    check_op("vector_add", x, y)
    check_gradients("vector_add", x, y, dy_layout=y_layout)


def matmul_inputs(lead, K, N, dtype, a_layout, b_layout, extras):
    a = rand(*lead, K, dtype=dtype, layout=a_layout)
    b = rand(K, N, dtype=dtype, layout=b_layout, scale=max(K, 1) ** -0.5)
    bias = rand(N, dtype=dtype, layout=b_layout) if extras & 1 else None
    return a, b, bias, rand(*lead, N, dtype=dtype, layout=a_layout) if extras & 2 else None


products = (
    leading,
    widths,
    widths,
    dtypes,
    layouts,
    layouts,
    st.integers(0, 3),
    st.none() | activations,
)


@seeded
@given(*products)
@example((70,), 0, 33, F32, "contiguous", "contiguous", 3, "gelu")
def test_matmul(lead, K, N, dtype, a_layout, b_layout, extras, activation):
    a, b, bias, residual = matmul_inputs(lead, K, N, dtype, a_layout, b_layout, extras)
    assert len(check_op("matmul", a, b, bias, activation, residual, terms=K)) <= 1


@fewer
@given(*products)
@example((1100,), 7, 33, F32, "contiguous", "transposed", 3, "silu")
def test_matmul_gradients(lead, K, N, dtype, a_layout, b_layout, extras, activation):
    a, b, bias, residual = matmul_inputs(lead, K, N, dtype, a_layout, b_layout, extras)
    terms = max(K, N, math.prod(lead))
    # z and dz are rounded on the way, and then the gradient itself.
    check_gradients(
        "matmul", a, b, bias, activation, residual, terms=terms, roundings=3, dy_layout=b_layout
    )


@seeded
@given(leading, widths, dtypes, layouts, layouts, st.sampled_from([1e-6, 0.5]))
@example((2,), 40001, F16, "padded", "stepped", 1e-6)
def test_rmsnorm(lead, n, dtype, x_layout, w_layout, eps):
    x, w = rand(*lead, n, dtype=dtype, layout=x_layout), rand(n, dtype=dtype, layout=w_layout)
    check_op("rmsnorm", x, w, eps, terms=n)


@fewer
@given(leading, norm_widths, dtypes, layouts, layouts, st.sampled_from([1e-6, 0.5]))
@example((3,), 20001, F32, "transposed", "expanded", 1e-6)
@example((40,), 1000, F16, "contiguous", "padded", 0.0)
@example((5,), 1, F32, "contiguous", "contiguous", 0.5)
def test_rmsnorm_gradients(lead, n, dtype, layout, dy_layout, eps):
    x, w = rand(*lead, n, dtype=dtype, layout=layout), rand(n, dtype=dtype, layout=layout)
    check_gradients("rmsnorm", x, w, eps, terms=max(n, math.prod(lead)), dy_layout=dy_layout)


@seeded
@given(gated, leading, widths, dtypes, layouts, layouts)
@example("silu_and_mul", (3,), 2500, F16, "stepped", "expanded")
def test_act_and_mul(name, lead, d, dtype, layout, dy_layout):
    x = rand(*lead, 2 * d, dtype=dtype, layout=layout, scale=2)
    check_op(name, x)
    check_gradients(name, x, dy_layout=dy_layout)


@seeded
@given(leading, widths, widths, dtypes, layouts, layouts, activations)
def test_ffn(lead, width, inner, dtype, layout, weights, activation):
    inputs = ffn_inputs((*lead, width), inner, dtype, layout, weights)
    # h, the activated gate, the hidden layer and the output are each rounded.
    assert len(check_op("ffn", *inputs, 1e-6, activation, terms=width + inner, roundings=4)) <= 3


@fewer
@given(leading, norm_widths, widths, dtypes, layouts, layouts, st.sampled_from(["silu", "gelu"]))
def test_ffn_gradients(lead, width, inner, dtype, layout, weights, activation):
    inputs = ffn_inputs((*lead, width), inner, dtype, layout, weights)
    terms = width + inner + math.prod(lead)
    check_gradients("ffn", *inputs, 1e-6, activation, terms=terms, roundings=8, dy_layout=weights)


@st.composite
def softmax_inputs(draw):
    shape = (*draw(leading), draw(st.sampled_from([9, 1, 20])), draw(widths))
    dtype = draw(dtypes)
    x = rand(*shape, dtype=dtype, layout=draw(layouts))
    mask_shape = [size if draw(st.booleans()) else 1 for size in shape][draw(st.integers(0, 2)) :]
    mask = rand(*mask_shape, dtype=draw(st.sampled_from([dtype, F32])), layout=draw(layouts))
    mask = draw(st.sampled_from([mask, mask > -0.5, mask.masked_fill(mask < 0, -torch.inf), None]))
    options = {"scale": draw(st.sampled_from([1.0, 0.25, -2.0])), "causal": draw(st.booleans())}
    return x, mask, draw(st.integers(-len(shape), len(shape) - 1)), options


@settings(seeded, max_examples=60)
@given(softmax_inputs())
def test_softmax(inputs):
    x, mask, dim, options = inputs
    check_op("softmax", x, mask, dim, terms=x.shape[dim], **options)
