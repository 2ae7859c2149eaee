"""Turns the study's cases into the figures that the docs report."""

from typing import NamedTuple

import numpy as np

from benchmarks.verdicts.truth import Truth

THRESHOLD, MARGIN = 0.2, 0.05
_VERDICTS = {(0, 0): "neither", (1, 0): "bias", (0, 1): "variance", (1, 1): "both"}


class Figure(NamedTuple):
    """A percentage over some cases, and the range that it must lie in."""

    percent: float
    cases: int
    least: float = -np.inf
    most: float = np.inf

    @property
    def is_met(self):
        return not self.cases or self.least <= self.percent <= self.most


def _mean(values, **limits):
    values = list(values)
    return Figure(100 * np.mean(values) if values else np.nan, len(values), **limits)


def _shares(case):
    truth = Truth(*case["truth"][0])
    return truth.bias2 / truth.loss, truth.variance / truth.loss


def _true_verdict(case):
    return _VERDICTS[tuple(share >= THRESHOLD for share in _shares(case))]


def _by_diagnose(case):
    return case["verdict"], case["bias_limited"], case["variance_limited"]


def _by_gap(case):
    """Bias if the training loss is half the mean's or more; variance if the gap is wide."""
    underfits = case["train_loss"] >= case["mean_loss"] / 2
    overfits = case["loss"] - case["train_loss"] >= THRESHOLD * case["loss"]
    return _VERDICTS[underfits, overfits], underfits, overfits


def _verdict_figures(cases, rule):
    clear = [c for c in cases if all(abs(share - THRESHOLD) > MARGIN for share in _shares(c))]
    pairs = [(rule(case)[0], _true_verdict(case)) for case in clear]
    answered = [(given, true) for given, true in pairs if given != "inconclusive"]
    forests = [c for c in cases if c["model"] == "forest" and _shares(c)[1] < THRESHOLD - MARGIN]
    noise = [case for case in cases if case["problem"].startswith("noise")]
    return {
        "answered": _mean((given != "inconclusive" for given, _ in pairs), least=80),
        "right, of those": _mean((given == true for given, true in answered), least=92),
        "true 'both' found": _mean((g == "both" for g, true in pairs if true == "both"), least=50),
        "good forests called variance-limited": _mean((bool(rule(c)[2]) for c in forests), most=2),
        "pure noise called bias-limited": _mean((bool(rule(c)[1]) for c in noise), most=2),
    }


def variance_figures(cases):
    """Return the mean of estimate / truth for each family of models."""
    subsets = {
        family: [case for case in cases if case["model"].split()[0] == family]
        for family in ("linear", "neighbours", "tree", "forest", "boosting")
    }
    discrete = [case for case in subsets["tree"] if case["problem"].startswith("discrete")]
    subsets["full tree on duplicate rows"] = [c for c in discrete if c["model"] == "tree full"]
    slack = {"forest": 30, "boosting": np.inf}
    return {
        f"variance / truth: {name}": _mean(
            (case["variance"] / Truth(*case["truth"][0]).variance for case in subset),
            least=100 - slack.get(name, 15),
            most=100 + slack.get(name, 15),
        )
        for name, subset in subsets.items()
    }


def _remedy_figures(cases):
    claims = [case["remedy"] for case in cases if case["remedy"]]
    changes = [claim for claim in claims if claim["name"] != "more data"]
    ratios = [claim["fresh"] / claim["claimed"] for claim in changes] or [np.nan]
    return {
        "a remedy is advised": _mean(bool(case["remedy"]) for case in cases),
        "it gains on fresh data": _mean((claim["fresh"] > 0 for claim in claims), least=90),
        "the same, without 'more data'": _mean((c["fresh"] > 0 for c in changes), least=90),
        "median fresh gain / claimed gain": Figure(100 * np.median(ratios), len(changes)),
    }


def _forecast_figures(cases, place, factor):
    truths = np.array([Truth(*case["truth"][1 + place]).loss for case in cases])
    estimates, lows, highs = np.transpose([case["forecasts"][place] for case in cases])

    def error(values, **limits):
        return Figure(100 * np.median(np.abs(values / truths - 1)), len(cases), **limits)

    last = error(np.array([case["loss"] for case in cases]))
    law = error(np.array([case["power_law"][place] for case in cases]))
    return {
        f"median error at {factor}x: forecast": error(estimates, most=min(last[0], law[0])),
        f"median error at {factor}x: last point": last,
        f"median error at {factor}x: power law": law,
        f"90% interval covers at {factor}x": _mean((lows <= truths) & (truths <= highs), least=85),
    }


def figures(cases):
    """Return every figure by name. Only those of `diagnose` have limits."""
    gap = _verdict_figures(cases, _by_gap)
    return {
        **_verdict_figures(cases, _by_diagnose),
        **{f"gap rule: {name}": Figure(*figure[:2]) for name, figure in gap.items()},
        **variance_figures(cases),
        **_remedy_figures(cases),
        **_forecast_figures(cases, 0, 2),
        **_forecast_figures(cases, 1, 4),
    }


def describe(named):
    return "\n".join(
        f"{name:50}{figure.percent:7.1f}% of {figure.cases:5}{'' if figure.is_met else '  MISSED'}"
        for name, figure in named.items()
    )
