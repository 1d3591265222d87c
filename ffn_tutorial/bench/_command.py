"""`ffn-tutorial bench`."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import torch
from tqdm import tqdm

from .._display.style import style, to_png
from .._machine.environment import choose_device, print_notes_on
from .._machine.output import check_output, write_output
from .._machine.turing import enable_turing_tensor_cores, is_turing
from . import _plots, _results, _tables
from ._results import Row
from ._run import run_workload
from ._workloads import SWEEPS, WORKLOADS

_HEADLINE = (
    "softmax/mask", "softmax/causal", "ffn/2048x8192/1", "ffn/2048x8192/4096", "ffn/4096x14336/4096",
    "backward/ffn", "rmsnorm", "matmul/4096", "matmul/bias_gelu",
)  # fmt: skip
_UNFINISHED = "unfinished.json"  # the rows that an interrupted run had timed
_FILES = ("results.json", "results.md", "ratios.png", "headline.png", "sweep.png")


def _is_chosen(key: str, ops: Sequence[str]) -> bool:
    return any(f"{key}/".startswith(f"{op.rstrip('/')}/") for op in ops)


def _draw(rows: list[Row]) -> dict[str, bytes]:
    main = [row for row in rows if not row.key.startswith((*SWEEPS, "lesson/")) and row.ratio()]
    headline = [row for key in _HEADLINE for row in main if row.key == key]
    plots = {}
    with style():
        for name, chosen in (("ratios.png", main), ("headline.png", headline)):
            if chosen:
                plots[name] = to_png(_plots.draw_ratios(chosen))
        if series := _tables.sweep_series(rows):
            plots["sweep.png"] = to_png(_plots.draw_sweep(series, rows[0].hardware.gpu))
    return plots


def _write(rows: list[Row], folder: Path, overwrite: bool) -> None:
    plots = _draw(rows)  # the slow part comes before the first file is replaced
    _results.save(rows, folder / "results.json", overwrite)
    write_output(folder / "results.md", _tables.report(rows), overwrite)
    for name, png in plots.items():
        write_output(folder / name, png, overwrite)


def _time_all(keys: Iterable[str], quick: bool, folder: Path | None) -> tuple[list[Row], bool]:
    """The rows, and whether none went wrong."""
    rows: list[Row] = []
    failed = False
    for key in (progress := tqdm(keys, unit="row", disable=None)):
        progress.set_description(key)
        try:
            rows.append(run_workload(WORKLOADS[key], quick))
        except torch.OutOfMemoryError:
            progress.write(f"{key}: not timed, because it does not fit in this GPU's memory")
        except ModuleNotFoundError as error:
            progress.write(f"{key}: not timed, because {error.name} is not installed")
        except Exception as error:  # the rows after it can still be timed
            progress.write(f"{key}: FAILED, {type(error).__name__}: {error}")
            failed = True
        if folder:
            _results.save(rows, folder / _UNFINISHED, overwrite=True)
    return rows, not failed


def bench(
    ops: Sequence[str], folder: Path | None, load: Sequence[Path], quick: bool, overwrite: bool
) -> bool:
    for op in ops:
        if not any(_is_chosen(key, [op]) for key in WORKLOADS):
            known = ", ".join(dict.fromkeys(key.split("/")[0] for key in WORKLOADS))
            raise ValueError(f"there is no benchmark called {op!r}. Choose from: {known}")
    timing = not load and torch.cuda.is_available() and choose_device().type == "cuda"
    if folder:
        for name in (*_FILES, _UNFINISHED) if timing else _FILES:
            check_output(folder / name, overwrite)

    sound, waiting = True, ""
    if not timing:
        if not load:
            print_notes_on(torch.device("cpu"))
            print("No GPU is in use here, so nothing was timed. This is the RECORDED run.\n")
        stored = {
            key: row
            for path in load or [_results.RECORDED]
            for key, row in _results.load(path).items()
        }
        place = {key: number for number, key in enumerate(WORKLOADS)}
        keys = sorted(stored, key=lambda key: (place.get(key, len(place)), key))
        rows = [stored[key] for key in keys if not ops or _is_chosen(key, ops)]
        if not load:
            asked = [key for key in WORKLOADS if not ops or _is_chosen(key, ops)]
            waiting = _tables.not_recorded(asked, stored)
    else:
        if is_turing():
            enable_turing_tensor_cores()
        chosen = [k for k in WORKLOADS if (_is_chosen(k, ops) if ops else not k.startswith(SWEEPS))]
        rows, sound = _time_all(chosen, quick, folder)
    print(_tables.report(rows) + waiting)
    print("A ratio is the fastest peer's time over ours. ± is half the range of the rounds.")
    if folder:
        _write(rows, folder, overwrite)
        if timing:
            (folder / _UNFINISHED).unlink(missing_ok=True)
        print(f"Wrote JSON, tables and plots to {folder}")
    return sound
