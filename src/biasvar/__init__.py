"""How wrong is a model, why (bias, variance or noise), and what would help?

Names are imported when first used, so importing the package is quick and compiles nothing.
"""

import importlib
from typing import Any

# Module -> the public names that it defines.
_PUBLIC = {
    "engine.progress": ["progress"],
}
_HOME = {name: module for module, names in _PUBLIC.items() for name in names}
_SUBMODULES = ["kernels", "metrics"]

__all__ = sorted([*_HOME, *_SUBMODULES])


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return importlib.import_module(f"biasvar.{name}")
    if name not in _HOME:
        raise AttributeError(f"module 'biasvar' has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f"biasvar.{_HOME[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
