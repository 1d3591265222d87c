"""A call's arguments as one flat list, and the way back."""

import inspect
import keyword
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

_TAKEN = ("torch", "ft", "device", "reference", "fn")  # a snippet needs these names for itself


def leaves_of(value: Any) -> Iterator[Any]:
    """What is inside any nest of tuples, lists and dicts."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, (tuple, list)):
        for item in value:
            yield from leaves_of(item)
    else:
        yield value


def map_leaves(change: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, dict):
        return {key: map_leaves(change, item) for key, item in value.items()}
    if isinstance(value, list):
        return [map_leaves(change, item) for item in value]
    if isinstance(value, tuple):
        items = [map_leaves(change, item) for item in value]
        return getattr(type(value), "_make", tuple)(items)
    return change(value)


@dataclass(frozen=True)
class Arguments:
    """The shape of a call. `args` and `kwargs` hold each leaf's position in place of the leaf."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @classmethod
    def of(cls, args: Sequence[Any], kwargs: Mapping[str, Any]) -> "Arguments":
        positions = iter(range(len(list(leaves_of([args, dict(kwargs)])))))
        return cls(*map_leaves(lambda _: next(positions), [tuple(args), dict(kwargs)]))

    def filled(self, leaves: Sequence[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        args, kwargs = map_leaves(leaves.__getitem__, [self.args, self.kwargs])
        return args, kwargs

    def call(self, function: Callable[..., Any], *leaves: Any) -> Any:
        args, kwargs = self.filled(leaves)
        return function(*args, **kwargs)

    def positions(self, argument: int | str) -> list[int]:
        """Where the leaves of one argument, given by its position or keyword, are."""
        nest = self.kwargs[argument] if isinstance(argument, str) else self.args[argument]
        return list(leaves_of(nest))

    def names(self, *functions: Any) -> tuple[str, ...]:
        """A variable's name for each leaf, from the first function that names its parameters."""
        signatures = (_positional_names(function) for function in functions)
        numbered = [f"input{i}" for i in range(len(self.args))]
        given = next((names for names in signatures if len(names) >= len(self.args)), numbered)
        names: list[str] = []
        for name, nest in [*zip(given, self.args, strict=False), *self.kwargs.items()]:
            count = len(list(leaves_of(nest)))
            for leaf in [name] if isinstance(nest, int) else [f"{name}{i}" for i in range(count)]:
                is_free = leaf.isidentifier() and not keyword.iskeyword(leaf)
                is_free &= leaf not in (*_TAKEN, *names)
                names.append(leaf if is_free else f"input{len(names)}_")
        return tuple(names)


def _positional_names(function: Any) -> list[str]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):  # most of PyTorch's own functions
        return []
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
