"""From a caller's arguments and options to the checker's own description of an exercise."""

import difflib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .. import reference as package_reference
from ._checker.arguments import Arguments, leaves_of
from ._checker.sandbox import memory_of
from ._checker.shipping import require_function
from ._checker.spec import Case, Example, Exercise, Mistake
from ._checker.trace import tensors_in

_VARIED = ("sizes", "strides", "values", "dtypes")
_REPEATED = ("mutates", "dtypes", "gradients", "allows_torch", "max_launches")  # in a snippet


@dataclass(frozen=True)
class Options:
    """See `check`."""

    kwargs: Mapping[str, Any] = field(default_factory=dict)
    cases: Sequence[Sequence[Any]] = ()
    sizes: Mapping[int, Sequence[int]] | Sequence[int] = ()
    vary: Sequence[str] = _VARIED
    mutates: Sequence[int | str] = ()
    dtypes: Sequence[torch.dtype] = ()
    gradients: bool | Sequence[int | str] = False
    allows_torch: bool = False
    max_launches: int | None = None

    @classmethod
    def of(cls, given: Mapping[str, Any], *others: str) -> "Options":
        known = [*(option.name for option in fields(cls)), *others]
        for name in given.keys() - known:
            near = difflib.get_close_matches(name, known, n=1)
            advice = f"Did you mean {near[0]}?" if near else f"They are: {', '.join(known)}."
            raise TypeError(
                f"There is no option called {name!r}. {advice} A function's keywords go in kwargs."
            )
        return cls(**{name: value for name, value in given.items() if value is not None})


def exercise_from(
    name: str | None, fn: Any, reference: Any, inputs: Any, options: Options
) -> Exercise:
    """With a name it is an instructor's exercise. With none, it is a check of `fn`."""
    require_function("reference", reference)
    if not isinstance(options.kwargs, Mapping):
        raise TypeError(f"kwargs must be a dict, got {type(options.kwargs).__name__}")
    leaves = _leaves("inputs", inputs, options.kwargs)
    arguments = Arguments.of(inputs, options.kwargs)
    cases = [Case("the example" if name else "your example", partial(tuple, leaves))]
    for number, case in enumerate(options.cases):
        others = _leaves(f"cases[{number}]", case, options.kwargs)
        if Arguments.of(case, options.kwargs) != arguments:
            raise ValueError(
                f"cases[{number}] must have the same arguments as inputs: {len(inputs)}"
            )
        cases.append(Case(f"cases[{number}]", partial(tuple, others)))
    if options.max_launches is not None and not _is_count(options.max_launches):
        raise ValueError(f"max_launches must be 1 or more, got {options.max_launches!r}")

    last_line = f"{name}({{call}})" if name else _check_again(fn, reference, options)
    names = arguments.names(fn, reference)
    find = partial(_tensors, arguments, names, leaves)
    sizes = _sizes(options.sizes, leaves)
    default_is_gpu = torch.get_default_device().type == "cuda"
    return Exercise(
        name or _name_of(fn, "the launcher"),
        names,
        partial(arguments.call, reference),
        cases,
        call=partial(_on_the_inputs_device, arguments) if default_is_gpu else arguments.call,
        max_launches=options.max_launches,
        must_be_own_kernel=name is not None,
        allows_torch=bool(options.allows_torch),
        mutates=find("mutates", options.mutates),
        gradients=_gradients(options.gradients, find, leaves),
        dtypes=_dtypes(options.dtypes),
        example=Example(arguments, _varied(options.vary), sizes, name is None, last_line),
    )


def mistakes_from(mistakes: Sequence[Any], exercise: Exercise) -> list[Mistake]:
    assert exercise.example is not None
    found = []
    for mistake in mistakes:
        match mistake:
            case (str(cause), str(sentence), formula, *hint) if callable(formula) and len(hint) < 2:
                wrong = partial(exercise.example.arguments.call, formula)
                found.append(Mistake(cause, sentence, "".join(hint), partial(_imitates, wrong)))
            case _:
                raise TypeError(f"a mistake is (cause, sentence, formula[, hint]), got {mistake!r}")
    return found


def _imitates(formula: Callable[..., Any], attempt: Any) -> bool:
    return attempt.looks_like(formula)


def _on_the_inputs_device(arguments: Arguments, fn: Any, *leaves: Any) -> Any:
    """The caller's default device is a GPU, so its launcher may leave out device=."""
    with torch.device(next(tensors_in(leaves)).device):
        return arguments.call(fn, *leaves)


def _leaves(name: str, inputs: Any, kwargs: Mapping[str, Any]) -> list[Any]:
    if not isinstance(inputs, (tuple, list)):
        kind = type(inputs).__name__
        raise TypeError(f"{name} must be a tuple of arguments, such as (x,), got {kind}")
    leaves = list(leaves_of([inputs, dict(kwargs)]))
    if not any(isinstance(x, Tensor) for x in leaves):
        raise ValueError(f"{name} must hold at least one tensor")
    if any(x.is_meta or x.layout != torch.strided or x.is_nested for x in tensors_in(leaves)):
        raise ValueError(f"{name} must hold dense tensors with values: not meta, sparse or nested")
    return [_copy(x) if isinstance(x, Tensor) else x for x in leaves]


def _copy(x: Tensor) -> Tensor:
    """On the CPU, with the same strides."""
    x = x.resolve_conj().resolve_neg()
    return memory_of(x).to("cpu", copy=True).as_strided(x.shape, x.stride())


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, (tuple, list, set, range)) else [value]


def _is_count(value: Any) -> bool:
    return type(value) is int and value > 0


def _tensors(
    arguments: Arguments, names: Sequence[str], leaves: list[Any], option: str, which: Any
) -> tuple[int, ...]:
    """The places among the leaves of the tensors in the arguments that an option lists."""
    places: dict[Any, list[int]] = {name: [i] for i, name in enumerate(names)}
    count = len(arguments.args)
    places |= {key: arguments.positions(key) for key in (*range(-count, count), *arguments.kwargs)}
    found: list[int] = []
    for argument in _listed(which):
        positions = places.get(argument, []) if type(argument) in (int, str) else []
        if not (tensors := [i for i in positions if isinstance(leaves[i], Tensor)]):
            raise ValueError(
                f"{option} must give the position or the name of a tensor, got {argument!r}"
            )
        found += tensors
    return tuple(dict.fromkeys(found))


def _gradients(
    which: Any, find: Callable[..., tuple[int, ...]], leaves: list[Any]
) -> tuple[int, ...]:
    if which is False:
        return ()
    floats = tuple(
        i for i, x in enumerate(leaves) if isinstance(x, Tensor) and x.is_floating_point()
    )
    wanted = floats if which is True else find("gradients", which)
    if not floats or not set(wanted) <= set(floats):
        raise ValueError("gradients needs floating-point tensors")
    return wanted


def _dtypes(given: Any) -> tuple[torch.dtype, ...] | None:
    if not all(isinstance(dtype, torch.dtype) for dtype in _listed(given)):
        raise TypeError(f"dtypes must give a torch.dtype for each output, got {given!r}")
    return tuple(_listed(given)) or None


def _varied(given: Any) -> tuple[str, ...]:
    names = _VARIED * given if isinstance(given, bool) else tuple(_listed(given))
    if not set(names) <= set(_VARIED):
        raise ValueError(f"vary may hold {', '.join(map(repr, _VARIED))}, got {given!r}")
    return names


def _sizes(given: Any, leaves: list[Any]) -> dict[int, list[int]]:
    known = sorted({size for x in tensors_in(leaves) for size in x.shape if size > 1})
    if not isinstance(given, Mapping):
        given = dict.fromkeys(known, given) if _listed(given) else {}
    for size, others in given.items():
        if size not in known:
            raise ValueError(f"a key of sizes must be one of the example's {known}, got {size!r}")
        if not all(map(_is_count, _listed(others))):
            raise ValueError(f"sizes must be whole numbers of 1 or more, got {others!r}")
    return {size: _listed(others) for size, others in given.items()}


def _name_of(function: Any, otherwise: str) -> str:
    owner = getattr(function, "__self__", None)
    name = getattr(function, "__name__", "")
    if isinstance(owner, type):  # an autograd.Function's apply
        return f"{owner.__name__}.{name}"
    return name if name.isidentifier() else otherwise


def _check_again(fn: Any, reference: Any, options: Options) -> str:
    """Many faults show only to the checker, so a snippet ends by asking it about that one input."""
    values = {name: getattr(options, name) for name in _REPEATED}
    given = "".join(f", {n}={v!r}" for n, v in values.items() if v is not getattr(Options, n))
    functions = f"{_in_a_snippet(fn, 'fn')}, {_in_a_snippet(reference, 'reference')}"
    return f"ft.testing.check({functions}, {{inputs}}{given}, vary=())"


def _in_a_snippet(function: Any, otherwise: str) -> str:
    name = _name_of(function, otherwise)
    homes = {"torch": torch, "torch.nn.functional": F, "ft.reference": package_reference}
    found = (f"{path}.{name}" for path, home in homes.items() if vars(home).get(name) is function)
    is_an_op = (getattr(function, "__module__", None) or "").startswith("ffn_tutorial._ops")
    return next(found, f"ft.{name}" if is_an_op else name)
