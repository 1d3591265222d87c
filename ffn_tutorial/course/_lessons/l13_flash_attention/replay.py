"""What FlashAttention gives if it visits the same tiles as an attempt did, and has one flaw."""

from enum import Enum, auto

import torch
from torch import Tensor

from .problem import Problem
from .walks import Tile, Walk


class Flaw(Enum):
    SPARE_LANES_COUNT = auto()
    HIDDEN_SCORES_ARE_0 = auto()
    MASK_BY_QUERY_LANE = auto()
    MASK_BY_KEY_LANE = auto()
    MASK_AFTER_TOTAL = auto()
    MAXIMUM_BEFORE_MASK = auto()
    NO_MAXIMUM = auto()
    ONE_MAXIMUM = auto()
    TILES_OWN_MAXIMUM = auto()
    NO_GUARD = auto()
    STALE_ACC = auto()
    STALE_TOTAL = auto()
    RESCALED_LATE = auto()
    FORGETS_ACC = auto()
    FORGETS_TOTAL = auto()
    WEIGHTS_DIVIDED = auto()
    ACC_DIVIDED = auto()
    NO_LAST_DIVISION = auto()


def replay(problem: Problem, walks: list[Walk], *flaws: Flaw) -> Tensor:
    """The output's rows, numbered straight through. Those that no program stored are NaN."""
    scores = problem.scores().flatten(0, 1)
    out = torch.full_like(problem.q.flatten(0, 1), torch.nan)
    for walk in walks:
        out[walk.rows] = _run_program(problem, walk, scores[walk.rows], set(flaws))
    return out


def _exp(x: Tensor) -> Tensor:
    """It overflows and underflows where fp32 does, and keeps float64's digits in between."""
    narrow = x.float().exp()
    return torch.where(narrow.isinf() | (narrow == 0), narrow.double(), x.exp())


def _kept(problem: Problem, queries: Tensor, tile: Tile, flaws: set[Flaw]) -> Tensor:
    i = queries - queries.min() * (Flaw.MASK_BY_QUERY_LANE in flaws)
    j = tile.positions - tile.positions[0] * (Flaw.MASK_BY_KEY_LANE in flaws)
    kept = problem.keeps(problem.past + i[:, None], j)
    return kept if Flaw.SPARE_LANES_COUNT in flaws else kept & tile.loaded


def _raise(maximum: Tensor, scores: Tensor, flaws: set[Flaw]) -> Tensor:
    largest = scores.amax(1, keepdim=True)
    if Flaw.NO_MAXIMUM in flaws:
        return torch.zeros_like(maximum)
    if Flaw.TILES_OWN_MAXIMUM in flaws:
        return largest
    return torch.maximum(maximum, largest.max() if Flaw.ONE_MAXIMUM in flaws else largest)


def _run_program(problem: Problem, walk: Walk, all_scores: Tensor, flaws: set[Flaw]) -> Tensor:
    n_queries, n_keys = problem.q.shape[1], problem.k.shape[1]
    key_heads = problem.key_head[walk.rows // n_queries, None]
    hidden_score = 0.0 if Flaw.HIDDEN_SCORES_ARE_0 in flaws else -torch.inf
    maximum = all_scores.new_full((len(walk.rows), 1), -torch.inf)
    total, acc = torch.zeros_like(maximum), maximum.new_zeros(len(walk.rows), problem.v.shape[2])

    for tile in walk.tiles:
        keys = tile.positions.clamp(0, n_keys - 1)
        values = problem.v[key_heads, keys] * tile.loaded[:, None]
        unmasked = all_scores[:, keys] * tile.loaded
        kept = _kept(problem, walk.rows % n_queries, tile, flaws)
        scores = unmasked.where(kept | (Flaw.MASK_AFTER_TOTAL in flaws), hidden_score)

        raised = _raise(maximum, unmasked if Flaw.MAXIMUM_BEFORE_MASK in flaws else scores, flaws)
        shift = raised if Flaw.NO_GUARD in flaws else raised.nan_to_num(neginf=0.0)
        rescale, weights, maximum = _exp(maximum - shift), _exp(scores - shift), raised

        total = _carry(total, rescale, Flaw.STALE_TOTAL in flaws, Flaw.FORGETS_TOTAL in flaws)
        total = total + weights.sum(1, keepdim=True)
        if Flaw.MASK_AFTER_TOTAL in flaws:
            weights = weights * kept
        if Flaw.WEIGHTS_DIVIDED in flaws:
            weights = weights / total
        added = (weights[:, :, None] * values).sum(1)
        acc = _carry(acc, rescale, Flaw.STALE_ACC in flaws, Flaw.FORGETS_ACC in flaws)
        acc = acc + (added * rescale if Flaw.RESCALED_LATE in flaws else added)
        if Flaw.ACC_DIVIDED in flaws:
            acc = acc / total
    return acc if Flaw.NO_LAST_DIVISION in flaws else acc / total


def _carry(running: Tensor, rescale: Tensor, is_stale: bool, is_forgotten: bool) -> Tensor:
    if is_forgotten:
        return torch.zeros_like(running)
    return running if is_stale else running * rescale
