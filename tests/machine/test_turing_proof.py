"""A T4's tensor cores stay on only if they prove themselves."""

import pytest
import torch
import triton
from support import run_imitating

import ffn_tutorial as ft
from ffn_tutorial._cli import main
from ffn_tutorial._hooks.turing import uses_tensor_cores
from ffn_tutorial._machine import turing
from ffn_tutorial.kernels.common.device import KNOWN_GPUS, Gpu

pytestmark = pytest.mark.usefixtures("tensor_cores_off")
SOME_T4 = torch.device("meta")


@pytest.fixture
def t4(monkeypatch):
    """Call it with what the tensor cores do to a product. Without them, one takes 10 ms."""
    monkeypatch.delenv(turing.NO_TURING, raising=False)
    monkeypatch.setattr(turing, "is_turing", lambda: True)
    monkeypatch.setattr(turing, "_factors", lambda: (torch.ones(4, 4).half(),) * 2)
    monkeypatch.setitem(KNOWN_GPUS, SOME_T4, Gpu(75, 40, 65536))

    def behave(with_them):
        def timed(a, b):
            return with_them(a @ b) if uses_tensor_cores() else (a @ b, 10.0)

        monkeypatch.setattr(turing, "_timed_product", timed)

    return behave


def assert_off():
    assert not uses_tensor_cores() and triton.knobs.runtime.add_stages_inspection_hook is None
    assert not ft.course.has_tensor_cores(torch.empty(1, dtype=torch.float16, device=SOME_T4))


def test_a_right_and_faster_product_keeps_them_on(t4, capsys):
    t4(lambda product: (product, 2.0))
    assert ft.enable_turing_tensor_cores() and "5.0 times as fast" in capsys.readouterr().out
    assert ft.enable_turing_tensor_cores() and uses_tensor_cores()
    for dtype in (torch.float16, torch.bfloat16, torch.float32):
        x = torch.empty(1, dtype=dtype, device=SOME_T4)
        assert ft.course.has_tensor_cores(x) == (dtype == torch.float16)


@pytest.mark.parametrize(
    ("with_them", "reason"),
    [
        (lambda product: (product + torch.eye(4).half(), 2.0), "came out wrong"),
        (lambda product: (product * torch.nan, 2.0), "came out wrong"),
        (lambda product: (product, 9.5), "no faster"),
        (lambda product: 1 / 0, "ZeroDivisionError"),
    ],
)
def test_anything_else_falls_back(t4, capsys, with_them, reason):
    t4(with_them)
    assert not ft.enable_turing_tensor_cores() and reason in capsys.readouterr().out
    assert_off()


def test_an_interrupt_leaves_them_off(t4):
    def interrupt(product):
        raise KeyboardInterrupt

    t4(interrupt)
    with pytest.raises(KeyboardInterrupt):
        ft.enable_turing_tensor_cores()
    assert_off()


def test_another_tools_stages_are_left_alone(t4, capsys, monkeypatch):
    t4(lambda product: (product, 2.0))
    monkeypatch.setattr(triton.knobs.runtime, "add_stages_inspection_hook", print)
    assert not ft.enable_turing_tensor_cores() and "another tool" in capsys.readouterr().out
    assert triton.knobs.runtime.add_stages_inspection_hook is print


def test_doctor_reports_it_and_the_switch_keeps_them_off(t4, capsys, monkeypatch):
    t4(lambda product: (product, 2.0))
    monkeypatch.setenv(turing.NO_TURING, "1")
    assert main(["doctor"]) == 0
    assert "Tensor cores off, because FFN_TUTORIAL_NO_TURING is set" in capsys.readouterr().out
    assert_off()


def test_another_device_is_left_alone(monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda *_: (8, 0))
    assert not ft.enable_turing_tensor_cores() and "nothing to turn on" in capsys.readouterr().out
    assert not uses_tensor_cores()


SABOTAGE = """
import torch, ffn_tutorial as ft
from ffn_tutorial._hooks import turing
mark = turing.marked_as_turing
turing.marked_as_turing = lambda text: {edit}
ft.course.setup()
a = torch.randint(-2, 3, (512, 512), device="cuda").half()
assert torch.equal(ft.matmul(a, a), a @ a) and not ft.course.has_tensor_cores(a)
"""


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("edit", "reason"),
    [
        ("mark(text).replace('dense<0.000000e+00>', 'dense<1.000000e+00>')", "came out wrong"),
        ("'not a module'", "raised"),
    ],
    ids=["wrong values", "no kernel"],
)
def test_a_sabotaged_lowering_is_caught(tmp_path, edit, reason):
    run = run_imitating("T4", "-c", SABOTAGE.format(edit=edit), TRITON_CACHE_DIR=str(tmp_path))
    assert run.returncode == 0, run.stderr[-3000:]
    assert "Tensor cores: off" in run.stdout and reason in run.stdout
