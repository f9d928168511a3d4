"""The files that one document may read, and the limits on them."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path

from latentia.errors import InputError

MAX_CHARACTER_COUNT = 2_000_000  # of text in one document, not counting code and images
MAX_FILE_COUNT = 200
MAX_PARENT_COUNT = 5  # directories above a document that are searched for its root file or configuration

LATEX_SUFFIXES = (".tex", ".ltx", ".latex", ".rnw")
MARKDOWN_SUFFIXES = (".md", ".markdown", ".mdx", ".rmd", ".rmarkdown", ".qmd")
STYLE_SUFFIXES = (".sty", ".cls", ".def")
GENERATED_SUFFIXES = (".tikz", ".pgf", ".pdf_tex", ".bbl")

type TextReader = Callable[[Path], str]


class IncludeError(Exception):
    """An included file was not read. It costs one `unread` step, and not the document."""


def list_parent_directories(path: Path) -> Iterator[Path]:
    """Yield the directory of `path` and those above it, up to the top of its repository."""
    for directory in islice(path.resolve().parents, MAX_PARENT_COUNT + 1):
        yield directory
        if (directory / ".git").exists():
            return


class Project:
    """Reads each file once, and none outside `directory`. A document that was passed as a string has no directory."""

    def __init__(self, directory: Path | None = None, read_text: TextReader = Path.read_text) -> None:
        self.directory, self.read_text = directory, read_text
        self.visited_paths: set[Path] = set()
        self._character_count = 0

    def count_characters(self, count: int) -> None:
        self._character_count += count
        if self._character_count > MAX_CHARACTER_COUNT:
            raise InputError(f"a document may have at most {MAX_CHARACTER_COUNT:,} characters of text: split it")

    def find_file(self, names: Iterable[str], directories: Iterable[Path]) -> Path | None:
        """Return the first of `names` that is a file in one of `directories`."""
        names = [name for name in names if len(name) < 250 and "\0" not in name]
        return next((path for base in directories for name in names if (path := base / name).is_file()), None)

    def read_once(self, path: Path) -> str | None:
        """Return the text of `path`, or None if it has been read before."""
        real_path = path.resolve()
        if real_path in self.visited_paths:
            return None
        if self.directory is None or not real_path.is_relative_to(self.directory.resolve()):
            raise IncludeError("it is outside the document's directory")
        if len(self.visited_paths) > MAX_FILE_COUNT:
            raise InputError(f"a document may include at most {MAX_FILE_COUNT} files")
        try:
            text = self.read_text(path)
        except InputError as error:
            raise IncludeError(str(error)) from error
        self.visited_paths.add(real_path)
        return text
