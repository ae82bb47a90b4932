"""A report as plain tables, which the terminal and the page both show."""

import os
import re
from typing import Any, NamedTuple

from rich import box, filesize
from rich.console import Group
from rich.table import Table as RichTable
from rich.text import Text

from ..decisions import Decision
from .findings import Findings


class Table(NamedTuple):
    title: str
    columns: list[str]
    rows: list[list[str]]


def _place(file: str, line: int) -> str:
    within_packages = re.split(r"(?:site|dist)-packages/", file)[-1]
    return f"{within_packages.removeprefix(os.getcwd() + os.sep)}:{line}"


def _where(decision: Decision) -> str:
    """The user's own line first, then the module, then the library's line."""
    places = dict.fromkeys(
        _place(*at) for at in [(decision.user_file, decision.user_line), (decision.file, decision.line)] if at[0]
    )
    modules = [f"in {decision.modules[0]}{' and others' * (len(decision.modules) > 1)}"] if decision.modules else []
    first, *library = places
    return ", ".join([first, *modules, *(f"through {place}" for place in library)])


def _decisions(title: str, made: list[Decision], *columns: str) -> Table:
    rows = [[_where(d), _names([d.op]), str(d.count), d.rule, d.detail, d.advice][: 4 + len(columns)] for d in made]
    return Table(title, ["where", "op", "count", "rule", *columns], rows)


def _names(ops: Any) -> str:
    return ", ".join(op.removeprefix("aten.") for op in ops)


def _primitive(kernel: str) -> str:
    ours = re.search(r"decomps_(\w+?)_fused", kernel)
    return ours[1].replace("_", " ") if ours else "Inductor's"


def _comparison(report: Findings) -> Table:
    sides = {"stock": report.stock, "plugin": report}
    columns = ["eager"] * bool(report.microseconds) + [name for name, side in sides.items() if side]

    def row(title: str, values: Any, form: Any) -> list[str]:
        return [title, *(form(values[name]) if name in values else "" for name in columns)]

    def each(measure: Any) -> dict[str, Any]:
        return {name: measure(side) for name, side in sides.items() if side}

    rows = [
        row("generated kernels", each(lambda side: len(side.kernels)), str),
        row("calls left to ATen", each(lambda side: len(side.aten_calls)), str),
        row("intermediate buffers", each(lambda side: side.intermediate_bytes), filesize.decimal),
    ]
    if report.microseconds:
        rows.append(row("time", report.microseconds, lambda time: f"{time / 1000:.3f} ms"))
        rows.append(row("share in warps, resizes and scatters", report.share_of_step, "{:.0%}".format))
        rows.append(row("peak memory", report.peak_bytes, filesize.decimal))
        rows.append(row("compile time", report.compile_seconds, "{:.1f} s".format))
        rows.append(row("largest difference from eager", report.difference_from_eager, "{:.1e}".format))
    return Table(f"Summary of {report.name}", ["", *columns], rows)


def tables(report: Findings) -> list[Table]:
    graphs = [(f"{number} {graph.phase}", graph) for number, graph in enumerate(report.graphs)]
    found = [
        _comparison(report),
        _decisions("Rules applied", report.applied, "strategy"),
        _decisions("Rules declined", report.declined, "reason", "what to do"),
        _decisions("Ops that ran without the plugin", report.missed, "reason", "what to do"),
        Table("Recompiles", ["function", "graphs", "last cause"], [[*map(str, row)] for row in report.recompiles]),
        Table(
            "The largest ops in eager",
            ["op", "share", "of our families"],
            [[op.name, f"{op.share:.0%}", "yes" if op.is_ours else "no"] for op in report.largest_ops],
        ),
        Table(
            "Kernels",
            ["graph", "language", "kernel", "fused ops"],
            [
                [title, kernel.language, _primitive(kernel.name), _names(kernel.ops)]
                for title, graph in graphs
                for kernel in graph.kernels
            ],
        ),
        Table(
            "Calls left to ATen",
            ["graph", "ops"],
            [[title, _names(dict.fromkeys(graph.aten_calls))] for title, graph in graphs if graph.aten_calls],
        ),
    ]
    if not report.decisions:
        found[1] = Table("Rules applied", ["none"], [["No warp, resize or scatter was compiled."]])
    return [table for table in found if table.rows]


def printable(text: str) -> Text:
    """Neither markup nor a control character in the user's names reaches the terminal."""
    return Text("".join(c if c.isprintable() else repr(c)[1:-1] for c in text))


def drawn(table: Table) -> RichTable:
    title = printable(table.title)
    result = RichTable(title=title, title_justify="left", box=box.SIMPLE_HEAD, min_width=len(title))
    for column in table.columns:
        result.add_column(column, overflow="fold")
    for row in table.rows:
        result.add_row(*map(printable, row))
    return result


def renderable(report: Findings) -> Group:
    return Group(*map(printable, report.verdict), Text(), *map(drawn, tables(report)))
