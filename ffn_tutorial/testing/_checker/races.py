"""Accesses by two programs of one launch whose order matters, and which nothing orders."""

import collections
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .trace import Access, Launch

_KINDS = ("load", "store", "atomic")
_FP32_SUM = 1e-6  # its error, over the largest value of a block
_MOST_PAIRS = 20_000  # a lock makes many that are ordered, and a race shows among the first


class Conflict(NamedTuple):
    first: Access
    second: Access
    addresses: np.ndarray  # every address at which accesses of these two kinds meet


class _Lanes(NamedTuple):
    """Every lane that touched written memory, sorted by address and then by time."""

    address: np.ndarray
    access: np.ndarray  # its position in the launch
    program: np.ndarray
    kind: np.ndarray
    value: np.ndarray
    slack: np.ndarray  # how far another value may be, and still be the same one rounded otherwise


def find_conflicts(launch: Launch) -> dict[str, Conflict]:
    """The first unordered pair of each sort.

    "stores": two stores of different values. "equal stores": two of the same value.
    "equal lanes": two lanes of one store, with the same value.
    "atomic": a plain store and an atomic. "load": a load, and a store or an atomic.
    """
    lanes = _lanes_of(launch)
    if lanes is None:
        return {}
    order, found = None, {}
    for sort, earlier, later in _pairs(lanes):
        if sort in found or not later.size:
            continue
        order = order or _Order(launch)
        pairs = np.unique(np.stack([lanes.access[later], lanes.access[earlier]], 1), axis=0)
        for second, first in pairs[:_MOST_PAIRS].tolist():
            if not order.happens_before(first, second):
                accesses = launch.accesses[first], launch.accesses[second]
                found[sort] = Conflict(*accesses, lanes.address[later])
                break
    return found


def _lanes_of(launch: Launch) -> _Lanes | None:
    written = {a.region.storage for a in launch.accesses if a.kind != "load"}
    polled = {a.region for a in launch.accesses if a.kind == "load" and a.acquires}
    programs: dict[tuple[int, ...], int] = {}
    parts = []
    for position, access in enumerate(launch.accesses):
        if access.region.storage not in written or access.region in polled:
            continue
        live = access.active & ~access.outside
        addresses = access.addresses[live]
        stored = np.zeros(1) if access.values is None else access.values.astype(np.float64)
        values = np.broadcast_to(stored, live.shape)[live]
        program = programs.setdefault(access.program, len(programs))
        kind, slack = _KINDS.index(access.kind), _slack(values, access.rounding)
        parts.append(np.broadcast_arrays(addresses, position, program, kind, values, slack))
    if not parts:
        return None
    columns = [np.concatenate(column) for column in zip(*parts, strict=True)]
    order = np.argsort(columns[0], kind="stable")
    repeats = np.diff(columns[0][order]) == 0
    order = order[np.append(repeats, False) | np.append(False, repeats)] if order.size else order
    return _Lanes(*(column[order] for column in columns)) if order.size else None


def _slack(values: np.ndarray, rounding: float) -> np.ndarray:
    """Two programs may add the same terms in another order, before they round."""
    sizes = np.abs(np.nan_to_num(values, posinf=0, neginf=0))
    return rounding * sizes + _FP32_SUM * bool(rounding) * sizes.max(initial=0)


def _pairs(lanes: _Lanes) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Each lane, after the latest lane of each kind that an earlier program had at its address."""
    place = np.arange(lanes.address.size)
    new_address = np.append(True, np.diff(lanes.address) != 0)
    new_program = new_address | np.append(True, np.diff(lanes.program) != 0)
    address_start = np.maximum.accumulate(np.where(new_address, place, 0))
    program_start = np.maximum.accumulate(np.where(new_program, place, 0))

    def meetings(first: str, second: str) -> tuple[np.ndarray, np.ndarray]:
        latest = np.maximum.accumulate(np.where(lanes.kind == _KINDS.index(first), place, -1))
        earlier = np.append(-1, latest)[program_start]
        met = (earlier >= address_start) & (lanes.kind == _KINDS.index(second))
        return earlier[met], place[met]

    def are_equal(earlier: np.ndarray, later: np.ndarray) -> np.ndarray:
        first, second = lanes.value[earlier], lanes.value[later]
        return np.isclose(first, second, 0, lanes.slack[later], equal_nan=True)

    earlier, later = meetings("store", "store")
    equal = are_equal(earlier, later)
    yield "stores", earlier[~equal], later[~equal]
    yield "equal stores", earlier[equal], later[equal]
    # The lanes of one store land in no fixed order either.
    same_store = (np.diff(lanes.access) == 0) & (lanes.kind[1:] == _KINDS.index("store"))
    later = place[1:][same_store & ~new_address[1:]]
    equal = are_equal(later - 1, later)
    yield "stores", later[~equal] - 1, later[~equal]
    yield "equal lanes", later[equal] - 1, later[equal]
    for first, second in (("store", "atomic"), ("atomic", "store")):
        yield "atomic", *meetings(first, second)
    for write in ("store", "atomic"):
        yield "load", *meetings(write, "load")
        yield "load", *meetings("load", write)


class _Order:
    """Which accesses a lock, a flag or a counter orders: vector clocks, kept only where needed."""

    def __init__(self, launch: Launch) -> None:
        self._accesses = launch.accesses
        self._known: list[dict[tuple[int, ...], int]] = []  # each program's last access seen
        polled = {a.region for a in launch.accesses if a.kind == "load" and a.acquires}
        by_program: dict[tuple[int, ...], dict] = collections.defaultdict(dict)
        by_address: dict[int, dict] = collections.defaultdict(dict)
        for position, access in enumerate(launch.accesses):
            self._known.append(by_program[access.program])
            releases = access.releases or (access.kind == "store" and access.region in polled)
            if not access.acquires and not releases:
                continue
            addresses = access.addresses[access.active][:1].tolist()  # a block counts as its first
            for address in addresses if access.acquires else ():
                by_program[access.program] = _joined(
                    by_program[access.program], by_address[address]
                )
            for address in addresses if releases else ():
                seen = by_program[access.program] | {access.program: position}
                by_address[address] = _joined(by_address[address], seen)

    def happens_before(self, first: int, second: int) -> bool:
        return first != second and first <= self._known[second].get(
            self._accesses[first].program, -1
        )


def _joined(one: dict, other: dict) -> dict:
    return one | {program: n for program, n in other.items() if n > one.get(program, -1)}
