"""Reads one local CSV, TSV or Parquet file into named columns of numbers or text."""

import difflib
import glob
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import duckdb
import pandas as pd

_OFFLINE = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
_SPREADSHEETS = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")
_PARQUET = (".parquet", ".parq", ".pq")
# Every row is kept, as text, however many cells it has: what is wrong with it is judged later.
_CSV_OPTIONS = """
    encoding = $encoding, header = false, all_varchar = true, quote = '"', comment = '',
    null_padding = true, strict_mode = false, sample_size = -1, parallel = false,
    hive_partitioning = false
"""
_NUMBER_TYPES = re.compile(r"u?(tiny|small|big|huge)?int(eger)?|float|double|decimal")
# How far down the header may be, and how many column names a message lists.
_HEADER_ROWS = 50
_NAMES_SHOWN = 20
_FIRST_ROWS = 2000
# A column with nothing but cells like 512 and 1.234 may use the point to mark thousands.
_THOUSANDS = r"\s*[-+]?(0|[1-9]\d{0,2}(\.\d{3})*)\s*"


def tidy(text: str | None) -> str:
    """Return text without the differences that cannot be seen."""
    return unicodedata.normalize("NFC", text or "").strip().strip("\0")


def find_column(wanted: str, names: Sequence[str], option: str) -> str:
    """Return the column that an option names, in whatever letter case."""
    wanted = tidy(wanted)
    matches = [wanted] if wanted in names else [n for n in names if n.lower() == wanted.lower()]
    if len(matches) == 1:
        return matches[0]
    close = matches or difflib.get_close_matches(wanted, names, n=1)
    listed = ", ".join(map(repr, names[:_NAMES_SHOWN])) + ", ..." * (len(names) > _NAMES_SHOWN)
    hint = f"Did you mean {' or '.join(map(repr, close))}?" if close else f"It has {listed}."
    raise ValueError(f"{option} {wanted!r} is not a column in the table's header. {hint}")


def _load(path: Path, encoding: str, separator: str = "") -> duckdb.DuckDBPyConnection:
    """Return a database whose table `cells` holds the file. A text file's header is a row of it."""
    if not path.is_file():
        what = "is not a file" if path.exists() else "does not exist"
        raise ValueError(f"{path} {what}. Give the path of one local CSV, TSV or Parquet file.")
    if path.suffix.lower() in _SPREADSHEETS:
        raise ValueError(f"{path} is a spreadsheet. Save the sheet as CSV, and give that file.")
    database = duckdb.connect(config=dict(_OFFLINE))
    database.execute("SET enable_progress_bar = false")
    values = {"path": glob.escape(str(path.resolve()))}
    if path.suffix.lower() in _PARQUET:
        reader = "read_parquet($path, hive_partitioning = false)"
    else:
        values |= {"encoding": encoding} | ({"separator": separator} if separator else {})
        reader = f"read_csv($path, {_CSV_OPTIONS}{', sep = $separator' * bool(separator)})"
    try:
        return database.execute(f"CREATE TABLE cells AS FROM {reader}", values)
    except duckdb.Error as error:
        # After the cause, DuckDB quotes the line at length and lists its own options.
        cause = str(error).partition("\n")[0]
        if "Invalid unicode" in str(error) or "encod" in cause.lower():
            cause = f"it is not {encoding} text. Save it as UTF-8, or pass --encoding."
        elif "sniffing" in cause or "unterminated quote" in str(error):
            cause = "its lines do not split into cells. Look for a quote that is never closed."
        raise ValueError(f"Cannot read {path}: {cause}") from error


def _top_rows(database: duckdb.DuckDBPyConnection) -> list[tuple[str | None, ...]]:
    return database.table("cells").limit(_HEADER_ROWS).fetchall()


def _true_separator(top: list[tuple[str | None, ...]], target: str | None) -> str:
    """Return ";" or a tab if decimal commas outnumbered it and were taken for the separator."""
    if any(tidy(cell).lower() == tidy(target).lower() != "" for row in top for cell in row):
        return ""
    lines = ["".join(filter(None, row)) for row in top]
    return next((mark for mark in ";\t" if 2 * sum(mark in line for line in lines) > len(top)), "")


def _find_header(top: list[list[str]], target: str | None) -> int:
    """Return the first well-filled row that names the target, so that titles are passed over."""
    filled = [sum(map(bool, row)) for row in top]
    full = [place for place, count in enumerate(filled) if 2 * count > max(filled)]
    wanted = tidy(target).lower()
    return next((p for p in full if wanted in map(str.lower, top[p])), full[0])


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _columns_with(rows: duckdb.DuckDBPyRelation, condition: str) -> set[str]:
    """Return the text columns in which some cell's `value` meets a condition."""
    # One long column keeps the query small, however wide the table is.
    query = f"SELECT DISTINCT name FROM (UNPIVOT picked ON COLUMNS(*)) WHERE {condition}"
    found: Any = rows.query("picked", query)
    return {name for (name,) in found.fetchall()}


def _plain_numbers(rows: duckdb.DuckDBPyRelation) -> list[bool]:
    """Return which text columns hold nothing but numbers that can be read in only one way."""
    # The first rows clear most columns, and one that they do not is only read more slowly.
    clear = _columns_with(rows.limit(_FIRST_ROWS), f"value NOT SIMILAR TO '{_THOUSANDS}'")
    # DuckDB would read a code such as 2_1 as 21.
    wordy = _columns_with(rows, "TRY_CAST(value AS DOUBLE) IS NULL OR contains(value, '_')")
    unclear = ", ".join(_quoted(column) for column in rows.columns if column not in clear)
    doubtful = _columns_with(rows.project(unclear), "contains(value, '.')") if unclear else set()
    return [column not in wordy and column not in doubtful for column in rows.columns]


class TableFile:
    """A file's column names, and on request its cells."""

    def __init__(self, path: Path, target: str | None, encoding: str = "utf-8") -> None:
        self._database = _load(path, encoding)
        if path.suffix.lower() in _PARQUET:
            cells = self._database.table("cells")
            self._rows, header = cells, list(map(tidy, cells.columns))
            self._is_number = [bool(_NUMBER_TYPES.fullmatch(kind.id)) for kind in cells.types]
        else:
            if separator := _true_separator(_top_rows(self._database), target):
                self._database = _load(path, encoding, separator)
            cells = self._database.table("cells")
            top = [list(map(tidy, row)) for row in _top_rows(self._database)]
            if not any(map(any, top)):
                raise ValueError(f"{path} is empty.")
            place = _find_header(top, target)
            self._rows, header = cells.filter(f"rowid > {place}"), top[place]
            self._is_number = _plain_numbers(self._rows)
        if len(header) < 2:
            raise ValueError(
                f"{path} reads as one column, starting {header[0][:60]!r}. It needs a header and "
                "rows below it, with commas, semicolons, tabs or bars between the cells, and "
                "every quote closed."
            )
        self.names = [name or f"column {place}" for place, name in enumerate(header, 1)]
        self.unnamed = [name for name, given in zip(self.names, header, strict=True) if not given]
        repeated, count = Counter(self.names).most_common(1)[0]
        if count > 1:
            raise ValueError(f"{count} columns of {path} are named {repeated!r}. Rename them.")

    def cells(self, as_text: Sequence[str] = ()) -> pd.DataFrame:
        """Return floats for plain number columns and text for the rest. Rows count from 1."""
        casts = (
            f"CAST({_quoted(column)} AS {'DOUBLE' if plain and name not in as_text else 'VARCHAR'})"
            for column, plain, name in zip(
                self._rows.columns, self._is_number, self.names, strict=True
            )
        )
        frame = self._rows.project(", ".join(casts)).df()
        return frame.set_axis(self.names, axis=1).set_axis(range(1, len(frame) + 1))
