"""The cost model: whether a rewrite is less work.

A dynamic size is known only by the value that it had while tracing, and the next call may be a thousand times larger.
So an `estimate` may only choose between forms whose costs stay within a constant factor of each other. Whatever could
multiply time or memory must ask `repays` or `at_most`.
"""

import math
from typing import Any

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import guard_or_false, statically_known_true

from ..codegen.primitives import PRIMITIVES
from ..codegen.trace import OP_COSTS
from ..hooks.internals import can_guard_on
from .nodes import CAST, is_cheap, producers, same, value

# A size that depends on data is estimated to be large: such tensors are usually edge lists.
UNKNOWN_SIZE = 2**20
# Narrower rows do not fill a vector or a cache line.
WIDE_ROW = 8
# A tensor that is this many times smaller than its reader is broadcast, and is better computed once.
BROADCAST_RATIO = 4
# The C++ kernels of filters and poolings read whole lines, and so lose if windows cover less than this share of one.
LEAST_COVERED = 0.5


def depends_on_data(size: Any) -> bool:
    return isinstance(size, torch.SymInt) and size.node.hint is None


def estimate(size: Any) -> int:
    """A size's value while tracing. Adds no guard."""
    if not isinstance(size, torch.SymInt):
        return size
    return UNKNOWN_SIZE if depends_on_data(size) else int(size.node.hint or 0)


def static_size(size: Any) -> int | None:
    """A size's value, if it is the same for every input. A symbol can have become so since it was traced."""
    return estimate(size) if same(size, estimate(size)) else None


def is_wide(*sizes: Any) -> bool:
    return estimate(math.prod(sizes)) >= WIDE_ROW


def at_most(small: Any, large: Any) -> bool:
    """By a proof, or else by a guard that compiles again when the answer changes. Unknown means no.

    Only for joint rewrites: a backward is compiled after the guards are made.
    """
    return (guard_or_false if can_guard_on(small, large) else statically_known_true)(small <= large)


def repays(new_work: Any, old_work: Any) -> bool:
    """Whether a step of its own is worth it: it halves the work now, and adds to it on no later call."""
    return 2 * estimate(new_work) <= estimate(old_work) and at_most(new_work, old_work)


def distinct_elements(tensor: torch.Tensor) -> Any:
    """Its number of elements, apart from those that it repeats by broadcasting."""
    return math.prod(size for size, stride in zip(tensor.shape, tensor.stride()) if not same(stride, 0))


def stored_bytes(node: Node) -> int:
    """An estimate. A mask counts for more, because stock's loops store it slower than floats."""
    tensor = value(node)
    return estimate(distinct_elements(tensor)) * (8 if tensor.dtype == torch.bool else tensor.itemsize)


def element_cost(node: Node) -> int:
    """What one element of a pointwise op or a gather costs, in additions."""
    if node.target in (CAST, torch.ops.aten.clone.default):
        return 0
    return 2 if node.target in PRIMITIVES else OP_COSTS.get(getattr(node.target, "__name__", "").split(".")[0], 1)


def is_costly(node: Node) -> bool:
    """Whether one element of it costs as much as an `exp`."""
    return element_cost(node) >= OP_COSTS["exp"]


def has_a_costly_step(node: Node) -> bool:
    """Whether a reader that computes `node` in place would run one."""
    return any(map(is_costly, filter(is_cheap, producers([node], is_cheap))))
