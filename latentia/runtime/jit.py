"""Decorators that compile kernels with Numba on first use and cache them on disk."""

import sys
from collections.abc import Callable
from typing import Any

import numba
from numba.core import event

from latentia.runtime.array_types import Array
from latentia.runtime.jit_cache import create_cache

# Kernels do not allocate, so reference counting (_nrt) is off. They release the GIL.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile `function` for calls from Python. Its arrays must be C-contiguous, and are not bounds-checked."""
    dispatcher = numba.njit(**_OPTIONS)(function)
    dispatcher._cache = create_cache(function)
    return dispatcher


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile `function` for calls from kernels only."""
    return numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function)


def inlined_view(function: Callable[..., Any]) -> Callable[..., Any]:
    """Inline `function` in Numba's IR, so that it can return a view of an array, which `inlined` cannot."""
    return numba.njit(inline="always")(function)


def make_readonly(array: Array) -> Array:
    """Return a read-only view of `array`, so that writable and read-only inputs share one compiled signature."""
    view = array.view()
    view.setflags(write=False)
    return view


class _CompilationNotice(event.Listener):
    """Prints one notice per process, when the first kernel is compiled."""

    is_printed = False

    def on_start(self, compilation: event.Event) -> None:
        if not self.is_printed and str(compilation.data["dispatcher"].py_func.__module__).startswith("latentia."):
            self.is_printed = True
            print("latentia: compiling the fast engine for this kind of model; later runs reuse it", file=sys.stderr)

    def on_end(self, compilation: event.Event) -> None:
        pass


event.register("numba:compile", _CompilationNotice())
