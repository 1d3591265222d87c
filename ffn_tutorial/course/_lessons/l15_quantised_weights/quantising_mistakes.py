"""The usual slips in making a quantised weight."""

from collections.abc import Callable

import torch
from torch import Tensor

from ....testing._checker.attempt import Attempt
from ....testing._checker.spec import Mistake
from .formulas import pack, spread, steps_of_groups, steps_of_rows

_Test = Callable[[Attempt], bool]
_VALUES, _SCALES, _ZEROS = range(3)


def _is_near(got: Tensor, want: Tensor) -> bool:
    return torch.allclose(got.double(), want.double(), rtol=1e-5, atol=0)


def _result_is(position: int, *formulas: Callable[..., Tensor]) -> _Test:
    """That result is wrong, and is what one of the formulas gives."""

    def test(attempt: Attempt) -> bool:
        got = attempt.outputs[position]
        is_wrong = not _is_near(got, attempt.expected[position])
        return is_wrong and any(_is_near(got, formula(*attempt.args)) for formula in formulas)

    return test


def _cut_off(steps: Callable[..., Tensor], store: Callable[[Tensor], Tensor]) -> Mistake:
    def test(attempt: Attempt) -> bool:
        """A quotient that should be whole may fall just short of it, so those are left out."""
        exact = steps(*attempt.args)
        is_clear = (exact - exact.round()).abs() > 1e-3
        got = store(attempt.outputs[_VALUES])[is_clear]
        is_wrong = bool((got != exact.round()[is_clear]).any())
        return is_wrong and any((got == x[is_clear]).all() for x in (exact.trunc(), exact.floor()))

    return Mistake(
        "truncated",
        "The fractions are cut off, and not rounded to the nearest whole number.",
        "What does a conversion to an integer dtype, or //, make of 2.9?",
        test,
    )


def _not_stored_as(dtype: torch.dtype) -> Mistake:
    return Mistake(
        "values-dtype",
        f"The numbers are right, but `values` is not {dtype}.",
        "Only the dtype decides how many bytes a tensor takes. Convert it, after rounding.",
        lambda attempt: attempt.outputs[_VALUES].dtype != dtype,
    )


NOT_INT8, NOT_UINT8 = _not_stored_as(torch.int8), _not_stored_as(torch.uint8)


def _steps(weight: Tensor) -> Tensor:
    return steps_of_rows(weight)[0]


def _scales(weight: Tensor) -> Tensor:
    return steps_of_rows(weight)[1]


INT8_MISTAKES = [
    Mistake(
        "largest-not-magnitude",
        "The scale comes from the row's largest value, and not from its largest magnitude.",
        "In the row [0.5, -2.0], which weight must become 127 or -127?",
        _result_is(_SCALES, lambda w: w.amax(1, True) / 127, lambda w: w.amax(1, True).abs() / 127),
    ),
    Mistake(
        "one-scale-for-all",
        "Every row has the scale of the whole matrix.",
        "Along which dimension is the maximum taken?",
        _result_is(_SCALES, lambda w: _scales(w).max()),
    ),
    Mistake(
        "wrong-step-count",
        "The largest magnitude is divided by 128, 255 or 256.",
        "What is the largest number that an int8 holds?",
        _result_is(_SCALES, *(lambda w, n=n: _scales(w) * 127 / n for n in (128, 255, 256))),
    ),
    Mistake(
        "scale-inverted",
        "The scales are upside down: each is 1 over what it should be.",
        "values * scales must give the weight back.",
        _result_is(_SCALES, lambda w: 1 / _scales(w)),
    ),
    Mistake(
        "sign-lost",
        "The negative weights have lost their sign.",
        "Which of int8 and uint8 has a sign? And only the scale needs the magnitudes.",
        _result_is(
            _VALUES,
            lambda w: _steps(w).round().abs(),
            lambda w: _steps(w).round() % 256,
            lambda w: _steps(w).round().clamp(min=0),
        ),
    ),
    Mistake(
        "not-rounded",
        "`values` still holds fractions.",
        "Round each to the nearest whole number, and then convert.",
        _result_is(_VALUES, _steps),
    ),
    _cut_off(_steps, lambda values: values),
]


def _codes(weight: Tensor, group_size: int) -> Tensor:
    return steps_of_groups(weight, group_size)[0].round().long()


def _from_nothing(weight: Tensor, group_size: int) -> Tensor:
    scales = steps_of_groups(weight, group_size)[_SCALES]
    return (weight / spread(scales, group_size, weight.shape[1])).round().long()


def _bytes_are(*ways: Callable[[Tensor], Tensor]) -> _Test:
    """Each way goes from the right codes to the bytes."""
    return _result_is(_VALUES, *(lambda *args, way=way: way(_codes(*args)) % 256 for way in ways))


def _halves(codes: Tensor) -> Tensor:
    first, second = codes.chunk(2, 1)
    return first | second << 4


def _unpacked(values: Tensor) -> Tensor:
    return torch.stack([values.long() & 15, values.long() >> 4 & 15], -1).flatten(1)


INT4_MISTAKES = [
    Mistake(
        "groups-not-neighbours",
        "A group is made of weights from all along the row, and not of neighbours.",
        "After the reshape, which dimension has `group_size` elements? Neighbours lie along the last.",
        _result_is(_ZEROS, lambda w, size: w.unflatten(1, (size, -1)).amin(1)),
    ),
    Mistake(
        "wrong-step-count",
        "The group's range is divided by 16.",
        "How many steps lie between code 0 and code 15?",
        _result_is(_SCALES, lambda *args: steps_of_groups(*args)[_SCALES] * 15 / 16),
    ),
    Mistake(
        "scale-not-from-range",
        "The scale comes from one end of the group, and not from the distance between its ends.",
        "Code 0 is the group's minimum, and code 15 its maximum.",
        _result_is(
            _SCALES,
            lambda w, size: w.unflatten(1, (-1, size)).amax(2) / 15,
            lambda w, size: w.unflatten(1, (-1, size)).abs().amax(2) / 15,
        ),
    ),
    Mistake(
        "zero-missing",
        "The codes count steps from 0, and not from the group's zero.",
        "Solve weight = code * scale + zero for the code.",
        _result_is(
            _VALUES,
            lambda *args: pack(_from_nothing(*args)),
            lambda *args: pack(_from_nothing(*args).clamp(0, 15)),
            lambda *args: pack(_from_nothing(*args) & 15),
        ),
    ),
    Mistake(
        "nibbles-exchanged",
        "The codes are right, but the two of each byte have changed places.",
        "An even k goes in the low nibble. Which of the two codes must be shifted?",
        _bytes_are(lambda codes: codes[:, 1::2] | codes[:, 0::2] << 4),
    ),
    Mistake(
        "halves-not-neighbours",
        "A byte holds one code from each half of the row, and not two neighbours.",
        "Byte j holds the codes 2j and 2j + 1. A slice can have a step.",
        _bytes_are(_halves),
    ),
    Mistake(
        "sum-shifted",
        "The two codes are added first, and then their sum is shifted.",
        "In Python, + binds more tightly than <<.",
        _bytes_are(lambda codes: (codes[:, 0::2] + codes[:, 1::2]) << 4),
    ),
    _cut_off(lambda *args: steps_of_groups(*args)[0], _unpacked),
]
