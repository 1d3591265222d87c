"""What the trace picture shows: a launch cut into steps, and each lane's place on its tensor."""

import itertools
import math
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from ...testing._checker.trace import Access, Launch, Region

Step = list[Access]
_LEAST_MARGIN = 16  # cells drawn beyond an edge, where the tensor itself is smaller than this


class Cell(IntEnum):
    """Where several apply, the last one is drawn."""

    UNTOUCHED = 0
    WRITTEN_EARLIER = 1
    OTHER_STEP = 2
    MASKED = 3
    READ = 4
    WRITTEN = 5
    CONFLICT = 6
    OUTSIDE = 7


def drawn_shape(shape: tuple[int, ...]) -> tuple[int, int]:
    """Every tensor is drawn as a matrix, with its leading dimensions merged into rows."""
    return math.prod(shape[:-1]), shape[-1] if shape else 1


def _by_address(region: Region, offsets: np.ndarray) -> np.ndarray:
    """Each offset's index along each dimension. An offset between two elements gets a fraction."""
    index, rest = np.zeros((len(region.shape), *offsets.shape)), offsets
    dims = [d for d, size in enumerate(region.shape) if size > 1 and region.strides[d] > 0]
    dims = sorted(dims, key=lambda d: -region.strides[d]) or [len(region.shape) - 1]
    for d in dims[:-1]:
        index[d], rest = np.divmod(rest, region.strides[d])
    index[dims[-1]] = rest / max(region.strides[dims[-1]], 1)
    return index


def _by_block(region: Region, offsets: np.ndarray, real: np.ndarray) -> np.ndarray | None:
    """The same, if each axis of the block runs along one dimension of the tensor.

    The address just past the end of a row is the start of the next. A masked lane there belongs
    beyond the row's end, and only the lanes beside it can show that.
    """
    anchor = np.unravel_index(real.argmax(), offsets.shape)
    by_address = _by_address(region, offsets)
    index = np.zeros_like(by_address)
    index += np.moveaxis(by_address, 0, -1)[anchor].reshape(-1, *[1] * offsets.ndim)
    free = [d for d, stride in enumerate(region.strides) if stride > 0]
    for axis in reversed(range(offsets.ndim)):
        line = tuple(slice(None) if a == axis else slice(i, i + 1) for a, i in enumerate(anchor))
        distances = offsets[line] - offsets[anchor]
        if not distances.any():
            continue
        fitting = [d for d in free if not (distances % region.strides[d]).any()]
        if not fitting:
            return None
        d = max(fitting, key=lambda d: (region.strides[d], d))
        index[d] += distances // region.strides[d]
        free.remove(d)
    same_addresses = np.array_equal(np.tensordot(region.strides, index, 1), offsets)
    return index if same_addresses and np.array_equal(index[:, real], by_address[:, real]) else None


def lane_places(access: Access) -> tuple[np.ndarray, np.ndarray]:
    """The row and column of each lane, flattened. They may lie beyond the tensor's edges."""
    region, offsets = access.region, np.atleast_1d(access.offsets)
    if not region.shape:
        return np.zeros(offsets.size), offsets.ravel().astype(float)
    index = _by_block(region, offsets, np.atleast_1d(access.active & (access.index >= 0)))
    if index is None:
        index = _by_address(region, offsets)
    rows = np.zeros(offsets.shape)
    for size, along in zip(region.shape[:-1], index, strict=False):
        rows = rows * size + along
    return rows.ravel(), index[-1].ravel()


@dataclass(eq=False)
class Panel:
    """One tensor argument. `cells` covers it and a margin; `origin` is the first cell's place."""

    region: Region
    origin: tuple[int, int]
    cells: np.ndarray
    gaps: list[tuple[float, float]]  # stray lanes that fall between the elements of a view


class LaunchView:
    """One launch, as programs and their steps. A step ends where a loop turns or is left."""

    def __init__(self, launch: Launch) -> None:
        self.launch = launch
        self.programs = list(itertools.product(*map(range, launch.grid)))
        by_program: dict[tuple[int, ...], list[Access]] = {p: [] for p in self.programs}
        for access in launch.accesses:
            by_program[access.program].append(access)
        self.steps: list[list[Step]] = [
            [list(step) for _, step in itertools.groupby(accesses, lambda a: a.turn)] or [[]]
            for accesses in by_program.values()
        ]
        self._places = {id(access): lane_places(access) for access in launch.accesses}
        self._frames = {region: self._frame(region) for region in launch.regions}

    def _frame(self, region: Region) -> list[tuple[int, int]]:
        """The first and last row and column to draw: the same at every step."""
        places = [self._places[id(a)] for a in self.launch.accesses if a.region == region]
        frame = []
        for axis, size in enumerate(drawn_shape(region.shape)):
            reached = np.concatenate([[0, max(size - 1, 0)], *(place[axis] for place in places)])
            margin = max(size, _LEAST_MARGIN)
            low, high = max(reached.min(), -margin), min(reached.max(), size - 1 + margin)
            frame.append((math.floor(low), math.ceil(high)))
        return frame

    def most_telling(self) -> tuple[int, int]:
        """The first (program, step) to go out of bounds, or else the last to mask the most loads."""
        masked = {}
        for program, steps in enumerate(self.steps):
            for number, step in enumerate(steps):
                if any(access.outside.any() for access in step):
                    return program, number
                loads = [a for a in step if a.kind == "load" and a.active.any()]
                masked[program, number] = (bool(loads), sum(not a.active.all() for a in loads))
        return max(reversed(masked), key=masked.__getitem__)

    def _cells_of(self, access: Access, lanes: np.ndarray) -> tuple[np.ndarray, ...]:
        """Lanes that lie further out than the margin are drawn on its rim."""
        pairs = zip(self._places[id(access)], self._frames[access.region], strict=True)
        return tuple(np.clip(at[lanes.ravel()], *ends).astype(int) - ends[0] for at, ends in pairs)

    def panel(self, region: Region, program: int, step: int) -> Panel:
        (top, bottom), (left, right) = self._frames[region]
        cells = np.zeros((bottom - top + 1, right - left + 1), dtype=int)
        stored_by_others = np.zeros(cells.shape, dtype=bool)
        current = self.programs[program]
        gaps: list[tuple[float, float]] = []

        def paint(access: Access, lanes: np.ndarray, cell: Cell) -> None:
            np.maximum.at(cells, self._cells_of(access, lanes), int(cell))

        for access in (a for a in self.launch.accesses if a.region == region):
            done = access.active & ~access.outside
            if access.program == current:
                paint(access, done, Cell.OTHER_STEP)
            elif access.kind != "load":
                stored_by_others[self._cells_of(access, done)] |= access.kind == "store"
                if access.program < current:
                    paint(access, done, Cell.WRITTEN_EARLIER)
        for access in (a for a in self.steps[program][step] if a.region == region):
            rows, cols = self._places[id(access)]
            in_gap = access.outside.ravel() & ((rows % 1 != 0) | (cols % 1 != 0))
            gaps += zip(rows[in_gap].tolist(), cols[in_gap].tolist(), strict=True)
            paint(access, ~access.active, Cell.MASKED)
            done = access.active & ~access.outside
            paint(access, done, Cell.READ if access.kind == "load" else Cell.WRITTEN)
            paint(access, access.outside.ravel() & ~in_gap, Cell.OUTSIDE)
        cells[(cells == Cell.WRITTEN) & stored_by_others] = Cell.CONFLICT
        return Panel(region, (top, left), cells, gaps)

    def program_name(self, program: int) -> str:
        """Its id and the grid, without the axes that the grid does not use."""
        axes = max([1, *(axis + 1 for axis, size in enumerate(self.launch.grid) if size > 1)])
        ids = self.programs[program][:axes]
        return f"program {ids[0] if axes == 1 else ids} of grid {self.launch.grid[:axes]}"


def summarise(access: Access) -> str:
    """Such as "x_ptr: 5 read, 3 masked"."""
    counts = {
        "read" if access.kind == "load" else "written": (access.active & ~access.outside).sum(),
        "masked": (~access.active).sum(),
        "OUT OF BOUNDS": access.outside.sum(),
    }
    return f"{access.region.name}: " + ", ".join(f"{n} {what}" for what, n in counts.items() if n)
