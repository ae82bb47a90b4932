"""Runs the code of docs/segments.md, as it stands on the page."""

import pathlib
import re

import pytest
import torch
from torch.testing import assert_close

from inductor_decomps import decisions
from perf.graph_models import Mace, SchNet, atoms_and_edges
from tests.conftest import full
from tests.programs.compare import compiling

PAGE = (pathlib.Path(__file__).parents[2] / "docs" / "segments.md").read_text()
*_, FORCES = re.findall(r"(?s)```python\n(.*?)```", PAGE)
MODES = ["references", pytest.param("cpp", marks=full)]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    "make", [lambda: SchNet(16, 1), pytest.param(lambda: Mace(8), marks=full)], ids=["schnet", "mace"]
)
def test_training_on_forces_gives_eagers_gradients_and_compiles_once(make, mode):
    names, model = {"torch": torch}, make().double()
    exec(FORCES, names)
    compiled = names["with_forces"](model)

    def in_eager(positions, *others):
        energies = model(positions := positions.clone().requires_grad_(), *others)
        return energies, -torch.autograd.grad(energies.sum(), positions, create_graph=True)[0]

    def gradients(energies, forces):
        return torch.autograd.grad(energies.square().sum() + forces.square().sum(), list(model.parameters()))

    with compiling(mode), decisions.collected() as made, torch._dynamo.config.patch(error_on_recompile=True):
        for sizes in ((3, 7, 5), (2, 13, 4)):
            positions, *others = atoms_and_edges(*sizes)
            assert_close(
                gradients(*compiled(positions.double(), *others)), gradients(*in_eager(positions.double(), *others))
            )
    assert any("sorted segment sum" in decision.detail for decision in made)
