"""From a table's cells to features, a target and an account of what was done."""

import re
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from biasvar.cli import spellings
from biasvar.cli.names import counted, find_roles, listed
from biasvar.cli.pitfalls import is_identifier, is_text, is_totals_row, is_whole, pitfalls
from biasvar.cli.reading import Cells

# A target of whole numbers with at most this many values is taken as classes.
_MAX_CODED_CLASSES = 10
_TOTAL = re.compile(r"(grand )?totals?:?", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class Problem:
    """What to predict, and from what."""

    source: str
    X: pd.DataFrame  # Floats and text, with missing cells left missing.
    y: pd.Series
    groups: pd.Series | None
    classify: bool
    notes: list[str]  # How the table was read.
    warnings: list[str]  # What the user should check.

    def describe(self) -> str:
        kind = f"{self.y.nunique()} classes" if self.classify else "a number"
        return (
            f"{self.source}: predicting {self.y.name!r} ({kind}) from "
            f"{counted(self.X.shape[1], 'column')}, on {len(self.y):,} rows."
        )

    def label(self, wanted: str) -> Any:
        """Return the class that --positive names."""
        if not self.classify:
            raise ValueError(f"--positive needs classes, and {self.y.name!r} is a number.")
        labels = {str(label): label for label in self.y.unique().tolist()}
        found = [name for name in labels if name.lower() == wanted.lower()]
        if wanted not in labels and len(found) != 1:
            raise ValueError(f"--positive must be one of {listed(labels)}, not {wanted!r}.")
        return labels[wanted if wanted in labels else found[0]]


def _typed(
    frame: pd.DataFrame, cells: Cells, decimal: str | None, notes: list[str]
) -> pd.DataFrame:
    """Turn each text column that holds numbers or dates into floats."""
    columns, amounts, dates = dict(frame.items()), {}, []
    for name, column in columns.items():
        if name in cells.roles.as_text or not is_text(column):
            continue
        if (days := spellings.as_days(column)) is not None:
            columns[name] = days
            dates.append(name)
        elif (found := spellings.as_amounts(column)) is not None:
            amounts[name] = found
    marks = {decimal} if decimal else cells.marks | spellings.decimal_marks(amounts.values())
    for name, found in amounts.items():
        columns[name] = spellings.as_numbers(columns[name], found, marks)
    for name, column in columns.items():
        if not is_text(column) and np.isinf(column.to_numpy()).any():
            row = np.isinf(column).idxmax()
            raise ValueError(f"Column {name!r} is infinite in data row {row}. Correct or empty it.")
    if dates:
        notes.append(f"Dates, used as a count of days: {listed(dates)}.")
    return pd.DataFrame(columns)


def _filled_rows(cells: Cells) -> pd.DataFrame:
    """Return the cells without empty rows, or the empty columns that trailing separators leave."""
    columns = cells.columns.items()
    frame = pd.DataFrame({n: spellings.clean_text(c) if is_text(c) else c for n, c in columns})
    frame.index += 1
    frame = frame.dropna(how="all")
    if frame.empty:
        raise ValueError("The table has a header but no rows.")
    last_named = max(p for p, name in enumerate(cells.names) if name not in cells.unnamed)
    for name in cells.names[last_named + 1 :]:
        if name in frame and (row := frame[name].first_valid_index()):
            raise ValueError(
                f"Data row {row} has more cells than the header has names. Put quotes around any "
                "cell that holds the separator, or name the column."
            )
    return frame.drop(columns=[n for n in cells.unnamed if n in frame and frame[n].isna().all()])


def _without_repeated_headers(frame: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    """Drop the copies of the header that joining files end to end leaves among the rows."""
    if not all(is_text(column) for _, column in frame.items()):
        return frame
    is_header = frame.eq(list(frame.columns)).all(axis=1)
    if is_header.any():
        notes.append(f"Left out {counted(is_header.sum(), 'row')} repeating the header.")
    return frame[~is_header]


def _without_labelled_total(frame: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    """Drop a last row that starts with "Total", which may stand among dates or numbers."""
    name, label = next(iter(frame.iloc[-1].dropna().items()))
    if not _TOTAL.fullmatch(str(label)) or (frame[name] == label).sum() > 1:
        return frame
    notes.append(f"Left out the last row, which starts with {label!r}.")
    return frame.iloc[:-1]


def _broken_lines(frame: pd.DataFrame) -> Iterator[str]:
    for name, column in frame.items():
        if is_text(column) and "\n" in "".join((filled := column.dropna()).tolist()):
            row = filled.str.contains("\n").idxmax()
            yield (
                f"In column {name!r}, the cell in data row {row} runs over several lines. "
                "If a stray quote caused that, it has swallowed other rows."
            )


def _usable_rows(frame: pd.DataFrame, target: str, notes: list[str]) -> pd.DataFrame:
    has_target = frame[target].notna()
    if not has_target.all():
        notes.append(f"Left out {counted((~has_target).sum(), 'row')} with no {target!r}.")
        frame = frame[has_target]
    if is_totals_row(frame[target]):
        notes.append(f"Left out the last row, whose {target!r} is the total of the others.")
        frame = frame.iloc[:-1]
    if frame[target].nunique() < 2:
        what = "the same in every row" if len(frame) else "empty"
        raise ValueError(f"The target {target!r} is {what}, so there is nothing to predict.")
    return frame


def _usable_columns(
    X: pd.DataFrame, unnamed: list[str], as_text: list[str], notes: list[str]
) -> pd.DataFrame:
    if empty := list(X.columns[X.isna().all()]):
        notes.append(f"Left out, being empty: {listed(empty)}.")
    if labels := [n for n in X if n not in as_text and is_identifier(X[n], n in unnamed)]:
        notes.append(f"Left out as identifiers, since most rows have their own: {listed(labels)}.")
    X = X.drop(columns=empty + labels)
    if X.columns.empty:
        raise ValueError(" ".join(["No column is left to predict from.", *notes]))
    if categories := [name for name in X if is_text(X[name])]:
        notes.append(f"Text, used as categories: {listed(categories)}.")
    if gaps := X.isna().any(axis=1).sum():
        notes.append(f"Missing cells, in {counted(gaps, 'row')}, are filled in within each fold.")
    return X


def _is_classification(y: pd.Series, task: str | None, notes: list[str]) -> bool:
    distinct = y.nunique()
    if is_text(y) and task == "regression":
        raise ValueError(f"Regression needs numbers, but {y.name!r} holds text like {y.iloc[0]!r}.")
    is_coded = is_whole(y) and distinct <= _MAX_CODED_CLASSES
    classify = task == "classification" if task else is_text(y) or is_coded
    if classify and 2 * distinct > len(y):
        if is_coded and not task:
            return False
        raise ValueError(
            f"The target {y.name!r} has {distinct:,} different values in {len(y):,} rows, such as "
            f"{y.iloc[:1].item()!r}: too many to learn as classes."
        )
    if is_coded and not task and distinct > 2:
        notes.append(
            f"The {distinct} values of {y.name!r} are taken as classes. "
            "If they are amounts, pass --task regression."
        )
    return bool(classify)


def _class_labels(y: pd.Series) -> pd.Series:
    return y if is_text(y) else y.astype(np.int64 if is_whole(y) else str)


def built_in_cells(options: Namespace) -> Cells:
    """Return the table that is used when no file is named."""
    from sklearn.datasets import load_diabetes

    data = load_diabetes(scaled=False)
    names = [*data.feature_names, "progression"]
    roles = find_roles(names, options.target or names[-1], options)
    columns = {
        name: values.astype(str).astype(object) if name in roles.as_text else values
        for name, values in zip(names, [*data.data.T, data.target], strict=True)
        if name not in roles.dropped
    }
    return Cells("scikit-learn's diabetes data", names, [], roles, columns, set())


def make_problem(cells: Cells, task: str | None = None, decimal: str | None = None) -> Problem:
    """Clean and check a table. Without a `task`, the target's values decide it."""
    notes: list[str] = []
    target, group = cells.roles.target, cells.roles.group
    frame = _without_repeated_headers(_without_labelled_total(_filled_rows(cells), notes), notes)
    frame = _typed(frame, cells, decimal, notes)
    X = _usable_rows(frame, target, notes).copy()
    y, groups = X.pop(target), X.pop(group) if group else None
    if groups is not None and groups.isna().any():
        raise ValueError(f"--groups {group!r} has no value in data row {groups.isna().idxmax()}.")
    X = _usable_columns(X, cells.unnamed, cells.roles.as_text, notes)
    classify = _is_classification(y, task, notes)
    warnings = [*_broken_lines(frame), *pitfalls(X, y, groups, classify)]
    y = _class_labels(y) if classify else y
    return Problem(cells.source, X, y, groups, classify, notes, warnings)
