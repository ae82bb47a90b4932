"""A report as one self-contained HTML page."""

import itertools
import pathlib
import re

import jinja2
import markupsafe
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_by_name

from .findings import Findings
from .tables import tables

_HEADER = re.compile(r"(?s)#ifndef (INDUCTOR_DECOMPS\w+)\n.*?#endif  // \1\n")


def _highlighted(source: str, language: str) -> markupsafe.Markup:
    lexer = get_lexer_by_name("cpp" if language == "C++" else "python")
    return markupsafe.Markup(highlight(source, lexer, HtmlFormatter(cssclass="code")))


def page(report: Findings, tables_only: bool = False) -> str:
    environment = jinja2.Environment(loader=jinja2.FileSystemLoader(pathlib.Path(__file__).parent), autoescape=True)
    environment.filters.update(
        highlighted=_highlighted,
        without_headers=lambda source: _HEADER.sub("", source),
        headers=lambda source: "".join(match[0] for match in _HEADER.finditer(source)),
    )
    return environment.get_template("page.html.jinja").render(
        report=report,
        tables=tables(report),
        tables_only=tables_only,
        pairs=list(itertools.zip_longest(report.stock.graphs if report.stock else [], report.graphs)),
        colours=markupsafe.Markup(HtmlFormatter().get_style_defs(".code")),
    )
