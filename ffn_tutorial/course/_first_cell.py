"""The code that opens every notebook. It runs before the package is installed, so it is text."""

import re

_INSTALLER = """\
# Run this cell first. It installs what is missing (on Colab, the course itself), and leaves an
# installed torch, Triton or NumPy as it is.
import glob, importlib.util, os, subprocess, sys

REPOSITORY = "{repository}"
missing = [name for name in ("torch", "triton", "matplotlib", "ipywidgets", "cloudpickle", "tqdm")
           if not importlib.util.find_spec(name) and (name != "triton" or sys.platform == "linux")]
if not getattr(importlib.util.find_spec("ffn_tutorial"), "origin", None):
    folders = [f for f in ["..", *glob.glob("*")] if os.path.isfile(f + "/ffn_tutorial/py.typed")]
    found = [os.path.abspath(f) for f in sorted(glob.glob("ffn_tutorial*.whl"))[-1:] + folders]
    if not found and not REPOSITORY:
        raise SystemExit("Upload the course's wheel (ffn_tutorial-*.whl) or its folder next to this "
                         "notebook (on Colab: the Files pane, on the left). Then run this cell again.")
    source = found[0] if found else "git+" + REPOSITORY
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--no-deps", source], check=True)
if missing:
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", *missing], check=True)
importlib.invalidate_caches()

"""

_ADDRESS = re.compile(
    r"(?P<base>(?:https?://[\w.-]+(?::\d+)?|file://)/[\w./~%+-]+?)/?(?:@(?P<ref>[\w./-]+))?"
)
_GITHUB = re.compile(r"https://github\.com/(?P<repo>[\w.-]+/[\w.-]+?)(?:\.git)?")


def check_repository(address: str) -> None:
    if address and not _ADDRESS.fullmatch(address):
        raise ValueError(
            "--repo must be a git address that starts with https:// or file://, with an optional "
            f"@branch and no password, got {address!r}"
        )


def installer(repository: str) -> str:
    return _INSTALLER.format(repository=repository)


def colab_badge(repository: str, path: str) -> str:
    """Markdown for an Open in Colab badge. Colab can only open notebooks that are on GitHub."""
    address = _ADDRESS.fullmatch(repository)
    github = _GITHUB.fullmatch(address["base"]) if address else None
    if address is None or github is None:
        return ""
    colab = "https://colab.research.google.com"
    target = f"{colab}/github/{github['repo']}/blob/{address['ref'] or 'main'}/{path}"
    return f"[![Open in Colab]({colab}/assets/colab-badge.svg)]({target})"
