import json
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, sparse
from sklearn import ensemble, linear_model, model_selection, svm, tree
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyRegressor
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.impute import SimpleImputer
from sklearn.naive_bayes import MultinomialNB
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler, TargetEncoder
from sklearn.svm import SVR

import biasvar as bv
from biasvar.engine.copies import seeded_clone
from biasvar.questions.diagnose import diagnose_each
from biasvar.questions.front import split_front
from biasvar.questions.references.fits import fit_references
from biasvar.questions.references.noise import References
from biasvar.questions.references.smoothers import _surprise
from biasvar.questions.remedies.candidates import Candidates
from biasvar.questions.remedies.measure import _Bench, _gain_of_choice
from biasvar.questions.remedies.settings import changes
from biasvar.questions.trial import make_trial
from biasvar.questions.verdict import Evidence, judge

FOLDS = model_selection.KFold(3, shuffle=True, random_state=0)
QUICK = {"cv": FOLDS, "rounds": 3}
SIGNALS = {
    "linear": lambda X: X[:, 0] - X[:, 1],
    "curved": lambda X: X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2]),
    "none": lambda X: np.zeros(len(X)),
}


def draw(signal, n=300, p=4, seed=0):
    """The noise has a variance of 0.25."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p))
    return X, SIGNALS[signal](X) + 0.5 * rng.standard_normal(n)


def remedy(found, name):
    return next(each for each in found.remedies if each.name == name)


def trial_of(model, X, y, weights=None):
    return make_trial(model, X, y, None, FOLDS, None, None, weights, None, 0)


def table(n=240, rare_level=False):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"size": rng.standard_normal(n), "kind": rng.choice(list("abc"), n)})
    y = frame["size"] * frame["kind"].map({"a": -2, "b": 0, "c": 2}) + 0.3 * rng.standard_normal(n)
    if rare_level:
        frame.loc[0, "kind"] = "z"
    return frame.set_axis(np.arange(1, n + 1)), y.to_numpy()


@pytest.mark.parametrize(
    ("verdict", "model", "signal", "p"),
    [
        ("neither", bv.Ridge(), "linear", 4),
        ("neither", bv.Ridge(), "none", 4),
        ("neither", bv.RandomForestRegressor(40), "none", 8),
        ("bias", bv.Ridge(), "curved", 4),
        ("bias", bv.Ridge(), "curved", 30),
        ("variance", bv.DecisionTreeRegressor(), "linear", 4),
        ("both", KNeighborsRegressor(2), "curved", 12),
    ],
)
def test_verdicts_and_their_parts(verdict, model, signal, p):
    found = bv.diagnose(model, *draw(signal, 500, p))
    assert found.verdict == verdict
    assert found.bias2 + found.variance + found.noise == pytest.approx(found.loss)
    assert min(found.bias2, found.variance) >= 0
    assert found.noise == pytest.approx(0.25, rel=0.25)
    assert found.noise_range[0] <= found.noise * (1 + 1e-9) <= found.noise_range[1] * (1 + 1e-8)


def test_one_flag_can_be_sure_while_the_other_is_not():
    partial = judge(Evidence(0.21, 0.05, 0.3, 0.3, 0.02))
    assert (partial.bias_limited, partial.variance_limited) == (True, None)
    assert partial.verdict == "inconclusive"
    assert "limited by bias" in partial.headline


def test_bias_that_no_reference_removes_is_not_claimed():
    assert judge(Evidence(0.0, 0.0, 0.95, 0.5, 0.0)).bias_limited is None


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("loss", ["squared", "log", "zero_one"])
def test_a_linear_classifier_of_rings_is_limited_by_bias(classes, loss):
    X = draw("none", p=2)[0]
    y = np.array(["in", "out", "far"])[np.hypot(*X.T).argsort().argsort() * classes // len(X)]
    found = bv.diagnose(bv.LogisticRegression(), X, y, loss=loss, **QUICK)
    assert found.verdict == "bias"
    assert set(found.remedies[0].model.fit(X, y).predict(X)) == set(y)


def test_a_gain_is_the_fall_in_loss_on_the_same_folds():
    X, y = draw("curved", p=3)
    model = make_pipeline(SimpleImputer(), linear_model.Ridge())
    found = bv.diagnose(model, X, y, **QUICK)
    gains = [each.gain for each in found.remedies]
    assert gains == sorted(gains, reverse=True)
    best = found.remedies[0]
    assert best.helps and best.interval[0] < best.gain < best.interval[1]
    assert best.name in found.advice
    after = np.mean((model_selection.cross_val_predict(best.model, X, y, cv=FOLDS) - y) ** 2)
    # Choosing the best costs a little.
    assert 0.9 * (found.loss - after) < best.gain < found.loss - after + 1e-9
    assert remedy(found, "more data").model is None


def test_the_luckiest_of_many_useless_candidates_gains_nothing():
    X, y = draw("none")
    trial = trial_of(bv.Ridge(), X, y)
    held = trial.cross_validate(trial.resampler([bv.Ridge()])).held
    luck = np.random.default_rng(0).standard_normal((20, 200, len(y)))
    assert luck.mean(axis=2).max(axis=1).mean() > 0.14
    assert abs(np.mean([_gain_of_choice(gains, held)[0] for gains in luck])) < 0.04


def test_it_says_so_when_nothing_helps():
    found = bv.diagnose(bv.Ridge(), *draw("linear", 1000))
    assert not any(each.helps for each in found.remedies)
    assert found.advice.startswith("No remedy")


@pytest.mark.parametrize(
    ("name", "model", "signal", "p"),
    [
        ("an L1 penalty", linear_model.LinearRegression(), "linear", 100),
        ("a stronger penalty", bv.Ridge(0.01), "none", 100),
        ("a weaker penalty", linear_model.Lasso(0.9), "linear", 4),
        ("a simpler model", KNeighborsRegressor(1), "none", 2),
        ("bagging", tree.DecisionTreeRegressor(), "linear", 4),
        ("a more flexible model", bv.DecisionTreeRegressor(max_depth=1), "linear", 4),
        ("polynomial features", bv.Ridge(), "curved", 4),
        ("boosting", DummyRegressor(), "linear", 4),
        ("more data", bv.LinearRegression(), "linear", 100),
    ],
)
def test_each_remedy_helps_where_it_should(name, model, signal, p):
    assert remedy(bv.diagnose(model, *draw(signal, p=p), **QUICK), name).helps


def test_scaling_is_advised_for_uneven_columns():
    X, y = draw("linear", p=3)
    assert remedy(bv.diagnose(KNeighborsRegressor(), X * [1, 1, 1e3], y, **QUICK), "scaling").helps


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("kind", [bv.SGDRegressor, linear_model.SGDRegressor])
def test_longer_training_is_advised_only_if_descent_ran_out(kind):
    X, y = draw("linear")
    assert remedy(bv.diagnose(kind(max_iter=2, eta0=1e-3), X, y, **QUICK), "longer training").helps
    assert "longer training" not in repr(bv.diagnose(kind(), X, y, **QUICK))


def test_the_augmenter_is_measured():
    def shuffle_idle_columns(X, y, rng):
        X, y = np.tile(X, (10, 1)), np.tile(y, 10)
        X[:, 2:] = rng.permutation(X[:, 2:])
        return X, y

    X, y = draw("linear", 150, 60)
    found = bv.diagnose(bv.Ridge(), X, y, augmenter=shuffle_idle_columns, **QUICK)
    assert remedy(found, "augmentation").helps
    with pytest.raises(ValueError, match="must return a pair"):
        bv.diagnose(bv.Ridge(), X, y, augmenter=lambda X, y, rng: X, **QUICK)


def test_a_candidate_that_cannot_be_fitted_is_reported():
    class Fussy(linear_model.Ridge):
        def fit(self, X, y):
            if self.alpha < 0.05:
                raise ValueError("alpha is too small")
            return super().fit(X, y)

    found = bv.diagnose(Fussy(), *draw("linear"), **QUICK)
    assert found.failed_remedies == {"a weaker penalty: alpha=0.01": "alpha is too small"}
    assert remedy(found, "a weaker penalty").change == "alpha=0.1"


def test_settings_are_recognised_by_what_they_mean():
    def changed(model):
        return {change.parameter for change in changes(model, 1000)}

    assert "alpha" not in changed(ensemble.GradientBoostingRegressor())
    assert changed(svm.SVC()) == {"C"}
    assert changed(model_selection.GridSearchCV(svm.SVC(), {"C": [1, 2]})) == set()
    assert changed(make_pipeline(StandardScaler(), bv.Ridge())) == {"ridge__alpha"}


@pytest.mark.parametrize("encoder", [OneHotEncoder(handle_unknown="ignore"), TargetEncoder()])
def test_a_frame_with_text_and_missing_cells(encoder):
    frame, y = table(rare_level=True)
    # A target encoder can tell levels apart only if their means differ.
    y = y + (frame["kind"] == "c").to_numpy() - (frame["kind"] == "a").to_numpy()
    frame.iloc[::20, 0] = np.nan
    before = frame.copy()
    front = make_column_transformer((encoder, ["kind"]), remainder=SimpleImputer())
    model = make_pipeline(front, bv.Ridge())
    found = bv.diagnose(model, frame, y, **QUICK)
    assert found.verdict == "bias"
    assert not found.failed_remedies
    assert seeded_clone(found.remedies[0].model, 0).fit(frame, y).score(frame, y) > 0.7
    pd.testing.assert_frame_equal(frame, before)
    assert not hasattr(model[-1], "coef_")


def test_encoding_once_changes_nothing():
    class Encoder(OneHotEncoder):
        """A subclass takes no shortcut."""

    frame, y = table(1200)

    def run(kind):
        front = make_column_transformer((kind(), ["kind"]), remainder="passthrough")
        return bv.diagnose(make_pipeline(front, bv.Ridge()), frame, y, **QUICK)

    once, each_time = run(OneHotEncoder), run(Encoder)
    assert (once.route, each_time.route) == ("moments", "refit")
    np.testing.assert_allclose(once.curve.variance, each_time.curve.variance, rtol=1e-8)
    assert once.noise == pytest.approx(each_time.noise)
    assert once.remedies[0].gain == pytest.approx(each_time.remedies[0].gain)
    assert once.remedies[0].model.fit(frame, y).score(frame, y) > 0.9


@pytest.mark.parametrize("form", ["frame", "wide"])
def test_held_out_rows_never_reach_the_references(form):
    X, y = table() if form == "frame" else draw("curved", 90, 520)
    test = next(FOLDS.split(y))[1]
    changed_X, changed_y = X.copy(), y.copy()
    changed_y[test] += 100
    if form == "frame":
        X.iloc[::7, 0] = changed_X.iloc[::7, 0] = np.nan
    getattr(changed_X, "iloc", changed_X)[test[0], 0] = 1e6
    weights, changed_weights = np.ones((2, len(y)))
    changed_weights[test] = 50
    first, second = (
        fit_references(trial_of(bv.Ridge(), *data).shortened(), []).held_out[:, 1 : len(test)]
        for data in ((X, y, weights), (changed_X, changed_y, changed_weights))
    )
    np.testing.assert_allclose(first, second, rtol=1e-9)


@pytest.mark.parametrize("front", [[], [SimpleImputer()]], ids=["alone", "behind an imputer"])
@pytest.mark.parametrize("last", [bv.Ridge(), bv.LogisticRegression()], ids=repr)
def test_held_out_rows_never_reach_the_remedies(front, last):
    (X, y), model = draw("curved", 90, 3), make_pipeline(*front, last)
    y, test = (y > 0) * 1.0, next(FOLDS.split(y))[1]

    def losses_beside_a_row(size):
        own_X, own_y, weights = X.copy(), y.copy(), np.ones(90)
        own_X[test[0]], weights[test[0]] = size, size
        own_y[test[0]] = size > 1 if hasattr(last, "C") else size
        trial = trial_of(model, own_X, own_y, weights).shortened()
        bench = _Bench(trial, split_front(model)[0])
        found = Candidates(model, trial, bench.sample(), 60).worth_trying(1.0, None, lambda m: m)
        assert {"an L1 penalty", "polynomial features", "boosting"} <= {c.remedy for c in found}
        return bench.losses(found)[:, 1 : len(test)]

    # Logistic fits agree to their tolerance.
    np.testing.assert_allclose(losses_beside_a_row(1), losses_beside_a_row(100), atol=2e-5)


def test_a_references_score_is_that_of_its_own_held_out_predictions():
    X, y = draw("none", 60)
    trial = trial_of(bv.LogisticRegression(), X, y > 0)
    rows = np.concatenate([test for _, test in FOLDS.split(X)])
    chances = fit_references(trial.shortened(), []).held_out[1, :, 1]
    found = References(trial).panel(bv.LogisticRegression(), trial.loss).scores()
    assert found["ridge"] == pytest.approx(np.mean((chances - (y > 0)[rows]) ** 2))


def test_the_gaussian_process_follows_its_true_gradient():
    rng = np.random.default_rng(0)
    arguments = np.zeros(4), rng.standard_normal((30, 3)), rng.standard_normal((30, 2))
    arguments += (rng.uniform(0.5, 2, 30),)
    logs = rng.normal(-0.5, 0.3, 4)
    numeric = optimize.approx_fprime(logs, lambda at: _surprise(at, *arguments)[0], 1e-7)
    np.testing.assert_allclose(_surprise(logs, *arguments)[1], numeric, atol=1e-4)


def test_documents_are_read_through_the_models_own_steps():
    rng = np.random.default_rng(0)
    words = rng.integers(2, size=(200, 2))
    documents = [f"{('good', 'bad')[a]} {('really', 'not')[b]} film" for a, b in words]
    model = make_pipeline(CountVectorizer(), MultinomialNB())
    found = bv.diagnose(model, documents, words[:, 0] ^ words[:, 1], **QUICK)
    assert found.verdict == "bias"
    assert found.remedies[0].name == "boosting"


def test_sparse_rows_many_outputs_and_units_give_the_same_verdict():
    X, y = draw("curved")
    expected = bv.diagnose(bv.LinearRegression(), X, y, **QUICK).noise
    forms = [
        (sparse.csr_array(X), y),
        (X, np.column_stack([y, -y])),
        (X * [1e-9, 1, 1e6, 1], y + 1e6),
    ]
    for features, targets in forms:
        found = bv.diagnose(bv.LinearRegression(), features, targets, **QUICK)
        assert found.verdict == "bias"
        assert found.noise == pytest.approx(expected, rel=0.05)


@pytest.mark.parametrize("case", ["exact", "constant target", "constant columns"])
def test_degenerate_data_have_no_fault_to_find(case):
    X, y = draw("none", 60)
    y = {"exact": X[:, 0], "constant target": np.full(60, 0.1)}.get(case, y)
    found = bv.diagnose(bv.LinearRegression(), X * (case != "constant columns"), y)
    assert found.verdict == "neither"
    assert not any(each.helps for each in found.remedies)


@pytest.mark.parametrize(
    "cv",
    [
        "loo",
        0.3,
        model_selection.TimeSeriesSplit(3),
        model_selection.ShuffleSplit(4, test_size=0.4),
    ],
)
def test_any_plan(cv):
    assert bv.diagnose(bv.Ridge(), *draw("curved", 200), cv=cv, rounds=3).verdict == "bias"


def test_a_classifier_without_probabilities():
    X = draw("none")[0]
    found = bv.diagnose(svm.LinearSVC(), X, np.where(np.abs(X[:, 0]) > 1.2, 1, -1), **QUICK)
    assert (found.loss_name, found.verdict) == ("error rate", "bias")


def test_results_are_repeatable_and_portable():
    X, y = draw("curved", 200)
    models = {"line": bv.Ridge(), "tree": bv.DecisionTreeRegressor()}
    for name, shared in diagnose_each(models, X, y, cv=FOLDS):
        alone = bv.diagnose(clone(models[name]), X, y, cv=FOLDS, n_jobs=1)
        assert json.dumps(alone.to_dict()) == json.dumps(shared.to_dict())
    copy = pickle.loads(pickle.dumps(alone))
    assert repr(copy) == repr(alone)
    assert copy.forecast(400) == alone.curve.forecast(400)


@pytest.mark.parametrize(
    "options",
    [
        {"cv": "loo", "groups": np.arange(300) // 2},
        {"cv": 150},
        {"cv": model_selection.TimeSeriesSplit(100, test_size=2)},
        {"cv": model_selection.ShuffleSplit(100, test_size=3)},
    ],
    ids=["groups", "folds", "time", "shuffled"],
)
def test_many_tiny_splits_are_judged_on_more_than_a_few_rows(options):
    found = bv.diagnose(bv.Ridge(), *draw("curved"), rounds=3, **options)
    assert remedy(found, "polynomial features").helps
    assert found.noise_range[1] - found.noise_range[0] < 0.2 * found.loss


def test_one_held_out_group_gives_gains_but_no_certainty():
    found = bv.diagnose(bv.Ridge(), *draw("curved"), cv=0.15, groups=np.arange(300) % 6, rounds=3)
    assert found.bias_limited is None
    assert found.remedies[0].gain > 0.3 * found.loss
    assert not any(each.helps for each in found.remedies)


def test_each_model_of_several_can_take_a_named_loss():
    X, y = draw("curved", 150)
    models = {"line": bv.LogisticRegression(), "tree": bv.DecisionTreeClassifier(max_depth=2)}
    for name, shared in diagnose_each(models, X, y > 0, loss="log", cv=FOLDS):
        assert shared.loss_name == "log loss"
        assert shared.noise == bv.diagnose(models[name], X, y > 0, loss="log", cv=FOLDS).noise


def test_a_pipeline_inside_a_pipeline_gets_its_last_steps_remedies():
    model = make_pipeline(SimpleImputer(), make_pipeline(StandardScaler(), bv.Ridge()))
    X, y = draw("curved")
    best = remedy(bv.diagnose(model, X, y, **QUICK), "polynomial features")
    assert best.helps and best.model.fit(X, y).score(X, y) > model.fit(X, y).score(X, y) + 0.4


def test_a_kernel_may_be_a_function():
    assert {change.parameter for change in changes(SVR(kernel=np.inner), 100)} == {"C"}


def test_every_remedys_model_is_exported_by_name():
    found = bv.diagnose(bv.Ridge(), *draw("curved", 60), **QUICK).to_dict()
    boosting = next(each for each in found["remedies"] if each["name"] == "boosting")
    assert boosting["model"].startswith("HistGradientBoostingRegressor(")
