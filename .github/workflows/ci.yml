name: CI
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: sudo apt-get update && sudo apt-get install -y g++-aarch64-linux-gnu qemu-user
      - run: .ci/run
  # The job above gets the newest torch. The files in tests/expected/ hold only for this one.
  generated-code:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install "torch==2.14.*" -e ".[test]"
      - run: pytest -n auto tests/test_generated_code.py
