"""Runs the code of docs/segments.md, as it stands on the page."""

import pathlib
import re

import pytest
import torch
from torch.testing import assert_close

from inductor_decomps import SegmentPlan, decisions, segment_reduce
from perf.graph_models import Mace, SchNet, atoms_and_edges
from tests.conftest import full
from tests.programs.compare import compiling
from tests.scatter.support import checked_on

PAGE = (pathlib.Path(__file__).parents[2] / "docs" / "segments.md").read_text()
_, NAMES, FORCES = re.findall(r"(?s)```python\n(.*?)```", PAGE)
LINES = dict(re.findall(r"(?m)^\| `((?:scatter|segment|gather)_\w+\(\w+, ind.*?)` \| `(.*)` \|$", PAGE))
MODES = ["references", pytest.param("cpp", marks=full)]

INDEX, INDPTR, SEGMENTS = torch.tensor([3, 0, 3, 1, 3, 0, 1, 3, 1]), torch.tensor([0, 2, 2, 6, 9, 9]), 5


def by_definition(call, src, out):
    """What torch_scatter's call gives, one segment at a time."""
    index = torch.repeat_interleave(INDPTR.diff()) if "indptr" in call else INDEX
    kind = re.sub(r"^(scatter|segment)_|_(coo|csr)$", "", call.partition("(")[0])
    members = [(index == segment).nonzero()[:, 0] for segment in range(SEGMENTS)]
    each = lambda f, empty: torch.stack([f(at) if len(at) else torch.full(src.shape[1:], empty) for at in members])
    if kind == "gather":
        return torch.stack([out[segment] for segment in index])
    if "softmax" in kind:
        return torch.cat([getattr(src[at], kind)(0) for at in members])[torch.cat(members).argsort()]
    if kind in ("max", "min"):
        extreme = lambda at: getattr(src[at], kind)(0)
        return each(lambda at: extreme(at).values, 0.0), each(lambda at: at[extreme(at).indices], len(src))
    reduced = each(lambda at: getattr(src[at], "prod" if kind == "mul" else kind)(0), float(kind == "mul"))
    return reduced + out if "out=" in call else reduced


def test_the_table_is_read_whole():
    assert len(LINES) == PAGE.partition("| here |")[2].count("\n| `") == 20


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("call", LINES)
def test_each_line_stands_in_for_torch_scatter(call, mode):
    plans, *rest = NAMES.splitlines()
    names = {"torch": torch, "SegmentPlan": SegmentPlan, "segment_reduce": segment_reduce}
    names |= {"index": INDEX, "indptr": INDPTR, "n": SEGMENTS}
    exec("\n    ".join([f"{plans}\ndef line(src, out):", "out = out.clone()", *rest, f"return {LINES[call]}"]), names)
    src, out = torch.randn(len(INDEX), 8, requires_grad=True), torch.randn(SEGMENTS, 8)
    checked_on(mode, names["line"], src, out, reference=lambda src, out: by_definition(call, src, out), fires=None)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("make", [lambda: SchNet(16, 1), lambda: Mace(8)], ids=["schnet", "mace"])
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
