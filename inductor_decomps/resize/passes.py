"""Graph passes that fold a resize's consumers into it, and give it tables for dynamic sizes."""

import itertools
import operator

import torch
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from ..graph.editing import Builder, argument, calls, is_pointwise, same, users, value
from .packing import packed_tables
from .primitives import ARGMAX, CROP_SIZE, CROP_START, TABLES, resample
from .tables import Resize

aten = torch.ops.aten


def _chain_from_resize(node: Node, dim: int) -> list[Node] | None:
    """The resize and the pointwise ops that lead only to `node`, if nothing else in them varies along `dim`."""
    if len(users(node)) != 1:
        return None
    if node.target is resample:
        return [node]
    if not is_pointwise(node):
        return None
    back = dim - value(node).dim()
    tensors = [n for n in node.all_input_nodes if isinstance(value(n), torch.Tensor)]
    varying = [n for n in tensors if value(n).dim() >= -back and not same(value(n).shape[back], 1)]
    fits = len(varying) == 1 and value(varying[0]).dim() == value(node).dim()
    chain = _chain_from_resize(varying[0], dim) if fits else None
    return chain and [*chain, node]


def fold_crops(graph: Graph) -> None:
    """Computes only the pixels that a slice keeps."""
    if not calls(graph, resample):
        return
    for crop in calls(graph, aten.slice.Tensor):
        whole, dim = crop.args[0], argument(crop, 1, "dim", 0) % value(crop).dim()
        start, length = argument(crop, 2, "start") or 0, value(crop).shape[dim]
        if (
            dim < 2
            or argument(crop, 4, "step", 1) != 1
            or same(length, 0)
            or not (chain := _chain_from_resize(whole, dim))
        ):
            continue
        first, size = value(start), value(whole).shape[dim]
        if isinstance(first, int) and first < 0 and isinstance(size, int):
            start = first = max(first + size, 0)
        if not statically_known_true(first >= 0) or _is_visible(crop):
            continue
        builder, args = Builder(crop), list(chain[0].args)
        if not builder.has_size(length):
            continue
        args[CROP_START], args[CROP_SIZE] = list(args[CROP_START]), list(args[CROP_SIZE])
        args[CROP_START][dim - 2] = builder.add(args[CROP_START][dim - 2], start)
        args[CROP_SIZE][dim - 2] = builder.size(length)
        result = builder.call(resample, *args, like=chain[0])
        for before, step in itertools.pairwise(chain):
            swapped = torch.fx.map_arg(
                (step.args, step.kwargs), lambda n, old=before, new=result: new if n is old else n
            )
            result = builder.call(step.target, *swapped[0], **swapped[1])
        crop.replace_all_uses_with(result)
        graph.eliminate_dead_code()


def _is_visible(crop: Node) -> bool:
    """Whether something depends on the slice's strides and offset."""
    return any(user.target is aten.as_strided.default for user in crop.users)


def fold_argmax(graph: Graph) -> None:
    """Finds each pixel's largest channel without storing the resized channels."""
    for node in calls(graph, resample):
        if len(users(node)) != 1 or not value(node).is_floating_point():
            continue
        (reduction,) = users(node)
        result: Node | None = reduction if reduction.target is aten.argmax.default else None
        if reduction.target is aten.max.dim and [(u.target, u.args[1]) for u in reduction.users] == [
            (operator.getitem, 1)
        ]:
            (result,) = reduction.users
        dim = argument(reduction, 1, "dim")
        if result is None or dim is None or dim % value(node).dim() != 1:
            continue
        builder = Builder(result)
        labels = builder.call(resample, *node.args[:ARGMAX], True, [], like=node)
        builder.replace(
            labels if argument(reduction, 2, "keepdim", False) else builder.call(aten.squeeze.dim, labels, 1)
        )
        graph.eliminate_dead_code()


def trace_dynamic_tables(graph: Graph) -> None:
    """Tables for static sizes are constants, made by the lowering. The others are computed by the graph."""
    for node in calls(graph, resample):
        image, resize, size, start, length = node.args[:ARGMAX]
        if not all(isinstance(value(n), int) for n in (*value(image).shape[2:], *size, *start, *length)):
            tables = Builder(node).trace(_tables, image, resize, size, start, length)
            node.update_arg(TABLES, list(tables))


def _tables(
    image: torch.Tensor, resize: str, size: list[int], start: list[int], length: list[int]
) -> list[torch.Tensor]:
    return packed_tables(Resize.decode(resize), image.shape[2:], size, start, length, image.dtype, image.device)
