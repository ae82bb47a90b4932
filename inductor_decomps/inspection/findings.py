"""The facts in a report, and the verdict that follows from them."""

import math
from dataclasses import dataclass, field
from typing import Any

from ..decisions import Decision
from ..hooks.inspecting.recording import Graph, Kernel

# A smaller gain is within the noise of a timing.
SMALLEST_GAIN = 1.05


@dataclass(repr=False)
class Findings:
    name: str
    graphs: list[Graph]
    decisions: list[Decision]
    missed: list[Decision] = field(default_factory=list)  # ops that no rule was asked about
    _first_call_seconds: float = 0.0
    # Once measured, each of these has an entry for eager, stock and the plugin, where it applies.
    microseconds: dict[str, float] | None = None
    difference_from_eager: dict[str, float] | None = None
    compile_seconds: dict[str, float] | None = None
    peak_bytes: dict[str, int] | None = None
    share_of_step: dict[str, float] | None = None

    @property
    def stock(self) -> Any:
        return None

    @property
    def applied(self) -> list[Decision]:
        return [decision for decision in self.decisions if decision.applied]

    @property
    def declined(self) -> list[Decision]:
        return [decision for decision in self.decisions if not decision.applied]

    @property
    def kernels(self) -> list[Kernel]:
        return [kernel for graph in self.graphs for kernel in graph.kernels]

    @property
    def aten_calls(self) -> list[str]:
        return [call for graph in self.graphs for call in graph.aten_calls]

    @property
    def intermediate_bytes(self) -> int:
        return sum(graph.intermediate_bytes for graph in self.graphs)

    @property
    def calls_to_repay(self) -> int | None:
        """After how many calls the plugin, compiling included, is ahead of both eager and stock. None if never."""
        times, compiling = self.microseconds, self.compile_seconds
        if not (times and compiling) or times["plugin"] >= min(times["eager"], times["stock"]):
            return None
        extra = {name: compiling["plugin"] - compiling.get(name, 0) for name in ("eager", "stock")}
        return max(1, *(math.ceil(1e6 * extra[name] / (times[name] - times["plugin"])) for name in extra))

    @property
    def verdict(self) -> list[str]:
        """Three lines: whether the plugin is worth turning on, what it took and missed, and what it costs."""
        took, declined, missed = (sum(d.count for d in made) for made in (self.applied, self.declined, self.missed))
        coverage = f"Its rules applied {took} times and declined {declined}; {missed} such ops ran without it."
        times, shares, compiling = self.microseconds, self.share_of_step, self.compile_seconds
        if not (times and shares and compiling):
            opening = "The plugin has work to do here." if took else "Not worth turning on: no rule applied."
            return [opening, coverage, "Nothing is timed yet: `inspect(...).measure()` does that."]
        best = min("eager", "stock", key=times.__getitem__)
        gain = times[best] / times["plugin"]
        is_worth_it = took and gain >= SMALLEST_GAIN
        repaid = f", which {self.calls_to_repay} calls repay" if is_worth_it else ""
        return [
            f"{'Worth' if is_worth_it else 'Not worth'} turning on: {gain:.2f}x the speed of {best}, the next best.",
            f"Its ops are {shares['eager']:.0%} of eager's step and {shares['plugin']:.0%} of its own. {coverage}",
            f"Compiling took {compiling['plugin']:.1f} s against stock's {compiling['stock']:.1f} s{repaid}.",
        ]
