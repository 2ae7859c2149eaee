"""K-fold plans: plain, stratified or grouped, and repeated or not."""

import warnings
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from biasvar.engine.dataset import Dataset
from biasvar.engine.plans import BATCH_ROWS, Plan
from biasvar.engine.splits import Splits
from biasvar.inputs import check_number
from biasvar.kernels.arrays import Ints, frozen
from biasvar.kernels.labels import sets_by_label
from biasvar.kernels.rows import RowSets
from biasvar.kernels.twister import shuffled, twister


def dealt_folds(n_rows: int, folds: int, repeats: int, deal: Callable[[], Iterable[Ints]]) -> Plan:
    """Return one batch for each repeat. `deal` yields every row's fold, and leaves none empty."""

    def tests() -> Iterator[RowSets]:
        return (sets_by_label(fold_of_row, folds) for fold_of_row in deal())

    # Keeping the folds is cheaper than dealing twice.
    kept = list(tests()) if repeats == 1 or repeats * n_rows <= BATCH_ROWS else None

    def batches() -> Iterator[Splits]:
        return (Splits(n_rows, test, is_partition=True) for test in kept or tests())

    return Plan("folds", folds * repeats, batches)


def _check_rows_suffice(n_rows: int, folds: int) -> None:
    if folds > n_rows:
        raise ValueError(f"cv asks for {folds} folds, but X has only {n_rows} rows.")


def plain_folds(n_rows: int, folds: int, seed: int | None, repeats: int = 1) -> Plan:
    """The splits of scikit-learn's `KFold` and `RepeatedKFold`; unshuffled if there is no seed."""
    _check_rows_suffice(n_rows, folds)
    size, n_larger = divmod(n_rows, folds)
    bounds = frozen([fold * size + min(fold, n_larger) for fold in range(folds + 1)], np.int64)
    if seed is None:
        test = RowSets(frozen(np.arange(n_rows), np.int64), bounds[:-1], bounds[1:], bounds)
        return Plan("folds", folds, lambda: [Splits(n_rows, test, is_partition=True)])

    def deal() -> Iterator[Ints]:
        state, in_order = twister(seed), np.arange(folds).repeat(bounds[1:] - bounds[:-1])
        for _ in range(repeats):
            fold_of_row = np.empty(n_rows, np.int64)
            fold_of_row[shuffled(state, np.arange(n_rows))] = in_order
            yield fold_of_row

    return dealt_folds(n_rows, folds, repeats, deal)


def _in_turn(order: Ints, folds: int) -> Ints:
    """Return each item's fold, when the items are dealt in this order."""
    fold_of_item = np.empty(len(order), np.int64)
    fold_of_item[order] = np.tile(np.arange(folds), len(order) // folds + 1)[: len(order)]
    return fold_of_item


def _stratified_folds(data: Dataset, n_classes: int, folds: int, seed: int, repeats: int) -> Plan:
    """Deal each class's shuffled rows to the folds in turn."""
    _check_rows_suffice(data.n_rows, folds)

    def deal() -> Iterator[Ints]:
        random = np.random.default_rng(seed)
        for _ in range(repeats):
            order = random.permutation(data.n_rows)
            yield _in_turn(order[sets_by_label(data.codes[order], n_classes).rows], folds)

    return dealt_folds(data.n_rows, folds, repeats, deal)


def _grouped_folds(data: Dataset, groups: Ints, folds: int, seed: int, repeats: int) -> Plan:
    """Deal shuffled groups to the folds, in order of their mean class if there are classes."""
    sizes = np.bincount(groups)
    if folds > len(sizes):
        raise ValueError(
            f"cv asks for {folds} folds, but groups has only {len(sizes)} values. Ask for fewer "
            "folds, or leave out one group at a time with cv='loo'."
        )
    strata = 0 * sizes if data.classes is None else np.bincount(groups, data.codes) / sizes

    def deal() -> Iterator[Ints]:
        random = np.random.default_rng(seed)
        for _ in range(repeats):
            yield _in_turn(np.lexsort((random.permutation(len(sizes)), strata)), folds)[groups]

    return dealt_folds(data.n_rows, folds, repeats, deal)


def warn_of_rare_class(data: Dataset, parts: int) -> None:
    """Warn if some class cannot appear in each of this many parts of the data."""
    if data.classes is not None and (counts := np.bincount(data.codes)).min() < parts:
        rare = data.classes.tolist()[counts.argmin()]
        warnings.warn(
            f"Class {rare!r} has only {counts.min()} row(s), too few for each of the {parts} parts "
            "of the data to hold it. Gather more rows, or merge or drop that class.",
            stacklevel=2,
        )


def k_fold(data: Dataset, folds: int, seed: int, repeats: int = 1) -> Plan:
    """Shuffled folds: stratified for classes, and keeping groups whole. One batch per repeat."""
    check_number("cv", folds, at_least=2, whole=True)
    warn_of_rare_class(data, folds)
    if data.groups is not None:
        return _grouped_folds(data, data.groups, folds, seed, repeats)
    if data.classes is not None:
        return _stratified_folds(data, len(data.classes), folds, seed, repeats)
    return plain_folds(data.n_rows, folds, seed, repeats)
