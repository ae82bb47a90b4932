"""Mends what stock does to our ops while Dynamo traces, before any backend has the graph."""

import functools
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from .. import switch
from . import dispatch

_FLAGS = {"inductor": "for_default_backend", "inductor_decomps": "for_named_backend"}


def _is_tracing_for(rule: str) -> bool:
    from torch._dynamo.symbolic_convert import tls

    translator = getattr(tls, "current_tx", None)
    flag = _FLAGS.get(getattr(translator and translator.output.compiler_fn, "_compiler_name", ""))
    return flag is not None and rule in getattr(switch, flag).split()


@functools.cache
def install() -> None:
    """These stay, and pass through while their rule is off."""
    _keep_affine_grid_dynamic()
    _name_bad_warps()
    _refuse_empty_resizes()


def _name_bad_warps() -> None:
    """Fake tensors run stock's decomposition, which checks no shapes and so fails on some unrelated line."""
    op, meta = torch.ops.aten.grid_sampler_2d.default, torch._C.DispatchKey.Meta

    def explained(stock: Any, image: torch.Tensor, grid: torch.Tensor, *options: Any, **kwargs: Any) -> Any:
        try:
            return stock(image, grid, *options, **kwargs)
        except (RuntimeError, ValueError):
            from ..warp import reference

            if _is_tracing_for("warp") and (fault := reference.fault(image, grid, 2, *options[:2])):
                raise RuntimeError(f"grid_sampler(): {fault}") from None
            raise

    def wrapped(stock: Any) -> Any:
        return stock and functools.wraps(stock)(functools.partial(explained, stock))

    table = torch._decomp.decomposition_table
    if op in table:
        table[op] = wrapped(table[op])
    dispatch.assign(op, {meta: wrapped(op.py_kernels.get(meta))})


def _refuse_empty_resizes() -> None:
    """Stock's tracing divides by the size, and so reports a division by zero."""
    from ..resize import signatures

    def refuse(image: torch.Tensor, size: Any, *_: Any) -> None:
        if any(statically_known_true(length <= 0) for length in (*image.shape[2:], *size)):
            sizes = f"input {list(image.shape[2:])} and output {list(size)}"
            raise RuntimeError(f"Input and output sizes should be greater than 0, but got {sizes}")
        if statically_known_true(image.shape[1] == 0):
            raise RuntimeError(f"Non-empty {image.dim()}D data tensor expected but got sizes {list(image.shape)}")

    def checked(check: Any, stock: Any, *args: Any, **kwargs: Any) -> Any:
        if _is_tracing_for("resize"):
            check(*args, **kwargs)
        return stock(*args, **kwargs)

    for _, packet, _ in signatures.packets():
        op, check = packet.vec, signatures.forwarder(packet, refuse)
        kernels = {key: op.py_kernels[key] for key in dispatch.KEYS if key in op.py_kernels}
        dispatch.assign(op, {key: functools.partial(checked, check, stock) for key, stock in kernels.items()})


def _keep_affine_grid_dynamic() -> None:
    """Fake tensors run stock's decomposition, which fixes the grid's size."""
    op, table = torch.ops.aten.affine_grid_generator.default, torch._decomp.decomposition_table
    stock = table[op]

    @functools.wraps(stock)
    def affine_grid(theta: torch.Tensor, size: list[int], align_corners: bool, **kwargs: Any) -> torch.Tensor:
        if kwargs or len(size) not in (4, 5) or not _is_tracing_for("warp"):
            return stock(theta, size, align_corners, **kwargs)
        from ..warp import reference

        return reference.affine_grid(theta, size, align_corners).contiguous()

    table[op] = affine_grid
