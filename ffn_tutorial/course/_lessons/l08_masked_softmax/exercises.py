"""Lesson 08's exercises."""

import torch
from torch import Tensor

from .... import reference
from ....testing._checker.spec import Case, Exercise, Growth, Workload, placeholder
from .mistakes import CAUSAL_MISTAKES, CHUNKED_MISTAKES, MASKED_MISTAKES, STABLE_MISTAKES

_Pair = tuple[Tensor, Tensor]


def _scores(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
    """Multiples of 1/64, so that adding a mask or subtracting a maximum rounds nothing."""
    return ((torch.randn(shape) * 64).round() / 64).to(dtype)


def _extreme_scores() -> Tensor:
    """Ties and wide gaps: the right answer is the same however exp(x) is rounded."""
    row = torch.tensor([1000.0, 900.0, 1000.0, 950.0, 0.0])
    return torch.stack([row, row.flip(0) - 2000])


def _masked(rows: int, cols: int, dtype: torch.dtype = torch.float32) -> _Pair:
    """About a third of each row is dropped, but never all of it."""
    mask = torch.zeros(rows, cols).masked_fill(torch.rand(rows, cols) < 0.35, -torch.inf)
    mask[torch.arange(rows), torch.arange(rows) % cols] = 0
    return _scores(rows, cols, dtype=dtype), mask.to(dtype)


def _biased(rows: int, cols: int) -> _Pair:
    x, mask = _masked(rows, cols)
    return x, mask + _scores(rows, cols)


def _large_masks() -> _Pair:
    x = torch.tensor([[200.0, 0, 1, 0, 1], [50, 0, 50, 0, 0], [0, 0, 0, 0, 0]])
    mask = torch.tensor([[-torch.inf, 0, 0, 0, 0], [-1e4] * 5, [0, 100, 0, 100, 0]])
    return x, mask


def _lowest_scores(*shape: int) -> Tensor:
    """As low as the statements go. A padding of -1e4 is not far below."""
    return torch.full(shape, -9999.0)


def _lowest_mask() -> _Pair:
    """Far below any -1e9. A power of two, so that a product with it rounds nothing more."""
    return torch.zeros(2, 5), torch.full((2, 5), -(2.0**40))


def _dropped_far_above_kept() -> _Pair:
    """No finite stand-in for -inf is low enough."""
    x, mask = torch.zeros(2, 5), torch.zeros(2, 5)
    x[0], mask[1] = -9999, -(2.0**40)
    x[:, 1], mask[:, 1] = 9999, -torch.inf
    return x, mask


def _fine_mask_on_large_scores() -> _Pair:
    """Between 1,024 and 2,048, fp16 holds only whole numbers."""
    return torch.full((2, 7), 1500.0).half(), (torch.randint(-3, 4, (2, 7)) / 8).half()


def _views() -> _Pair:
    return _scores(4, 32)[:, :21], _masked(1, 21)[1].expand(4, 21)


def _sliced_mask() -> _Pair:
    return _scores(4, 21), _masked(4, 40)[1][:, :21]


def _left_padded(cols: int, padding: int) -> _Pair:
    """Scores that rise along the row. The second row starts with a run of -inf."""
    mask = torch.zeros(2, cols)
    mask[1, :padding] = -torch.inf
    return _scores(2, cols) + torch.linspace(0, 4, cols).round(), mask


def _low_after_padding() -> _Pair:
    x, mask = _left_padded(53, 20)
    return torch.full_like(x, -200.0), mask


def _with_gaps() -> _Pair:
    """In chunks of 16, one row keeps nothing of the second, and the other nothing after it."""
    x, mask = _left_padded(53, 0)
    mask[0, 16:32] = mask[1, 32:] = -torch.inf
    return x, mask


def _with_empty_row() -> _Pair:
    x, mask = _left_padded(40, 0)
    mask[1] = -torch.inf
    return x, mask


def _wide_row() -> _Pair:
    """Its total is past 65,504, the largest fp16 number."""
    x = _scores(1, 150_001, dtype=torch.float16) / 8
    return x, torch.zeros_like(x)


def _large_future_score() -> Tensor:
    x = _scores(1, 5, 5)
    x[0, 1, 3] = 200
    return x


def _future_far_above_past() -> Tensor:
    x = _lowest_scores(1, 5, 5)
    return x.tril() - x.triu(1)


_BIASED = Case("a mask that also holds finite values", lambda: _biased(5, 7))
_VIEWS = Case("a slice of a wider matrix, and one mask row expanded", _views)
_SLICED_MASK = Case("a mask that is a slice of a wider one", _sliced_mask)
_FINE_MASK = Case("large fp16 scores, and a mask of small fractions", _fine_mask_on_large_scores)
_FAR_ABOVE = Case("dropped scores far above the kept ones", _dropped_far_above_kept)
_SMALL, _MOST = {"M": 3, "N": 5}, {"N": 4096}

STABLE_SOFTMAX = Exercise(
    "stable_softmax",
    ("x",),
    reference.softmax,
    cases=[
        Case("short rows", lambda: (_scores(2, 5),)),
        Case("very large and very negative scores", lambda: (_extreme_scores(),)),
        Case("nothing but very negative scores", lambda: (_lowest_scores(2, 5),)),
        Case("a single column", lambda: (_scores(3, 1),)),
        Case("half precision", lambda: (_scores(3, 100, dtype=torch.float16),)),
        Case("long rows", lambda: (_scores(2, 1500),)),
    ],
    mistakes=STABLE_MISTAKES,
    grows=Growth(lambda M, N: (_scores(M, N),), _SMALL, _MOST),
    fp32="all",
    realistic=Workload(lambda: (placeholder(4096, 4096),)),
)

MASKED_SOFTMAX = Exercise(
    "masked_softmax",
    ("x", "mask"),
    reference.softmax,
    cases=[
        Case("a different mask for each row", lambda: _masked(3, 5)),
        Case("very large and very negative scores", lambda: (_extreme_scores(), torch.zeros(2, 5))),
        Case("a large score under the mask, and large mask values", _large_masks),
        _BIASED,
        Case("a mask that is finite, and very negative", _lowest_mask),
        _VIEWS,
        _SLICED_MASK,
        Case("half precision", lambda: _masked(3, 100, torch.float16)),
        _FINE_MASK,
        Case("long rows, one with left padding", lambda: _left_padded(2500, 2100)),
        _FAR_ABOVE,
        Case("many bf16 rows", lambda: _masked(515, 4096, torch.bfloat16), compiled_only=True),
    ],
    mistakes=MASKED_MISTAKES,
    grows=Growth(lambda M, N: _masked(M, N), _SMALL, _MOST),
    fp32="all",
    realistic=Workload(lambda: (placeholder(4096, 4096), placeholder(4096, 4096))),
)

CAUSAL_SOFTMAX = Exercise(
    "causal_softmax",
    ("x",),
    lambda x: reference.softmax(x, causal=True),
    cases=[
        Case("one head", lambda: (_scores(1, 5, 5),)),
        Case("a large score in the future", lambda: (_large_future_score(),)),
        Case("very large scores", lambda: (_extreme_scores()[:1].repeat(1, 5, 1),)),
        Case("nothing but very negative scores", lambda: (_lowest_scores(1, 5, 5),)),
        Case("several heads", lambda: (_scores(3, 5, 5),)),
        Case("half precision", lambda: (_scores(2, 19, 19, dtype=torch.float16),)),
        Case("future scores far above the past ones", lambda: (_future_far_above_past(),)),
    ],
    mistakes=CAUSAL_MISTAKES,
    grows=Growth(lambda heads, N: (_scores(heads, N, N),), {"heads": 2, "N": 5}, _MOST),
    realistic=Workload(lambda: (placeholder(16, 1024, 1024),)),
)

CHUNKED_SOFTMAX = Exercise(
    "chunked_softmax",
    ("x", "mask", "block"),
    lambda x, mask, block: reference.softmax(x, mask),
    cases=[
        Case("one chunk", lambda: (*_masked(3, 5), 16)),
        Case(
            "very large and very negative scores",
            lambda: (_extreme_scores(), torch.zeros(2, 5), 16),
        ),
        Case("a large score under the mask, and large mask values", lambda: (*_large_masks(), 16)),
        Case("several chunks, with a maximum that rises", lambda: (*_left_padded(53, 0), 16)),
        Case(
            "a first chunk that is far above the rest",
            lambda: (_scores(2, 37) - 200 * (torch.arange(37) >= 16), torch.zeros(2, 37), 16),
        ),
        Case("a first chunk with nothing kept", lambda: (*_left_padded(53, 20), 16)),
        Case(
            "nothing kept at first, then very negative scores", lambda: (*_low_after_padding(), 16)
        ),
        Case("a mask that is finite, and very negative", lambda: (*_lowest_mask(), 16)),
        Case("a row with nothing kept", lambda: (*_with_empty_row(), 16)),
        Case("later chunks with nothing kept", lambda: (*_with_gaps(), 16)),
        *(case.plus(16) for case in (_BIASED, _VIEWS, _SLICED_MASK, _FINE_MASK, _FAR_ABOVE)),
        Case("a very wide fp16 row", lambda: (*_wide_row(), 8192)),
    ],
    mistakes=CHUNKED_MISTAKES,
    grows=Growth(lambda M, N: (*_masked(M, N), 16), _SMALL, far={"N": 2**20 + 3}),
    realistic=Workload(
        lambda: (placeholder(256, 65536), placeholder(256, 65536), 8192), rereads=True
    ),
)

EXERCISES = [STABLE_SOFTMAX, MASKED_SOFTMAX, CAUSAL_SOFTMAX, CHUNKED_SOFTMAX]
