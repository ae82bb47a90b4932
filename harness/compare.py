"""Compiles a function with the plugin, and returns its results together with what was generated."""

import contextlib
import os
from dataclasses import dataclass

import torch
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves

from inductor_decomps import decisions
from inductor_decomps.codegen.schedules import using
from inductor_decomps.hooks.inspecting.emulation import triton_without_gpu
from inductor_decomps.hooks.inspecting.recording import recorded

HALVES = (torch.float16, torch.bfloat16)
FLOATS = (torch.float32, torch.float64, *HALVES)
# The largest error, as a share of the largest expected value. For halves it is one rounding.
TOLERANCE = {torch.float64: 1e-11, torch.float32: 2e-5, torch.float16: 2**-10, torch.bfloat16: 2**-7}


@dataclass
class Run:
    results: list  # outputs, then gradients
    graphs: list
    decisions: list
    schedules: list = ()

    @property
    def kernels(self):
        return [kernel for graph in self.graphs for kernel in graph.kernels]

    @property
    def aten_calls(self):
        return [call for graph in self.graphs for call in graph.aten_calls]

    @property
    def intermediate_bytes(self):
        return sum(graph.intermediate_bytes for graph in self.graphs)

    @property
    def strategies(self):
        return [decision.detail for decision in self.decisions if decision.applied]

    @property
    def reasons(self):
        return [decision.detail for decision in self.decisions if not decision.applied]

    def summary(self):
        lines = [f"{d.op}: {d.detail if d.applied else 'declined, ' + d.detail}" for d in self.decisions]
        return "\n".join([*lines, *(f"{g.phase}: {len(g.kernels)} kernels" for g in self.graphs)])


def copy_of(tensor, dtype=None, device=None):
    """With the same strides, overlapping or not."""
    if not isinstance(tensor, torch.Tensor):
        return tensor
    flat = tensor.detach().as_strided((tensor.untyped_storage().nbytes() // tensor.itemsize,), (1,), 0)
    flat = flat.to(dtype=dtype, device=device, copy=True)
    return flat.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset()).requires_grad_(tensor.requires_grad)


def outputs_and_gradients(fn, args):
    outputs = tree_leaves(fn(*args))
    leaves = [a for a in args if isinstance(a, torch.Tensor) and a.requires_grad]
    roots = [out for out in outputs if out.requires_grad]
    if not roots:
        return outputs
    generator = torch.Generator().manual_seed(1)  # values that every dtype holds exactly
    seeds = [(torch.randint(-8, 9, out.shape, generator=generator) / 8).to(out) for out in roots]
    return [*outputs, *torch.autograd.grad(roots, leaves, seeds, materialize_grads=True)]


@contextlib.contextmanager
def on(target):
    """Yields the Triton kernels that are interpreted."""
    with triton_without_gpu() if target == "triton" else contextlib.nullcontext([]) as kernels:
        yield kernels


def run(fn, *args, target="cpp", also=(), assemble=False, schedules=(), backend="inductor_decomps", **options):
    """`also` holds more argument tuples for the same compiled function; their results follow.

    `schedules` replace those that would be chosen.
    """
    torch._dynamo.reset()
    device = "cuda" if target == "cuda" else None
    compiled = torch.compile(fn, backend=backend, **{"fullgraph": True, "dynamic": False, **options})
    results = []
    with on(target) as interpreted, recorded() as graphs, decisions.collected() as made, using(*schedules) as used:
        for group in (args, *also):
            results += outputs_and_gradients(compiled, [copy_of(a, device=device) for a in group])
    for kernel in interpreted if assemble or os.environ.get("ASSEMBLE") else ():
        assert kernel.assemble().asm["cubin"]
    return Run(results, graphs, made, used)


def eager(fn, args, device=None):
    """Eager's results, with half precision computed in float64."""
    wide = lambda a: copy_of(a, torch.float64 if getattr(a, "dtype", None) in HALVES else None, device)
    return outputs_and_gradients(fn, [wide(a) for a in args])


def assert_matches(got, want, strides=False):
    assert len(got) == len(want)
    for g, w in zip(got, want):
        g, w = g.detach().cpu(), w.detach().cpu()
        if g.dtype not in HALVES:
            assert g.dtype == w.dtype
        scale = float(w.nan_to_num(0, 0, 0).abs().max()) if w.numel() and w.is_floating_point() else 0
        assert_close(g.to(w.dtype), w, atol=TOLERANCE.get(g.dtype, 0) * scale, rtol=0, equal_nan=True)
        if strides and w.numel():
            assert [s for s, n in zip(g.stride(), g.shape) if n > 1] == [
                s for s, n in zip(w.stride(), w.shape) if n > 1
            ]


def check(fn, *args, fires, also=(), reference=None, **options):
    """Asserts that a strategy containing `fires` was applied, and that values and gradients are CPU eager's."""
    result = run(fn, *args, also=also, **options)
    assert fires is None or any(fires in strategy for strategy in result.strategies), result.summary()
    want = [eager(reference or fn, group) for group in (args, *also)]
    assert_matches(result.results, [tensor for group in want for tensor in group])
    if not any(getattr(a, "requires_grad", False) for a in args):
        assert_matches(result.results[: len(want[0])], want[0], strides=True)
    return result


def channels_last(tensor):
    return tensor.movedim(1, -1).contiguous().movedim(-1, 1)


def gapped(tensor):
    """The same values, with no unit stride and an offset."""
    return torch.stack([torch.zeros_like(tensor), tensor], -1)[..., 1]


LAYOUTS = {"contiguous": torch.clone, "channels_last": channels_last, "gapped": gapped}
