"""Deliver SIGINT to the command's entry point as `KeyboardInterrupt`, so that every `finally` block runs."""

import _thread
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn
lazy import multiprocessing
lazy from multiprocessing import forkserver

RETRY_DELAY_SECONDS = 0.05


@contextmanager
def propagate_interrupts() -> Iterator[None]:
    """After SIGINT, leave the block by `KeyboardInterrupt` even if a library converts or discards that exception.

    An extension module that is being imported raises `ImportError` in its place, and LLVM's callbacks cannot raise.
    """
    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
        yield
        return
    is_interrupted, previous_hook = False, sys.unraisablehook

    def handle_signal(*_: Any) -> NoReturn:
        nonlocal is_interrupted
        is_interrupted = True
        raise KeyboardInterrupt

    def handle_unraisable(unraisable: Any) -> None:
        if unraisable.exc_type is KeyboardInterrupt:
            threading.Timer(RETRY_DELAY_SECONDS, _thread.interrupt_main).start()
        elif not is_interrupted:  # else it comes from the destructor of a half-built object
            previous_hook(unraisable)

    previous_handler, sys.unraisablehook = signal.signal(signal.SIGINT, handle_signal), handle_unraisable
    try:
        yield
    finally:
        if is_interrupted:
            signal.signal(signal.SIGINT, signal.SIG_IGN)  # the process is exiting: a repeat would print a traceback
            raise KeyboardInterrupt
        signal.signal(signal.SIGINT, previous_handler)
        sys.unraisablehook = previous_hook


def start_fork_server(preloaded_modules: list[str]) -> None:
    """Start multiprocessing's fork server, where it uses one, with SIGINT ignored: the parent alone handles Ctrl-C."""
    if multiprocessing.get_start_method() != "forkserver" or threading.current_thread() is not threading.main_thread():
        return
    multiprocessing.set_forkserver_preload(preloaded_modules)
    previous_handler = signal.signal(signal.SIGINT, signal.SIG_IGN)  # inherited across exec
    try:
        forkserver.ensure_running()
    finally:
        signal.signal(signal.SIGINT, previous_handler)
