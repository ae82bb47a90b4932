import importlib.util
import os

# Test processes share the cores, so idle threads must not spin. OpenMP reads this when torch is imported.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")

import hypothesis
import pytest
import torch

import inductor_decomps
from inductor_decomps.codegen import prefetch
from inductor_decomps.hooks import compatibility

THOROUGH = bool(os.environ.get("THOROUGH"))
hypothesis.settings.register_profile(
    "project",
    max_examples=150 if THOROUGH else 3,
    derandomize=not THOROUGH,
    deadline=None,
    database=None,
    phases=[hypothesis.Phase.generate],  # each step of shrinking would be a compile
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("project")
# Test processes already use every core, and a pool of compile workers takes seconds to start.
os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")

needs_triton = pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="needs Triton")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def pytest_collection_modifyitems(config, items):
    """Nearly every case compiles for seconds, so a test with many runs a share, and SHARE=n picks another."""
    if THOROUGH or config.option.keyword or os.environ.get("SHARE") == "all":
        return
    groups, dropped = {}, []
    for item in items:
        where = getattr(item, "callspec", None) and item.callspec.params.get("target")
        if where in ("cpp", "triton") and "sparse" not in item.nodeid:
            groups.setdefault((item.function, where), []).append(item)
    for (function, where), cases in groups.items():
        kept = -(-len(cases) // 4) if len(cases) > 2 else 1
        # The two targets take different cases.
        first = int(os.environ.get("SHARE", 0)) + (where == "triton") * max(len(cases) // kept // 2, 1)
        chosen = {(first + i * len(cases) // kept + i) % len(cases) for i in range(kept)}
        dropped += [case for i, case in enumerate(cases) if i not in chosen and not hasattr(function, "every_case")]
    config.hook.pytest_deselected(items=dropped)
    items[:] = [item for item in items if item not in dropped]


def every_case(test):
    test.every_case = True
    return test


@pytest.fixture(params=["cpp", pytest.param("triton", marks=needs_triton), pytest.param("cuda", marks=needs_gpu)])
def target(request):
    """Where a value test runs: as C++, in Triton's interpreter, or on a GPU."""
    return request.param


@pytest.fixture(autouse=True)
def _fresh_state(monkeypatch):
    monkeypatch.setattr(prefetch, "SMALLEST_FETCHED_BYTES", 0)  # so that small inputs compile what large ones do
    torch._dynamo.reset()
    compatibility._warned.clear()  # every fallback to stock must fail its own test
    torch.manual_seed(0)
    torch.set_num_threads(2)
    yield
    inductor_decomps.disable()


@pytest.fixture
def deterministic():
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)
