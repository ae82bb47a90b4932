"""The project's benchmarks. Run `python -m perf --help`."""
