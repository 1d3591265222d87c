"""What was written or stored against a release keeps working.

Each folder of `released/` was made by `released/snapshot.py`, with that release. Never edit one.
"""

import csv
import functools
import json
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
import torch
from nbclient import NotebookClient
from released.snapshot import parameters

import ffn_tutorial as ft

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("released/*/names.json"))
NOTEBOOKS = [path for release in RELEASES for path in sorted(release.glob("solved/*.ipynb"))]
every_release = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)


def promised(release, section):
    names = json.loads((release / "names.json").read_text())[section]
    assert names
    return names


def run(*arguments, **options):
    command = [sys.executable, "-m", "ffn_tutorial", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=True, **options).stdout


def assert_takes_the_same_calls(name, value, old):
    """Old parameters keep their place, kind and default, and a new one is optional."""
    new = parameters(value)
    by_position = [parameter for parameter in old if parameter[1] != "KEYWORD_ONLY"]
    assert new[: len(by_position)] == by_position, name
    assert all(parameter in new for parameter in old), name
    for _, kind, default in (parameter for parameter in new if parameter not in old):
        assert default is not None or kind.startswith("VAR_"), name


def test_there_is_a_release():
    assert "f704b33" in [release.name for release in RELEASES] and len(NOTEBOOKS) >= 12


@every_release
def test_documented_names(release):
    for name, old in promised(release, "documented").items():
        assert_takes_the_same_calls(name, functools.reduce(getattr, name.split("."), ft), old)


@every_release
def test_names_that_lessons_import(release):
    for name, old in promised(release, "imported").items():
        assert_takes_the_same_calls(name, pkgutil.resolve_name(name), old)
        module, attribute = name.split(":")
        exec(f"from {module} import {attribute}", {})


@every_release
def test_custom_ops(release):
    assert ft.ffn  # looking up an op registers them all
    for name, schema in promised(release, "custom_ops").items():
        assert str(getattr(torch.ops.ffn_tutorial, name).default._schema) == schema


@every_release
def test_commands_and_flags(release):
    for command, flags in promised(release, "flags").items():
        assert set(flags) <= set(re.findall(r" (--?[a-z]+)", run(command, "--help"))), command


@every_release
def test_diagrams(release):
    for name in promised(release, "diagrams"):
        ft.course.pictures.diagram(name)
    with pytest.raises(ValueError, match="no diagram"):
        ft.course.pictures.diagram("one that was never drawn")


@every_release
def test_measurement_keys(release, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda *_: (8, 0))  # so, recorded
    for key in promised(release, "measurements"):
        assert ft.course.measure(key, dict, title=key, needs_hopper=True).microseconds, key


@every_release
def test_benchmark_results(release, tmp_path):
    run("bench", "--load", release / "results.json", "-o", tmp_path)
    old, new = (json.loads((f / "results.json").read_text()) for f in (release, tmp_path))
    assert (new["hardware"], new["rows"]) == (old["hardware"], old["rows"])


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: f"{path.parts[-3]}-{path.stem}")
def test_a_solved_notebook_gets_the_same_grades(path, tmp_path):
    release, name = path.parents[1], f"solved/{path.name}"
    run("grade", name, "-o", tmp_path / "grades.csv", "--timeout", 120, cwd=release)
    old, new = (
        list(csv.reader((folder / "grades.csv").read_text(encoding="utf-8").splitlines()))
        for folder in (release, tmp_path)
    )
    assert new == [old[0], *(row for row in old if row[0] == name)]
    assert {row[2] for row in new[1:]} == {"passed"}


@every_release
def test_a_solved_notebook_runs_to_the_same_verdicts(release, tmp_path):
    def verdicts(notebook):
        text = "".join(out.get("text", "") for cell in notebook.cells for out in cell.outputs)
        return re.findall(r"^(?:PASSED|FAILED) \w+", text, re.M)

    notebook = nbformat.read(release / "solved" / "05_rmsnorm.ipynb", as_version=4)
    before = verdicts(notebook)
    NotebookClient(notebook, timeout=900, startup_timeout=300).execute(cwd=str(tmp_path))
    assert before and verdicts(notebook) == before


@every_release
def test_modules_and_their_state_dicts(release, device):
    stored = torch.load(release / "modules.pt", map_location=device, weights_only=False)
    block, norm = ft.nn.GatedFFN(8, 12, activation="gelu"), ft.nn.RMSNorm(8)
    block.load_state_dict(stored["state"])
    norm.load_state_dict({"weight": stored["state"]["norm.weight"]})
    assert list(block.state_dict()) == list(stored["state"])
    torch.testing.assert_close(block.to(device)(stored["x"]), stored["out"])
    torch.testing.assert_close(stored["module"](stored["x"]), stored["out"])
    torch.testing.assert_close(norm.to(device)(stored["x"]), stored["norm_out"])


@every_release
@pytest.mark.filterwarnings("error:.*unfused")
def test_a_pickled_patched_model(release, device):
    pytest.importorskip("transformers", reason="needs transformers")
    stored = torch.load(release / "patched_logits.pt", map_location=device)
    model = torch.load(release / "patched.pt", map_location=device, weights_only=False)
    assert "already patched" in ft.patch(model).reason
    # transformers does not keep its own attention's private attributes from release to release.
    for layer in model.model.layers:
        fresh = type(layer.self_attn)(model.config, 0).to(device)
        fresh.load_state_dict(layer.self_attn.state_dict())
        layer.self_attn = fresh
    logits = model(stored["ids"], use_cache=False).logits
    torch.testing.assert_close(logits, stored["logits"], rtol=1e-4, atol=1e-4)
