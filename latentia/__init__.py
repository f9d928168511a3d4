"""Derive, check and fit latent-variable models, and check hand derivations line by line."""

# SymPy, torch and Numba each take up to a second to import, and no entry point needs all three.
from importlib import import_module
from typing import Any

lazy from latentia.api.aligning import align
lazy from latentia.api.checking import check
lazy from latentia.api.deriving import derive
lazy from latentia.api.fitting import fit, load, partial_fit
lazy from latentia.api.verifying import assert_e_step, assert_step, compare, verify
lazy from latentia.fitting.sources import Shards

__all__ = [
    "Shards",
    "align",
    "assert_e_step",
    "assert_step",
    "check",
    "compare",
    "derive",
    "fit",
    "load",
    "partial_fit",
    "verify",
]


def __getattr__(name: str) -> Any:
    if name in ("estimators", "models"):
        return import_module(f"latentia.{name}")
    raise AttributeError(f"module 'latentia' has no attribute {name!r}")


def load_ipython_extension(shell: Any) -> None:
    """`%load_ext latentia` adds the `%%check` cell magic."""
    import_module("latentia.api.magic").register(shell)
