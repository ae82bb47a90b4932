"""Whether a tensor's readers take only a small part of it, so that it is better computed in their loops than stored."""

import torch
from torch.fx import Node

from .cost import estimate
from .nodes import consumers, is_cheap, is_view, operand, users, value

aten = torch.ops.aten

# Of a tensor's elements. A formula that is slow for each still beats a kernel if its readers take only this share.
LARGEST_CROP = 0.25


def _keeps_all(node: Node) -> bool:
    if is_view(node):
        return estimate(value(node).numel()) >= estimate(value(operand(node)).numel())
    if node.target is aten.clone.default:  # a kernel cannot write its result in another order
        return value(node).dim_order() == value(operand(node)).dim_order()
    return is_cheap(node)


def readers_of_all(node: Node) -> list[Node]:
    """Those of `node`, and of what is computed from all of it element by element."""
    return [user for whole in consumers([node], _keeps_all) for user in users(whole)]


def is_cropped(node: Node) -> bool:
    most = LARGEST_CROP * estimate(value(node).numel())
    return any(is_view(user) and estimate(value(user).numel()) <= most for user in readers_of_all(node))


def share_read(node: Node) -> float:
    """How many elements its readers take together, for each that it has."""
    size = estimate(value(node).numel())
    last = (user for user in readers_of_all(node) if not _keeps_all(user))
    return sum(estimate(value(user).numel()) / size if is_view(user) else 1 for user in last)
