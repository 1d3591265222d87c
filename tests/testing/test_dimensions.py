"""Inputs made from an example stay valid, whatever ties its sizes and its integers together."""

import pytest
import torch
import torch.nn.functional as F

import ffn_tutorial as ft
from ffn_tutorial.testing._checker.dimensions import ExampleFamily
from ffn_tutorial.testing._checker.trials import ORDINARY
from ffn_tutorial.testing._options import Options, exercise_from


def made(reference, *inputs, **sizes):
    """The inputs at their small sizes, but for those given, as in x1=9 for x.shape[1]."""
    exercise = exercise_from(None, None, reference, inputs, Options())
    family = ExampleFamily(exercise, exercise.example)
    wanted = {f"{name[:-1]}.shape[{name[-1]}]": size for name, size in sizes.items()}
    args = family.trial("", {**family.small, **wanted}, ORDINARY).arguments(exercise)
    reference(*args)
    return args


def shapes(args):
    return [tuple(x.shape) if torch.is_tensor(x) else x for x in args]


def test_equal_sizes_are_one_dimension_and_ones_stay():
    args = made(lambda x, y: x + y, torch.randn(8, 64), torch.randn(1, 64), x1=9)
    assert shapes(args) == [(3, 9), (1, 9)]


def test_a_number_that_is_a_size_follows_it_unless_it_names_something_else():
    def reference(x, width, count, dim, block):
        return x.sum(dim)

    assert shapes(made(reference, torch.randn(2, 4, 8), 8, 64, 2, 4))[1:] == [7, 105, 2, 4]


def test_a_packed_width_stays_even():
    assert shapes(made(ft.reference.silu_and_mul, torch.randn(4, 64))) == [(3, 10)]


def test_related_sizes_keep_their_ratio():
    def reference(x, y):
        return ft.reference.silu_and_mul(x) * y

    assert shapes(made(reference, torch.randn(5, 64), torch.randn(5, 32))) == [(3, 14), (3, 7)]


def test_a_size_that_the_reference_holds_is_not_varied():
    weight = torch.randn(64)
    assert shapes(made(lambda x: x * weight, torch.randn(4, 64))) == [(3, 64)]


@pytest.mark.parametrize("classes", [2, 300])
def test_targets_reach_every_class_and_keep_their_marker(classes):
    def reference(x, target):
        return F.cross_entropy(x, target)

    example = torch.randn(4, 100), torch.tensor([5, 93, -100, 17])
    _, target = made(reference, *example, x0=5000, x1=classes)
    assert target.unique().tolist() == [-100, *range(classes)]


def test_lengths_stay_within_a_dimension_that_shrinks():
    def reference(x, lengths):
        return x * (torch.arange(x.shape[1]) < lengths[:, None])

    _, lengths = made(reference, torch.randn(4, 50), torch.tensor([50, 3, 20, 7]), x0=99, x1=6)
    assert (lengths.min(), lengths.max()) == (1, 6)


def test_a_permutation_stays_one():
    _, order = made(lambda x, order: x[order], torch.randn(9), torch.randperm(9), x0=40)
    assert sorted(order.tolist()) == list(range(40)) != order.tolist()


def test_indices_that_are_written_through_stay_distinct():
    def reference(cache, slots, new):
        return cache.index_copy(0, slots, new)

    example = torch.randn(30), torch.tensor([4, 21, 9, 2]), torch.randn(4)
    _, slots, _ = made(reference, *example, cache0=12, slots0=11)
    assert len(set(slots.tolist())) == 11


def test_offsets_and_counts_still_cover_their_dimension():
    def reference(x, offsets, counts):
        return torch.cat([*x.tensor_split(offsets[1:-1]), *x.split(counts.tolist())])

    example = torch.randn(40), torch.tensor([0, 7, 7, 30, 40]), torch.tensor([10, 25, 5])
    _, offsets, counts = made(reference, *example, x0=77)
    assert (offsets[0], offsets[-1], counts.sum()) == (0, 77, 77)
    assert (offsets.diff() >= 0).all() and (counts >= 0).all()


def test_floats_keep_their_kind():
    mask = torch.zeros(4, 8).masked_fill(torch.ones(4, 8).triu(1).bool(), -torch.inf)
    example = torch.rand(4, 8), mask, torch.randn(4, 8).softmax(-1), torch.randn(4, 4).tile(2)
    positive, mask, shares, halves = made(lambda a, b, c, d: a + b + c + d, *example, a0=50, a1=10)
    assert positive.min() >= 0
    assert mask.unique().tolist() == [-torch.inf, 0] and mask.amax(-1).eq(0).all()
    torch.testing.assert_close(shares.sum(-1), torch.ones(50))
    assert torch.equal(*halves.chunk(2, -1))
