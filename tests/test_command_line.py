import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import biasvar as bv
from biasvar.cli.main import main
from biasvar.cli.models import NAMED

RNG = np.random.default_rng(0)
HOMES = pd.DataFrame(
    {
        "area": RNG.uniform(-2, 2, 200).round(4),
        "town": RNG.choice(["north", "south", "east"], 200),
        "age": np.where(RNG.random(200) < 0.1, np.nan, RNG.integers(0, 90, 200)),
    }
)
HOMES["price"] = (HOMES["area"] ** 2 + (HOMES["town"] == "east") + RNG.normal(0, 0.3, 200)).round(4)

OWN_MODELS = """
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import SplineTransformer

by_name = make_pipeline(make_column_transformer(("passthrough", ["area"])), Ridge())

curved = make_pipeline(SplineTransformer(), KNeighborsRegressor(p=3, algorithm="brute"))

class Chatty(Ridge):
    def fit(self, X, y):
        import warnings
        print("fitting")
        warnings.warn("mind\\nthe gap")
        return super().fit(X, y)

class Broken(Ridge):
    def fit(self, X, y):
        raise KeyError("lost")

class Impatient(Ridge):
    def fit(self, X, y):
        raise KeyboardInterrupt
"""


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run a command line in a folder that holds homes.csv and my_models.py."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    HOMES.to_csv("homes.csv", index=False)
    (tmp_path / "my_models.py").write_text(OWN_MODELS)

    def run(line):
        try:
            code = main(line.split())
        except SystemExit as stop:
            code = stop.code
        out, err = capsys.readouterr()
        return code, out, [line for line in err.splitlines() if not line.startswith("Compiling")]

    return run


def python(code):
    command = [sys.executable, "-c", code]
    return subprocess.run(command, capture_output=True, text=True)


def test_with_no_arguments_diagnose_sets_two_models_side_by_side(run):
    code, out, _ = run("diagnose")
    assert code == 0 and "diabetes" in out and "Side by side" in out
    assert "limited by variance" in out.partition("tree · ")[2]


def test_diagnose_finds_the_missing_curve_and_writes_a_page(run, tmp_path):
    code, out, _ = run("diagnose homes.csv --target Price --model ridge --json --html page.html")
    diagnosis = json.loads(out)["models"]["ridge"]
    assert code == 0 and diagnosis["verdict"] == "bias"
    parts = diagnosis["bias2"] + diagnosis["variance"] + diagnosis["noise"]
    assert parts == pytest.approx(diagnosis["loss"])
    assert diagnosis["headline"] in (tmp_path / "page.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("grouped", [False, True])
def test_evaluate_equals_encoding_in_each_fold(run, grouped):
    sites = np.arange(200).astype(str)[np.arange(200) // 10]
    (HOMES.assign(site=sites) if grouped else HOMES).to_csv("homes.csv", index=False)
    options = "--model linear --cv 4 --seed 3 --metric mae --json" + " --groups site" * grouped
    ours = json.loads(run(f"evaluate homes.csv --target price {options}")[1])["models"]["linear"]
    encoder = make_column_transformer(
        (SimpleImputer(add_indicator=True), ["area", "age"]), (OneHotEncoder(), ["town"])
    )
    model, groups = make_pipeline(encoder, StandardScaler(), Ridge()), sites if grouped else None
    expected = bv.evaluate(
        model, HOMES, HOMES["price"], cv=4, metric="mae", groups=groups, random_state=3
    )
    np.testing.assert_allclose(ours["predictions"], expected.predictions)
    assert ours["score"] == pytest.approx(expected.score)


def test_the_positive_class_can_be_chosen(run):
    HOMES.assign(price=(HOMES["price"] > 2).astype(int)).to_csv("homes.csv", index=False)
    out = run("evaluate homes.csv --target price --model tree --metric recall --positive 0 --json")
    result = json.loads(out[1])["models"]["tree"]
    assert result["score"] == pytest.approx(result["confusion"][0][0] / sum(result["confusion"][0]))


def test_models_side_by_side_share_one_loss(run):
    out = run("diagnose homes.csv --target town --model linear --model sklearn.svm:SVC --json")[1]
    assert len({result["loss_name"] for result in json.loads(out)["models"].values()}) == 1


def test_text_columns_keep_the_fast_route(run):
    out = run("evaluate homes.csv --target price --drop age --json")[1]
    assert [m["route"] for m in json.loads(out)["models"].values()] == ["moments", "compiled"]


@pytest.mark.parametrize("target", ["price", "town"])
def test_every_named_model_can_be_compared(run, target):
    names = [name for name, named in NAMED.items() if target == "price" or named.classifier]
    models = " ".join(f"--model {name}" for name in names)
    out = run(f"compare homes.csv --target {target} {models} --cv 3 --json")[1]
    assert set(json.loads(out)["comparison"]["scores"]) == set(names)


def test_a_pipeline_that_names_columns_gets_the_frame(run):
    out = run("evaluate homes.csv --target price --model my_models:by_name --model tree --json")[1]
    scores = {name: result["score"] for name, result in json.loads(out)["models"].items()}
    expected = bv.evaluate(Ridge(), HOMES[["area"]], HOMES["price"]).score
    assert scores["my_models:by_name"] == pytest.approx(expected) and scores["tree"] < expected


@pytest.mark.filterwarnings("always")
def test_a_models_prints_and_warnings_stay_out_of_the_json(run):
    _, out, err = run("evaluate homes.csv --target price --model my_models:Chatty --json")
    assert json.loads(out)["table"]["rows"] == 200
    assert "fitting" in err and err.count("warning: mind the gap") == 1


MISTAKES = {
    "diagnose homes.csv": "Say which column to predict",
    "diagnose gone.csv --target price": "gone.csv does not exist",
    "diagnose . --target price": "is not a file",
    "diagnose homes.csv --target prize": "Did you mean 'price'?",
    "diagnose homes.csv --target price --drop price": "is the target",
    "diagnose homes.csv --target price --groups age": "has no value in data row",
    "diagnose homes.csv --target town --task regression": "Regression needs numbers",
    "diagnose homes.csv --target town --model lasso": "is for regression",
    "diagnose homes.csv --target price --html homes.csv": "would overwrite the table",
    "diagnose --html nowhere/page.html": "a folder that exists",
    "diagnose --model svm": "Choose from linear,",
    "diagnose --model nowhere:model": "No module named 'nowhere'",
    "diagnose --model os:sep": "not a scikit-learn model",
    "diagnose --model my_models:Chatty --task classification": "One table has one task",
    "diagnose --seed -1": "--seed must be",
    "diagnose --colour": "unrecognized arguments",
    "evaluate --cv 1": "cv must be",
    "evaluate --metric happiness": "happiness",
    "evaluate --model my_models:Broken": "KeyError: 'lost'",
    "evaluate homes.csv --target town --positive west": "--positive must be one of",
    "compare --model tree": "two models or more",
}


@pytest.mark.parametrize("line", MISTAKES)
def test_a_mistake_gets_one_clear_line(run, line):
    code, _, err = run(line)
    assert code in (1, 2) and len(err) == 1 and MISTAKES[line] in err[0]


@pytest.mark.parametrize(("model", "expected"), [("Broken", 1), ("Impatient", 130)])
def test_an_old_report_survives_a_failed_run(run, tmp_path, model, expected):
    (tmp_path / "page.html").write_text("old")
    assert run(f"evaluate --model linear --model my_models:{model} --html page.html")[0] == expected
    assert (tmp_path / "page.html").read_text() == "old"


def test_names_stay_text_in_the_terminal(run):
    HOMES.rename(columns={"town": "[red]\x1b[2J:smile:"}).to_csv("\x1b[1m.csv", index=False)
    out = run("evaluate \x1b[1m.csv --target price --model linear")[1]
    assert "\x1b" not in out and r"[red]\x1b[2J:smile:" in out and r"\x1b[1m.csv" in out


def test_help_imports_nothing_heavy():
    done = python(
        "import atexit, sys\n"
        "atexit.register(lambda: print({'numpy', 'numba', 'rich', 'duckdb'} & set(sys.modules)))\n"
        "from biasvar.cli.main import main; main(['diagnose', '--help'])"
    )
    assert done.returncode == 0 and "--target" in done.stdout and done.stdout.endswith("set()\n")


def program(line):
    """Run a command as a process, which at its end lists its slowest imports on standard error."""
    slow = {"scipy.stats", "scipy.optimize", "sklearn.linear_model", "numba.np.linalg"}
    return python(
        f"import atexit, sys; sys.argv[1:] = {line.split()}\n"
        f"atexit.register(lambda: print(*sorted({slow} & set(sys.modules)), file=sys.stderr))\n"
        "from biasvar.cli.main import program; program()"
    )


def test_a_named_model_needs_neither_the_compiler_nor_scipys_largest_packages(run):
    line = "evaluate homes.csv --target price --model ridge --drop age --json"
    expected, done = run(line)[1], program(line)
    assert done.stdout == expected and done.stderr == "\n"


def test_a_users_model_gets_what_was_left_unimported(run):
    line = "evaluate homes.csv --target price --model my_models:curved --json"
    assert program(line).stdout == run(line)[1] != ""


def test_a_missing_extra_is_named():
    done = python(
        "import sys; sys.modules['duckdb'] = None\n"
        "from biasvar.cli.main import main; sys.exit(main(['diagnose']))"
    )
    assert done.returncode == 1 and done.stderr.count("\n") == 1 and "biasvar[cli]" in done.stderr


def test_compiling_is_announced_once_and_only_when_it_happens(capsys):
    import numba

    from biasvar.cli.terminal import Terminal

    double = numba.njit(lambda x: 2 * x)
    for expected in (1, 0):
        with Terminal().notices():
            double(1), double(1.5)
        assert capsys.readouterr().err.count("Compiling") == expected


COMPILE_AND_LIST_THE_REST = """
import importlib, pkgutil, numba.extending
from biasvar import kernels
from biasvar.cli.main import main

assert main(["compile"]) == 0
for found in pkgutil.walk_packages(kernels.__path__, "biasvar.kernels."):
    if not found.name.endswith((".public", ".user_statistic")):
        for name, value in vars(importlib.import_module(found.name)).items():
            assert not numba.extending.is_jitted(value) or value.overloads, f"{name} is not reached"
"""


def test_after_compile_nothing_is_left_to_compile():
    run = "from biasvar.cli.main import main; raise SystemExit({})"
    filling = python(COMPILE_AND_LIST_THE_REST)
    assert filling.returncode == 0, filling.stderr
    assert "The compiled code is in" in filling.stdout
    commands = "main(['diagnose']) or main(['compare', '--target', 'sex', '--metric', 'roc_auc'])"
    later = python(run.format(commands))
    assert later.returncode == 0 and later.stderr == ""
