"""`inspect`, and the report that it returns."""

import dataclasses
import difflib
import functools
import importlib.util
import io
import json
import math
import os
import pathlib
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ..hooks import compatibility
from .findings import Findings

if TYPE_CHECKING:
    from .running import Call


_MEASURED = ("verdict", "compile_seconds", "peak_bytes", "share_of_step", "calls_to_repay", "noise")


def inspect(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> "Report":
    """Compiles and runs a function or module with the plugin, backward too, and reports what became of it.

    The model, the inputs, the random state and other compiled functions are left as they were.
    """
    compatibility.require_for_reports()
    from ..hooks.inspecting.tracing import uncompiled
    from .running import Call

    if not callable(function):
        raise TypeError(f"inspect() takes a function or a module, not {type(function).__name__}")
    call = Call(function := uncompiled(function), args, kwargs)
    return Report(getattr(function, "__qualname__", type(function).__name__), _call=call, **call.record(True, False))


@dataclasses.dataclass(repr=False)
class Report(Findings):
    """What `inspect` found, and ways to measure, compare and save it."""

    _call: "Call | None" = None  # a script's report has none, and so no comparison with stock
    _as_triton: bool = False

    @functools.cached_property
    def stock(self) -> "Report | None":
        """The same report for stock `torch.compile`. It is compiled when first needed."""
        return Report(self.name, **self._call.record(False, self._as_triton)) if self._call else None

    def _own_call(self) -> "Call":
        if self._call is None:
            raise ValueError("only a report from inspect() can run its function again")
        return self._call

    def triton(self) -> "Report":
        """The report that CUDA tensors of the same shapes would give. It needs Triton, but no GPU."""
        if importlib.util.find_spec("triton") is None:
            raise ModuleNotFoundError("showing Triton source needs Triton: pip install triton")
        return Report(self.name, _call=self._call, _as_triton=True, **self._own_call().record(True, True))

    def measure(self, seconds: float = 1.0) -> "Report":
        """Adds times, memory and differences for eager, stock and the plugin, and so completes the verdict."""
        call, sides = self._own_call(), {"stock": self.stock, "plugin": self}  # stock's first compile is the cold one
        vars(self).update(call.measure(seconds))
        warm = self.microseconds or {}
        self.compile_seconds = {
            name: max(s._first_call_seconds - warm[name] / 1e6, 0) for name, s in sides.items() if s
        }
        return self

    def diff(self) -> str:
        """A unified diff from stock's generated code to the plugin's."""
        self._own_call()
        before, after = ("".join(g.source for g in side.graphs).splitlines(True) for side in (self.stock, self))  # type: ignore[union-attr]
        return "".join(difflib.unified_diff(before, after, "stock", "plugin"))

    def to_json(self) -> str:
        def side(report: Report) -> dict[str, Any]:
            return {"graphs": [dataclasses.asdict(graph) for graph in report.graphs]}

        gaps = self.difference_from_eager
        differences = {name: gap if gap < math.inf else None for name, gap in gaps.items()} if gaps else None
        content = {
            "name": self.name,
            "decisions": [dataclasses.asdict(decision) for decision in self.decisions],
            "plugin": side(self),
            "stock": self.stock and side(self.stock),
            "microseconds": self.microseconds,
            "difference_from_eager": differences,
            "missed": [dataclasses.asdict(decision) for decision in self.missed],
            **{key: [row._asdict() for row in getattr(self, key)] for key in ("recompiles", "largest_ops")},
            **{key: getattr(self, key) for key in _MEASURED},
        }
        return json.dumps(content, indent=1)

    def to_html(self) -> str:
        from .page import page

        return page(self)

    def save(self, path: str | os.PathLike[str]) -> pathlib.Path:
        """Writes a `.json` file, an `.html` page, or else a folder of source files."""
        path = pathlib.Path(path)
        if path.suffix in (".json", ".html"):
            files = {path: self.to_json() if path.suffix == ".json" else self.to_html()}
        else:
            files = {}
            for side, report in (("plugin", self), ("stock", self.stock)):
                for number, graph in enumerate(report.graphs if report else []):
                    folder = path / side / f"{number}_{graph.phase}"
                    files[folder / "graph.py"] = graph.source
                    for kernel in graph.kernels:
                        name = re.sub(r"\W", "_", kernel.name)
                        name = name if len(name) <= 200 else f"{name[:180]}_{name[-19:]}"
                        files[folder / (name + (".cpp" if kernel.language == "C++" else ".py"))] = kernel.source
        for file, text in files.items():
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text, encoding="utf-8")
        return path

    def __rich__(self) -> Any:
        from .tables import renderable

        return renderable(self)

    def __str__(self) -> str:
        from rich.console import Console

        text = io.StringIO()
        Console(file=text, width=120, force_jupyter=False, color_system=None).print(self)
        return text.getvalue()

    __repr__ = __str__

    def _repr_html_(self) -> str:
        from .page import page

        return page(self, tables_only=True)
