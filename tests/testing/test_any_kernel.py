"""`ft.testing.check`: the inputs that it makes, and the faults that they and the trace show."""

import re
import textwrap

import pytest
import torch
from small_kernels import EMBEDDING, MATMUL, ONLINE, SCALE, SOFTMAX, TOTAL, build

import ffn_tutorial as ft
from ffn_tutorial._machine.turing import is_turing

FIRST_LINE = "    n, out = len(x),"


@pytest.mark.parametrize("source", [SOFTMAX, ONLINE, MATMUL, SCALE, TOTAL, EMBEDDING], ids=range(6))
def test_right_kernels_pass_and_are_told_what_was_not_checked(verdict, source):
    report = verdict(source)
    assert report.passed and type(report) is ft.course.Report, str(report)
    assert "Not checked: gradients" in str(report)
    assert ("Not checked: a real GPU" in str(report)) != torch.cuda.is_available()


def test_a_single_masked_value_takes_an_other_of_zero(verdict):
    nothing = '-float("inf"), tl.load(x, n < 0, 0.0).to(tl.float32)'
    report = verdict(ONLINE, '-float("inf"), 0.0', nothing, vary=())
    assert report.passed, str(report)


GRID, BLOCK = 'triton.cdiv(n, meta["BLOCK"])', "triton.next_power_of_2(n)"
HIDDEN_BY_THE_EXAMPLE = {
    "no mask": (SCALE, "i * step, i < n)", "i * step)", "load-out-of-bounds"),
    "second block": (SCALE, "tl.program_id(0) * BLOCK + ", "", "write-conflict"),
    "grid rounds down": (SCALE, GRID, "max(n // 128, 1)", "output-not-written"),
    "grid is capped": (SCALE, GRID, f"min({GRID}, 200)", "output-not-written"),
    "stride": (SCALE, "i * step", "i", "stride-ignored"),
    "row stride": (SOFTMAX, "row * row_step + cols * col_step", "row * n + cols", "stride-ignored"),
    "no maximum": (SOFTMAX, "v - tl.max(v, 0)", "v", "overflow"),
    "no other": (SOFTMAX, ', -float("inf"))', ")", "wrong-other"),
    "nearly neutral": (SOFTMAX, '-float("inf")', "-100.0", "wrong-other"),
    "fixed block": (SOFTMAX, BLOCK, f"min({BLOCK}, 8192)", "output-not-written"),
    "warps": (SOFTMAX, BLOCK, BLOCK + ", num_warps=min(max(n // 256, 1), 4)", "bad-num-warps"),
    "last turn only": (MATMUL, "total += ", "total = ", "accumulator-overwritten"),
    "second group": (MATMUL, "(top + place % height)", "(place % height)", "write-conflict"),
    "undefined lanes": (MATMUL, "(cols < N), 0.0)", "(cols < N))", "undefined-lanes"),
    "no device": (MATMUL, "a.new_empty(M, N)", "torch.empty(M, N, dtype=a.dtype)", "wrong-device"),
    "half atomics": (TOTAL, "dtype=torch.float32", "dtype=x.dtype", "half-precision-arithmetic"),
}


@pytest.mark.parametrize("name", HIDDEN_BY_THE_EXAMPLE)
def test_a_fault_that_the_example_hides_is_found_and_its_snippet_shows_it_again(tmp_path, name):
    source, old, new, cause = HIDDEN_BY_THE_EXAMPLE[name]
    made = build(tmp_path, source, old, new)
    report = ft.testing.check(made["fn"], made["reference"], made["inputs"])
    assert (report.status, report.cause) == ("failed", cause), str(report)
    if "To reproduce" in str(report):
        *making, asking = textwrap.dedent(str(report).partition("reproduce:\n")[2]).splitlines()
        exec("\n".join(making), made)
        assert eval(asking, made | {"ft": ft}).status == "failed"
    else:
        assert cause == "wrong-device"  # the example itself shows it


def test_a_loop_that_only_very_long_rows_reach_is_tried(verdict):
    assert verdict(ONLINE, "total * tl.exp(top - raised)", "total").status == "failed"


def test_a_sum_that_is_rounded_on_each_turn_is_found(verdict):
    rounded = "total = tl.dot(left, right, total).to(left.dtype).to(tl.float32)"
    assert verdict(MATMUL, "total += tl.dot(left, right)", rounded).status == "failed"


def test_the_failure_is_shrunk(verdict):
    big = (torch.randn(150, 200).half(), torch.randn(200, 90).half())
    report = verdict(MATMUL, "total += ", "total = ", inputs=big)
    assert "a: fp16 (5, 33); b: fp16 (33, 3)" in str(report)


def test_an_example_too_large_to_interpret_is_stood_in_for(verdict):
    big = (torch.randn(4096, 2048).half(), torch.randn(2048, 1024).half())
    assert verdict(MATMUL, "total += ", "total = ", inputs=big).status == "failed"
    report = verdict(SCALE, inputs=(torch.randn(2**24 + 1),))
    assert report.passed and "your example itself, which is too large" in str(report)
    assert verdict(SCALE, inputs=(torch.randn(2**24 + 1),), vary=()).cause == "too-large"


@pytest.mark.parametrize("body", ["tl.store(out, 0.0)", "tl.load(x + n); n += 1", "v += 1"])
def test_an_endless_loop_fails_with_its_line(verdict, body):
    report = verdict(SCALE, "    tl.store(", f"    while n > 0: {body}\n    tl.store(")
    assert (report.status, report.cause) == ("failed", "timeout") and body in str(report)


# Refusals


def test_a_clear_refusal_is_listed(verdict):
    guard = '    assert x.is_contiguous(), "views are not welcome"\n' + FIRST_LINE
    report = verdict(SCALE, "i * step", "i", FIRST_LINE, guard)
    assert report.passed and "AssertionError: views are not welcome" in str(report)


def test_a_launcher_that_refuses_most_inputs_is_not_checked_until_it_is_given_sizes(verdict):
    guard = "    if len(x) % 512: raise ValueError('round sizes only')\n" + FIRST_LINE
    example = (torch.randn(1024),)
    report = verdict(SCALE, FIRST_LINE, guard, inputs=example)
    assert (report.status, report.cause) == ("not checked", "inputs-refused"), str(report)
    assert verdict(SCALE, FIRST_LINE, guard, inputs=example, sizes={1024: [512, 2048]}).passed
    capped = ('triton.cdiv(n, meta["BLOCK"])', "min(n // 128, 8)")
    assert not verdict(SCALE, FIRST_LINE, guard, *capped, inputs=example, sizes=[2048]).passed


def test_a_crash_is_no_refusal(verdict):
    report = verdict(SCALE, FIRST_LINE, "    1 // (len(x) - 1)\n" + FIRST_LINE)
    assert report.status == "failed" and "ZeroDivisionError" in str(report)


def test_what_the_reference_refuses_is_dropped(verdict):
    def even_only(x):
        return x.view(-1, 2).flatten() * 2.0

    report = verdict(
        SCALE,
        "out + i, v * factor, i < n",
        "out + i, v * factor, i < n // 2 * 2",
        reference=even_only,
    )
    assert report.passed and "refused" not in str(report), str(report)


def test_a_launcher_may_insist_on_a_gpu(verdict):
    guard = '    assert x.device.type == "cuda"\n' + FIRST_LINE
    assert verdict(SCALE, FIRST_LINE, guard, vary=()).passed


def test_cases_are_used_as_given(verdict):
    clamps = ("v * factor", "tl.minimum(v, 1e6) * factor")
    assert verdict(SCALE, *clamps).passed
    report = verdict(SCALE, *clamps, cases=[(torch.tensor([1.0, 1e7]),)])
    assert report.status == "failed" and "cases[0]" in str(report)


# Tolerance


def test_a_reference_in_half_precision_does_not_widen_the_tolerance(verdict):
    def in_half(x):
        return (x.half() * 2).to(x.dtype)

    assert verdict(SCALE, reference=in_half, vary=()).passed
    assert not verdict(
        SCALE, "v * factor", "v * factor * 1.0003", reference=in_half, vary=()
    ).passed


def test_an_ill_conditioned_reference_is_allowed_for(verdict):
    steep = ("v * factor", "tl.sin(v * 1000.1)")
    assert verdict(SCALE, *steep, reference=lambda x: (x * 1000.1).sin(), vary=()).passed
    assert not verdict(SCALE, *steep, reference=lambda x: (x * 1000.2).sin(), vary=()).passed


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2])
@pytest.mark.parametrize("out", ["x.dtype", "torch.float32"])
def test_fp8_is_held_to_its_own_rounding(verdict, dtype, out):
    def reference(x):
        return (x.float() * 2).to(x.dtype if out == "x.dtype" else torch.float32)

    if torch.cuda.is_available() and torch.cuda.get_device_capability() < (8, 9):
        pytest.skip("this GPU has no fp8")
    options = {"inputs": (torch.randn(100).to(dtype),), "reference": reference}
    change = ("dtype=x.dtype", f"dtype={out}")
    right = verdict(SCALE, *change, **options)
    assert right.passed, str(right)
    assert verdict(SCALE, *change, "v * factor", "v * factor * 1.3", **options).status == "failed"


def test_a_check_that_zeros_would_pass_proves_nothing(verdict):
    report = verdict(SCALE, "v * factor", "v - v", reference=lambda x: x - x)
    assert (report.status, report.cause) == ("not checked", "proves-nothing")
    assert verdict(SCALE, inputs=(torch.zeros(64),)).passed  # the values that it makes prove it


# Races

LOCKED = """while tl.atomic_cas(lock, 0, 1) == 1:
        pass
    tl.store(out, tl.load(out) + part)
    tl.debug_barrier()
    tl.atomic_xchg(lock, 0)"""
ADD = "tl.atomic_add(out, part)"


@pytest.mark.parametrize(
    ("update", "cause"),
    [
        (LOCKED, None),
        ("tl.store(lock, 7)\n    " + ADD, None),
        ("tl.store(out, tl.load(out) + part)", "write-conflict"),
        ("tl.store(out, tl.load(out) + part)\n    tl.atomic_add(lock, 1)", "write-conflict"),
        ("tl.store(out, 0.0, tl.program_id(0) == 0)\n    " + ADD, "race"),
        (
            "tl.store(lock, 1, tl.program_id(0) == 0)\n    tl.atomic_add(out, part * tl.load(lock))",
            "race",
        ),
    ],
    ids=["lock", "equal values", "no lock", "a counter is no lock", "zeroed late", "read early"],
)
def test_races(verdict, update, cause):
    report = verdict(TOTAL, ADD, update, vary=["sizes"])
    assert report.cause == cause and report.passed == (cause is None), str(report)


def test_state_that_is_kept_between_calls(verdict):
    kept = (
        "out = torch.zeros((), dtype=torch.float32, device=x.device)",
        "out = OUT.setdefault(0, x.new_zeros(()))",
    )
    assert verdict(TOTAL, *kept, "def fn", "OUT = {}\ndef fn").cause == "second-call-fails"


# Autotuning


def tuned(blocks, options=""):
    configs = f"[triton.Config({{'BLOCK': b}}) for b in {blocks}]"
    return "@triton.jit", f"@triton.autotune({configs}, ['n']{options})\n@triton.jit"


def test_every_config_is_tried(verdict):
    change = (*tuned([256, 128, 64]), ", BLOCK=128", "")
    report = verdict(SCALE, *change)
    assert report.passed and "under 3 autotune configs" in str(report)
    report = verdict(SCALE, *change, 'meta["BLOCK"]', "128", inputs=(torch.randn(20),))
    assert report.status == "failed" and "BLOCK=64" in repr(report)


def test_a_config_that_the_tuner_would_pass_over_is_no_fault(verdict):
    change = (*tuned([64, 128]), ", BLOCK=128", "", 'meta["BLOCK"]', "128")
    assertion = ("    v = ", "    tl.static_assert(BLOCK >= 128)\n    v = ")
    assert verdict(SCALE, *change, *assertion, vary=["sizes"]).passed


@pytest.mark.parametrize(
    ("options", "cause"),
    [("", "autotune-reruns"), (", reset_to_zero=['out']", None), (", restore_value=['out']", None)],
)
def test_the_tuners_reruns(verdict, options, cause):
    report = verdict(TOTAL, *tuned([64, 32], options), ", BLOCK=64", "", vary=())
    assert report.cause == cause, str(report)


def test_a_tile_that_no_gpu_could_hold(verdict):
    if is_turing():
        pytest.skip("a T4 keeps one stage whatever it is asked for, so this tile fits there")
    report = verdict(MATMUL, "T=32", "T=128, num_stages=8, num_warps=8", vary=["sizes"])
    assert report.cause == "out-of-resources", str(report)


# Options


def test_keyword_arguments(verdict):
    assert verdict(SCALE, kwargs={"factor": 3.0}, vary=()).passed
    report = verdict(SCALE, "v * factor", "v * 2", kwargs={"factor": 3.0})
    assert report.status == "failed" and "kwargs={'factor': 3.0}" in str(report)


IN_PLACE = (
    "torch.empty(len(x), dtype=x.dtype, device=x.device)",
    "x",
    "out + i,",
    "out + i * step,",
)


@pytest.mark.parametrize("returns", ["out", "None"])
@pytest.mark.parametrize("reference", [lambda x: x.mul_(2), lambda x: x * 2], ids=["in", "out"])
def test_work_in_place(verdict, returns, reference):
    change = (*IN_PLACE, "return out", f"return {returns}")
    options = {"reference": reference, "mutates": ["x"], "vary": ["strides"]}
    assert verdict(SCALE, *change, **options).passed
    assert verdict(SCALE, *change, "v * factor", "v + factor", **options).status == "failed"


def test_work_in_place_must_be_declared_and_done(verdict):
    report = verdict(SCALE, *IN_PLACE)
    assert report.cause == "input-overwritten" and "mutates=" in str(report)
    assert verdict(SCALE, reference=lambda x: x.mul_(2), mutates=[0]).status == "failed"


def test_several_outputs_and_their_dtypes(verdict):
    both = ("return out", "return out, x")
    wide = ("dtype=x.dtype", "dtype=torch.float32")
    options = {"reference": lambda x: (x * 2, x), "inputs": (torch.randn(9).half(),), "vary": ()}
    assert verdict(SCALE, *both, **options).passed
    assert verdict(SCALE, **options).cause == "wrong-shape"
    assert verdict(SCALE, *both, *wide, **options).cause == "wrong-dtype"
    assert verdict(SCALE, *both, *wide, dtypes=[torch.float32, torch.float16], **options).passed


def test_pytorch_in_the_launcher(verdict):
    sorts = (FIRST_LINE, "    x = x[x.argsort()]\n" + FIRST_LINE)
    options = {"reference": lambda x: x.sort().values * 2, "vary": ()}
    report = verdict(SCALE, *sorts, **options)
    assert report.cause == "pytorch-did-the-work" and "allows_torch" in str(report)
    assert verdict(SCALE, *sorts, allows_torch=True, **options).passed
    assert not verdict(SCALE, "return out", "return x * 2", allows_torch=True).passed


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ((), None),
        (("tl.atomic_add(at, g,", "tl.store(at, tl.load(at, cols < width) + g,"), "write-conflict"),
        (("grad.contiguous()", "grad"), "grad-not-contiguous"),
        (("fn = Lookup.apply", "def fn(t, i): return Lookup.apply(t.detach(), i)"), "no-gradient"),
    ],
    ids=["right", "repeated ids race", "strided gradient", "no gradient"],
)
def test_gradients(verdict, change, cause):
    report = verdict(EMBEDDING, *change, gradients=True)
    assert report.cause == cause and report.passed == (cause is None), str(report)


def test_a_wrong_gradient_is_named(verdict):
    report = verdict(EMBEDDING, "add(at, g,", "add(at, 2 * g,", gradients=[0])
    assert "the gradient of `table`" in str(report)


def test_the_look_of_an_error_is_told_when_gradients_are_compared_too(verdict):
    report = verdict(EMBEDDING, "cols, v, cols", "cols, v + v + v + v, cols", gradients=True)
    assert report.cause == "constant-factor", str(report)


def test_assert_correct(tmp_path, capsys):
    made = build(tmp_path, SCALE)
    assert ft.testing.assert_correct(made["fn"], made["reference"], made["inputs"], vary=()) is None
    with pytest.raises(AssertionError, match=r"(?s)FAILED fn.*To reproduce"):
        ft.testing.assert_correct(made["fn"], torch.neg, made["inputs"])
    with pytest.raises(AssertionError, match=r"NOT CHECKED.*reference raised"):
        ft.testing.assert_correct(made["fn"], torch.det, made["inputs"])
    assert not capsys.readouterr().out


def test_a_kernel_in_place_of_its_launcher_is_refused(tmp_path):
    made = build(tmp_path, SCALE)
    with pytest.raises(TypeError, match="must be the launcher"):
        ft.testing.check(made["kernel"], made["reference"], made["inputs"])


X = torch.ones(4)


@pytest.mark.parametrize(
    ("inputs", "options", "message"),
    [
        (X, {}, "must be a tuple of arguments"),
        ((1.0,), {}, "at least one tensor"),
        ((X.to("meta"),), {}, "not meta"),
        ((X,), {"gradient": True}, "Did you mean gradients?"),
        ((X,), {"kwargs": [1]}, "must be a dict"),
        ((X,), {"cases": [(X, X)]}, "cases[0] must have the same arguments"),
        ((X,), {"cases": (X,)}, "cases[0] must be a tuple"),
        ((X,), {"mutates": [1]}, "position or the name of a tensor"),
        ((X, 2), {"mutates": [1]}, "position or the name of a tensor"),
        ((X.long(),), {"gradients": True}, "floating-point"),
        ((X,), {"sizes": {5: [1]}}, "one of the example's [4]"),
        ((X,), {"sizes": [0]}, "1 or more"),
        ((X,), {"vary": ["shapes"]}, "vary may hold"),
        ((X,), {"dtypes": ["fp32"]}, "torch.dtype"),
        ((X,), {"max_launches": 0}, "1 or more"),
    ],
)
def test_bad_arguments_are_refused(inputs, options, message):
    with pytest.raises((TypeError, ValueError), match=re.escape(message)):
        ft.testing.check(torch.neg, torch.neg, inputs, **options)


# An instructor's exercise


def test_an_exercise_of_ones_own(tmp_path):
    mistakes = [("added", "The factor is added.", lambda x, factor: x + factor)]
    exercise = ft.testing.Exercise("scale", torch.mul, (torch.randn(9), 3.0), mistakes=mistakes)

    def check(*change):
        return ft.course.check(exercise, build(tmp_path, SCALE, *change)["fn"], demonstration=True)

    assert repr(check()) == "PASSED scale"
    assert repr(check("v * factor", "v + factor")) == "FAILED scale: The factor is added."
    assert check(FIRST_LINE, "    assert len(x) > 1\n" + FIRST_LINE).status == "failed"
    assert (
        check(FIRST_LINE, "    raise NotImplementedError\n" + FIRST_LINE).status == "not attempted"
    )
