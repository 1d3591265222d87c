"""The model behind the picture of the FFN's launches, and the picture's arguments."""

import itertools

import pytest

from ffn_tutorial.course import pictures
from ffn_tutorial.course._lessons.l07_gated_ffn.ffn_fusion import draw_fusion
from ffn_tutorial.course._lessons.l07_gated_ffn.fusion_model import FUSIONS, Sizes, launches_with

T, H, WIDTH = 7, 101, 10007
SIZES = Sizes(T, H, WIDTH)
EVERY_CHOICE = [c for n in range(len(FUSIONS) + 1) for c in itertools.combinations(FUSIONS, n)]


@pytest.mark.parametrize(
    ("fusions", "narrow", "wide"), [(0, 8, 8), (1, 8, 6), (2, 6, 6), (3, 6, 4), (4, 5, 2)]
)
def test_each_step_moves_what_the_lesson_counts(fusions, narrow, wide):
    launches = launches_with(list(FUSIONS)[:fusions])
    values = narrow * T * H + wide * T * WIDTH + 3 * H * WIDTH + H
    assert SIZES.bytes_moved(launches) == 2 * values


@pytest.mark.parametrize("fusions", EVERY_CHOICE)
def test_any_choice_reads_only_what_is_in_memory_and_writes_nothing_needless(fusions):
    launches = launches_with(fusions)
    assert len(launches) == 7 - len(fusions)
    in_memory = {"x"}
    for launch in launches:
        assert set(launch.reads) <= in_memory
        in_memory |= set(launch.writes)
    assert in_memory - {name for launch in launches for name in launch.reads} == {"out"}


@pytest.mark.parametrize("fusions", EVERY_CHOICE[:-1])
def test_one_more_fusion_always_saves_bytes(fusions):
    before = SIZES.bytes_moved(launches_with(fusions))
    for extra in set(FUSIONS) - set(fusions):
        assert SIZES.bytes_moved(launches_with([*fusions, extra])) < before


def test_the_titles_give_launches_and_bytes():
    plain, fused = draw_fusion(Sizes(1000, 1000, 4000), list(FUSIONS)).axes
    assert "7 launches, 104 MB" in plain.get_title("left") + plain.get_title()
    assert "3 launches, 50.0 MB (52% less)" in fused.get_title("left") + fused.get_title()


def test_it_shows_outside_a_notebook(capsys):
    pictures.ffn_fusion(tokens=5)
    assert capsys.readouterr().out.startswith("[Picture: the FFN's launches")


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ({"tokens": 0}, ValueError),
        ({"hidden": 2.5}, TypeError),
        ({"intermediate": True}, TypeError),
    ],
)
def test_a_bad_size_is_named(arguments, error):
    with pytest.raises(error, match=next(iter(arguments))):
        pictures.ffn_fusion(**arguments)
