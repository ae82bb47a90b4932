"""Takes the axes of an image in the order that they have in memory, and stores windows in the order that is wanted."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from ...codegen.copies import Stored
from ...codegen.devices import uses_triton
from ...codegen.padding import Pad
from ...codegen.primitives import Primitive
from ...graph.cost import LEAST_COVERED, estimate
from ...graph.crops import readers_of_all
from ...graph.layouts import IN_MEMORY_ORDER, memory_order, with_axes_in
from ...graph.nodes import (
    arguments,
    is_cheap,
    is_computed,
    is_pointwise,
    is_view,
    only_result,
    operand,
    producers,
    users,
    value,
    value_of,
)
from ...graph.rewrite import Outcome, Replacement, rewrite, traced, wrapped
from ...hooks.partitioner import is_backward
from .. import claims
from ..ops import AdaptiveMaxPool, MaxPool

aten = torch.ops.aten

# A line that is spread over this many elements stays in the first-level cache for the lines that lie between.
LONGEST_GATHERED_SPAN = 2**13


def reordered(call: Any, order: list[int]) -> Any:
    """Each of its lists has an entry for each axis."""
    lists = {name: given for name, given in vars(call).items() if isinstance(given, list)}
    return call.replace(**{name: [given[axis] for axis in order] for name, given in lists.items()})


def _in_order(call: Any, order: list[int]) -> Tensor:
    def run(image: Tensor) -> Tensor:
        result = reordered(call, order).replace(image=image).run()
        return result if isinstance(result, Tensor) else result[0]

    return with_axes_in(order, run, call.image)


@rewrite(Pad)
def pad_in_memory_order(node: Node) -> Outcome:
    """Pad(x.mT)  ->  Pad(x).mT, and likewise for its gradient.

    A result that is returned must then be transposed, which costs more than gathering from a small image.
    """
    pad: Pad[Node] = Pad.read(node)
    image = value(pad.image)
    is_small = estimate(image.shape[-1] * image.stride(-1)) <= LONGEST_GATHERED_SPAN and not pad.transposed
    if not (order := memory_order(image)) or (is_small and node.graph.output_node() in readers_of_all(node)):
        return None
    return Replacement(node, traced(_in_order, pad, order), IN_MEMORY_ORDER)


@rewrite(MaxPool, AdaptiveMaxPool)
def pool_in_memory_order(node: Node) -> Outcome:
    """MaxPool(x.mT)[0]  ->  MaxPool(x)[0].mT, if no position is read: the first of equals would be another."""
    call: Any = Primitive.read(node)
    if not (values := only_result(node)) or not (order := memory_order(value(call.image))):
        return None
    if estimate(math.prod(value(values).shape[2:])) == 1:  # `pool_globally_by_amax` takes it
        return None
    if isinstance(call, MaxPool):
        turned = reordered(call.replace(size=[*value(call.image).shape[2:]], windows=[*value(values).shape[2:]]), order)
        if claims.why_not_by_lines(turned) or claims.why_sparse(turned):
            return None
    elif claims.why_not_adaptive(value(call.image).shape[2 + order[-1]]):
        return None
    return Replacement(values, traced(_in_order, call, order), IN_MEMORY_ORDER)


@rewrite(aten.permute.default, needs=[aten.unfold.default])
def store_windows_as_returned(node: Node) -> Outcome:
    """return f(x.unfold(...)).mT  ->  return Stored(f(x.unfold(...)).mT), if that is contiguous.

    Inductor would store `f` in an order of its own, and then transpose it.
    """
    step, is_returned = operand(node), node.graph.output_node() in node.users
    if not is_returned or not is_pointwise(step) or users(step) != {node} or uses_triton(value(node).device):
        return None
    has_windows = any(each.target is aten.unfold.default for each in producers([step], is_cheap))
    is_turned = value(node).is_contiguous() and not value(step).is_contiguous()
    return wrapped(node, Stored(node)) if has_windows and is_turned else None


@rewrite(aten.unfold.default)
def save_sparse_windows(node: Node) -> Outcome:
    """f(x).unfold(1, 5, 64)  ->  Stored(f(x).unfold(1, 5, 64)), if the backward reads these windows.

    To save them as a view, Inductor would compute and store all of `f(x)`. Only the backward and pointwise steps may
    read them, since a view of them could be returned, with its strides.
    """
    call = arguments(node)
    is_sparse = estimate(value_of(call.size)) <= LEAST_COVERED * estimate(value_of(call.step))
    is_own = is_computed(call.input) and not is_view(call.input) and users(call.input) == {node}
    is_saved = not is_backward(node) and any(map(is_backward, users(node)))
    if not (is_sparse and is_own and is_saved) or uses_triton(value(node).device):
        return None
    is_hidden = all(is_backward(user) or is_pointwise(user) for user in users(node))
    return wrapped(node, lambda builder: builder.stored(node)) if is_hidden else None
