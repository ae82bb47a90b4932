"""Every rewrite has a test in this folder, and a row in the docs."""

import importlib
import pathlib
import re

import pytest
import torch

from tests.conftest import full
from tests.rewrites.support import REWRITES

FOLDER = pathlib.Path(__file__).parent
# This one only leaves a mark that `snapshot_new_reads` reads, and tests/programs/test_writes.py covers both.
SHOWN = sorted(REWRITES.keys() - {"note_saved_tensors"})


def _tests():
    modules = [importlib.import_module(f"{__package__}.{path.stem}") for path in FOLDER.glob("test_*.py")]
    return {name: test for module in modules for name, test in vars(module).items() if name.startswith("test_")}


def test_every_rewrite_is_shown():
    assert {f"test_{name}" for name in SHOWN} - _tests().keys() == set()


def test_the_docs_list_every_rewrite_and_say_which_always_run():
    page = (FOLDER.parents[1] / "docs" / "rewrites.md").read_text()
    listed = {(name, bool(mark)) for name, mark in re.findall(r"(?m)^\| `(\w+)`( \(required\))?", page)}
    assert listed == {(name, rewrite.is_required) for name, rewrite in REWRITES.items()}


@full
@pytest.mark.parametrize("name", [name for name in SHOWN if not REWRITES[name].is_required])
def test_switching_a_rewrite_off_fails_its_test(name):
    with (
        torch._inductor.config.patch(disabled_passes=f"decomps_{name}"),
        pytest.raises(AssertionError, match="nothing"),
    ):
        _tests()[f"test_{name}"]()
