"""Has a kernel write its result straight into the `cat` that it feeds."""

from typing import Any

import torch
from torch.fx import Node

from ..codegen.concatenate import Concatenate
from ..codegen.primitives import Primitive
from .nodes import arguments, users, value
from .rewrite import Outcome, Replacement, Rewrite, rewrite


def writing_into_cat(kind: type[Primitive[Any]]) -> Rewrite:
    """The kernels of `kind` must write only through `k.result`, or as `k.stores_runs` allows."""

    @rewrite(torch.ops.aten.cat.default, Concatenate, needs=[kind])
    def write_into_cat(node: Node) -> Outcome:
        """cat([kernel(x), y])  ->  Concatenate([kernel(x), y], in_place=[0])

        The `cat` must be the result's one reader, take it once, and convert no dtype.
        """
        if node.target is Concatenate.op:
            cat: Concatenate[Node] = Concatenate.read(node)
        else:
            cat = Concatenate(list(arguments(node).tensors), arguments(node).dim % value(node).dim(), [])
        are_alike = all((value(p).dtype, value(p).dim()) == (value(node).dtype, value(node).dim()) for p in cat.parts)
        is_own = lambda part: part.target is kind.op and users(part) == {node} and cat.parts.count(part) == 1
        own = [position for position, part in enumerate(cat.parts) if is_own(part)]
        if not (are_alike and own):
            return None
        return Replacement(node, cat.replace(in_place=sorted([*cat.in_place, *own])), "written straight into a cat")

    return write_into_cat
