"""Decides whether a column of text holds numbers, dates or categories, and never guesses.

Each function takes a column indexed by its row numbers, so that a message can name the cell.
"""

import re
import shlex
from collections.abc import Iterable
from typing import NoReturn

import numpy as np
import pandas as pd

from biasvar.cli.fetching import MISSING
from biasvar.cli.names import tidy

# Among words these may be real labels. Among numbers they mark a gap.
_MISSING_NUMBER = {"none", "missing", "unknown", "-", "--", "–", "—", "."}
# Up to this many labels such as 1st, 2nd and 3rd are categories, and not numbers in mixed units.
_FEW_LABELS = 20

_AMOUNT = re.compile(
    r"(?P<open>\()?(?P<sign>[-+−–])?(?P<before>[A-Z]{0,2}[$€£¥₹]|[A-Z]{3} )? ?(?P<late>[-−])?"
    r"(?P<digits>[.,]?\d(?:[\d.,'’\s]*\d)?\.?)(?P<power>[eE][-+]?\d+)?(?P<trailing>-)?"
    r"\s?(?P<after>(?:[^\W\d]|[%°$€£¥₹/]){1,8})?(?(open)\))"
)
_TO_ONES = str.maketrans("23456789", "1" * 8)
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


def _label(cell: str) -> str | None:
    cell = tidy(cell)
    lower = cell.lower()
    return None if lower in MISSING else lower if lower in ("true", "false") else cell


def clean_text(cells: np.ndarray) -> pd.Series:
    """Trim the cells, and turn the usual marks for a gap into missing values."""
    codes, distinct = pd.factorize(cells)
    return pd.Series(np.fromiter(map(_label, distinct), object)[codes], dtype=object)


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
    filled = column.dropna()
    sample = filled.iloc[:: max(1, len(filled) // _SAMPLED_DATES)]
    if 2 * sum(bool(_DATE.fullmatch(cell)) for cell in sample) <= len(sample):
        return None
    cells = filled.drop_duplicates()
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
    days = (best - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1)
    return column.map(days.set_axis(pd.Index(cells, object)))


def _shapes(cells: list[str]) -> list[str]:
    """Write each cell's digits as ones, apart from leading zeros. A column has few such shapes."""
    text = "\0".join(cells).translate(_TO_ONES)
    while "10" in text:
        text = text.replace("10", "11")
    return text.split("\0")


def _read(cells: np.ndarray, shape: re.Match[str], mark: str) -> np.ndarray | float:
    """Return cells of one shape as numbers with this decimal mark, or NaN if they cannot be."""
    digits = shape["digits"]
    if not _SPELLING[mark].fullmatch(digits):
        return np.nan
    start, stop = shape.start("digits"), max(shape.end("digits"), shape.end("power"))
    plain = str.maketrans({sign: None for sign in digits if not sign.isdigit()} | {mark: "."})
    numbers = np.array(";".join([c[start:stop] for c in cells]).translate(plain).split(";"), float)
    is_negative = shape["open"] or shape["late"] or shape["trailing"] or shape["sign"] in [*"-−–"]
    return -numbers if is_negative else numbers


def _amounts(cells: np.ndarray) -> pd.DataFrame:
    """Return each cell's unit and both readings. All three are missing unless it looks a number."""
    shapes = _shapes([cell.replace("\0", "?") for cell in cells])
    codes, distinct = pd.factorize(np.array(shapes, object))
    order = np.argsort(codes, kind="stable")
    bounds = np.r_[0, np.cumsum(np.bincount(codes))]
    point, comma = np.full((2, len(cells)), np.nan)
    units = np.full(len(cells), None)
    for code, shape in enumerate(map(_AMOUNT.fullmatch, distinct)):
        if shape:
            rows = order[bounds[code] : bounds[code + 1]]
            point[rows], comma[rows] = (_read(cells[rows], shape, mark) for mark in ".,")
            units[rows] = (shape["before"] or "") + (shape["after"] or "")
    unit = pd.Series(units, dtype=object)
    return pd.DataFrame({"with_point": point, "with_comma": comma, "unit": unit})


def as_amounts(column: pd.Series) -> pd.DataFrame | None:
    """Return the unit and the readings of each filled cell, or None unless it holds numbers."""
    filled = column.dropna()
    codes, distinct = pd.factorize(filled.to_numpy())
    is_kept = np.array([cell.lower() not in _MISSING_NUMBER for cell in distinct], bool)
    if not is_kept.any():
        return None
    found = _amounts(distinct)
    is_number = found["with_point"].notna() | found["with_comma"].notna()
    cells, codes = filled[is_kept[codes]], codes[is_kept[codes]]
    # Counted by rows and by distinct values, so that one common word cannot hide the numbers.
    if 2 * is_number.iloc[codes].sum() <= len(cells) and 2 * is_number.sum() <= is_kept.sum():
        return None
    amounts = found.iloc[codes].set_axis(cells.index)
    units = amounts["unit"].value_counts()
    if len(units) > 1 and "" not in units and is_kept.sum() <= _FEW_LABELS:
        return None
    unit = units.idxmax()
    is_good = (is_number & (found["unit"] == unit)).iloc[codes].set_axis(cells.index)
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
