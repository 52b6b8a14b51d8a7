name: test

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "0 5 * * 1" # new releases of the dependencies come without a push

permissions:
  contents: read

jobs:
  # Lint, types, the tests and a strict build of the manual, with requirements.txt.
  locked:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    strategy:
      matrix:
        python: ["3.11", "3.12"]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
          cache: pip
      - run: make test

  # The tests at both ends of what setup.py allows. The newest JAX needs Python 3.12, and
  # runs the numerical test of the GPU kernel, which the locked one skips.
  unlocked:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        include:
          - { python: "3.11", resolution: lowest-direct }
          - { python: "3.12", resolution: highest }
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: |
          pip install uv
          uv venv
          uv pip install --resolution=${{ matrix.resolution }} \
            --editable ".[dev,arf,emt,gcs,heic,hf,s3,serve,tensorboard,video]"
      - run: .venv/bin/pytest --quiet --numprocesses=2 --dist=worksteal

  # The GPU's programs, compiled with no card. The downloads are large, so it runs once a week.
  gpu:
    if: github.event_name == 'schedule'
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: make --keep-going check-gpu
