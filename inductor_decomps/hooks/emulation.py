"""Generates, interprets and assembles the CUDA kernels on a machine with no GPU.

Inductor can write Triton for CPU tensors. The plugin then takes its CUDA path, and what Inductor would
launch goes to Triton's interpreter instead.
"""

import contextlib
import re
import types
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import numpy
import torch

# The size of every block that Inductor would autotune. The interpreter likes them large, and the assembler small.
_BLOCK, _ASSEMBLED_BLOCK = 64, 16
_BLOCK_NAME = re.compile(r"[XYZ]BLOCK|R\d_BLOCK")
_HEURISTICS = ("pointwise", "reduction", "persistent_reduction", "template", "foreach", "split_scan")


class Kernel:
    """Stands in for Inductor's autotuner."""

    def __init__(self, function: Any, settings: dict[str, Any], execute: bool) -> None:
        self.function, self.settings, self.execute = function, settings, execute
        self.blocks = {name: _BLOCK for name in function.arg_names if _BLOCK_NAME.fullmatch(name)}

    def run(self, *args: Any, **_: Any) -> None:
        if not self.execute:
            return
        if self.settings["inductor_meta"]["grid_type"] == "FixedGrid":
            args, grid = args[:-3], args[-3:]
        else:
            named = dict(zip(self.function.arg_names, args))
            grid = tuple(-(-named[f"{axis}numel"] // _BLOCK) for axis in "xyz" if f"{axis}numel" in named)
        interpret(self.function, grid, *args, **self.blocks)

    def assemble(self) -> Any:
        """Triton's compiled kernel for sm_90."""
        meta = self.settings["triton_meta"]
        signature = {**meta["signature"], **dict.fromkeys(self.blocks, "constexpr")}
        constants = {**meta["constants"], **dict.fromkeys(self.blocks, _ASSEMBLED_BLOCK)}
        return assemble(self.function, signature, constants, meta["configs"][0], self.settings.get("num_warps", 4))


def assemble(function: Any, signature: Any, constants: Any, attributes: Any = None, warps: int = 4) -> Any:
    import triton
    from triton.backends.compiler import GPUTarget

    source = triton.compiler.ASTSource(function, signature, constants, attributes)
    options = {"num_warps": warps, "debug": True, "sanitize_overflow": False}  # as Inductor does, to keep its asserts
    return triton.compile(source, target=GPUTarget("cuda", 90, 32), options=options)


class _Libdevice:
    """CUDA's maths library, by NumPy."""

    _NAMES = {"nearbyint": "rint", "pow": "power", "isfinited": "isfinite", "finitef": "isfinite"}  # noqa: RUF012

    def __getattr__(self, name: str) -> Callable[..., Any]:
        import triton.language as tl
        from triton.runtime.interpreter import TensorHandle

        def call(*args: Any) -> Any:
            data = getattr(numpy, self._NAMES.get(name, name))(*(arg.handle.data for arg in args))
            scalar = tl.int1 if data.dtype == bool else args[0].dtype
            return tl.tensor(
                TensorHandle(data, scalar), tl.block_type(scalar, list(data.shape)) if len(args[0].shape) else scalar
            )

        return call


def interpret(function: Any, grid: tuple[int, ...], *args: Any, **constants: Any) -> None:
    """Runs a `triton.jit` function on CPU tensors, whether or not TRITON_INTERPRET was set when it was defined."""
    import triton.language as tl
    from triton.runtime import interpreter, jit

    patched: set[Any] = set()

    def nested(helper: Any, *helper_args: Any, **kwargs: Any) -> Any:
        with _with_libdevice(helper):
            # A plain call patches the language anew, which a reduction would do for each element.
            call = _interpreted(helper).rewrite() if helper.fn in patched else _interpreted(helper)
            patched.add(helper.fn)
            return call(*helper_args, **kwargs)

    def fused_multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
        exact = a.data.astype(numpy.longdouble) * b.data + c.data
        return interpreter.TensorHandle(exact.astype(c.data.dtype), c.dtype.scalar)

    def cast(builder: Any, value: Any, to: Any) -> Any:
        if (value.dtype.scalar, to.scalar) != (tl.float32, tl.bfloat16):
            return truncating_cast(builder, value, to)
        rounded = torch.from_numpy(value.data.copy()).bfloat16().view(torch.uint16).numpy()
        return interpreter.TensorHandle(rounded, to.scalar)

    def check(_: Any, condition: Any, message: str, *where: Any) -> None:
        if not condition.data.all():
            raise AssertionError(message)

    # Triton 3.6 gives a comparison its operands' type, and converts a loop's bound in a way that NumPy 2.4 refuses.
    def binary(builder: Any, *operands: Any) -> Any:
        result = stock_binary(builder, *operands)
        return interpreter.TensorHandle(result.data, tl.int1) if result.data.dtype == bool else result

    def patch_tensor(tensor: Any, scope: Any) -> None:
        stock_patch_tensor(tensor, scope)
        scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))

    builder = interpreter.InterpreterBuilder
    truncating_cast, stock_binary, stock_patch_tensor = (
        builder.cast_impl,
        builder.binary_op,
        interpreter._patch_lang_tensor,
    )
    options = {**vars(interpreter.interpreter_builder.options), "debug": True, "sanitize_overflow": False}
    with (
        mock.patch.object(jit.JITFunction, "__call__", nested),
        mock.patch.multiple(
            builder, create_fma=fused_multiply_add, cast_impl=cast, create_assert=check, binary_op=binary
        ),
        mock.patch.object(interpreter, "_patch_lang_tensor", patch_tensor),
        mock.patch.object(interpreter.interpreter_builder, "options", types.SimpleNamespace(**options)),
        _with_libdevice(function),
        _language_restored(),
        numpy.errstate(all="ignore"),
    ):
        if 0 not in grid:
            _interpreted(function)[grid](*args, **constants)


@contextlib.contextmanager
def _with_libdevice(function: Any) -> Iterator[None]:
    names = function.fn.__globals__
    before = {name: names[name] for name in names.keys() & {"libdevice"}}
    names.update(dict.fromkeys(before, _Libdevice()))
    try:
        yield
    finally:
        names.update(before)


def _interpreted(function: Any) -> Any:
    from triton.runtime.interpreter import InterpretedFunction

    if "_interpreted" not in vars(function):
        function._interpreted = InterpretedFunction(function.fn)
    return function._interpreted


@contextlib.contextmanager
def _language_restored() -> Iterator[None]:
    """The interpreter patches Triton's language and leaves some of it so, which breaks the compiler."""
    import triton.language as tl

    owners = (tl, tl.core, tl.math, tl.tensor, tl.dtype, tl.core.tensor_descriptor_base)
    saved = [(owner, dict(vars(owner))) for owner in owners]
    try:
        yield
    finally:
        for owner, before in saved:
            for name, now in list(vars(owner).items()):
                if name not in before:
                    delattr(owner, name)
                elif before[name] is not now:
                    setattr(owner, name, before[name])


@contextlib.contextmanager
def triton_without_gpu(execute: bool = True) -> Iterator[list[Kernel]]:
    """Inside, CPU tensors compile as CUDA tensors would. Yields the kernels made so far. Caches are off."""
    from torch._inductor import config
    from torch._inductor.async_compile import AsyncCompile
    from torch._inductor.codecache import PyCodeCache
    from torch._inductor.runtime import triton_helpers, triton_heuristics
    from torch._inductor.runtime.hints import DeviceProperties

    kernels: list[Kernel] = []
    h100 = DeviceProperties("cpu", None, 132, 90, 9, 65536, 2048, warp_size=32)

    def heuristic(*_: Any, **settings: Any) -> Callable[[Any], Kernel]:
        def wrap(function: Any) -> Kernel:
            kernels.append(Kernel(function, settings, execute))
            return kernels[-1]

        return wrap

    def load(_: Any, name: str, source: str, **__: Any) -> Kernel:
        return getattr(PyCodeCache.load(source), name)

    with (
        config.patch(cpu_backend="triton", fx_graph_cache=False, compile_threads=1),
        torch._functorch.config.patch(enable_autograd_cache=False),
        mock.patch("torch.utils._triton.triton_hash_with_backend", lambda: "emulated"),
        mock.patch.object(DeviceProperties, "create", lambda device: h100),
        mock.patch.dict(vars(triton_heuristics), dict.fromkeys(_HEURISTICS, heuristic)),
        mock.patch.multiple(triton_helpers, set_driver_to_cpu=lambda: None, set_driver_to_gpu=lambda: None),
        mock.patch.object(AsyncCompile, "triton", load),
        mock.patch.multiple(PyCodeCache, modules_no_attr={}, modules=[]),
    ):
        yield kernels
