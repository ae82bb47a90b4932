"""Real libraries, unmodified. Each test runs where its library is installed: pip install ".[models]"."""

import importlib

import pytest
import torch

from inductor_decomps import decisions
from inductor_decomps.hooks.inspecting.recording import recorded
from perf import models
from perf.measure import agrees, step_of
from tests.conftest import full

CASES = {
    "gcn": ("torch_geometric", lambda: models.graph_network("gcn", nodes=200), "sorted segment"),
    "gat": ("torch_geometric", lambda: models.graph_network("gat", nodes=200), "sorted segment"),
    "edge_index": (
        "torch_geometric",
        lambda: models.graph_network("sage", nodes=200, typed_index=True),
        "sorted segment",
    ),
    "transforms": ("torchvision", lambda: models.torchvision_transforms(48), "sampling"),
    "kornia": ("kornia", lambda: models.kornia_perspective(True, 40), "image gradient"),
    "monai": ("monai", lambda: models.registration("warp", True, 12), "grid gradient"),
    "deformable_detr": ("transformers", lambda: models.deformable_detr(False, 64), "weighted sum"),
}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[] if name in ("gcn", "transforms") else full) for name in CASES]
)
def test_results_match_and_nothing_is_declined(name):
    library, make, strategy = CASES[name]
    try:
        importlib.import_module(library)
    except (ImportError, AttributeError) as error:  # PyG needs torch.jit.script, which torch 2.16 has dropped
        pytest.skip(f"{library} does not import: {error}")
    case = make()
    with recorded(), decisions.collected() as made:
        got = step_of(torch.compile(case.function, backend="inductor_decomps"), case)()
    assert agrees(got, step_of(case.function, case)(), case.tolerance, case)
    assert any(strategy in decision.detail for decision in made)
    assert [str(decision) for decision in made if not decision.applied] == []
