"""Simplifies addresses while the ranges of their indices are still known.

A reshape leaves remainders in addresses, and Inductor vectorises no loop along one. Most never wrap around.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import sympy
from torch._inductor.ops_handler import WrapperHandler
from torch._inductor.virtualized import V
from torch.utils._sympy.functions import FloorDiv, ModularIndexing

Loader = Callable[[Sequence[sympy.Expr]], Any]
Ranges = Mapping[sympy.Symbol, sympy.Expr]


def simplified(expr: Any, ranges: Ranges) -> sympy.Expr:
    """`expr` for indices that lie from zero up to their ranges."""

    def split(base: sympy.Expr, divisor: sympy.Expr, modulus: sympy.Expr) -> sympy.Expr:
        """Heads that move from the channels to the batch leave (32 * item + channel) % 256, with channel under 32."""
        for index, length in ranges.items() if divisor == 1 else ():
            rest = sympy.expand(base - index)
            if index not in sympy.Add.make_args(base) or rest.has(index) or not rest.is_nonnegative or length == 0:
                continue
            steps, period = FloorDiv(rest, length), FloorDiv(modulus, length)
            if sympy.expand(steps * length - rest) == 0 == sympy.expand(period * length - modulus):
                return index + length * ModularIndexing(steps, 1, period)
        return ModularIndexing(base, divisor, modulus)

    return V.graph.sizevars.simplify_with_ranges(sympy.sympify(expr), ranges).replace(ModularIndexing, split)


def with_simple_addresses(load: Loader, ranges: Ranges) -> Loader:
    """`load`, for indices within `ranges`, which has a symbol for each of them in order."""

    def simple_load(index: Sequence[sympy.Expr]) -> Any:
        def placed(expr: Any) -> sympy.Expr:
            return simplified(expr, ranges).xreplace(dict(zip(ranges, map(sympy.sympify, index))))

        class Placed(WrapperHandler):
            def load(self, name: str, expr: sympy.Expr) -> Any:
                return self._inner.load(name, placed(expr))

            def index_expr(self, expr: sympy.Expr, dtype: Any) -> Any:
                return self._inner.index_expr(placed(expr), dtype)

            def value_expr(self, expr: sympy.Expr, dtype: Any) -> Any:
                return self._inner.value_expr(placed(expr), dtype)

        with V.set_ops_handler(Placed(V.get_ops_handler())):
            return load(list(ranges))

    return simple_load
