"""A report as plain tables, which the terminal and the page both show."""

import os
from typing import Any, NamedTuple

from rich import box, filesize
from rich.console import Group
from rich.table import Table as RichTable
from rich.text import Text

from .report import Report


class Table(NamedTuple):
    title: str
    columns: list[str]
    rows: list[list[str]]


def _place(file: str, line: int) -> str:
    inside = file.startswith(os.getcwd() + os.sep)
    return f"{os.path.relpath(file) if inside else file}:{line}"


def _names(ops: Any) -> str:
    return ", ".join(op.removeprefix("aten.") for op in ops)


def _comparison(report: Report) -> Table:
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
        rows.append(row("largest difference from eager", report.difference_from_eager, "{:.1e}".format))
    return Table(f"Summary of {report.name}", ["", *columns], rows)


def tables(report: Report) -> list[Table]:
    graphs = [(f"{number} {graph.phase}", graph) for number, graph in enumerate(report.graphs)]
    found = [
        _comparison(report),
        Table(
            "Rules applied",
            ["where", "op", "rule", "strategy"],
            [[_place(d.file, d.line), _names([d.op]), d.rule, d.detail] for d in report.applied],
        ),
        Table(
            "Rules declined",
            ["where", "op", "rule", "reason", "what to do"],
            [[_place(d.file, d.line), _names([d.op]), d.rule, d.detail, d.advice] for d in report.declined],
        ),
        Table(
            "Kernels",
            ["graph", "language", "fused ops"],
            [[title, kernel.language, _names(kernel.ops)] for title, graph in graphs for kernel in graph.kernels],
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


def renderable(report: Report) -> Group:
    return Group(*map(drawn, tables(report)))
