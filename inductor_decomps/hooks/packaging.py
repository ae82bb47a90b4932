"""Sends AOTInductor's compile through an overlay."""

from collections.abc import Callable
from typing import Any

from . import patches
from .compiler import Overlay, compile_with
from .patches import Patch


def package_with(overlay: Overlay, stock_package: Callable[[], Any]) -> Any:
    def first_call(stock: Any, module: Any, inputs: Any, inner_compile: Any, config_patches: dict[str, Any]) -> Any:
        with patches.replaced(Patch.COMPILE_FX, stock):  # it calls itself
            return compile_with(overlay, module, inputs, config_patches, generate=inner_compile)

    with patches.wrapped({Patch.COMPILE_FX: first_call}):
        return stock_package()
