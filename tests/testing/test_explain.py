"""When no slip is found, the report says what the error looks like."""

import pytest
import torch

from ffn_tutorial.testing._checker.judge import judge
from ffn_tutorial.testing._checker.spec import Case, Exercise


def pair(scale=1.0, dtype=torch.float32):
    return (scale * torch.randn(6, 20)).to(dtype), (scale * torch.randn(6, 20)).to(dtype)


def right(x, y):
    return x * y + x


def verdict(function, reference=right, make=pair):
    """Plain PyTorch, so that there is no kernel to search for a slip."""
    exercise = Exercise("f", ("x", "y"), reference, [Case("case", make)], needs_kernel=False)
    return judge(torch.device("cpu"), lambda: exercise, function).report


def spoiled(part):
    def function(x, y):
        out = right(x, y)
        out[part] = torch.cos(out[part])
        return out

    return function


@pytest.mark.parametrize(
    ("function", "cause", "words"),
    [
        (lambda x, y: 0 * x, "all-zeros", "all zeros"),
        (lambda x, y: y.clone(), "input-copied", "`y`"),
        (lambda x, y: right(y, x), "inputs-swapped", "`x` and `y`"),
        (lambda x, y: x * x + x, "input-ignored", "Changing `y` has"),
        (lambda x, y: -right(x, y), "wrong-sign", "sign"),
        (lambda x, y: right(x, y) / 20, "constant-factor", "1/20 of"),
        (lambda x, y: right(x, y) + 3, "constant-offset", "3 is added"),
        (lambda x, y: right(x, y) * y[:, :1], "factor-per-row", "Each row"),
        (lambda x, y: right(x, y) * y[:1], "factor-per-column", "Each column"),
        (lambda x, y: right(x, y) + y[:, :1], "offset-per-row", "Each row"),
        (lambda x, y: right(x, y).T.reshape(6, 20), "transposed", "exchanged"),
        (lambda x, y: right(x, y).roll(1, 1), "shifted", "by 1 along axis 1"),
        (lambda x, y: right(x, y).flip(0), "reversed", "axis 0"),
        (lambda x, y: right(x, y).roll(7, 1), "permuted", "other places"),
        (lambda x, y: right(x, y)[:1].repeat(6, 1), "rows-alike", "Every row"),
        (spoiled(slice(1, None)), "only-first-row-right", "first row"),
        (spoiled((..., slice(8, None))), "only-first-block-right", "columns from 8 on"),
        (lambda x, y: right(x, y.abs()), "wrong-for-negative-values", "negative"),
        (lambda x, y: right(x, y) + (y - 9).sqrt(), "nan", "NaN"),
        (lambda x, y: right(x, y).half().float(), "rounded-to-half", "half precision"),
        (lambda x, y: x * y * 1.001 + x, "nearly-right", "close"),
        (spoiled((2, 3)), "wrong-values", "[2, 3]"),
    ],
)
def test_the_look_of_an_error(function, cause, words):
    report = verdict(function)
    assert report.cause == cause and words in repr(report), str(report)


def test_the_last_resort_advises_print():
    assert 'print("x", x)' in str(verdict(spoiled((2, 3))))


def test_a_wrong_tail():
    report = verdict(spoiled(slice(24, None)), make=lambda: (torch.randn(27), torch.randn(27)))
    assert report.cause == "tail-wrong" and "from 24 on" in repr(report)


@pytest.mark.parametrize(
    ("part", "cause"),
    [
        (slice(8), "only-first-chunk"),
        (slice(16, 20), "only-last-chunk"),
    ],
)
def test_a_sum_of_some_terms(part, cause):
    report = verdict(lambda x, y: (x * y)[:, part].sum(1), lambda x, y: (x * y).sum(1))
    assert report.cause == cause and f"to {part.stop - 1} count" in repr(report)


def test_two_results_in_the_wrong_order():
    assert (
        verdict(lambda x, y: (x * y, x + y), lambda x, y: (x + y, x * y)).cause == "results-swapped"
    )


def softmax(x, y):
    return (x + y).softmax(1)


def naive_softmax(x, y):
    return (x + y).exp() / (x + y).exp().sum(1, keepdim=True)


def tied_and_large():
    return torch.full((2, 3), 5000.0), torch.zeros(2, 3)


def with_a_dropped_score():
    return torch.randn(2, 3), torch.tensor([[0, -torch.inf, 0]] * 2)


def unit(x, y):
    return x / (x.square().sum(1, keepdim=True) + 1e-6).sqrt()


@pytest.mark.parametrize(
    ("function", "reference", "make", "cause"),
    [
        (naive_softmax, softmax, tied_and_large, "overflow"),
        (
            lambda x, y: (x + y - (x + y).logsumexp(1, keepdim=True)).exp(),
            softmax,
            tied_and_large,
            "precision-lost",
        ),
        (lambda x, y: right(x.clamp(-9, 9), y), right, lambda: pair(50), "wrong-for-large-values"),
        (lambda x, y: softmax(x, 2 * y - y), softmax, with_a_dropped_score, "wrong-for-infinities"),
        (unit, unit, lambda: pair(300, torch.float16), "half-precision-arithmetic"),
        (
            lambda x, y: x / x.norm(dim=1, keepdim=True),
            unit,
            lambda: pair(1e-4),
            "wrong-for-small-values",
        ),
    ],
)
def test_values_that_a_function_cannot_take(function, reference, make, cause):
    report = verdict(function, reference, make)
    assert report.cause == cause, str(report)
