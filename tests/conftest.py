import gc
import importlib.util
import os
import uuid

# Test processes share the cores, so idle threads must not spin. OpenMP reads this when torch is imported.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")

import hypothesis
import pytest
import torch

import inductor_decomps
from inductor_decomps.codegen import schedules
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
# Each process would otherwise start three more, to try out the vector unit.
os.environ.setdefault("TORCHINDUCTOR_VEC_ISA_OK", "1")
gc.set_threshold(50_000)  # tracing makes so many objects that collecting takes a tenth of the time

needs_triton = pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="needs Triton")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


# A test is in the CI tier unless it has one of these marks. `full_on("triton")` moves only that target's case.
quick, full, full_on = pytest.mark.quick, pytest.mark.full, pytest.mark.full_on
# Between them, the tests with this mark reach every C++ header's vector code. They also run on other vector units.
on_each_vector_unit = pytest.mark.on_each_vector_unit
# `reaches(kind, ...)` fails a case unless it uses each of those schedules. With `on=`, that holds for one target.
reaches = pytest.mark.reaches.with_args


def pytest_addoption(parser):
    parser.addoption("--tier", choices=["quick", "ci", "full"], default="full" if THOROUGH else "ci")


def pytest_configure(config):
    if config.option.tier == "full":  # the interpreter accepts programs that Triton's compiler does not
        os.environ["ASSEMBLE"] = "1"


def _target(item):
    return getattr(item, "callspec", None) and item.callspec.params.get("target")


def _in_tier(item, tier):
    is_full = item.get_closest_marker("full") or any(_target(item) in m.args for m in item.iter_markers("full_on"))
    if tier == "quick":
        return item.get_closest_marker("quick") and not is_full
    return tier == "full" or not is_full or _target(item) == "cuda"


def claimed_schedules(item):
    marks = (mark for mark in item.iter_markers("reaches") if mark.kwargs.get("on", _target(item)) == _target(item))
    return {kind for mark in marks for kind in mark.args}


def pytest_collection_modifyitems(config, items):
    kept = [item for item in items if _in_tier(item, config.option.tier)]
    config.hook.pytest_deselected(items=[item for item in items if not _in_tier(item, config.option.tier)])
    items[:] = kept


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    with schedules.using() as used:
        result = yield
    assert claimed_schedules(item) <= {schedules.kind_of(schedule) for schedule in used}
    return result


@pytest.fixture(params=["cpp", pytest.param("triton", marks=needs_triton), pytest.param("cuda", marks=needs_gpu)])
def target(request):
    """Where a value test runs: as C++, in Triton's interpreter, or on a GPU."""
    return request.param


@pytest.fixture(autouse=True)
def _fresh_state():
    torch._dynamo.reset()
    compatibility._warned.clear()  # every fallback to stock must fail its own test
    torch.manual_seed(0)
    torch.set_num_threads(2)
    # No rule runs for a cached graph, so a test is served only its own. Built C++ is still shared.
    with torch.compiler.config.patch(cache_key_tag=uuid.uuid4().hex):
        yield
    inductor_decomps.disable()


@pytest.fixture
def ci_tier(request):
    """Every test of that tier."""
    if request.config.args != ["tests"] or request.config.option.keyword or request.config.option.tier == "quick":
        pytest.skip("needs the whole tier to be collected")
    return [item for item in request.session.items if _in_tier(item, "ci") and _target(item) != "cuda"]


@pytest.fixture
def deterministic():
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)
