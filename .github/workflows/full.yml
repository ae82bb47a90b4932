name: Full tier
on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:
permissions:
  contents: read
jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 180
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: sudo apt-get update && sudo apt-get install -y g++-aarch64-linux-gnu qemu-user
      - run: pip install -e ".[test,models]"
      - run: pytest -n auto --tier full
      # Other programs on each run.
      - run: python -m tests.programs --seeds $((GITHUB_RUN_NUMBER * 200)) $((GITHUB_RUN_NUMBER * 200 + 200))
