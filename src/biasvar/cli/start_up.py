"""Imports what a command needs in less time. On most tables, importing takes longer than fitting."""

import contextlib
import gc
import importlib
import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

_NEEDED = ("biasvar.cli.commands", "biasvar.questions.evaluate", "biasvar.estimators.ridge")
# scikit-learn imports these functions, and only ever calls them. Their package takes a fifth of
# the start-up time, and the named models seldom use it.
_STATS, _CALLED_LATER = "scipy.stats", ("gmean", "rankdata", "spearmanr")


class _StatsStandIn(ModuleType):
    """Takes the place of `scipy.stats` until something uses it."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return self._forwarder(name) if name in _CALLED_LATER else getattr(self._real(), name)

    def _forwarder(self, name: str) -> Callable[..., Any]:
        return lambda *args, **kwargs: getattr(self._real(), name)(*args, **kwargs)

    def _real(self) -> ModuleType:
        self.withdraw()
        return importlib.import_module(_STATS)

    def withdraw(self) -> None:
        if sys.modules.get(_STATS) is self:
            del sys.modules[_STATS]


@contextlib.contextmanager
def _stats_deferred() -> Iterator[None]:
    stand_in = _StatsStandIn(_STATS)
    sys.modules.setdefault(_STATS, stand_in)
    try:
        yield
    finally:
        stand_in.withdraw()


def import_libraries() -> None:
    """Import scikit-learn, Numba and the engine, in a process that runs one command and ends."""
    # Modules live to the end, so the collector would search them in vain: now, later and at exit.
    gc.disable()
    # What cannot do with the stand-in is imported in the usual way when it is needed.
    with contextlib.suppress(ImportError), _stats_deferred():
        for name in _NEEDED:
            importlib.import_module(name)
    gc.freeze()
    gc.enable()
