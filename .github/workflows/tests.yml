name: tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  everything:
    runs-on: ubuntu-latest
    container: debian:stable
    steps:
      - run: apt-get update -qq && apt-get install -qq git python3-venv
      - uses: actions/checkout@v5
      - run: .ci/run

  systems:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
        python: ["3.11", "3.14"]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - run: pip install ".[test]"
      - name: Run the tests, but for those that need a browser or a large model
        shell: bash
        run: env -u CI pytest -n 2
