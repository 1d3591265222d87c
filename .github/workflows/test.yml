name: test

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  cpu:
    name: CPU, Triton ${{ matrix.triton }}
    runs-on: ubuntu-latest
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        triton: ["3.6", newest]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - if: matrix.triton == '3.6'
        run: make env EXTRA=dev && .venv/bin/pip install 'triton==3.6.*'
      - run: .ci/run

  # Runs once the repository variable GPU_RUNNER holds the label of a runner with a GPU.
  # Never for a pull request, whose code a stranger may have written.
  gpu:
    if: vars.GPU_RUNNER != '' && github.event_name != 'pull_request'
    runs-on: ${{ vars.GPU_RUNNER }}
    timeout-minutes: 45
    env:
      FFN_TUTORIAL_REQUIRE_GPU: "1"
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: make test
