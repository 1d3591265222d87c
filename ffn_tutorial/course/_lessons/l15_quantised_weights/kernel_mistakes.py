"""The usual slips in a kernel that reads a quantised weight."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ....testing._checker.attempt import Attempt
from ....testing._checker.spec import Mistake
from .formulas import Unpacking, int8_matvec, interleave

_Test = Callable[[Attempt], bool]
_BLOCKS = [2**power for power in range(4, 14)]
_PER_GROUP = ("scales", "zeros")


def _gives(*formulas: Callable[..., Tensor]) -> _Test:
    """Zeros and infinities are left out, and so is a lone value, since many formulas give those."""

    def test(attempt: Attempt) -> bool:
        out = attempt.output
        is_telling = out.numel() > 1 and out.isfinite().all() and out.any()
        return bool(is_telling) and any(attempt.looks_like(formula) for formula in formulas)

    return test


def _changed(
    attempt: Attempt, names: tuple[str, ...], change: Callable[[Tensor], Tensor]
) -> Attempt:
    named = zip(attempt.exercise.parameters, attempt.args, strict=True)
    return attempt.retry(*(change(x).contiguous() if name in names else x for name, x in named))


def _is_right_with(change: Callable[[Tensor], Tensor]) -> _Test:
    """Far off, and yet right once the scales and zeros are changed so."""

    def test(attempt: Attempt) -> bool:
        expected = attempt.expected[0]
        error = (attempt.output.double() - expected).abs().max()
        # A small error may be one of rounding, which any other input could mend by luck.
        is_far_off = error.isfinite() and error > 0.02 * expected.abs().max()
        return bool(is_far_off) and _changed(attempt, _PER_GROUP, change).is_clean

    return test


def _needs_fp32(attempt: Attempt) -> bool:
    if attempt.dtype == torch.float32 or attempt.values_are_right:
        return False
    return _changed(attempt, ("x", *_PER_GROUP), Tensor.float).is_clean


def _strays_after_the_first_row(attempt: Attempt) -> bool:
    if attempt.values_are_right or not attempt.strays:
        return False
    if any(attempt.parameter_of(stray.region) != "values" for stray in attempt.strays):
        return False
    return _changed(attempt, ("values", *_PER_GROUP), lambda x: x[:1]).is_clean


_WRONG_ROW = Mistake(
    "wrong-rows-scale",
    "Some rows are scaled with another row's numbers: the result is right when all rows share them.",
    "Which row does each lane work on, and how far apart are the rows of `scales`?",
    _is_right_with(lambda x: x[:1].expand_as(x)),
)
_NEEDS_FP32 = Mistake(
    "half-precision-arithmetic",
    "The result is right for fp32 inputs, so something is computed in half precision.",
    "An integer times an fp16 value is an fp16 value, which can overflow. When do you convert?",
    _needs_fp32,
)


# 8 bits


def _scaled_on_each_turn(block: int) -> Callable[..., Tensor]:
    def matvec(x: Tensor, values: Tensor, scales: Tensor) -> Tensor:
        total = torch.zeros_like(scales[:, 0])
        for part, columns in zip(x.split(block), values.split(block, 1), strict=True):
            total = (total + columns.to(x.dtype) @ part) * scales[:, 0]
        return total

    return matvec


INT8_MISTAKES = [
    Mistake(
        "scale-missing",
        "The result is that of the integers alone: the scales are never applied.",
        "A weight is its value times its row's scale.",
        _gives(lambda x, values, scales: values.to(x.dtype) @ x),
    ),
    Mistake(
        "scale-inverted",
        "The result is divided by the scale.",
        "Quantising divided by the scale. What undoes that?",
        _gives(lambda x, values, scales: int8_matvec(x, values, 1 / scales)),
    ),
    Mistake(
        "sign-lost",
        "The values are read as 0 to 255, so that -1 counts as 255.",
        "They are int8. Does a conversion to an unsigned type, or a mask of bits, lie on their way?",
        _gives(lambda x, values, scales: int8_matvec(x, values.long() & 255, scales)),
    ),
    Mistake(
        "token-truncated",
        "`x` is converted to integers, and loses its fractions.",
        "Only the weight is quantised. Which of the two should take the other's kind of dtype?",
        _gives(lambda x, values, scales: int8_matvec(x.trunc(), values, scales)),
    ),
    Mistake(
        "scaled-on-each-turn",
        "The running sum is scaled on every turn of the loop, so early terms are scaled many times.",
        "A row has one scale. How often need it be applied?",
        _gives(*map(_scaled_on_each_turn, _BLOCKS)),
    ),
    _NEEDS_FP32,
    _WRONG_ROW,
]


# 4 bits


def _signed(nibble: Tensor) -> Tensor:
    return (nibble ^ 8) - 8


def _int4_mistakes(result: Callable[[Unpacking], Callable[..., Tensor]]) -> list[Mistake]:
    """`result` makes an exercise's formula from a way to unpack."""

    def unpacks(*ways: dict[str, Any]) -> _Test:
        return _gives(*(result(Unpacking(**way)) for way in ways))

    def weighs(*ways: Callable[[Tensor, Tensor, Tensor], Tensor]) -> _Test:
        return unpacks(*({"weigh": way} for way in ways))

    return [
        Mistake(
            "nibbles-exchanged",
            "The two codes of each byte have changed places.",
            "An even k is in the low nibble. Which of `& 15` and `>> 4` gives that one?",
            unpacks({"arrange": lambda even, odd: interleave(odd, even)}),
        ),
        Mistake(
            "low-nibble-not-masked",
            "The whole byte is taken for the even code, with the odd code still in its top bits.",
            "The byte 0xF3 holds the codes 3 and 15. What clears its top four bits?",
            unpacks({"even": lambda byte: byte}),
        ),
        Mistake(
            "high-nibble-not-shifted",
            "The odd code is left in the top of its byte, so it counts 16 times too much.",
            "0xF3 & 0xF0 is 240. What makes that 15?",
            unpacks({"odd": lambda byte: byte & 240}),
        ),
        Mistake(
            "one-nibble-twice",
            "One code of each byte is used for both of its weights.",
            "What differs between an even k and the odd k after it?",
            unpacks({"odd": lambda byte: byte & 15}, {"even": lambda byte: byte >> 4}),
        ),
        Mistake(
            "sign-extended",
            "Codes of 8 and above come out negative, as if their top bit were a sign.",
            "Codes run from 0 to 15. On an int8, >> fills the top with copies of the sign bit.",
            unpacks(
                {"odd": lambda byte: _signed(byte >> 4)},
                {"odd": lambda byte: _signed(byte >> 4), "even": lambda byte: _signed(byte & 15)},
            ),
        ),
        Mistake(
            "zero-missing",
            "The group's zero is left out: each weight is just code * scale.",
            "What weight does code 0 stand for?",
            weighs(lambda code, scale, zero: code * scale),
        ),
        Mistake(
            "zero-misapplied",
            "The zero is subtracted, or is applied to the code before the scale.",
            "Some formats keep a zero in steps. Here it is a weight: the group's smallest.",
            weighs(
                lambda code, scale, zero: code * scale - zero,
                lambda code, scale, zero: (code - zero) * scale,
                lambda code, scale, zero: (code + zero) * scale,
            ),
        ),
        Mistake(
            "codes-centred",
            "8 is taken from every code.",
            "Some formats centre their codes. Here `zero` alone says where code 0 lies.",
            weighs(
                lambda code, scale, zero: (code - 8) * scale + zero,
                lambda code, scale, zero: (code - 8) * scale,
            ),
        ),
        Mistake(
            "scales-and-zeros-swapped",
            "The codes are multiplied by the zero, and the scale is added.",
            "Compare the order of the kernel's parameters with that of the launch.",
            weighs(lambda code, scale, zero: code * zero + scale),
        ),
        Mistake(
            "later-rows-out-of-bounds",
            "One row alone is right, but with more rows a load leaves `values`.",
            "A row has K weights. How many bytes is that? And is every row of the block a real one?",
            _strays_after_the_first_row,
        ),
        _NEEDS_FP32,
        Mistake(
            "wrong-groups-scale",
            "Some weights get the scale or the zero of another group in their row.",
            "Weight k is in group k // group_size. Does your index count weights or bytes, and from "
            "the start of the row or of the block?",
            _is_right_with(lambda x: x[:, :1].expand_as(x)),
        ),
        _WRONG_ROW,
        Mistake(
            "wrong-place-in-scales",
            "Scales or zeros come from the wrong place: the result is right when all are the same.",
            "They are (N, groups), and a short last group counts as one. Where does row n start?",
            _is_right_with(lambda x: x[:1, :1].expand_as(x)),
        ),
    ]


def _zero_without_the_token(x: Tensor, *weight: Any) -> Tensor:
    """With a zero added to the sum once for each group."""
    scaled = Unpacking(weigh=lambda code, scale, zero: code * scale)
    return scaled.matvec(x, *weight) + weight[2].sum(1)


def _with_token(
    even: Callable[[Tensor], Tensor], odd: Callable[[Tensor], Tensor]
) -> Callable[..., Tensor]:
    """The product, if byte j's two weights meet x[even(j)] and x[odd(j)]."""

    def matvec(x: Tensor, *weight: Any) -> Tensor:
        byte = torch.arange(len(x) // 2)[None]
        return Unpacking().matvec(x[interleave(even(byte), odd(byte))[0]], *weight)

    return matvec


def _with_first_block(block: int) -> Callable[..., Tensor]:
    return _with_token(lambda j: 2 * j % block, lambda j: 2 * j % block + 1)


def _needs_whole_groups(attempt: Attempt) -> bool:
    """Wrong with no stray access, and right once zeros of `x` fill up the last group."""
    x, values, scales, zeros, group_size = attempt.args
    spare = -len(x) % group_size
    if not spare or attempt.values_are_right or attempt.strays or attempt.unwritten.any():
        return False
    pad = torch.nn.functional.pad
    whole = pad(x, (0, spare)), pad(values, (0, spare // 2))
    return attempt.retry(*whole, scales, zeros, group_size).is_clean


UNPACK_MISTAKES = _int4_mistakes(lambda unpacking: unpacking)
MATVEC_MISTAKES = [
    Mistake(
        "integer-result",
        "The result is a tensor of integers, which cannot hold the product.",
        "`new_empty` takes the dtype of the tensor that it is called on. Which should that be?",
        lambda attempt: not attempt.output.is_floating_point(),
    ),
    Mistake(
        "zero-not-weighted",
        "Each group's zero is added to the sum once, without meeting `x`.",
        "The zero is a part of every weight in its group. What is each of those multiplied by?",
        _gives(_zero_without_the_token),
    ),
    Mistake(
        "token-misaligned",
        "The weights of byte j do not meet x[2j] and x[2j + 1].",
        "`x` has an element for each weight, and `values` has one for each pair.",
        _gives(
            _with_token(lambda j: j, lambda j: j + 1),
            _with_token(lambda j: j, lambda j: j),
            _with_token(lambda j: 2 * j, lambda j: 2 * j),
            _with_token(lambda j: j, lambda j: j + j.numel()),
        ),
    ),
    Mistake(
        "token-not-advanced",
        "Every block of weights meets the first block of `x`.",
        "Do the offsets into `x` count from the start of the row, or of this turn's block?",
        _gives(*map(_with_first_block, _BLOCKS)),
    ),
    *_int4_mistakes(lambda unpacking: unpacking.matvec),
    Mistake(
        "short-group",
        "The result is wrong when a row's last group is short, and right once it is filled up.",
        "A row of 74 weights has three groups of 32. How many does your code count? And what do "
        "the spare lanes of the last one add to the sum?",
        _needs_whole_groups,
    ),
]
