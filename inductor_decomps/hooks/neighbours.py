"""Speeds up the C++ loops that stock writes between our kernels, such as a relu's gradient or an edge's score."""

import functools
from typing import Any

from torch._inductor.codegen.cpp import KernelGroup
from torch._inductor.virtualized import V

from ..codegen import headers, vectors
from ..codegen.kernel import KernelNode


@functools.cache
def install() -> None:
    """This stays, because a backward is compiled later. It leaves alone any graph that has no kernel of ours."""
    stock = KernelGroup.codegen_group

    @functools.wraps(stock)
    def codegen_group(*args: Any, **kwargs: Any) -> str:
        code = stock(*args, **kwargs)
        ours = vectors.has_very_slow_calls(code) and any(isinstance(b, KernelNode) for b in V.graph.buffers)
        if not ours or vectors.STOCK_PREFIX not in code:
            return code
        return vectors.with_faster_calls(code).replace(vectors.STOCK_PREFIX, headers.expand_includes(vectors.PREFIX), 1)

    KernelGroup.codegen_group = codegen_group
