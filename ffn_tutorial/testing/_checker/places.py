"""Where each lane of an access lies on its tensor, when that is drawn as a matrix."""

import collections
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .trace import Access, Region


class Places(NamedTuple):
    """One entry a lane. A place may be beyond the tensor's edges, or between its elements."""

    rows: np.ndarray
    cols: np.ndarray
    wrapped: np.ndarray  # past an edge, and yet at the address of an element of another row


def drawn_shape(shape: tuple[int, ...]) -> tuple[int, int]:
    """Every tensor is drawn as a matrix, with its leading dimensions merged into rows."""
    return math.prod(shape[:-1]), shape[-1] if shape else 1


def places_of(chosen: Sequence[Access], launch: Sequence[Access]) -> list[Places]:
    """The places of the `chosen` accesses, which are among those of `launch`."""
    alike = collections.defaultdict(list)
    for access in launch:
        alike[access.site, access.region].append(access)
    overruns = {key: _overrun(alike[key]) for key in {(a.site, a.region) for a in chosen}}
    return [_places(access, overruns[access.site, access.region]) for access in chosen]


def _overrun(accesses: list[Access]) -> int:
    """1 if this load or store runs over the ends of rows, -1 if over their starts, or else 0.

    It then leaves the tensor at one end, and meets elements twice. Blocks that are meant to run on
    from row to row meet each only once.
    """
    stray = next((access for access in accesses if access.outside.any()), None)
    if stray is None:
        return 0
    met = np.concatenate([access.index[access.active] for access in accesses])
    if np.bincount(met[met >= 0]).max(initial=0) < 2:
        return 0
    return -1 if stray.offsets[stray.outside].max() < 0 else 1


def _places(access: Access, overrun: int) -> Places:
    region, offsets = access.region, np.atleast_1d(access.offsets)
    if not region.shape:
        nowhere = np.zeros(offsets.size)
        return Places(nowhere, offsets.ravel().astype(float), nowhere.astype(bool))
    real = np.atleast_1d(access.active & (access.index >= 0))
    anchor = np.flatnonzero(real)[-1 if overrun < 0 else 0] if real.any() else 0
    by_address = _by_address(region, offsets)
    index = _by_block(region, offsets, by_address, np.unravel_index(anchor, offsets.shape))
    if not overrun and (index != by_address)[:, real].any():
        index = by_address
    wrapped = real & (index != by_address).any(0)

    rows = _merged(region.shape, index)
    # A stray that has left one matrix of a stack is not on the next, but between the two.
    nearest = _merged(region.shape, np.clip(index.T, 0, np.array(region.shape) - 1).T)
    between = access.outside & (rows >= 0) & (rows < drawn_shape(region.shape)[0])
    rows = np.where(between, nearest + np.clip(rows - nearest, -0.5, 0.5), rows)
    return Places(rows.ravel(), index[-1].ravel(), wrapped.ravel())


def _merged(shape: tuple[int, ...], index: np.ndarray) -> np.ndarray:
    rows = np.zeros(index.shape[1:])
    for size, along in zip(shape[:-1], index, strict=False):
        rows = rows * size + along
    return rows


def _by_address(region: Region, offsets: np.ndarray) -> np.ndarray:
    """Each offset's index along each dimension. An offset between two elements gets a fraction."""
    index, rest = np.zeros((len(region.shape), *offsets.shape)), offsets
    dims = [d for d, size in enumerate(region.shape) if size > 1 and region.strides[d] > 0]
    dims = sorted(dims, key=lambda d: -region.strides[d]) or [len(region.shape) - 1]
    for d in dims[:-1]:
        index[d], rest = np.divmod(rest, region.strides[d])
    index[dims[-1]] = rest / max(region.strides[dims[-1]], 1)
    return index


def _by_block(
    region: Region, offsets: np.ndarray, by_address: np.ndarray, anchor: tuple[np.intp, ...]
) -> np.ndarray:
    """The same, counted from the lane `anchor`, if each axis of the block runs along a dimension.

    The address just past the end of a row is the start of the next. A masked lane there belongs
    beyond the row's end, and only the lanes beside it can show that.
    """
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
            return by_address
        d = max(fitting, key=lambda d: (region.strides[d], d))
        index[d] += distances // region.strides[d]
        free.remove(d)
    return index if np.array_equal(np.tensordot(region.strides, index, 1), offsets) else by_address
