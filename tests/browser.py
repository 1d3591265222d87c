"""JupyterLab in a real browser. A test file imports these fixtures, and `pytestmark`."""

import contextlib
import json
import os
import secrets
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
from lessons import ROOT

sync_api = pytest.importorskip("playwright.sync_api", reason="needs playwright")
pytest.importorskip("jupyterlab", reason="needs JupyterLab")

BROWSER = next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)
pytestmark = pytest.mark.skipif(
    not (BROWSER and shutil.which("make")), reason="needs chromium and make"
)

PATIENCE = 240  # seconds, for a busy machine
SETTINGS = {
    # Keep every cell in the page, and not only those in view.
    "notebook-extension/tracker": {"windowingMode": "none"},
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
}


@contextlib.contextmanager
def serving(tmp_path, dark=False):
    """JupyterLab on loopback, serving tmp_path. Yields a function from a file name to its URL.

    It is started as `make lab` starts it.
    """
    folders = {
        name: tmp_path / f".{name.lower()}"
        for name in (
            "JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR",
            "JUPYTERLAB_SETTINGS_DIR", "JUPYTERLAB_WORKSPACES_DIR", "IPYTHONDIR",
        )
    }  # fmt: skip
    theme = {"apputils-extension/themes": {"theme": f"JupyterLab {'Dark' if dark else 'Light'}"}}
    for plugin, values in (SETTINGS | theme).items():
        path = folders["JUPYTERLAB_SETTINGS_DIR"] / "@jupyterlab" / f"{plugin}.jupyterlab-settings"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(values))
    token, log = secrets.token_hex(16), tmp_path / ".log"
    environment = os.environ | {name: str(folder) for name, folder in folders.items()}
    environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{environment['PATH']}"
    environment["JUPYTER_TOKEN"] = token
    environment.pop("FFN_TUTORIAL_REQUIRE_PASS", None)
    options = [
        "--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0",
        f"--ServerApp.root_dir={tmp_path}", "--LabApp.extension_manager=readonly",
    ]  # fmt: skip
    make = ["make", "--dry-run", "lab", f"PYTHON={sys.executable}", f"ARGS={shlex.join(options)}"]
    script = subprocess.run(make, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    (command,) = (
        line for line in script.replace("\\\n", "").splitlines() if "-m jupyterlab" in line
    )
    with log.open("w") as file:
        server = subprocess.Popen(shlex.split(command), env=environment, stdout=file, stderr=file)
    try:
        deadline = time.monotonic() + PATIENCE
        while "is running at" not in log.read_text():
            assert server.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.2)
        (info,) = folders["JUPYTER_RUNTIME_DIR"].glob("jpserver-*.json")
        port = json.loads(info.read_text())["port"]
        yield lambda name: f"http://127.0.0.1:{port}/lab/tree/{name}?token={token}"
    finally:
        server.terminate()
        server.wait(PATIENCE)


@pytest.fixture
def lab(tmp_path):
    with serving(tmp_path) as address:
        yield address


@pytest.fixture
def page():
    with sync_api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=BROWSER)
        page = browser.new_page(viewport={"width": 1400, "height": 1000})
        page.set_default_timeout(1000 * PATIENCE)
        yield page
        browser.close()


def save(page, file):
    before = file.stat().st_mtime_ns
    page.get_by_role("menuitem", name="File", exact=True).click()
    page.locator(".lm-Menu").get_by_text("Save Notebook", exact=True).click()
    page.get_by_text("Saving completed").wait_for()
    assert file.stat().st_mtime_ns > before


def run_all_cells(page):
    page.get_by_text("| Idle").wait_for()
    page.get_by_role("menuitem", name="Run", exact=True).click()
    page.locator(".lm-Menu").get_by_text("Run All Cells", exact=True).click()
    last_prompt = page.locator(".jp-CodeCell .jp-InputPrompt").last
    page.wait_for_function(
        "prompt => /\\d/.test(prompt.textContent) || "
        "document.querySelector('.jp-OutputArea-output .ansi-red-fg')",  # done, or a traceback
        arg=last_prompt.element_handle(),
    )
