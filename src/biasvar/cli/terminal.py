"""What the command shows: results on standard output, and signs of life on standard error."""

import contextlib
import itertools
import shutil
import sys
import textwrap
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from numba.core import event
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

import biasvar
from biasvar.questions.result import Summary, Table, printable, table_lines

_WIDEST = 100
_COMPILING = "Compiling for this machine. It is done once, and later runs start at once."


def _console(*, stderr: bool) -> Console:
    # With markup off, a column named [red] is text like any other.
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)


class Terminal:
    """Writes text, in which nothing that the user named can act as a control code."""

    def __init__(self) -> None:
        self._out, self._err = _console(stderr=False), _console(stderr=True)
        self._width = min(_WIDEST, shutil.get_terminal_size((_WIDEST, 0)).columns)

    def _line(self, line: str, style: str | None = None) -> None:
        encoding = self._out.encoding
        self._out.print(line.encode(encoding, "backslashreplace").decode(encoding), style=style)

    def say(self, text: str = "", style: str | None = None, bullet: str = "") -> None:
        """Write a wrapped paragraph, or with no text, an empty line."""
        wrapper = textwrap.TextWrapper(
            self._width, bullet, " " * len(bullet), break_on_hyphens=False
        )
        for line in wrapper.wrap(printable(text)) or [""]:
            self._line(line, style)

    def show(self, name: str, summary: Summary) -> None:
        """Write a result under its model's name."""
        self.say()
        self.say(" · ".join(filter(None, [name, summary.title])), "bold")
        for before, part in itertools.pairwise([summary.title, *summary.parts]):
            if isinstance(part, Table) or isinstance(before, Table):
                self.say()
            if isinstance(part, Table):
                header, *rows = table_lines(part)
                self._line(header, "dim")
                self._line("\n".join(rows))
            else:
                self.say(part)

    def aside(self, text: str) -> None:
        """Write one line to standard error."""
        self._err.print(printable(text), style="dim")

    @contextlib.contextmanager
    def working(self, label: str) -> Iterator[None]:
        """Show a progress bar on a terminal, and keep a model's own prints off standard output."""
        columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
        bar = Progress(*columns, console=self._err, transient=True, redirect_stdout=False)
        task = bar.add_task(printable(label), total=None)

        def advance(done: int, total: int) -> None:
            # A question runs several plans, and a finished task would stop the clock.
            bar.update(task, completed=min(done / total, 0.999), total=1)

        with (
            bar if self._err.is_terminal else contextlib.nullcontext(),
            biasvar.progress(advance),
            contextlib.redirect_stdout(sys.stderr),
        ):
            yield

    @contextlib.contextmanager
    def notices(self) -> Iterator[None]:
        """Say when compiling starts, and give each distinct warning one line."""
        said: set[str] = set()

        def once(text: str) -> None:
            if text not in said:
                said.add(text)
                self.aside(text)

        def warn(message: Warning | str, *_: Any, **__: Any) -> None:
            once(f"warning: {' '.join(str(message).split())}")

        listener = _OnStart(lambda: once(_COMPILING))
        with warnings.catch_warnings(), event.install_listener("numba:compile", listener):
            warnings.showwarning = warn
            yield


class _OnStart(event.Listener):
    """Numba sends this event only when the cache could not supply a function."""

    def __init__(self, call: Callable[[], None]) -> None:
        self._call = call

    def on_start(self, _: event.Event) -> None:
        self._call()

    def on_end(self, _: event.Event) -> None:
        pass
