"""The roofline's numbers, and how its picture is labelled. The timings here are invented."""

import pytest

from ffn_tutorial.bench._results import Hardware, Row, Timing
from ffn_tutorial.course import pictures
from ffn_tutorial.course._lessons.l09_measure_then_tune.roof import (
    layer_intensity,
    points_of,
    roof_of,
)
from ffn_tutorial.course._lessons.l09_measure_then_tune.roofline import draw_roofline
from ffn_tutorial.course._measurement import Measurement


def row(gpu="Example GPU", **work):
    """Each contender takes a millisecond over its (bytes, flops)."""
    timings = {n: Timing(1e3, 1e3, 1e3, bytes_moved=b, flops=f) for n, (b, f) in work.items()}
    return Row("key", "A title", "bf16", True, timings, Hardware(gpu, "2026-01-01", {}))


CEILINGS = row(copy=(2e9, None), product=(1e8, 4e11))
KERNELS = row(thin=(1e9, 1e9), fat=(1e8, 1e11), uncounted=(None, None))


def test_the_roof_takes_the_best_of_each_rate():
    roof = roof_of(CEILINGS)
    assert (*roof, roof.ridge) == pytest.approx((2e12, 4e14, 200))
    assert (roof.height(10), roof.height(1000)) == pytest.approx((2e13, 4e14))


def test_each_kernel_is_set_against_the_roof_above_it():
    figure = draw_roofline(roof_of(CEILINGS), points_of(KERNELS), "", tokens=1)
    assert figure.axes[0].get_legend_handles_labels()[1] == [
        "(1, 4096) @ (4096, 4096): limited by memory",
        "thin: 50% of the roof",
        "fat: 25% of the roof",
    ]


def test_a_layers_intensity():
    assert layer_intensity(1, 4096, 2) == pytest.approx(1, rel=1e-3)
    assert layer_intensity(4096, 4096, 2) == pytest.approx(4096 / 3)


@pytest.mark.parametrize("recorded", [False, True])
def test_a_recorded_run_says_so(recorded, capsys):
    pictures.roofline(Measurement(CEILINGS, recorded), Measurement(KERNELS, recorded))
    assert ("RECORDED" in capsys.readouterr().out) == recorded


def test_a_kernel_from_another_gpu_is_left_out(capsys):
    other = Measurement(row("Another GPU", thin=(1e9, 1e9)), recorded=True)
    pictures.roofline(Measurement(CEILINGS, False), other, Measurement(None, False))
    assert capsys.readouterr().out.count("Left out") == 1


def test_missing_ceilings_get_a_note(capsys):
    pictures.roofline(Measurement(None, recorded=True))
    assert "No roofline" in capsys.readouterr().out


def test_bad_input_says_what_is_needed():
    copy_only = Measurement(row(copy=(2e9, None)), recorded=False)
    with pytest.raises(TypeError, match="measure"):
        pictures.roofline({"copy": 1.0})
    with pytest.raises(ValueError, match="large product"):
        pictures.roofline(copy_only)
    with pytest.raises(ValueError, match="both bytes_moved= and flops="):
        pictures.roofline(Measurement(CEILINGS, recorded=False), copy_only)
