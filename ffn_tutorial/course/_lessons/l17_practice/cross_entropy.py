"""Problem 6: the cross-entropy loss of each token."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from ....testing._checker.attempt import Attempt
from ....testing._checker.spec import Budget, Case, Exercise, Growth, Mistake, Workload, placeholder
from .common import TOO_WIDE, gives, gives_in_blocks, spare_lanes

Inputs = tuple[Tensor, Tensor]
_IGNORED = -100


def _loss(log_total: Tensor, logits: Tensor, targets: Tensor) -> Tensor:
    chosen = logits.gather(-1, targets.clamp(min=0)[:, None])[:, 0]
    return torch.where(targets == _IGNORED, 0.0, log_total - chosen)


def cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    return _loss(logits.logsumexp(-1), logits, targets)


def _zeros_in_masked_lanes(spare: int, logits: Tensor, targets: Tensor) -> Tensor:
    return _loss(F.pad(logits, (0, spare)).logsumexp(-1), logits, targets)


def _counts_masked_lanes(attempt: Attempt) -> bool:
    spares = spare_lanes(attempt.args[0].shape[-1])
    return gives(*(partial(_zeros_in_masked_lanes, spare) for spare in spares))(attempt)


def _never_rescaled(block: int, logits: Tensor, targets: Tensor) -> Tensor:
    padded = F.pad(logits, (0, -logits.shape[-1] % block), value=-torch.inf)
    chunks = padded.unflatten(-1, (-1, block))
    largest = chunks.amax(-1).cummax(-1).values
    total = (chunks - largest[..., None]).exp().sum((-2, -1))
    return _loss(largest[:, -1] + total.log(), logits, targets)


def _right_with_real_targets(attempt: Attempt) -> bool:
    logits, targets = attempt.args
    return _IGNORED in targets and attempt.retry(logits, targets.clamp(min=0)).is_clean


def _spare_lanes_give_nan(attempt: Attempt) -> bool:
    if attempt.garbage_sites or not attempt.output.isnan().any():
        return False
    logits, targets = attempt.args
    return attempt.retry(logits[:1].repeat(1, 8192)[:, :8192], targets[:1]).is_clean


def _right_near_zero(attempt: Attempt) -> bool:
    logits, targets = attempt.args
    if attempt.output.isfinite().all():
        return False
    return attempt.retry(logits - logits.amax(-1, keepdim=True), targets).is_clean


def _scores(tokens: int, words: int, dtype: torch.dtype = torch.float32, at: float = 0.0) -> Inputs:
    """They rise along the row, so that later blocks bring a new maximum."""
    logits = at + torch.randn(tokens, words) + torch.linspace(-3, 1, words)
    return logits.to(dtype), torch.randint(words, (tokens,))


def _with_ignored_tokens() -> Inputs:
    return _scores(5, 13)[0], torch.tensor([_IGNORED, 0, 12, _IGNORED, 5])


def _in_a_wider_matrix() -> Inputs:
    return _scores(3, 29)[0][:, :13], torch.randint(13, (3,))


def _falling() -> Inputs:
    """Measured from a later block's maximum, the first block's sum overflows."""
    logits, targets = _scores(2, 9000)
    logits[:, :7] += 200
    return logits, targets


CROSS_ENTROPY = Exercise(
    "cross_entropy",
    ("logits", "targets"),
    cross_entropy,
    cases=[
        Case("rows that do not fill a block", lambda: _scores(3, 13)),
        Case("some targets of -100", _with_ignored_tokens),
        Case("logits of about 300", lambda: _scores(3, 13, at=300.0)),
        Case("logits of about -300", lambda: _scores(3, 13, at=-300.0)),
        Case("the first columns of a wider matrix", _in_a_wider_matrix),
        Case("half precision", lambda: _scores(3, 50, torch.float16)),
        Case("bf16", lambda: _scores(3, 50, torch.bfloat16)),
        Case("long rows, with their largest logits first", _falling),
    ],
    mistakes=[
        Mistake(
            "wrong-other",
            "Masked lanes hold 0, so each of them adds to the sum of exponentials.",
            "Which logit has an exponential of 0?",
            _counts_masked_lanes,
        ),
        Mistake(
            "ignored-target-used",
            "A target of -100 is mishandled: the same rows are right with real targets.",
            "Such a token's loss is 0. And which address would its target's logit be loaded from?",
            _right_with_real_targets,
        ),
        Mistake(
            "exp-overflows",
            "An exponential overflows or vanishes: the same rows are right when their maximum is 0.",
            "exp(89) is beyond fp32. What do you subtract first, and is it the largest so far?",
            _right_near_zero,
        ),
        Mistake(
            "masked-lanes-give-nan",
            "Masked lanes turn into NaN: the same logits are right in a row that fills its blocks.",
            "If each lane keeps a maximum of its own, what is -inf minus -inf in one that is masked?",
            _spare_lanes_give_nan,
        ),
        Mistake(
            "sum-not-rescaled",
            "The running sum is not rescaled when a later block brings a new maximum.",
            "The earlier terms were measured from the old maximum. Which factor corrects them all?",
            gives_in_blocks(_never_rescaled),
        ),
    ],
    grows=Growth(lambda T, V: _scores(T, V), {"T": 3, "V": 5}, least={"V": 2}, far={"V": TOO_WIDE}),
    fp32="all",
    dtypes=(torch.float32,),
    realistic=Workload(lambda: (placeholder(1024, 49152), torch.randint(49152, (1024,)))),
)

LEVELS = [CROSS_ENTROPY, CROSS_ENTROPY.with_budget(Budget())]
