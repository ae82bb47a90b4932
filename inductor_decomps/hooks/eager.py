"""torch's private helpers for code that runs outside a compile. Importing this touches none of them."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

# What `nn.Parameter` and `nn.Buffer` set on something that is not a plain tensor, in place of wrapping it.
WRAPPER_MARKS = ("_is_param", "_is_buffer")


def require(condition: Any, message: Callable[[], str]) -> None:
    """Raises unless a condition on sizes holds. Under `torch.compile`, that may be at run time."""
    torch._check(condition, message)


def assert_on_device(condition: Tensor, message: str) -> None:
    """Checks a tensor of one bool with no graph break, and with no wait for a GPU."""
    torch._assert_async(condition, message)


def tree_leaves(tree: Any) -> list[Any]:
    return torch.utils._pytree.tree_leaves(tree)


def coo_parts(tensor: Tensor) -> tuple[Tensor, Tensor]:
    """A COO tensor's indices and values, coalesced or not."""
    return tensor._indices(), tensor._values()


def cpp_compiler() -> str | None:
    from torch._inductor.cpp_builder import get_cpp_compiler
    from torch._inductor.exc import InvalidCxxCompiler

    try:
        return get_cpp_compiler()
    except InvalidCxxCompiler:
        return None


def cpp_function(argument_types: Sequence[str], source: str) -> Callable[..., None]:
    """Builds the function `kernel` of a C++ source, with Inductor's compiler, bindings and cache."""
    from torch._inductor.codecache import CppPythonBindingsCodeCache

    return CppPythonBindingsCodeCache.load_pybinding(argument_types, source)
