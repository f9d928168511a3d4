"""Generated plans, cached under a hash of the key and the library's source. Loading needs neither SymPy nor torch."""

import hashlib
import os
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from glob import glob
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from latentia.runtime.files import read_cache_file, write_cache_file

PACKAGE_DIRECTORY = Path(__file__).parents[1]

_loaded_plans: dict[str, Any] = {}


@cache
def hash_sources(directory: Path) -> str:
    """Hash the name and content of every Python file under `directory`. A list of the relevant ones would go stale."""
    digest = hashlib.sha256()
    for path in sorted(glob("**/*.py", root_dir=directory, recursive=True)):
        digest.update(path.encode() + hashlib.sha256((directory / path).read_bytes()).digest())
    return digest.hexdigest()


def _hash_bytes(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def get_cache_directory() -> Path:
    return Path(os.environ.get("LATENTIA_CACHE") or user_cache_path("latentia"))


def get_or_compile_plan(key: str, compile_source: Callable[[], str]) -> Any:
    """Return the plan for `key`. `compile_source` is called unless the cache has an entry with a valid checksum."""
    if key not in _loaded_plans:
        path = get_cache_directory() / f"{_hash_bytes((hash_sources(PACKAGE_DIRECTORY) + key).encode())[:32]}.py"
        if (source := read_cache_file(path)) is None:
            write_cache_file(path, source := compile_source().encode())
        _loaded_plans[key] = load_plan(source.decode(), str(path))
    return _loaded_plans[key]


def load_plan(source: str, file_name: str = "<derived>") -> Any:
    """Execute generated `source`, and return the `Plan` or `RowUpdate` that it defines."""
    namespace: dict[str, Any] = {}
    exec(compile(source, file_name, "exec"), namespace)
    return replace(namespace["PLAN"], source=source)
