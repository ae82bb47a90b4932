"""The project's benchmarks. Run `python -m perf --help`."""

import harness  # noqa: F401 (it registers the backend)
