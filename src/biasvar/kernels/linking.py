"""How helpers are linked into kernels: each kernel runs its own copy, and no other is built."""

from types import SimpleNamespace
from typing import Any

from llvmlite.binding import Linkage
from numba.core import codegen, compiler


class _KernelLibrary(codegen.JITCodeLibrary):
    """Keeps its copies of the functions that it calls to itself.

    Numba would let the copy that was loaded first stand in for the others. Copies round
    differently, so the last bits of a result would depend on what the process ran before.
    """

    def _finalize_final_module(self) -> None:
        for function in self._final_module.functions:
            if function.linkage == Linkage.linkonce_odr:
                function.linkage = Linkage.internal
        super()._finalize_final_module()


class _HelperLibrary(codegen.JITCodeLibrary):
    """Is neither optimised as a whole nor turned into machine code.

    Numba would do both to a helper five calls deep six times, once for each function above it.
    """

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalize_dynamic_globals()
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0

    @property
    def codegen(self) -> Any:
        # With no machine code, there is no address at which to store a Python environment.
        return SimpleNamespace(set_env=lambda *_: None) if self._finalized else self._codegen


class KernelCompiler(compiler.Compiler):
    """The `pipeline_class` of functions that Python calls."""

    def compile_extra(self, function: Any) -> Any:
        self.state.library = _KernelLibrary(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)


class HelperCompiler(compiler.Compiler):
    """The `pipeline_class` of functions that only compiled code calls."""

    def compile_extra(self, function: Any) -> Any:
        self.state.library = _HelperLibrary(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)
