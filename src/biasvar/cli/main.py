"""The `biasvar` command: the order of its steps, and its exit codes."""

import gc
import importlib.util
import os
import sys
import threading
from argparse import Namespace
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NoReturn

from biasvar.cli.options import check, parse
from biasvar.cli.start_up import import_libraries

_FAILED, _INTERRUPTED = 1, 130
_CLI_PACKAGES = ("duckdb", "pandas", "rich")


def _one_line(error: Exception) -> str:
    from biasvar.questions.result import printable  # It imports NumPy, which --help does without.

    text = printable(" ".join(str(error).split()))
    if isinstance(error, ValueError | OSError | MemoryError):
        return text
    return f"{type(error).__name__}: {text} (--traceback shows where.)"


def _run(options: Namespace, prepare: Callable[[str], None] | None) -> None:
    if missing := [name for name in _CLI_PACKAGES if not importlib.util.find_spec(name)]:
        raise ValueError(f'{missing[0]} is missing. Install it with: pip install "biasvar[cli]"')
    if options.command != "compile":
        check(options)
    from biasvar.cli.reading import read_cells

    # DuckDB releases the GIL, so the file is read while this thread imports.
    reader = ThreadPoolExecutor(1, thread_name_prefix="biasvar")
    reading = reader.submit(read_cells, options) if options.file else None
    reader.shutdown(wait=False)
    if prepare:
        prepare(options.command)
    from biasvar.cli.commands import run

    run(options, reading)
    sys.stdout.flush()


def main(
    arguments: Sequence[str] | None = None, prepare: Callable[[str], None] | None = None
) -> int:
    """Run the command, and return its exit code. `prepare(command)` runs during the reading."""
    options = parse(arguments)
    try:
        _run(options, prepare)
    except KeyboardInterrupt:
        print("biasvar: interrupted.", file=sys.stderr)
        return _INTERRUPTED
    except BrokenPipeError:  # The reader, such as `head`, has all that it wants.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except Exception as error:
        if options.traceback:
            raise
        print(f"biasvar: {_one_line(error)}", file=sys.stderr)
        return _FAILED
    return 0


def program() -> NoReturn:
    """Run the command as a process of its own, which may start and end more quickly."""
    # Modules live to the end, so the collector would search them in vain: now, later and at exit.
    gc.disable()
    code = main(prepare=import_libraries)
    if code == _INTERRUPTED and any(t.name.startswith("biasvar") for t in threading.enumerate()):
        os._exit(code)  # An orderly exit would wait for a thread that is reading or compiling.
    gc.freeze()
    sys.exit(code)
