"""Imports what a command needs in less time. On most tables, that takes longer than fitting."""

import contextlib
import gc
import importlib
import sys
from collections.abc import Iterable
from types import ModuleType
from typing import Any

_NEEDED = ("biasvar.cli.commands", "biasvar.questions.evaluate", "biasvar.estimators.ridge")
# scikit-learn imports these names for work that the named models never ask of it, and their
# packages would take a third of the start-up time. It only calls them, or their attributes.
_USED_LATER = {
    "scipy.integrate": ["trapezoid"],
    "scipy.interpolate": ["BSpline"],
    "scipy.optimize": ["linear_sum_assignment"],
    "scipy.spatial": ["distance"],
    "scipy.stats": ["gmean", "rankdata", "spearmanr"],
}


def _withdraw_stand_ins() -> None:
    for package in _USED_LATER:
        if isinstance(sys.modules.get(package), _PackageStandIn):
            del sys.modules[package]


def _real(package: str, name: str) -> Any:
    _withdraw_stand_ins()
    return getattr(importlib.import_module(package), name)


class _StandIn:
    """Passes calls and attributes on to a name in a package, which it then imports."""

    def __init__(self, package: str, name: str) -> None:
        self._place = package, name

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return _real(*self._place)(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(_real(*self._place), name)


class _PackageStandIn(ModuleType):
    """Takes a package's place, until a name is wanted that is not listed for it."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        find = _StandIn if name in _USED_LATER[self.__name__] else _real
        return find(self.__name__, name)


def _import(modules: Iterable[str], without: Iterable[str]) -> None:
    for package in without:
        sys.modules.setdefault(package, _PackageStandIn(package))
    # Whatever cannot do with a stand-in is imported in the usual way when it is needed.
    with contextlib.suppress(ImportError):
        for module in modules:
            importlib.import_module(module)
    _withdraw_stand_ins()


def import_libraries(command: str) -> None:
    """Import scikit-learn, Numba and the engine, in a process that runs one command and ends."""
    _import(_NEEDED, without=_USED_LATER)
    if command == "diagnose":  # It has a use for the other packages.
        _import(["biasvar.questions.diagnose"], without=["scipy.integrate", "scipy.stats"])
    gc.freeze()
    gc.set_threshold(100_000)  # Compiling makes millions of objects, and little garbage.
    gc.enable()
