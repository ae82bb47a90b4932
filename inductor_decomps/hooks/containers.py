"""Teaches torch about a class of ours that holds tensors. Nothing of torch's own changes."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch.utils import _pytree


def register(kind: type, fields: Sequence[str], rebuild: Callable[[Iterable[Any]], Any]) -> None:
    """`torch.load` then accepts it with `weights_only`, and `torch.export` as an input."""
    torch.serialization.add_safe_globals([kind])
    if kind not in _pytree.SUPPORTED_NODES:
        _pytree.register_pytree_node(
            kind,
            lambda held: ([getattr(held, name) for name in fields], None),
            lambda values, _: rebuild(values),
            serialized_type_name=f"{kind.__module__}.{kind.__name__}",
            flatten_with_keys_fn=lambda held: (
                [(_pytree.GetAttrKey(name), getattr(held, name)) for name in fields],
                None,
            ),
        )
