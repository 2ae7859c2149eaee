"""How wrong is a model, why (bias, variance or noise), and what would help?

Names are imported when first used, so importing the package is quick and compiles nothing.
"""

from biasvar._lazy import lazy_names

__getattr__, __dir__, __all__ = lazy_names(__name__, __file__)
