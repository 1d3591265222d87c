"""Inputs that have broken other people's kernels."""

import pytest
import torch
import triton
import triton.language as tl
from support import DEVICE, DTYPES, assert_close, check_op, ffn_inputs, rand, widen

import ffn_tutorial as ft
from ffn_tutorial._hooks.launches import observe_launches

INF = torch.inf


def tensor(values, dtype=torch.float32):
    return torch.tensor(values, dtype=dtype, device=DEVICE)


def needs_memory(gib):
    enough = DEVICE.type == "cuda" and torch.cuda.mem_get_info()[1] > 1.5 * gib * 2**30
    return pytest.mark.skipif(not enough, reason=f"needs a GPU with {1.5 * gib:g} GiB")


def test_squares_are_summed_in_fp32():
    x = torch.full((1, 4096), 300.0, dtype=torch.float16, device=DEVICE)
    assert torch.equal(ft.rmsnorm(x, torch.ones_like(x[0])), torch.ones_like(x))


def test_products_are_summed_in_fp32():
    a = torch.cat([torch.full((1, 512), 200.0), torch.full((1, 512), -200.0)], 1).to(DEVICE).half()
    assert ft.matmul(a, torch.ones_like(a).T).item() == 0


@pytest.mark.parametrize(
    "view", [lambda: rand(8, 4).t(), lambda: rand(4, 16)[:, :8]], ids=["t", "cut"]
)
def test_views(view):
    x = view()
    check_op("vector_add", x, view())
    check_op("matmul", x, view().T, None, None, view()[:, :4], terms=8)
    check_op("rmsnorm", x, view()[0], terms=8)
    check_op("silu_and_mul", x)
    check_op("softmax", x, view(), terms=8)
    check_op("ffn", x, view()[0], view().T, view().T, view(), terms=12, roundings=4)


@pytest.mark.parametrize("transposed", [False, True], ids=["rows", "columns"])
def test_offsets_past_32_bits(transposed):
    """Three rows, or three columns, 2**30 elements apart. Untouched pages cost no memory."""
    storage = torch.empty(2**31 + 64, dtype=torch.float16, device=DEVICE)
    x = storage.as_strided((3, 16), (2**30, 1)).copy_(rand(3, 16))
    x, small = (x.T, rand(3, 8, dtype=x.dtype)) if transposed else (x, rand(16, 8, dtype=x.dtype))
    check_op("rmsnorm", x, x[0], terms=16)
    check_op("softmax", x, x, terms=16)
    check_op("matmul", x, small, terms=16)
    check_op("matmul", rand(8, x.shape[0], dtype=x.dtype), x, terms=16)
    check_op("vector_add", x, x)
    if transposed:
        check_op("ffn", x[:2], x[0], x.T, x.T, x, terms=19, roundings=4)
    else:
        check_op("silu_and_mul", x)


@pytest.mark.xdist_group("huge")
@needs_memory(18)
@pytest.mark.parametrize(
    "op", ["rmsnorm", "silu_and_mul", "softmax", "vector_add", "matmul", "ffn"]
)
def test_more_than_2_to_the_31_elements(op):
    x = torch.randn(10**6 if op != "ffn" else 530000, 4096, dtype=torch.float16, device=DEVICE)
    others = {
        "rmsnorm": (x[0],),
        "matmul": (rand(4096, 4096, dtype=x.dtype, scale=1 / 64),),
        "ffn": ffn_inputs((1, 4096), 4096, x.dtype)[1:],
    }.get(op, ())
    got = getattr(ft, op)(x, *((x,) if op == "vector_add" else others))[-3:].clone()
    last = widen(x[-3:])
    expected = getattr(ft.reference, op)(
        last, *((last,) if op == "vector_add" else map(widen, others))
    )
    del x, others
    torch.cuda.empty_cache()
    assert_close(got, expected, terms=8192, roundings=4 if op == "ffn" else 1)


def test_one_row_matmul_reads_no_further():
    check_op("matmul", rand(1, 64), rand(64, 64), terms=64)


def test_tf32_only_when_pytorch_allows_it():
    a, eye = torch.full((16, 16), 1 + 2**-12, device=DEVICE), torch.eye(16, device=DEVICE)
    assert torch.equal(ft.matmul(a, eye), a)
    seen = []

    def note(function, arguments):
        seen.append(arguments["PRECISION"])
        return torch.no_grad()

    torch.set_float32_matmul_precision("high")
    try:
        with observe_launches(note):
            rounded = ft.matmul(a, eye)
    finally:
        torch.set_float32_matmul_precision("highest")
    assert seen == ["ieee" if torch.version.hip else "tf32"]
    if (
        DEVICE.type == "cuda"
        and not torch.version.hip
        and torch.cuda.get_device_capability() >= (8,)
    ):
        assert torch.equal(rounded, torch.ones_like(a))


def test_the_mask_comes_before_the_maximum():
    got = ft.softmax(tensor([200.0, 0, 1]), tensor([-INF, 0, 0]))
    assert got.tolist() == pytest.approx([0, 0.26894142, 0.73105858], abs=1e-6)


@pytest.mark.parametrize("bias", [-1e4, 100.0, torch.finfo(torch.float32).min])
def test_a_constant_mask(bias):
    x = rand(3, 50)
    mask = torch.full_like(x, bias)
    assert_close(ft.softmax(x, mask), (x + mask).double().softmax(-1), terms=50)


@pytest.mark.parametrize("width", [5, 70000])
def test_a_row_with_nothing_kept_gives_zeros(width):
    x = rand(3, width)
    mask = torch.zeros_like(x)
    mask[0], mask[1, :-2] = -INF, -INF  # row 1 has whole chunks with nothing kept
    check_op("softmax", x, mask, terms=width)
    check_op("softmax", x, mask == 0, terms=width)
    assert not ft.softmax(mask)[0].any()


def test_nan_is_not_hidden():
    x = tensor([[1.0, torch.nan, 0, 2]])
    assert ft.softmax(x).isnan().all()
    assert ft.matmul(x, rand(4, 3), activation="relu").isnan().all()


@pytest.mark.parametrize("width", [102400, 2**20 + 1])
def test_softmax_of_a_very_wide_row(width):
    got = ft.softmax(torch.zeros(1, width, device=DEVICE))
    assert_close(got, torch.full_like(got, 1 / width, dtype=torch.float64))


@pytest.mark.parametrize("dim", [-1, -2])
def test_causal_softmax_in_chunks(dim):
    shape = (3, 40000) if dim == -1 else (1100, 520)
    check_op("softmax", rand(*shape), None, dim, causal=True, terms=shape[dim])


def test_softmax_of_350001_rows():
    check_op("softmax", rand(350001, 2), terms=2)


@pytest.mark.gpu
def test_grids_of_more_than_65535_programs():
    x = rand(70001, 1024, dtype=torch.float16)
    check_op("softmax", x, terms=1024)
    check_op("rmsnorm", x, x[0], terms=1024)
    check_op("silu_and_mul", x.view(1, -1).repeat(1, 2))
    check_op("matmul", rand(128 * 65536 + 5, 3), rand(3, 2), terms=3)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_large_gates_do_not_overflow(dtype):
    x = tensor([[-1e4, -100, 100, 1e4, 1, 1, 1, 1]], dtype)
    for name in ("silu_and_mul", "gelu_and_mul", "gelu_tanh_and_mul"):
        assert getattr(ft, name)(x)[0].tolist() == pytest.approx(
            [0, 0, *x[0, 2:4].tolist()], abs=1e-9
        )


def test_scalars():
    check_op("vector_add", rand(), rand())
    check_op("softmax", rand())


def test_launches_go_to_the_inputs_device(monkeypatch):
    """With one GPU or none, see that every launch is inside a guard for the tensors' device."""
    guards = []

    class Guard(torch.cuda.device_of):
        def __init__(self, x):
            super().__init__(x)
            self.device = x.device

        def __enter__(self):
            guards.append(self.device)

        def __exit__(self, *error):
            guards.pop()

    def require_guard(function, arguments):
        assert guards and guards[-1] == x.device, function.__name__
        return torch.no_grad()

    monkeypatch.setattr(torch.cuda, "device_of", Guard)
    x, w, gate, up, down = (t.requires_grad_() for t in ffn_inputs((4, 16), 8))
    with observe_launches(require_guard):
        outputs = [ft.vector_add(x, x), ft.matmul(x, gate, w[:8], "relu"), ft.rmsnorm(x, w)]
        outputs += [ft.silu_and_mul(x), ft.softmax(x, w), ft.ffn(x, w, gate, up, down)]
        sum(out.sum() for out in outputs).backward()
    assert x.grad is not None


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_a_gpu_that_is_not_current():
    check_op("ffn", *(x.to("cuda:1") for x in ffn_inputs((4, 64), 32)), terms=96, roundings=4)
    assert torch.cuda.current_device() == 0


@pytest.mark.parametrize("layout", ["contiguous", "transposed"])
@pytest.mark.parametrize("tokens", [1, 8, 300])
@pytest.mark.parametrize("arch", [80, 90])
def test_a_gate_outside_fp16s_range_is_not_rounded_to_it(as_gpu, arch, tokens, layout):
    as_gpu(arch, sms=2)

    def weight(value):
        return rand(64, 64, dtype=torch.float16, layout=layout).fill_(value)

    x = torch.ones(tokens, 64, dtype=torch.float16, device=DEVICE)
    assert (ft.ffn(x, x[0], weight(1200), weight(2**-16), weight(2**-6)) == 76).all()
    # At the other end, silu(-24) is under fp16's least number.
    check_op("ffn", x, x[0], weight(-0.375), weight(60000), weight(64), terms=64, roundings=4)


def test_out_may_be_part_of_the_input_and_is_written_once():
    x = rand(5, 64)
    expected, up = ft.reference.silu_and_mul(x.double()), x[:, 32:].clone()
    assert ft.silu_and_mul(x, out=x[:, :32]).data_ptr() == x.data_ptr()
    assert_close(x[:, :32], expected)
    assert torch.equal(x[:, 32:], up)


@pytest.mark.parametrize("enable_pdl", [None, True, False])
def test_out_leaves_its_neighbours_alone(enable_pdl):
    x, buffer = rand(5, 64), torch.zeros(7, 32, device=DEVICE)
    out = buffer[1:6]
    assert ft.gelu_and_mul(x, out, enable_pdl) is out
    assert_close(out, ft.reference.gelu_and_mul(x.double()))
    assert not buffer[0].any() and not buffer[6].any()


@triton.jit
def first_rows_kernel(out_ptr, n_rows):
    row, cols = tl.program_id(0), tl.arange(0, 4)
    tl.store(out_ptr + row * 4 + cols, 1.0, mask=row < n_rows)
    tl.store(out_ptr + row * 4 + cols, 2.0, mask=(row < n_rows) & (cols < 1))


def test_a_mask_may_be_a_comparison_of_scalars():
    out = torch.zeros(3, 4, device=ft.course.setup())
    first_rows_kernel[(3,)](out, 2)
    assert out.tolist() == [[2, 1, 1, 1], [2, 1, 1, 1], [0, 0, 0, 0]]
