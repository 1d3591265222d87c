"""`ft.testing.cost`: figures that can be worked out by hand, and the advice that follows."""

import dis
import functools

import pytest
import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

import ffn_tutorial as ft
from ffn_tutorial.testing import cost
from ffn_tutorial.testing._checker.trace import _site
from ffn_tutorial.testing._cost.sampling import in_pairs


def half(*shape, device="cpu"):
    return torch.zeros(shape, dtype=torch.float16, device=device)


@triton.jit
def copy_kernel(x_ptr, out_ptr, n, step, BLOCK: tl.constexpr):
    offs = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out_ptr + offs, tl.load(x_ptr + offs * step, mask=offs < n), mask=offs < n)


def copy(x, block=1024):
    assert x.is_cuda
    out = torch.empty(len(x), dtype=x.dtype, device="cuda")
    copy_kernel[(triton.cdiv(len(x), block),)](x, out, len(x), x.stride(0), block)
    return out


def counted(c):
    return c.launches, c.programs, c.bytes_loaded, c.bytes_stored


@pytest.mark.parametrize("n", [4096, 5008, 2**24 + 16], ids=["whole", "ragged", "sampled"])
def test_a_copy(n):
    c = cost(copy, half(n))
    assert counted(c) == (1, triton.cdiv(n, 1024), 2 * n, 2 * n)
    assert (c.coalescing, c.load_bytes, c.spilled_bytes, c.shared_memory) == (1, 16, 0, 0)
    assert 8 <= c.registers <= 32
    assert ("sample" in str(c)) == (n > 2**20) and "show no fault" in str(c)


@pytest.mark.parametrize(("step", "share"), [(2, 2 / 3), (17, 2 / 17)])
def test_a_strided_load_wastes_its_sectors(step, share):
    c = cost(copy, half(2**20 * step)[::step])
    assert c.coalescing == pytest.approx(share) and c.load_bytes == 2
    assert "The load of `x` is not coalesced" in str(c) and "in copy_kernel: tl.store(" in str(c)


def test_a_start_in_mid_sector_and_a_broadcast():
    late = cost(copy, half(1025)[1:])
    assert (late.coalescing, late.load_bytes) == (4096 / (4096 + 32), 2)
    assert counted(cost(copy, half(1).expand(2048))) == (1, 2, 4, 4096)


def test_a_small_block_is_told_so():
    c = cost(functools.partial(copy, block=128), half(2**22))
    assert c.load_bytes == 2 and "A block of 128 is too little for 128 threads" in str(c)


@pytest.mark.parametrize("gpu", ["T4", "a100", "sm_89", "B200", "MI300X"])
def test_meta_tensors_give_the_compiled_figures_at_any_size(gpu):
    c = cost(copy, half(2**40, device="meta"), gpu=gpu)
    assert counted(c) == (None,) * 4 and c.coalescing is None
    assert c.load_bytes >= 8 and c.registers > 0 and c.spilled_bytes == 0


@triton.jit
def two_loads_kernel(x_ptr, w_ptr):
    cols = tl.arange(0, 128)[None, :]
    offs = (tl.program_id(0) * 4 + tl.arange(0, 4)[:, None]) * 128 + cols
    tl.store(x_ptr + offs, tl.load(x_ptr + offs, mask=offs >= 0) * tl.load(w_ptr + cols))


def test_a_narrow_load_is_not_blamed_on_its_neighbour():
    c = cost(lambda x, w: two_loads_kernel[(4096,)](x, w), half(2**21), half(128))
    assert "Load width: 8 bytes" in str(c)


@triton.jit
def triangle_kernel(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    row, total = tl.program_id(0), tl.zeros((BLOCK,), tl.float32)
    for start in range(0, (row + 1) * BLOCK, BLOCK):
        total += tl.load(x_ptr + start + tl.arange(0, BLOCK))
    tl.atomic_add(out_ptr + tl.arange(0, BLOCK), total)


@pytest.mark.parametrize("rows", [5, 3000])
def test_uneven_programs_and_atomics(rows):
    def triangle(x):
        out = torch.zeros(64, device=x.device)
        triangle_kernel[(rows,)](x, out, len(x), 64)
        return out

    c = cost(triangle, torch.zeros(rows * 64))
    assert counted(c) == (1, rows, 256 * (rows * (rows + 1) // 2 + rows), 256 * rows)


def test_too_many_atomics():
    def launcher(x, out):
        triangle_kernel[(1, 8192)](x, out, len(x), 64)

    assert "`out` is written 8,192 times over" in str(cost(launcher, *torch.zeros(2, 64)))


@pytest.mark.parametrize("count", [1, 2, 3, 6, 7, 8, 100, 4097])
def test_a_sample_can_grow_into_everything(count):
    pairs = list(in_pairs(count))
    assert sorted(i for pair in pairs for i in pair) == list(range(1, count - 1))
    assert all(pair[0] + pair[-1] == count - 1 for pair in pairs)


@triton.jit
def sparse_kernel(x_ptr, AXIS: tl.constexpr):
    if tl.program_id(AXIS) % 8 == 3:
        for turn in range(20):
            tl.store(x_ptr + turn * 128 + tl.arange(0, 128), 1.0)


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_a_grid_whose_programs_mostly_leave_at_once(axis):
    c = cost(lambda x: sparse_kernel[(64, 8, 16)](x, axis), half(2560))
    assert c.bytes_stored == pytest.approx(1024 * 5120, rel=0.15)


@triton.jit
def spare_kernel(x_ptr, out_ptr):
    x = tl.load(x_ptr + tl.program_id(0) % 1024 * 1024 + tl.arange(0, 1024))
    tl.store(out_ptr + tl.program_id(0), tl.sum(x), mask=tl.program_id(0) < 1024)


def test_spare_programs_that_load():
    c = cost(lambda x, out: spare_kernel[(4096,)](x, out), half(2**20), half(1024))
    assert "Some programs of `spare_kernel` store nothing" in str(c)


@triton.jit
def persistent_kernel(x_ptr, out_ptr, n, WHO: tl.constexpr):
    if WHO == "a while loop":
        start = 0
        while start < n:
            tl.store(out_ptr + start, tl.load(x_ptr + start))
            start += 1
    elif WHO == "everyone" or tl.program_id(0) == 0:
        step = 1024 * (tl.num_programs(0) if WHO == "everyone" else 1)
        for start in range(tl.program_id(0) * 1024, n, step):
            offs = start + tl.arange(0, 1024)
            tl.store(out_ptr + offs, tl.load(x_ptr + offs))


def persistent(x, who="everyone"):
    out = torch.empty_like(x)
    sms = torch.cuda.get_device_properties(x.device).multi_processor_count
    persistent_kernel[(1 if who == "a while loop" else sms,)](x, out, len(x), who)
    return out


@pytest.mark.parametrize(("gpu", "sms"), [("H100", 132), ("T4", 40)])
def test_a_launcher_finds_the_chosen_gpu(gpu, sms):
    c = cost(persistent, half(sms * 2**16), gpu=gpu)
    assert counted(c) == (1, sms, sms * 2**17, sms * 2**17) and "show no fault" in str(c)


def test_idle_programs_do_not_count():
    c = cost(persistent, half(2**22), "the first")
    assert c.programs == 132 and "132 (as if 1)" in str(c) and "132 programs does 100%" in str(c)


def test_a_program_too_long_to_interpret_is_still_advised():
    c = cost(persistent, half(2**22), "a while loop")
    assert counted(c) == (1, 1, None, None)
    assert "too long to interpret" in str(c) and "One program does all" in str(c)


@triton.jit
def fill_kernel(lengths_ptr, BLOCK: tl.constexpr):
    tl.store(lengths_ptr + tl.program_id(0), BLOCK)


@triton.jit
def ragged_kernel(x_ptr, lengths_ptr, BLOCK: tl.constexpr):
    cols = tl.arange(0, BLOCK)
    tl.store(x_ptr + cols, 1.0, mask=cols < tl.load(lengths_ptr + tl.program_id(0) + 1))


def test_a_launch_that_steers_a_later_one_is_not_sampled(monkeypatch):
    def steered(x):
        lengths = torch.empty(301, dtype=torch.int32, device=x.device)
        fill_kernel[(301,)](lengths, 16)
        ragged_kernel[(300,)](x, lengths, 16)

    monkeypatch.setattr("ffn_tutorial.testing._cost_api._ALLOWANCE", 0.001)
    x = half(16)
    assert counted(cost(steered, x)) == (2, 601, 4 * 300, 4 * 301 + 32 * 300)
    assert not x.any(), "the caller's tensor is left alone"


@pytest.mark.parametrize(
    ("launcher", "words"),
    [
        (lambda x: copy(copy(x)), "`out_ptr` is only a temporary"),
        (lambda x: copy(x.clone()), "PyTorch moves 16 MB for `clone`"),
    ],
)
def test_bytes_on_the_way_count(launcher, words):
    text = str(cost(launcher, half(2**22)))
    assert "32 MB, 2.00 × the least" in text and words in text


@triton.jit
def tile_kernel(a_ptr, out_ptr, n, BLOCK: tl.constexpr, PRECISION: tl.constexpr):
    offs = tl.arange(0, BLOCK)[:, None] * n + tl.arange(0, BLOCK)[None, :]
    acc = tl.zeros((BLOCK, BLOCK), tl.float32)
    for k in range(0, n, BLOCK):
        acc = tl.dot(tl.load(a_ptr + offs + k), tl.load(a_ptr + offs + k * n), acc, PRECISION)
    tl.store(out_ptr + offs, acc)


def tile(a, block, precision=None, **options):
    tile_kernel[(1,)](a, torch.empty_like(a), len(a), block, precision, **options)


def test_spills_and_shared_memory():
    a = half(4096, 4096, device="meta")
    fits = cost(functools.partial(tile, num_stages=2), a, 64)
    assert (fits.spilled_bytes, fits.load_bytes) == (0, 16) and fits.shared_memory >= 2 * 2**14
    spills = cost(functools.partial(tile, num_warps=2, num_stages=1), a, 128, gpu="A100")
    assert spills.spilled_bytes > 200 and "spills" in str(spills)
    assert "does not run on tensor cores" not in str(cost(tile, half(64, 64), 16))
    assert "does not run on tensor cores" in str(cost(tile, torch.zeros(64, 64), 16, "ieee"))
    assert "cannot launch" in str(cost(functools.partial(tile, num_stages=5), a, 128))


@triton.jit
def sine_kernel(x_ptr):
    offs = tl.arange(0, 128)
    tl.store(x_ptr + offs, tl.sin(tl.load(x_ptr + offs)))


def test_a_library_functions_stack_is_no_spill():
    assert cost(lambda x: sine_kernel[(1,)](x), torch.zeros(128)).spilled_bytes == 0


@triton.jit
def described_kernel(source, target):
    target.store([tl.program_id(0) * 64, 0], source.load([tl.program_id(0) * 64, 0]))


def test_descriptors():
    def described(x):
        out = torch.empty_like(x)
        described_kernel[(2,)](*(TensorDescriptor.from_tensor(t, [64, 64]) for t in (x, out)))
        return out

    c = cost(described, half(100, 64))
    assert counted(c) == (1, 2, 12800, 12800) and c.load_bytes == 16 and "whole tiles" in str(c)


def test_the_packages_ops_take_the_path_of_the_chosen_gpu():
    a = half(2048, 2048)
    hopper, ampere = (cost(ft.matmul, a, a, gpu=gpu) for gpu in ("H100", "A100"))
    assert "whole tiles" in str(hopper) and "16 bytes" in str(ampere)
    assert hopper.bytes_stored == ampere.bytes_stored == a.nbytes
    norm = cost(ft.rmsnorm, a.requires_grad_(), half(2048))
    assert "1.00 × the least" in str(norm) and norm.bytes_loaded > 1.4 * a.nbytes


def test_no_kernel():
    c = cost(lambda x: x + 1, half(8))
    assert counted(c) == (0, 0, 0, 0) and c.registers is None and "no Triton kernel" in str(c)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: cost(copy, half(8), gpu="Z1"), ValueError, "one of T4, A100"),
        (lambda: cost(copy_kernel, half(8)), TypeError, "the launcher"),
        (lambda: cost(half(8)), TypeError, "the function itself"),
        (lambda: cost(copy, half(8), 48), RuntimeError, "power of 2"),
        (lambda: cost(copy), RuntimeError, "missing 1 required"),
    ],
)
def test_bad_input(call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_an_instruction_is_one_site_before_and_after_python_specialises_it():
    code = half.__code__
    starts = [op.offset for op in dis.get_instructions(code)]
    sites = {_site(code, offset) for offset in range(0, len(code.co_code), 2)}
    assert len(sites) == len(starts) < len(code.co_code) // 2
