"""What the engine needs from a model: fit on rows, and predict other rows."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, Literal, NamedTuple, TypeAlias

import numpy as np

from biasvar.engine.dataset import Dataset
from biasvar.engine.splits import Splits
from biasvar.kernels.arrays import Bools, Floats, Ints
from biasvar.kernels.rows import positions, set_sizes

# "predict": one column per output, or one column of positions in the data's class list.
# "proba": one column per class of the data, whichever classes the training rows held.
# "score": for two classes, one column that ranks rows (the decision function if there is one).
Response: TypeAlias = Literal["predict", "proba", "score"]
Predictions: TypeAlias = dict[Response, Floats]


class Scaling(NamedTuple):
    """A `StandardScaler` in front of a model, to be fitted on each split's training rows."""

    centre: bool
    scale: bool


class Answers(NamedTuple):
    """What a learner made of a batch. The engine refits whatever is not marked as solved."""

    predictions: Predictions  # Each is models × test rows (split after split) × columns.
    solved: Bools  # Models × splits.

    def put(self, splits: Splits, chosen: slice | Ints, part: "Answers") -> None:
        """Take over the answers to some of the batch's splits."""
        offsets = splits.test.offsets
        if isinstance(chosen, slice):
            lines: slice | Ints = slice(offsets[chosen.start], offsets[chosen.stop])
        else:
            lines = positions(offsets[chosen], set_sizes(splits.test)[chosen])
        for response, values in self.predictions.items():
            values[:, lines] = part.predictions[response]
        self.solved[:, chosen] = part.solved


class SquaredErrors(NamedTuple):
    """Weighted sums over one side of each split: its test rows, or its training rows."""

    errors: Floats  # Models × splits × outputs.
    spreads: Floats  # Splits × outputs: the targets' squares around their own mean.
    totals: Floats  # Each split's weight.


def response_width(response: Response, data: Dataset) -> int:
    """Return the number of columns in a response."""
    is_per_class = response == "proba" and data.classes is not None
    return data.n_classes if is_per_class else data.targets.shape[1]


def unanswered(
    n_models: int, data: Dataset, splits: Splits, responses: Sequence[Response]
) -> Answers:
    """Return room for the answers to a batch, with nothing solved."""
    shape = (n_models, splits.test.offsets[-1])
    predictions = {r: np.empty((*shape, response_width(r, data))) for r in responses}
    return Answers(predictions, np.zeros((n_models, len(splits)), bool))


class Learner(ABC):
    """Fits one or more models on many splits of one data set, faster than calling `fit` in a loop.

    The models differ only in parameters along which work can be shared, such as a penalty. A
    learner changes the time and never the answer, so it leaves unsolved whatever it cannot match,
    fits that would raise included. Work that serves every split belongs in the constructor.
    """

    route: ClassVar[str] = "compiled"
    # If set, splits whose training rows lack a class are refitted and never reach `predict`.
    needs_every_class: ClassVar[bool] = True
    # If unset, the learner never builds `Splits.train`, so its batches can be longer.
    lists_training_rows: ClassVar[bool] = True

    @abstractmethod
    def predict(self, splits: Splits, responses: Sequence[Response], seeds: Ints) -> Answers:
        """Fit every model on each split's training rows, and predict its test rows.

        A model whose `random_state` is None takes the split's seed as that parameter.
        """

    def leave_one_out(self, responses: Sequence[Response], approximate: bool) -> Answers | None:
        """Answer all leave-one-out splits at once, or return None if there is no shortcut.

        Rows left unsolved go to `predict`.
        """
        return None

    def squared_errors(self, splits: Splits, with_train: bool) -> list[SquaredErrors] | None:
        """Return the test side's sums, and then the training side's, without predicting.

        None means that this would be inexact, or no faster.
        """
        return None
