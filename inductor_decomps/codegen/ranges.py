"""Simplifies an operand's addresses while the ranges of its indices are still known."""

import copy
from collections.abc import Sequence
from typing import Any

import sympy
from torch._inductor.ops_handler import WrapperHandler
from torch._inductor.virtualized import V
from torch.utils._sympy.functions import FloorDiv, ModularIndexing

from .operand import Operand
from .trace import COSTLY_FUNCTIONS


def calls_functions_by_lane(operand: Operand) -> bool:
    """Whether it has a costly function, and an address that wraps around along its innermost axis."""
    trace, axes = operand.trace(), [symbol for symbol, size in zip(operand.symbols(), operand.size) if size != 1]
    wraps = (part for load in trace.loads() for part in load.args[1].atoms(FloorDiv, ModularIndexing))
    return any(step.op in COSTLY_FUNCTIONS for step in trace.steps) and any(part.has(*axes[-1:]) for part in wraps)


def within_its_size(operand: Operand) -> Operand:
    """A reshape leaves remainders in addresses, and Inductor vectorises no loop along one. Most never wrap around."""
    steps, symbols = operand.trace().steps, operand.symbols()
    exprs = [arg for step in steps for arg in step.args if isinstance(arg, sympy.Expr)]
    if not any(expr.has(ModularIndexing) for expr in exprs) or any(s.op in ("masked", "check_bounds") for s in steps):
        return operand
    ranges = dict(zip(symbols, map(sympy.sympify, operand.size)))

    def load(index: Sequence[sympy.Expr]) -> Any:
        def placed(expr: Any) -> sympy.Expr:
            simple = V.graph.sizevars.simplify_with_ranges(sympy.sympify(expr), ranges)
            return simple.xreplace(dict(zip(symbols, map(sympy.sympify, index))))

        class Placed(WrapperHandler):
            def load(self, name: str, expr: sympy.Expr) -> Any:
                return self._inner.load(name, placed(expr))

            def index_expr(self, expr: sympy.Expr, dtype: Any) -> Any:
                return self._inner.index_expr(placed(expr), dtype)

            def value_expr(self, expr: sympy.Expr, dtype: Any) -> Any:
                return self._inner.value_expr(placed(expr), dtype)

        with V.set_ops_handler(Placed(V.get_ops_handler())):
            return operand.load(symbols)

    simplified = copy.copy(operand)
    simplified.load = load
    return simplified
