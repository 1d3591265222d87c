"""The code that opens every notebook. It runs before the package is installed, so it is text."""

import re

_INSTALLER = """\
# It installs what is missing (on Colab, the course itself), or a newer course that lies
# beside this notebook. It leaves an installed torch, Triton or NumPy as it is.
import glob, importlib.util, os, pathlib, re, subprocess, sys
from packaging.version import Version

def version_in(file):
    return Version(re.search('__version__ = "(.+)"', pathlib.Path(file).read_text("utf-8"))[1])

def pip_install(*what):
    try:
        subprocess.run([sys.executable, "-m", "pip", "install", "-q", *what], check=True)
    except KeyboardInterrupt as stop:  # IPython shows this in the traceback's place
        stop._render_traceback_ = lambda: ["Stopped. Restart the kernel, then run this cell again."]
        raise
    importlib.invalidate_caches()

REPOSITORY = "{repository}"
found = [(version_in(f + "/ffn_tutorial/__init__.py"), f) for f in ["..", *glob.glob("*")]
         if os.path.isfile(f + "/ffn_tutorial/py.typed")]
found += [(Version(f.split("-")[1]), f) for f in glob.glob("ffn_tutorial-[0-9]*-*.whl")]
ours = getattr(importlib.util.find_spec("ffn_tutorial"), "origin", None)
editable = ours and not ours.endswith("-packages/ffn_tutorial/__init__.py")
if found and not editable and (not ours or version_in(ours) < max(found)[0]):
    pip_install("--no-deps", os.path.abspath(max(found)[1]))
elif not ours and REPOSITORY:
    pip_install("--no-deps", "git+" + REPOSITORY)
elif not ours:
    raise SystemExit("Upload the course's wheel (ffn_tutorial-*.whl) or its folder next to this "
                     "notebook (on Colab: the Files pane, on the left). Then run this cell again.")
loaded = getattr(sys.modules.get("ffn_tutorial"), "__version__", None)
if loaded and Version(loaded) < version_in(ours):
    raise SystemExit("The course was upgraded. Restart the kernel, then run this cell again.")
if missing := [name for name in ("torch", "triton", "matplotlib", "ipywidgets", "cloudpickle", "tqdm")
               if not importlib.util.find_spec(name) and (name != "triton" or sys.platform == "linux")]:
    pip_install(*missing)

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
