"""Results as Markdown tables, which read well in a terminal too."""

import statistics
from collections.abc import Container, Iterable, Sequence

from ._peers import (
    AUTOTUNE,
    COMPILE,
    CUBLASLT,
    CUDNN,
    EAGER,
    EFFICIENT,
    FLASH,
    FLASHINFER,
    FLEX,
    INT4PACK,
    LIGER,
    UNQUANTISED,
)
from ._results import Row, Timing
from ._workloads import RANDOM_ROWS, SWEEPS

_COLUMNS = (
    EAGER,
    COMPILE,
    AUTOTUNE,
    CUBLASLT,
    LIGER,
    FLASHINFER,
    CUDNN,
    FLASH,
    EFFICIENT,
    FLEX,
    INT4PACK,
    UNQUANTISED,
)


def _markdown(header: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    cells = [
        [cell.replace("|", "\\|").replace("<", "&lt;") for cell in line]
        for line in (header, *lines)
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in cells)


def _time(timing: Timing) -> str:
    return f"{timing.median_us:.{1 if timing.median_us < 1000 else 0}f}"


def _with_spread(timing: Timing) -> str:
    return f"{_time(timing)} ±{50 * (timing.high_us - timing.low_us) / timing.median_us:.0f}%"


def summary(rows: Sequence[Row]) -> str:
    lines = []
    for row in rows:
        ours, peer, limit = (row.fastest(role) for role in ("ours", "peer", "limit"))
        if ours and peer:
            times = [
                _with_spread(ours[1]),
                f"{_with_spread(peer[1])}, {peer[0]}",
                f"{row.ratio():.3f}",
            ]
            bound = ["", ""]
            if limit:
                over = ours[1].median_us / limit[1].median_us - 1
                bound = [f"{_time(limit[1])}, {limit[0]}", f"{round(100 * over):+d}%"]
            lines.append([row.title, *times, *bound])
    header = ["Work", "Ours, µs", "Fastest peer, µs", "Ratio", "Limit, µs", "Over the limit"]
    return _markdown(header, lines)


def every_peer(rows: Sequence[Row]) -> str:
    def cell(row: Row, column: str) -> str:
        found = [t for name, t in row.timings.items() if name.split(",")[0] == column]
        if not found:
            return "missing" if column in row.missing else ""
        best = min(found, key=lambda timing: timing.median_us)
        return f"{_time(best)} ({(best.peak_bytes or 0) / 2**20:.0f})"

    columns = ["ffn_tutorial", *(name for name in _COLUMNS if any(cell(row, name) for row in rows))]
    lines = [[row.title, *(cell(row, column) for column in columns)] for row in rows]
    return _markdown(["µs (peak MiB beyond the inputs)", *columns], lines)


def sweep_series(rows: Iterable[Row]) -> dict[tuple[str, str], list[tuple[int, float]]]:
    """For each model (or "softmax") and dtype: the sizes timed, and the ratio at each."""
    series: dict[tuple[str, str], list[tuple[int, float]]] = {}
    for row in rows:
        if row.key.startswith("sweep/") and (ratio := row.ratio()):
            _, name, dtype, size = row.key.split("/")
            series.setdefault((name, dtype), []).append((int(size), ratio))
    return {key: sorted(points) for key, points in sorted(series.items())}


def sweep(rows: Sequence[Row]) -> str:
    lines = []
    for (name, dtype), points in sweep_series(rows).items():
        size, worst = min(points, key=lambda point: point[1])
        middle = f"{statistics.geometric_mean(ratio for _, ratio in points):.2f}"
        lines.append([name, dtype, str(len(points)), middle, f"{worst:.2f} at {size}"])
    return _markdown(["Sweep", "dtype", "Points", "Mean ratio", "Worst"], lines)


def random_sweep(rows: Sequence[Row]) -> str:
    lines = []
    for kind, name in RANDOM_ROWS.items():
        own = (row for row in rows if row.key.startswith(f"random/{kind}/"))
        if points := sorted((ratio, row.title) for row in own if (ratio := row.ratio())):
            ratios, (worst, where) = [ratio for ratio, _ in points], points[0]
            figures = (statistics.geometric_mean(ratios), ratios[len(ratios) // 10])
            lines.append(
                [name, str(len(points)), *(f"{x:.2f}" for x in figures), f"{worst:.2f} at {where}"]
            )
    return _markdown(["Random shapes", "Points", "Mean ratio", "Nine in ten reach", "Worst"], lines)


def not_recorded(keys: Iterable[str], recorded: Container[str]) -> str:
    """A paragraph that names the rows still waiting for a GPU, or nothing."""
    waiting = ", ".join(f"`{key}`" for key in keys if key not in recorded)
    return f"\nNot yet recorded: {waiting}.\n" if waiting else ""


def _machine(row: Row) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in row.hardware.versions.items())
    return f"{row.hardware.gpu}, {row.hardware.date}; {versions}"


def report(rows: Iterable[Row]) -> str:
    """Everything about a run. A ratio is the fastest peer's time over ours."""
    rows = [row for row in rows if not row.key.startswith("lesson/")]
    parts = []
    for machine in dict.fromkeys(map(_machine, rows)):
        own = [row for row in rows if _machine(row) == machine]
        parts.append(f"{machine}.")
        if main := [row for row in own if not row.key.startswith(SWEEPS)]:
            parts[-1] += f" In {' and '.join(sorted({row.dtype for row in main}))}."
            parts += [summary(main), every_peer(main)]
        for prefix, table in zip(SWEEPS, (sweep, random_sweep), strict=True):
            if any(row.key.startswith(prefix) for row in own):
                parts.append(table(own))
    reasons = {f"{name} ({why})" for row in rows for name, why in row.missing.items()}
    if reasons:
        parts.append(f"Missing from some rows: {'; '.join(sorted(reasons))}.".replace("<", "&lt;"))
    return "\n\n".join(parts) + "\n"
