"""The benchmark's checks, results files and reports."""

import copy
import json
import re

import pytest
import torch
from lessons import ROOT

from ffn_tutorial._cli import main
from ffn_tutorial.bench import _command, _results, _tables
from ffn_tutorial.bench._agreement import check_agreement, disagreement
from ffn_tutorial.bench._contenders import OURS, Contest
from ffn_tutorial.bench._results import Row, Timing
from ffn_tutorial.bench._run import run_workload
from ffn_tutorial.bench._workloads import WORKLOADS, Workload

# A file as format version 1 writes it. Every later release must still read this.
VERSION_1 = {
    "format_version": 1,
    "hardware": [{"gpu": "Test GPU", "date": "2026-01-01", "versions": {"torch": "2.11.0"}}],
    "rows": [
        {
            "key": "softmax/causal",
            "title": "A <b>title</b>",
            "dtype": "bf16",
            "graph": True,
            "hardware": 0,
            "missing": {"Liger": "not installed"},
            "timings": {
                OURS: {"median_us": 100, "low_us": 98, "high_us": 102, "role": "ours"},
                "eager": {"median_us": 300, "low_us": 300, "high_us": 300, "peak_bytes": 2**21},
                "torch.compile": {"median_us": 120, "low_us": 120, "high_us": 120, "role": "peer"},
                "a copy": {"median_us": 90, "low_us": 90, "high_us": 90, "role": "limit"},
            },
        }
    ],
}


def test_a_results_file_is_reported_and_written_back_whole(tmp_path, capsys):
    path, folder = tmp_path / "old.json", tmp_path / "out"
    path.write_text(json.dumps(VERSION_1))
    assert main(["bench", "--load", str(path), "-o", str(folder)]) == 0
    output = capsys.readouterr().out
    for expected in (
        "100.0 ±2%",
        "1.200",
        "+11%",
        "Liger (not installed)",
        "300.0 (2)",
    ):
        assert expected in output
    assert "<b>" not in output
    assert _results.load(folder / "results.json") == _results.load(path)
    assert (folder / "ratios.png").read_bytes().startswith(b"\x89PNG")
    assert main(["bench", "--load", str(path), "-o", str(folder)]) == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"format_version": 99}', "Upgrade"),
        ("[1", "not a results file"),
        ("[]", "not a results file"),
    ],
)
def test_a_file_that_cannot_be_read(tmp_path, capsys, text, message):
    (tmp_path / "bad.json").write_text(text)
    assert main(["bench", "--load", str(tmp_path / "bad.json")]) == 1
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("part", "field", "value"),
    [
        *[("timing", "median_us", bad) for bad in (0, None, "1", -1, True, torch.nan, torch.inf)],
        ("timing", "low_us", []),
        ("timing", "high_us", None),
        ("timing", "role", "our"),
        ("timing", "peak_bytes", "many"),
        ("timing", "bytes_moved", -1),
        ("timing", "flops", torch.nan),
        ("row", "key", 7),
        ("row", "key", "sweep/softmax"),
        ("row", "title", None),
        ("row", "dtype", 16),
        ("row", "graph", "yes"),
        ("row", "hardware", -1),
        ("row", "missing", []),
        ("row", "timings", None),
        ("machine", "gpu", None),
        ("machine", "date", 2026),
        ("machine", "versions", "2.11"),
        ("file", "rows", {}),
        ("file", "format_version", "1"),
    ],
)
def test_a_bad_field_is_named_in_one_line(tmp_path, capsys, part, field, value):
    data = copy.deepcopy(VERSION_1)
    (row,), (machine,) = data["rows"], data["hardware"]
    parts = {"file": data, "machine": machine, "row": row, "timing": row["timings"][OURS]}
    parts[part][field] = value
    (tmp_path / "bad.json").write_text(json.dumps(data))
    assert main(["bench", "--load", str(tmp_path / "bad.json")]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "bad.json" in line and f"{field} must be" in line


def test_an_interrupted_run_keeps_the_old_results_and_its_own_rows(tmp_path, monkeypatch):
    def time_one_row(workload, quick):
        if workload.key != "vector_add":
            raise KeyboardInterrupt
        return _results.recorded()[workload.key]

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(_command, "choose_device", lambda: torch.device("cuda"))
    monkeypatch.setattr(_command, "run_workload", time_one_row)
    monkeypatch.setattr(_command, "WORKLOADS", {k: WORKLOADS[k] for k in ("vector_add", "rmsnorm")})
    (tmp_path / "results.json").write_text("last week's")
    assert main(["bench", "vector_add", "rmsnorm", "-o", str(tmp_path), "--force"]) == 130
    assert (tmp_path / "results.json").read_text() == "last week's"
    assert list(_results.load(tmp_path / "unfinished.json")) == ["vector_add"]
    assert main(["bench", "vector_add", "-o", str(tmp_path), "--force"]) == 0
    assert list(_results.load(tmp_path / "results.json")) == ["vector_add"]
    assert not (tmp_path / "unfinished.json").exists()


def test_an_unknown_op_lists_the_known_ones(capsys):
    assert main(["bench", "sofmax"]) == 1 and "softmax" in capsys.readouterr().err


@pytest.mark.interpreter
def test_with_no_gpu_it_shows_the_recorded_run(capsys):
    assert main(["bench", "rmsnorm"]) == 0
    output = capsys.readouterr().out
    assert "RECORDED" in output and "H100" in output and "Softmax" not in output


def test_every_recorded_row_is_still_a_workload():
    assert {key for key in _results.recorded() if not key.startswith("lesson/")} <= set(WORKLOADS)


def test_every_row_is_recorded_with_a_ratio():
    recorded = _results.recorded()
    assert all(recorded[key].ratio() for key in WORKLOADS.keys() & recorded.keys())
    if note := _tables.not_recorded(WORKLOADS, recorded):
        pytest.skip(note.strip())


def test_the_random_sweep_is_wide_and_was_not_fitted():
    def sizes(kind):
        titles = [w.title for key, w in WORKLOADS.items() if key.startswith(f"random/{kind}/")]
        return [tuple(map(int, re.findall(r"\d+", title))) for title in titles]

    assert len(sizes("aligned")) == len(sizes("ffn")) == 60
    M, N, K = zip(*sizes("aligned"), strict=True)
    assert min(M) == 1 and 4096 < max(M) <= 8192
    assert 256 <= min(N + K) < 300 and 30000 < max(N + K) <= 32768
    assert all(size % 8 == 0 for size in N + K) and all(
        n % 2 == k % 2 == 1 for _, n, k in sizes("odd")
    )
    fitted = json.loads((ROOT / "scripts/planner_times.json").read_text())["rows"]
    swept = {shape for kind in ("aligned", "odd", "fp32", "tf32") for shape in sizes(kind)}
    assert not swept & {tuple(product[:3]) for product, _ in fitted}


def test_the_random_sweeps_table_has_its_mean_and_its_worst_point():
    def row(number, ours):
        timings = {OURS: Timing(ours, ours, ours, role="ours"), "eager": Timing(8, 8, 8)}
        return Row(f"random/odd/{number}", f"shape {number}", "bf16", True, timings, hardware)

    hardware = _results.Hardware("Test GPU", "2026-01-01", {})
    *_, line = _tables.random_sweep([row(0, 4), row(1, 16), row(2, 8)]).splitlines()
    assert [cell.strip() for cell in line.split("|")[2:6]] == [
        "3",
        "1.00",
        "0.50",
        "0.50 at shape 1",
    ]


@pytest.mark.interpreter
def test_a_row_that_is_not_yet_recorded_is_listed(monkeypatch, capsys):
    monkeypatch.setitem(WORKLOADS, "rmsnorm/new", Workload("rmsnorm/new", "A new row", None))
    for op, listed in [("rmsnorm", True), ("rmsnorm/new", True), ("vector_add", False)]:
        assert main(["bench", op]) == 0
        assert ("`rmsnorm/new`" in capsys.readouterr().out) == listed


@pytest.mark.parametrize("wrong", [1.1, torch.nan])
def test_contenders_must_agree(wrong):
    with pytest.raises(ValueError, match="different results"):
        check_agreement({"right": lambda: torch.ones(9), "wrong": lambda: wrong * torch.ones(9)})


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_agreement_allows_a_few_roundings_and_more_with_depth(dtype, monkeypatch):
    monkeypatch.setattr("ffn_tutorial.bench._agreement._CHUNK", 1000)
    exact, noise = torch.randn(2, 50, 70)
    noise *= max(torch.finfo(dtype).eps, 2**-10)
    expected, near, far = ((exact + times * noise).to(dtype) for times in (0, 2, 4))
    assert disagreement(near, expected, dtype) < 1 < disagreement(far, expected, dtype)
    assert disagreement(far, expected, dtype, depth=4) < 1
    assert disagreement((near, far), (expected, expected), dtype) > 1
    assert disagreement(expected.T, expected, dtype) == torch.inf
    near[-1, -1] = torch.nan
    assert disagreement(near, expected, dtype) == disagreement(near, near, dtype) == torch.inf


@pytest.mark.gpu
def test_wrong_and_absent_peers_are_listed_and_not_timed():
    x = torch.randn(2**22, device="cuda")
    calls = {OURS: lambda: x + x, "eager": lambda: 2 * x, "wrong": lambda: 3 * x}
    calls["absent"] = lambda: __import__("a_library_that_is_not_installed")
    workload = Workload("test", "A test", lambda dtype: Contest(calls, {"a copy": x.clone}))
    row = run_workload(workload, quick=True)
    assert list(row.timings) == [OURS, "eager", "a copy"] and row.timings[OURS].peak_bytes == 2**24
    assert row.missing["absent"] == "not installed" and "the tolerance" in row.missing["wrong"]
    calls[OURS] = calls["wrong"]
    with pytest.raises(ArithmeticError):
        run_workload(workload, quick=True)


def test_integer_results_must_be_equal():
    pixels = torch.arange(9, dtype=torch.uint8)
    check_agreement({"one": pixels.clone, "another": pixels.clone})
    with pytest.raises(ValueError, match="different results"):
        check_agreement({"one": pixels.clone, "another": lambda: pixels.clamp(max=7)})
