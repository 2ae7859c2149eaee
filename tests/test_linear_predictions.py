"""The fused predictions of linear models, against NumPy's own arithmetic."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit, softmax

from biasvar import LogisticRegression, Ridge, SGDClassifier
from biasvar.kernels import predictions
from biasvar.kernels.copying import row_major
from biasvar.kernels.threads import thread_limit

LAYOUTS = {
    "C": np.asarray,
    "Fortran": np.asfortranarray,
    "float32": lambda X: X.astype(np.float32),
    "float32 Fortran": lambda X: X.astype(np.float32, order="F"),
    "strided": lambda X: np.repeat(X[::-1], 2, axis=1)[::-1, ::2],
    "CSR": sparse.csr_array,
}
layouts = pytest.mark.parametrize("layout", LAYOUTS)
# Every remainder of rows and columns by four, odd and even scores, and several blocks and tasks.
SHAPES = [(1, 1, 1), (6, 3, 3), (7, 4, 4), (1029, 6, 5), (30, 701, 1), (9000, 9, 3), (300, 5, 30)]


def problem(model, n, p, n_scores):
    """Return a model with set weights, rows that float32 holds exactly, and their scores."""
    rng = np.random.default_rng(n)
    X = rng.integers(-8, 9, (n, p)) / 4
    model.coef_, model.intercept_ = rng.normal(size=(n_scores, p)), rng.normal(size=n_scores)
    model.n_features_in_, model.classes_ = p, np.arange(max(n_scores, 2)) * 10 - 5
    return model, X, X @ model.coef_.T + model.intercept_


@layouts
@pytest.mark.parametrize("shape", SHAPES)
def test_values_labels_and_probabilities(layout, shape):
    model, X, raw = problem(LogisticRegression(), *shape)
    X = LAYOUTS[layout](X)
    assert_allclose(model.decision_function(X).reshape(raw.shape), raw, atol=1e-12)
    scores = raw if shape[2] > 1 else np.c_[0 * raw, raw]
    assert_array_equal(model.predict(X), model.classes_[scores.argmax(axis=1)])
    assert_allclose(model.predict_proba(X), softmax(scores, axis=1), rtol=1e-11)


def test_another_type_or_layout_needs_no_new_kernel():
    model, X, _ = problem(Ridge(), 9, 3, 2)
    model.predict(X)
    before = len(predictions._predict.signatures)
    for layout in LAYOUTS.keys() - {"CSR"}:
        model.predict(LAYOUTS[layout](X))
    assert len(predictions._predict.signatures) == before


def test_one_against_rest_probabilities():
    model, X, raw = problem(SGDClassifier("log_loss"), 50, 3, 4)
    assert_allclose(model.predict_proba(X), expit(raw) / expit(raw).sum(axis=1)[:, None])
    model.intercept_ -= 1e4
    assert_allclose(model.predict_proba(X), softmax(raw, axis=1))


def test_ties_go_to_the_first_label():
    model, X, _ = problem(LogisticRegression(), 9, 2, 3)
    model.coef_[:], model.intercept_, model.classes_ = 0, [0, 1, 1], np.array(["a", "b", "c"])
    assert model.predict(X).tolist() == ["b"] * 9


@layouts
@pytest.mark.parametrize("n_scores", [1, 30])
def test_a_missing_value_is_found_under_a_zero_coefficient(layout, n_scores):
    model, X, _ = problem(Ridge(), 5001, 7, n_scores)
    model.coef_[:, 6], X[5000, 6] = 0.0, np.nan
    with pytest.raises(ValueError, match="NaN at row 5000, column 6"):
        model.predict(LAYOUTS[layout](X))


def test_weights_that_do_not_fit_are_refused():
    model, X, _ = problem(LogisticRegression(), 5, 3, 4)
    model.classes_ = model.classes_[:3]
    with pytest.raises(ValueError, match="3 classes, but coef_ has 4 rows"):
        model.predict(X)
    model.coef_ = model.coef_[:, :2]
    with pytest.raises(ValueError, match="3 columns, but coef_ has 2"):
        model.predict_proba(X)


@layouts
def test_threads_change_no_bit(layout):
    model, X, _ = problem(Ridge(), 20_001, 11, 3)
    X = LAYOUTS[layout](X)
    with thread_limit(1):
        alone = model.predict(X)
    assert_array_equal(model.predict(X), alone)


@pytest.mark.parametrize("layout", ["Fortran", "float32", "strided"])
@pytest.mark.parametrize("shape", [(3, 20_000), (30_001, 3)])
def test_copies_into_row_order(layout, shape):
    X = np.arange(float(np.prod(shape))).reshape(shape)
    copy = row_major(LAYOUTS[layout](X))
    assert copy.flags.c_contiguous
    assert_array_equal(copy, X, strict=True)
