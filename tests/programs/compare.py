"""Runs a program in eager and compiled, and says whose fault a difference is."""

import contextlib
import gc
import itertools
import logging
import os
import random
import re
import sys
import types
import uuid
import warnings
from typing import NamedTuple
from unittest import mock

import torch
from torch._inductor import compile_fx
from torch._inductor.graph import GraphLowering
from torch._inductor.virtualized import V

from inductor_decomps.hooks import compatibility
from inductor_decomps.hooks.inspecting.emulation import triton_without_gpu

from .program import FIRST, generate

# "references" and "generated" run the rewritten graph on the primitives' references, and build no kernel.
# The first stops after the passes; the second also lowers the graph and generates its C++.
MODES = ("references", "generated", "cpp", "triton")
# The error against float64 may be this many times eager's, plus this share of a tensor's largest value.
TIMES_EAGERS, TOLERANCE = 8, {torch.float32: 2e-5, torch.float64: 1e-9}
# Matrix products may take this many times eager's multiplications.
MOST_WORK = 2
RAISED = "it raised "


class Verdict(NamedTuple):
    kind: str  # "right", "refused" by eager, "ill-conditioned", "stock too", or "ours"
    detail: str = ""


class _Frozen(torch.nn.Module):
    def __init__(self, function, constants):
        super().__init__()
        self.function, self.count = function, len(constants)
        for number, constant in enumerate(constants):
            self.register_buffer(f"constant{number}", constant)

    def forward(self, first):
        return self.function(first, *(getattr(self, f"constant{number}") for number in range(self.count)))


def _interpreter(module):
    call = lambda args: list(torch.fx.Interpreter(module, graph=module.graph).boxed_run(args))
    call._boxed_call = True
    return call


def _rewritten(module, inputs, is_inference=False, **_):
    compile_fx.view_to_reshape(module)
    with torch.no_grad():
        fake_mode = compile_fx.fake_tensor_prop(module, inputs)
    with V.set_fake_mode(fake_mode):
        compile_fx._recursive_post_grad_passes(module, is_inference)
    return _interpreter(module)


def _generated(lowered):
    source = lowered.codegen()[0].value
    if GraphLowering.save_output_code:
        GraphLowering.save_output_code(source)
    return types.SimpleNamespace(call=_interpreter(lowered.module), key="", __file__=__file__)


@contextlib.contextmanager
def compiling(mode, with_caches=False):
    interpreted = []
    with contextlib.ExitStack() as stack:
        stack.enter_context(torch._inductor.config.patch(fx_graph_cache=with_caches))
        stack.enter_context(torch._functorch.config.patch(enable_autograd_cache=with_caches))
        if mode == "triton":
            interpreted = stack.enter_context(triton_without_gpu())
        elif mode == "generated":
            stack.enter_context(mock.patch.object(GraphLowering, "compile_to_module", _generated))
        elif mode == "references":
            stack.enter_context(mock.patch.object(compile_fx, "compile_fx_inner", _rewritten))
        yield
        for kernel in interpreted:  # the interpreter accepts programs that the compiler does not
            kernel.assemble()


def _stock(module, inputs):
    return compile_fx.compile_fx(module, inputs, inner_compile=compile_fx.compile_fx_inner)


def _is_trained(value):
    return torch.is_tensor(value) and value.requires_grad


def _run(program, version, inputs):
    """Outputs, gradients and the inputs as they end up, by name."""
    inputs = dict(zip((line.name for line in program.inputs()), inputs))
    with torch.set_grad_enabled(program.training):
        results = version(*inputs.values())
    named = inputs | dict(zip(program.outputs, results))
    found = {name: each.detach().clone() if torch.is_tensor(each) else each for name, each in named.items()}
    roots = [out for out in results if _is_trained(out)]
    leaves = {name: each for name, each in inputs.items() if _is_trained(each) and each.is_leaf}
    if roots and leaves and program.has_backward:
        loss = sum((out * torch.arange(out.numel()).cos().view(out.shape)).sum() for out in roots)
        for name in program.overwritten:
            named[name].detach().zero_()
        gradients = torch.autograd.grad(loss, list(leaves.values()), materialize_grads=True)
        found |= {f"{name}'s gradient": gradient for name, gradient in zip(leaves, gradients)}
    return found


def _multiplications(program, version, call):
    inputs = program.arguments(call)
    with torch.profiler.profile(with_flops=True) as profile:
        _run(program, version, inputs)
    return sum(event.flops for event in profile.events() if "mm" in event.name)


class Expected(NamedTuple):
    eager: dict
    exact: dict  # in float64


def _difference(program, got, want):
    """Where eager's value is not finite, any will do. Elsewhere a NaN or an infinity is an error like any other."""
    for name, eager in want.eager.items():
        if name not in got:
            return f"{name} is missing"
        if not torch.is_tensor(eager):
            if type(got[name]) is not type(eager) or got[name] != eager:
                return f"{name} is {got[name]!r}, not {eager!r}"
            continue
        if (got[name].shape, got[name].dtype) != (eager.shape, eager.dtype):
            return f"{name} is {got[name].dtype} {list(got[name].shape)}, not {eager.dtype} {list(eager.shape)}"
        is_finite = eager.isfinite() & want.exact[name].isfinite()
        ours, eager, exact = (each[name][is_finite].double() for each in (got, *want))
        if exact.numel():
            allowed = TIMES_EAGERS * (eager - exact).abs().max() + TOLERANCE[program.dtype] * max(exact.abs().max(), 1)
            if not (error := (ours - exact).abs().max()) <= allowed:
                return f"{name} differs by {float(error):.3g}, and may by {float(allowed):.3g}"
    return None


def _with_a_bad_index(program):
    """The first call's inputs with one index far out of range, if eager refuses that."""
    aliases = " ".join(line.code for line in program.inputs() if line.kind == "alias")  # these may be read as numbers
    for number, line in enumerate(program.inputs()):
        is_index = re.match(r"torch.rand(int|perm)", line.code) and program.values[line.name].dtype == torch.int64
        if is_index and not re.search(rf"\b{line.name}\b", aliases):
            spoiled = lambda inputs, number=number: (inputs[number].view(-1)[-1:].fill_(10**6), inputs)[1]
            try:
                _run(program, program.function(), spoiled(program.arguments()))
            except (IndexError, RuntimeError):
                return spoiled(program.arguments()), line.name
    return None, None


def _faults(program, version, spoils_an_index, wants):
    for call, want in wants.items():
        if difference := _difference(program, _run(program, version, program.arguments(call)), want):
            yield f"{difference} in {call}"
        # The references of resizes and of torchvision's ops are made of matrix products.
        is_countable = not re.search("interpolate|pool|torchvision", program.source())
        if (call.giant or program.sizes == "data-dependent") and is_countable:
            ours, eagers = (_multiplications(program, each, call) for each in (version, program.function()))
            if ours > MOST_WORK * eagers > 0:
                yield f"{ours} multiplications for eager's {eagers} in {call}"
    inputs, name = _with_a_bad_index(program) if spoils_an_index else (None, None)
    if inputs:
        with contextlib.suppress(IndexError, RuntimeError):
            got = _run(program, version, inputs) | {name: wants[FIRST].eager[name]}
            if _difference(program, got, wants[FIRST]):  # otherwise nothing that is returned depends on it
                yield f"a bad index in {name} raised nothing"


def _fault(program, backend, mode, wants):
    torch._dynamo.reset()
    compatibility._warned.clear()
    has_floats = any(line.kind == "number" for line in program.lines)
    dynamic = program.sizes == "dynamic" or (None if has_floats or program.sizes == "automatic" else False)
    is_cached = program.is_cached and mode == "cpp"
    wrap = lambda function: torch.compile(function, backend=backend, dynamic=dynamic)
    function = program.function()
    frozen = lambda first, *rest: wrap(_Frozen(function, rest))(first)
    with (
        compiling(mode, is_cached),
        torch.compiler.config.patch(cache_key_tag=uuid.uuid4().hex),
        torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True),
        # Even these small loops then run in parallel, where an exception is hardest to carry out.
        torch._inductor.config.patch({"freezing": program.frozen, "cpp.min_chunk_size": 1}),
        warnings.catch_warnings(record=True) as caught,
    ):
        warnings.simplefilter("always")
        try:
            version, spoils = frozen if program.frozen else wrap(function), mode == "cpp" and backend is not _stock
            fault = next(_faults(program, version, spoils, wants), None)
            if is_cached and not fault:
                torch._dynamo.reset()
                fault = next((f"from warm caches, {each}" for each in _faults(program, version, False, wants)), None)
        except Exception as error:
            if "--trace" in sys.argv:
                raise
            return f"{RAISED}{type(error).__name__}: {str(error).strip()[:400]}"
    as_stock = [str(warning.message)[:400] for warning in caught if "compiling as stock" in str(warning.message)]
    return as_stock[0] if as_stock else fault


def _in_eager(program):
    """What to expect of each call that eager accepts. The caller overwrites only what eager allows it to."""
    in_type = lambda call, dtype=None: _run(program, program.function(dtype), program.arguments(call, dtype))
    wanted, program.overwritten = program.overwritten, []
    for name in wanted:
        program.overwritten.append(name)
        try:
            in_type(FIRST), in_type(FIRST, torch.float64)
        except RuntimeError:
            program.overwritten.pop()
    wants = {}
    for call in program.calls:
        with contextlib.suppress(*() if call == FIRST else (RuntimeError, IndexError, ArithmeticError, ValueError)):
            wants[call] = Expected(in_type(call), in_type(call, torch.float64))
    return wants


def _is_ill_conditioned(program, wants):
    """At a kink, or a tie that only rounding makes, eager's own result changes as much when its inputs are nudged."""
    for (call, want), size in itertools.product(wants.items(), (8, -8, 24)):
        inputs = program.arguments(call)
        for tensor in (tensor for tensor in inputs if torch.is_tensor(tensor) and tensor.is_floating_point()):
            tensor.data += size * torch.finfo(program.dtype).eps * torch.randn_like(tensor)
        if _difference(program, _run(program, program.function(), inputs), want):
            return True
    return False


def judge(program, mode):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            wants = _in_eager(program)
        except (RuntimeError, IndexError, ValueError) as error:
            return Verdict("refused", str(error))
        if not (fault := _fault(program, "inductor_decomps", mode, wants)):
            return Verdict("right")
        # A nudge would break the ties that were drawn on purpose.
        if " differs by " in fault and program.data != "ties" and _is_ill_conditioned(program, wants):
            return Verdict("ill-conditioned", fault)
        # Where stock raises, we may not be silently wrong.
        if (theirs := _fault(program, _stock, mode, wants)) and (RAISED in fault or RAISED not in theirs):
            return Verdict("stock too", f"{fault}\nstock: {theirs}")
        return Verdict("ours", fault)


def judge_seed(seed, mode, traces=False):
    torch.set_num_threads(2)
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or the profiler prints a line for each stage
    gc.set_threshold(100_000)  # tracing makes many objects, and collecting them often is slow
    if traces:
        logging.basicConfig()
        logging.getLogger("inductor_decomps").setLevel(logging.DEBUG)
    return judge(generate(random.Random(seed)), mode)
