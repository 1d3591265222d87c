#!/usr/bin/env bash
# Run solution notebooks in an imitation of Colab: its versions, and each notebook alone in an empty
# folder. Once with Triton present, as on a GPU runtime, and once without, as on a CPU runtime.
#
# Usage: scripts/imitate_colab.sh VENV [NOTEBOOK...]    (needs python3.13; VENV is made if absent)
# TRITON=present or TRITON=absent runs only that half.
set -euo pipefail
root=$(realpath "$(dirname "$0")/..")
venv=$(realpath -m "$1")
shift
[ $# -gt 0 ] || set -- "$root"/solutions/*.ipynb
pip() { "$venv/bin/python" -m pip --quiet --disable-pip-version-check "$@"; }
versions() { "$venv/bin/python" -m pip freeze | grep -E '^(torch|numpy|triton|ipywidgets)=='; }

[ -d "$venv" ] || python3.13 -m venv "$venv"
pip install torch==2.11.0 triton==3.6.0 numpy==2.1.3 'pytest==8.4.*' ipywidgets==7.7.1 \
  matplotlib cloudpickle tqdm transformers ipykernel nbval
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
pip wheel --no-deps --wheel-dir "$scratch" "$root"
# As in the repository's conftest.py, which pytest finds above each folder: a card's HTML varies.
cat >"$scratch/conftest.py" <<'PYTHON'
def pytest_collectstart(collector):
    if hasattr(collector, "skip_compare"):
        collector.skip_compare += ("text/html",)
PYTHON

for triton in ${TRITON:-present absent}; do
  pip uninstall --yes ffn-tutorial 2>/dev/null
  [ $triton = present ] || pip uninstall --yes triton
  before=$(versions)
  for notebook in "$@"; do
    echo "==> $(basename "$notebook"), Triton $triton"
    folder=$(mktemp -d -p "$scratch")
    cp "$notebook" "$scratch"/*.whl "$folder"
    (cd "$folder" && "$venv/bin/python" -m pytest -q --confcutdir .. --nbval --nbval-current-env ./*.ipynb)
  done
  if comm -23 <(echo "$before") <(versions) | grep .; then
    echo "The first cell changed the packages above." >&2
    exit 1
  fi
  versions
done
