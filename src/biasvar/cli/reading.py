"""Reads one local CSV, TSV or Parquet file into named columns of numbers or text.

Nothing here needs pandas, so a file can be read while the larger libraries are being imported.
"""

import contextlib
import csv
import glob
import os
from argparse import Namespace
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import duckdb
import numpy as np

from biasvar.cli.fetching import fetch
from biasvar.cli.names import Roles, find_roles, tidy

_OFFLINE = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
_SPREADSHEETS = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")
_PARQUET = (".parquet", ".parq", ".pq")
_SEPARATORS = ",;\t|"
# Every row is kept, however many cells it has: what is wrong with it is judged later.
_LENIENT = """
    header = false, quote = '"', null_padding = true, strict_mode = false, parallel = false
"""
# DuckDB takes the width from the first rows, and would cut a longer row short without a word.
_SPARE_COLUMNS = 4
_STRICT = """header = true, quote = '"', escape = '"', strict_mode = true"""
_UNQUOTED, _NO_SEPARATOR = "header = false, quote = '', parallel = false", "\x1f"
# How far down the header may be.
_HEADER_ROWS = 50


class Cells(NamedTuple):
    """A table as it was read, before any cleaning."""

    source: str
    names: list[str]
    unnamed: list[str]  # The names that were made up for columns with none.
    roles: Roles
    columns: dict[str, np.ndarray]  # Floats or text, for each column that is not dropped.
    marks: set[str]  # The decimal marks, "point" and "comma", that the floats were written with.


def _literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _layout(separator: str, width: int) -> str:
    """Return the settings for so many columns of text, with nothing left for DuckDB to detect."""
    columns = {f"column{place}": "VARCHAR" for place in range(width)}
    return f"auto_detect = false, sep = {_literal(separator)}, columns = {columns}"


def _is_named(target: str | None, row: Sequence[str | None]) -> bool:
    return any(tidy(cell).lower() == tidy(target).lower() != "" for cell in row)


def _is_well_filled(row: Sequence[str], width: int) -> bool:
    return 2 * sum(map(bool, row)) > width


def _true_separator(top: list[list[str]], target: str | None) -> str:
    """Return ";" or a tab if decimal commas outnumbered it and were taken for the separator."""
    if any(_is_named(target, row) for row in top):
        return ""
    lines = ["".join(row) for row in top]
    return next((mark for mark in ";\t" if 2 * sum(mark in line for line in lines) > len(top)), "")


def _find_header(top: list[list[str]], target: str | None) -> int:
    """Return the first well-filled row that names the target, so that titles are passed over."""
    width = max(sum(map(bool, row)) for row in top)
    full = [place for place, row in enumerate(top) if _is_well_filled(row, width)]
    return next((place for place in full if _is_named(target, top[place])), full[0])


class _File:
    """The ways to read the file that the options name."""

    def __init__(self, options: Namespace, database: duckdb.DuckDBPyConnection) -> None:
        self._options, self._database = options, database
        self._path = _literal(glob.escape(str(options.file.resolve())))

    def _ask(self, query: str) -> list[tuple[Any, ...]]:
        return self._database.execute(query).fetchall()

    def _csv(self, settings: str, function: str = "read_csv") -> str:
        common = f"encoding = '{self._options.encoding}', comment = '', hive_partitioning = false"
        return f"FROM {function}({self._path}, {common}, {settings})"

    def parquet(self) -> Cells:
        query = f"FROM read_parquet({self._path}, hive_partitioning = false)"
        header, types, *_ = zip(*self._ask(f"DESCRIBE {query}"), strict=True)
        return self._cells(header, query, types)

    def regular_text(self) -> Cells | None:
        """Read a header and rows of its length in one parallel scan, or else return None."""
        with contextlib.suppress(duckdb.Error, csv.Error):
            lines = self._csv(f"{_UNQUOTED}, {_layout(_NO_SEPARATOR, 1)}")
            first = self._ask(f"{lines} LIMIT 1")
            line = "".join(cell or "" for (cell,) in first)
            splits = {mark: next(csv.reader([line], delimiter=mark)) for mark in _SEPARATORS}
            headers = [
                (mark, cells)
                for mark, cells in splits.items()
                if len(cells) > 1
                and _is_named(self._options.target, cells)
                and _is_well_filled(cells, len(cells))
            ]
            if len(headers) == 1:
                [(separator, header)] = headers
                query = self._csv(f"{_STRICT}, {_layout(separator, len(header))}")
                return self._cells(header, query)
        return None

    def _load_text(self, separator: str = "") -> list[list[str]]:
        """Fill the table `cells`, of which the header is one row, and return its top rows."""
        settings = f"{_LENIENT}, all_varchar = true, sample_size = -1"
        dialect = self._csv(settings + f", sep = '{separator}'" * bool(separator), "sniff_csv")
        [(separator, escape, width)] = self._ask(
            f"SELECT Delimiter, Escape, len(Columns) {dialect}"
        )
        escape = escape if escape == "\\" else '"'
        layout = _layout(separator, width + _SPARE_COLUMNS)
        rows = self._csv(f"{_LENIENT}, escape = '{escape}', {layout}")
        self._ask(f"CREATE OR REPLACE TABLE cells AS {rows}")
        [counts] = self._ask("SELECT count(COLUMNS(*)) FROM cells")
        width = max([width, *(place for place, count in enumerate(counts, 1) if count)])
        return [
            list(map(tidy, row[:width])) for row in self._ask(f"FROM cells LIMIT {_HEADER_ROWS}")
        ]

    def any_text(self) -> Cells:
        """Let DuckDB judge the dialect from every line, and then look for the header."""
        top = self._load_text()
        if separator := _true_separator(top, self._options.target):
            top = self._load_text(separator)
        if not any(map(any, top)):
            raise ValueError(f"{self._options.file} is empty.")
        place = _find_header(top, self._options.target)
        return self._cells(top[place], f"FROM cells WHERE rowid > {place}")

    def _cells(self, header: Sequence[str], query: str, types: Sequence[str] = ()) -> Cells:
        path, header = self._options.file, list(map(tidy, header))
        if len(header) < 2:
            raise ValueError(
                f"{path} reads as one column, starting {header[0][:60]!r}. It needs a header and "
                "rows below it, with commas, semicolons, tabs or bars between the cells, and "
                "every quote closed."
            )
        names = [name or f"column {place}" for place, name in enumerate(header, 1)]
        unnamed = [name for name, given in zip(names, header, strict=True) if not given]
        repeated, count = Counter(names).most_common(1)[0]
        if count > 1:
            raise ValueError(f"{count} columns of {path} are named {repeated!r}. Rename them.")
        roles = find_roles(names, self._options.target, self._options)
        kept = {name: place for place, name in enumerate(names) if name not in roles.dropped}
        types, as_text = types or ["VARCHAR"] * len(names), set(map(names.index, roles.as_text))
        places, decimal = list(kept.values()), self._options.decimal
        columns, marks = fetch(self._database, query, types, places, as_text, decimal)
        return Cells(path.name, names, unnamed, roles, dict(zip(kept, columns, strict=True)), marks)


def _cause(error: duckdb.Error, encoding: str) -> str:
    # After the cause, DuckDB quotes the line at length and lists its own options.
    cause = str(error).partition("\n")[0]
    if "Invalid unicode" in str(error) or "encod" in cause.lower():
        return f"it is not {encoding} text. Save it as UTF-8, or pass --encoding."
    if "sniffing" in cause or "unterminated quote" in str(error):
        return "its lines do not split into cells. Look for a quote that is never closed."
    return cause


def read_cells(options: Namespace) -> Cells:
    """Read the file that the options name."""
    path: Path = options.file
    if not path.is_file():
        what = "is not a file" if path.exists() else "does not exist"
        raise ValueError(f"{path} {what}. Give the path of one local CSV, TSV or Parquet file.")
    if path.suffix.lower() in _SPREADSHEETS:
        raise ValueError(f"{path} is a spreadsheet. Save the sheet as CSV, and give that file.")
    threads = {"threads": min(options.jobs, os.cpu_count() or 1)} if options.jobs else {}
    with duckdb.connect(config={**_OFFLINE, **threads}) as database:
        database.execute("SET enable_progress_bar = false")
        database.execute("PRAGMA disable_optimizer")  # Its time grows as the square of the width.
        file = _File(options, database)
        try:
            if path.suffix.lower() in _PARQUET:
                return file.parquet()
            return file.regular_text() or file.any_text()
        except duckdb.Error as error:
            raise ValueError(f"Cannot read {path}: {_cause(error, options.encoding)}") from error
