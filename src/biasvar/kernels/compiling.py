"""Compile policy: the decorators that every compiled function goes through."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.extending import register_jitable

from biasvar.kernels.cache import KernelCache
from biasvar.kernels.linking import HelperCompiler, KernelCompiler

Function = TypeVar("Function", bound=Callable[..., Any])

# Full fastmath makes isnan false, and Python's error model stops division from vectorising.
_FAST: dict[str, Any] = {"fastmath": {"reassoc", "contract"}, "error_model": "numpy"}
_EXACT: dict[str, Any] = {"fastmath": False, "error_model": "numpy"}


def _jitable(**options: Any) -> Any:
    return register_jitable(no_cfunc_wrapper=True, pipeline_class=HelperCompiler, **options)


def compile_cached(function: Function, **options: Any) -> Function:
    """Compile on first use, without the GIL, through biasvar's disk cache."""
    dispatcher = numba.njit(nogil=True, pipeline_class=KernelCompiler, **options)(function)
    dispatcher._cache = KernelCache(function)
    return cast(Function, dispatcher)


def kernel(function: Function) -> Function:
    """Compile a function that Python calls. Its sums may be reordered so that they vectorise."""
    return compile_cached(function, no_cfunc_wrapper=True, **_FAST)


def exact_kernel(function: Function) -> Function:
    """Like `kernel`, with arithmetic exactly as written, as compensated sums need."""
    return compile_cached(function, no_cfunc_wrapper=True, **_EXACT)


def helper(function: Function) -> Function:
    """Compile a function into the kernels that call it. Called from Python, it is plain Python.

    It compiles faster than a kernel, because it needs no wrapper that unpacks Python objects.
    """
    return cast(Function, _jitable(**_FAST)(function))


def exact_helper(function: Function) -> Function:
    """Like `helper`, with arithmetic exactly as written."""
    return cast(Function, _jitable(**_EXACT)(function))


def inlined(function: Function) -> Function:
    """Like `helper`, for a small function in a hot loop that must not stay a call."""
    return cast(Function, _jitable(forceinline=True, **_FAST)(function))


def uncounted(function: Function) -> Function:
    """Like `helper`, with no reference counting, which costs time wherever a loop slices arrays.

    The function, and those that it calls, can neither allocate an array nor return a slice.
    """
    return cast(Function, _jitable(_nrt=False, **_FAST)(function))


def uncached(function: Function) -> Function:
    """Compile a function that calls a user's own Numba code, which no cache key could follow."""
    return cast(Function, numba.njit(nogil=True, no_cfunc_wrapper=True, **_EXACT)(function))
