"""The options of the `biasvar` command, and the mistakes that can be found without the table."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from biasvar.cli.models import NAMED, is_own, known_name

_MISUSED = 2

_ABOUT = "How wrong is a model, why (bias, variance or noise), and what would help?"
_EXAMPLES = """\
examples:
  biasvar diagnose                                  try it on built-in data
  biasvar diagnose homes.csv --target price --html report.html
  biasvar evaluate loans.csv --target default --model forest --metric roc_auc
  biasvar compare visits.parquet --target cost --groups patient --json

Run `biasvar COMMAND --help` for a command's options."""

_MODELS = "\n".join(
    [
        "models:",
        *(f"  {name:<13}{named.about}" for name, named in NAMED.items()),
        "  module:name  your own: a scikit-learn model, or a class or function that makes one",
    ]
)

# Command -> what it answers, and the models that it takes when none is named.
_COMMANDS = {
    "diagnose": ("Why is the model wrong (bias, variance or noise), and what would help?", 2),
    "evaluate": ("How wrong is the model on rows that it has not seen?", 2),
    "compare": ("Is one model really better than another?", 4),
}
_DEFAULT_MODELS = ["linear", "tree", "forest", "boosting"]


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(_MISUSED, f"biasvar: {message}. See `{self.prog} --help`.\n")


def _version() -> str:
    from importlib import metadata

    try:
        return metadata.version("biasvar")
    except metadata.PackageNotFoundError:
        return "(run from its source folder)"


def _cv(text: str) -> int | float | str:
    if text.isdigit():
        return int(text)
    try:
        return float(text)
    except ValueError:
        return text


def _add_table_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the table").add_argument
    add(
        "file", nargs="?", type=Path, metavar="FILE", help="CSV, TSV or Parquet (default: built-in)"
    )
    add("--target", metavar="COLUMN", help="the column to predict")
    add("--groups", metavar="COLUMN", help="keep rows that share its value in one fold")
    add(
        "--drop",
        metavar="COLUMN",
        action="append",
        default=[],
        help="leave it out; may be repeated",
    )
    add(
        "--text",
        metavar="COLUMN",
        action="append",
        default=[],
        help="read it as categories; may be repeated",
    )
    add("--task", choices=["regression", "classification"], help="default: judged by the target")
    add("--decimal", choices=["point", "comma"], help="how to read 1,234 if the file cannot tell")
    add(
        "--encoding", choices=["utf-8", "utf-16", "latin-1"], default="utf-8", help="default: utf-8"
    )


def _add_question_options(parser: argparse.ArgumentParser, command: str, models: list[str]) -> None:
    add = parser.add_argument_group("the question").add_argument
    add(
        "--model",
        metavar="NAME",
        action="append",
        help=f"may be repeated (default: {', '.join(models)})",
    )
    if command == "diagnose":
        add(
            "--loss",
            choices=["squared", "log", "zero_one"],
            help="default: squared, which for classes is the Brier score",
        )
    else:
        add(
            "--metric", metavar="NAME", help="such as mse, mae, r2, accuracy, f1, log_loss, roc_auc"
        )
        add("--positive", metavar="LABEL", help="the class that f1, precision and recall count")
    add("--cv", type=_cv, metavar="FOLDS", help="a number of folds, a holdout fraction, or loo")
    add("--seed", type=int, default=0, metavar="N", help="seeds the folds and models (default: 0)")
    add("--jobs", type=int, metavar="N", help="use at most this many cores")
    add = parser.add_argument_group("the answer").add_argument
    add("--json", action="store_true", help="print JSON instead of text")
    add("--html", type=Path, metavar="PATH", help="also write a self-contained page with pictures")
    add("--traceback", action="store_true", help="on failure, show where, to debug your own model")
    parser.set_defaults(default_models=models)


def parse(arguments: Sequence[str] | None = None) -> argparse.Namespace:
    """Return the options, or exit after printing help or one line about a mistake."""
    layout = argparse.RawDescriptionHelpFormatter
    parser = _Parser(prog="biasvar", description=_ABOUT, epilog=_EXAMPLES, formatter_class=layout)
    parser.add_argument("--version", action="store_true", help="print the version and exit")
    commands = parser.add_subparsers(dest="command", title="commands", metavar="COMMAND")
    for name, (about, n_models) in _COMMANDS.items():
        command = commands.add_parser(
            name,
            help=about,
            description=about,
            epilog=_MODELS,
            formatter_class=layout,
            usage="%(prog)s [FILE --target COLUMN] [--model NAME]... [options]",
        )
        _add_table_options(command)
        _add_question_options(command, name, _DEFAULT_MODELS[:n_models])
    about = "Compile everything now, as when building a container image."
    command = commands.add_parser("compile", help=about, description=about)
    command.set_defaults(traceback=False, file=None)
    options = parser.parse_args(arguments)
    if options.version or options.command is None:
        print(f"biasvar {_version()}" if options.version else parser.format_help().rstrip())
        parser.exit(0)
    return options


def model_names(options: argparse.Namespace) -> list[str]:
    return list(dict.fromkeys(options.model or options.default_models))


def check(options: argparse.Namespace) -> None:
    """Refuse a question's mistaken options before the slow work starts."""
    names = model_names(options)
    for name in names:
        if not is_own(name):
            known_name(name)
    if options.command == "compare" and len(names) < 2:
        raise ValueError("compare needs two models or more. Give --model once for each.")
    if not 0 <= options.seed < 2**32:
        raise ValueError(f"--seed must be from 0 to {2**32 - 1}, not {options.seed}.")
    if options.jobs is not None and options.jobs < 1:
        raise ValueError(f"--jobs must be at least 1, not {options.jobs}.")
    if (page := options.html) is None:
        return
    if (page.exists() and not page.is_file()) or not page.parent.is_dir():
        raise ValueError(f"--html must name a file in a folder that exists, not {page}.")
    if page.exists() and options.file and options.file.exists() and page.samefile(options.file):
        raise ValueError(f"--html {page} would overwrite the table. Give another name.")
