"""The tiles that each program of an attempt visited, read from the addresses that it touched."""

import collections
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ....testing._checker.attempt import Attempt
from ....testing._checker.trace import Access, Region


@dataclass(frozen=True)
class Tile:
    """One load of keys."""

    positions: Tensor  # of its lanes. Spare ones lie outside the sequence
    loaded: Tensor  # False for those


@dataclass(frozen=True)
class Walk:
    """One program's. Heads are numbered straight through the batch, and so are rows."""

    rows: Tensor  # of the output, that it stored
    block_m: int  # how many rows a store has room for
    tiles: list[Tile]
    key_heads: set[int]  # of its first load from k, and of its first from v


def copies_an_input(attempt: Attempt) -> bool:
    """Whether q, k or v never reaches a kernel, except perhaps as a copy."""
    reached = {attempt.parameter_of(x) for launch in attempt.launches for x in launch.regions}
    return not reached >= {"q", "k", "v"}


def walks_of(attempt: Attempt) -> list[Walk]:
    """Empty unless there was a single launch, on the inputs themselves, and its addresses were seen."""
    out, (k, v) = attempt.output_region, (Region.of("", x) for x in attempt.given[1:3])
    if out is None or len(attempt.launches) != 1 or copies_an_input(attempt):
        return []
    programs: dict[tuple[int, ...], list[Access]] = collections.defaultdict(list)
    for access in attempt.accesses:
        programs[access.program].append(access)

    walks = []
    for accesses in programs.values():
        stores = [access for access in _touching(accesses, out) if access.kind != "load"]
        stored = [_rows(store, out) for store in stores]
        if any(rows.size for rows in stored):
            rows = torch.from_numpy(np.unique(np.concatenate(stored)))
            block_m = stores[0].offsets.size // out.shape[-1]
            heads = _first_head(accesses, k) | _first_head(accesses, v)
            walks.append(Walk(rows, block_m, _tiles(_touching(accesses, k), k), heads))
    return walks


def _touching(accesses: list[Access], x: Region) -> list[Access]:
    return [access for access in accesses if access.region.storage == x.storage]


def _rows(access: Access, x: Region) -> np.ndarray:
    """The rows of `x` that it touches, in order."""
    elements = x.locate(access.addresses[access.active])
    return np.unique(elements[elements >= 0] // x.shape[-1])


def _first_head(accesses: list[Access], x: Region) -> set[int]:
    for access in _touching(accesses, x):
        if (rows := _rows(access, x)).size:
            return {int(rows[0]) // x.shape[-2]}
    return set()


def _tiles(loads: list[Access], k: Region) -> list[Tile]:
    """A load whose lanes are all masked is placed by its distance from the load before."""
    n_keys, width = k.shape[-2:]
    step = max(k.strides[-2], 1) * k.itemsize
    tiles, key_zero = [], None
    for load in loads:
        keys = _rows(load, k) % n_keys
        if keys.size:
            key_zero = load.addresses[load.active].min() - keys[0] * step
        if key_zero is not None:
            start = int(load.addresses.min() - key_zero) // step
            positions = start + torch.arange(max(load.offsets.size // width, 1))
            tiles.append(Tile(positions, torch.isin(positions, torch.from_numpy(keys))))
    return tiles
