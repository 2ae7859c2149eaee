import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from biasvar.estimators.encoding import MAX_LEVELS, TableLayout

CELLS = {"size": [1.5, None, 3.0], "colour": ["red", "blue", "red"], "count": [1, 2, 3]}


@pytest.mark.parametrize(
    "table",
    [pd.DataFrame(CELLS), pl.DataFrame(CELLS), np.array(list(CELLS.values()), object).T],
    ids=["pandas", "polars", "array"],
)
def test_numbers_stay_and_levels_become_columns(table):
    expected = [[1.5, 0, 1, 1], [np.nan, 1, 0, 2], [3, 0, 1, 3]]
    np.testing.assert_array_equal(TableLayout.of(table).encode(table), expected)


def test_encoding_once_equals_encoding_in_each_fold():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.standard_normal(60), "kind": rng.choice(list("abc"), 60)})
    y = table["x"] + (table["kind"] == "a") + rng.standard_normal(60)
    table.loc[::7, "x"], table.loc[3, "kind"] = np.nan, "seen once"
    in_fold = make_column_transformer(
        (SimpleImputer(add_indicator=True), ["x"]),
        (OneHotEncoder(handle_unknown="ignore", sparse_output=False), ["kind"]),
    )
    layout = TableLayout.of(table)
    ours = make_pipeline(*layout.fold_steps(), StandardScaler(), Ridge())
    np.testing.assert_allclose(
        cross_val_predict(ours, layout.encode(table), y),
        cross_val_predict(make_pipeline(in_fold, StandardScaler(), Ridge()), table, y),
    )


def test_a_wide_column_keeps_the_levels_that_are_common_in_training():
    table = pd.DataFrame({"town": [f"t{i}" for i in range(100)] + ["t99"] * 2 + ["late"] * 50})
    layout = TableLayout.of(table)
    matrix = layout.encode(table)
    encoded = layout.fold_steps()[0].fit(matrix[:102]).transform(matrix)
    assert encoded.shape == (152, MAX_LEVELS)
    assert encoded[99, 0] == 1 and not encoded[102:].any()


def test_a_complete_narrow_table_needs_no_step():
    assert TableLayout.of(pd.DataFrame(CELLS).dropna()).fold_steps() == []
