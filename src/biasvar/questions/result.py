"""What every result shares: one summary, shown as text or HTML, and a plain dictionary."""

import dataclasses
import math
import numbers
import os
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

_TEXT_WIDTH = 96


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]


class Summary(NamedTuple):
    """A result in plain words: a title, then sentences and tables in reading order."""

    title: str
    parts: Sequence[str | Table]


def printable(text: object) -> str:
    """Return text with control characters spelled out, so that it cannot drive a terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def show(value: Any) -> str:
    """Format a table cell or a figure in a sentence. A pair is an interval."""
    if isinstance(value, tuple):
        return " to ".join(map(show, value))
    if isinstance(value, numbers.Integral):
        return f"{value:,}"
    if isinstance(value, float | np.floating):
        return f"{value:,.0f}" if 1e3 <= math.fabs(value) < 1e12 else f"{value:.4g}"
    return "" if value is None else printable(value)


def percent(share: float) -> str:
    """Format a confidence level with every digit that it was given."""
    return f"{100 * share:g}%"


def parts_table(parts: Mapping[str, float], loss: float) -> Table:
    """Return the terms of a loss, each with its share."""
    shares = (round(100 * part / loss) if loss > 0 else 0 for part in parts.values())
    rows = [(*part, f"{share}%") for part, share in zip(parts.items(), shares, strict=True)]
    return Table(("part", "size", "share"), rows)


def table_lines(table: Table) -> list[str]:
    cells = [[show(cell) for cell in row] for row in (table.header, *table.rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(["", *map(str.ljust, row, widths)]).rstrip() for row in cells]


def plain(value: Any) -> Any:
    """Convert to what JSON holds. NaN and infinity become None, and a model becomes its repr."""
    if dataclasses.is_dataclass(value) and not hasattr(value, "get_params"):
        names = (field.name for field in dataclasses.fields(value))
        return {name: plain(getattr(value, name)) for name in names if not name.startswith("_")}
    if isinstance(value, np.ndarray | np.generic):
        is_plain = value.dtype.kind in "biuU" or (value.dtype == float and np.isfinite(value).all())
        return value.tolist() if is_plain else plain(value.tolist())
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, str | int) else repr(value)


class Result:
    """Base of the results. Each is a `@dataclass(frozen=True, eq=False, repr=False)`."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, np.ndarray):
                view = value.view()
                view.flags.writeable = False
                object.__setattr__(self, name, view)

    def summary(self) -> Summary:
        raise NotImplementedError

    def to_dict(self) -> dict[str, Any]:
        """Return the public fields as plain Python values, ready for `json.dumps`."""
        return dict(plain(self))

    def __repr__(self) -> str:
        title, parts = self.summary()
        lines = [printable(title)]
        for part in parts:
            if isinstance(part, Table):
                lines += table_lines(part)
            else:
                lines += textwrap.wrap(printable(part), _TEXT_WIDTH)
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        from biasvar.report.html import fragment

        return fragment(self.summary())

    def to_html(self, path: str | os.PathLike[str]) -> None:
        """Write one self-contained page, with pictures. A failure leaves an old file as it was."""
        from biasvar.report.page import write_page

        write_page(path, {"": self})


class PlottedResult(Result):
    """A result with a picture."""

    def plot(self, ax: Any = None, *, kind: str | None = None) -> Any:
        """Draw on a matplotlib axes and return it. `kind` picks among several pictures."""
        from biasvar.report.plots import draw

        return draw(self, ax, kind)
