"""torch's private helpers for tensors, ops and symbolic sizes, under names that the rest of the package can rely on."""

import contextlib
import operator
from collections.abc import Iterator
from typing import Any

import sympy
import torch
from torch._decomp.decompositions import upsample_compute_output_size
from torch._dispatch.python import enable_python_dispatcher
from torch._guards import detect_fake_mode
from torch._inductor import config
from torch._inductor.decomposition import select_decomp_table as stock_decompositions
from torch._inductor.runtime.runtime_utils import cache_dir
from torch._inductor.virtualized import V
from torch._prims_common import suggest_memory_format
from torch._subclasses.fake_tensor import is_fake
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.fx.experimental.symbolic_shapes import StrictMinMaxConstraint
from torch.utils._python_dispatch import _disable_current_modes, is_traceable_wrapper_subclass
from torch.utils._pytree import tree_leaves
from torch.utils._sympy.functions import CeilDiv, FloorDiv, Max, Min

__all__ = [
    "CeilDiv",
    "FloorDiv",
    "Max",
    "Min",
    "cache_dir",
    "is_fake",
    "stock_decompositions",
    "suggest_memory_format",
    "tree_leaves",
    "upsample_compute_output_size",
]

# Raises unless a condition on sizes holds: now if that is known, and otherwise at run time.
require = torch._check
no_autocast = torch._C._DisableAutocast
with_torch_function = torch._C._EnableTorchFunction  # type: ignore[attr-defined]
unsafe_index, unsafe_view = torch.ops.aten._unsafe_index, torch.ops.aten._unsafe_view
bag_for_training, bag_for_inference = torch.ops.aten._embedding_bag, torch.ops.aten._embedding_bag_forward_only
segment_reduce_backward = torch.ops.aten._segment_reduce_backward
# From torch 2.16, a permuted uint8 photo stays interleaved, whatever the stride of its batch of one.
filtered_memory_format = getattr(torch._prims_common, "upsample_output_memory_format", suggest_memory_format)


@contextlib.contextmanager
def real_tensors() -> Iterator[None]:
    """Inside a compile, ops compute values as they do in eager."""
    with _disable_current_modes(), no_autocast():
        yield


@contextlib.contextmanager
def fake_tensors(examples: Any) -> Iterator[None]:
    """Inside, ops run on fake tensors of the same kind as `examples`."""
    mode = detect_fake_mode(examples) or contextlib.nullcontext()
    with mode, enable_python_dispatcher(), torch.no_grad(), no_autocast():
        yield


def can_guard_on(*sizes: Any) -> bool:
    """A package checks no guard. And if the user has promised a range of sizes, a narrower guard is an error."""
    environment = next((size.node.shape_env for size in sizes if isinstance(size, torch.SymInt)), None)
    contexts = (fake.symbolic_context for fake in getattr(environment, "tracked_fakes", None) or ())
    promises = (each for context in contexts for each in getattr(context, "constraint_sizes", None) or ())
    return not (V.aot_compilation is True or any(isinstance(each, StrictMinMaxConstraint) for each in promises))


def has_no_values(*tensors: torch.Tensor) -> bool:
    """Whether an op on these is only asked for its result's metadata: it computes nothing, and nothing records it."""
    return all(tensor.is_meta or is_fake(tensor) for tensor in tensors) and get_proxy_mode() is None


def run_composite(op: Any, *args: Any) -> Any:
    """ATen's own C++ kernel of a composite op, whatever Python kernel stands in for it."""
    return op._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *args)


def schema(op: Any) -> Any:
    """None for a target that is no op, such as `operator.getitem`."""
    return getattr(op, "_schema", None)


def storage(tensor: torch.Tensor) -> int:
    """Equal for tensors, fake ones too, that share their memory."""
    return tensor._cdata if tensor.is_sparse else tensor.untyped_storage()._cdata


def fixed_constant(node: torch.fx.Node) -> torch.Tensor | None:
    """The tensor that `node` names, if it never changes. A package's parameters and buffers do, unless it is frozen."""
    if node.op != "get_attr" or not (config.freezing or str(node.target).startswith("_tensor_constant")):
        return None
    tensor = operator.attrgetter(str(node.target))(node.graph.owning_module)
    return tensor if type(tensor) is torch.Tensor else None


def dense_strides(tensor: torch.Tensor) -> tuple[int, ...]:
    """Those of a fake tensor's copy."""
    with fake_tensors([tensor]):
        return torch.empty_like(tensor).stride()


def is_under_a_transform() -> bool:
    return torch._C._functorch.peek_interpreter_stack() is not None


def is_transformed(tensor: torch.Tensor) -> bool:
    """Whether torch.func or a tensor subclass is to see the ops on `tensor`. Neither knows our primitives."""
    return is_under_a_transform() or is_traceable_wrapper_subclass(tensor)


def hint(expr: Any, unknown: int = 8192) -> int:
    """A size's example value in a lowering. Only for choosing between schedules that are right at every size."""
    sizevars = V.graph.sizevars
    estimate = getattr(sizevars, "optimization_hint", None) or sizevars.size_hint
    return int(estimate(sympy.sympify(expr), fallback=unknown))
