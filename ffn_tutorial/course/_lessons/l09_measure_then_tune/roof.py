"""A roofline's numbers, from measurements."""

from typing import NamedTuple

from ....bench._results import Row


class Roof(NamedTuple):
    bytes_per_s: float
    flops_per_s: float

    @property
    def ridge(self) -> float:
        """The intensity, in flops a byte, at which arithmetic takes as long as memory."""
        return self.flops_per_s / self.bytes_per_s

    def height(self, intensity: float) -> float:
        return min(self.flops_per_s, intensity * self.bytes_per_s)


class Point(NamedTuple):
    name: str
    intensity: float
    flops_per_s: float


def roof_of(row: Row) -> Roof:
    """The best rate of bytes and the best rate of flops that any contender reached."""
    timings = row.timings.values()
    roof = Roof(
        max((t.bytes_moved or 0) / t.median_us * 1e6 for t in timings),
        max((t.flops or 0) / t.median_us * 1e6 for t in timings),
    )
    if not all(roof):
        raise ValueError(
            "ceilings must time a copy, with bytes_moved=, and a large product, with flops="
        )
    return roof


def points_of(row: Row) -> list[Point]:
    """Each contender that has both its bytes and its flops counted."""
    points = [
        Point(name, t.flops / t.bytes_moved, t.flops / t.median_us * 1e6)
        for name, t in row.timings.items()
        if t.flops and t.bytes_moved
    ]
    if not points:
        raise ValueError(f"{row.title!r} must be measured with both bytes_moved= and flops=")
    return points


def layer_intensity(tokens: int, width: int, itemsize: int) -> float:
    """Of (tokens, width) @ (width, width), each matrix passing through memory once."""
    return 2 * tokens * width**2 / ((2 * tokens * width + width**2) * itemsize)
