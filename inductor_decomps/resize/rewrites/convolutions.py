"""Rewrites a convolution that treats each channel alone, and whose kernel is provably separable, as a filter.

What must hold: it has no dilation, and neither its kernel nor its bias needs a gradient. Each vector of taps is
rounded once, where eager rounds their products.
"""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.fx import Graph, Node

from ...codegen.devices import uses_triton
from ...graph.builder import Builder
from ...graph.cost import estimate, static_size
from ...graph.nodes import arguments, calls, same, users, value, value_of
from ...graph.rewrite import Miss, Outcome, Recipe, Replacement, graph_rewrite
from ...hooks.internals import fake_tensors, suggest_memory_format
from .. import claims
from ..ops import SeparableFilter
from ..resampling import MOST_SPLIT_CHANNELS
from ..slides import NO_DIVISOR
from . import factors

aten = torch.ops.aten
FORWARD, BACKWARD = aten.convolution.default, aten.convolution_backward.default

# A smaller kernel, or one with more channels or a bias, is more likely a network's layer than an image filter.
FEWEST_REPORTED_TAPS = 25
NOT_SEPARABLE = Miss(
    "the graph does not show its kernel to be separable",
    advice="Make the kernel inside the compiled function, as an outer product of its vectors.",
)


def _is_fixed_and_by_channel(node: Node) -> bool:
    call = arguments(node)
    weight = value(call.weight)
    is_learned = any(any(arguments(user).output_mask[1:]) for user in call.weight.users if user.target is BACKWARD)
    by_channel = same([weight.shape[:2], value(call.input).shape[1]], [[value_of(call.groups), 1], weight.shape[0]])
    return by_channel and not is_learned and not same(math.prod(weight.shape[2:]), 1)


def _by_dim(given: Sequence[Any], rank: int) -> dict[int, Any]:
    return dict(enumerate([value_of(each) for each in given] * (rank // len(given)), 2))


def _without_taps(node: Node, result: Node) -> SeparableFilter[Any] | Miss:
    call, shape = arguments(node), value(result).shape
    image, kernel = call.input if node.target is FORWARD else call.grad_output, value(call.weight).shape
    strides, padding, dilation = (_by_dim(each, len(shape) - 2) for each in (call.stride, call.padding, call.dilation))
    if any(not same(dilation[dim], 1) and not same(kernel[dim], 1) for dim in dilation):
        return Miss("it is dilated", advice="ATen's kernel runs.")
    if None in map(static_size, strides.values()):
        return Miss("its stride is dynamic", advice="ATen's kernel runs.")
    is_copied = {dim: same([kernel[dim], strides[dim], shape[dim]], [1, 1, value(image).shape[dim]]) for dim in strides}
    dims = [dim for dim in strides if not is_copied[dim]]
    widths = [padding[dim] for dim in dims]
    return SeparableFilter(
        image=image,
        dims=dims,
        taps=[],
        lengths=[shape[dim] for dim in dims],
        strides=[estimate(strides[dim]) for dim in dims],
        before=widths,
        after=widths,
        modes=["constant"] * len(dims),
        divisors=[NO_DIVISOR] * len(dims),
        transposed=call.transposed != (node.target is BACKWARD),
        channels_last=suggest_memory_format(value(result)) != torch.contiguous_format,
    )


def _why_slower(call: SeparableFilter[Any], taps: Sequence[factors.Taps], graph: Graph) -> str | None:
    image = value(call.image)
    with fake_tensors([image]):
        examples = [image.new_empty(each.shape) for each in taps]
    example = call.replace(image=image, taps=examples)
    if reason := claims.why_no_filter(example):
        return reason
    if claims.suits_onednn(example):
        return "it has many taps along the short or strided lines of many channels"
    has_many_tables = any(estimate(each.shape[0]) > MOST_SPLIT_CHANNELS for each in taps)
    # Inductor makes the images of a network channels last.
    in_a_network = image.dim() > 3 and not all(map(_is_fixed_and_by_channel, calls(graph, FORWARD)))
    if has_many_tables and (call.channels_last or in_a_network) and not uses_triton(image.device):
        return "each of its many interleaved channels has its own taps"
    return None


def _is_an_image_filter(node: Node) -> bool:
    call = arguments(node)
    channels, _, *kernel = map(estimate, value(call.weight).shape)
    is_plain = node.target is FORWARD and call.bias is None
    return is_plain and channels <= MOST_SPLIT_CHANNELS and math.prod(kernel) >= FEWEST_REPORTED_TAPS


def _build(
    call: SeparableFilter[Node], recipes: Sequence[Recipe], made: list[Node], bias: Node | None, builder: Builder
) -> Node:
    """Convolutions with one weight share the taps that the first has `made`."""
    made[:] = made or [recipe(builder) for recipe in recipes]
    result = builder.primitive(call.replace(taps=list(made)))
    if bias is None:
        return result
    by_channel = [*value(bias).shape, *[1] * (value(result).dim() - 2)]
    return builder.call(aten.add.Tensor, result, builder.reshape(bias, by_channel))


@graph_rewrite(FORWARD, BACKWARD, holds_nodes=True)
def filter_separably(graph: Graph) -> Iterator[Outcome]:
    """conv2d(x, a[:, None] * b, groups=channels)  ->  SeparableFilter(x, taps=[a, b]), and likewise its gradient."""
    made: dict[Any, list[Node]] = {}
    for node in filter(_is_fixed_and_by_channel, calls(graph, FORWARD, BACKWARD)):
        given = arguments(node)
        result, *others = [node] if node.target is FORWARD else users(node) or [node]
        if others or not result.users:
            continue
        call = _without_taps(node, result)
        taps = None if isinstance(call, Miss) else factors.taps_of(given.weight, call.dims)
        if isinstance(call, Miss) or not taps:
            if _is_an_image_filter(node):
                yield (call if isinstance(call, Miss) else NOT_SEPARABLE)._replace(node=node)
        elif reason := _why_slower(call, taps, graph):
            yield Miss(reason, node, "ATen's kernel runs.")
        else:
            shared, recipes = made.setdefault((given.weight, *call.dims), []), [each.build for each in taps]
            yield Replacement(result, functools.partial(_build, call, recipes, shared, getattr(given, "bias", None)))
