"""FlashAttention turn by turn: the tiles that it visits, and one query's running numbers."""

import itertools

import ipywidgets
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle

from ...._display.pictures import show_picture
from ...._display.style import GREY, INK, MASKED, ORANGE, READ, YELLOW, new_figure
from .attention_model import (
    BLOCK,
    FOLLOWED,
    MASKS,
    SCORES,
    TOKENS,
    VALUES,
    Turn,
    exact_output,
    follow,
    kept_by,
    starts_for,
)

_TURNS = TOKENS // BLOCK
_NOW, _DONE = YELLOW, READ
_COLUMNS = {
    "turn": 0.02,
    "maximum": 0.11,
    "rescale": 0.22,
    "total\nold × rescale + Σ weight": 0.425,
    "acc\nold × rescale + Σ weight × value": 0.715,
    "acc / total": 0.945,
}


def flash_attention(mask: str = "none") -> None:
    """Step through FlashAttention on 16 tokens, in tiles of 4 queries by 4 keys.

    mask: "none", "causal", or "window" for a causal window of 6 keys.
    """
    if not isinstance(mask, str) or mask not in MASKS:
        raise ValueError(f"mask must be one of {', '.join(map(repr, MASKS))}, got {mask!r}")
    look = {"continuous_update": False, "style": {"description_width": "initial"}}
    # A window's first turn is the one to see: the followed query keeps nothing of it.
    turn = 1 if mask == "window" else len(starts_for(FOLLOWED // BLOCK, mask))
    show_picture(
        f"FlashAttention turn by turn (mask: {mask}), and one query's maximum, total and accumulator",
        draw_flash_attention,
        turn=ipywidgets.IntSlider(turn, min=1, max=_TURNS, description="Turn", **look),
        query=ipywidgets.IntSlider(FOLLOWED, min=0, max=TOKENS - 1, description="Query", **look),
        mask=ipywidgets.Dropdown(options=MASKS, value=mask, description="Mask"),
    )


def draw_flash_attention(turn: int, query: int, mask: str) -> Figure:
    hatching = "" if mask == "none" else "A hatched score is hidden by the mask. "
    figure = new_figure(
        6.4,
        "each program walks along its own row of tiles, and only the yellow tiles are held at this "
        f"moment. {hatching}The bars follow the outlined query. When its maximum rises, every "
        "earlier weight shrinks by the same factor. The kernel keeps none of those weights: it "
        "rescales their two sums, in the table.",
    )
    axes = figure.subplot_mosaic(
        [["tiles", "weights"], ["sums", "sums"]], height_ratios=(2.1, 1), width_ratios=(1, 1.1)
    )
    turns = follow(query, mask)
    _draw_tiles(axes["tiles"], turn, query, mask)
    _draw_weights(axes["weights"], turns, turn, query, mask)
    _draw_sums(axes["sums"], turns, turn, exact_output(query, mask))
    for panel in axes.values():
        panel.tick_params(length=0, labelsize=8.5)
        panel.spines[:].set_visible(False)
    return figure


def _number(value: float, spec: str = "g") -> str:
    return f"{value:{spec}}".replace("inf", "∞").replace("-", "−")


def _draw_tiles(axes: Axes, turn: int, query: int, mask: str) -> None:
    kept, visited = kept_by(mask), 0
    for top, left in itertools.product(range(0, TOKENS, BLOCK), repeat=2):
        starts = starts_for(top // BLOCK, mask)
        when = starts.index(left) + 1 if left in starts else 0
        visited += bool(when)
        colour = MASKED if not when else _DONE if when < turn else _NOW if when == turn else "white"
        axes.add_patch(Rectangle((left, top), BLOCK, BLOCK, fc=colour, alpha=0.6))
        axes.add_patch(Rectangle((left, top), BLOCK, BLOCK, fill=False, ec=GREY, zorder=3))
        if when != turn:
            text = "skipped" if not when else f"turn {when}" + "\ndone" * (when < turn)
            middle = top + {1: 3, 2: 1}.get(query - top, 2)  # clear of the outlined row
            axes.text(left + BLOCK / 2, middle, text, ha="center", va="center", size=8.5)
            continue
        for i, j in itertools.product(range(top, top + BLOCK), range(left, left + BLOCK)):
            if kept[i, j]:
                score = _number(float(SCORES[i, j]))
                axes.text(j + 0.5, i + 0.55, score, ha="center", va="center", size=8)
            else:
                axes.add_patch(Rectangle((j, i), 1, 1, fc=MASKED, ec=GREY, lw=0, hatch="////"))
    axes.add_patch(Rectangle((0, query), TOKENS, 1, fill=False, ec=INK, lw=1.4, zorder=4))
    middles = [BLOCK * (n + 0.5) for n in range(_TURNS)]
    spans = [f"{start}–{start + BLOCK - 1}" for start in range(0, TOKENS, BLOCK)]
    axes.set_xticks(middles, [f"keys\n{span}" for span in spans])
    axes.set_yticks(middles, [f"program {n}\nqueries {span}" for n, span in enumerate(spans)])
    axes.set(xlim=(-0.1, TOKENS + 0.1), ylim=(TOKENS + 0.1, -0.1), aspect="equal")
    axes.set_title(f"The scores: {visited} of {_TURNS**2} tiles are visited")


def _draw_weights(axes: Axes, turns: list[Turn], turn: int, query: int, mask: str) -> None:
    seen, kept = turns[:turn], kept_by(mask)[query]
    now, is_running = seen[-1], turn <= len(turns)
    for key in range(seen[0].start, now.start + BLOCK):
        is_new = is_running and key >= now.start
        if is_running and not is_new and now.rescale < 1:
            axes.bar(key, float(seen[-2].weights[key]), 0.75, fc="none", ec=ORANGE, ls="--")
        axes.bar(key, float(now.weights[key]), 0.75, fc=_NOW if is_new else _DONE, ec=GREY, lw=0.6)
        score = float(SCORES[query, key]) if kept[key] else -float("inf")
        for height, value in ((-0.07, score), (-0.15, float(VALUES[key]))):
            axes.text(key, height, _number(value), ha="center", va="center", size=8)
    for start in range(BLOCK, TOKENS, BLOCK):
        axes.axvline(start - 0.5, ymax=0.84, color=GREY, lw=0.8, ls=":")
    legend = [
        Patch(fc=_NOW, ec=GREY, label="this tile"),
        Patch(fc=_DONE, ec=GREY, label="earlier tiles"),
        Patch(fc="none", ec=ORANGE, ls="--", label="before rescaling"),
    ]
    axes.legend(handles=legend, loc="upper center", ncols=3, fontsize=8.5, columnspacing=1)
    axes.set_yticks([-0.15, -0.07, 0, 0.5, 1], ["value", "score", "0", "0.5", "1"])
    axes.set(xlim=(-0.6, TOKENS - 0.4), ylim=(-0.2, 1.22), xticks=[])
    axes.set_title(f"Query {query}'s weights: exp(score − maximum)")


def _draw_sums(axes: Axes, turns: list[Turn], turn: int, exact: float) -> None:
    def write(line: float, texts: list[str]) -> None:
        for x, text in zip(_COLUMNS.values(), texts, strict=True):
            axes.text(x, line, text, ha="center", va="center", size=9)

    def update(old: float, rescale: float, new: float) -> str:
        return f"{old:.2f} × {rescale:.3f} + {abs(new - old * rescale):.2f} = {new:.2f}"

    write(-0.4, list(_COLUMNS))
    axes.axhline(0.4, color=GREY, lw=0.8)
    total = acc = 0.0
    for line, now in enumerate(turns[:turn], start=1):
        sums = [update(total, now.rescale, now.total), update(acc, now.rescale, now.acc)]
        so_far = f"{now.acc / now.total:.2f}" if now.total else "nothing yet"
        write(line, [str(line), _number(now.maximum), f"{now.rescale:.3f}", *sums, so_far])
        total, acc = now.total, now.acc
    if turn <= len(turns):
        axes.axhspan(turn - 0.45, turn + 0.45, fc=_NOW, alpha=0.4)
    if turn >= len(turns):
        ending = (
            f"The program stores {acc / total:.2f}. A softmax of the whole row gives {exact:.2f}."
        )
        axes.text(0.98, len(turns) + 1, ending, ha="right", va="center", size=9)
    axes.set(xlim=(-0.01, 1), ylim=(_TURNS + 1.5, -1.2), xticks=[], yticks=[])
