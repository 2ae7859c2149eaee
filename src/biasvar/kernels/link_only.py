"""Compiles helpers no further than a kernel needs in order to link them in.

Numba optimises every function and turns it into machine code, together with all that it calls. A
helper five calls deep would go through that six times, although only its kernel's copy ever runs.
"""

from types import SimpleNamespace
from typing import Any

from numba.core import codegen, compiler


class _LinkOnlyLibrary(codegen.JITCodeLibrary):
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


class LinkOnlyCompiler(compiler.Compiler):
    """The `pipeline_class` of functions that only compiled code calls."""

    def compile_extra(self, function: Any) -> Any:
        self.state.library = _LinkOnlyLibrary(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)
