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
_NUMBER_TYPES = re.compile(r"u?(tiny|small|big|huge)?int(eger)?|float|double|decimal")
_FIRST_ROWS, _FIRST_CELLS = 2000, 50_000


class _Plain(NamedTuple):
    """One way of writing numbers."""

    mark: str
    cell: re.Pattern[str]
    unproven: re.Pattern[str] | None  # In cells like these, the mark may set off thousands.
    cast: str


def _with_mark(mark: str, sign: str, cast: str) -> _Plain:
    cell = rf"\s*[-+]?((\d+[{sign}]?\d*|[{sign}]\d+)(e[-+]?\d+)?|inf|infinity)\s*"
    unproven = rf"\s*[-+]?(\d+|[1-9]\d{{0,2}}[{sign}]\d{{3}})\s*"
    return _Plain(mark, re.compile(cell, re.IGNORECASE), re.compile(unproven), cast)


_CAST = "TRY_CAST({0} AS DOUBLE)"
_NO_POINT = "CASE WHEN NOT contains({0}, '.') THEN %s END"
_PLAIN = (
    _Plain("", re.compile(r"\s*[-+]?\d+\s*"), None, _NO_POINT % _CAST),
    _with_mark("point", ".", _CAST),
    _with_mark("comma", ",", _NO_POINT % _CAST.format("replace({0}, ',', '.')")),
)


def _suggested(first_cells: Iterable[str | None]) -> _Plain | None:
    cells = [cell for cell in set(first_cells) if cell and cell.strip().lower() not in MISSING]
    for way in _PLAIN:
        if all(map(way.cell.fullmatch, cells)):
            return None if way.unproven and all(map(way.unproven.fullmatch, cells)) else way
    return None


def _as_number(column: str, way: _Plain) -> str:
    """Return SQL that gives NaN for a gap, and NULL for a cell that is written some other way."""
    # DuckDB would read a code such as 2_1 as 21.
    number = f"CASE WHEN NOT contains({column}, '_') THEN {way.cast.format(column)} END"
    is_gap = f"regexp_full_match(coalesce({column}, ''), '{_IS_MISSING}')"
    return f"coalesce({number}, CASE WHEN {is_gap} THEN 'nan'::DOUBLE END)"


def _scan(rows: duckdb.DuckDBPyRelation, values: dict[int, str]) -> dict[int, np.ndarray]:
    found = rows.project(", ".join(f"{sql} AS c{p}" for p, sql in values.items())).fetchnumpy()
    return {place: found[f"c{place}"] for place in values}


def fetch(
    rows: duckdb.DuckDBPyRelation, places: Sequence[int], as_text: Collection[int]
) -> tuple[list[np.ndarray], set[str]]:
    """Return the columns at these places, and the decimal marks that they prove to be in use."""
    types = [kind.id for kind in rows.types]
    first = rows.limit(min(_FIRST_ROWS, 20 + _FIRST_CELLS // len(types)))
    first_rows = first.fetchall() if "varchar" in types else []
    as_is = {place: f"CAST(#{place + 1} AS VARCHAR)" for place in places}
    values, marks = dict(as_is), {}
    for place in places:
        if place in as_text:
            continue
        if _NUMBER_TYPES.fullmatch(types[place]):
            values[place] = f"coalesce(CAST(#{place + 1} AS DOUBLE), 'nan'::DOUBLE)"
        elif types[place] == "varchar" and (way := _suggested(row[place] for row in first_rows)):
            values[place], marks[place] = _as_number(f"#{place + 1}", way), way.mark
    columns = _scan(rows, values)
    if misjudged := {place: as_is[place] for place in marks if np.ma.is_masked(columns[place])}:
        columns |= _scan(rows, misjudged)
    proven = {mark for place, mark in marks.items() if mark and place not in misjudged}
    return [np.ma.filled(column, "") for column in columns.values()], proven
