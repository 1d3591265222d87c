"""Questions put to Triton's compiler for an absent H100. Run one by name; it prints JSON.

They need a process with the interpreter off, and they leave it unfit to launch anything.
"""

import collections
import contextlib
import itertools
import json
import random
import re
import sys
from unittest import mock

import torch
import triton
from triton.compiler import ASTSource

import ffn_tutorial as ft
from ffn_tutorial._hooks.offline import compile_only
from ffn_tutorial.kernels.tuning import launch_cache as relaunch
from ffn_tutorial.kernels.tuning.tma import Descriptor

HALVES = (torch.bfloat16, torch.float16)


@contextlib.contextmanager
def requested_kernels():
    """Collects Triton's own cache key for each launch. Equal ones are one compiled kernel."""
    keys = []

    def note(kernel, key, *rest):
        keys.append((kernel.__name__, key))

    with compile_only("sm_90"), mock.patch.object(triton.JITFunction, "_do_compile", note):
        yield keys


def tensor(shape, dtype, transposed=False, padding=0, offset=0):
    *outer, inner = shape[::-1] if transposed else shape
    memory = torch.empty(offset + max(outer, default=1) * (inner + padding), dtype=dtype)
    x = memory[offset:].view(*outer, -1)[..., :inner]
    return x.T if transposed else x


class Choices(dict):
    """Random choices that are remembered, so that a call can be made again with one changed."""

    def __call__(self, name, *options):
        return self.setdefault(name, random.choice(options))

    def tensor(self, name, shape, dtype):
        transposed = len(shape) == 2 and self(f"{name}.T", name != "x", name != "x", False, True)
        padding, offset = self(f"{name} padding", 0, 0, 0, 8), self(f"{name} offset", *[0] * 5, 1)
        return tensor(shape, dtype, transposed, padding, offset)


def some_call(pick):
    dtype = pick("dtype", *HALVES)
    M = pick("M", 1, 1, 2, 16, 17, 64, 130, 512, 777, 1100, 4096)
    N, K = pick("N", 8, 72, 2048, 8192), pick("K", 8, 72, 512, 2048, 4096)
    stream = torch.float32 if pick("autocast", False, False, True) else dtype  # the residual's
    activation = pick("activation", "silu", "gelu")
    triton.knobs.runtime.debug = pick("debug", False, False, True)
    with torch.autocast("cpu", dtype, enabled=stream != dtype):
        op = pick("op", "matmul", "matmul", "ffn", "ffn", "ffn", "ffn", "rmsnorm")
        if op == "rmsnorm":
            return ft.rmsnorm(pick.tensor("x", (M, K), stream), pick.tensor("norm", (K,), stream))
        if op == "matmul":
            a, b = pick.tensor("x", (M, K), dtype), pick.tensor("b", (K, N), dtype)
            bias = pick.tensor("bias", (N,), dtype) if pick("has bias", False, True) else None
            residual = tensor((M, N), stream) if pick("has residual", False, True) else None
            return ft.matmul(a, b, bias, pick("activates", None, activation), residual)
        x = pick.tensor("x", (M, K), stream).requires_grad_(pick("trains", False, False, True))
        gate, up = pick.tensor("w", (K, 2 * N), dtype).chunk(2, 1)[:: pick("order", 1, -1)]
        norm, down = pick.tensor("norm", (K,), stream), pick.tensor("down", (N, K), dtype)
        return ft.ffn(x, norm, gate, up, down, pick("eps", 1e-6, 0.5), activation)


def make_neighbouring_calls():
    """Random calls, each made again with every one of its choices drawn afresh in turn."""
    random.seed(0)
    for _ in range(300):
        some_call(first := Choices())
        for name in first:
            some_call(Choices({key: value for key, value in first.items() if key != name}))


class Keys(dict):
    """A cache that never hits, and remembers the key that it was last asked for."""

    def get(self, key):
        self.last = key


def launch_keys():
    """For each kernel: how many keys were seen, and how many stood for several binaries."""
    relaunch.COMPILED, relaunch.REPLAYS = Keys(), Recordings()
    meanings = collections.defaultdict(lambda: collections.defaultdict(set))
    with requested_kernels() as requests:
        run = triton.JITFunction.run

        def noting(kernel, *args, **options):
            run(kernel, *args, **options)
            if ours := vars(relaunch.COMPILED).pop("last", None):
                meanings[requests[-1][0]][ours].add(requests[-1])
            relaunch.REPLAYS.requests = requests

        triton.JITFunction.run = noting
        make_neighbouring_calls()
    meanings["replay"] = relaunch.REPLAYS.meanings
    return {
        name: [len(keys), sum(len(kernels) > 1 for kernels in keys.values())]
        for name, keys in meanings.items()
    }


class Recordings(dict):
    """A store of replays that never hits, and collects all that each key was made to stand for."""

    def __init__(self):
        self.meanings, self.requests = collections.defaultdict(set), []

    def __setitem__(self, key, launches):
        assert not any(isinstance(x, Descriptor) for _, rest, _ in launches for x in rest)
        arguments = [(rest, slots) for _, rest, slots in launches]
        self.meanings[key].add(repr((arguments, self.requests[-len(launches) :])))


def launch_keys_without_the_dtype():
    """The same, with a field left out on purpose."""

    def without(key):
        if isinstance(key, tuple):
            return tuple(without(part) for part in key if not isinstance(part, torch.dtype))
        return key

    get, store = Keys.get, Recordings.__setitem__
    Keys.get = lambda self, key: get(self, without(key))
    Recordings.__setitem__ = lambda self, key, launches: store(self, without(key), launches)
    return launch_keys()


def variants_over_token_counts():
    """For each op, the most kernels that all token counts together compile at one model's width."""
    widths = [(576, 1536), (896, 4864), (2048, 8192), (3584, 18944), (4096, 14336), (8192, 28672)]
    counts = [*range(1, 1200), *range(1200, 16385, 61)]
    most = collections.Counter()
    for width, inner in widths:
        x, norm = tensor((counts[-1], width), HALVES[0]), tensor((width,), HALVES[0])
        gate, up = tensor((width, 2 * inner), x.dtype, transposed=True).chunk(2, 1)
        down = tensor((inner, width), x.dtype, transposed=True)
        others = {"ffn": (norm, gate, up, down), "matmul": (gate,), "rmsnorm": (norm,)}
        for op, rest in (others | {"silu_and_mul": (), "softmax": ()}).items():
            with requested_kernels() as requests:
                for tokens in counts:
                    getattr(ft, op)(x[:tokens], *rest)
            most[op] = max(most[op], len(set(requests)))
    return most


def fp64_arithmetic():
    """For each kernel with a float argument: its lines of fp64 work, if that arrives as fp64."""
    found, original = {}, ASTSource.make_ir

    def make_ir(source, *args, **options):
        if "fp32" in source.signature.values():
            source.signature = {
                k: "fp64" if v == "fp32" else v for k, v in source.signature.items()
            }
            lines = str(original(source, *args, **options)).splitlines()
            work = [line for line in lines if re.search(r"\b(arith|math)\..*f64", line)]
            found[source.name] = found.get(source.name, 0) + sum("truncf" not in w for w in work)
        raise StopIteration

    def run(*args, **options):
        with contextlib.suppress(StopIteration):
            launch(*args, **options)

    triton.knobs.compilation.always_compile, ASTSource.make_ir = True, make_ir
    with compile_only("sm_90"):
        launch, triton.JITFunction.run = triton.JITFunction.run, run
        for tokens, width in itertools.product((1, 2, 2000), (64, 65536)):
            x, norm = tensor((tokens, width), HALVES[0]), tensor((width,), HALVES[0])
            gate, up = tensor((width, 16), x.dtype, transposed=True).chunk(2, 1)
            ft.ffn(x, norm, gate, up, tensor((8, width), x.dtype, transposed=True))
            y = ft.softmax(ft.rmsnorm(x.requires_grad_(), norm))
            y.backward(torch.empty_like(y))
    return found


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]]()))
