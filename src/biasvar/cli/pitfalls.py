"""Finds what would make a table's held-out error misleading, and says so in a sentence each."""

import re
import shlex
import unicodedata
from collections.abc import Iterator

import numpy as np
import pandas as pd

from biasvar.cli.names import counted

_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|guid|index|rowid|key)($|[\W_]))|[a-z]I[Dd]$")
# Fewer rows than this show any pattern by chance. More than that add nothing but time.
_MIN_ROWS, _MAX_ROWS = 20, 20_000
# A column gives the target away if it leaves less than this share of the target's spread.
_GIVEAWAY = 0.01


def is_text(column: pd.Series | np.ndarray) -> bool:
    return column.dtype.kind != "f"


def is_whole(column: pd.Series) -> bool:
    values = column.to_numpy()
    return not is_text(column) and bool((np.floor(values) == values).all())


def is_identifier(column: pd.Series, is_unnamed: bool) -> bool:
    """Return whether a column names rows rather than describing them."""
    if is_text(column):
        distinct = column.nunique()
        return distinct >= _MIN_ROWS and 2 * distinct > len(column)
    has_such_name = is_unnamed or _ID_NAME.search(column.name)
    return bool(has_such_name) and is_whole(column) and column.nunique() > 0.9 * len(column)


def is_totals_row(target: pd.Series) -> bool:
    """Return whether the last row holds the sum of the others, as spreadsheets often end."""
    if is_text(target) or np.count_nonzero(target.to_numpy()) < 5:
        return False
    last, rest = target.iloc[-1], target.iloc[:-1]
    return bool(abs(last) > rest.abs().max() and np.isclose(last, rest.sum(), rtol=1e-3, atol=0))


def _possible_identifier(column: pd.Series, has_groups: bool) -> Iterator[str]:
    name = shlex.quote(column.name)
    if len(column) < _MIN_ROWS:
        return
    is_named_so = _ID_NAME.search(column.name) and (is_text(column) or is_whole(column))
    if is_whole(column) and column.is_unique and np.ptp(column.to_numpy()) < 1.1 * len(column):
        yield (
            f"Column {column.name!r} counts the rows, as an identifier does. "
            f"Unless it measures something, pass --drop {name}."
        )
    elif is_named_so and not has_groups and column.nunique() >= _MIN_ROWS:
        yield (
            f"Column {column.name!r} looks like an identifier that several rows share. To "
            f"test on ones that the model has not seen, pass --groups {name}."
        )


def _twin_labels(column: pd.Series) -> Iterator[str]:
    seen: dict[str, str] = {}
    for label in column.dropna().unique():
        twin = seen.setdefault(unicodedata.normalize("NFKC", label).lower().rstrip("."), label)
        if twin != label:
            yield f"Column {column.name!r} has both {twin!r} and {label!r}, which count as two."
            return


def _duplicates(X: pd.DataFrame, y: pd.Series, groups: pd.Series | None) -> Iterator[str]:
    rows = pd.util.hash_pandas_object(pd.concat([X, y], axis=1), index=False)
    if groups is not None:  # Copies within one group stay in one fold.
        rows = rows[~pd.concat([rows, groups], axis=1).duplicated()]
    repeats = rows.duplicated()
    if repeats.any():
        yield (
            f"Duplicates: {counted(repeats.sum(), 'row')} of {len(X):,} (first, data row "
            f"{repeats.idxmax()}). Copies straddle the folds, which flatters a flexible model. "
            "Remove them unless they are separate observations."
        )


def _giveaways(X: pd.DataFrame, y: pd.Series, classify: bool) -> Iterator[str]:
    """Sort by each column, and see whether neighbouring rows then have the same target."""
    # Shuffled, so that the file's own order cannot break ties.
    rows = np.random.default_rng(0).permutation(len(y))[:_MAX_ROWS]
    ranks = y.iloc[rows].rank().to_numpy()
    counts = np.unique(ranks, return_counts=True)[1]
    if len(rows) < _MIN_ROWS or len(rows) - counts.max() < _MIN_ROWS // 2:
        return
    by_chance = 1 - np.sum((counts / len(rows)) ** 2) if classify else 2 * ranks.var()
    for name, column in X.iloc[rows].items():
        keys = pd.factorize(column)[0] if is_text(column) else column.to_numpy()
        steps = np.diff(ranks[np.argsort(keys, kind="stable")])
        if classify:  # Even a perfect column must pass from each class to the next.
            left = (np.count_nonzero(steps) - len(counts) + 1) / len(steps)
        else:
            left = np.mean(steps**2)
        if left < _GIVEAWAY * by_chance:
            yield (
                f"Column {name!r} gives the target away: alone, it predicts {y.name!r} almost "
                f"perfectly. If it is not known beforehand, pass --drop {shlex.quote(name)}."
            )


def pitfalls(X: pd.DataFrame, y: pd.Series, groups: pd.Series | None, classify: bool) -> list[str]:
    """Return a warning for each thing that the user should check before trusting the result."""
    found = list(_giveaways(X, y, classify))
    for _, column in X.items():
        found += _possible_identifier(column, groups is not None)
    for column in filter(is_text, [y, *(column for _, column in X.items())]):
        found += _twin_labels(column)
    return [*found, *_duplicates(X, y, groups)]
