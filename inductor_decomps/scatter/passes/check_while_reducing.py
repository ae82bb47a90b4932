"""Has a C++ segment reduction check a gather's index as it goes, in place of a kernel that checks and copies it.

The edges must be in order, nothing else may read the checked index, and no write to the given one may lie in between.
"""

from torch.fx import Graph, Node

from ...codegen.devices import uses_triton
from ...graph.builder import Builder
from ...graph.nodes import calls, is_cheap, reached, same, tensor_inputs, value
from ...graph.safety import can_move, only_feed
from ..ops import CheckedIndex, CheckingSegmentReduce, Gather, SegmentReduce
from . import indices


def check_while_reducing(graph: Graph) -> None:
    for node in calls(graph, SegmentReduce):
        call = SegmentReduce.read(node)
        if call.order or call.index or uses_triton(value(node).device):
            continue
        for gather in sorted(filter(indices.is_row_gather, indices.gathers_behind(call.values))):
            checked = Gather.read(gather).index
            if checked.target is not CheckedIndex.op or not same(value(checked).shape, value(call.values).shape[1:2]):
                continue
            if only_feed(_between(checked, call.values), [node]) and can_move([checked], node):
                check = CheckedIndex.read(checked)
                checking = CheckingSegmentReduce(
                    call.values, call.offsets, None, call.reduce, None, checked, check.index, check.size, check.wraps
                )
                builder = Builder(node)
                builder.replace(builder.primitive(checking))
                break


def _between(checked: Node, values: Node) -> set[Node]:
    """`checked`, and its readers among the producers that are inlined into `values`."""
    producers = reached([values], lambda each: tensor_inputs(each) if is_cheap(each) else ())
    return reached([checked], lambda each: producers.intersection(each.users))
