"""Compiled pieces on plain arrays, for use from Python or from your own `@njit` code.

The names in `__init__.pyi` are the stable interface; the modules beside them are not. None imports
scikit-learn, pandas or matplotlib.
"""

from biasvar._lazy import lazy_names

__getattr__, __dir__, __all__ = lazy_names(__name__, __file__)
