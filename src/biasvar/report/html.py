"""A result's summary as HTML. Whatever the user named stays text."""

import html
import numbers
from collections.abc import Iterable
from typing import Any

from biasvar.questions.result import Summary, Table, printable, show


def element(tag: str, text: object) -> str:
    """Return an element that holds nothing but this text."""
    return f"<{tag}>{html.escape(printable(text))}</{tag}>"


def _row(tag: str, cells: Iterable[Any], sides: list[str]) -> str:
    inner = (
        f'<{tag} style="text-align:{side}">{html.escape(show(cell))}</{tag}>'
        for cell, side in zip(cells, sides, strict=True)
    )
    return f"<tr>{''.join(inner)}</tr>"


def _is_figure(cell: Any) -> bool:
    is_percentage = isinstance(cell, str) and cell.endswith("%")
    return is_percentage or isinstance(cell, numbers.Number | tuple)


def _table(table: Table) -> str:
    columns = range(len(table.header))
    sides = ["right" if any(_is_figure(row[c]) for row in table.rows) else "left" for c in columns]
    body = "".join(_row("td", row, sides) for row in table.rows)
    return f"<table><thead>{_row('th', table.header, sides)}</thead><tbody>{body}</tbody></table>"


def body(parts: Iterable[str | Table]) -> str:
    """Return sentences as paragraphs and tables as tables."""
    return "\n".join(_table(p) if isinstance(p, Table) else element("p", p) for p in parts)


def fragment(summary: Summary) -> str:
    """Return the HTML that a notebook shows for a result."""
    # The class names ask Jupyter not to typeset what lies between dollar signs.
    opening = '<div class="biasvar tex2jax_ignore mathjax_ignore">'
    return f"{opening}{element('h4', summary.title)}\n{body(summary.parts)}</div>"
