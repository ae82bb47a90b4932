"""The facts in a report, and the verdict that follows from them."""

import math
from dataclasses import dataclass, field
from typing import Any

from ..decisions import Decision
from ..hooks.inspecting.recording import Graph, Kernel

# However steady the times look, a smaller difference is noise.
LEAST_NOISE = 0.05


@dataclass(repr=False)
class Findings:
    name: str
    graphs: list[Graph]
    decisions: list[Decision]
    missed: list[Decision] = field(default_factory=list)  # ops that no rule was asked about
    recompiles: list[Any] = field(default_factory=list)  # see `tracing.Recompiles`
    unseen_workers: int = 0  # the processes that a script started
    largest_ops: list[Any] = field(default_factory=list)  # of eager's step, once measured; see `profiling.OpShare`
    _first_call_seconds: float = 0.0
    # Once measured, each of these has an entry for eager, stock and the plugin, where it applies.
    microseconds: dict[str, float] | None = None
    noise: dict[str, float] | None = None  # the spread of the middle half of the times, as a share of their median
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
    def _may_be_cached(self) -> bool:
        """Whether some kernels may have been built before, which leaves most of a first compile out of its time."""
        return any(graph.kernels and not graph.was_built for graph in self.graphs)

    @property
    def _cache_remark(self) -> str:
        sides = {"the plugin's": self, "stock's": self.stock}
        cached = " and ".join(name for name, side in sides.items() if side and side._may_be_cached)
        if not cached:
            return "Both built their kernels."
        came = "came" if all(kernel.language == "C++" for kernel in self.kernels) else "may have come"
        return f"Kernels of {cached} {came} from the disk cache, so a first call takes longer."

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
            if self.unseen_workers:
                unseen = f"What its {self.unseen_workers} worker processes compile is not seen; use num_workers=0."
                opening = f"{opening if took else 'No rule applied in the main process.'} {unseen}"
            return [opening, coverage, "Nothing is timed yet: `inspect(...).measure()` does that."]
        best = min("eager", "stock", key=times.__getitem__)
        gain = times[best] / times["plugin"]
        noise = max(LEAST_NOISE, *((self.noise or {}).get(name, 0) for name in (best, "plugin")))
        is_noise = max(gain, 1 / gain) < 1 + noise or (not took and best == "stock")
        is_worth_it = took and gain > 1 and not is_noise
        remark = ", which is within the noise" * is_noise + "; no rule applied, so its code is stock's" * (not took)
        ours = ", ".join(op.name for op in self.largest_ops if op.is_ours)
        repaid = f", which {self.calls_to_repay} calls repay" if is_worth_it else ""
        return [
            f"{'Worth' if is_worth_it else 'Not worth'} turning on: "
            f"{gain:.2f}x the speed of {best}, the next best{remark}.",
            f"Its ops{f' ({ours})' * bool(ours)} are {shares['eager']:.0%} of eager's step "
            f"and {shares['plugin']:.0%} of its own. {coverage}",
            f"Compiling took {compiling['plugin']:.1f} s against stock's {compiling['stock']:.1f} s{repaid}. "
            + self._cache_remark,
        ]
