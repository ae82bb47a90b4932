"""Reads what is computed from a resize, for reductions.py, and writes parts of that as programs."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import guard_or_false

from ...codegen.devices import FLOATS, compute_dtype
from ...codegen.producers import has_lowering
from ...graph.cost import static_size
from ...graph.nodes import (
    CAST,
    IOTA,
    arguments,
    operand,
    reached,
    reduced_dims,
    same,
    tensor_inputs,
    users,
    value,
    value_of,
)
from ...graph.slices import Span, sliced
from ...hooks.partitioner import is_backward, is_tangent
from .. import programs
from ..ops import ReduceResampled, Resample
from ..programs import Step
from . import axis_maps
from .axis_maps import CHANNELS, AxisMap

aten = torch.ops.aten

# Inductor lowers these to plain loops whatever their operands.
_POINTWISE = """
    abs add bitwise_and bitwise_not bitwise_or clamp_max clamp_min clone convert_element_type cos div eq erf exp exp2
    expm1 fma ge gt isinf isnan le log log1p log2 logical_and logical_not logical_or lt maximum minimum mul ne neg pow
    reciprocal relu rsqrt sigmoid sign sin sqrt sub tanh where
""".split()  # noqa: SIM905
MEANS = (aten.mean.dim, aten.mean.default)
_REDUCTIONS: dict[Any, str] = dict.fromkeys((aten.sum.dim_IntList, aten.sum.default, *MEANS), programs.SUM)
_REDUCTIONS |= {aten.amax.default: programs.AMAX, aten.amin.default: programs.AMIN}
_REDUCTIONS |= {aten.argmax.default: programs.ARGMAX, aten.max.dim: programs.AMAX}
_ONE_HOT_SCATTERS = (aten.scatter.value, aten.scatter.src)
# float32 holds the number of every channel below this, and gives no larger integer such a number.
_EXACT_FLOATS = 2**24


class Reduction(NamedTuple):
    op: str  # a step of programs.py
    input: Node
    dims: list[int]  # of the resized image


def _is_elementwise(node: Node) -> bool:
    name = getattr(getattr(node.target, "overloadpacket", None), "__name__", "")
    if name not in _POINTWISE or not has_lowering(node) or (name == "pow" and not value(node).is_floating_point()):
        return False
    found = map(value_of, (node, *node.all_input_nodes))
    return all(isinstance(v, torch.SymInt) or (isinstance(v, torch.Tensor) and not v.is_complex()) for v in found)


def _reduced(node: Node) -> tuple[list[int], bool]:
    """The dimensions of its input that a reduction takes, and whether it keeps them."""
    return reduced_dims(node), getattr(arguments(node), "keepdim", False)


class Consumers:
    """What follows from `root` pixel by pixel. `is_closed` says whether all that is as large ends in reductions.

    `others` are resizes of the forward with the same result, whose consumers count too.
    """

    def __init__(self, root: Node, others: Sequence[Node] = ()) -> None:
        self.root, self.others, self.sizes = root, others, list(value(root).shape)
        self.resize: Resample[Node] = Resample.read(root)
        self.dtype = compute_dtype(value(root).dtype)
        self.maps = dict.fromkeys([root, *others], axis_maps.whole(self.sizes))
        self.pixels = {dim for dim in axis_maps.dims(self.maps[root]) if dim > 1}
        self.reductions: dict[Node, Reduction] = {}
        late = reached(filter(is_tangent, root.graph.find_nodes(op="placeholder")), lambda node: node.users)
        # Whether a node is in the backward, and how many kernels must have finished before one can compute it.
        self.rounds: dict[Node, tuple[bool, int]] = {each: (each in late or is_backward(each), 0) for each in self.maps}
        self.is_closed = bool(self.pixels) and not same(self.sizes[1], 1)
        self.obstacle: Node | None = None  # the first op that needs a tensor of the resized image's size stored
        for node in sorted(reached(self.maps, users) - {*self.maps}) if self.is_closed else ():
            if any(each in self.maps for each in node.all_input_nodes) and not self._absorb(node):
                self.is_closed = not any(map(self.is_large, node.all_input_nodes))
            if not self.is_closed:
                self.obstacle = node
                return
            self._count_round(node, node in late or is_backward(node))

    def is_large(self, node: Node) -> bool:
        return 1 in axis_maps.dims(self.maps.get(node, ()))

    def _count_round(self, node: Node, is_late: bool) -> None:
        inside = node in self.maps or node in self.reductions
        earlier = [(each, *self.rounds[each]) for each in node.all_input_nodes if each in self.rounds]
        is_late = is_late or any(late for _, late, _ in earlier)
        leaves = lambda each: each not in self.maps or not inside
        self.rounds[node] = is_late, max(count + leaves(each) for each, _, count in earlier)

    def _absorb(self, node: Node) -> bool:
        axes, known = None, [self.maps[each] for each in node.all_input_nodes if each in self.maps]
        if node.target is operator.getitem:  # of `max`
            pair, is_position = operand(node), node.args[1] == 1
            self.reductions[node] = self.reduction(pair, self.maps[arguments(pair).input])  # type: ignore[assignment]
            self.reductions[node] = self.reductions[node]._replace(op=programs.ARGMAX if is_position else programs.AMAX)
            axes = self.maps[pair]
        elif _is_elementwise(node) or node.target is aten.expand.default:
            axes = axis_maps.broadcast(known, value(node).shape, self.sizes)
        elif axis_maps.can_follow(node):
            axes = axis_maps.after_view(node, known[0], self.sizes)
        elif (span := sliced(node)) and same(span.length, 1) and self.is_large(span.whole):
            axes = self._one_channel(span)
        elif node.target is Resample.op and self._is_gradient(Resample.read(node)):
            self.reductions[node] = Reduction(programs.GRADIENT, Resample.read(node).image, [])
        elif node.target is aten.gather.default and self.is_large((given := arguments(node)).input):
            axes = self._gathered(node, given)
        elif node.target in _REDUCTIONS and 1 in axis_maps.dims(known[0]) and (found := self.reduction(node, known[0])):
            self.reductions |= {} if node.target is aten.max.dim else {node: found}
            axes = None if found.op == programs.TOTAL else axis_maps.without(known[0], *_reduced(node))
        if axes is not None:
            self.maps[node] = axes
        return node in self.maps or node in self.reductions

    def _gathered(self, node: Node, given: Any) -> AxisMap | None:
        source, dim = self.maps[given.input], given.dim % value(node).dim()
        axes, shape = axis_maps.without(source, [dim], True), list(value(given.input).shape)
        fits = same(value(node).shape, [*shape[:dim], 1, *shape[dim + 1 :]])
        if source[dim] != CHANNELS or not fits or self.maps.get(given.index, axes) != axes:
            return None
        self.reductions[node] = Reduction(programs.GATHER, given.input, [1])
        return axes

    def _one_channel(self, span: Span) -> AxisMap | None:
        source = self.maps[span.whole]
        if source[span.dim] != CHANNELS or static_size(span.start) is None:
            return None
        self.reductions[span.part] = Reduction(programs.GATHER, span.whole, [1])
        return axis_maps.without(source, [span.dim], value(span.part).dim() == len(source))

    def _is_gradient(self, other: Resample[Node]) -> bool:
        own, source = self.resize, value(self.resize.image).shape[2:]
        mirrors = all(
            getattr(other, name) == getattr(own, name) for name in ("filter", "scales", "align_corners", "excess")
        )
        is_whole = same(
            [*map(value_of, (*own.size, *other.size, *other.crop_size))], [*self.sizes[2:], *source, *source]
        )
        # Otherwise eager's forward and backward may pick different pixels.
        rounds_alike = not own.picks or (own.filter == "nearest" and self.dtype == torch.float32)
        fits = self.maps[other.image] == self.maps[self.root] and compute_dtype(value(other.image).dtype) == self.dtype
        return other.transposed and mirrors and is_whole and rounds_alike and fits and not self.others

    def reduction(self, node: Node, axes: AxisMap) -> Reduction | None:
        """If it reduces a tensor with `axes` over the channels alone, or sums it over all pixels."""
        source, op = arguments(node).input, _REDUCTIONS[node.target]
        dims = [dim for at in reduced_dims(node) for dim in axes[at]]
        is_total = op == programs.SUM and self.pixels <= set(dims)
        dtypes = [value(source).dtype, *([value(node).dtype] if op == programs.SUM else [])]
        counts = is_total and dtypes == [torch.bool, torch.int64]
        if not (counts or all(dtype in FLOATS and compute_dtype(dtype) == self.dtype for dtype in dtypes)):
            return None
        if op == programs.ARGMAX and arguments(node).dim is None:
            return None
        return Reduction(programs.TOTAL if is_total else op, source, dims) if is_total or dims == [1] else None


@dataclass
class Writer:
    """The program for one kernel. What earlier kernels have left for each pixel is read, and all else is computed."""

    consumers: Consumers
    round: tuple[bool, int]
    steps: list[Step] = field(default_factory=list)
    operands: list[tuple[Node, AxisMap | None]] = field(default_factory=list)  # one with no axes is to be resized
    numbers: list[Node] = field(default_factory=list)
    written: dict[tuple[Node, AxisMap], int] = field(default_factory=dict)

    def _add(self, op: str, dtype: torch.dtype, axes: AxisMap, args: Any = (), kwargs: Any = None) -> int:
        name, dims = self._literal(dtype)[1], axis_maps.dims(axes)
        step = Step(op, list(args), kwargs or {}, name, 1 in dims, any(dim > 1 for dim in dims))
        self.steps += [step] if step not in self.steps else []
        return self.steps.index(step)

    def _literal(self, arg: Any) -> Any:
        if isinstance(arg, torch.dtype):
            return "dtype", str(compute_dtype(arg) if arg in FLOATS else arg).removeprefix("torch.")
        return ("float", repr(arg)) if isinstance(arg, float) else arg

    def _argument(self, arg: Any, axes: AxisMap) -> Any:
        if not isinstance(arg, Node):
            return self._literal(arg)
        if isinstance(value_of(arg), torch.Tensor):
            return "step", self.write(arg, axis_maps.of_operand(axes, value(arg).shape))
        self.numbers += [arg] if arg not in self.numbers else []
        return "number", self.numbers.index(arg)

    def write(self, node: Node, axes: AxisMap) -> int:
        if (node, axes) not in self.written:
            number = self._computed(node, axes)
            if number is None:
                self.operands.append((node, axes))
                number = self._add(programs.OPERAND, value(node).dtype, axes, [len(self.operands) - 1])
            self.written[node, axes] = number
        return self.written[node, axes]

    def write_reduction(self, node: Node, found: Reduction, source: AxisMap) -> int:
        args = [("step", self.write(found.input, source))]
        if span := sliced(node):
            args.append(("step", self._add(programs.INTEGER, torch.int64, (), [static_size(span.start)])))
        elif found.op == programs.GATHER:
            args.append(("step", self.write(arguments(node).index, self.consumers.maps[node])))
        axes = tuple(group for group in axis_maps.whole(self.consumers.sizes) if group != CHANNELS)
        dtype = self.consumers.dtype if found.op in (programs.TOTAL, programs.GRADIENT) else value(node).dtype
        if found.op == programs.TOTAL and not value(node).is_floating_point():
            dtype = torch.float64  # which holds any count
        is_mean = node.target in MEANS and found.op == programs.SUM
        return self._add(programs.MEAN if is_mean else found.op, dtype, axes, args)

    def _computed(self, node: Node, axes: AxisMap) -> int | None:
        found, dims = self.consumers, set(axis_maps.dims(axes))
        is_large, follows = 1 in dims and bool(dims & found.pixels), found.maps.get(node) == axes
        if follows and node is found.root:
            return self._add(programs.RESIZED, found.dtype, axes)
        if follows and node in found.others:
            resize: Resample[Node] = Resample.read(node)
            self.operands.append((resize.image, None))
            fields = {name: getattr(resize, name) for name in ReduceResampled.OWN_FIELDS}
            return self._add(programs.RESIZED, found.dtype, axes, [len(self.operands) - 1], fields)
        if node.target is aten.expand.default and value(arguments(node).input).dim():  # a scalar promotes otherwise
            return self._argument(arguments(node).input, axes)[1]
        if follows and not is_large and found.rounds[node] < self.round:
            return None
        if follows and node in found.reductions:
            return self.write_reduction(node, found.reductions[node], found.maps[found.reductions[node].input])
        if axis_maps.can_follow(node) and (follows or is_large):
            before = axis_maps.before_view(node, axes, found.sizes)
            return None if before is None else self.write(arguments(node).input, before)
        if (follows or is_large) and _is_elementwise(node):
            return self._elementwise(node, axes)
        if node.target in _ONE_HOT_SCATTERS and is_large and is_backward(node):  # the forward has checked its index
            return self._one_hot(node, axes)
        if node.target is aten.sum.dim_IntList and found.pixels <= dims and not is_large and not follows:
            (reduced, keepdim), shape = _reduced(node), value(arguments(node).input).shape
            source = tuple(CHANNELS if [at] == reduced else group for at, group in enumerate(axes))
            if keepdim and len(reduced) == 1 and same(shape[reduced[0]], found.sizes[1]):
                return (each := found.reduction(node, source)) and self.write_reduction(node, each, source)
        return None

    def _is_label(self, label: Node, axes: AxisMap) -> int | None:
        """Whether each channel is a pixel's label. Compared as floats, the mask suits the vectors that it picks."""
        number = self._argument(label, axes)[1]
        is_label = self.steps[number].by_pixel and not self.steps[number].by_channel
        if not is_label or not guard_or_false(self.consumers.sizes[1] < _EXACT_FLOATS):
            return None
        narrow = (tuple(dim for dim in axis_maps.dims(axes) if dim != 1),)
        number = self._add(str(CAST), torch.float32, narrow, [("step", number), self._literal(torch.float32)])
        channel = self._add(programs.CHANNEL, torch.float32, (CHANNELS,))
        return self._add("aten.eq.Tensor", torch.bool, axes, [("step", number), ("step", channel)])

    def _elementwise(self, node: Node, axes: AxisMap) -> int | None:
        if node.target is aten.clone.default:
            return self.write(arguments(node).input, axes)
        pair = tensor_inputs(node) if node.target is aten.eq.Tensor else []
        for label, other in (pair, pair[::-1]) if len(pair) == 2 else ():
            is_channel = axis_maps.dims(axis_maps.of_operand(axes, value(other).shape)) == [1] and _counts_up(other)
            if is_channel and value(label).dtype != torch.float64 and (mask := self._is_label(label, axes)) is not None:
                return mask
        args, kwargs = [self._argument(arg, axes) for arg in node.args], dict(node.kwargs)
        kwargs = {name: self._argument(arg, axes) for name, arg in kwargs.items()}
        return self._add(str(node.target), value(node).dtype, axes, args, kwargs)

    def _one_hot(self, node: Node, axes: AxisMap) -> int | None:
        given = arguments(node)
        shape, filling = list(value(node).shape), given.src if node.target is aten.scatter.src else given.value
        shape[given.dim] = 1
        fits = all(same(value(each).shape, shape) for each in (given.index, filling) if isinstance(each, Node))
        if axes[given.dim] != CHANNELS or not fits or (mask := self._is_label(given.index, axes)) is None:
            return None
        args = [("step", mask), self._argument(filling, axes), self._argument(given.input, axes)]
        overload = "self" if isinstance(filling, Node) else "ScalarSelf"
        return self._add(f"aten.where.{overload}", value(node).dtype, axes, args)


def _counts_up(node: Node) -> bool:
    """Whether a tensor with one dimension that is not 1 holds 0, 1, 2 and so on."""
    while axis_maps.can_follow(node):
        node = arguments(node).input
    if node.target is not IOTA:
        return False
    return (arguments(node).start, arguments(node).step, value(node).dtype) == (0, 1, torch.int64)
