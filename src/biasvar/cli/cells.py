"""Decides whether a column of text holds numbers, dates or categories, and never guesses.

Each function takes a column indexed by its row numbers, so that a message can name the cell.
"""

import re
import shlex
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, NoReturn

import numpy as np
import pandas as pd

from biasvar.cli.reading import tidy

_MISSING = {"", "na", "n/a", "nan", "null", "#n/a", "<na>", "?", r"\n"}
# Among words these may be real labels. Among numbers they mark a gap.
_MISSING_NUMBER = {"none", "missing", "unknown", "-", "--", "–", "—", "."}
# Up to this many labels such as 1st, 2nd and 3rd are categories, and not numbers in mixed units.
_FEW_LABELS = 20

_AMOUNT = re.compile(
    r"(?P<open>\()?(?P<sign>[-+−–])?(?P<before>[A-Z]{0,2}[$€£¥₹]|[A-Z]{3} )? ?(?P<late>[-−])?"
    r"(?P<digits>[.,]?\d(?:[\d.,'’\s]*\d)?\.?)(?P<power>[eE][-+]?\d+)?(?P<trailing>-)?"
    r"\s?(?P<after>(?:[^\W\d]|[%°$€£¥₹/]){1,8})?(?(open)\))"
)
_SPELLING = {
    mark: re.compile(rf"(?:\d*|[1-9]\d{{0,2}}(?:[{other}'’\s]\d{{3}})+)(?:[{mark}]\d*)?")
    for mark, other in (".,", ",.")
}

_DATE = re.compile(
    r"(\d{4}([-/.])\d\d?\2\d\d?|\d\d?([-/])\d\d?\3\d\d(\d\d)?|\d\d?\.\d\d?\.\d{4}|\d\d\.\d\d\.\d\d"
    r"|\d\d?[- ][A-Za-z]{3,9}[- ]\d\d(\d\d)?|[A-Za-z]{3,9} \d\d?, \d{4})([ T]\d\d?:.*)?"
)
_DAYS = ["%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y"]
_NAMED_DAYS = ["%d/%b/%Y", "%d/%b/%y", "%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y"]
_TIMES = ["", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p"]
_SAMPLED_DATES = 20


def _each_distinct(column: pd.Series, convert: Callable[[str], Any]) -> pd.Series:
    codes, distinct = pd.factorize(column)
    # A missing cell has the code -1, which picks the None at the end.
    converted = np.fromiter([*map(convert, distinct.tolist()), None], object)
    return pd.Series(converted[codes], column.index, object, column.name)


def _label(cell: str) -> str | None:
    cell = tidy(cell)
    lower = cell.lower()
    return None if lower in _MISSING else lower if lower in ("true", "false") else cell


def clean_text(column: pd.Series) -> pd.Series:
    """Trim the cells, and turn the usual marks for a gap into missing values."""
    return _each_distinct(column, _label)


def _refuse(column: pd.Series, bad: pd.Series, holds: str, cure: str) -> NoReturn:
    row, name = bad.idxmax(), shlex.quote(column.name)
    raise ValueError(
        f"Column {column.name!r} holds {holds}, but data row {row} has {column[row][:60]!r}. "
        f"{cure}, or pass --text {name} to use it as categories, or --drop {name}."
    )


def _parse_dates(cells: pd.Series, form: str) -> pd.Series:
    cells = cells.str.replace(r"[-.]", "/", regex=True) if "/" in form else cells
    return pd.to_datetime(cells, format=form, errors="coerce", utc=True)


def as_days(column: pd.Series) -> pd.Series | None:
    """Return dates as days since 1970, or None if the column does not hold dates."""
    cells = column.dropna()
    sample = cells.iloc[:: max(1, len(cells) // _SAMPLED_DATES)]
    if 2 * sum(bool(_DATE.fullmatch(cell)) for cell in sample) <= len(sample):
        return None
    forms = ["ISO8601", *(day + time for day in _DAYS + _NAMED_DAYS for time in _TIMES)]
    readings = [_parse_dates(cells, f) for f in forms if _parse_dates(sample, f).notna().any()]
    if not readings:
        return None
    best, *others = sorted(readings, key=pd.Series.count, reverse=True)
    if best.isna().any():
        _refuse(cells, best.isna(), "dates", "Write them all like 2024-01-31")
    for other in others:
        if other.notna().all() and (other != best).any():
            holds = "dates whose order of day and month cannot be told"
            _refuse(cells, other != best, holds, "Write them like 2024-01-31")
    return ((best - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1)).reindex(column.index)


class Amount(NamedTuple):
    """A cell that looks like a number. A reading is NaN where the cell is not spelled that way."""

    with_point: float
    with_comma: float
    unit: str


def _amount(cell: str) -> Amount | None:
    parts = _AMOUNT.fullmatch(cell)
    if parts is None:
        return None
    is_negative = parts["open"] or parts["late"] or parts["trailing"] or parts["sign"] in [*"-−–"]

    def reading(mark: str) -> float:
        if not _SPELLING[mark].fullmatch(parts["digits"]):
            return np.nan
        digits = re.sub(rf"[^\d{mark}]", "", parts["digits"]).replace(mark, ".")
        return float("-" * bool(is_negative) + digits + (parts["power"] or ""))

    return Amount(reading("."), reading(","), (parts["before"] or "") + (parts["after"] or ""))


def _is_most(part: pd.Series, cells: pd.Series) -> bool:
    """Count by rows and by distinct values, so that one common word cannot hide the numbers."""
    return 2 * len(part) > len(cells) or 2 * part.nunique() > cells.nunique()


def as_amounts(column: pd.Series) -> pd.DataFrame | None:
    """Return the `Amount` of each filled cell, or None if the column does not hold numbers."""
    cells = _each_distinct(column, lambda c: None if c.lower() in _MISSING_NUMBER else c).dropna()
    found = _each_distinct(cells, _amount).dropna()
    if found.empty:
        return None
    amounts = pd.DataFrame(found.tolist(), found.index, Amount._fields)
    is_number = amounts["with_point"].notna() | amounts["with_comma"].notna()
    units = amounts["unit"].value_counts()
    are_labels = len(units) > 1 and "" not in units and cells.nunique() <= _FEW_LABELS
    if are_labels or not _is_most(cells[found.index[is_number]], cells):
        return None
    unit = units.idxmax()
    is_good = (is_number & (amounts["unit"] == unit)).reindex(cells.index, fill_value=False)
    if not is_good.all():
        holds = f"numbers in {unit!r}" if unit else "numbers"
        _refuse(cells, ~is_good, holds, "Correct or empty that cell")
    return amounts


def decimal_marks(columns: Iterable[pd.DataFrame]) -> set[str]:
    """Return the marks, "point" and "comma", that some column of amounts proves to be in use."""
    return {
        mark
        for amounts in columns
        for mark, other in (("point", "comma"), ("comma", "point"))
        if amounts[f"with_{mark}"].notna().all() and amounts[f"with_{other}"].isna().any()
    }


def as_numbers(column: pd.Series, amounts: pd.DataFrame, file_marks: set[str]) -> pd.Series:
    """Read the amounts by the decimal mark that they prove, or else by the file's."""
    point, comma = amounts["with_point"], amounts["with_comma"]
    marks = decimal_marks([amounts]) or file_marks
    if point.isna().any() and comma.isna().any():
        rarer = min(point.isna(), comma.isna(), key=pd.Series.sum)
        _refuse(column, rarer, "numbers with one decimal mark", "Correct that cell")
    is_in_doubt = len(marks) != 1 and (point != comma).any()
    # Where every cell is like 1.234, nothing suggests thousands, and a point is the standard.
    if is_in_doubt and not all("." in cell for cell in column[amounts.index]):
        row = (point != comma).idxmax()
        raise ValueError(
            f"In column {column.name!r}, data row {row} has {column[row]!r}, which may be "
            f"{point[row]:g} or {comma[row]:g}. Pass --decimal point or --decimal comma."
        )
    return (comma if marks == {"comma"} else point).reindex(column.index)
