"""The FlashAttention picture: its numbers, and what it accepts."""

import pytest
import torch

from ffn_tutorial import reference
from ffn_tutorial._display.style import to_png
from ffn_tutorial.course import pictures
from ffn_tutorial.course._lessons.l13_flash_attention import attention_model as model
from ffn_tutorial.course._lessons.l13_flash_attention.flash_attention import draw_flash_attention


@pytest.mark.parametrize("mask", model.MASKS)
def test_every_turn_is_attention_over_the_keys_so_far(mask):
    for query in range(model.TOKENS):
        for turn in model.follow(query, mask):
            so_far = torch.arange(model.TOKENS) < turn.start + model.BLOCK
            weights = reference.softmax(model.SCORES[query], model.kept_by(mask)[query] & so_far)
            torch.testing.assert_close(turn.weights, weights * turn.total)
            assert turn.acc == pytest.approx(float(weights @ model.VALUES) * turn.total)
        assert turn.acc / turn.total == pytest.approx(model.exact_output(query, mask))


def test_it_shows_what_the_lesson_points_to():
    assert [turn.rescale == 1 for turn in model.follow(13, "none")] == [False, False, True, False]
    assert len({model.follow(query, "none")[1].rescale for query in range(12, 16)}) > 1
    assert sum(len(model.starts_for(program, "causal")) for program in range(4)) == 10
    first = model.follow(13, "window")[0]
    assert (first.start, first.maximum, first.total) == (4, -torch.inf, 0)
    assert model.kept_by("window")[12, 4:8].tolist() == [False, False, False, True]


def test_each_control_changes_the_picture():
    states = [(1, 13, "window"), (4, 13, "window"), (1, 0, "window"), (1, 13, "none")]
    assert len({to_png(draw_flash_attention(*state)) for state in states}) == len(states)


def test_it_is_shown(capsys):
    pictures.flash_attention("causal")
    assert capsys.readouterr().out.startswith("[Picture: FlashAttention")


@pytest.mark.parametrize("mask", ["padding", None, torch.ones(4, 4)])
def test_bad_input_is_explained(mask):
    with pytest.raises(ValueError, match="mask must be one of 'none', 'causal', 'window'"):
        pictures.flash_attention(mask)
