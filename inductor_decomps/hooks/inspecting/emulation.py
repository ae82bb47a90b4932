"""Generates, interprets and assembles the CUDA kernels on a machine with no GPU.

Inductor can write Triton for CPU tensors. The plugin then takes its CUDA path, and what Inductor would
launch goes to Triton's interpreter instead.
"""

import contextlib
import functools
import re
import uuid
from collections.abc import Callable, Iterator
from typing import Any

import torch

from .. import patches
from ..patches import Patch
from .interpreter import interpret

# In the interpreter, the size of every block that Inductor would autotune.
_BLOCK = 64
_BLOCK_NAME = re.compile(r"[XYZ]BLOCK|R\d_BLOCK")
_HEURISTICS = ("pointwise", "reduction", "persistent_reduction", "template", "user_autotune", "foreach", "split_scan")


class Kernel:
    """Stands in for Inductor's autotuner, which `heuristic` would have made."""

    def __init__(self, function: Any, heuristic: Any, settings: dict[str, Any], execute: bool) -> None:
        self.function, self.heuristic, self.settings, self.execute = function, heuristic, settings, execute
        self.blocks = {name: _BLOCK for name in function.arg_names if _BLOCK_NAME.fullmatch(name)}

    def configs(self) -> list[Any]:
        """The block sizes and the numbers of warps that Inductor would try."""
        return self.heuristic(**self.settings)(self.function).configs

    def use_first_config(self, **_: Any) -> bool:
        """torch 2.16 calls this in place of timing a kernel that asserts. It asks whether there was a choice."""
        return False

    def run(self, *args: Any, **_: Any) -> None:
        if not self.execute:
            return
        if self.settings["inductor_meta"]["grid_type"] == "FixedGrid":
            args, grid = args[:-3], args[-3:]
        else:
            named = dict(zip(self.function.arg_names, args))
            grid = tuple(-(-named[f"{axis}numel"] // _BLOCK) for axis in "xyz" if f"{axis}numel" in named)
        interpret(self.function, grid, *args, **self.blocks)

    def assemble(self, capability: int = 90, config: Any = None) -> Any:
        """Triton's compiled kernel, by default for the first of `configs`."""
        meta, chosen = self.settings["triton_meta"], config or self.configs()[0]
        signature = {**meta["signature"], **dict.fromkeys(self.blocks, "constexpr")}
        constants = {**meta["constants"], **{name: chosen.kwargs[name] for name in self.blocks}}
        fuses = meta.get("enable_fp_fusion", True)
        return assemble(self.function, signature, constants, meta["configs"][0], chosen.num_warps, capability, fuses)


def assemble(
    function: Any,
    signature: Any,
    constants: Any,
    attributes: Any = None,
    warps: int = 4,
    capability: int = 90,
    fuses: bool = True,
) -> Any:
    import triton
    from triton.backends.compiler import GPUTarget

    source = triton.compiler.ASTSource(function, signature, constants, attributes)
    options = {"num_warps": warps, "debug": True, "sanitize_overflow": False}  # as Inductor does, to keep its asserts
    options["enable_fp_fusion"] = fuses
    return triton.compile(source, target=GPUTarget("cuda", capability, 32), options=options)


@contextlib.contextmanager
def triton_without_gpu(execute: bool = True) -> Iterator[list[Kernel]]:
    """Inside, CPU tensors compile as CUDA tensors would. Yields the kernels made so far. Caches are off."""
    from torch._inductor import config
    from torch._inductor.codecache import PyCodeCache
    from torch._inductor.runtime import triton_heuristics
    from torch._inductor.runtime.hints import DeviceProperties

    kernels: list[Kernel] = []
    unique = uuid.uuid4().hex  # it is in each kernel's source, so no cache serves an emulated kernel to a later compile
    h100 = DeviceProperties("cpu", None, 132, 90, 9, 65536, 2048, warp_size=32)

    def heuristic(stock: Any, **settings: Any) -> Callable[[Any], Kernel]:
        def wrap(function: Any) -> Kernel:
            kernels.append(Kernel(function, stock, settings, execute))
            return kernels[-1]

        return wrap

    def load(_: Any, name: str, source: str, **__: Any) -> Kernel:
        return getattr(PyCodeCache.load(source), name)

    heuristics = {name: functools.partial(heuristic, getattr(triton_heuristics, name)) for name in _HEURISTICS}
    with (
        config.patch(cpu_backend="triton", fx_graph_cache=False, compile_threads=1),
        torch._functorch.config.patch(enable_autograd_cache=False),
        patches.replaced(Patch.TRITON_HASH, lambda: unique),
        patches.replaced(Patch.DEVICE, lambda device: h100),
        patches.updated(Patch.AUTOTUNERS, heuristics),
        patches.updated(Patch.DRIVERS, dict.fromkeys(["set_driver_to_cpu", "set_driver_to_gpu"], lambda: None)),
        patches.replaced(Patch.TRITON_BUILD, load),
    ):
        yield kernels
