"""`F.unfold` as a formula. Its columns are flat, and stock/loop_splits.py takes their axes apart again in each loop.

A transposed copy is made with its axes apart from the start, so that Inductor can choose their order.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from ...codegen.copies import Stored
from ...graph.nodes import same, value
from ..ops import Unfold
from ..taps import gathered_taps

aten = torch.ops.aten

# Takes the call, and the shape of the tensor that it stands for.
Formula = Callable[[Any, list[Any]], Tensor]


def _only_reader(node: Node | None, target: Any) -> Node | None:
    readers = [*node.users] if node else []
    return readers[0] if len(readers) == 1 and readers[0].target is target else None


def _unfolded(call: Unfold[Tensor], shape: list[Any]) -> Tensor:
    return gathered_taps(call.image, call).view(shape)


def _patches(call: Unfold[Tensor], shape: list[Any]) -> Tensor:
    return Stored(gathered_taps(call.image, call).permute(0, 4, 5, 1, 2, 3)).run().view(shape)


def with_axes_apart(unfold: Node) -> tuple[Node, Formula] | None:
    """`columns.mT.contiguous()`, if nothing else reads its steps, and its formula."""
    columns, shape = _only_reader(unfold, aten.view.default), value(unfold).shape
    if not columns or not same(value(columns).shape, [shape[0], shape[1] * shape[2] * shape[3], shape[4] * shape[5]]):
        return None
    turned = _only_reader(columns, aten.permute.default)
    copy = _only_reader(turned, aten.clone.default)
    is_turned = turned and copy and turned.args[1] == [0, 2, 1] and value(copy).is_contiguous()
    return (copy, _patches) if copy and is_turned else None


def formula_of(unfold: Node) -> tuple[Node, Formula]:
    """With changing sizes, Inductor cannot cancel a view of the windows against one that flattens them again."""
    return with_axes_apart(unfold) or (_only_reader(unfold, aten.view.default) or unfold, _unfolded)
