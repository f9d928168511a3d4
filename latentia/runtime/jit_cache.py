"""A fault-tolerant replacement for Numba's on-disk cache of compiled kernels.

Numba's cache raises if no directory is writable, the disk is full or a file is corrupt. It misses changes to functions
inlined from another file, and concurrent compilations can corrupt its index.
"""

import hashlib
import inspect
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, serialize

from latentia.runtime.files import read_cache_file, write_cache_file


def create_cache(function: Callable[..., Any]) -> Any:
    """Return a cache in the first writable of NUMBA_CACHE_DIR, `__pycache__` and the user's cache directory, if any."""
    try:
        return _KernelCache(function)
    except RuntimeError, OSError:
        return caching.NullCache()


class _KernelCache(caching.FunctionCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = _KernelFiles(Path(self.cache_path), function)

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Skip Numba's `context.refresh()`, whose slow imports a cached kernel does not need."""
        return self._load_overload(signature, context)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):
            super().save_overload(signature, compiled)


class _KernelFiles:
    """One file per signature, with no index. Each file's checksum covers its content and the kernel's sources."""

    def __init__(self, directory: Path, function: Callable[..., Any]) -> None:
        self.directory, self.function = directory, function
        self.source_hash = _hash_sources(function)  # at import, before the files can change

    def load(self, key: Any) -> Any:
        content = read_cache_file(self._get_path(key), self.source_hash)
        return None if content is None else pickle.loads(content)

    def save(self, key: Any, data: Any) -> None:
        write_cache_file(self._get_path(key), serialize.dumps(data), self.source_hash)

    def _get_path(self, key: Any) -> Path:
        signature, processor, _ = key
        variant = hashlib.sha256(repr((signature, processor, sys.version, numba.__version__)).encode()).hexdigest()
        return self.directory / f"{self.function.__module__}.{self.function.__name__}.{variant[:24]}.nbc"


def _hash_sources(function: Callable[..., Any]) -> bytes:
    """Hash the module of `function`, and the modules from which it imports compiled functions."""
    compiled = (
        inspect.unwrap(value) for value in function.__globals__.values() if type(value).__module__[:6] == "numba."
    )
    filenames = {value.__code__.co_filename for value in (function, *compiled) if inspect.isfunction(value)}
    return b"".join(map(_hash_file, sorted(filenames)))


@cache
def _hash_file(filename: str) -> bytes:
    return hashlib.sha256(Path(filename).read_bytes()).digest()
