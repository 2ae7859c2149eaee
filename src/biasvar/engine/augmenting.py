"""Adds an augmenter's rows to one training set for `fit`, or to each split's for a learner."""

import copy
from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any, cast

import numpy as np
from sklearn.pipeline import Pipeline

from biasvar._lazy import cached_property
from biasvar.augmenters import Copier
from biasvar.engine.chunks import CHUNK_BYTES, chunks
from biasvar.engine.copies import seed_of_clones
from biasvar.engine.dataset import Dataset, make_dataset, stack_rows, take_rows
from biasvar.engine.learner import Answers, Learner, Response, unanswered
from biasvar.engine.python_threads import in_threads
from biasvar.engine.routes import find_families
from biasvar.engine.splits import Splits
from biasvar.engine.stacks import Stack
from biasvar.inputs import check_length, count_rows
from biasvar.kernels.arrays import Floats, Ints, frozen
from biasvar.kernels.rows import flat_rows, row_sets, set_sizes
from biasvar.kernels.threads import available_threads

Augmenter = Callable[..., tuple[Any, Any]]

# Fewer cells than this are made sooner than a thread starts.
_THREADED_CELLS = 2**17
# Some learners pass over the whole stack for each of its sets, so even tiny sets come 32 at a time.
_LEAST_SPLIT_BYTES = CHUNK_BYTES / 32
_GUESSED_COPIES = 8  # Of a user's own augmenter, to bound the memory of a stack.


def _is_copier(augmenter: Augmenter) -> bool:
    return type(augmenter).__call__ is Copier.__call__


def _private_copy(X: Any) -> Any:
    """Return a copy that an augmenter may write to without harm."""
    if hasattr(X, "copy"):
        return X.copy()
    return X.clone() if hasattr(X, "clone") else np.array(X)


def _joined(X: Any, added: Any) -> Any:
    """Return X followed by the added rows, in X's kind of container."""
    if hasattr(X, "iloc") and not hasattr(added, "iloc"):
        added = type(X)(added, columns=X.columns)
    elif hasattr(X, "vstack") and not hasattr(added, "vstack"):
        added = type(X)(added, schema=X.columns, orient="row")
    return stack_rows([X, added])


def old_and_new_rows(
    augmenter: Augmenter, X: Any, y: np.ndarray, rng: np.random.Generator
) -> tuple[Any, np.ndarray]:
    """Return X and y, each followed by what the augmenter makes."""
    if type(X) is np.ndarray and _is_copier(augmenter):
        copier = cast(Copier, augmenter)  # It writes its rows where they are wanted.
        return copier.extended(X, rng), np.concatenate([y] * (1 + copier.copies))
    made = augmenter(_private_copy(X), y.copy(), rng)
    if not (isinstance(made, tuple) and len(made) == 2):
        raise ValueError(
            f"augmenter must return a pair (new_X, new_y), not a {type(made).__name__}."
        )
    new_X, new_y = made[0], np.asarray(made[1])
    check_length("The augmenter's y", new_y, count_rows(new_X), "its X")
    if not len(new_y):
        return X, y
    if np.shape(new_X)[1:] != np.shape(X)[1:]:
        raise ValueError(
            f"The augmenter made rows of shape {np.shape(new_X)[1:]}, "
            f"but X's have shape {np.shape(X)[1:]}."
        )
    return _joined(X, new_X), np.concatenate([y, new_y.reshape(len(new_y), *y.shape[1:])])


def weights_of_copies(weights: Floats, n_rows: int) -> Floats:
    """Return the weights of this many old and new rows."""
    times, left_over = divmod(n_rows, len(weights))
    if left_over:
        raise ValueError(
            f"With sample_weight, the augmenter must return whole copies of X's {len(weights)} "
            f"rows, so that each takes its source's weight. It returned {n_rows - len(weights)}."
        )
    return np.tile(weights, times)


class AugmentedLearner(Learner):
    """Augments each training set, and hands the stack of them to the inner models' learners."""

    def __init__(
        self, models: Sequence[Any], augmenter: Augmenter, random_state: Any, data: Dataset
    ) -> None:
        self.models, self.augmenter, self.data = models, augmenter, data
        self.seed = seed_of_clones(random_state)
        # Only these are known to keep no state, and to be safe in threads.
        self._is_ready_made = type(augmenter).__module__ == Copier.__module__
        if self._is_ready_made:
            cast(Copier, augmenter).check_copies()

    @cached_property
    def _table(self) -> Floats:
        return frozen(self.data.matrix)

    def _by_copier(self, splits: Splits, seeds: Sequence[int]) -> tuple[Dataset, Ints]:
        """Return the augmented sets and then all the test rows, and the size of each set."""
        copier, data, tested = cast(Copier, self.augmenter), self.data, flat_rows(splits.test)
        trains, table = [splits.train_rows(index) for index in range(len(splits))], self._table
        X = copier.room_for(sum(map(len, trains)), table.shape[1], spare_rows=len(tested))
        sizes = splits.train_sizes * (1 + copier.copies)
        *sets, X_test = np.split(X, sizes.cumsum())
        table.take(tested, axis=0, out=X_test, mode="clip")  # Another mode would copy twice.

        def fill(rows: Floats, train: Ints, seed: int) -> None:
            table.take(train, axis=0, out=rows[: len(train)], mode="clip")
            copier.fill_copies(rows, np.random.default_rng(seed))

        def stacked(values: np.ndarray) -> np.ndarray:
            each = ([values.take(train, axis=0)] * (1 + copier.copies) for train in trains)
            return np.concatenate([*chain.from_iterable(each), values.take(tested, axis=0)])

        in_threads(
            available_threads() if X.size > _THREADED_CELLS else 1, fill, sets, trains, seeds
        )
        targets = frozen(stacked(data.targets))
        y = targets.reshape(-1, *data.y.shape[1:]) if data.classes is None else stacked(data.y)
        weights = None if data.weights is None else frozen(stacked(data.weights))
        return Dataset(X, y, targets, data.classes, weights), sizes

    def _by_calls(self, splits: Splits, seeds: Sequence[int]) -> tuple[Dataset, Ints]:
        """Like `_by_copier`, for any augmenter."""
        data, tested, parts = self.data, flat_rows(splits.test), []
        table = data.X if hasattr(data.X, "shape") else np.asarray(data.X)  # As `fit` does.
        for index, seed in enumerate(seeds):
            train, rng = splits.train_rows(index), np.random.default_rng(seed)
            X, augmenter = take_rows(table, train), copy.deepcopy(self.augmenter)
            X, y = old_and_new_rows(augmenter, X, data.y[train], rng)
            weights = (
                None if data.weights is None else weights_of_copies(data.weights[train], len(y))
            )
            parts.append((X, y, weights))
        parts.append((take_rows(table, tested), data.y[tested], data.row_weights[tested]))
        tables, ys, all_weights = zip(*parts, strict=True)
        stack = make_dataset(
            stack_rows(tables),
            np.concatenate(ys),
            classify=data.classes is not None,
            sample_weight=None if data.weights is None else np.concatenate(all_weights),
        )
        return stack, np.array(list(map(len, ys[:-1])))

    def _is_faithful(self, stack: Dataset) -> bool:
        """Return whether the stack's test rows would be answered as the data's own are."""
        # It holds every class of the data, so any other label makes its list longer.
        if stack.matrix is None or stack.n_classes != self.data.n_classes:
            return False
        if stack.matrix.dtype == self.data.matrix.dtype:
            return True
        # A pipeline's steps round float32 test rows again, even after a fit on float64.
        parts = (part for model in self.models for part in (model, *model.get_params().values()))
        return not any(isinstance(part, Pipeline) for part in parts)

    def _answer(self, splits: Splits, seeds: Ints, answers: Answers) -> None:
        """Fill in what can be solved."""
        own_seeds = seeds.tolist() if self.seed is None else [self.seed] * len(seeds)
        is_direct = self._is_ready_made and isinstance(self.data.matrix, np.ndarray)
        data, sizes = (self._by_copier if is_direct else self._by_calls)(splits, own_seeds)
        if not self._is_faithful(data):
            return
        places, stops, bounds = np.arange(data.n_rows), sizes.cumsum(), splits.test.offsets
        test = row_sets(places, stops[-1] + bounds[:-1], stops[-1] + bounds[1:])
        stacked = Splits(data.n_rows, test, row_sets(places, stops - sizes, stops))
        for members, learner in find_families(self.models, Stack.of(data, int(sizes.max()))):
            if learner is not None:
                learnt = learner.predict(stacked, list(answers.predictions), seeds)
                answers.solved[members] = learnt.solved
                for response, values in answers.predictions.items():
                    values[members] = learnt.predictions[response]

    def predict(self, splits: Splits, responses: Sequence[Response], seeds: Ints) -> Answers:
        answers = unanswered(len(self.models), self.data, splits, responses)
        copies = cast(Copier, self.augmenter).copies if self._is_ready_made else _GUESSED_COPIES
        most_rows = ((1 + copies) * splits.train_sizes + set_sizes(splits.test)).max()
        split_bytes = max(8.0 * most_rows * (self.data.matrix.shape[1] + 3), _LEAST_SPLIT_BYTES)
        for chosen in chunks(len(splits), split_bytes, available_threads()):
            lines = slice(splits.test.offsets[chosen.start], splits.test.offsets[chosen.stop])
            views = {response: values[:, lines] for response, values in answers.predictions.items()}
            try:
                part = Answers(views, answers.solved[:, chosen])
                self._answer(splits.select(chosen), seeds[chosen], part)
            except Exception:  # An augmenter may raise anything. The refits will raise it again.
                break
        return answers
