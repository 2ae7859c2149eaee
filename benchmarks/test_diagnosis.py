"""The time of a whole diagnosis, remedies included."""

import math
import time

import pytest
from lightgbm import LGBMRegressor
from sklearn.compose import make_column_transformer
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import biasvar as bv
from benchmarks.cases import regression
from benchmarks.verdicts.real import read_diamonds

TEXT = ["cut", "color", "clarity"]


@pytest.mark.parametrize("given", ["numbers", "frame"])
def test_ridge_on_diamonds(race, reference_data, given):
    frame, numbers, price = read_diamonds(reference_data)
    frame = frame.astype(dict.fromkeys(TEXT, "category"))
    encoder = make_column_transformer((OneHotEncoder(), TEXT), remainder="passthrough")
    X, front = (numbers, []) if given == "numbers" else (frame, [encoder])
    model = make_pipeline(*front, StandardScaler(), bv.Ridge())
    folds, peer = KFold(5, shuffle=True, random_state=0), "LightGBM's 5-fold cross-validation"
    race(
        "diagnose, with remedies",
        f"ridge on diamonds, as {given}",
        lambda: bv.diagnose(model, X, price),
        {peer: lambda: cross_val_score(LGBMRegressor(verbose=-1), frame, price, cv=folds)},
        {peer: 1 / 3},
        agree=None,
    )


def test_time_grows_no_faster_than_n_log_n(figure):
    def cost(n):
        X, y = regression(n, 10)
        start = time.perf_counter()
        bv.diagnose(bv.Ridge(), X, y)
        return (time.perf_counter() - start) / (n * math.log(n))

    def growth():
        cost(1000)
        small, middle, large = map(cost, (10_000, 100_000, 1_000_000))
        return max(middle / small, large / middle)

    case = "ridge, 10,000 to 1,000,000 rows × 10"
    figure("diagnose: time for 10 times the rows", case, growth, "× n log n", limit=1)
