import base64
import dataclasses
import functools
import io
import re
import subprocess
import sys
import xml.dom.minidom
from html.parser import HTMLParser

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeRegressor

import biasvar as bv
from biasvar.report import page
from biasvar.report.plots import kinds

HOSTILE = "_<script>x</script>$\\a^$\x1b"
RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.standard_normal((120, 3)), columns=[HOSTILE, "b", "c"])
y = X["b"] ** 2 + X[HOSTILE] + RNG.normal(0, 0.3, 120)
LABELS = np.where(y > y.quantile(0.9), HOSTILE, "usual")


def sine(X):
    return np.sin(3 * X[:, 0])


def uniform(width):
    return lambda rng, n: rng.uniform(-1, 1, (n, width))


def bowl(start, rate):
    return bv.descend(lambda x: np.sum(x**2), lambda x: 2 * x, start, learning_rate=rate)


def simulated(model, width, truth=sine):
    return bv.simulate(model, truth, uniform(width), n=20, rounds=10, X_test=50)


# Name -> how to make the result, and the pictures that it should have.
RESULTS = {
    "diagnosis": (lambda: bv.diagnose(bv.Ridge(), X, y), "parts remedies learning_curve"),
    "decomposition": (lambda: bv.decompose(bv.Ridge(), X, y), "parts"),
    "learning curve": (lambda: bv.sweep(bv.Ridge(), X, y), "learning_curve"),
    "penalties": (
        lambda: bv.sweep(bv.Ridge(), X, y, over="alpha", values=[100, 0, 0.01, 1]),
        "trade_off coefficients",
    ),
    "depths": (
        lambda: bv.sweep(DecisionTreeRegressor(), X, y, over="max_depth", values=[1, None], cv=2),
        "trade_off",
    ),
    "one feature": (lambda: simulated(bv.Ridge(), 1), "fits parts dartboard"),
    "three features": (lambda: simulated(bv.Ridge(), 3), "fits parts dartboard"),
    "no error": (
        lambda: simulated(DummyRegressor(), 1, lambda X: 0 * X[:, 0]),
        "fits parts dartboard",
    ),
    "leave-one-out": (lambda: bv.evaluate(bv.Ridge(), X, y, cv="loo", metric="r2"), "folds"),
    "rare class": (
        lambda: bv.evaluate(LogisticRegression(), X, LABELS, cv=3),
        "confusion folds precision_recall",
    ),
    "comparison": (
        lambda: bv.compare({HOSTILE: bv.Ridge(), "mean": DummyRegressor()}, X, y),
        "differences scores",
    ),
    "fold study": (
        lambda: bv.how_many_folds(bv.Ridge(), sine, uniform(1), n=30, rounds=5),
        "estimates terms",
    ),
    "mean": (lambda: bv.bootstrap("mean", y, rounds=200), "histogram"),
    "constant": (lambda: bv.bootstrap("mean", np.ones(9), rounds=200), "histogram"),
    "vector": (lambda: bv.bootstrap(lambda a: a.mean(0), X.to_numpy(), rounds=200), "intervals"),
    "samples": (
        lambda: bv.sampling_distribution("mean", lambda rng, shape: rng.random(shape), n=3),
        "histogram",
    ),
    "line": (lambda: bowl(1.0, 0.1), "path loss"),
    "plane": (lambda: bowl([1.0, 2.0], 0.1), "path loss"),
    "diverged": (lambda: bowl([1.0, 2.0], 50), "path loss"),
    "space": (lambda: bowl([1.0, 2.0, 3.0], 0.1), "loss"),
    "rates": (lambda: bv.learning_rates(bv.SGDRegressor(), X, y), "losses"),
}


@functools.cache
def result_of(name):
    return RESULTS[name][0]()


def drawn(result, kind=None):
    ax = Figure().add_subplot()
    assert result.plot(ax, kind=kind) is ax
    return ax


class Page(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.tags, self.sources, self.words = set(), [], []
        self.feed(markup)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        if data.strip() and self.lasttag not in ("style", "title"):
            self.words.append(data)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", RESULTS)
def test_every_picture_renders_and_changes_no_setting(name):
    result, settings = result_of(name), dict.copy(matplotlib.rcParams)
    assert kinds(result) == RESULTS[name][1].split()
    for kind in kinds(result):
        ax = drawn(result, kind)
        ax.figure.savefig(io.BytesIO(), format="raw", dpi=30)
        assert ax.has_data() and ax.get_title("left")
    assert dict.copy(matplotlib.rcParams) == settings


def test_the_parts_end_at_the_total_even_with_a_negative_one():
    result = result_of("decomposition")
    result = dataclasses.replace(result, loss=0.3, variance=-0.1, bias2_plus_noise=0.4)
    ends = [bar.get_x() + bar.get_width() for bar in drawn(result).patches]
    assert ends == pytest.approx([-0.1, 0.3, 0.3])


def test_the_forecast_is_the_results_own():
    result = result_of("learning curve")
    [line] = [line for line in drawn(result).lines if line.get_label().startswith("forecast")]
    assert line.get_xydata()[-1] == pytest.approx([480, result.forecast(480).estimate])


def test_darts_scatter_by_the_variance_around_the_bias():
    result = result_of("three features")
    _, darts, _, centre = (line.get_xydata() for line in drawn(result, "dartboard").lines)
    assert ((darts - centre) ** 2).sum() / 9 == pytest.approx(result.variance)
    assert (centre**2).sum() - result.variance / 10 == pytest.approx(result.bias2)


def test_an_unknown_kind_lists_the_known_ones():
    with pytest.raises(ValueError, match="'trade_off', not 'coefficients'"):
        drawn(result_of("depths"), "coefficients")


def test_the_page_leads_with_the_verdict_and_needs_no_other_file(tmp_path):
    result = result_of("diagnosis")
    result.to_html(tmp_path / "report.html")
    parsed = Page((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert parsed.words[1:3] == [result.headline, result.advice]
    assert [source[:11] for source in parsed.sources] == ["data:image/"] * 3
    assert [path.name for path in tmp_path.iterdir()] == ["report.html"]


@pytest.mark.parametrize("name", ["penalties", "rare class", "comparison"])
def test_names_stay_text(name):
    result, spelled = result_of(name), HOSTILE.replace("\x1b", r"\x1b")
    markup = page.page({HOSTILE: result}, cautions=[HOSTILE])
    assert "script" not in Page(markup).tags | Page(result._repr_html_()).tags
    assert spelled in Page(markup).words and "\x1b" not in markup
    labels = [
        node.firstChild.nodeValue or ""
        for encoded in re.findall(r"base64,([^\"]+)", markup)
        for node in xml.dom.minidom.parseString(base64.b64decode(encoded)).getElementsByTagName(
            "text"
        )
    ]
    assert any(spelled in label for label in labels)


def test_a_failed_write_leaves_the_old_page(tmp_path, monkeypatch):
    def half_written(path, text, encoding):
        path.write_bytes(b"<!doc")
        raise OSError(28, "No space left on device")

    (tmp_path / "report.html").write_text("old")
    monkeypatch.setattr(page.Path, "write_text", half_written)
    with pytest.raises(OSError, match=r"Cannot write .*report\.html: No space"):
        result_of("decomposition").to_html(tmp_path / "report.html")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_without_matplotlib_the_page_has_words_and_plot_names_the_extra(tmp_path):
    code = (
        "import sys; sys.modules['matplotlib'] = None\n"
        "from biasvar.questions.result import PlottedResult, Summary\n"
        "class Answer(PlottedResult): summary = lambda self: Summary('Found', [])\n"
        "Answer().to_html('report.html'); Answer().plot()"
    )
    done = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, cwd=tmp_path
    )
    assert "biasvar[plot]" in done.stderr.splitlines()[-1]
    assert "Found" in Page((tmp_path / "report.html").read_text(encoding="utf-8")).words


def test_a_learning_curve_may_stop_short_of_the_data():
    X = np.random.default_rng(0).standard_normal((100, 2))
    ax = bv.sweep(bv.Ridge(), X, X[:, 0] ** 2, values=[0.25, 0.5], cv=5).plot()
    (forecast,) = (line for line in ax.lines if "forecast" in line.get_label())
    assert forecast.get_xdata()[[0, -1]].tolist() == [80, 400]


def test_a_confidence_level_keeps_its_digits():
    ax = bv.bootstrap("mean", np.arange(20.0), rounds=50, confidence=0.999).plot()
    assert any("99.9% interval" in label for label in ax.get_legend_handles_labels()[1])
