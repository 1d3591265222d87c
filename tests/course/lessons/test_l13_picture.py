"""The FlashAttention picture: its numbers, and what it accepts."""

import re
import sys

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
    assert model.follow(13, "none")[1].rescale < model.follow(12, "none")[1].rescale == 1
    assert sum(len(model.starts_for(program, "causal")) for program in range(4)) == 10
    first = model.follow(13, "window")[0]
    assert (first.start, first.maximum, first.total) == (4, -torch.inf, 0)
    assert model.kept_by("window")[12, 4:8].tolist() == [False, False, False, True]


def test_each_control_changes_the_picture():
    states = [(1, 13, "window"), (4, 13, "window"), (1, 0, "window"), (1, 13, "none")]
    assert len({to_png(draw_flash_attention(*state)) for state in states}) == len(states)


@pytest.mark.parametrize("mask", model.MASKS)
def test_the_sums_can_be_checked_by_hand(mask):
    texts = [text.get_text() for text in draw_flash_attention(4, 13, mask).axes[-1].texts]
    sums = [re.fullmatch(r"(\S+) × (\S+) \+ (\S+) = (\S+)", text) for text in texts]
    numbers = [map(float, found.groups()) for found in sums if found]
    assert numbers and all(abs(a * b + c - d) < 0.015 for a, b, c, d in numbers)


def test_the_window_opens_on_its_first_turn(monkeypatch):
    module, shown = sys.modules[draw_flash_attention.__module__], {}
    monkeypatch.setattr(module, "show_picture", lambda *_, **controls: shown.update(controls))
    pictures.flash_attention("window")
    assert (shown["turn"].value, shown["query"].value) == (1, 13)


def test_it_is_shown(capsys):
    pictures.flash_attention("causal")
    assert capsys.readouterr().out.startswith("[Picture: FlashAttention")


@pytest.mark.parametrize("mask", ["padding", None, torch.ones(4, 4)])
def test_bad_input_is_explained(mask):
    with pytest.raises(ValueError, match="mask must be one of 'none', 'causal', 'window'"):
        pictures.flash_attention(mask)
