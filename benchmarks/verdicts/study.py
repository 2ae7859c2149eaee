"""Diagnoses every model on data sets drawn from each problem, and records the truth beside it.

A piece is one problem at one size. Everything in it follows from its name and size.
"""

import json
from pathlib import Path

import numpy as np
from scipy.optimize import nnls

from benchmarks.verdicts.problems import models
from benchmarks.verdicts.truth import Judge, fitted, generator, rounds_for
from biasvar.questions.diagnose import diagnose_each

# Data sets of each size.
REPEATS = {100: 3, 300: 2, 1000: 1, 5000: 1}


def saved(path, compute):
    """Return what is in a JSON file, computing it first if the file is not there."""
    path = Path(path)
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(compute()))
    return json.loads(path.read_text())


def true_parts(problem, n):
    """Return each model's parts at cross-validation's training size, and at 2n and 4n."""
    judge, sizes = Judge(problem), (n * 4 // 5, 2 * n, 4 * n)
    return {
        name: [judge.truth(model, size, rounds_for(name, size, ahead=size > n)) for size in sizes]
        for name, model in models(problem.classify).items()
    }


def power_law(curve, sizes):
    """Fit a + b·n⁻ᶜ to a learning curve, with a and b from 0 up, and extend it."""

    def columns(n, power):
        return np.column_stack([np.ones(len(n)), np.divide(n, curve.values[-1]) ** -power])

    fits = {c: nnls(columns(curve.values, c), curve.validation) for c in np.arange(1, 41) / 20}
    power = min(fits, key=lambda c: fits[c][1])
    return (columns(sizes, power) @ fits[power][0]).tolist()


def record(found):
    """Return what the report needs from a diagnosis."""
    sizes = [2 * found.curve.n_rows, 4 * found.curve.n_rows]
    fields = ("loss", "train_loss", "variance", "noise", "verdict")
    return {
        **{name: getattr(found, name) for name in (*fields, "bias_limited", "variance_limited")},
        "mean_loss": found.references["mean"],
        "forecasts": [found.forecast(size) for size in sizes],
        "power_law": power_law(found.curve, sizes),
    }


def _top_remedy(found, model, X, y, judge, rng):
    """Follow the advice, if there is any, and measure the gain on fresh points."""
    top = next((remedy for remedy in found.remedies if remedy.helps), None)
    if top is None:
        return None
    before = judge.loss(fitted(model, X, y, rng))
    if top.model is None:
        X, y = map(np.concatenate, zip((X, y), judge.problem.draw(rng, len(y)), strict=True))
    after = judge.loss(fitted(model if top.model is None else top.model, X, y, rng))
    return {"name": top.name, "claimed": top.gain, "fresh": before - after}


def diagnoses(problem, n):
    judge, named, cases = Judge(problem), models(problem.classify), []
    for repeat in range(REPEATS[n]):
        rng = generator(problem.name, n, repeat)
        X, y = problem.draw(rng, n)
        for name, found in diagnose_each(named, X, y, random_state=repeat):
            remedy = _top_remedy(found, named[name], X, y, judge, rng)
            cases.append({"model": name, "remedy": remedy, **record(found)})
    return cases


def piece(problem, n, folder):
    """Return one piece's cases. Delete the folder's `found` after a change to `diagnose`."""
    file = f"{problem.name}.{n}.json"
    truths = saved(Path(folder, "truth", file), lambda: true_parts(problem, n))
    cases = saved(Path(folder, "found", file), lambda: diagnoses(problem, n))
    return [{"problem": problem.name, "n": n, "truth": truths[c["model"]], **c} for c in cases]
