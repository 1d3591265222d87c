"""What a report or a trace holds for its picture to draw: one map a tensor."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum

import numpy as np

from .places import Places, drawn_shape
from .trace import Access, Region

_LEAST_MARGIN = 16  # cells drawn beyond an edge, where the tensor itself is smaller than this
_CLOSE_UP_OF_A_ROW, _CLOSE_UP = (1, 24), (8, 12)


class Cell(IntEnum):
    """Where several apply, the last one is drawn. From `WRAPPED` on, they are faults."""

    UNTOUCHED = 0
    WRITTEN_EARLIER = 1
    OTHER_STEP = 2
    MASKED = 3
    READ = 4
    WRITTEN = 5
    RIGHT = 6
    WRAPPED = 7
    UNWRITTEN = 8
    WRONG = 9
    WRITTEN_TWICE = 10
    CONFLICT = 11
    OUTSIDE = 12


@dataclass(eq=False)
class Map:
    """`cells` covers the tensor and a margin, and `origin` is the first cell's row and column.

    gaps: the places of stray lanes that fall between the elements of a view.
    rims: for each (axis, index) that also holds lanes from further out, where the nearest is.
    """

    name: str
    details: str
    shape: tuple[int, ...]
    cells: np.ndarray
    origin: tuple[int, int] = (0, 0)
    gaps: list[tuple[float, float]] = field(default_factory=list)
    rims: dict[tuple[int, int], int] = field(default_factory=dict)

    @classmethod
    def blank(cls, region: Region, places: Sequence[Places] = ()) -> "Map":
        """With room for these lanes."""
        (top, bottom), (left, right) = (
            _ends(size, np.concatenate([[0, max(size - 1, 0)], *(at[axis] for at in places)]))
            for axis, size in enumerate(drawn_shape(region.shape))
        )
        cells = np.zeros((bottom - top + 1, right - left + 1), dtype=np.uint8)
        details = f"{region.shape}, strides {region.strides}"
        return cls(region.name, details, region.shape, cells, (top, left))

    def cells_of(self, places: Places, lanes: np.ndarray) -> tuple[np.ndarray, ...]:
        """Lanes that lie further out than the margin are drawn on its rim."""
        axes = zip(places[:2], self.origin, self.cells.shape, strict=True)
        return tuple(
            np.clip(at[lanes.ravel()], first, first + count - 1).astype(int) - first
            for at, first, count in axes
        )

    def paint(self, places: Places, lanes: np.ndarray, cell: Cell) -> None:
        np.maximum.at(self.cells, self.cells_of(places, lanes), np.uint8(cell))

    def add(self, access: Access, places: Places) -> None:
        """Paint every lane of an access."""
        (height, width), (rows, cols, wrapped) = drawn_shape(self.shape), places
        outside = access.outside.ravel()
        in_gap = outside & (rows > -1) & (rows < height) & (cols > -1) & (cols < width)
        self.gaps += sorted(set(zip(rows[in_gap].tolist(), cols[in_gap].tolist(), strict=True)))
        done = access.active & ~access.outside
        self.paint(places, ~access.active, Cell.MASKED)
        self.paint(places, done, Cell.READ if access.kind == "load" else Cell.WRITTEN)
        self.paint(places, wrapped, Cell.WRAPPED)
        self.paint(places, outside & ~in_gap, Cell.OUTSIDE)
        for axis, at in enumerate(places[:2]):
            first = self.origin[axis]
            for rim, way in ((first, -1), (first + self.cells.shape[axis] - 1, 1)):
                if (way * at > way * rim).any():
                    nearest = (way * at)[way * at >= way * rim].min()
                    before = way * self.rims.get((axis, rim), way * math.inf)
                    self.rims[axis, rim] = way * math.floor(min(nearest, before))

    def focus(self) -> tuple[float, float] | None:
        """Where a fault begins: the stray nearest the tensor, or the first fault beside no fault."""
        if (strays := np.argwhere(self.cells == Cell.OUTSIDE) + self.origin).size:
            inside = np.clip(strays, 0, np.array(drawn_shape(self.shape)) - 1)
            return tuple(strays[np.abs(strays - inside).sum(1).argmin()].tolist())
        if self.gaps:
            return self.gaps[0]
        faults = self.cells >= Cell.WRAPPED
        fine = np.pad(~faults, 1)
        beside = fine[:-2, 1:-1] | fine[2:, 1:-1] | fine[1:-1, :-2] | fine[1:-1, 2:]
        edges = np.argwhere(faults & beside) + self.origin
        return tuple(edges[0].tolist()) if edges.size else None

    def close_up(self, focus: tuple[float, float]) -> "Map":
        """The few cells round that place."""
        counts = _CLOSE_UP_OF_A_ROW if len(self.cells) == 1 else _CLOSE_UP
        axes = zip(focus, self.origin, counts, self.cells.shape, strict=True)
        top, left = (max(min(int(at) - first - n // 2, of - n), 0) for at, first, n, of in axes)
        return replace(
            self,
            name=f"{self.name}, close up",
            details="",
            cells=self.cells[top : top + counts[0], left : left + counts[1]],
            origin=(self.origin[0] + top, self.origin[1] + left),
        )


def _ends(size: int, reached: np.ndarray) -> tuple[int, int]:
    """The first and last index to draw. Lanes beyond the margin get a rim, apart if they are."""
    margin = max(size, _LEAST_MARGIN)

    def last(at: np.ndarray, limit: int) -> int:
        near, far = at[at <= limit].max(), at[at > limit]
        return math.ceil(min(far.min(), near + 3) if far.size else near)

    return -last(-reached, margin), last(reached, size - 1 + margin)
