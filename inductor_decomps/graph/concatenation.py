"""Has a kernel write its result straight into the `cat` that it feeds."""

from typing import Any

import torch
from torch.fx import Graph, Node

from .. import decisions
from ..codegen.concatenate import Concatenate
from ..codegen.primitives import Primitive
from .builder import Builder
from .nodes import arguments, calls, users, value


def write_into_cat(graph: Graph, rule: str, *kinds: type[Primitive[Any]]) -> None:
    """A post-grad pass. The kernels of `kinds` must write only through `k.result`, or as `k.stores_runs` allows.

    What must hold: the `cat` is the result's one reader, takes it once, and converts no dtype.
    """
    results = set(calls(graph, *kinds))
    for node in calls(graph, torch.ops.aten.cat.default, Concatenate) if results else ():
        if node.target is Concatenate.op:
            cat: Concatenate[Node] = Concatenate.read(node)
        else:
            cat = Concatenate(list(arguments(node).tensors), arguments(node).dim % value(node).dim(), [])
        alike = all((value(p).dtype, value(p).dim()) == (value(node).dtype, value(node).dim()) for p in cat.parts)
        own = [part for part in cat.parts if part in results and users(part) == {node} and cat.parts.count(part) == 1]
        if alike and own:
            decisions.applied(rule, "written straight into a cat", own[0])
            cat = cat.replace(in_place=sorted([*cat.in_place, *map(cat.parts.index, own)]))
            builder = Builder(node)
            builder.replace(builder.primitive(cat))
