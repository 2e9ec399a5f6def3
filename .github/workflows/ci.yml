name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    strategy:
      matrix:
        include:
          - { python: "3.11", torch: torch==2.13.0, target: test test-medium }
          - { python: "3.11", torch: torch==2.13.0, target: test-long }
          - { python: "3.12", torch: torch, target: test }
          - { python: "3.13", torch: torch, target: test }
          - { python: "3.14", torch: torch, target: test }
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: .ci/run ${{ matrix.target }}
        env:
          TORCH: ${{ matrix.torch }}
