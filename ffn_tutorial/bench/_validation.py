"""What each field of a results file must hold. Anything else is a ValueError that names the field."""

import re
import reprlib
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple


class _Rule(NamedTuple):
    wanted: str
    holds: Callable[[Any], bool]


def _is_number(value: Any, least: float) -> bool:
    """NaN fails the comparison, and the bounds keep every ratio finite."""
    return type(value) in (int, float) and least <= value < 1e30


def _is_key(value: Any) -> bool:
    return isinstance(value, str) and (
        not value.startswith("sweep/") or bool(re.fullmatch(r"sweep/[^/]+/[^/]+/\d+", value))
    )


_TEXT = _Rule("text", lambda value: isinstance(value, str))
_LIST = _Rule("a list", lambda value: isinstance(value, list))
_OBJECT = _Rule("an object", lambda value: isinstance(value, dict))
_TEXTS = _Rule(
    "an object of texts",
    lambda value: _OBJECT.holds(value) and all(map(_TEXT.holds, value.values())),
)
_TIME = _Rule("a number above 0", lambda value: _is_number(value, 1e-30))
_AMOUNT = _Rule("null or a number, 0 or more", lambda value: value is None or _is_number(value, 0))

_MACHINE = {"gpu": _TEXT, "date": _TEXT, "versions": _TEXTS}
_ROW = {
    "key": _Rule("text, and in a sweep sweep/NAME/DTYPE/SIZE", _is_key),
    "title": _TEXT,
    "dtype": _TEXT,
    "graph": _Rule("true or false", lambda value: isinstance(value, bool)),
    "timings": _OBJECT,
    "missing": _TEXTS,
}
_TIMING = {
    "median_us": _TIME,
    "low_us": _TIME,
    "high_us": _TIME,
    "role": _Rule("ours, peer or limit", lambda value: value in ("ours", "peer", "limit")),
    "peak_bytes": _AMOUNT,
    "bytes_moved": _AMOUNT,
    "flops": _AMOUNT,
}


def _require(field: str, value: Any, rule: _Rule) -> None:
    if not rule.holds(value):
        raise ValueError(f"{field} must be {rule.wanted}, got {reprlib.repr(value)}")


def _require_fields(
    where: str, entry: Any, rules: Mapping[str, _Rule], optional: Collection[str] = ()
) -> None:
    _require(where, entry, _OBJECT)
    if unknown := entry.keys() - rules.keys():
        raise ValueError(f"{where} has an unknown field, {min(unknown)!r}")
    for name, rule in rules.items():
        if name in entry:
            _require(f"{where}.{name}", entry[name], rule)
        elif name not in optional:
            raise ValueError(f"{where}.{name} is missing")


def format_version(data: Any) -> int:
    _require("the top level", data, _OBJECT)
    whole = _Rule("a whole number above 0", lambda value: type(value) is int and value > 0)
    _require("format_version", data.get("format_version"), whole)
    return data["format_version"]


def validate(data: dict[str, Any]) -> None:
    for name in ("hardware", "rows"):
        _require(name, data.get(name), _LIST)
    for number, machine in enumerate(data["hardware"]):
        _require_fields(f"hardware[{number}]", machine, _MACHINE)
    places = range(len(data["hardware"]))
    index = _Rule("an index into hardware", lambda value: type(value) is int and value in places)
    for number, row in enumerate(data["rows"]):
        _require_fields(f"rows[{number}]", row, _ROW | {"hardware": index}, optional=["missing"])
        for name, timing in row["timings"].items():
            optional = ["role", "peak_bytes", "bytes_moved", "flops"]
            _require_fields(f"rows[{number}].timings[{name!r}]", timing, _TIMING, optional)
