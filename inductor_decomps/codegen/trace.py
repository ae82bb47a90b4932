"""A loader's ops as data, to be examined or run again."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import sympy
from torch._inductor.ops_handler import DefaultHandler
from torch._inductor.utils import sympy_index_symbol
from torch._inductor.virtualized import V, ops

from ..hooks import patches
from ..hooks.patches import Patch

# Each costs about eight additions in a vector, and is a call for a scalar. ATen's ops have the same names.
COSTLY_FUNCTIONS = ("exp", "expm1", "log", "log1p", "sigmoid", "tanh", "erf", "sin", "cos")
# What an op costs, counted in additions. Inductor calls ATen's `div` `truediv`.
OP_COSTS = dict.fromkeys(("div", "truediv", "sqrt", "rsqrt", "reciprocal"), 4) | dict.fromkeys(COSTLY_FUNCTIONS, 8)


@dataclass(eq=False)
class Step:
    """One op of a traced loader."""

    op: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    masked: bool


class Trace(DefaultHandler):
    """What a loader does at one symbolic index. Equal ops are one step."""

    def __init__(self, load: Callable[[Sequence[sympy.Expr]], Any], index: Sequence[sympy.Expr]) -> None:
        self._steps: dict[Any, Step] = {}
        self._symbols: dict[Step, sympy.Symbol] = {}
        self._mask_depth = 0
        with V.set_ops_handler(self), patches.replaced(Patch.EARLY_INDEXING, True):
            result = load(list(index))
        self.result: Step = getattr(result, "value", result)
        self.steps = list(self._steps.values())
        # The `indirect_indexing` step behind each symbol that stands for a loaded index.
        self.indirect = {symbol: step for step, symbol in self._symbols.items()}

    def _default(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        step = Step(name, args, kwargs, self._mask_depth > 0)
        # Numbers go by their text, because 0.0 equals -0.0.
        parts = (repr(arg) if isinstance(arg, float | int | list) else arg for arg in (*args, *kwargs.values()))
        step = self._steps.setdefault(step if step.masked else (name, *kwargs, *parts), step)
        return (step, step) if name == "frexp" else step

    def masked(self, mask: Any, body: Callable[[], Any], other: Any) -> Step:
        self._mask_depth += 1
        body()
        self._mask_depth -= 1
        return self._default("masked", (mask, body, other), {})

    def indirect_indexing(self, value: Step, size: Any, check: bool = True, wrap_neg: bool = True) -> sympy.Symbol:
        step = self._default("indirect_indexing", (value, size, check, wrap_neg), {})
        return self._symbols.setdefault(step, sympy_index_symbol(f"gathered{len(self._symbols)}"))

    def loads(self) -> Iterator[Step]:
        return (step for step in self.steps if step.op == "load")

    def is_costly(self) -> bool:
        return any(step.op in COSTLY_FUNCTIONS for step in self.steps)

    def varying_with(self, symbol: sympy.Symbol) -> set[Step]:
        found: set[Step] = set()
        for step in self.steps:
            mentions = any(isinstance(arg, sympy.Expr) and arg.has(symbol) for arg in step.args)
            if mentions or any(isinstance(arg, Step) and arg in found for arg in step.args):
                found.add(step)
        return found

    def replay(self, steps: Sequence[Step], index: Mapping[sympy.Symbol, Any], known: Mapping[Step, Any]) -> Any:
        """Runs `steps`, and what they need apart from `known`, at another index. None of them may be masked."""
        done = dict(known)

        def run(part: Any) -> Any:
            if isinstance(part, sympy.Expr):
                loaded = [symbol for symbol in self.indirect if part.has(symbol)]
                return part.xreplace({**index, **{symbol: run(self.indirect[symbol]) for symbol in loaded}})
            if isinstance(part, Step) and part not in done:
                done[part] = getattr(ops, part.op)(*map(run, part.args), **part.kwargs)
            return done[part] if isinstance(part, Step) else part

        return [*map(run, steps)][-1]
