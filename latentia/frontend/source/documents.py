"""Extract the segments of a file or a string, and find the documents in a directory."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

lazy import nbformat

from latentia.errors import InputError
from latentia.frontend.source import project as files
from latentia.frontend.source.builder import SegmentBuilder
from latentia.frontend.source.configuration import find_site_files
from latentia.frontend.source.formulas import Source
from latentia.frontend.source.project import IncludeError, Project, TextReader
from latentia.frontend.source.scanner import Scanner, TargetReachedError
from latentia.frontend.source.segments import Segment
from latentia.frontend.source.sidecar import insert_sidecar_annotations

DOCUMENT_SUFFIXES = (*files.LATEX_SUFFIXES, *files.MARKDOWN_SUFFIXES, ".ipynb")

_GENERATED_DIRECTORIES = ("node_modules", "site-packages", "_site", "_build", "_book", "_freeze")
_LATEX_LINE = re.compile(r"^[ \t]*(\\documentclass|\\begin\{document\}|\\(sub)*section|%+\s*latentia:)", re.M)
_DOCUMENT_CLASS = re.compile(r"^[ \t]*\\documentclass(?!\s*(\[[^\]]{0,300}\])?\s*\{subfiles\})", re.M)
_DECLARED_ROOT = re.compile(r"%\s*!\s*TeX\s+root\s*=\s*(.{1,200})|\\documentclass\[(.{1,200})\]\{subfiles\}", re.I)


def extract_text(text: str) -> list[Segment]:
    r"""Extract the segments of `text`, which is Markdown unless a line starts as only LaTeX does.

    >>> [(segment.kind, segment.text, segment.before) for segment in extract_text("Let $x = 1$.")]
    [('inline', 'x = 1', 'Let ')]
    """
    scanner = Scanner(Project())
    scanner.scan_source(Source(text, bool(_LATEX_LINE.search(text))))
    return scanner.builder.build_segments()


def extract_file(path: Path, read_text: TextReader) -> list[Segment]:
    """Extract the segments of the document at `path`, with its includes, its project's macros and its sidecar file."""
    return insert_sidecar_annotations(_scan_document(path, read_text).builder.build_segments(), path, read_text)


def find_documents(directory: Path, read_text: TextReader) -> list[Path]:
    """Return the documents under `directory` in sorted order, without those that another one includes."""
    paths = []
    for parent, directory_names, file_names in directory.walk():
        directory_names[:] = [name for name in directory_names if name[0] != "." and name not in _GENERATED_DIRECTORIES]
        paths += [parent / name for name in file_names if name[0] != "." and name.lower().endswith(DOCUMENT_SUFFIXES)]
    roots, included_paths = [], set[Path]()
    # Root files come first, since scanning a fragment would scan its root again.
    for path in sorted(paths, key=lambda path: (not _may_be_root(path), len(path.parts), path)):
        if path.resolve() not in included_paths:
            roots.append(path)
            with suppress(InputError):  # checking the file reports the error
                if path.suffix != ".ipynb" and re.search("input|include|import|subfile|child", read_text(path)):
                    included_paths |= _scan_document(path, read_text).included_paths - {path.resolve()}
    return sorted(path for path in roots if path.resolve() not in included_paths)


def _may_be_root(path: Path) -> bool:
    r"""Whether `path` is a LaTeX file that mentions `\documentclass`. For speed, it is not decoded."""
    with suppress(OSError):
        return path.suffix == ".tex" and path.is_file() and rb"\documentclass" in path.read_bytes()
    return False


def _scan_document(path: Path, read_text: TextReader) -> Scanner:
    text, suffix = read_text(path), path.suffix.lower()
    is_markdown = suffix in (*files.MARKDOWN_SUFFIXES, ".ipynb")
    is_latex = suffix in (*files.LATEX_SUFFIXES, *files.STYLE_SUFFIXES, *files.GENERATED_SUFFIXES)
    is_latex |= not is_markdown and bool(_LATEX_LINE.search(text))
    scanner = _load_root_macros(path, text, read_text) if is_latex else _load_site_macros(path, read_text)
    scanner.project.visited_paths = {path.resolve()}
    if suffix == ".ipynb":
        for number, cell_text in _read_markdown_cells(text, path):
            scanner.scan_source(Source(cell_text, False, path, cell=number))
    else:
        scanner.scan_source(Source(text, is_latex, path))
    return scanner


def _read_markdown_cells(text: str, path: Path) -> list[tuple[int, str]]:
    """Return the number and the text of each Markdown cell, and of each code cell that a magic renders as one."""
    try:
        cells = nbformat.convert(nbformat.reader.reads(text), 4)["cells"]
        sources = [(number, cell["cell_type"], "".join(cell["source"])) for number, cell in enumerate(cells, 1)]
    except ValueError, KeyError, TypeError, AttributeError, RecursionError, nbformat.ValidationError:
        raise InputError(f"{path} is not a Jupyter notebook") from None
    return [
        (number, source)
        for number, cell_type, source in sources
        if cell_type == "markdown" or source.startswith(("%%latex", "%%markdown"))
    ]


def _rebase_path(target: Path, document: Path) -> Path:
    """Return `target` relative to the working directory if `document` is, so that reports show similar paths."""
    return target if document.is_absolute() else Path(os.path.relpath(target))


def _load_site_macros(path: Path, read_text: TextReader) -> Scanner:
    """Return a scanner that has read the configuration of the site that holds `path`."""
    directory, configuration_paths = find_site_files(path)
    scanner = Scanner(Project(_rebase_path(directory, path), read_text))
    scanner.project.visited_paths.add(path.resolve())
    for configuration_path in configuration_paths:
        try:
            scanner.scan_configuration(configuration_path)
        except (IncludeError, OSError) as error:
            reason = f"the macros of this configuration file were not read: {error}"
            file = str(_rebase_path(configuration_path, path))
            scanner.builder.add_segment(Segment("unread", reason, 1, file=file, code="unread-include"))
    return scanner


def _load_root_macros(path: Path, text: str, read_text: TextReader) -> Scanner:
    """Return a scanner with the macros in force where a root file includes the fragment `path`, if one does."""
    for root, is_declared in () if _DOCUMENT_CLASS.search(text) else _find_root_candidates(path, text, read_text):
        scanner = Scanner(Project(_rebase_path(root.parent, path), read_text))
        scanner.target = path.resolve()
        try:
            with scanner.read_definitions_only():
                scanner.scan_file(root)
        except TargetReachedError:
            pass
        except IncludeError, InputError:
            continue
        else:
            if not is_declared:
                continue
        definitions = [segment for segment in scanner.builder.build_segments() if segment.kind == "macro"]
        scanner.target, scanner.builder = None, SegmentBuilder()
        scanner.project = Project(scanner.project.directory, read_text)
        for definition in definitions:
            scanner.builder.add_segment(definition)
        return scanner
    return Scanner(Project(path.parent, read_text))


def _find_root_candidates(path: Path, text: str, read_text: TextReader) -> Iterator[tuple[Path, bool]]:
    """Yield the files at or above `path` that may be its root, each with whether `text` declares it as such."""
    directories, real_path = list(files.list_parent_directories(path)), path.resolve()
    if match := _DECLARED_ROOT.search(text):
        name = (match[1] or match[2]).strip()
        root = Project().find_file([name, f"{name}.tex"], [path.parent])
        if root and root.resolve().parent in directories:
            yield root.resolve(), True
    for directory in directories:
        names = {real_path.stem, *real_path.relative_to(directory).parts[:-1]}
        for root in sorted(islice(directory.glob("*.tex"), files.MAX_FILE_COUNT)):
            with suppress(InputError):
                root_text = read_text(root) if root != real_path and _may_be_root(root) else ""
                if _DOCUMENT_CLASS.search(root_text) and any(name in root_text for name in names):
                    yield root, False
