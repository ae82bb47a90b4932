"""Each guide's example runs small, compares itself with eager, and uses its rule."""

import pathlib
import runpy
import sys

import pytest

from inductor_decomps import decisions
from inductor_decomps.hooks.inspecting.recording import recorded
from tests.conftest import full

EXAMPLES = pathlib.Path(__file__).parents[1] / "examples"
RULES = {"segmentation": "resize", "registration": "warp resize", "graphs": "scatter", "serving": "resize"}
RULES |= {"scans": "resize window", "augmentation": "warp resize", "detection": "warp resize"}


@pytest.mark.parametrize(
    "name",
    [pytest.param(file.stem, marks=[] if file.stem == "scans" else full) for file in sorted(EXAMPLES.glob("*.py"))],
)
def test_an_example(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [name, "40", "0"])
    with recorded(), decisions.collected() as made:
        runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    assert {decision.rule for decision in made if decision.applied} >= {*RULES[name].split()}
    assert name == "detection" or all(decision.applied for decision in made)
