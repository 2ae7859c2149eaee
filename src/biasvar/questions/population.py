"""A known truth, from which any number of data sets can be drawn."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from biasvar.engine.chunks import runs
from biasvar.engine.dataset import Dataset, stack_rows
from biasvar.engine.plans import Plan
from biasvar.engine.python_threads import ahead_in_threads, in_threads
from biasvar.engine.splits import Splits
from biasvar.inputs import as_seed, check_finite, check_length, check_number, count_rows
from biasvar.kernels.arrays import Floats, frozen
from biasvar.kernels.rows import repeat_set, row_sets
from biasvar.kernels.threads import available_threads, thread_limit

# Cells of X that are drawn at a time, unless enough data sets to share among threads have more.
_BATCH_CELLS, _FEWEST_STACKED = 2**22, 2
_STREAM_CELLS = 2**16  # Drawn from one random stream, by one thread.
_MOST_HELD = 8  # Whole data sets, each drawn by one thread.


def with_columns(X: Any) -> Any:
    """Return X with two axes: a vector is one column."""
    X = X if hasattr(X, "shape") else np.asarray(X)
    return np.asarray(X)[:, None] if len(X.shape) == 1 else X


def _is_plain(X: Any) -> bool:
    return type(X) is np.ndarray and X.dtype == np.float64 and X.ndim == 2


def drawing_threads(n_jobs: int | None) -> int:
    """`sample_X` and `truth` are the user's own, so threads need their say-so."""
    with thread_limit(n_jobs):
        return 1 if n_jobs is None else available_threads()


def fast_generator(random_state: Any) -> np.random.Generator:
    """Drawing takes most of a cheap study's time, and SFC64 is NumPy's fastest source of bits."""
    return np.random.Generator(np.random.SFC64(as_seed(random_state)))


def stacked_plan(n: int, count: int, n_rows: int) -> Plan:
    """Train on each of `count` runs of n rows, and test on all the rows after them."""
    starts = np.arange(count) * n
    train = row_sets(np.arange(count * n), starts, starts + n)
    splits = Splits(n_rows, repeat_set(np.arange(count * n, n_rows), count), train)
    return Plan("listed", count, lambda: [splits])


@contextmanager
def naming_rare_classes(data: Dataset, n: int, count: int) -> Iterator[None]:
    """Explain an error, if one of the first `count` runs of n rows all but lacks a class."""
    try:
        yield
    except ValueError as error:
        for label in () if data.classes is None else data.classes:
            fewest = (data.y[: count * n].reshape(count, n) == label).sum(axis=1).min()
            if fewest < 2:
                raise ValueError(
                    f"A data set of {n:,} rows was drawn with {fewest} of class {label}, so try a "
                    f"larger n. The fit said: {error}"
                ) from error
        raise


@dataclass(frozen=True, eq=False)
class Population:
    """`truth(X)` is the mean target, or with `classify` the probabilities of classes 0, 1, ...

    A vector of probabilities is that of class 1 of two. `noise` is the SD of Gaussian noise.
    """

    truth: Callable[[Any], Any]
    sample_X: Callable[[np.random.Generator, int], Any]
    noise: float = 0.0
    classify: bool = False

    def __post_init__(self) -> None:
        check_number("noise", self.noise, at_least=0)
        if self.classify and self.noise:
            raise ValueError(
                "noise is for regression. For a classifier, let truth(X) return probabilities."
            )

    def features(self, random: np.random.Generator, n: int) -> Any:
        X = with_columns(self.sample_X(random, n))
        if X.shape[0] != n:
            raise ValueError(f"sample_X(rng, {n}) returned {X.shape[0]} rows, not {n}.")
        return X

    def expected(self, X: Any) -> Floats:
        """Return the truth as rows × outputs, or rows × classes."""
        values = np.atleast_1d(np.asarray(self.truth(X), np.float64))
        check_length("truth(X)", values, count_rows(X))
        check_finite("truth(X)", values)
        values = values.reshape(len(values), -1)
        if not self.classify:
            return values
        values = np.hstack([1 - values, values]) if values.shape[1] == 1 else values
        if values.min() < 0 or not np.allclose(values.sum(axis=1), 1):
            raise ValueError(
                "For a classifier, truth(X) must return probabilities: that of class 1, or a "
                "column for each class with rows that sum to 1."
            )
        return values

    def labelled(self, random: np.random.Generator, X: Any) -> Dataset:
        """Draw a target for each row. The class list is whole, whichever classes were drawn."""
        expected = self.expected(X)
        if self.classify:
            y = (random.random((len(expected), 1)) >= expected.cumsum(axis=1)[:, :-1]).sum(axis=1)
            return self._dataset(X, frozen(y[:, None]), np.arange(expected.shape[1]))
        noisy = random.standard_normal(expected.shape)
        noisy *= self.noise
        return self._dataset(X, frozen(np.add(noisy, expected, out=noisy)), None)

    def _dataset(self, X: Any, targets: Floats, classes: np.ndarray | None) -> Dataset:
        y = targets[:, 0] if targets.shape[1] == 1 else targets
        return Dataset(X, y.astype(np.int64) if self.classify else y, targets, classes)

    def data_sets(
        self, random: np.random.Generator, n: int, rounds: int, threads: int
    ) -> Iterator[Dataset]:
        """Yield `rounds` data sets of n rows. The number of threads changes nothing."""

        def draw(stream: np.random.Generator) -> Dataset:
            return self.labelled(stream, self.features(stream, n))

        return ahead_in_threads(min(threads, _MOST_HELD), draw, random.spawn(rounds))

    def _stack(
        self, random: np.random.Generator, n: int, count: int, X_test: Any, room: Any, threads: int
    ) -> Dataset:
        """Draw one stack. Plain rows go straight into `room`, while they are in the cache."""
        width = X_test.shape[1]

        def placed(stream: np.random.Generator, X: Any, first_row: int) -> Dataset:
            data = self.labelled(stream, X)
            if room is None or not _is_plain(X):
                return data
            place = room[first_row : first_row + len(X)]
            place[:] = X
            return data.with_features(place)

        def draw(stream: np.random.Generator, run: slice) -> Dataset:
            tables = [self.features(stream, n) for _ in range(run.start, run.stop)]
            if tables[0].shape[1:] != X_test.shape[1:]:
                raise ValueError(
                    f"X_test has {width} columns but sample_X gives {tables[0].shape[1]}."
                )
            return placed(stream, stack_rows(tables) if tables[1:] else tables[0], run.start * n)

        shares = list(runs(count, max(1, _STREAM_CELLS // (n * width))))
        parts = in_threads(threads, draw, random.spawn(len(shares)), shares)
        parts.append(placed(random, X_test, count * n))
        tables, targets = [p.X for p in parts], frozen(np.concatenate([p.targets for p in parts]))
        is_placed = room is not None and all(map(_is_plain, tables))
        X = room[: len(targets)] if is_placed else stack_rows(tables)
        return self._dataset(X, targets, parts[0].classes)

    def stacks(
        self, random: np.random.Generator, n: int, rounds: int, X_test: Any, threads: int
    ) -> Iterator[tuple[Dataset, int]]:
        """Draw `rounds` data sets of n rows, and yield them several at a time, with their count.

        Each stack holds its data sets one after another and then the rows of `X_test`, so that
        the engine can treat the data sets as the splits of one plan. It overwrites the last one.
        The number of threads changes nothing.
        """
        n_test, width = X_test.shape[:2]
        at_a_time = min(rounds, max(_FEWEST_STACKED, _BATCH_CELLS // (n * width)))
        room = np.empty((at_a_time * n + n_test, width)) if _is_plain(X_test) else None
        for run in runs(rounds, at_a_time):
            count = run.stop - run.start
            yield self._stack(random, n, count, X_test, room, threads), count
