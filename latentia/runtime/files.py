"""Output files and cache files. Every write is atomic, and an output replaces only a file of its own kind."""

import hashlib
import os
import re
import secrets
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from latentia.errors import InputError

HEAD_SIZE = 4096  # bytes that identify a file's kind


class FileKind(NamedTuple):
    """A file format, recognised by content: a shell glob can put any name after an output option."""

    description: str  # completes "it is not ..."
    matches: Callable[[BinaryIO], bool]


def define_kind(description: str, signature: bytes) -> FileKind:
    """Return the kind of file whose first `HEAD_SIZE` bytes match the regular expression `signature`."""
    return FileKind(description, lambda file: bool(re.match(signature, file.read(HEAD_SIZE), re.DOTALL)))


HTML = define_kind("an HTML page", rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|html)")
CHECKPOINT = define_kind("a checkpoint", rb"SQLite format 3\0.{52}Ltnt")  # SQLite's application_id is at offset 68
_JPEG = define_kind("a JPEG image", rb"\xff\xd8\xff")
IMAGE_KINDS = {
    "png": define_kind("a PNG image", rb"\x89PNG"),
    "svg": define_kind("an SVG image", rb"\s*(<[?!][^>]*>\s*)*<svg"),
    "pdf": FileKind("a PDF plot", lambda file: b"/Producer (Matplotlib" in file.read()),  # other PDFs are documents
    "jpg": _JPEG,
    "jpeg": _JPEG,
}


@contextmanager
def write_atomically(path: str | Path, kind: FileKind) -> Iterator[BinaryIO]:
    """Yield a temporary file, which is renamed to `path` once it is complete and on disk."""
    with _replace_atomically(check_output(path, kind)) as file:
        yield file


def read_cache_file(path: Path, key: bytes = b"") -> bytes | None:
    """Return the content that was cached at `path` with `key`, or None if it is absent, corrupt or stale."""
    try:
        header, _, content = path.read_bytes().partition(b"\n")
    except OSError:
        return None
    return content if header == _format_checksum(key + content) else None


def write_cache_file(path: Path, content: bytes, key: bytes = b"") -> None:
    """Cache `content` under a checksum of it and `key`. An unwritable cache is no error: the next read misses."""
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        with _replace_atomically(path) as file:
            file.write(_format_checksum(key + content) + b"\n" + content)


def _format_checksum(content: bytes) -> bytes:
    """Return the SHA-256 of `content` as a comment, so that cached Python source remains valid."""
    return f"# {hashlib.sha256(content).hexdigest()}".encode()


@contextmanager
def _replace_atomically(target: Path) -> Iterator[BinaryIO]:
    temporary = target.with_name(f".{target.name[:40]}.{secrets.token_hex(4)}")
    try:
        with temporary.open("xb") as file:
            if target.exists():
                shutil.copymode(target, temporary)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


def check_outputs(outputs: Iterable[tuple[str | None, FileKind]], inputs: Iterable[str | None]) -> None:
    """Before any long work, check that each (path, kind) is writable and is neither an input nor another output."""
    used_paths = {Path(path).resolve() for path in inputs if path}
    for path, kind in outputs:
        if not path:
            continue
        if Path(path).resolve() in used_paths:
            raise InputError(f"writing {path} would overwrite another file of this command")
        used_paths.add(check_output(path, kind))


def check_output(path: str | Path, kind: FileKind) -> Path:
    """Return `path` resolved, if it is absent, empty or a file of this `kind`."""
    target = Path(path).resolve()
    if not target.parent.is_dir() or (target.exists() and not target.is_file()):
        raise InputError(f"cannot write {path}: it must be a regular file in a directory that exists")
    if target.exists() and target.stat().st_size:
        with target.open("rb") as file:
            if not kind.matches(file):
                raise InputError(
                    f"writing {path} would overwrite a file that is not {kind.description}. "
                    "Name another output file, or delete this one first."
                )
    return target
