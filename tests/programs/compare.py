"""Runs a program in eager and compiled, and says whose fault a difference is."""

import contextlib
import sys
import types
import warnings
from typing import NamedTuple
from unittest import mock

import torch
from torch._inductor import compile_fx
from torch._inductor.graph import GraphLowering
from torch._inductor.virtualized import V

from inductor_decomps.hooks import compatibility
from inductor_decomps.hooks.emulation import triton_without_gpu

# "references" and "generated" run the rewritten graph on the primitives' references, and build no kernel.
# The first stops after the passes; the second also lowers the graph and generates its C++.
MODES = ("references", "generated", "cpp", "triton")
# As a share of a tensor's largest value. A program chains several sums, each rounded in its own order.
TOLERANCE = {torch.float32: 2e-4, torch.float64: 1e-9}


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
    lowered.codegen()
    return types.SimpleNamespace(call=_interpreter(lowered.module), key="", __file__=__file__)


@contextlib.contextmanager
def compiling(mode):
    interpreted = []
    with contextlib.ExitStack() as stack:
        stack.enter_context(torch._inductor.config.patch(fx_graph_cache=False))
        stack.enter_context(torch._functorch.config.patch(enable_autograd_cache=False))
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


def _outcome(program, wrap, noise=0.0):
    """Outputs, gradients and the inputs as they end up, by name, for each call."""
    function, found = program.function(), {}
    version = None if program.frozen else wrap(function)
    for growth in (0, 3) if program.sizes == "dynamic" and not program.frozen else (0,):
        inputs = dict(zip((line.name for line in program.inputs()), program.arguments(growth)))
        for tensor in (tensor for tensor in inputs.values() if noise and tensor.is_floating_point()):
            tensor.data += noise * torch.randn_like(tensor)
        first, *rest = inputs.values()
        with torch.set_grad_enabled(program.training):
            results = wrap(_Frozen(function, rest))(first) if program.frozen else version(first, *rest)
        named = inputs | dict(zip(program.outputs, results))
        found |= {(growth, name): tensor.detach().clone() for name, tensor in named.items()}
        roots = [out for out in results if out.requires_grad and out.is_floating_point()]
        leaves = {name: tensor for name, tensor in inputs.items() if tensor.requires_grad and tensor.is_leaf}
        if roots and leaves:
            loss = sum((out * torch.arange(out.numel()).cos().view(out.shape)).sum() for out in roots)
            for name in program.overwritten:
                named[name].detach().zero_()
            gradients = torch.autograd.grad(loss, list(leaves.values()), materialize_grads=True)
            found |= {(growth, f"{name}'s gradient"): gradient for name, gradient in zip(leaves, gradients)}
    return found


def _difference(program, got, want):
    for (growth, name), w in want.items():
        g = got[growth, name]
        if (g.shape, g.dtype) != (w.shape, w.dtype):
            return f"{name} is {g.dtype} {list(g.shape)}, not {w.dtype} {list(w.shape)}"
        g, w = g.double(), w.double()
        allowed = TOLERANCE[program.dtype] * max(float(w.nan_to_num(0, 0, 0).abs().max()) if w.numel() else 0, 1)
        if not torch.allclose(g, w, rtol=0, atol=allowed, equal_nan=True):
            return f"{name} differs by {float((g - w).abs().max()):.3g} in call {1 + bool(growth)}"
    return None


def _fault(program, backend, mode, want):
    torch._dynamo.reset()
    compatibility._warned.clear()
    wrap = lambda function: torch.compile(function, backend=backend, dynamic=program.sizes == "dynamic")
    with (
        compiling(mode),
        torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True),
        torch._inductor.config.patch(freezing=program.frozen),
        warnings.catch_warnings(record=True) as caught,
    ):
        warnings.simplefilter("always")
        try:
            difference = _difference(program, _outcome(program, wrap), want)
        except Exception as error:
            if "--trace" in sys.argv:
                raise
            return f"{type(error).__name__}: {str(error).strip()[:400]}"
    as_stock = [str(warning.message)[:400] for warning in caught if "compiling as stock" in str(warning.message)]
    return as_stock[0] if as_stock else difference


def _in_eager(program):
    """Eager's outcome. The caller overwrites only what eager allows it to."""
    wanted, program.overwritten = program.overwritten, []
    want = _outcome(program, lambda function: function)
    for name in wanted:
        program.overwritten.append(name)
        try:
            want = _outcome(program, lambda function: function)
        except RuntimeError:
            program.overwritten.pop()
    return want


def judge(program, mode):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            want = _in_eager(program)
        except (RuntimeError, IndexError, ValueError) as error:
            return Verdict("refused", str(error))
        if not (fault := _fault(program, "inductor_decomps", mode, want)):
            return Verdict("right")
        # At a tie or a kink, eager's own result changes as much when its inputs are rounded another way.
        noise = 8 * torch.finfo(program.dtype).eps
        nudged = (_outcome(program, lambda function: function, noise * sign) for sign in (1, -1, 3))
        if " differs by " in fault and any(_difference(program, each, want) for each in nudged):
            return Verdict("ill-conditioned", fault)
        if theirs := _fault(program, _stock, mode, want):
            return Verdict("stock too", f"{fault}\nstock: {theirs}")
        return Verdict("ours", fault)
