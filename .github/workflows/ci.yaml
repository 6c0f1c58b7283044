name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      # The control plane, Helm and Prometheus that the tests fetch.
      - uses: actions/cache@v4
        with:
          path: ~/.cache/restow-tests
          key: programs-${{ runner.arch }}-${{ hashFiles('tests/support/programs.py') }}
      # Ubuntu forbids the user namespaces that Chromium's sandbox needs.
      - run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: .ci/run
