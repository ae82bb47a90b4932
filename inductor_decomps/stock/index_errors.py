"""Makes a C++ loop's error name the bad index, as our kernels' errors do. Stock's names a variable of its code."""

from collections.abc import Callable
from typing import Any

from torch._inductor import config
from torch._inductor.virtualized import V
from torch.utils._sympy.value_ranges import ValueRanges

MESSAGE = "decomps::out_of_bounds("


def checked_by_value(
    stock: Callable[..., Any], proxy: Any, index: Any, size: Any, check: bool = True, wrap_neg: bool = True
) -> Any:
    """For `indirect_indexing`. Stock keeps the checks that it can shorten, and those of a vector or under a mask."""
    kernel = V.kernel
    is_plain = index.bounds == ValueRanges.unknown() and not index.is_vec and kernel._load_mask is None
    if not (check and config.assert_indirect_indexing and is_plain) or V.graph.aot_mode:
        return stock(proxy, index, size, check, wrap_neg)
    length = f"({kernel.sexpr(kernel.rename_indexing(size))})"
    condition = f"({f'-{length}' if wrap_neg else 0} <= {index}) & ({index} < {length})"
    kernel.cse.generate(kernel.compute, f"TORCH_CHECK({condition}, {MESSAGE}{index}, {length}))", assignment=False)
    return stock(proxy, index, size, False, wrap_neg)
