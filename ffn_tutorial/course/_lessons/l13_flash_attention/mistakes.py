"""The mistakes that attention kernels make.

Most depend on the tiles, which are the learner's choice. So a suspect is replayed on the tiles that
the attempt visited, and is named only if it gives the attempt's very output.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from ....testing._checker.attempt import Attempt
from ....testing._checker.spec import Mistake
from .problem import Problem, Rule, everything, looking_back
from .replay import Flaw, replay
from .walks import Walk, copies_an_input, walks_of


class Scene:
    """A wrong attempt, with what it was asked and the tiles that it visited."""

    def __init__(self, attempt: Attempt) -> None:
        q, k, v, *window = attempt.args
        self.attempt = attempt
        self.problem = Problem.of(q.double(), k.double(), v.double(), *window)
        self.walks = walks_of(attempt)

    def is_near(self, imitation: Tensor) -> bool:
        """A guard may have turned its NaN into zeros."""
        imitation = imitation.reshape(self.attempt.args[0].shape)
        guarded = imitation.masked_fill(imitation.isnan(), 0.0)
        return any(self.attempt.is_near([x]) for x in (imitation, guarded))

    def replays_as(self, *flaws: Flaw) -> bool:
        return bool(self.walks) and self.is_near(replay(self.problem, self.walks, *flaws))

    def needs(self, *flaws: Flaw, problem: Problem | None = None) -> bool:
        """Whether a replay gives the output with these flaws, or on that problem, and not without.

        A kernel may count its spare lanes as well, or leave them to a mask that is now wrong.
        """
        problem = problem or self.problem
        if not self.walks:
            return not flaws and self.is_near(problem.solve())
        return any(
            self.is_near(replay(problem, self.walks, *flaws, *also)) and not self.replays_as(*also)
            for also in ((), (Flaw.SPARE_LANES_COUNT,))
        )

    def gives(self, *flaws: Flaw, problem: Problem | None = None) -> bool:
        """As `needs`, if some wrong value is telling. NaN and 0 come about in too many ways."""
        wrong = self.attempt.output[self.attempt.wrong].nan_to_num(0.0, 0.0, 0.0)
        return bool(wrong.any()) and self.needs(*flaws, problem=problem)

    def passes_with(self, *first: Tensor) -> bool:
        """Whether it is right once its first arguments are replaced by these."""
        return self.attempt.retry(*first, *self.attempt.args[len(first) :]).values_are_right


_scene_of = functools.lru_cache(maxsize=1)(Scene)
_Test = Callable[[Scene], bool]


def _mistake(cause: str, sentence: str, hint: str, test: _Test, strays: bool = False) -> Mistake:
    """strays: whether it may also send a load out of bounds."""

    def shows_in(attempt: Attempt) -> bool:
        if attempt.values_are_right or attempt.collision is not None or attempt.unwritten.any():
            return False
        return (strays or not attempt.strays) and test(_scene_of(attempt))

    return Mistake(cause, sentence, hint, shows_in)


def _has(*flaws: Flaw) -> _Test:
    return lambda scene: scene.gives(*flaws)


def _either(*tests: _Test) -> _Test:
    return lambda scene: any(test(scene) for test in tests)


# The scale


def _scales_by(factor: Callable[[float], float]) -> _Test:
    """factor: given the right scale."""
    return lambda scene: scene.gives(
        problem=replace(scene.problem, scale=factor(scene.problem.scale))
    )


def _scales_the_output(scene: Scene) -> bool:
    return scene.is_near(replace(scene.problem, scale=1.0).solve() * scene.problem.scale)


def _scales_by_another_size(scene: Scene) -> bool:
    sizes = {size for x in scene.attempt.args[:2] for size in x.shape[:-1]}
    return any(scene.gives(problem=replace(scene.problem, scale=size**-0.5)) for size in sizes)


_SCALE = [
    _mistake(
        "scale-lost",
        "The scores are not multiplied by the scale, 1 / sqrt(D).",
        "Follow `scale` from where it is worked out to the exponential.",
        _scales_by(lambda scale: 1.0),
    ),
    _mistake(
        "scale-twice",
        "The scores are multiplied by 1 / D: the scale is applied twice, or has no square root.",
        "It may go on q or on the scores. How many places have it?",
        _scales_by(lambda scale: scale**2),
    ),
    _mistake(
        "scale-inverted",
        "The scores are multiplied by sqrt(D), and should be divided by it.",
        "`scale` is already the reciprocal.",
        _scales_by(lambda scale: 1 / scale),
    ),
    _mistake(
        "scale-of-another-size",
        "The scale is worked out from the wrong size: it should be 1 / sqrt(D).",
        "D is how many terms a score adds up. Which dimension of `q` is that?",
        _scales_by_another_size,
    ),
    _mistake(
        "scale-after-softmax",
        "The scale is applied after the softmax, and it belongs to the scores.",
        "The weights of a row must still add up to 1.",
        _scales_the_output,
    ),
]
_WRONG_BASE = _mistake(
    "wrong-base",
    "The exponential's base and the scale do not match: they are off by a factor of log2(e).",
    "exp(x) is exp2(x * log2(e)). tl.exp2 needs that factor once, and tl.exp does not need it.",
    _either(_scales_by(lambda s: s * math.log(2)), _scales_by(lambda s: s / math.log(2))),
)

# Three launches

_ALONG_QUERIES = _mistake(
    "softmax-along-queries",
    "The softmax runs over the queries, and it should run over the keys.",
    "Which dimension of your scores counts the keys? Each query's weights add up to 1.",
    lambda scene: scene.is_near(scene.problem.scores().softmax(-2) @ scene.problem.v),
)
_NO_SOFTMAX = _mistake(
    "no-softmax",
    "The values are multiplied by the scores, and not by their softmax.",
    "Which tensor goes into the second product?",
    lambda scene: any(
        scene.is_near(scene.problem.scores() @ scene.problem.v / scale)
        for scale in (1.0, scene.problem.scale)
    ),
)

# The running sums


def _rescales_late(scene: Scene) -> bool:
    """The first factor is 0, so a single tile gives only zeros. Several tiles tell more."""
    if not scene.needs(Flaw.RESCALED_LATE):
        return False
    if scene.gives(Flaw.RESCALED_LATE):
        return True
    args, places = scene.attempt.args, torch.arange(300)
    longer = scene.attempt.retry(*(x[..., places % x.shape[-2], :] for x in args[:3]), *args[3:])
    return longer.has_right_shapes and Scene(longer).gives(Flaw.RESCALED_LATE)


_RUNNING_SUMS = [
    _mistake(
        "not-normalised",
        "The accumulator is never divided by the total.",
        "The weights in the loop are exp(score - maximum). What do they add up to?",
        _has(Flaw.NO_LAST_DIVISION),
    ),
    _mistake(
        "acc-not-rescaled",
        "`acc` is not rescaled when a tile raises the maximum, though `total` is.",
        "Every term of `acc` holds a weight, and that weight was made with the old maximum.",
        _has(Flaw.STALE_ACC),
    ),
    _mistake(
        "total-not-rescaled",
        "`total` is not rescaled when a tile raises the maximum, though `acc` is.",
        "The two are sums of the same weights, so they need the same repair.",
        _has(Flaw.STALE_TOTAL),
    ),
    _mistake(
        "nothing-rescaled",
        "Neither `total` nor `acc` is rescaled when a tile raises the maximum.",
        "The factor needs the old maximum and the new one. Is the old one still there by then?",
        _has(Flaw.STALE_ACC, Flaw.STALE_TOTAL),
    ),
    _mistake(
        "rescaled-after-adding",
        "`acc` is rescaled after the tile is added, so the new terms shrink with the old ones.",
        "This tile's weights already use the new maximum. Which terms do not?",
        _rescales_late,
    ),
    _mistake(
        "only-last-tile",
        "Only the last tile of keys counts in `acc` or in `total`: what earlier turns added is lost.",
        "`maximum`, `total` and `acc` must all reach the next turn. If `maximum` stays at -inf, what "
        "is the rescaling factor?",
        _either(
            _has(Flaw.FORGETS_ACC),
            _has(Flaw.FORGETS_TOTAL),
            _has(Flaw.FORGETS_ACC, Flaw.FORGETS_TOTAL),
        ),
    ),
    _mistake(
        "divided-in-loop",
        "The division by `total` is inside the loop, where the total is not yet complete.",
        "`acc` is the top of a fraction and `total` is its bottom. When are both finished?",
        _either(
            *(
                _has(where, *last)
                for where in (Flaw.WEIGHTS_DIVIDED, Flaw.ACC_DIVIDED)
                for last in ((), (Flaw.NO_LAST_DIVISION,))
            )
        ),
    ),
]

# The maximum


def _on_large_scores(flaw: Flaw) -> _Test:
    """NaN has many causes. These ones go away when the scores are small."""
    return lambda scene: scene.needs(flaw) and scene.passes_with(scene.attempt.args[0] / 1024)


def _zero_in_maximum(scene: Scene) -> bool:
    """Rows of NaN or zeros, which come right when the scores are as far above 0 as they were below."""
    attempt = scene.attempt
    lost = attempt.output[attempt.wrong.any(-1)].nan_to_num(0.0)
    is_low = bool(scene.problem.scores().max() < -100)
    return is_low and not lost.any() and scene.passes_with(-attempt.args[0])


_MAXIMUM = [
    _mistake(
        "zero-in-maximum",
        "A 0 that is no score gets into the running maximum, so very negative scores underflow.",
        "What does `maximum` start from? Do spare lanes reach tl.max? Is a guard's 0 carried on?",
        _zero_in_maximum,
    ),
    _mistake(
        "max-not-subtracted",
        "The maximum is not subtracted before the exponential, so large scores overflow.",
        "exp(89) is already too large for fp32. What did lesson 08 take from every score?",
        _on_large_scores(Flaw.NO_MAXIMUM),
    ),
    _mistake(
        "max-before-mask",
        "The maximum is taken before the mask is applied, so it is not the largest kept score.",
        "If a hidden score is 200 and the kept ones are 0, what does the exponential receive?",
        _on_large_scores(Flaw.MAXIMUM_BEFORE_MASK),
    ),
    _mistake(
        "one-max-for-all-queries",
        "One maximum serves the whole tile, so a query whose scores are all far below it underflows.",
        "Each row of the tile is a softmax of its own. Which axis should tl.max remove?",
        _on_large_scores(Flaw.ONE_MAXIMUM),
    ),
    _mistake(
        "max-not-carried",
        "The running maximum is replaced by each tile's own, so it can fall, and the rescaling "
        "overflows.",
        "The new maximum has two candidates.",
        _on_large_scores(Flaw.TILES_OWN_MAXIMUM),
    ),
]

# The tiles


def _nan_from_spare_lanes(scene: Scene) -> bool:
    """NaN that goes away when there are just enough keys to fill the last tile."""
    tiles = [tile for walk in scene.walks for tile in walk.tiles]
    spare = max((int((~tile.loaded).sum()) for tile in tiles), default=0)
    if not spare or not scene.attempt.output.isnan().any():
        return False
    q, k, v = scene.attempt.args[:3]
    keys = torch.arange(len(k) + spare) % len(k)
    return scene.passes_with(q, k[keys], v[keys])


def _one_key_too_many(scene: Scene) -> bool:
    n_keys = scene.problem.k.shape[1]
    other = replace(scene.problem, keeps=lambda i, j: everything(i, j) & (j <= n_keys))
    return scene.gives(Flaw.SPARE_LANES_COUNT, problem=other)


_PADDED_KEYS = _mistake(
    "padded-keys-counted",
    "A spare lane of the last tile counts as a key: it scores 0, and takes a share of the weight.",
    "A key of zeros has a score of 0, and exp(0) is 1. Which lanes are spare, and which score has no "
    "weight?",
    _either(_has(Flaw.SPARE_LANES_COUNT), _one_key_too_many),
)
_SPARE_NAN = _mistake(
    "spare-lanes-make-nan",
    "The spare lanes of the last tile make NaN: the result is right when the keys fill their tiles.",
    "-inf suits a score, but not a key or a value: a product multiplies it by 0, or adds it to +inf.",
    _nan_from_spare_lanes,
)
_KEYS_LEFT_OUT = _mistake(
    "keys-left-out",
    "The loop does not visit the right keys: some that a query keeps are left out, or come twice.",
    "Write down the first and the last key that a program's queries need. Does the loop reach both, "
    "and do its loads move along with it?",
    lambda scene: scene.replays_as(),
)

# The masks


def _keeps(rule: Callable[[float], Rule]) -> _Test:
    """rule: given how far back a query may look."""
    return lambda scene: scene.gives(
        problem=replace(scene.problem, keeps=rule(scene.problem.reach))
    )


_CAUSAL = [
    _mistake(
        "diagonal-hidden",
        "The causal mask is off by one: it hides the diagonal, so a token cannot see itself.",
        "Which keys may the token at position 0 see?",
        _keeps(lambda reach: looking_back(1, reach)),
    ),
    _mistake(
        "sees-next-token",
        "The causal mask is off by one: each token also sees the one after it.",
        "Which keys may the token at position 0 see?",
        _keeps(lambda reach: looking_back(-1, reach)),
    ),
    _mistake(
        "causal-transposed",
        "The causal mask is transposed: each token sees the future, and not the past.",
        "In a tile of scores, the queries run down and the keys run across.",
        _keeps(lambda reach: looking_back(-reach, 0)),
    ),
    _mistake(
        "future-not-masked",
        "Within the tiles that are visited, the future is not masked.",
        "Skipping deals with whole tiles. What about a tile that the diagonal runs through?",
        _either(
            _keeps(lambda reach: everything), _keeps(lambda reach: looking_back(-math.inf, reach))
        ),
    ),
    _mistake(
        "mask-by-lane",
        "The mask compares places within a tile, and not positions in the sequence.",
        "tl.arange starts from 0 in every tile. Which query, and which key, is lane 0?",
        _either(
            _has(Flaw.MASK_BY_KEY_LANE),
            _has(Flaw.MASK_BY_QUERY_LANE),
            _has(Flaw.MASK_BY_KEY_LANE, Flaw.MASK_BY_QUERY_LANE),
        ),
    ),
]
_HIDDEN_SCORES = [
    _mistake(
        "hidden-scores-zero",
        "Hidden scores are set to 0, and a score of 0 still has weight.",
        "exp(0) is 1. Which score has a weight of 0?",
        _has(Flaw.HIDDEN_SCORES_ARE_0),
    ),
    _mistake(
        "mask-after-total",
        "The mask is applied to the weights after they are summed, so hidden keys count in `total`.",
        "Lesson 08's rule still holds: mask first.",
        _has(Flaw.MASK_AFTER_TOTAL),
    ),
]
_WINDOW = [
    _mistake(
        "window-off-by-one",
        "The window is one key too long, or one too short.",
        "The token itself is one of the `window` keys. What does a window of 1 keep?",
        _either(
            _keeps(lambda reach: looking_back(0, reach + 1)),
            _keeps(lambda reach: looking_back(0, reach - 1)),
        ),
    ),
    _mistake(
        "window-not-masked",
        "Within the tiles that are visited, keys from before a query's window are not masked.",
        "The loop's start serves the program's first query. Where does its last query's window start?",
        _keeps(lambda reach: looking_back(0, math.inf)),
    ),
    _mistake(
        "nothing-kept-in-tile",
        "A query that keeps nothing of its first tile becomes NaN: a maximum of -inf is subtracted.",
        "-inf minus -inf is NaN. While nothing has been kept, what else could you subtract? The "
        "update has two subtractions.",
        lambda scene: scene.needs(Flaw.NO_GUARD),
    ),
]
_PAST_IGNORED = _mistake(
    "past-ignored",
    "The mask takes query 0 to be at position 0, but the queries are the last positions.",
    "With 1 query and 100 keys, how many keys may that query see?",
    lambda scene: scene.gives(problem=replace(scene.problem, past=0)),
)

# The heads


def _heads_dealt_in_turn(scene: Scene) -> bool:
    (batch, heads), key_heads = scene.attempt.args[0].shape[:2], scene.attempt.args[1].shape[1]
    in_turn = torch.arange(batch)[:, None] * key_heads + torch.arange(heads) % key_heads
    return scene.gives(problem=replace(scene.problem, key_head=in_turn.flatten()))


def _loads_another_head(scene: Scene) -> bool:
    def own_heads(walk: Walk) -> set[int]:
        return set(scene.problem.key_head[walk.rows // scene.problem.q.shape[1]].tolist())

    return any(walk.key_heads - own_heads(walk) for walk in scene.walks)


_IN_TURN = _mistake(
    "key-heads-in-turn",
    "Head h uses key head h % H_kv, but the heads that share a key head are neighbours.",
    "With 6 heads and 2 key heads, heads 0, 1 and 2 share the first.",
    _heads_dealt_in_turn,
)
_ANOTHER_HEAD = _mistake(
    "wrong-key-head",
    "A program loads keys or values that belong to another head, or to another sequence of the batch.",
    "Take the last program. Which sequence and head is it, and where does that head start in k and v?",
    _loads_another_head,
    strays=True,
)


# The addresses


def _stray_starts(attempt: Attempt) -> list[int]:
    """The first offset of each load of keys or values that strays on its loop's first turn."""
    loads = (x for x in attempt.strays if x.kind == "load" and x.turn == 0)
    return [
        int(load.offsets[load.active].min())
        for load in loads
        if attempt.parameter_of(load.region) in ("k", "v")
    ]


def _starts_before_key_0(attempt: Attempt) -> bool:
    width = attempt.args[1].shape[-1]
    return any(start < 0 and start % width == 0 for start in _stray_starts(attempt))


def _passes_the_last_head(attempt: Attempt) -> bool:
    _, k, v, *_ = attempt.args
    if not (k.is_contiguous() and v.is_contiguous()):
        return False
    return any(x >= k.numel() and x % k[0, 0].numel() == 0 for x in _stray_starts(attempt))


def _heads_collide(attempt: Attempt) -> bool:
    if attempt.collision is None or attempt.collision.first is attempt.collision.second:
        return False
    one_head = (x[:1, :1] if isinstance(x, Tensor) else x for x in attempt.args)
    return attempt.retry(*one_head).is_clean


_BEFORE_KEY_0 = Mistake(
    "starts-before-key-0",
    "The loop's first tile reaches back before key 0, and loads keys that do not exist.",
    "Where does query 0's window begin? `load_rows` masks only the rows past the end.",
    _starts_before_key_0,
)
_NO_SUCH_HEAD = Mistake(
    "no-such-key-head",
    "A program looks for its keys or values in a head that lies past the end of the tensor.",
    "Take the last program. Which sequence is it, and which head of that sequence? Is the sequence "
    "counted twice on the way to its key head?",
    _passes_the_last_head,
)
_HEADS_COLLIDE = Mistake(
    "heads-overlap",
    "A single head comes out right, but with several, two programs store to the same place.",
    "How many elements does one head hold, and how far apart do your heads start?",
    _heads_collide,
)

# Wasted work


def _visits_hidden_tiles(attempt: Attempt) -> bool:
    """A loop's bounds may be rounded to whole blocks, so a tile within one block is let off."""
    problem = Problem.of(*attempt.args)
    for walk in walks_of(attempt):
        positions = problem.past + walk.rows % problem.q.shape[1]
        first, last = max(int(positions.min()) - problem.reach, 0), int(positions.max())
        for tile in walk.tiles:
            distance = max(int(tile.positions[0]) - last, first - int(tile.positions[-1]))
            if distance > max(walk.block_m, len(tile.positions)):
                return True
    return False


HIDDEN_TILES = Mistake(
    "hidden-tiles-visited",
    "The values are right, but the loop visits tiles that the mask hides completely.",
    "Masking a tile costs as much as using it. Which are the first and the last key that any of a "
    "program's queries keeps?",
    _visits_hidden_tiles,
)
INPUT_COPIED = Mistake(
    "input-copied-first",
    "The values are right, but the kernel is given a copy of an input, and not the input itself.",
    "Copying the cache moves more bytes than attention does. Can strides and a key head's number "
    "find the same rows?",
    copies_an_input,
)
ALREADY_FUSED = Mistake(
    "finished-attention",
    "The values are right, but they come from `ft.attention`, which this lesson sets out to build.",
    "The formula has three parts. Which earlier lesson's kernel does each of them?",
    lambda attempt: any(x.from_package and "attention" in x.kernel for x in attempt.launches),
)

_HEADS = [_ANOTHER_HEAD, _NO_SUCH_HEAD, _HEADS_COLLIDE]
_ANY_KERNEL = [*_SCALE, _WRONG_BASE, *_RUNNING_SUMS, *_HIDDEN_SCORES, *_MAXIMUM, _KEYS_LEFT_OUT]
UNFUSED_MISTAKES = [*_SCALE, _ALONG_QUERIES, _NO_SOFTMAX]
FLASH_MISTAKES = [_PADDED_KEYS, *_ANY_KERNEL, _SPARE_NAN]
CAUSAL_MISTAKES = [*_HEADS, *_CAUSAL, *_ANY_KERNEL]
WINDOW_MISTAKES = [_BEFORE_KEY_0, *_HEADS, *_CAUSAL, *_ANY_KERNEL, *_WINDOW]
GROUPED_MISTAKES = [_IN_TURN, *_HEADS, _PAST_IGNORED, *_CAUSAL, *_ANY_KERNEL]
