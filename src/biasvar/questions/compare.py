"""Is one model really better than another?"""

import itertools
import math
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from biasvar.engine.dataset import Dataset, make_dataset
from biasvar.engine.folds import k_fold
from biasvar.engine.intervals import Estimate, Interval, holm
from biasvar.engine.resampling import Resampler
from biasvar.engine.scorecard import Scorecard
from biasvar.inputs import as_seed, check_choice, check_number
from biasvar.kernels.arrays import Floats, frozen
from biasvar.kernels.threads import thread_limit
from biasvar.questions.result import PlottedResult, Summary, Table, percent
from biasvar.questions.runs import run_models

# Scores that agree this closely differ by rounding, however consistently.
_SAME_SCORE = 1e-9
_DEFAULT_REPEATS = 3


@dataclass(frozen=True)
class Difference:
    """The score of `a` less that of `b`. The interval and p-value allow for the number of pairs."""

    a: Any
    b: Any
    value: float
    interval: Interval
    p_value: float
    unadjusted_p_value: float


def _p_words(p_value: float) -> str:
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.2g}"


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(PlottedResult):
    """Scores on shared splits. Models are listed from the best to the worst."""

    metric: str
    best: Any
    verdict: str  # The finding, in a plain sentence.
    scores: dict[Any, float]
    intervals: dict[Any, Interval]  # Of each score alone. Overlap says little: see `differences`.
    differences: tuple[Difference, ...]  # One for each pair, with the better model as `a`.
    fold_scores: dict[Any, Floats]
    confidence: float
    plan: str
    routes: dict[Any, str]

    def difference(self, a: Any, b: Any) -> Difference:
        """Return the score of the model named `a` less that of `b`."""
        for name in (a, b):
            if name not in self.scores:
                check_choice("A model's name", name, list(self.scores))
        for pair in self.differences:
            if (pair.a, pair.b) == (a, b):
                return pair
            if (pair.b, pair.a) == (a, b):
                low, high = pair.interval
                return replace(pair, a=a, b=b, value=-pair.value, interval=(-high, -low))
        raise ValueError(f"A difference needs two models, and both names are {a!r}.")

    def p_value(self, a: Any, b: Any) -> float:
        """Return the two-sided p-value for equal models, adjusted for the number of pairs."""
        return self.difference(a, b).p_value

    def summary(self) -> Summary:
        interval = f"{percent(self.confidence)} interval"
        scores = [(str(name), score, self.intervals[name]) for name, score in self.scores.items()]
        pairs = [
            (f"{pair.a} − {pair.b}", pair.value, pair.interval, f"{pair.p_value:.2g}")
            for pair in self.differences
        ]
        parts: list[str | Table] = [
            self.verdict,
            Table(["model", self.metric, interval], scores),
            Table(["pair", "difference", interval, "p"], pairs),
        ]
        return Summary(f"Comparison by {self.plan}", parts)


def _differences(estimates: Mapping[Any, Estimate], confidence: float) -> tuple[Difference, ...]:
    pairs = list(itertools.combinations(estimates, 2))
    each_confidence = 1 - (1 - confidence) / len(pairs)  # Bonferroni: all hold together.
    found = []
    for a, b in pairs:
        gap = estimates[a] - estimates[b]
        is_same = math.isclose(estimates[a].value, estimates[b].value, rel_tol=_SAME_SCORE)
        p_value = 1.0 if is_same else gap.p_value()
        found.append(Difference(a, b, gap.value, gap.interval(each_confidence), p_value, p_value))
    adjusted = holm(np.array([pair.p_value for pair in found])).tolist()
    return tuple(replace(pair, p_value=p) for pair, p in zip(found, adjusted, strict=True))


def _verdict(best: Any, differences: Sequence[Difference], level: float) -> str:
    own = [pair for pair in differences if pair.a == best]
    beaten = [pair for pair in own if pair.p_value < level]
    close = [pair for pair in own if pair.p_value >= level]

    def listed(pairs: Sequence[Difference], word: str) -> str:
        return f" {word} ".join(f"{pair.b} ({_p_words(pair.p_value)})" for pair in pairs)

    if not beaten and not close:
        return f"{best} scored best, but too little was held out to test the difference."
    if not close:
        return f"{best} is better than {listed(beaten, 'and')}."
    opening = f"is better than {listed(beaten, 'and')}" if beaten else "scored best"
    return f"{best} {opening}, but these data cannot tell it from {listed(close, 'or')}."


def _check_models(models: Any) -> bool:
    """Return whether the models are classifiers."""
    if not isinstance(models, Mapping) or len(models) < 2:
        raise ValueError("models must map at least two names to models, as {'ridge': Ridge(), …}.")
    classifiers = [name for name, model in models.items() if is_classifier(model)]
    if 0 < len(classifiers) < len(models):
        raise ValueError(f"models mixes classifiers ({classifiers}) with regressors.")
    return bool(classifiers)


def _repeated(cv: Any, repeats: int | None, data: Dataset, seed: int) -> Any:
    if isinstance(cv, numbers.Integral):
        repeats = _DEFAULT_REPEATS if repeats is None else repeats
        check_number("repeats", repeats, at_least=1, whole=True)
        return k_fold(data, int(cv), seed, repeats)
    if repeats is not None:
        raise ValueError(f"repeats needs cv to be a number of folds, not {cv!r}.")
    return cv


def compare(
    models: Mapping[Any, Any],
    X: Any,
    y: Any,
    *,
    cv: Any = 10,
    repeats: int | None = None,
    metric: str | None = None,
    groups: Any = None,
    sample_weight: Any = None,
    pos_label: Any = None,
    confidence: float = 0.95,
    n_jobs: int | None = None,
    random_state: Any = 0,
) -> Comparison:
    """Score models on the same splits, and test every pair for a real difference.

    `models` maps names to models, and `metric` is a single name. A difference counts as real when
    its adjusted p-value is under 1 − `confidence`.

    If `cv` is a number of folds, they are shuffled `repeats` times, 3 by default. Repeats show how
    stable the models are, which lets the test find smaller differences. The other parameters are
    those of `evaluate`.
    """
    check_number("confidence", confidence, above=0, below=1)
    classify = _check_models(models)
    data = make_dataset(X, y, classify=classify, sample_weight=sample_weight, groups=groups)
    card = Scorecard.of(metric, data, pos_label)
    ranked_by, *others = card.metrics
    if others:
        raise ValueError(f"metric must be one name to rank the models by, not {metric!r}.")
    seed = as_seed(random_state)
    cv = _repeated(cv, repeats, data, seed)
    resampler = Resampler(list(models.values()), data, n_jobs=n_jobs, seed=seed)
    runs = dict(zip(models, run_models(resampler, cv, card.responses), strict=True))
    estimates, intervals, fold_scores = {}, {}, {}
    with thread_limit(n_jobs):
        for name, run in runs.items():
            predictions = run.pooled.predictions
            estimate = estimates[name] = run.estimates(card)[0]
            if not math.isfinite(estimate.value):
                raise ValueError(
                    f"The {ranked_by.name} of {name!r} is {estimate.value}: its predictions are "
                    "not finite, or the held-out rows cannot define that metric."
                )
            intervals[name] = card.interval(ranked_by, estimate, predictions, confidence)
            fold_scores[name] = frozen(card.set_scores(run.held.sets, predictions)[0])
    names = sorted(models, key=lambda n: estimates[n].value, reverse=ranked_by.greater_is_better)
    differences = _differences({name: estimates[name] for name in names}, confidence)
    return Comparison(
        metric=ranked_by.name,
        best=names[0],
        verdict=_verdict(names[0], differences, 1 - confidence),
        scores={name: estimates[name].value for name in names},
        intervals={name: intervals[name] for name in names},
        differences=differences,
        fold_scores={name: fold_scores[name] for name in names},
        confidence=confidence,
        plan=runs[names[0]].plan,
        routes={name: runs[name].pooled.route for name in names},
    )
