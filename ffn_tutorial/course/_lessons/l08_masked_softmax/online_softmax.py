"""Online softmax chunk by chunk, and what a misplaced mask does."""

from collections.abc import Sequence

import ipywidgets
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from torch import Tensor

from ...._display.pictures import show_picture
from ...._display.style import GREY, INK, MASKED, ORANGE, READ, WRITTEN, WRONG, YELLOW, new_figure
from .softmax_model import BEFORE_MAXIMUM, PLACES, Turn, run_online_softmax

_SCORES = (1, 2, 0.5, 1.5, 3, 2.5, 4, 1, 2, 3.5, 120, 1, 2, 5, 3, 4.5)
_DROPPED = (2, 10, 15)
_MOST_SCORES, _MOST_CHUNKS = 16, 4
_Row = Sequence[float] | Tensor


def online_softmax(scores: _Row | None = None, mask: _Row | None = None, chunk: int = 4) -> None:
    """Step through the online softmax of one row, with the mask in the right or a wrong place.

    scores: up to 16 finite numbers, in at most 4 chunks. By default, a row with a large score
        under its mask.
    mask: one additive value for each score: 0 keeps it and -inf drops it.
    """
    x, bias = _read_row(scores, mask)
    least = -(-len(x) // _MOST_CHUNKS)
    if not isinstance(chunk, int) or chunk < least:
        raise ValueError(
            f"chunk must be an int of at least {least} for {len(x)} scores, since the picture has "
            f"room for {_MOST_CHUNKS} chunks, got {chunk!r}"
        )
    n_chunks, wide = -(-len(x) // chunk), {"description_width": "initial"}
    show_picture(
        "online softmax, chunk by chunk, and the output with the mask in three places",
        lambda seen, place: draw_online_softmax(x, bias, chunk, seen, place),
        seen=ipywidgets.IntSlider(
            n_chunks, min=1, max=n_chunks, description="Chunks read", continuous_update=False,
            style=wide,
        ),
        place=ipywidgets.Dropdown(options=PLACES, description="Mask applied", style=wide),
    )  # fmt: skip


def _read_row(scores: _Row | None, mask: _Row | None) -> tuple[Tensor, Tensor]:
    x = torch.as_tensor(_SCORES if scores is None else scores).detach().float().cpu()
    if x.ndim != 1 or not 1 <= len(x) <= _MOST_SCORES:
        raise ValueError(
            f"scores must be one row of 1 to {_MOST_SCORES} numbers, got shape {tuple(x.shape)}"
        )
    if not x.isfinite().all():
        raise ValueError("scores must be finite: put -inf in the mask")
    if mask is None:
        bias = torch.zeros_like(x)
        bias[list(_DROPPED) if scores is None else []] = -torch.inf
        return x, bias
    bias = torch.as_tensor(mask).detach().cpu()
    if bias.shape != x.shape:
        raise ValueError(f"mask must have shape {tuple(x.shape)}, got {tuple(bias.shape)}")
    if bias.dtype == torch.bool or not (bias < torch.inf).all():
        raise ValueError("mask must be additive: 0 to keep, -inf to drop, or a finite bias")
    return x, bias.float()


def draw_online_softmax(x: Tensor, mask: Tensor, chunk: int, seen: int, place: str) -> Figure:
    turns = run_online_softmax(x, mask, chunk, place)[0]
    figure = new_figure(
        6.0,
        "go left to right. Each chunk may raise the running maximum m. The total so far is then "
        "multiplied by exp(old m − new m), and the chunk adds its own exp(score − m). A second pass "
        "writes the output. Hatched scores are dropped by the mask.",
    )
    top, middle, bottom = figure.subplots(3, sharex=True, height_ratios=(2.2, 1.2, 1.5))
    _draw_scores(top, x, mask, turns[:seen])
    top.set_title(f"Pass 1: the scores and their running maximum (mask applied {place})")
    _draw_totals(middle, turns[:seen])
    _draw_outputs(bottom, x, mask, chunk, place)
    for axes in (top, middle):
        for turn in turns[1:]:
            axes.axvline(turn.start - 0.5, color=GREY, lw=0.8, ls=":")
        latest = turns[seen - 1]
        axes.axvspan(latest.start - 0.5, latest.stop - 0.5, fc=YELLOW, alpha=0.15, zorder=0)
    for axes in (top, middle, bottom):
        axes.set(xticks=[], xlim=(-0.5, len(x) - 0.5))
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
    return figure


def _draw_scores(axes: Axes, x: Tensor, mask: Tensor, turns: list[Turn]) -> None:
    dropped = mask.isneginf()
    scores = torch.where(dropped, x, x + mask)
    kept = scores if dropped.all() else scores[~dropped]
    low, high = min(float(kept.min()), 0.0), max(float(kept.max()), 0.0)
    span = (high - low) or 1.0
    ceiling = high + 0.45 * span  # a dropped score may be far above the rest, and is cut off here
    for i, score in enumerate(scores.tolist()):
        is_read = i < turns[-1].stop
        colour = MASKED if dropped[i] else READ if is_read else "white"
        height = min(max(score, low), ceiling)
        axes.bar(i, height, 0.7, fc=colour, ec=GREY, lw=0.6, hatch="////" if dropped[i] else "")
        label = f"{score:.3g}" + "↑" * (score > ceiling) + "↓" * (score < low)
        axes.text(i, low - 0.04 * span, label, ha="center", va="top", fontsize=9)
    for turn in turns:
        level = min(max(turn.maximum, low), ceiling)
        axes.hlines(level, turn.start - 0.5, turn.stop - 0.5, color=ORANGE, lw=2.5)
        axes.text(
            turn.start - 0.4, level + 0.04 * span, f"m = {turn.maximum:.3g}", va="bottom",
            fontweight="bold", fontsize=9,
        )  # fmt: skip
    axes.set(ylim=(low - 0.22 * span, ceiling + 0.22 * span), yticks=[])


def _draw_totals(axes: Axes, turns: list[Turn]) -> None:
    for turn in turns:
        values = (turn.previous, turn.rescale, turn.added, turn.total)
        for line, (sign, value) in enumerate(zip(("", "× ", "+ ", "= "), values, strict=True)):
            axes.text(
                (turn.start + turn.stop - 1) / 2, line, f"{sign}{value:.3g}", ha="center",
                va="center", fontweight="bold" if line == 3 else "normal",
            )  # fmt: skip
    labels = ["total so far", "× exp(old m − m)", "+ Σ exp(score − m)", "= new total"]
    axes.set_yticks(range(4), labels, fontsize=9)
    axes.set(ylim=(3.6, -0.6), title="Pass 1: the running total")


def _draw_outputs(axes: Axes, x: Tensor, mask: Tensor, chunk: int, chosen: str) -> None:
    right, labels = run_online_softmax(x, mask, chunk, BEFORE_MAXIMUM)[1], []
    for line, place in enumerate(PLACES):
        out = run_online_softmax(x, mask, chunk, place)[1]
        is_right = torch.allclose(out, right, atol=1e-5)
        verdict = "right" if is_right else "WRONG"
        labels.append(f"mask {place}\n{verdict}: sums to {out.sum():.2f}".replace("nan", "NaN"))
        for i, value in enumerate(out.tolist()):
            colour = WRITTEN if is_right else WRONG
            axes.add_patch(Rectangle((i - 0.47, line - 0.42), 0.94, 0.84, fc=colour, alpha=0.3))
            text = "0" if value == 0 else f"{value:.2f}".replace("nan", "NaN")
            axes.text(i, line, text, ha="center", va="center", fontsize=8.5)
        if place == chosen:
            axes.add_patch(
                Rectangle((-0.5, line - 0.45), len(x), 0.9, fill=False, ec=INK, clip_on=False)
            )
    axes.set_yticks(range(3), labels, fontsize=9)
    axes.set(ylim=(2.5, -0.5), title="Pass 2: the output, exp(score − m) / total")
