"""Python that makes a tensor like an example's, in another shape. Being text, it can be shown."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from .indices import Indices

LAYOUTS = {"transposed": 2, "padded": 2, "stepped": 1}  # and the dimensions that each needs
_SAMPLE = 2**16
_FORMS = {
    "large": "(100 * {drawn})",
    "tiny": "(1e-4 * {drawn})",
    "negative": "(-100 * (1 + torch.rand({shape})))",
    "rising": "{drawn}.flatten().sort().values.view({shape})",
}


def corner_of(example: Tensor) -> Tensor:
    """As much of a large example as it takes to tell what its values are like."""
    for axis in range(example.ndim):
        keep = max(1, example.shape[axis] * _SAMPLE // max(1, example.numel()))
        example = example.narrow(axis, 0, min(keep, example.shape[axis]))
    return example


def tensor_source(
    example: Tensor,
    shape: Sequence[int],
    dtype: torch.dtype,
    values: str = "",
    indices: Indices | None = None,
    is_output: bool = False,
) -> str:
    """values: "equal", "spiked" or a key of `_FORMS`, for floats that are not to be ordinary."""
    shape = tuple(shape)
    if is_output and not example.double().any():  # a kernel may add into it
        text = f"torch.zeros({shape})"
    elif example.is_floating_point() or example.is_complex():
        text = _floats(example, shape, values)
    elif example.dtype == torch.bool:
        text = _flags(example, shape)
    elif indices is not None:
        text = indices.source(shape)
    else:
        low, high = (int(x) for x in example.double().aminmax()) if example.numel() else (0, 0)
        text = f"torch.randint({low}, {min(high + 1, 2**63 - 1)}, {shape})"
    return f"{text}.to(device)" if dtype == torch.float32 else f"{text}.to(device, {dtype})"


def view_source(name: str, layout: str, shape: Sequence[int], position: int) -> str:
    """The same values in a view. Each argument gets strides of its own."""
    if layout == "transposed":
        return f"{name}.mT.contiguous().mT"
    if layout == "padded":
        wider = f"torch.cat([{name}] * {position + 2}, -1)"
        return f"{wider}[..., {shape[-1]}:{2 * shape[-1]}]"
    return f"torch.stack([{name}] * {position + 2}, -1)[..., 0]"


def other_number(number: float) -> float:
    """Of the same sign, and no larger unless it is as small as an eps, which would then hardly show."""
    return float(f"{number * (1000 if abs(number) < 1e-4 else 0.6):.6g}")


def _number(x: float) -> str:
    return f"{x:.3g}" if math.isfinite(x) else f"{'-' * (x < 0)}torch.inf"


def _keeping_first(text: str, shape: tuple[int, ...], value: object) -> str:
    """A mask that leaves nothing of a row would make the reference refuse it."""
    return f"{text}.index_fill(-1, torch.tensor(0), {value})" if shape else text


def _flags(example: Tensor, shape: tuple[int, ...]) -> str:
    share = float(example.double().mean()) if example.numel() else 0.5
    text = f"(torch.rand({shape}) < {min(max(share, 0.2), 0.8):.2g})"
    first_column = example[..., :1] if example.ndim else example
    return _keeping_first(text, shape, bool(first_column.double().mean() >= 0.5))


def _floats(example: Tensor, shape: tuple[int, ...], values: str) -> str:
    if example.is_complex():
        return f"torch.randn({shape}, dtype={example.dtype})"
    if values == "equal":
        return f"torch.full({shape}, 0.1)"
    if values == "spiked" and shape:  # along the longest axis, the rest add up to 1.5% of the first
        axis = shape.index(max(shape))
        return (
            f"torch.full({shape}, {0.15 / shape[axis]:.3g}).index_fill({axis}, torch.tensor(0), 10)"
        )
    sample = example.flatten().double()
    levels = sample[~sample.isnan()].unique().tolist()
    if 1 < len(levels) <= 3 and len(sample) >= 8:  # a mask, whose values have a meaning
        choice = _keeping_first(f"torch.randint({len(levels)}, {shape})", shape, len(levels) - 1)
        return f"torch.tensor([{', '.join(map(_number, levels))}])[{choice}]"
    if rows := _special_rows(example, shape, sample):
        return rows
    return _FORMS.get(values, "{drawn}").format(drawn=_drawn(sample, shape), shape=shape)


def _special_rows(example: Tensor, shape: tuple[int, ...], sample: Tensor) -> str | None:
    """Rows with a structure on which a kernel may rely."""
    if example.ndim == 0 or example.shape[-1] < 2 or sample.unique().numel() < 2:
        return None
    rows = example.reshape(-1, example.shape[-1])[:16].double()
    for name, shares in (("softmax", rows), ("log_softmax", rows.exp())):
        if bool(shares.min() >= 0) and bool(((shares.sum(-1) - 1).abs() < 0.01).all()):
            return f"torch.randn({shape}).{name}(-1)"
    if rows.shape[-1] % 2 == 0 and torch.equal(*rows.chunk(2, -1)):  # as in RoPE's tables
        return f"{_drawn(sample, (*shape[:-1], shape[-1] // 2))}.tile(2)"
    return None


def _drawn(sample: Tensor, shape: tuple[int, ...]) -> str:
    """Values of the sample's size and signs. If it has none to speak of, standard normal ones."""
    sample = sample[sample.isfinite()]
    if not sample.numel() or not 1e-20 < sample.abs().max() < 1e20:
        return f"torch.randn({shape})"
    low, high = map(float, sample.aminmax())
    spread = float(sample.square().mean().sqrt())
    if low == high:
        low, high = sorted((low / 2, low * 1.5 if abs(low) >= 1 else low))
    if low >= 0 or high <= 0 or (max(-low, high) <= 1 and spread > 0.5):
        return f"torch.empty({shape}).uniform_({low:.6g}, {high:.6g})"
    if 0.7 < spread < 1.4:
        return f"torch.randn({shape})"
    return f"({spread:.2g} * torch.randn({shape}))"
