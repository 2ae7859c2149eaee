"""Scores each row by the members of an ensemble that never saw it."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from sklearn.metrics import accuracy_score, r2_score

from biasvar.engine.dataset import Dataset
from biasvar.engine.forests import as_answers
from biasvar.engine.tree_predictions import add_predictions, as_grid
from biasvar.inputs import check_choice
from biasvar.kernels.arrays import Floats, Ints
from biasvar.kernels.rows import stack_sets
from biasvar.kernels.trees.grower import Trees

_ATTRIBUTES = ("oob_score_", "oob_prediction_", "oob_decision_function_")


def check_oob_score(oob_score: Any, *, leaves_rows_out: bool) -> None:
    """Require a flag or a function, and rows to score."""
    if not callable(oob_score):
        check_choice("oob_score", oob_score, [True, False])
    if oob_score and not leaves_rows_out:
        raise ValueError("oob_score needs bootstrap=True.")


class OutOfBag:
    """Running sums of each row's out-of-bag predictions."""

    def __init__(self, data: Dataset) -> None:
        self.data, self.counts = data, np.zeros(data.n_rows)
        self.sums: Any = 0.0

    def rows(self, bag: Ints) -> Ints:
        """Return the rows that a bag lacks."""
        return np.flatnonzero(np.bincount(bag, minlength=self.data.n_rows) == 0)

    def add(self, rows: Ints, values: Floats) -> None:
        """Add predictions, or class probabilities, for rows that may repeat."""
        n_rows = self.data.n_rows
        self.sums = self.sums + np.column_stack(
            [np.bincount(rows, column, n_rows) for column in values.T]
        )
        self.counts += np.bincount(rows, minlength=n_rows)

    def add_trees(self, X: Floats, trees: Trees, bags: Iterable[Ints]) -> None:
        """Have each tree predict the rows that its bag lacks."""
        sets = stack_sets([self.rows(bag) for bag in bags])
        each = trees._replace(roots=trees.roots.reshape(-1, 1), sizes=trees.sizes.reshape(-1, 1))
        answers = np.zeros((len(sets.rows), trees.values.shape[1]))
        add_predictions(as_grid(X), sets, each, answers)
        self.add(sets.rows, as_answers(answers, self.data.classes))

    def report(self, model: Any) -> None:
        """Set the model's attributes. Rows in every bag get NaN, and are left out of the score."""
        for name in _ATTRIBUTES:
            vars(model).pop(name, None)
        if not model.oob_score:
            return
        data, scored = self.data, (self.counts > 0) & (self.data.row_weights > 0)
        if not scored.any():
            raise ValueError("oob_score has no rows to score, as every bag drew them all.")
        means = self.sums / np.where(self.counts > 0, self.counts, np.nan)[:, None]
        if data.classes is None:
            model.oob_prediction_ = means[:, 0] if means.shape[1] == 1 else means
            predicted, score = model.oob_prediction_[scored], r2_score
        else:
            model.oob_decision_function_ = means
            predicted, score = data.classes[means[scored].argmax(axis=1)], accuracy_score
        if callable(model.oob_score):
            model.oob_score_ = model.oob_score(data.y[scored], predicted)
        else:
            model.oob_score_ = score(
                data.y[scored], predicted, sample_weight=data.row_weights[scored]
            )
