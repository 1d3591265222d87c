"""The comparison rule allows what it says, and no more."""

import pytest
import torch
from support import assert_close
from torch import inf, nan, tensor

from ffn_tutorial.testing._compare import excess

EPS = torch.finfo(torch.float32).eps


@pytest.mark.parametrize(
    ("options", "allowed"),
    [
        ({}, 2 * EPS),
        ({"roundings": 3}, 6 * EPS),
        ({"scale": 0}, EPS),
        ({"terms": 100}, 2 * (1 + 16 + 20) * EPS),
        ({"rounded_to": torch.bfloat16}, 2 * 2**-7),
        ({"tf32_roundings": 4}, 2 * (EPS + 4 * 2**-10)),
    ],
)
def test_what_is_allowed(options, allowed):
    over = excess(tensor([1.0, 1.5]), torch.ones(2).double(), **{"roundings": 1} | options)
    assert over.tolist() == [0, pytest.approx(0.5 / allowed)]


@pytest.mark.parametrize(
    ("got", "expected", "result"),
    [
        (nan, nan, 0), (inf, inf, 0), (inf, 1e6, 0),
        (nan, 1, inf), (1, nan, inf), (inf, 1, inf), (1, inf, inf), (-inf, inf, inf), (nan, inf, inf),
    ],
)  # fmt: skip
def test_a_value_that_is_not_finite_is_judged_alone(got, expected, result):
    over = excess(tensor([got, 2.0]).half(), tensor([expected, 2.0]).double(), roundings=1)
    assert over.tolist() == [result, 0]


def test_an_infinity_does_not_widen_the_scale():
    assert excess(tensor([inf, 2.1]), tensor([inf, 2.0]), roundings=1)[1] > 1


def test_integers_and_shapes_must_be_equal():
    assert excess(tensor([7, 10**9]), tensor([7, 10**9 + 1]), roundings=9).tolist() == [0, inf]
    assert excess(torch.ones(3, 1), torch.ones(3), roundings=1) == inf
    assert excess(torch.ones(0), torch.ones(3), roundings=1) == inf


@pytest.mark.parametrize("value", [nan, inf])
def test_the_kernel_tests_accept_only_finite_values(value):
    with pytest.raises(AssertionError, match="NaN or infinite"):
        assert_close(tensor([value]), tensor([value]).double())
