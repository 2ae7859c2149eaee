"""The disk cache of compiled kernels.

Numba's own cache is unsafe for a library: it keeps stale code when a helper in another file
changes, raises on a damaged index, lets racing processes overwrite each other's entries, and
ignores a filled cache that is read-only. Here each entry is one checksummed file, named after
everything that its code depends on.
"""

import contextlib
import functools
import hashlib
import os
import pickle
import re
import sys
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, compiler, serialize
from numba.core.runtime import rtsys

_KERNELS = Path(__file__).parent
_KERNEL_IMPORT = re.compile(r"^\s*from biasvar\.kernels\.([\w.]+) import", re.MULTILINE)
_CHECKSUM_SIZE = hashlib.sha256().digest_size


def cache_folders() -> list[Path]:
    """Return the folders that are searched for entries. The first writable one takes new ones."""
    if numba.config.CACHE_DIR:
        return [Path(numba.config.CACHE_DIR, "biasvar")]
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    # With no home, "~" stays unexpanded and would name a folder in the working directory.
    return [_KERNELS / "__pycache__", *([user_cache / "biasvar"] * user_cache.is_absolute())]


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


@functools.cache
def _source(path: Path) -> tuple[str, list[Path]]:
    """Return the digest of one file, and the kernel sources that it imports."""
    text = path.read_text(encoding="utf-8") if path.exists() else ""
    imports = [_KERNELS / f"{name.replace('.', '/')}.py" for name in _KERNEL_IMPORT.findall(text)]
    return _digest(text), imports


@functools.cache
def _source_digest(module_file: str) -> str:
    """Digest a module and every kernel source that it imports, directly or not."""
    digests: dict[Path, str] = {}
    pending = [Path(module_file)]
    while pending:
        if (path := pending.pop()) not in digests:
            digests[path], imports = _source(path)
            pending += imports
    return _digest(sorted(digests.values()))


class KernelCache(caching.NullCache):
    """Loads and saves the compiled forms of one function. No failure here reaches the caller."""

    def __init__(self, function: Callable[..., Any]) -> None:
        module = function.__module__.removeprefix("biasvar.kernels.")
        self._name = re.sub(r"[^\w.]", "", f"{module}.{function.__qualname__}")
        self._sources = _source_digest(function.__code__.co_filename)

    def _file_name(self, signature: Any, codegen: Any) -> str:
        versions = (sys.implementation.cache_tag, numba.__version__, numba.config.BOUNDSCHECK)
        variant = _digest(str(signature), codegen.magic_tuple(), versions)
        return f"{self._name}-{variant}-{self._sources}.kernel"

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        # Machine code needs only the runtime. Setting up the compiler too would take half a second.
        rtsys.initialize(target_context)
        name = self._file_name(signature, target_context.codegen())
        for folder in cache_folders():
            with contextlib.suppress(OSError):
                entry = (folder / name).read_bytes()
                checksum, payload = entry[:_CHECKSUM_SIZE], entry[_CHECKSUM_SIZE:]
                if hashlib.sha256(payload).digest() == checksum:
                    return compiler.CompileResult._rebuild(target_context, *pickle.loads(payload))
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        if result.library.has_dynamic_globals:
            return  # It holds addresses that are valid in this process alone.
        name = self._file_name(signature, result.codegen)
        payload = serialize.dumps(result._reduce())
        for folder in cache_folders():
            with contextlib.suppress(OSError):
                folder.mkdir(parents=True, exist_ok=True)
                for outdated in folder.glob(f"{name.rpartition('-')[0]}-*.kernel"):
                    outdated.unlink(missing_ok=True)
                draft = folder / f"{uuid.uuid4().hex}.draft"
                draft.write_bytes(hashlib.sha256(payload).digest() + payload)
                draft.replace(folder / name)
                return
