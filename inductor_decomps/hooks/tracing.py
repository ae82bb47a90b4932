"""Keeps sizes dynamic while Dynamo traces, before any backend has the graph."""

import functools
from typing import Any

import torch

from .. import switch

_FLAGS = {"inductor": "for_default_backend", "inductor_decomps": "for_named_backend"}


def _is_tracing_for(rule: str) -> bool:
    from torch._dynamo.symbolic_convert import tls

    translator = getattr(tls, "current_tx", None)
    flag = _FLAGS.get(getattr(translator and translator.output.compiler_fn, "_compiler_name", ""))
    return flag is not None and rule in getattr(switch, flag).split()


@functools.cache
def install() -> None:
    """Fake tensors run stock's `affine_grid`, which fixes the size. This passes through while the rule is off."""
    op, table = torch.ops.aten.affine_grid_generator.default, torch._decomp.decomposition_table
    stock = table[op]

    @functools.wraps(stock)
    def affine_grid(theta: torch.Tensor, size: list[int], align_corners: bool, **kwargs: Any) -> torch.Tensor:
        if kwargs or len(size) not in (4, 5) or not _is_tracing_for("warp"):
            return stock(theta, size, align_corners, **kwargs)
        from ..warp import reference

        return reference.affine_grid(theta, size, align_corners).contiguous()

    table[op] = affine_grid
