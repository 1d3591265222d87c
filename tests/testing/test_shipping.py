"""Any launcher reaches the checker's worker, and finds a GPU to ask about when it is there."""

import functools
import importlib
import os
import runpy
import subprocess
import sys
import textwrap

import pytest
import torch
import triton
import triton.language as tl

from ffn_tutorial._cli import main
from ffn_tutorial.course._check import run_check
from ffn_tutorial.testing._checker.worker import COMPILER, INTERPRETER, CannotSend

KERNEL = """\
import functools, threading, torch, triton, triton.language as tl

@triton.jit
def kernel(x_ptr, y_ptr, out_ptr, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out_ptr + i, tl.load(x_ptr + i, i < n) + tl.load(y_ptr + i, i < n), i < n)

def add(x: torch.Tensor, y: torch.Tensor, block: int = 1024) -> torch.Tensor:
    out = torch.empty_like(x)
    kernel[(triton.cdiv(len(x), block),)](x, y, out, len(x), block)
    return out
"""


def check(answer, name="vector_add"):
    return run_check(name, answer, seconds=60)


@pytest.fixture
def define(tmp_path):
    """The `answer` that some source defines, after a right vector add called `add`."""

    def define(source):
        path = tmp_path / "answer.py"
        path.write_text(KERNEL + textwrap.dedent(source))
        return runpy.run_path(str(path))["answer"]

    return define


HABITS = {
    "cache": """
        @functools.lru_cache(maxsize=4)
        def block(doublings):
            return 2 * block(doublings - 1) if doublings else 1
        def answer(x, y):
            return add(x, y, block(10))
    """,
    "aten": """
        packet, overload, aten = torch.ops.aten.add, torch.ops.aten.mul.int, torch.ops.aten
        def answer(x, y):
            return add(x, y, overload(packet(256, 256), aten.add(1, 1)))
    """,
    "locks": """
        lock, again, mine = threading.Lock(), threading.Condition(), threading.local()
        mine.block = 1024
        lock.acquire()
        def answer(x, y):
            with lock, again:
                return add(x, y, mine.block)
    """,
    "module": """
        class Add(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.unused = torch.nn.Linear(2, 2)
            def forward(self, x, y):
                return add(x, y)
        answer = Add()
    """,
    "partial": "answer = functools.partial(add, block=512)",
    "imported from cuda": """
        from torch.cuda import Stream, get_device_properties, stream
        def answer(x, y):
            with stream(Stream()):
                block = get_device_properties(x.device).warp_size * 32
            return add(x, y, block)
    """,
}


@pytest.mark.parametrize("habit", HABITS)
def test_launchers_travel(define, habit):
    report = check(define(HABITS[habit]))
    assert report.passed and not report._unchecked, str(report)


@triton.jit
def doubling_kernel(x_ptr):
    tl.store(x_ptr, 2 * tl.load(x_ptr))


@functools.cache
def one_program():
    return (1,)


def test_a_test_modules_own_functions_travel():
    def job(device):
        x = torch.ones(1)
        doubling_kernel[one_program()](x)
        assert x.item() == 2
        return "done"

    assert INTERPRETER.call(job, seconds=60) == "done"


GRADIENT = """
def backward(ctx, grad):
    return add(grad, grad), grad, None
"""
DIFFERENTIABLE = {
    "function": """
class Add(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x, y, block: add(x, y, block))
    backward = staticmethod(backward)
answer = Add.apply
""",
    "custom_op": """
answer = torch.library.custom_op("shipped::direct", add, mutates_args=(), device_types="cuda")
answer.register_autograd(backward)
""",
    "through torch.ops": """
op = torch.library.custom_op("shipped::by_name", add, mutates_args=())
op.register_autograd(backward)
def answer(*args):
    return torch.ops.shipped.by_name(*args)
""",
    "triton_op": """
@torch.library.triton_op("shipped::wrapped", mutates_args=())
def op(x: torch.Tensor, y: torch.Tensor, block: int) -> torch.Tensor:
    out = torch.empty_like(x)
    torch.library.wrap_triton(kernel)[(1,)](x, y, out, len(x), block)
    return out
op.register_autograd(backward)
answer = torch.ops.shipped.wrapped.default
""",
}


@pytest.mark.parametrize("kind", DIFFERENTIABLE)
def test_gradients_travel_too(define, kind):
    def job(device, function):
        x = torch.ones(2, requires_grad=True)
        out = function(x, torch.full((2,), 4.0), 16)
        out.backward(torch.full((2,), 3.0))
        return out.tolist(), x.grad.tolist()

    answer = define(GRADIENT + DIFFERENTIABLE[kind])
    for _ in range(2):  # the second time, the worker has met it before
        assert INTERPRETER.call(job, answer, seconds=60) == ([5, 5], [6, 6])


CHECKING = "import ffn_tutorial as ft; assert ft.course.check('rmsnorm', rmsnorm).passed"
DIFFERENTIATING = """
from ffn_tutorial.testing._checker import sandbox, worker

def job(device):
    weight = torch.ones(2, requires_grad=True)
    with sandbox.Sandbox(device):  # the file may have been loaded for a GPU
        out = rmsnorm(torch.full((3, 2), 4.0), weight, 0.0)
    out.sum().backward()
    return weight.grad.tolist()

assert worker.INTERPRETER.call(job, seconds=60) == [3, 3]
"""


@pytest.mark.parametrize(
    ("flags", "ending"), [([], CHECKING), (["--backward"], DIFFERENTIATING)], ids=["plain", "op"]
)
def test_an_export_pasted_into_a_script_travels(tmp_path, flags, ending):
    path = tmp_path / "pasted.py"
    main(["export", "rmsnorm", "-o", str(path), *flags])
    pasted = path.read_text().partition('if __name__ == "__main__":')[0]
    path.write_text(pasted + ending)
    result = subprocess.run([sys.executable, path], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.fixture
def own_module(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    name = f"kernels_of_{tmp_path.name}"
    yield name, tmp_path / f"{name}.py"
    sys.modules.pop(name, None)


def test_a_users_module_travels_as_it_now_is(own_module):
    name, path = own_module
    path.write_text(f"{KERNEL}\nBLOCK = 100\nimport {name} as itself")
    module = importlib.import_module(name)
    module.BLOCK = 1024
    report = check(lambda x, y: module.add(x, y, module.itself.BLOCK))
    assert report.passed, str(report)


def test_a_module_that_a_launcher_imports_is_read_again_after_an_edit(own_module):
    name, path = own_module
    for value in (1, 22):
        path.write_text(f"VALUE = {value}")
        assert INTERPRETER.call(lambda _: importlib.import_module(name).VALUE, seconds=60) == value


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.uint16])
def test_tensors_of_new_dtypes_travel(dtype):
    def describe(device, x):
        return x.dtype, x.stride(), x.float().tolist()

    x = torch.arange(6).to(dtype)[::2]
    assert INTERPRETER.call(describe, x, seconds=60) == (dtype, (2,), [0, 2, 4])


UNSHIPPABLE = {
    "`thing`, an object of type generator": "thing = (n for n in range(3))",
    "`thing`, an object of type Stubborn": """
        class Stubborn:
            def __reduce__(self):
                raise RuntimeError("no")
        thing = Stubborn()
    """,
    "Fragile.__setstate__": """
        class Fragile:
            def __setstate__(self, state):
                raise SystemExit("no")
        thing = Fragile()
        thing.part = 1
    """,
}


@pytest.mark.parametrize("culprit", UNSHIPPABLE)
def test_what_cannot_travel_is_named(define, culprit):
    source = textwrap.dedent(UNSHIPPABLE[culprit]) + "\nanswer = lambda x, y: thing and add(x, y)"
    report = check(define(source))
    assert (report.status, report.cause) == ("not checked", "cannot-send")
    assert culprit in repr(report)
    with pytest.raises(CannotSend):
        INTERPRETER.call(print, define(source), seconds=60)


QUESTIONS = [
    "torch.cuda.is_available() and torch.cuda.is_bf16_supported() and torch.cuda.device_count()",
    "torch.cuda.get_device_capability(torch.cuda.current_device()) >= (7, 0)",
    "torch.cuda.get_device_properties(x.device).multi_processor_count > 1",
    "torch.cuda.get_device_name()",
    "torch.cuda.current_stream().cuda_stream >= 0",
    "torch.cuda.Stream().wait_event(torch.cuda.current_stream().record_event()) is None",
    "torch.cuda.device(x.device).__enter__",
    "triton.runtime.driver.active.get_current_target().backend == 'cuda'",
    "triton.runtime.driver.active.get_active_torch_device() == x.device",
    "triton.runtime.driver.active.utils.get_device_properties(0)['max_shared_mem'] >= 2**16",
]


@pytest.mark.parametrize("question", QUESTIONS)
def test_a_launcher_may_ask_about_the_gpu(define, question):
    report = check(define(f"def answer(x, y):\n    assert {question}\n    return add(x, y)"))
    assert report.passed and not report._unchecked, str(report)


@pytest.mark.parametrize("worker", [INTERPRETER, COMPILER], ids=["interpreter", "compiler"])
def test_pytorch_itself_sees_no_gpu(worker):
    def train(device):
        weight = torch.ones(1, requires_grad=True)
        with torch.random.fork_rng():
            weight.sum().backward()
        torch.optim.SGD([weight], lr=0.25).step()
        return torch.cuda.is_available(), weight.item()

    assert worker.call(train, seconds=120) == (True, 0.75)


def test_one_job_does_not_change_the_next():
    INTERPRETER.call(lambda device: torch.set_default_device("meta"), seconds=60)
    assert INTERPRETER.call(lambda device: torch.ones(1).device.type, seconds=60) == "cpu"


def test_what_is_written_to_descriptors_goes_nowhere(capfd):
    def flood(device):
        return [os.write(descriptor, bytes(2**24)) for descriptor in (1, 2)]

    INTERPRETER.stop()  # so that the next starts while the descriptors are captured
    assert INTERPRETER.call(flood, seconds=60) == [2**24] * 2
    assert capfd.readouterr() == ("", "")


def test_a_launcher_may_read_pytorchs_settings(define):
    """torch.backends is a module of a class of its own, which cloudpickle refuses."""
    answer = define("""
        def answer(x, y):
            return add(x, y, 512 if torch.backends.cuda.matmul.allow_tf32 else 1024)
    """)
    assert check(answer).passed
