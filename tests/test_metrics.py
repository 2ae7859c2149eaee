"""The public metrics, against scikit-learn and against their definitions."""

import inspect
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn.metrics
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.exceptions import UndefinedMetricWarning

from biasvar import metrics
from biasvar.inputs import encode_labels
from biasvar.kernels.threads import thread_limit
from tests.oracles.metrics import share_of_pairs_in_order

ALPHABETS = [
    np.array([0, 1, 2, 3]),
    np.array([-1, 1, 5, 0], np.int8),
    np.array([1, 2, 10**12, -7]),
    np.array([0.0, 1.0, 3.0, 2.0], np.float32),
    np.array([False, True]),
    np.array(["no", "yes", "maybe", "b"]),
    np.array(["no", "yes", "maybe", "b"], object),
]
AVERAGES = [None, "micro", "macro", "weighted"]
choice = st.sampled_from


def outcome(function, *args, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            value = function(*args, **options)
        except (ValueError, NotImplementedError) as error:
            return error, False
    return value, any(warning.category is UndefinedMetricWarning for warning in caught)


def agree(name, *args, **options):
    """Both raise, or both give the same values and find the same cases undefined."""
    ours, we_warn = outcome(getattr(metrics, name), *args, **options)
    theirs, they_warn = outcome(getattr(sklearn.metrics, name), *args, **options)
    assert isinstance(ours, Exception) == isinstance(theirs, Exception), (ours, theirs)
    if isinstance(ours, Exception):
        return
    # scikit-learn's F-beta is silent when it reduces to an undefined precision or recall.
    assert we_warn == they_warn or (we_warn and options.get("beta") in (0, np.inf))
    pairs = zip(ours, theirs, strict=True) if isinstance(theirs, tuple) else [(ours, theirs)]
    for own, other in pairs:
        assert np.shape(own) == np.shape(other)
        if other is not None:
            np.testing.assert_allclose(own, other, rtol=1e-11, atol=1e-13)


@st.composite
def cases(draw, most_classes=4):
    """A generator, two vectors of labels, and weights that may hold zeros."""
    rng, n = np.random.default_rng(draw(st.integers(0, 10**6))), draw(st.integers(1, 20))
    alphabet = draw(choice(ALPHABETS))[: draw(choice([2, most_classes, 2, 1]))]
    whole = np.append(1, rng.integers(0, 3, n - 1))
    weights = draw(choice([None, whole, whole * 10 ** rng.uniform(-1, 1, n)]))
    return rng, rng.choice(alphabet, n), rng.choice(alphabet, n), weights


@pytest.mark.parametrize("name", metrics.__all__)
def test_signatures_are_scikit_learns(name):
    ours, theirs = (
        inspect.signature(getattr(m, name)).parameters for m in (metrics, sklearn.metrics)
    )
    if name == "log_loss":  # Its second argument is being renamed.
        assert list(ours) == ["y_true", "y_proba", "normalize", "sample_weight", "labels"]
    else:
        describe = lambda p: (p.name, p.kind, p.default)  # noqa: E731
        assert list(map(describe, ours.values())) == list(map(describe, theirs.values()))


@pytest.mark.parametrize("average", ["binary", *AVERAGES])
@given(cases(), choice(["warn", 0, 1, np.nan]), choice([1.0, 0, 0.5, np.inf]), st.booleans())
def test_f_scores(average, case, zero_division, beta, picks):
    rng, truth, guess, weights = case
    options = {"average": average, "sample_weight": weights, "zero_division": zero_division}
    if picks and average == "binary":
        options["pos_label"] = guess.tolist()[0]
    elif picks:
        options["labels"] = rng.permutation(np.unique(guess))[:2]
    agree("precision_recall_fscore_support", truth, guess, beta=beta, **options)
    agree("fbeta_score", truth, guess, beta=beta, **options)
    agree(rng.choice(["precision_score", "recall_score", "f1_score"]), truth, guess, **options)


@pytest.mark.parametrize("average", ["samples", "binary", *AVERAGES])
@given(cases(), choice([np.asarray, sparse.csr_matrix]), choice([None, [2, 0]]))
def test_multilabel(average, case, container, labels):
    rng, truth, _, weights = case
    truth, guess = (container(rng.integers(0, 2, (len(truth), 3))) for _ in range(2))
    options = {"average": average, "labels": labels, "zero_division": rng.choice([0, 1, np.nan])}
    agree("precision_recall_fscore_support", truth, guess, sample_weight=weights, **options)
    agree("accuracy_score", truth, guess, sample_weight=weights)


@given(cases(), st.booleans(), choice([None, "true", "pred", "all"]))
def test_accuracy_and_confusion(case, flag, normalize):
    rng, truth, guess, weights = case
    agree("accuracy_score", truth, guess, sample_weight=weights, normalize=flag)
    if len(set(truth if weights is None else truth[weights > 0])) > 1 or not flag:
        agree("balanced_accuracy_score", truth, guess, sample_weight=weights, adjusted=flag)
    labels = rng.permutation(np.unique(guess))[:3] if flag else None
    agree(
        "confusion_matrix", truth, guess, sample_weight=weights, normalize=normalize, labels=labels
    )


@given(cases(), st.integers(1, 3), choice(["uniform_average", "raw_values", "listed"]))
def test_regression(case, outputs, multioutput):
    rng, labels, _, weights = case
    truth, guess = rng.integers(0, 3, (2, len(labels), outputs)) * rng.choice([1, 0.25, 1024])
    multioutput = rng.random(outputs) if multioutput == "listed" and outputs > 1 else multioutput
    for name in ["mean_squared_error", "root_mean_squared_error", "mean_absolute_error"]:
        agree(
            name,
            truth,
            guess,
            sample_weight=weights,
            multioutput=multioutput if outputs > 1 else "raw_values",
        )
    # With uneven weights, scikit-learn can miss that a target is constant.
    weights = None if weights is None else np.ceil(weights)
    for how in ["raw_values", "uniform_average", "variance_weighted"]:
        options = {"multioutput": how, "force_finite": how != "raw_values"}
        agree("r2_score", truth, guess, sample_weight=weights, **options)


@pytest.mark.parametrize("orders", ["CC", "CF", "FC", "FF"])
def test_averaged_outputs_in_any_layout(orders):
    tables = np.random.default_rng(0).normal(size=(2, 50, 3)).astype(np.float32)
    truth, guess = (np.asarray(table, order=o) for table, o in zip(tables, orders, strict=True))
    errors = truth.astype(float) - guess
    assert metrics.mean_squared_error(truth, guess) == pytest.approx(np.mean(errors**2), 1e-12)
    assert metrics.mean_absolute_error(truth, guess) == pytest.approx(abs(errors).mean(), 1e-12)
    guess[7, 2] = np.nan
    with pytest.raises(ValueError, match=r"y_pred.*row 7"):
        metrics.mean_squared_error(truth, guess)


@given(st.lists(st.text(max_size=5), min_size=1, max_size=300), st.sampled_from("<>"))
def test_long_vectors_of_strings_are_encoded_as_numpy_sorts_them(words, byte_order):
    labels = np.random.default_rng(0).choice(np.array(words, f"{byte_order}U5"), 2000)[::2]
    found, expected = encode_labels("y", labels), np.unique(labels, return_inverse=True)
    np.testing.assert_equal(found, expected)


@pytest.mark.parametrize("outputs", [2, 5, 37])
@pytest.mark.parametrize("name", ["mean_squared_error", "mean_absolute_error", "r2_score"])
def test_each_of_many_outputs_is_scored_as_it_is_alone(name, outputs):
    rng, score = np.random.default_rng(outputs), getattr(metrics, name)
    truth, guess = rng.normal(size=(2, 70_000, outputs)) + 1e6 * (np.arange(outputs) % 2)
    truth[:, 0], weights = 0.1, rng.random(70_000) * (rng.random(70_000) < 0.9)
    alone = [score(*pair, sample_weight=weights) for pair in zip(truth.T, guess.T, strict=True)]
    found = score(truth, guess, sample_weight=weights, multioutput="raw_values")
    np.testing.assert_allclose(found, alone, rtol=1e-9)


@given(cases(), st.booleans(), choice(["auto", True, False]))
def test_probabilities(case, flag, scale_by_half):
    rng, truth, others, weights = case
    labels = np.unique(np.append(truth, others))
    chances = rng.multinomial(3, np.ones(len(labels)) / len(labels), len(truth)) / 3
    given_labels = labels if flag else None
    for proba in [chances, chances[:, -1]]:
        agree("log_loss", truth, proba, sample_weight=weights, labels=given_labels, normalize=flag)
    options = {"sample_weight": weights, "scale_by_half": scale_by_half}
    agree("brier_score_loss", truth, chances, labels=given_labels, **options)
    pos_label = truth.tolist()[0] if flag else None
    agree("brier_score_loss", truth, chances[:, -1], pos_label=pos_label, **options)


@given(cases(most_classes=2), st.booleans(), choice([None, 0.3, 1]), st.integers(0, 3))
def test_rankings_of_two_classes(case, flag, max_fpr, digits):
    rng, truth, _, weights = case
    scores = rng.normal(size=len(truth)).round(digits)
    has_both = len(set(truth if weights is None else truth[weights > 0])) == 2
    agree(
        "roc_auc_score", truth, scores, sample_weight=weights, max_fpr=max_fpr if has_both else None
    )
    chosen = {"pos_label": truth.tolist()[-1]} if flag else {}
    agree("average_precision_score", truth, scores, sample_weight=weights, **chosen)
    options = {"sample_weight": weights, "drop_intermediate": digits > 1, **chosen}
    agree("precision_recall_curve", truth, scores, **options)


@pytest.mark.parametrize("average", [*AVERAGES, "samples"])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_rankings_of_many_classes(average, is_weighted):
    rng = np.random.default_rng(0)
    truth, scores = rng.choice(["a", "b", "c"], 40), rng.dirichlet(np.ones(3), 40)
    table = rng.permuted(np.tile([[0, 1, 1], [1, 0, 0]], (20, 1)), axis=1)
    options = {"average": average, "sample_weight": rng.random(40) if is_weighted else None}
    for multi_class in ["raise", "ovr", "ovo"]:
        agree("roc_auc_score", truth, scores, multi_class=multi_class, **options)
    agree("roc_auc_score", table, scores, max_fpr=0.5, **options)
    agree("average_precision_score", truth, scores, **options)
    agree("average_precision_score", table, scores, **options)


@given(cases(most_classes=2))
def test_f1_is_the_harmonic_mean_and_lies_between(case):
    _, truth, guess, weights = case
    options = {"pos_label": truth.tolist()[0], "sample_weight": weights, "zero_division": 0}
    functions = metrics.precision_score, metrics.recall_score, metrics.f1_score
    precision, recall, f1 = (function(truth, guess, **options) for function in functions)
    assert f1 * (precision + recall) == pytest.approx(2 * precision * recall)
    assert min(precision, recall) - 1e-15 <= f1 <= max(precision, recall) + 1e-15


def test_always_guessing_negative():
    truth, guess = [0] * 95 + [1] * 5, [0] * 100
    assert metrics.accuracy_score(truth, guess) == 0.95
    assert metrics.recall_score(truth, guess) == 0
    assert metrics.recall_score(truth, guess, pos_label=0) == 1
    assert metrics.precision_score(truth, guess, pos_label=0) == 0.95
    with pytest.warns(UndefinedMetricWarning, match="Precision"):
        assert metrics.precision_score(truth, guess) == 0


def test_published_default_counts(reference_data, published):
    table = pd.read_csv(reference_data / "Default.csv")
    X = np.column_stack([table.balance, table.student == "Yes"])
    guess = LinearDiscriminantAnalysis().fit(X, table.default).predict(X)
    counts = metrics.confusion_matrix(table.default, guess)
    assert counts.T.ravel().tolist() == published["default"]["confusion_counts_published"]["values"]
    assert round(metrics.accuracy_score(table.default, guess), 2) == 0.97
    assert round(metrics.recall_score(table.default, guess, pos_label="Yes"), 2) == 0.24


@pytest.mark.parametrize("n_classes", [2, 7, 3000])
def test_many_rows_agree_for_any_thread_count(n_classes):
    rng, n = np.random.default_rng(1), 140_001
    truth, guess = rng.integers(0, n_classes, (2, n))
    values, weights = rng.normal(5, 1, n), rng.random(n) * (np.arange(n) > 40_000)
    for name, *arrays, options in [
        ("f1_score", truth, guess, {"average": "macro"}),
        ("recall_score", truth, guess, {"average": "weighted", "sample_weight": weights}),
        ("r2_score", values, values.round(), {"sample_weight": weights if n_classes > 2 else None}),
        ("log_loss", truth % 2, weights, {}),
    ]:
        agree(name, *arrays, **options)
        with thread_limit(1):
            alone = getattr(metrics, name)(*arrays, **options)
        assert alone == getattr(metrics, name)(*arrays, **options)


@pytest.mark.parametrize(
    "make",
    [
        lambda x: x,
        lambda x: x.round(1),  # Holds both 0.0 and -0.0.
        lambda x: 1 + x * 1e-13,
        lambda x: np.where(x > 0, -1 - x * 1e-14, x),
        lambda x: x * 1e-320,
        lambda x: x * 1e307,
    ],
)
def test_long_rankings_are_exact_however_close_the_scores(make):
    rng = np.random.default_rng(2)
    truth = rng.random(2048) < 0.3
    scores = make(rng.normal(size=2048) + truth)
    assert metrics.roc_auc_score(truth, scores) == pytest.approx(
        share_of_pairs_in_order(truth, scores), abs=1e-14
    )
    np.testing.assert_array_equal(
        metrics.precision_recall_curve(truth, scores)[2], np.unique(scores)
    )


def test_ties():
    truth = np.arange(10) >= 5
    assert metrics.roc_auc_score(truth, np.arange(10) * 1e-12) == 1.0
    for order in [slice(None), slice(None, None, -1), np.arange(10) * 3 % 10]:
        assert metrics.roc_auc_score(truth[order], np.tile(np.arange(5), 2)[order]) == 0.5


def test_number_types():
    assert metrics.mean_squared_error(np.uint8([10]), np.uint8([42])) == 1024
    truth, guess = np.random.default_rng(0).normal(3e5, 5, (2, 1000)).astype(np.float32)
    exact = sklearn.metrics.r2_score(truth.astype(float), guess.astype(float))
    assert metrics.r2_score(truth, guess) == pytest.approx(exact, rel=1e-12)
    certain = np.float32([0, 1])
    assert metrics.log_loss([1, 0], certain) == pytest.approx(-np.log(2.0**-23))


def test_offset_and_outlying_first_row():
    truth = 2e14 + 5e12 * np.arange(12)
    assert metrics.r2_score(truth, truth) == 1
    truth = np.append(1e10, np.random.default_rng(0).normal(size=5000))
    agree("r2_score", truth, truth * 0.5)


@pytest.mark.parametrize("n", [3, 70_000])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_a_constant_target_follows_one_rule(n, is_weighted):
    options = {"sample_weight": np.random.default_rng(0).random(n) if is_weighted else None}
    for constant in (np.full(n, 0.1), np.ones(n)):
        assert metrics.r2_score(constant, constant, **options) == 1
        assert metrics.r2_score(constant, constant + 1e-9, **options) == 0


def test_a_corrupt_row_of_weight_zero_counts_for_nothing():
    truth, guess, weights = [1, 2, 4, 1e300], [1, 3, 3, -1e300], [1e6, 1e11, 1e8, 0]
    for function in (metrics.mean_squared_error, metrics.r2_score):
        clean = function(truth[:3], guess[:3], sample_weight=weights[:3])
        assert function(truth, guess, sample_weight=weights) == pytest.approx(clean, rel=1e-12)


@pytest.mark.parametrize(
    "wrap",
    [
        list,
        pl.Series,
        lambda values: pd.Series(values, index=[4, 3, 2, 1], dtype="category"),
        lambda values: pd.Series(values).convert_dtypes(),
        lambda values: pd.DataFrame({"y": values}),
        lambda values: np.array(values, object),
        lambda values: np.repeat(values, 2)[::2],
    ],
)
def test_containers(wrap):
    assert (
        metrics.recall_score(wrap(["a", "b", "b", "a"]), ["a", "b", "a", "a"], pos_label="b") == 0.5
    )
    assert metrics.f1_score(wrap([0, 1, 1, 0]), [0, 1, 0, 1]) == 0.5
    assert metrics.mean_absolute_error(wrap([0, 1, 1, 0]), wrap([1, 1, 1, 0])) == 0.25


@pytest.mark.parametrize(
    ("name", "args", "options", "message"),
    [
        ("mean_squared_error", ([1, np.nan], [1, 2]), {}, "y_true contains NaN at row 1"),
        ("r2_score", ([1, 2], [np.inf, 2]), {"sample_weight": [0, 1]}, "y_pred contains infinity"),
        ("mean_absolute_error", ([], []), {}, "y_true must be"),
        ("mean_absolute_error", (["1"], [1]), {}, "real numbers"),
        ("mean_squared_error", ([1, 2], [1]), {}, "y_pred has 1 rows but y_true has 2"),
        ("mean_squared_error", ([1], [1]), {"multioutput": "sum"}, "multioutput"),
        ("f1_score", ([0, 1], [0, 1, 1]), {}, "y_pred has 3 rows"),
        ("f1_score", ([0, 1], [0.2, 0.9]), {}, "y_pred holds continuous"),
        ("f1_score", ([0, np.nan], [0, 1]), {}, "y_true contains NaN at row 1"),
        ("f1_score", (["a", None], ["a", "b"]), {}, "y_true has no value at row 1"),
        ("f1_score", (["0", "1"], [0, 1]), {}, "different types"),
        ("f1_score", (["a", "b"], ["a", "b"]), {}, "pos_label=1"),
        ("f1_score", ([0, 1], [0, 1]), {"sample_weight": [1, -1]}, "negative at row 1"),
        ("f1_score", ([0, 1], [0, 1]), {"zero_division": 2}, "zero_division"),
        ("fbeta_score", ([0, 1], [0, 1]), {"beta": -1}, "beta"),
        ("log_loss", ([0, 1], [0.5, 1.5]), {}, "1.5 at row 1"),
        ("log_loss", ([0, 1], [0.5, np.nan]), {}, "y_proba contains NaN at row 1"),
        ("log_loss", ([0, 1], [0.5, 0.5]), {"labels": [1, 0]}, "sorted order"),
        ("brier_score_loss", ([0, 2], [0.5, 0.5]), {"pos_label": 1}, "pos_label=1"),
        ("roc_auc_score", ([0, 1], [np.nan, 1]), {}, "y_score contains NaN at row 0"),
        ("roc_auc_score", ([0, 1], np.eye(2)), {}, r"\[:, 1\]"),
    ],
)
def test_bad_input_is_named(name, args, options, message):
    with pytest.raises(ValueError, match=message):
        getattr(metrics, name)(*args, **options)


@pytest.mark.parametrize("name", ["mean_squared_error", "accuracy_score", "roc_auc_score"])
def test_a_masked_cell_is_a_missing_one(name):
    with pytest.raises(ValueError, match="NaN at row 1"):
        getattr(metrics, name)([0, 1, 1], np.ma.array([0, 1, 1], mask=[False, True, False]))


@pytest.mark.parametrize(
    ("guess", "weights", "message"),
    [
        ([1.0, 2.0], [1.0, -1e-30], "negative at row 1"),
        ([1.0, 2.0], [1.0, np.inf], "sample_weight contains infinity"),
        ([1.0, 2.0], [0.0, 0.0], "zero in every row"),
        ([1.0, np.nan], [1.0, 0.0], "y_pred contains NaN"),
    ],
)
def test_the_one_pass_over_vectors_lets_no_bad_input_through(guess, weights, message):
    with pytest.raises(ValueError, match=message):
        metrics.mean_absolute_error(np.arange(2), np.array(guess), sample_weight=np.array(weights))


def test_a_wild_first_row_of_no_weight_costs_r2_no_digits():
    truth, guess = np.random.default_rng(0).normal(size=(2, 100))
    wanted = metrics.r2_score(truth[1:], guess[1:])
    for truth[0] in (1e9, 1e200):
        found = metrics.r2_score(truth, guess, sample_weight=np.sign(np.arange(100.0)))
        assert found == pytest.approx(wanted, rel=1e-12)
