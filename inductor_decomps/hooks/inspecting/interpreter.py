"""Triton's interpreter, corrected where it differs from a GPU or is too slow for tests."""

import ast
import contextlib
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import numpy
import torch


class _Libdevice:
    """CUDA's maths library, by NumPy, or by torch for what NumPy lacks."""

    _NAMES = {"nearbyint": "rint", "llrint": "rint", "pow": "power"}  # noqa: RUF012
    _NAMES |= {"isfinited": "isfinite", "finitef": "isfinite"}

    def __getattr__(self, name: str) -> Callable[..., Any]:
        import triton.language as tl
        from triton.runtime.interpreter import TensorHandle

        def call(*args: Any) -> Any:
            by_torch = lambda *arrays: getattr(torch, name)(*map(torch.tensor, arrays)).numpy()
            data = getattr(numpy, self._NAMES.get(name, name), by_torch)(*(arg.handle.data for arg in args))
            scalar = tl.int1 if data.dtype == bool else args[0].dtype
            if name == "llrint":
                data, scalar = data.astype(numpy.int64), tl.int64
            return tl.tensor(
                TensorHandle(data, scalar), tl.block_type(scalar, list(data.shape)) if len(args[0].shape) else scalar
            )

        return call


def _running(reduction: Any, tensors: Sequence[Any], axis: int) -> list[Any]:
    """An inclusive scan in a few steps on whole arrays. The interpreter's own takes a step for each element."""
    combine = _interpreted(reduction.combine_fn).rewrite()
    arrays = [numpy.moveaxis(tensor.handle.data.copy(), axis, 0) for tensor in tensors]
    for step in range((len(arrays[0]) - 1).bit_length()):
        sides = [*(numpy.roll(array, 2**step, 0) for array in arrays), *arrays]
        combined = combine(*(reduction.to_tensor(side, like.dtype) for side, like in zip(sides, [*tensors] * 2)))
        for array, result in zip(arrays, combined if len(arrays) > 1 else [combined]):
            array[2**step :] = result.handle.data[2**step :]
    return [numpy.moveaxis(array, 0, axis) for array in arrays]


def _scan(scan: Any, tensors: Sequence[Any]) -> list[Any]:
    return [scan.to_tensor(array, like.dtype) for array, like in zip(_running(scan, tensors, scan.axis), tensors)]


def _reduce(reduction: Any, tensors: Sequence[Any]) -> list[Any]:
    tensors, axis = reduction.unravel(tensors, reduction.axis)
    totals = (array.take([-1] if reduction.keep_dims else -1, axis) for array in _running(reduction, tensors, axis))
    return [reduction.to_tensor(total, like.dtype) for total, like in zip(totals, tensors)]


def _negating_blocks(transformer: ast.NodeTransformer, node: ast.UnaryOp) -> ast.expr:
    """The interpreter takes `not block` for False, so an argmax would pass over NaNs."""
    transformer.generic_visit(node)
    if not isinstance(node.op, ast.Not):
        return node
    negate = ast.parse("lambda x: x == 0 if hasattr(x, 'handle') else not x", mode="eval").body
    return ast.Call(negate, [node.operand], [])


def interpret(function: Any, grid: tuple[int, ...], *args: Any, **constants: Any) -> None:
    """Runs a `triton.jit` function on CPU tensors, whether or not TRITON_INTERPRET was set when it was defined."""
    import triton.language as tl
    from triton.runtime import interpreter, jit

    patched: set[Any] = set()

    def nested(helper: Any, *helper_args: Any, **kwargs: Any) -> Any:
        if helper is tl.sort:  # its network takes seconds to interpret
            (block,) = helper_args
            return tl.tensor(interpreter.TensorHandle(numpy.sort(block.handle.data), block.dtype), block.type)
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

    def atomic(builder: Any, op: Any, pointer: Any, value: Any, *rest: Any) -> Any:
        """Its C++ takes a broadcast value for a dense one."""
        dense = interpreter.TensorHandle(value.data.copy(), value.dtype)
        return stock_atomic(builder, op, pointer, dense, *rest)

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
    stock_atomic = builder.create_atomic_rmw
    options = {**vars(interpreter.interpreter_builder.options), "debug": True, "sanitize_overflow": False}
    with (
        mock.patch.object(jit.JITFunction, "__call__", nested),
        mock.patch.multiple(
            builder,
            create_fma=fused_multiply_add,
            cast_impl=cast,
            create_assert=check,
            binary_op=binary,
            create_atomic_rmw=atomic,
        ),
        mock.patch.object(interpreter.ScanOps, "generic_scan", _scan),
        mock.patch.object(interpreter.ReduceOps, "generic_reduce", _reduce),
        mock.patch.object(interpreter.ASTTransformer, "visit_UnaryOp", _negating_blocks, create=True),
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
