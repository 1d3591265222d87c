"""Compile what the package and the solutions launch, for some GPUs of one generation. Prints JSON.

Usage: python compile_all.py [--all] GPU...    a key of TARGETS, or sm_75+mma for a T4's tensor cores

A launch that is the same on two of them is compiled once. A lesson's kernel that is far from needing
all of its registers is compiled only for the T4, and a small tile of sm_90's only if it is chosen,
unless --all is given.
"""

import contextlib
import json
import math
import re
import subprocess
import sys
import tempfile
from functools import cache, partial
from unittest import mock

import torch
import triton
from compile_lessons import lesson_calls
from compile_plans import every_plan
from triton.backends.nvidia.compiler import CUDABackend
from triton.runtime.autotuner import Autotuner

import ffn_tutorial as ft
from ffn_tutorial._hooks.assembler import registers_and_spills
from ffn_tutorial._hooks.offline import compile_only
from ffn_tutorial._hooks.turing import use_tensor_cores, uses_tensor_cores
from ffn_tutorial.kernels.qkv import run_qkv
from ffn_tutorial.kernels.quantized import Packed, run_packed_ffn, run_packed_matmul, unpacked
from ffn_tutorial.testing._checker.absent_gpu import standing_in_for

COMPILE, TUNE = triton.JITFunction._do_compile, Autotuner.run
MAKE_TTIR = CUDABackend.make_ttir
COMPILED = {}


def empty(*shape, dtype, grad=False):
    return torch.empty(shape, dtype=dtype, requires_grad=grad)


def block(tokens, width, inner, dtype, as_linear=True, grad=False):
    sizes = [(width, inner), (width, inner), (inner, width)]
    weights = [
        empty(N, K, dtype=dtype).T if as_linear else empty(K, N, dtype=dtype) for K, N in sizes
    ]
    return ft.ffn(empty(tokens, width, dtype=dtype, grad=grad), empty(width, dtype=dtype), *weights)


def backward(out, *inputs):
    if inputs:
        torch.autograd.grad(out, inputs, torch.empty_like(out))
    else:
        out.backward(torch.empty_like(out))


def attention(half, is_hopper):
    """Each column of each table of tiles that this GPU has, at what needs the most registers."""
    shapes = [(half, 64, None), (half, 128, "row"), (half, 256, "full")]
    shapes += [(half, 127, "full"), (torch.float32, 255, "full")]
    shapes += [(half, 128, "full")] * is_hopper
    for dtype, width, kind in shapes:
        q = empty(4, 8, 1024, width, dtype=dtype, grad=True)
        row, full = empty(1024, dtype=torch.bool), empty(1024, 1024, dtype=dtype)
        backward(ft.attention(q, q, q, {"row": row, "full": full}.get(kind), causal=True))
    q = empty(4, 8, 1024, 128, dtype=half)
    ft.attention(q[:, :, :1], q, q, causal=True, lengths=empty(4, dtype=torch.int32))
    short = empty(1, 8, 256, 64, dtype=half)
    ft.attention(short[:, :, :1], short, short, causal=True, lengths=empty(1, dtype=torch.int32))


def quantised(half, is_hopper):
    def weight(bits, K, N):
        if bits == 8:
            return Packed(empty(N, K, dtype=torch.int8), empty(N, 1, dtype=half))
        groups = empty(N, -(-K // 128), dtype=half)
        return Packed(empty(N, -(-K // 2), dtype=torch.uint8), groups, groups, 128)

    sizes = [(8, 1, 8192), (4, 1, 8192), (4, 1, 4093), (4, 16, 4096), (8, 64, 4096), (4, 64, 4096)]
    sizes += [(4, 128, 4096), (8, 160, 4096), (4, 192, 4096), (4, 512, 4096)] * is_hopper
    for bits, tokens, width in sizes:
        x, inner = empty(tokens, width, dtype=half), width // (4 if tokens == 1 else 1)
        w = weight(bits, width, inner)
        run_packed_ffn(x, x[0], w, w, weight(bits, inner, width), 1e-6, "silu", half)
    x, gated = x[:64], weight(4, 4096, 8192)
    run_packed_ffn(x[:1], x[0], gated, gated, weight(4, 8192, 4096), 1e-6, "silu", half)
    run_packed_matmul(x, weight(4, width, 64), None, None, None)  # so narrow that K is split
    unpacked(w, width, x)
    cache, table = empty(1, 8, 256, 128, dtype=half), empty(256, 64, dtype=torch.float32)
    tables = (table, table, empty(1, dtype=torch.int32))
    run_qkv(x[:1], w, tables, cache, cache, x[0], 1e-6)
    run_qkv(x[:1], Packed(empty(4096, 4096, dtype=half)), tables, cache, cache, x[0], 1e-6)
    run_qkv(x, None, tables, cache, cache)


def the_package(half, is_hopper):
    for tokens in (1, 16, 128, 4096):
        block(tokens, 4096, 14336, half)
    block(777, 3584, 18944, half)
    block(512, 512, 2048, half, as_linear=False)
    block(16, 2048, 2048, torch.float32)
    backward(block(2048, 2048, 2048, half, grad=True))
    for dtype in (half, torch.float32):
        a, b = empty(8192, 768, dtype=dtype), empty(768, 3072, dtype=dtype)
        ft.matmul(a, b, b[0], "gelu_tanh", empty(8192, 3072, dtype=dtype))
    square = empty(4096, 4096, dtype=half)
    ft.matmul(square, square, square[0], "silu")  # the largest tile, and a bias beside it
    odd, wide = empty(4095, 4095, dtype=half), empty(4095, 4095, dtype=torch.float32)
    ft.matmul(odd, odd.T, odd[0], "gelu", odd)  # the most registers that a product takes
    ft.matmul(wide, wide.T, wide[0], "gelu", wide)
    block(777, 1001, 3001, half)
    for width in (1024, 32768, 131072):
        x, w = (empty(*shape, dtype=half, grad=True) for shape in ((300, width), (width,)))
        backward(ft.rmsnorm(x, w), x, w)
        backward(ft.softmax(x, w, causal=width == 1024), x, w)
    ft.softmax(x[:2].detach())
    ft.softmax(x.detach(), w > 0, dim=0)
    ft.vector_add(x, x)
    backward(ft.gelu_and_mul(x), x)
    attention(half, is_hopper)
    quantised(half, is_hopper)


def compile_once(function, key, signature, device, constants, options, attrs, warmup):
    launch = (function.cache_key, str((signature, constants, attrs)), options.num_warps)
    launch += (options.num_stages, getattr(options, "launch_pdl", False))
    has_no_product = launch in COMPILED and "tt.dot" not in COMPILED[launch].asm.get("ttir", "")
    if uses_tensor_cores() and not has_no_product:
        launch += ("mma",)
    if launch not in COMPILED:
        with contextlib.suppress(IsLight):
            arguments = (key, signature, device, constants, options, attrs, warmup)
            COMPILED[launch] = COMPILE(function, *arguments)
    return COMPILED.get(launch)


class IsLight(Exception):
    """Ends the compilation of a kernel with no product, and few values for each thread."""


def stop_if_light(module, metadata, options, capability):
    text = str(module)
    shapes = set(re.findall(r"tensor<((?:\d+x)+)", text))
    largest = max((math.prod(map(int, shape.split("x")[:-1])) for shape in shapes), default=1)
    threads = 32 * options.num_warps
    registers = min(65536 // threads, 256)
    if "tt.dot" not in text and largest / threads <= registers / 8:
        raise IsLight
    return MAKE_TTIR(module, metadata, options, capability)


def run_every_config(tuner, *args, **kwargs):
    tuner.nargs = dict(zip(tuner.arg_names, args, strict=False))
    for config in tuner.prune_configs(kwargs):
        with mock.patch.object(tuner, "configs", [config]):
            TUNE(tuner, *args, **kwargs)


@cache
def spilled_bytes(kernel):
    """A kernel with no stack has no spills, and need not be assembled again. AMD's go uncounted."""
    if "cubin" not in kernel.asm:
        return 0
    with tempfile.NamedTemporaryFile() as file:
        file.write(kernel.asm["cubin"])
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name]
        stack = re.search(r"STACK:(\d+)", subprocess.check_output(command, text=True))[1]
    return int(stack) and registers_and_spills(kernel.asm["ptx"])[1]


def races(kernel):
    """Whether a product that reads registers may still be running when they are loaded again.

    A Gluon kernel says for itself which registers each wait releases.
    """
    if "ttir" not in kernel.asm:
        return False
    ptx = kernel.asm.get("ptx", "")
    reads_registers = re.search(r"wgmma.mma_async\S+ \{[^}]*\}, \{", ptx)
    return bool(reads_registers and re.search(r"wgmma.wait_group.sync.aligned [1-9]", ptx))


def facts_for(gpu, calls, skips=True):
    """For each call: its kernels' names, shared memory, warps and spills, and whether they race."""
    target, _, mma = gpu.partition("+")
    use_tensor_cores(bool(mma))
    half, facts = torch.float16 if target == "sm_75" else torch.bfloat16, {}
    for name, call in calls.items():
        may_skip = skips and name not in ("package", "plans") and target != "sm_75"
        first_stage = staticmethod(stop_if_light if may_skip else MAKE_TTIR)
        with (
            standing_in_for(target),
            compile_only(target) as kernels,
            mock.patch.object(triton.JITFunction, "_do_compile", compile_once),
            mock.patch.object(Autotuner, "run", run_every_config),
            mock.patch.object(CUDABackend, "make_ttir", first_stage),
        ):
            call(half, target == "sm_90")
        facts[name] = sorted(
            {
                (k.name, k.metadata.shared, k.metadata.num_warps, spilled_bytes(k), races(k))
                for k in kernels
                if k
            }
        )
    return facts


if __name__ == "__main__":
    gpus = [argument for argument in sys.argv[1:] if argument != "--all"]
    calls = {"package": the_package} | (lesson_calls() if gpus[0].startswith("sm_") else {})
    if gpus == ["sm_90"]:
        calls["plans"] = partial(every_plan, everything="--all" in sys.argv)
    print(json.dumps({gpu: facts_for(gpu, calls, "--all" not in sys.argv) for gpu in gpus}))
