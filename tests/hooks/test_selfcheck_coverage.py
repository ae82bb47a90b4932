"""The families' checks reach every Triton kernel and schedule. Those are found here, so a new one needs its check."""

import ast
import collections
import dataclasses
import pathlib
import pickle
from unittest import mock

import jinja2.meta
import pytest
import torch
from torch._inductor import lowering
from torch._inductor.virtualized import V

import inductor_decomps
from harness.fake_cuda import lowered
from inductor_decomps.codegen import launches, schedules
from inductor_decomps.codegen.kernel import templates
from inductor_decomps.codegen.padding import Pad
from inductor_decomps.codegen.primitives import PRIMITIVES
from inductor_decomps.codegen.triton import TritonKernel
from inductor_decomps.compiler import overlay_of
from inductor_decomps.hooks.inspecting import emulation, interpreter
from inductor_decomps.inspection.cli import all_checks
from inductor_decomps.resize.cuda.schedule import Strips
from inductor_decomps.scatter import ops as scatter
from inductor_decomps.scatter.cuda.schedule import RadixSort
from inductor_decomps.scatter.strategy import Strategy
from inductor_decomps.selfcheck import running
from inductor_decomps.warp.cuda.schedule import PointThreads
from inductor_decomps.window import ops as window
from tests.conftest import full, needs_triton

pytestmark = needs_triton
PACKAGE, CHECKS = pathlib.Path(inductor_decomps.__file__).parent, all_checks()
each_check = pytest.mark.parametrize("check", CHECKS, ids=[check.name for check in CHECKS])

# No graph for Triton has these. Whatever is not listed here, nor in a `cpu` folder, needs a check.
ONLY_IN_CPP = {
    *(scatter.SortPayloads, scatter.StreamReduce, scatter.AddRows, scatter.StoredAcrossEdges),
    *(scatter.Transposed, scatter.EdgeSums, Strategy.STREAMED, Strategy.ADD_ROWS),
    *(Pad, window.Unfold, window.MaxPool, window.ScannedMaxPool, window.Unpool, window.AdaptiveMaxPool),
}


@dataclasses.dataclass
class Seen:
    """In one run of a check. A template or a schedule comes with the primitive whose lowering asked for it."""

    outcome: running.Outcome = None
    primitives: set = dataclasses.field(default_factory=set)
    templates: set = dataclasses.field(default_factory=set)
    schedules: list = dataclasses.field(default_factory=list)
    functions: set = dataclasses.field(default_factory=set)  # the files and names of those that the interpreter ran

    def append(self, schedule):
        """As a watcher of schedules. A scatter's strategy is chosen before any lowering."""
        node = getattr(V.graph, "current_node", None)
        self.schedules.append((node and PRIMITIVES[node.target], schedule))


def watch(check):
    seen, source, interpret = Seen(), TritonKernel.source, interpreter.interpret
    by_name = {op.__name__.partition(".")[0]: kind for op, kind in PRIMITIVES.items()}

    def marked_source(kernel, template, arguments):
        """The mark lets the interpreter tell where a kernel came from."""
        rendered = source(kernel, template, arguments)
        primitive = V.graph.name_to_buffer[kernel.output_node.get_name()].primitive
        rendered._code += f"\n    # from {primitive} {template}\n    pass\n"
        return rendered

    def noted_run(function, grid, *args, **constants):
        assert 0 not in grid
        interpret(function, grid, *args, **constants)
        seen.functions.add((function.fn.__code__.co_filename, function.fn.__name__))
        for line in function.src.splitlines():
            if line.startswith("    # from "):
                *_, primitive, template = line.split()
                seen.templates.add((by_name[primitive], template))

    def watched_overlay(names):
        def note_primitives(graph):
            seen.primitives.update(PRIMITIVES[node.target] for node in graph.nodes if node.target in PRIMITIVES)

        overlay = overlay_of(names)
        return dataclasses.replace(overlay, post_grad_passes=[*overlay.post_grad_passes, note_primitives])

    with (
        mock.patch.object(TritonKernel, "source", marked_source),
        mock.patch.object(emulation, "interpret", noted_run),
        mock.patch.object(interpreter, "interpret", noted_run),
        mock.patch.object(schedules, "_watchers", [seen]),
    ):
        seen.outcome = running.run(check, torch.device("cpu"), watched_overlay)
    return seen


@pytest.fixture(scope="module")
def runs():
    return {check: watch(check) for check in CHECKS}


def is_sure_to_run(check, primitive):
    """Whether every graph with this primitive waits for the check."""
    return not check.is_conditional and (primitive is None or primitive in check.primitives)


def with_imports(template):
    source = templates().loader.get_source(templates(), template)[0]
    imported = jinja2.meta.find_referenced_templates(templates().parse(source))
    return {template}.union(*map(with_imports, imported))


def test_every_check_passes(runs):
    assert {check.name: seen.outcome.fault for check, seen in runs.items() if seen.outcome.fault} == {}


def test_every_primitive_that_triton_lowers_triggers_a_check(runs):
    """Those of `codegen/` belong to no rule. They are copies, which Inductor's own lowerings make."""
    lowered = {kind for op, kind in PRIMITIVES.items() if op in lowering.lowerings}
    ours = {kind for kind in lowered if kind.__module__.startswith("inductor_decomps.")}
    ours -= {kind for kind in ours if kind.__module__.startswith("inductor_decomps.codegen.")}
    checked = {kind for check, seen in runs.items() for kind in seen.primitives if is_sure_to_run(check, kind)}
    assert ours - ONLY_IN_CPP == checked
    assert not ONLY_IN_CPP & {kind for seen in runs.values() for kind in seen.primitives}


def test_every_template_runs_in_a_check_that_its_primitive_triggers(runs):
    used = {pair for seen in runs.values() for pair in seen.templates}
    checked = {pair for check, seen in runs.items() for pair in seen.templates if is_sure_to_run(check, pair[0])}
    assert used == checked
    files = {path.relative_to(PACKAGE).as_posix() for path in PACKAGE.rglob("*.py.jinja")}
    assert files == set().union(*(with_imports(template) for _, template in checked))


def test_a_check_demands_the_kernels_that_it_alone_vouches_for(runs):
    """On a GPU, its list of kernels is what keeps it from passing without them."""
    demanded = set()
    for check, seen in runs.items():
        own = {pair for pair in seen.templates if is_sure_to_run(check, pair[0])}
        demanded |= {pair for pair in own if pathlib.PurePath(pair[1]).name.partition(".")[0] in check.kernels}
    assert demanded == {pair for seen in runs.values() for pair in seen.templates}


def test_every_kernel_that_is_no_template_runs_in_a_check(runs):
    kernels = set()
    for path in PACKAGE.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            is_jit = any("triton.jit" in ast.unparse(each) for each in getattr(node, "decorator_list", ()))
            if is_jit and not node.name.startswith("_"):
                kernels.add((str(path), node.name))
    assert kernels and kernels <= {function for seen in runs.values() for function in seen.functions}


def test_every_schedule_is_used_by_a_check_that_its_primitive_triggers(runs):
    used, checked = collections.defaultdict(set), collections.defaultdict(set)
    for check, seen in runs.items():
        for primitive, schedule in seen.schedules:
            used[primitive].add(schedules.kind_of(schedule))
            if is_sure_to_run(check, primitive):
                checked[primitive].add(schedules.kind_of(schedule))
    assert used == checked
    kinds = {kind for kind in schedules.KINDS - ONLY_IN_CPP if ".cpu." not in kind.__module__}
    assert kinds == set().union(*checked.values())


def test_the_schedules_that_large_inputs_get_are_checked(runs):
    checked = [pair for check, seen in runs.items() for pair in seen.schedules if is_sure_to_run(check, pair[0])]
    in_rectangles = {kind.__name__ for kind, each in checked if isinstance(each, PointThreads) and each.tile_columns}
    assert in_rectangles >= {"Sample", "SampleTransposed", "SampleGridGradient", "SampleThetaGradient"}
    assert any(isinstance(each, RadixSort) and each.passes == 2 for _, each in checked)
    assert any(each == Strips() for _, each in checked)


def test_checks_have_names_of_their_own_and_can_be_sent_to_a_process():
    assert len({check.name for check in CHECKS}) == len(CHECKS)
    assert [check.name for check in pickle.loads(pickle.dumps(CHECKS))] == [check.name for check in CHECKS]


@each_check
def test_no_case_lies_at_a_tie(check):
    """A GPU rounds otherwise than the interpreter. That must not move a point to another pixel, and fail the check."""
    case = check.case()
    expected, _ = running.in_eager(case)
    assert all(each.any() for each in expected)
    for factor in (1 - 2e-6, 1 + 2e-6):
        moved = [arg.double() * factor if arg.is_floating_point() else arg for arg in case.args]
        results, _ = running.in_eager(dataclasses.replace(case, args=moved))
        assert all(map(running.agrees, results, expected))


@full
@pytest.mark.skipif(torch.version.cuda is None, reason="needs a CUDA build of torch")
@each_check
def test_cuda_tensors_get_the_same_kernels_and_those_assemble(check):
    case = check.case()
    if not check.primitives or case.dynamic:
        with emulation.triton_without_gpu() as kernels, mock.patch.object(running, "_on"):
            assert running.run(check, torch.device("cpu"), overlay_of).fault is None
        assert all(kernel.assemble().asm["cubin"] for kernel in kernels)
        return
    with schedules.using(*case.schedules), running.deterministic(case.deterministic), launches.watched() as launched:
        result = lowered(case.function, case.args)
    assert result.launches[90] and set(check.kernels) <= set(launched)
