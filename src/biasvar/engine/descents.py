"""Sets up and runs descents. One fit, a batch of resamples and a grid of rates all come here."""

from typing import NamedTuple

import numpy as np

from biasvar.engine.class_weights import balanced_weights
from biasvar.engine.dataset import Dataset
from biasvar.engine.learner import Scaling
from biasvar.engine.plans import hold_out
from biasvar.kernels import threads
from biasvar.kernels.arrays import Floats, Ints, frozen
from biasvar.kernels.column_scales import measure_columns
from biasvar.kernels.descent.epoch import NO_CLASS, Method, descent_state
from biasvar.kernels.descent.training import Descents, Records, Resamples, Stopping, train
from biasvar.kernels.design import Design, as_design
from biasvar.kernels.rows import RowSets, all_rows, rows_of, set_sizes, stack_sets, weighted_rows
from biasvar.kernels.table import NO_WEIGHTS

_SECONDS_PER_ROW = 3e-8
_SECONDS_PER_VALUE = 5e-10
# A huge max_iter means no limit, and should not reserve room for every epoch.
_RECORDED_EPOCHS = 10**6


class Settings(NamedTuple):
    """A model's parameters, checked and in the form that the kernels read."""

    method: Method
    stopping: Stopping
    shuffle: bool
    validation_fraction: float | None
    scaling: Scaling | None
    class_weights: Floats | None  # One for each class, or None to balance each resample's classes.


class Trainer:
    """Runs descents on any rows of one data set. There is one for each output of each resample."""

    def __init__(self, data: Dataset, settings: Settings) -> None:
        self.data, self.settings = data, settings
        self.design: Design = as_design(data.matrix)
        self._weights = NO_WEIGHTS if data.weights is None else data.weights
        self.n_outputs = data.n_classes if data.n_classes > 2 else 1

    def seconds(self, n_rows: int) -> float:
        """Guess the time to visit this many rows."""
        per_row = len(self.design.values) / self.data.n_rows
        return n_rows * (_SECONDS_PER_ROW + per_row * _SECONDS_PER_VALUE)

    def whole(self, seed: int) -> Resamples:
        """Return the one resample that trains on every row."""
        return self.resamples(all_rows(self.data.n_rows), np.array([seed]))

    def squared_row_length(self) -> float:
        """Return the mean of ‖x‖² + 1, about the columns' means if there is an intercept."""
        if self.settings.scaling and self.settings.scaling.scale:
            return self.design.width + 1.0
        measured = Trainer(self.data, self.settings._replace(scaling=Scaling(True, True))).whole(0)
        offsets = 0.0 if self.settings.method.fit_intercept else measured.centres
        with np.errstate(all="ignore"):
            return float((measured.factors**-2.0 + offsets**2).sum()) + 1.0

    def resamples(self, sets: RowSets, seeds: Ints) -> Resamples:
        """Drop rows of weight 0, measure the columns, and set aside rows for early stopping."""
        each = range(len(seeds))
        sets = weighted_rows(sets, self.data.weights)
        if not set_sizes(sets).all():
            raise ValueError("sample_weight is zero in every training row.")
        centres, factors = self._scalers(sets)
        validation = RowSets(
            sets.rows, sets.starts, sets.starts, frozen(0 * sets.offsets, np.int64)
        )
        if self.settings.validation_fraction is not None:
            pairs = [self._set_aside(rows_of(sets, i), seeds[i]) for i in each]
            sets, validation = (stack_sets(side) for side in zip(*pairs, strict=True))
        seeds = frozen(seeds if self.settings.shuffle else np.full(len(seeds), -1), np.int64)
        return Resamples(sets, validation, seeds, frozen(centres), frozen(factors))

    def _scalers(self, sets: RowSets) -> tuple[Floats, Floats]:
        scaling = self.settings.scaling
        centres, factors = np.empty((2, len(sets.starts), self.design.width if scaling else 0))
        if scaling:
            arguments = (self.design, sets, self._weights, centres, factors)
            seconds = self.seconds(sets.offsets[-1])
            threads.run(measure_columns, *arguments, seconds=seconds, uses_blas=False)
            if not scaling.centre:
                centres[:] = 0.0
            if not scaling.scale:
                factors[:] = 1.0
        return centres, factors

    def _set_aside(self, rows: Ints, seed: int) -> tuple[Ints, Ints]:
        """Return the rows to train on and to validate on, with classes in proportion."""
        fraction, data = self.settings.validation_fraction or 0.0, self.data
        labels = Dataset(None, data.y[rows], data.targets[rows], data.classes)
        kept, held = hold_out(labels, fraction, seed)
        if len(kept) == 0:
            raise ValueError(
                f"validation_fraction={fraction} leaves none of the {len(rows)} sample(s) to train "
                "on. Lower it, or set early_stopping=False."
            )
        return rows[kept], rows[held]

    def _class_weights(self, resamples: Resamples) -> Floats:
        """Return resamples × classes, or one row for all resamples."""
        if self.settings.class_weights is not None:
            return self.settings.class_weights[None]
        counts = np.empty((len(resamples.seeds), self.data.n_classes))
        for index, own in enumerate(counts):
            sides = rows_of(resamples.train, index), rows_of(resamples.validation, index)
            own[:] = np.bincount(self.data.codes[np.concatenate(sides)], minlength=len(own))
        return balanced_weights(counts)

    def descents(self, resamples: Resamples, rates: Floats | None = None) -> Descents:
        """Return descents from zero weights, in the order of resamples × rates × outputs."""
        rule = self.settings.method.rule
        rates = np.array([rule.rate]) if rates is None else rates
        shape = (len(resamples.seeds), len(rates), self.n_outputs)
        classes = np.full((*shape, 3), [NO_CLASS, 1.0, 1.0])
        if self.data.classes is not None:
            weights = self._class_weights(resamples)[:, None]
            classes[..., 0] = np.arange(len(self.data.classes))[-self.n_outputs :]
            classes[..., 1] = weights[..., -self.n_outputs :]
            # As in scikit-learn, "the rest" has a class weight only when it is a single class.
            classes[..., 2] = weights[..., :1] if self.n_outputs == 1 else 1.0
        numbers = np.arange(classes.size // 3) // self.n_outputs
        states = descent_state(self.design.width, rule.adagrad)[None].repeat(len(numbers), axis=0)
        return Descents(
            frozen(numbers // len(rates), np.int64),
            frozen(rates[numbers % len(rates)]),
            frozen(classes.reshape(-1, 3)),
            states,
            np.zeros(len(numbers)),
        )

    def run(self, resamples: Resamples, descents: Descents, *, with_curves: bool) -> Records:
        """Run the descents, spread over the threads."""
        method, stopping = self.settings.method, self.settings.stopping
        count, epochs = len(descents.rates), int(stopping.checkpoints[-1])
        shape = (count, len(stopping.checkpoints))
        losses, scores = np.empty((2, count, min(epochs, _RECORDED_EPOCHS) if with_curves else 0))
        records = Records(
            np.empty((*shape, self.design.width + 1)),
            np.empty(shape, np.int64),
            np.empty(count, np.int64),
            losses,
            scores,
        )
        visits = resamples.train.offsets[-1] / len(resamples.seeds) * count * epochs
        y = self.data.targets.reshape(-1)
        arguments = (self.design, frozen(y), self._weights, method, stopping, resamples, descents)
        threads.run(train, *arguments, records, seconds=self.seconds(visits), uses_blas=False)
        return records
