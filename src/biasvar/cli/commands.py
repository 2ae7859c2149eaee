"""Runs a command: asks the question of the table, and hands out the answer."""

import json
import sys
from argparse import Namespace
from concurrent.futures import Future
from typing import Any

from sklearn.base import is_classifier

import biasvar
from biasvar.cli import models as catalogue
from biasvar.cli.options import model_names
from biasvar.cli.problem import Problem, built_in_cells, make_problem
from biasvar.cli.reading import Cells
from biasvar.cli.terminal import Terminal
from biasvar.questions.result import Result, Summary, Table
from biasvar.report.page import write_page


def _task(options: Namespace, own: dict[str, Any]) -> str | None:
    """Return the task that --task and the user's own models call for, if any."""
    tasks = {n: "classification" if is_classifier(m) else "regression" for n, m in own.items()}
    tasks |= {"--task": options.task} if options.task else {}
    if len(set(tasks.values())) > 1:
        listed = ", ".join(f"{name} is for {task}" for name, task in tasks.items())
        raise ValueError(f"One table has one task, but {listed}.")
    return next(iter(tasks.values()), None)


def _keywords(options: Namespace, models: dict[str, Any], problem: Problem) -> dict[str, Any]:
    given = {name: getattr(options, name, None) for name in ("cv", "metric", "loss")}
    keywords = {name: value for name, value in given.items() if value is not None}
    if getattr(options, "positive", None) is not None:
        keywords["pos_label"] = problem.label(options.positive)
    gives_chances = all(hasattr(model, "predict_proba") for model in models.values())
    if options.command == "diagnose" and problem.classify and not gives_chances:
        keywords.setdefault("loss", "zero_one")  # Models set side by side need one loss.
    return keywords | {
        "groups": problem.groups,
        "n_jobs": options.jobs,
        "random_state": options.seed,
    }


def _ask(
    options: Namespace, models: dict[str, Any], problem: Problem, terminal: Terminal
) -> dict[str, Result]:
    keywords = _keywords(options, models, problem)
    models, X = catalogue.on_table(models, problem.X)
    subjects = {"": models} if options.command == "compare" else models
    question = getattr(biasvar, options.command)
    # Each answer is worked out only when it is asked for, so that it can be shown at once.
    answers = (question(subject, X, problem.y, **keywords) for subject in subjects.values())
    if options.command == "diagnose":
        from biasvar.questions.diagnose import diagnose_each  # It fits the references once.

        answers = (found for _, found in diagnose_each(models, X, problem.y, **keywords))
    results = {}
    for name in subjects:
        with terminal.working(f"{options.command} {name}"):
            results[name] = next(answers)
        if not options.json:
            terminal.show(name, results[name].summary())
    return results


def _side_by_side(diagnoses: dict[str, Any]) -> Summary:
    found = list(diagnoses.values())
    loss_name = found[0].loss_name
    rows = [[f"held-out {loss_name}", *(d.loss for d in found)]]
    for label, part in (("bias²", "bias2"), ("variance", "variance"), ("noise", "noise")):
        rows.append([f"  {label}", *(getattr(d, part) for d in found)])
    if loss_name == "mean squared error":
        rows.append(["root mean squared error", *(d.loss**0.5 for d in found)])
    rows.append(["verdict", *(d.verdict for d in found)])
    best = (next((r.name for r in d.remedies if r.helps), "none found") for d in found)
    return Summary("Side by side", [Table(["", *diagnoses], [*rows, ["best remedy", *best]])])


def _as_json(command: str, problem: Problem, results: dict[str, Result]) -> str:
    table: dict[str, Any] = {
        "source": problem.source,
        "target": problem.y.name,
        "task": "classification" if problem.classify else "regression",
        "rows": len(problem.y),
        "columns": list(problem.X.columns),
        "notes": problem.notes,
        "warnings": problem.warnings,
    }
    if command == "evaluate":
        table["row_numbers"] = problem.y.index.tolist()  # Those of the predictions.
    answers = {name: result.to_dict() for name, result in results.items()}
    answer = {"comparison": answers[""]} if command == "compare" else {"models": answers}
    indent = 2 if sys.stdout.isatty() else None  # Indenting takes several times as long.
    return json.dumps({"table": table, **answer}, indent=indent, allow_nan=False)


def _answer(options: Namespace, reading: Future[Cells] | None, terminal: Terminal) -> None:
    names = model_names(options)
    with terminal.working("reading"):
        own = {name: catalogue.own_model(name) for name in names if catalogue.is_own(name)}
        task = _task(options, own)
        cells = reading.result() if reading else built_in_cells(options)
        problem = make_problem(cells, task, options.decimal)
    models = {n: own[n] if n in own else catalogue.built_in(n, problem.classify) for n in names}
    if not options.json:
        terminal.say(problem.describe(), "bold")
        for note in problem.notes:
            terminal.say(note, bullet="  - ")
        for warning in problem.warnings:
            terminal.say(warning, "yellow", bullet="  ! ")
    results = _ask(options, models, problem, terminal)
    if options.command == "diagnose" and len(results) > 1 and not options.json:
        terminal.show("", _side_by_side(results))
    if options.html:
        with terminal.working("drawing"):
            about = Summary(problem.describe().rstrip("."), problem.notes)
            write_page(options.html, results, about, problem.warnings)
        terminal.aside(f"Wrote {options.html}")
    if options.json:
        print(_as_json(options.command, problem, results))


def run(options: Namespace, reading: Future[Cells] | None) -> None:
    """Carry out the command that the options name, on the file that is being read, if any."""
    terminal = Terminal()
    with terminal.notices():
        if options.command == "compile":
            from biasvar.cli.warm_up import fill_cache

            fill_cache(terminal)
        else:
            _answer(options, reading, terminal)
