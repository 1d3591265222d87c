"""The cache model, and the picture of it."""

import itertools

import pytest

from ffn_tutorial._display.style import to_png
from ffn_tutorial.course import pictures
from ffn_tutorial.course._lessons.l03_grouped_order.tile_cache import (
    hit_rate,
    run_waves,
    tiles_in_order,
)
from ffn_tutorial.course._lessons.l03_grouped_order.tile_order import draw_tile_order


def test_a_short_last_group_follows_the_same_rule():
    assert tiles_in_order(5, 3, 3)[8:] == [(2, 2), (3, 0), (4, 0), (3, 1), (4, 1), (3, 2), (4, 2)]


@pytest.mark.parametrize("group_m", [1, 3, 7, 9])
def test_every_tile_comes_once(group_m):
    assert sorted(tiles_in_order(7, 4, group_m)) == list(itertools.product(range(7), range(4)))


@pytest.mark.parametrize(("group_m", "fetches"), [(1, 13), (2, 8), (4, 7), (12, 13)])
def test_a_wave_fetches_its_rows_and_columns(group_m, fetches):
    waves = run_waves(tiles_in_order(12, 12, group_m), at_once=12, capacity=0)
    assert hit_rate(waves) == pytest.approx(1 - fetches / 24)


@pytest.mark.parametrize("group_m", [1, 5, 12])
def test_order_is_irrelevant_when_everything_fits(group_m):
    waves = run_waves(tiles_in_order(12, 12, group_m), at_once=12, capacity=24)
    assert sum(len(wave.fetched) for wave in waves) == 24


def test_the_cache_keeps_the_strips_used_last():
    waves = run_waves([(0, 0), (0, 1), (0, 0)], at_once=1, capacity=2)
    assert (waves[2].kept, waves[2].fetched) == ({("A", 0)}, {("B", 0)})


@pytest.mark.parametrize("change", [{"group_m": 1}, {"wave": 2}, {"capacity": 4}])
def test_each_control_changes_the_picture(change):
    state = {"group_m": 2, "wave": 1, "capacity": 0}
    before, after = (to_png(draw_tile_order(3, 4, 5, **s)) for s in (state, state | change))
    assert before != after


def test_a_single_tile_can_be_shown(capsys):
    pictures.tile_order(1, 1)
    assert "1 × 1 tiles" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "error"),
    [({"tiles_m": 0}, ValueError), ({"tiles_n": 99}, ValueError), ({"at_once": 2.5}, TypeError)],
)
def test_bad_sizes_are_named(arguments, error):
    with pytest.raises(error, match=next(iter(arguments))):
        pictures.tile_order(**arguments)
