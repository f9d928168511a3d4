"""`latentia check`."""

import argparse
import gc
import json
import os
import signal
import sys
import traceback
from collections.abc import Callable, Generator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import NamedTuple
lazy from concurrent.futures import ProcessPoolExecutor
lazy from concurrent.futures.process import BrokenProcessPool

from latentia.cli.interrupts import start_fork_server
from latentia.errors import InputError
from latentia.formats.text import read_text
from latentia.frontend.source.documents import DOCUMENT_SUFFIXES, find_documents
from latentia.runtime.files import HTML, check_outputs, write_atomically
lazy from latentia.api.checking import check
lazy from latentia.checker.verdicts import Code
lazy from latentia.reports.check_page import render_page
lazy from latentia.reports.check_report import Report, format_location

EXIT_FAILED_CHECK, EXIT_BAD_INPUT, EXIT_INTERNAL_ERROR = 1, 2, 3


class FileFailure(NamedTuple):
    path: str
    message: str
    exit_status: int


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", metavar="FILE", help="LaTeX, Markdown, a notebook, or a directory of them")
    parser.add_argument("--json", action="store_true", help="print every step as JSON")
    parser.add_argument("--all", action="store_true", help="also list the steps that are confirmed or given")
    parser.add_argument("--html", metavar="OUT", help="write a page with each step typeset beside its verdict")
    parser.add_argument("--strict", action="store_true", help="also fail on a warning, or an undecided or unread step")
    parser.add_argument("--given", action="append", default=[], metavar="TEX", help="a fact to take as given")
    parser.add_argument("--model", help="compare updates with those of a built-in model or of file.py:function")
    parser.add_argument("--encoding", help="the encoding of files that are not Unicode, such as cp1251 or shift_jis")


def run(options: argparse.Namespace) -> int:
    paths = [path for argument in options.files for path in _expand_directory(argument, options.encoding)]
    check_outputs([(options.html, HTML)], paths)
    task = partial(_check_file, given=options.given, model=options.model, encoding=options.encoding)
    reports: list[Report] = []
    failures: list[FileFailure] = []
    with closing(_map_in_order(task, paths)) as results:
        for result in results:
            if isinstance(result, FileFailure):
                failures.append(result)
                print(f"latentia: {result.message}", file=sys.stderr, flush=True)
            else:
                reports.append(result)
                for step in result.steps:
                    if step.code == Code.INTERNAL_ERROR:
                        location = format_location(result.path, step)
                        print(f"latentia: internal error at {location}. Please report it.", file=sys.stderr)
                if not options.json:
                    print(result.format_text(options.all), flush=True)
    if options.json:
        errors = [{"path": failure.path, "message": failure.message} for failure in failures]
        print(json.dumps({"documents": [report.as_dict() for report in reports], "errors": errors}))
    if options.html and reports:
        with write_atomically(options.html, HTML) as file:
            file.write(render_page(reports).encode(errors="replace"))
    has_passed = all(report.passes(options.strict) for report in reports)
    return max([0 if has_passed else EXIT_FAILED_CHECK, *(failure.exit_status for failure in failures)])


def _expand_directory(argument: str, encoding: str | None) -> list[str]:
    """Return the documents under `argument`. Anything else is returned as it is, for `_check_file` to judge."""
    if not os.path.isdir(argument):
        return [argument]
    return [str(path) for path in find_documents(Path(argument), partial(read_text, encoding=encoding))] or [argument]


def _check_file(path: str, given: list[str], model: str | None, encoding: str | None) -> Report | FileFailure:
    """Check one file. Whatever goes wrong is returned, so that the other files are still reported."""
    if os.path.isdir(path):
        return FileFailure(path, f"{path} has no file that ends in {', '.join(DOCUMENT_SUFFIXES)}", EXIT_BAD_INPUT)
    try:
        return check(path, given=given, model=model, encoding=encoding)
    except (InputError, OSError) as error:
        return FileFailure(path, str(error) if path in str(error) else f"{path}: {error}", EXIT_BAD_INPUT)
    except Exception:
        message = f"internal error while checking {path}. Please report it.\n{traceback.format_exc().rstrip()}"
        return FileFailure(path, message, EXIT_INTERNAL_ERROR)


def _initialize_worker(*gc_thresholds: int) -> None:
    """Give a worker the parent's garbage collection thresholds, and leave Ctrl-C to the parent."""
    gc.set_threshold(*gc_thresholds)
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def _map_in_order(task: Callable[[str], Report | FileFailure], paths: list[str]) -> Generator[Report | FileFailure]:
    """Yield `task(path)` for each of `paths` as soon as it and those before it are done, with one process per CPU."""
    worker_count = min(len(paths), os.process_cpu_count() or 1)
    if worker_count == 1:
        yield from map(task, paths)
        return
    start_fork_server([__name__, "latentia.api.checking"])  # imported once, not per worker
    executor = ProcessPoolExecutor(worker_count, initializer=_initialize_worker, initargs=gc.get_threshold())
    try:
        for path, future in [(path, executor.submit(task, path)) for path in paths]:
            try:
                yield future.result()
            except BrokenProcessPool:
                yield FileFailure(path, f"{path} was not checked: a worker process was killed", EXIT_INTERNAL_ERROR)
    except BaseException:
        executor.terminate_workers()
        raise
    executor.shutdown()
