"""Fetches DuckDB's columns as arrays: floats where every cell is a plain number, and else text.

A column's first cells suggest how to read it, and the scan holds every other cell to that. What is
left as text may still be numbers or dates: `spellings.py` judges it, more slowly.
"""

import re
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import duckdb
import numpy as np

# The marks for a gap, in lower case.
MISSING = frozenset({"", "na", "n/a", "nan", "null", "#n/a", "<na>", "?", r"\n"})

_IS_MISSING = rf"(?i)\s*({'|'.join(map(re.escape, sorted(MISSING)))})\s*"
_NUMBER_TYPES = re.compile(r"U?(TINY|SMALL|BIG|HUGE)?INT(EGER)?|FLOAT|DOUBLE|DECIMAL\([\d, ]+\)")
_FIRST_ROWS, _FIRST_CELLS = 2000, 50_000


class _Plain(NamedTuple):
    """One way of writing numbers."""

    mark: str | None
    cell: str
    unproven: str | None  # In cells like these, the mark may set off thousands.
    cast: str  # SQL that gives NULL for other cells. DuckDB would read a code like 2_1 as 21.


_PLAIN = (
    _Plain(
        None,
        r"\d+",
        None,
        "CASE WHEN NOT (contains({0}, '_') OR contains({0}, '.')) THEN TRY_CAST({0} AS DOUBLE) END",
    ),
    _Plain(
        "point",
        r"(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity",
        r"0|[1-9]\d{0,2}(\.\d{3})?",
        "CASE WHEN NOT contains({0}, '_') THEN TRY_CAST({0} AS DOUBLE) END",
    ),
    _Plain(
        "comma",
        r"(\d+,?\d*|,\d+)(e[-+]?\d+)?",
        r"\d+|[1-9]\d{0,2},\d{3}",
        "CASE WHEN NOT (contains({0}, '_') OR contains({0}, '.')) "
        "THEN TRY_CAST(replace({0}, ',', '.') AS DOUBLE) END",
    ),
)


def _all_like(pattern: str, cells: Iterable[str]) -> bool:
    return all(map(re.compile(f"[-+]?({pattern})").fullmatch, cells))


def _proven(cells: set[str]) -> _Plain | None:
    for way in _PLAIN:
        if _all_like(way.cell, cells):
            return None if way.unproven and _all_like(way.unproven, cells) else way
    return None


def _suggested(
    first_rows: Sequence[Sequence[str | None]], places: Iterable[int], decimal: str | None
) -> dict[int, _Plain]:
    """Return the way to read each column whose first cells are plain numbers."""
    first = {p: {(row[p] or "").strip().lower() for row in first_rows} - MISSING for p in places}
    ways = {place: way for place, cells in first.items() if (way := _proven(cells))}
    marked = {way for way in ways.values() if way.mark}
    if len(marked) == 1 and (common := marked.pop()).mark == (decimal or common.mark):
        # The file's one decimal mark also holds for the columns that cannot prove it.
        ways |= {place: common for place, cells in first.items() if _all_like(common.cell, cells)}
    return ways


def _as_number(column: str, way: _Plain) -> str:
    """Return SQL that gives NaN for a gap, and NULL for a cell that is written some other way."""
    is_gap = f"regexp_full_match(coalesce({column}, ''), '{_IS_MISSING}')"
    return f"coalesce({way.cast.format(column)}, CASE WHEN {is_gap} THEN 'nan'::DOUBLE END)"


def fetch(
    database: duckdb.DuckDBPyConnection,
    query: str,
    types: Sequence[str],
    places: Sequence[int],
    as_text: Collection[int],
    decimal: str | None,
) -> tuple[list[np.ndarray], set[str]]:
    """Return a query's columns at these places, and the decimal marks that they use."""
    rows = f"FROM ({query}) AS cells({', '.join(f'c{place}' for place in range(len(types)))})"

    def scan(values: dict[int, str]) -> dict[int, np.ndarray]:
        selected = ", ".join(f"{sql} AS v{place}" for place, sql in values.items())
        found = database.execute(f"SELECT {selected} {rows}").fetchnumpy()
        return {place: found[f"v{place}"] for place in values}

    texts = [place for place in places if types[place] == "VARCHAR" and place not in as_text]
    first_rows = []
    if texts:
        count = min(_FIRST_ROWS, 20 + _FIRST_CELLS // len(types))
        first_rows = database.execute(f"{rows} LIMIT {count}").fetchall()
    ways = _suggested(first_rows, texts, decimal)
    as_is = {place: f"CAST(c{place} AS VARCHAR)" for place in places}
    as_floats = {
        place: f"coalesce(CAST(c{place} AS DOUBLE), 'nan'::DOUBLE)"
        for place in places
        if _NUMBER_TYPES.fullmatch(types[place]) and place not in as_text
    }
    columns = scan(as_is | as_floats | {p: _as_number(f"c{p}", way) for p, way in ways.items()})
    if misjudged := {place: as_is[place] for place in ways if np.ma.is_masked(columns[place])}:
        columns |= scan(misjudged)
    marks = {way.mark for way in ways.values() if way.mark}
    return [np.ma.filled(column, "") for column in columns.values()], marks
