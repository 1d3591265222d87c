"""The online softmax picture: its numbers, and what it accepts."""

import math

import pytest
import torch

from ffn_tutorial import reference
from ffn_tutorial._display.style import to_png
from ffn_tutorial.course import pictures
from ffn_tutorial.course._lessons.l08_masked_softmax.online_softmax import draw_online_softmax
from ffn_tutorial.course._lessons.l08_masked_softmax.softmax_model import (
    AFTER_MAXIMUM,
    AFTER_SOFTMAX,
    BEFORE_MAXIMUM,
    run_online_softmax,
)

INF = math.inf


@pytest.mark.parametrize("chunk", [1, 3, 4, 16])
@pytest.mark.parametrize("padding", [0, 5, 11])
def test_every_turn_describes_the_scores_so_far(chunk, padding):
    x = 3 * torch.randn(11, generator=torch.Generator().manual_seed(0))
    mask = torch.zeros(11).masked_fill(torch.arange(11) < padding, -INF)
    turns, out = run_online_softmax(x, mask, chunk, BEFORE_MAXIMUM)
    torch.testing.assert_close(out, reference.softmax(x, mask))
    assert turns[-1].stop == 11
    for turn in turns:
        so_far = (x + mask)[: turn.stop].double()
        assert turn.maximum == so_far.max()
        expected = float(so_far.exp().sum())
        assert turn.total * math.exp(turn.maximum) == pytest.approx(expected, rel=1e-5)


def test_a_mask_after_the_maximum_fails_only_on_a_large_dropped_score():
    mask = torch.tensor([-INF, 0, 0])
    mild, large = torch.tensor([2.0, 0, 1]), torch.tensor([200.0, 0, 1])
    torch.testing.assert_close(
        run_online_softmax(mild, mask, 2, AFTER_MAXIMUM)[1], reference.softmax(mild, mask)
    )
    assert run_online_softmax(large, mask, 2, AFTER_MAXIMUM)[1].isnan().all()


def test_a_mask_after_the_softmax_loses_the_dropped_share():
    out = run_online_softmax(torch.zeros(4), torch.tensor([0, 0, 0, -INF]), 2, AFTER_SOFTMAX)[1]
    assert out.tolist() == [0.25, 0.25, 0.25, 0]


def test_each_control_changes_the_picture():
    x, mask = torch.tensor([-1.0, 9, 0, 3]), torch.tensor([0, -INF, 0, 0])
    states = [(2, BEFORE_MAXIMUM), (1, BEFORE_MAXIMUM), (2, AFTER_MAXIMUM)]
    assert len({to_png(draw_online_softmax(x, mask, 2, *state)) for state in states}) == 3


@pytest.mark.parametrize("arguments", [(), ([0],), ([1, 2], [-INF, -INF])])
def test_it_is_shown(arguments, capsys):
    pictures.online_softmax(*arguments)
    assert capsys.readouterr().out.startswith("[Picture: online softmax")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"scores": []}, "1 to 16 numbers"),
        ({"scores": torch.zeros(2, 2)}, "one row"),
        ({"scores": [0, INF]}, "finite"),
        ({"scores": [1, 2], "mask": [0]}, "mask must have shape"),
        ({"scores": [1, 2], "mask": [True, False]}, "additive"),
        ({"chunk": 1}, "at least 4"),
    ],
)
def test_bad_input_is_explained(arguments, message):
    with pytest.raises(ValueError, match=message):
        pictures.online_softmax(**arguments)
