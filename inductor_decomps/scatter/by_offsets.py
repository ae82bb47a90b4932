"""`embedding_bag` and `torch.segment_reduce` as scatters whose plan is their offsets."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import guard_or_false

from .. import decisions
from ..codegen.declining import leave_to_stock
from ..codegen.devices import DEVICES, FLOATS, compute_dtype, uses_triton
from ..hooks.internals import bag_for_inference, bag_for_training, is_transformed, segment_reduce_backward
from ..segments import held_index, segment_owners
from .ops import INDEX_TYPES, Gather, Scatter, SplitEdges, index_dtype
from .reference import along, identity, is_nan
from .signatures import REDUCTIONS

aten = torch.ops.aten

SUM, MEAN, MAX = range(3)


def _split(offsets: Tensor, edges: int) -> tuple[Tensor, Tensor]:
    """Each edge's row, and each row's number of edges."""
    offsets, index = SplitEdges(offsets, edges).run()
    return held_index(index, offsets, None), offsets[1:] - offsets[:-1]


def _ending_at(offsets: Tensor, edges: int) -> Tensor:
    return torch.cat([offsets, offsets.new_full([1], edges)])


def _unsuitable(values: Tensor, *vectors: Tensor) -> str | None:
    if values.device.type not in DEVICES or any(vector.device != values.device for vector in vectors):
        return "its tensors are not all on one supported device"
    if any(vector.dim() != 1 or vector.dtype not in INDEX_TYPES for vector in vectors):
        return "its segments are not given by a vector of integers"
    if (
        values.dtype not in FLOATS
        or not values.dim()
        or any(guard_or_false(t.numel() == 0) for t in (values, *vectors))
    ):
        return "it has no float values to reduce"
    return None


def embedding_bag(
    table: Tensor,
    tokens: Tensor,
    offsets: Tensor,
    scale_grad_by_freq: bool = False,
    mode: int = SUM,
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> tuple[Tensor, ...]:
    """Runs above autograd, which then derives the gradient."""
    weights, rows = per_sample_weights, table.shape[0]
    if padding_idx is not None and not -rows <= padding_idx < rows:
        raise RuntimeError(f"padding_idx must be within the number of embeddings, {rows}, but got {padding_idx}")
    padding = -1 if padding_idx is None else padding_idx + rows if padding_idx < 0 else padding_idx
    trains = torch.is_grad_enabled() and (table.requires_grad or (weights is not None and weights.requires_grad))
    options = (scale_grad_by_freq, mode, sparse, weights, include_last_offset, padding)
    reason = _unsuitable(table, tokens, offsets)
    if any(is_transformed(each) for each in (table, tokens, offsets, weights) if each is not None):
        reason = "torch.func or a tensor subclass is to see it"
    elif table.dim() != 2 or (
        weights is not None and (weights.shape, weights.dtype, mode) != (tokens.shape, table.dtype, SUM)
    ):
        reason = "its arguments do not fit each other"
    elif trains and (sparse or scale_grad_by_freq):
        reason = "its gradient is sparse, or scaled by frequency"
    elif not trains and (uses_triton(table.device) or mode == MAX or padding_idx is None):
        reason = "with no gradient, ATen's own kernel is as fast"
    if reason:
        decisions.declined("scatter", aten.embedding_bag.default, reason, "ATen's kernel runs.")
        return (bag_for_training if trains else bag_for_inference)(table, tokens, offsets, *options)

    bags, edges = offsets.shape[0] - include_last_offset, tokens.shape[0]
    # Past a last offset, eager's fast kernel drops the indices but counts them in a mean. Its others keep them.
    is_fast = table.is_cpu and table.dtype != torch.float64 and mode != MAX and padding_idx is None
    drops_rest = include_last_offset and is_fast and all(t is None or t.stride(-1) == 1 for t in (table, weights))
    offsets, given = offsets if drops_rest else offsets[:bags], offsets
    bag, counts = _split(_ending_at(offsets, edges), edges)
    if drops_rest and mode == MEAN:
        counts = _ending_at(offsets[:bags], edges).diff(append=offsets.new_full([1], edges))
    is_real = None if padding_idx is None else tokens != padding
    if mode == MAX:
        result = _first_maxima(table, tokens, bag, offsets.shape[0], is_real)
    else:
        values = aten.embedding(table, tokens).to(compute_dtype(table.dtype))
        values = values if weights is None else values * weights[:, None]
        if is_real is not None:
            values, counts = (
                values.where(is_real[:, None], 0),
                torch.zeros_like(counts).index_add(0, bag, is_real.to(counts.dtype)),
            )
        result = values.new_zeros(offsets.shape[0], table.shape[1]).index_add(0, bag, values)
        result = result / counts.clamp(min=1)[:, None] if mode == MEAN else result
    with torch.no_grad():  # autograd's own bookkeeping, which is dropped unless the caller reads it
        _, *others = bag_for_training(table, tokens, given, *options)
    return (result[:bags].clone() if drops_rest else result).to(table.dtype), *others


def _first_maxima(table: Tensor, tokens: Tensor, bag: Tensor, bags: int, is_real: Tensor | None) -> Tensor:
    """As in eager, the first of equal values has the whole gradient, and a NaN wins only if it comes first."""
    edges = tokens.shape[0]
    position = torch.arange(edges, device=tokens.device, dtype=index_dtype(edges))
    position = position if is_real is None else position.where(is_real, edges)

    def reduced(values: Tensor, start: float, how: str) -> Tensor:
        spread = along(bag, 0, values.dim()).expand(values.shape)
        return values.new_full((bags, *values.shape[1:]), start).scatter_reduce(0, spread, values, how)

    rows = aten.embedding(table.detach(), tokens)
    is_first = position == reduced(position, edges, "amin").index_select(0, bag)
    keys = torch.where(is_nan(rows), torch.where(is_first, math.inf, -math.inf).to(rows.dtype)[:, None], rows)
    keys = keys if is_real is None else keys.where(is_real[:, None], -math.inf)
    is_top = keys == reduced(keys, -math.inf, "amax").index_select(0, bag)
    winner = reduced(position[:, None].where(is_top, edges), edges, "amin")
    # `gather` saves its input, which eager's bag lets the caller overwrite.
    return table.clone().gather(0, F.pad(tokens.long(), (0, 1))[winner.long()]).where(winner < edges, 0)


def _segments(edges: int, lengths: Tensor | None, offsets: Tensor | None) -> tuple[Tensor, tuple[int, int]]:
    """Offsets that cover every value, and the number of spare segments that this takes before and after."""
    starts = offsets if offsets is not None else lengths.cumsum(0)  # type: ignore[union-attr]
    return _ending_at(F.pad(starts, (1, 0)), edges), (int(offsets is not None), 1)


def _not_for_us(data: Tensor, reduce: str, lengths: Tensor | None, offsets: Tensor | None, axis: int) -> str | None:
    given = offsets if offsets is not None else lengths
    if given is None or reduce not in REDUCTIONS or (data.dim() and axis % data.dim()):
        return "it is not a known reduction along the first dimension"
    return _unsuitable(data, given)


def _segment_reduce(data: Tensor, reduce: str, **given: Any) -> Any:
    lengths, offsets, initial = given.get("lengths"), given.get("offsets"), given.get("initial")
    if reason := _not_for_us(data, reduce, lengths, offsets, given.get("axis", 0)):
        decisions.declined("scatter", aten.segment_reduce.default, reason, "ATen's kernel runs.")
        return leave_to_stock(aten.segment_reduce.default, data, reduce, **given)
    bounds, (before, after) = _segments(data.shape[0], lengths, offsets)
    if offsets is None and not given.get("unsafe"):  # then the lengths must cover every value
        bounds, after = bounds[:-1], 0
    index, counts = _split(bounds, data.shape[0])
    folding, values = "sum" if reduce == "mean" else REDUCTIONS[reduce], data
    values = values.to(compute_dtype(data.dtype)) if reduce == "mean" else values
    start = identity(folding, data.dtype) if initial is None else initial
    result = Scatter(
        values.new_full((counts.shape[0], *data.shape[1:]), start), 0, index, values, folding, True, False
    ).run()
    if reduce == "mean":
        result = result / along(counts if initial is None else counts.clamp(min=1), 0, data.dim())
    result = result.to(data.dtype)[: counts.shape[0] - after]
    return result[1:].clone() if before else result


def _segment_reduce_backward(grad: Tensor, result: Tensor, data: Tensor, reduce: str, **given: Any) -> Any:
    lengths, offsets = given.get("lengths"), given.get("offsets")
    if reduce == "prod" or _not_for_us(data, reduce, lengths, offsets, given.get("axis", 0)):
        return leave_to_stock(segment_reduce_backward.default, grad, result, data, reduce, **given)
    bounds, spare = _segments(data.shape[0], lengths, offsets)
    index, counts = _split(bounds, data.shape[0])
    padded = lambda rows: F.pad(rows, (0, 0) * (data.dim() - 1) + spare)
    shares = padded(grad)
    if reduce in ("sum", "mean"):
        return Gather(shares / along(counts, 0, data.dim()) if reduce == "mean" else shares, 0, index).run()
    is_extreme = is_nan(data) | (data == Gather(padded(result), 0, index).run())
    ties = Scatter(torch.zeros_like(shares, dtype=torch.int32), 0, index, is_extreme.int(), "sum", True, False).run()
    shares = torch.where(shares > 0, shares / ties, shares)  # eager does not split a negative gradient
    return Gather(shares, 0, index).run().where(is_extreme, 0)


TABLE: dict[Any, Any] = {
    segment_owners: lambda offsets, count: _split(offsets, count)[0].long(),
    aten.segment_reduce.default: _segment_reduce,
    segment_reduce_backward.default: _segment_reduce_backward,
}
COMPOSITES = dict.fromkeys([aten.embedding_bag.default, aten.embedding_bag.padding_idx], embedding_bag)
