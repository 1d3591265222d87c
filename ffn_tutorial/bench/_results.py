"""Benchmark results, and their JSON form."""

import dataclasses
import datetime
import functools
import importlib.metadata
import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import torch

from .._hooks.imitation import IMITATED
from .._machine.output import write_output
from ._validation import format_version, validate

FORMAT_VERSION = 1
RECORDED = Path(__file__).with_name("recorded.json")


@dataclass
class Timing:
    median_us: float
    low_us: float  # the fastest round's median
    high_us: float  # the slowest round's
    role: str = "peer"  # "ours", "peer", or "limit": different work that bounds the time
    peak_bytes: int | None = None  # beyond the inputs
    bytes_moved: float | None = None
    flops: float | None = None


@dataclass(frozen=True)
class Hardware:
    gpu: str
    date: str
    versions: dict[str, str]

    @property
    def is_imitated(self) -> bool:
        return IMITATED in self.gpu

    @classmethod
    def here(cls) -> "Hardware":
        versions = {"torch": str(torch.__version__)}
        for package in ("triton", "liger-kernel", "flashinfer-python", "transformers"):
            if found := next(iter(importlib.metadata.distributions(name=package)), None):
                versions[package] = found.version
        return cls(torch.cuda.get_device_name(), datetime.date.today().isoformat(), versions)


@dataclass
class Row:
    """Contenders that were timed together, in one process, on the same work."""

    key: str
    title: str
    dtype: str
    graph: bool  # whether each call was a CUDA graph's replay
    timings: dict[str, Timing]
    hardware: Hardware = field(default_factory=Hardware.here)
    missing: dict[str, str] = field(default_factory=dict)  # why a peer was not timed

    def fastest(self, role: str, prefix: str = "") -> tuple[str, Timing] | None:
        found = [(n, t) for n, t in self.timings.items() if t.role == role and n.startswith(prefix)]
        return min(found, key=lambda pair: pair[1].median_us, default=None)

    def ratio(self, prefix: str = "") -> float | None:
        """The fastest peer's time over ours: above 1, we are faster."""
        ours, peer = self.fastest("ours"), self.fastest("peer", prefix)
        return peer[1].median_us / ours[1].median_us if ours and peer else None


def save(rows: Iterable[Row], path: Path, overwrite: bool = False) -> None:
    """One row a line, each machine listed once."""
    machines: list[Hardware] = []
    lines = []
    for row in rows:
        if row.hardware not in machines:
            machines.append(row.hardware)
        entry = dataclasses.asdict(row) | {"hardware": machines.index(row.hardware)}
        entry["timings"] = {
            name: {k: v for k, v in vars(timing).items() if v is not None}
            for name, timing in row.timings.items()
        }
        lines.append(json.dumps(entry, ensure_ascii=False))
    hardware = json.dumps([dataclasses.asdict(machine) for machine in machines])
    body = ",\n".join(lines)
    head = f'"format_version": {FORMAT_VERSION},\n"hardware": {hardware}'
    write_output(path, f'{{{head},\n"rows": [\n{body}\n]}}\n', overwrite)


def load(path: Path) -> dict[str, Row]:
    try:
        data = json.loads(path.read_bytes())
        if (version := format_version(data)) == FORMAT_VERSION:
            validate(data)
    except (ValueError, RecursionError) as error:
        raise ValueError(
            f"{path} is not a results file from `ffn-tutorial bench`: {error}"
        ) from None
    if version != FORMAT_VERSION:
        raise ValueError(
            f"{path} has format_version {version}, and this release reads version "
            f"{FORMAT_VERSION}. Upgrade ffn_tutorial."
        )
    machines = [Hardware(**machine) for machine in data["hardware"]]
    rows = {}
    for entry in data["rows"]:
        timings = {name: Timing(**timing) for name, timing in entry["timings"].items()}
        parsed = {"timings": timings, "hardware": machines[entry["hardware"]]}
        rows[entry["key"]] = Row(**entry | parsed)
    return rows


@functools.cache
def recorded() -> dict[str, Row]:
    """The run that ships with the package."""
    return load(RECORDED)
