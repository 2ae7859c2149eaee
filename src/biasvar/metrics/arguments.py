"""Checks and encoding for the arguments of the public metrics."""

import numbers
import warnings
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.exceptions import UndefinedMetricWarning

from biasvar.inputs import as_array, check_finite, check_length, encode_labels, real_numbers
from biasvar.kernels.arrays import Bools, Floats, Ints, frozen
from biasvar.kernels.scores.classes import label_bits

# Whole-number labels below this serve as their own codes, with no search for the distinct ones.
_OWN_CODES = 256


class Labels(NamedTuple):
    classes: np.ndarray  # In order. Some may not occur.
    codes: Ints  # Each row's position in `classes`.


def warn_undefined(message: str) -> None:
    warnings.warn(message, UndefinedMetricWarning, stacklevel=3)


def as_rows(name: str, values: Any) -> Any:
    """Return a vector, or a table of several columns, which stays sparse if it was."""
    if type(values) is not np.ndarray:
        values = sparse.csr_array(values) if sparse.issparse(values) else as_array(name, values)
    if values.ndim not in (1, 2) or 0 in values.shape:
        raise ValueError(f"{name} must be a vector or a table with rows, not shape {values.shape}.")
    if values.shape[1:] == (1,):
        return values.toarray()[:, 0] if sparse.issparse(values) else values[:, 0]
    return values


def as_numbers(name: str, values: Any) -> Floats:
    """Like `as_rows`, as dense float64. The caller checks that the numbers are finite."""
    values = as_rows(name, values)
    if not isinstance(values, np.ndarray) or values.dtype.kind in "cUSMm":
        kind = values.dtype if isinstance(values, np.ndarray) else "a sparse matrix"
        raise ValueError(f"{name} must be a dense array of real numbers, not {kind}.")
    return real_numbers(name, values)


def as_scores(name: str, values: Any, n_rows: int) -> Floats:
    """Like `as_numbers`, checked to be finite and to have a row for each row of y_true."""
    scores = as_numbers(name, values)
    check_length(name, scores, n_rows, "y_true")
    check_finite(name, scores)
    return scores


def value_pair(y_true: Any, y_pred: Any) -> tuple[Floats, Floats]:
    """Return a regression's targets and predictions as rows × outputs, not yet known finite."""
    truth, guess = as_numbers("y_true", y_true), as_numbers("y_pred", y_pred)
    if truth.shape != guess.shape:
        check_length("y_pred", guess, len(truth), "y_true")
        raise ValueError(f"y_true has shape {truth.shape}, but y_pred has {guess.shape}.")
    return truth.reshape(len(truth), -1), guess.reshape(len(truth), -1)


def _whole_numbers(name: str, values: np.ndarray) -> Ints:
    with np.errstate(invalid="ignore"):
        whole = frozen(values, np.int64)
    if (whole != values).any():
        check_finite(name, values)
        row = np.argmax(whole != values)
        raise ValueError(
            f"{name} holds continuous values, such as {values[row]} at row {row}, where class "
            "labels are needed."
        )
    return whole


def read_labels(name: str, values: np.ndarray) -> Labels:
    """Encode a vector of labels of any type."""
    if values.ndim != 1:
        raise ValueError(f"{name} must be one column of labels, not of shape {values.shape}.")
    kind = values.dtype.kind
    if kind in "iubf" and values.dtype != np.uint64:
        codes = _whole_numbers(name, values) if kind == "f" else frozen(values, np.int64)
        if 0 <= (bits := label_bits(codes)) < _OWN_CODES:
            return Labels(np.arange(bits + 1), codes)
        values = codes
    classes, codes = encode_labels(name, values)
    if kind == "O" and isinstance(classes[0], numbers.Real):
        classes = _whole_numbers(name, np.array(classes.tolist()))
    return Labels(classes, codes)


def present_labels(name: str, values: np.ndarray) -> Labels:
    """Like `read_labels`, with only the classes that occur."""
    classes, codes = read_labels(name, values)
    if len(classes) == 2:  # The second always occurs, and this is quicker than counting.
        occurs = np.array([np.count_nonzero(codes) < len(codes), True])
    else:
        occurs = np.bincount(codes, minlength=len(classes)) > 0
    if occurs.all():
        return Labels(classes, codes)
    return Labels(classes[occurs], frozen((occurs.cumsum() - 1)[codes], np.int64))


def label_pair(y_true: np.ndarray, y_pred: np.ndarray) -> tuple[np.ndarray, Ints, Ints]:
    """Return one list of classes, some of which may not occur, and both vectors' codes."""
    truth, guess = read_labels("y_true", y_true), read_labels("y_pred", y_pred)
    if len(y_true) != len(y_pred):
        check_length("y_pred", y_pred, len(y_true), "y_true")
    own, other = truth.classes.tolist(), guess.classes.tolist()
    if own == other:
        return truth.classes, truth.codes, guess.codes
    if isinstance(own[0], numbers.Real) != isinstance(other[0], numbers.Real):
        raise ValueError(
            f"y_true holds labels such as {own[0]!r}, but y_pred holds {other[0]!r}: "
            "they are of different types."
        )
    classes = np.union1d(truth.classes, guess.classes)

    def recode(labels: Labels) -> Ints:
        places = np.searchsorted(classes, labels.classes)
        is_same = places[-1] == len(places) - 1
        return labels.codes if is_same else frozen(places[labels.codes], np.int64)

    return classes, recode(truth), recode(guess)


def places_of(labels: Any, classes: np.ndarray) -> Ints:
    """Return each label's position in `classes`, or -1 if it is not there."""
    wanted = np.asarray(labels)
    if wanted.ndim != 1 or not len(wanted):
        raise ValueError(f"labels must list at least one label, not {labels!r}.")
    places = {label: place for place, label in enumerate(classes.tolist())}
    return np.array([places.get(label, -1) for label in wanted.tolist()])


def as_indicators(name: str, values: Any) -> Any:
    """Return a multilabel table of zeros and ones as booleans."""
    stored = values.data if sparse.issparse(values) else values
    if values.ndim != 2 or not ((stored == 0) | (stored == 1)).all():
        raise ValueError(
            f"{name} must be a table of zeros and ones for multilabel data. Otherwise, all "
            "arguments that hold labels must be vectors."
        )
    return values.astype(bool)


def check_pos_label(pos_label: Any, present: list[Any]) -> None:
    """Require the positive label to be one of two that occur. With one, it may be the other."""
    if len(present) >= 2 and pos_label not in present:
        raise ValueError(f"pos_label={pos_label!r} is not a valid label: choose from {present}.")


def check_two_classes(classes: np.ndarray, way_out: str) -> None:
    if len(classes) > 2:
        raise ValueError(f"The target is multiclass, with {len(classes)} classes. {way_out}")


def positive_rows(labels: Labels, pos_label: Any) -> Bools:
    """Return which rows hold the positive label. None means 1, for labels 0 and 1 or -1 and 1."""
    present = labels.classes.tolist()
    if pos_label is None:
        if not (set(present) <= {0, 1} or set(present) <= {-1, 1}):
            raise ValueError(f"y_true holds {present}: say which is positive with pos_label.")
        pos_label = 1
    check_pos_label(pos_label, present)
    return labels.codes == (present.index(pos_label) if pos_label in present else -1)


def column_codes(truth: Labels, labels: Any, n_columns: int) -> Ints:
    """Return each row's column in a table that has one for each class, in sorted order."""
    classes = truth.classes if labels is None else np.unique(labels)
    if len(classes) != n_columns:
        source = "y_true" if labels is None else "labels"
        raise ValueError(
            f"{source} has {len(classes)} class(es), but the predictions are for {n_columns}. "
            "List every class in labels."
        )
    if labels is None:
        return truth.codes
    if not np.array_equal(classes, labels):
        raise ValueError(f"labels must be {classes.tolist()}: the columns follow sorted order.")
    places = places_of(truth.classes, classes)
    if places.min() < 0:
        raise ValueError(f"y_true holds {truth.classes[places < 0].tolist()}, not among labels.")
    return places[truth.codes]
