"""A Dask array as a table: workers run the usual kernels on their chunks, and results are merged.

Only X stays on the workers. The targets, weights and splits, a few values a row, are in memory.
"""

import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

import dask
import numpy as np

from biasvar.inputs import check_finite
from biasvar.kernels.arrays import Bools, Floats, Ints, frozen
from biasvar.kernels.linear import predict_sets
from biasvar.kernels.ridge.compensated import gradient_of, product_of
from biasvar.kernels.ridge.cross import cross_products
from biasvar.kernels.ridge.leverage import LeftOut, Smoother, leave_rows_out
from biasvar.kernels.ridge.orthogonal import triangular_factor, upper_factor
from biasvar.kernels.rows import RowSets, flat_rows, row_sets
from biasvar.kernels.scatter import Moments, cut_moments, merge_moments
from biasvar.kernels.table import RemoteTable, as_table
from biasvar.kernels.threads import single_blas_thread

# Tasks carry their chunk's targets and rows, so that a restarted worker loses nothing.
_LARGE_GRAPHS_ARE_EXPECTED = {"distributed.admin.large-graph-warning-threshold": "1 TB"}


@single_blas_thread
def _on_chunk(chunk: Any, first_row: int, function: Callable[..., Any], arguments: tuple) -> Any:
    chunk = frozen(chunk, np.float32 if chunk.dtype == np.float32 else np.float64)
    check_finite("X", chunk, first_row=first_row)
    with np.errstate(all="ignore"):
        return function(chunk, *arguments)


class DaskTable(RemoteTable):
    def __init__(self, array: Any) -> None:
        if array.ndim != 2 or array.dtype.kind not in "fiub":
            raise ValueError(f"X must be a two-dimensional Dask array of numbers, not {array!r}.")
        self.array = array.rechunk({1: -1})
        self.shape = self.n_rows, self.n_columns = array.shape
        self.dtype = array.dtype if array.dtype == np.float32 else np.dtype(np.float64)
        self.bounds = np.cumsum([0, *array.chunks[0]])

    @property
    def spans(self) -> list[slice]:
        return list(map(slice, self.bounds[:-1], self.bounds[1:]))

    def tasks(self, function: Callable[..., Any], arguments: list[tuple | None]) -> list[Any]:
        """Return a lazy `function(chunk, *arguments)` for each chunk with rows and arguments."""
        each = zip(self.array.to_delayed().ravel(), self.spans, arguments, strict=True)
        return [
            dask.delayed(
                functools.partial(_on_chunk, first_row=span.start, function=function, arguments=own)
            )(chunk)
            for chunk, span, own in each
            if own is not None and span.stop > span.start
        ]

    def map(self, function: Callable[..., Any], arguments: list[tuple | None]) -> tuple[Any, ...]:
        # Undoing a setting made before `distributed` is imported would delete its defaults too.
        with dask.config.set(_LARGE_GRAPHS_ARE_EXPECTED if "distributed" in sys.modules else {}):
            return tuple(dask.compute(*self.tasks(function, arguments)))

    def check_finite(self) -> None:
        self.map(len, [()] * len(self.spans))

    def local_sets(self, sets: RowSets) -> Iterator[tuple[Ints, Ints]]:
        """Yield, for each chunk, the positions in `flat_rows(sets)` of its rows, and those rows."""
        rows = flat_rows(sets)
        chunks = (self.bounds.searchsorted(rows, "right") - 1).astype(
            np.min_scalar_type(len(self.bounds))
        )
        ends = np.bincount(chunks, minlength=len(self.spans)).cumsum()
        for span, places in zip(
            self.spans, np.split(chunks.argsort(kind="stable"), ends[:-1]), strict=True
        ):
            yield (
                places,
                (rows[places] - span.start).astype(np.min_scalar_type(span.stop - span.start)),
            )


def _chunk_moments(X: Floats, y: Floats, weights: Floats, rows: Ints, bounds: Ints) -> Moments:
    sets = row_sets(rows, bounds[:-1], bounds[1:])
    pieces, owners = cut_moments(as_table(X), y, frozen(weights), sets)
    return merge_moments(pieces, np.arange(len(sets.starts))[:, None] == owners)


@cut_moments.register
def _(X: DaskTable, y: Floats, weights: Floats, sets: RowSets) -> tuple[Moments, Ints]:
    arguments: list[tuple | None] = []
    owners = []
    for span, (places, rows) in zip(X.spans, X.local_sets(sets), strict=True):
        bounds = places.searchsorted(sets.offsets)
        owners.append(np.flatnonzero(np.diff(bounds)))
        arguments.append((y[span], weights[span], rows, np.unique(bounds)) if len(rows) else None)
    pieces = X.map(_chunk_moments, arguments)
    return Moments(*map(np.concatenate, zip(*pieces, strict=True))), np.concatenate(owners)


def _chunk_predictions(X: Floats, rows: Ints, bounds: Ints, *fits: Floats) -> Floats:
    return predict_sets(as_table(X), row_sets(rows, bounds[:-1], bounds[1:]), *fits)


@predict_sets.register
def _(X: DaskTable, sets: RowSets, centres: Floats, coefs: Floats, levels: Floats) -> Floats:
    local = list(X.local_sets(sets))
    arguments = [
        (rows, places.searchsorted(sets.offsets), centres, coefs, levels) if len(rows) else None
        for places, rows in local
    ]
    out = np.empty((coefs.shape[1], sets.offsets[-1]))
    filled = (places for places, _ in local if len(places))
    for places, values in zip(filled, X.map(_chunk_predictions, arguments), strict=True):
        out[:, places] = values
    return out


def _chunk_left_out(X: Floats, *arguments: Any) -> LeftOut:
    return leave_rows_out(as_table(X), *arguments)


@leave_rows_out.register
def _(
    X: DaskTable,
    y: Floats,
    weights: Floats,
    solved: Bools,
    smoother: Smoother,
    min_slack: float,
    keep: bool,
) -> LeftOut:
    arguments = [(y[s], weights[s], solved[s], smoother, min_slack, keep) for s in X.spans]
    parts = zip(*X.map(_chunk_left_out, list(arguments)), strict=True)
    leverages, predictions, errors, still_solved = parts
    return LeftOut(
        np.hstack(leverages), np.hstack(predictions), np.vstack(errors), np.hstack(still_solved)
    )


@triangular_factor.register
def _(X: DaskTable, weights: Floats, centre: Floats | None) -> Floats:
    factors = X.map(triangular_factor, [(weights[span], centre) for span in X.spans])
    return upper_factor(np.vstack(factors))


def _chunk_cross(X: Floats, *arguments: Floats) -> Floats:
    return cross_products(as_table(X), *arguments)


@cross_products.register
def _(X: DaskTable, y: Floats, weights: Floats, centre: Floats, level: Floats) -> Floats:
    return np.sum(X.map(_chunk_cross, [(y[s], weights[s], centre, level) for s in X.spans]), 0)


def _chunk_gradient(X: Floats, *arguments: Floats) -> Floats:
    return gradient_of(as_table(X), *arguments)


@gradient_of.register
def _(X: DaskTable, y: Floats, weights: Floats, coefs: Floats, centre: Floats) -> Floats:
    return np.sum(X.map(_chunk_gradient, [(y[s], weights[s], coefs, centre) for s in X.spans]), 0)


def _chunk_product(X: Floats, centre: Floats, T: Floats) -> Floats:
    X = frozen(X)
    return product_of(as_table(X), centre, T)


@product_of.register
def _(X: DaskTable, centre: Floats, T: Floats) -> DaskTable:
    chunks = X.array.chunks[0], (T.shape[1],)
    product = functools.partial(_chunk_product, centre=centre, T=T)
    return DaskTable(X.array.map_blocks(product, chunks=chunks, meta=np.empty((0, 0))))
