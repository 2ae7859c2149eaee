"""The verdict study: about half an hour of one core, so it runs only when asked for.

Set BIASVAR_VERDICT_STUDY to a folder. Each piece is saved there, so that a run can be resumed.
"""

import os

import pytest

from benchmarks.verdicts import doubling
from benchmarks.verdicts.figures import describe, figures
from benchmarks.verdicts.problems import HELD_OUT, PROBLEMS, TUNING
from benchmarks.verdicts.real import variance_ratios
from benchmarks.verdicts.study import REPEATS, piece

FOLDER = os.environ.get("BIASVAR_VERDICT_STUDY")

pytestmark = pytest.mark.skipif(not FOLDER, reason="BIASVAR_VERDICT_STUDY is not set")


@pytest.mark.parametrize("problem", PROBLEMS, ids=lambda problem: problem.name)
@pytest.mark.parametrize("n", REPEATS)
def test_piece(problem, n):
    for case in piece(problem, n, FOLDER):
        assert 0 <= case["variance"] <= case["loss"]
        assert 0 <= case["noise"] <= case["loss"] - case["variance"]


@pytest.mark.parametrize("problems", [TUNING, HELD_OUT], ids=["tuning", "held_out"])
def test_figures(problems):
    named = figures([case for p in problems for n in REPEATS for case in piece(p, n, FOLDER)])
    print(f"\n{describe(named)}")
    assert [name for name, figure in named.items() if not figure.is_met] == []


def test_the_gain_from_more_data_lies_in_its_interval():
    covers = [c for p in HELD_OUT for n in doubling.SIZES for c in doubling.coverage(p, n, FOLDER)]
    print(f"\n95% interval of the gain covers {sum(covers) / len(covers):.1%} of {len(covers)}")
    assert sum(covers) >= 0.9 * len(covers)


@pytest.mark.parametrize("cleaned", [False, True], ids=["as_given", "cleaned"])
def test_variance_on_real_data(reference_data, cleaned):
    ratios = variance_ratios(reference_data, cleaned=cleaned)
    print("\n", {name: round(ratio, 2) for name, ratio in ratios.items()})
    for family, slack in {"linear": 0.15, "neighbours": 0.15, "tree": 0.15, "forest": 0.3}.items():
        own = [ratio for name, ratio in ratios.items() if name.startswith(family)]
        assert sum(own) / len(own) == pytest.approx(1, abs=slack), family
