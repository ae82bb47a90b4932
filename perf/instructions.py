"""The cost of a call on a tiny input in instructions, which a busy machine does not disturb."""

import os
import pathlib
import re
import subprocess
import sys
import tempfile

import torch

from .case import CASES

CALLS = 200


def _versions() -> list[tuple[str, str]]:
    return [
        (name, backend) for name in CASES if name.startswith("tiny/") for backend in ("inductor", "inductor_decomps")
    ]


def run_calls(counted: bool) -> None:
    torch.set_num_threads(1)
    calls = []
    for name, backend in _versions():
        case = CASES[name]()
        calls.append((torch.compile(case.function, backend=backend, dynamic=False), case.args))
        calls[-1][0](*case.args)
    if counted:
        subprocess.run(["callgrind_control", "--instr=on", str(os.getpid())], check=True, capture_output=True)
        for function, args in calls:
            torch._C._valgrind_toggle()
            for _ in range(CALLS):
                function(*args)
            torch._C._valgrind_toggle_and_dump_stats()


def count() -> dict[tuple[str, str], int]:
    """Instructions for each call, by case and backend. valgrind has no AVX-512, so this needs a CPU without it."""
    run = lambda counted: [
        sys.executable,
        "-c",
        f"import perf.__main__, perf.instructions as i; i.run_calls({counted})",
    ]
    environment = os.environ | {"TORCHINDUCTOR_COMPILE_THREADS": "1"}
    subprocess.run(run(False), check=True, env=environment)  # fills the caches at full speed
    with tempfile.TemporaryDirectory() as folder:
        options = [
            "--tool=callgrind",
            "--instr-atstart=no",
            "--collect-atstart=no",
            f"--callgrind-out-file={folder}/out",
        ]
        subprocess.run(["valgrind", "-q", *options, *run(True)], check=True, env=environment)
        dumps = [pathlib.Path(f"{folder}/out.{n + 1}").read_text() for n in range(len(_versions()))]
    return {version: int(re.findall(r"totals: (\d+)", dump)[0]) // CALLS for version, dump in zip(_versions(), dumps)}
