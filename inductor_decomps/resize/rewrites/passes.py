"""Takes the padding before a filter into its table, and joins filters along different axes into one kernel.

What must hold: nothing else reads the tensor between the two, and only reshapes and copies lie between them.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from ...codegen.boundaries import widest_folded
from ...codegen.padding import Pad
from ...graph.builder import Builder
from ...graph.cost import at_most
from ...graph.nodes import arguments, operand, same, users, value, value_of
from ...graph.rewrite import Miss, Outcome, Replacement, rewrite
from ...graph.views import axis_after, axis_before, regroups
from ..ops import SeparableFilter
from ..slides import INSIDE, Slide

aten = torch.ops.aten


def _chain(node: Node, reader: Node) -> list[Node]:
    """From `node` back through reshapes and copies, for as long as each has one reader. Empty if `node` has others."""
    if users(node) != {reader}:
        return []
    only_moves = regroups(node) or node.target is aten.clone.default
    return [node, *(_chain(operand(node), node) if only_moves else ())]


@rewrite(SeparableFilter)
def join_passes(node: Node) -> Outcome:
    """SeparableFilter(SeparableFilter(x, dims=[2]), dims=[3])  ->  SeparableFilter(x, dims=[2, 3])"""
    second: SeparableFilter[Node] = SeparableFilter.read(node)
    *_, source = [node, *_chain(second.image, node)]
    if source is node or source.target is not SeparableFilter.op:
        return None
    first: SeparableFilter[Node] = SeparableFilter.read(source)
    fits = same(value(source).shape, value(second.image).shape) and first.transposed == second.transposed
    if not fits or set(first.dims).intersection(second.dims):
        return None
    joined = {name: [*getattr(first, name), *getattr(second, name)] for name in first.BY_DIM}
    return Replacement(node, second.replace(image=first.image, **joined))


class Margins(NamedTuple):
    """A padding, or its gradient, which crops or folds."""

    image: Node
    widths: Mapping[int, tuple[Any, Any]]  # for the axes that have any
    mode: str


def _margins(node: Node, transposed: bool) -> Margins | None:
    if node.target is Pad.op and (pad := Pad.read(node)).transposed == transposed:
        image, mode, pairs = pad.image, pad.mode, zip(map(value_of, pad.before), map(value_of, pad.after))
        widths = dict(enumerate(pairs, 2))
    elif node.target is aten.constant_pad_nd.default and same(value_of((call := arguments(node)).value), 0):
        image, mode, flat = call.input, "constant", [-value_of(n) if transposed else value_of(n) for n in call.pad]
        widths = dict(zip(reversed(range(value(node).dim())), zip(flat[::2], flat[1::2])))
    else:
        return None
    widths = {axis: pair for axis, pair in widths.items() if not same(pair, (0, 0))}
    return Margins(image, widths, mode) if all(at_most(0, n) for pair in widths.values() for n in pair) else None


def _can_fold(slide: Slide, before: Any, after: Any, mode: str) -> bool:
    """`slide` is that of the padded image."""
    if slide.mode != "constant" or slide.divisor == INSIDE:
        return False
    if mode == "constant":
        return True
    if not same([slide.before, slide.after], [0, 0]) or not at_most(slide.overhang, 0):
        return False
    if mode == "circular":
        return not slide.transposed or same(slide.windows * slide.stride, slide.source - before - after)
    return all(at_most(width, widest_folded(slide.kernel, mode)) for width in (before, after + slide.overhang))


def _folded(
    call: SeparableFilter[Node], widths: Mapping[Any, tuple[Any, Any]], mode: str
) -> SeparableFilter[Node] | Miss:
    """`widths` is by the filter's axes. The caller gives the result its image."""
    sizes = {name: [*map(value_of, getattr(call, name))] for name in ("taps", "lengths", "before", "after")}
    slides, modes = call.replace(**sizes).slides(value(call.image).shape), list(call.modes)
    for dim, (before, after) in widths.items():
        if dim not in call.dims or not _can_fold(slides[dim - 2], before, after, mode):
            return Miss("the padding of a filter is stored, since its windows do not hold what that repeats")
        at = call.dims.index(dim)
        sizes["before"][at] += before
        sizes["after"][at] += after
        modes[at] = mode
        if call.transposed:
            sizes["lengths"][at] -= before + after
    return call.replace(**sizes | {"taps": call.taps, "modes": modes})


def _followed(axis: int | None, chain: list[Node], backwards: bool) -> int | None:
    """Where an axis at one end of a `_chain` is at the other."""
    for view in chain[:-1] if backwards else chain[-2::-1]:
        if axis is not None:
            axis = axis_before(view, axis) if backwards else axis_after(view, axis, operand(view))
    return axis


@rewrite(SeparableFilter, repeats=True)
def fold_padding(node: Node) -> Outcome:
    """SeparableFilter(Pad(x, "reflect"))  ->  SeparableFilter(x, modes=["reflect"])"""
    call: SeparableFilter[Node] = SeparableFilter.read(node)
    chain = [] if call.transposed else _chain(call.image, node)
    if not chain or not (margins := _margins(chain[-1], transposed=False)):
        return None
    widths = {_followed(axis, chain, backwards=False): pair for axis, pair in margins.widths.items()}
    if isinstance(folded := _folded(call, widths, margins.mode), Miss):
        return None if margins.mode == "constant" else folded  # the kernel computes zeros in place
    shape = [size - sum(widths.get(dim, ())) for dim, size in enumerate(value(call.image).shape)]

    def build(builder: Builder) -> Node:
        return builder.primitive(folded.replace(image=builder.reshape(margins.image, shape)))

    return Replacement(node, build)


@rewrite(Pad, aten.constant_pad_nd.default, needs=[SeparableFilter])
def fold_gradient_of_padding(node: Node) -> Outcome:
    """Pad(SeparableFilter(grad), "reflect")  ->  SeparableFilter(grad, modes=["reflect"]), all of them transposed"""
    chain = _chain(operand(node), node)
    if not (chain and chain[-1].target is SeparableFilter.op and SeparableFilter.read(chain[-1]).transposed):
        return None
    if not (margins := _margins(node, transposed=True)):  # only now, since it may add guards
        return None
    widths = {_followed(axis, chain, backwards=True): pair for axis, pair in margins.widths.items()}
    if isinstance(folded := _folded(SeparableFilter.read(chain[-1]), widths, margins.mode), Miss):
        return None  # the forward has said why

    def build(builder: Builder) -> Node:
        return builder.reshape(builder.primitive(folded, like=chain[-1]), value(node).shape)

    return Replacement(node, build)
