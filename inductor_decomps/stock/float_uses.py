"""The calls that give the same values, dtypes and gradients for a 0-d tensor as for a Python float."""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import Node

from ..codegen.devices import compute_dtype
from .prologue import example


class Signature(NamedTuple):
    parameters: Sequence[str]  # a call with any other is not accepted
    numbers: Sequence[str]  # those that may be a float
    kind: str


# Arithmetic takes a number in the precision that it computes in. The others first round it to the tensor's dtype.
ARITHMETIC, COMPARISON, CHOICE, CLAMP = "arithmetic", "comparison", "choice", "clamp"
_PAIR = ("input", "other")
_SIGNATURES = {
    **dict.fromkeys(("add", "sub", "mul", "div"), Signature(_PAIR, _PAIR, ARITHMETIC)),
    **dict.fromkeys(("lt", "le", "gt", "ge", "eq", "ne"), Signature(_PAIR, _PAIR, COMPARISON)),
    **dict.fromkeys(("clamp", "clip"), Signature(("input", "min", "max"), ("min", "max"), CLAMP)),
    "clamp_min": Signature(("input", "min"), ("min",), CLAMP),
    "clamp_max": Signature(("input", "max"), ("max",), CLAMP),
    "lerp": Signature(("input", "end", "weight"), ("weight",), ARITHMETIC),
    "where": Signature(("condition", *_PAIR), _PAIR, CHOICE),
    "masked_fill": Signature(("input", "mask", "value"), ("value",), CHOICE),
    "fill": Signature(("input", "value"), ("value",), CHOICE),
}
_METHODS = {name + suffix: each for name, each in _SIGNATURES.items() for suffix in ("", "_")}
_METHODS["__eq__"] = _SIGNATURES["eq"]  # how torch 2.11 records `==`
_METHODS["where"] = Signature(("input", "condition", "other"), ("other",), CHOICE)
_FUNCTIONS = {getattr(torch, name): each for name, each in _SIGNATURES.items()}
_FUNCTIONS |= {getattr(operator, name): each for name, each in _SIGNATURES.items() if hasattr(operator, name)}
_FUNCTIONS[operator.truediv] = _SIGNATURES["div"]
_FUNCTIONS |= dict.fromkeys(
    (operator.iadd, operator.isub, operator.imul, operator.itruediv), Signature(_PAIR, ("other",), ARITHMETIC)
)


class Use(NamedTuple):
    """How to give a call tensors for its numbers."""

    places: list[int | str]  # positions or keywords
    dtype: torch.dtype
    promotes: bool  # as a 0-d half is, so that the result must be rounded back


def argument_at(node: Node, place: int | str) -> Any:
    return node.args[place] if isinstance(place, int) else node.kwargs[place]


def use_of(node: Node, floats: set[Node]) -> Use | None:
    """None unless the call is known to take tensors in place of `floats`."""
    signature = _METHODS.get(str(node.target)) if node.op == "call_method" else _FUNCTIONS.get(node.target)
    if not signature or len(node.args) > len(signature.parameters) or not node.kwargs.keys() <= {*signature.parameters}:
        return None
    names: dict[int | str, str] = dict(enumerate(signature.parameters[: len(node.args)]))
    names |= {name: name for name in node.kwargs}
    given = {place: argument_at(node, place) for place in names}
    places = [place for place, argument in given.items() if isinstance(argument, Node) and argument in floats]
    if {given[place] for place in places} != floats or any(names[place] not in signature.numbers for place in places):
        return None

    result = example(node)
    tensors = [example(each) for place, each in given.items() if names[place] not in ("condition", "mask")]
    tensors = [each for each in tensors if isinstance(each, Tensor)]
    own = torch.result_type(tensors[0], 1.0) if signature.kind == COMPARISON else result.dtype
    dtype = compute_dtype(own) if signature.kind == ARITHMETIC else own
    if not own.is_floating_point:
        return None
    if signature.kind == CLAMP:
        if result.requires_grad:  # at a tie, a bound that is a tensor takes a share of the gradient
            return None
        places = [place for place in given if names[place] in signature.numbers and given[place] is not None]
    return Use(places, dtype, promotes=dtype != own and not result.dim())
