"""Saved models: a zip archive of one JSON header and NumPy arrays. Loading executes and unpickles nothing."""

import json
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from latentia.errors import InputError
from latentia.formats.text import build_read_error
from latentia.runtime.files import FileKind, write_atomically

VERSION = 1
_CORRUPTION_ERRORS = zipfile.BadZipFile, zlib.error, EOFError, LookupError, TypeError, ValueError, RuntimeError
Arrays = Mapping[str, NDArray[Any]]


def get_file_kind(kind: str) -> FileKind:
    """Return the kind of file that `write_archive` creates for `kind`: "fit", "tagger" or "word aligner"."""

    def has_matching_header(file: BinaryIO) -> bool:
        try:
            with zipfile.ZipFile(file) as archive:
                header = json.loads(archive.read("header.json"))
            return (header["format"], header["kind"]) == ("latentia", kind)
        except _CORRUPTION_ERRORS:
            return False

    return FileKind(f"a saved {kind}", has_matching_header)


def write_archive(path: str | Path, kind: str, header: Mapping[str, Any], arrays: Arrays) -> None:
    metadata = {"format": "latentia", "version": VERSION, "kind": kind, "arrays": list(arrays)}
    with (
        write_atomically(path, get_file_kind(kind)) as file,
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        archive.writestr("header.json", json.dumps({**metadata, **header}))
        for index, array in enumerate(arrays.values()):  # by index, as a parameter's name may not be a valid path
            with archive.open(f"{index}.npy", "w", force_zip64=True) as entry:
                np.save(entry, array, allow_pickle=False)


@contextmanager
def open_archive(path: str | Path, kind: str) -> Iterator[tuple[dict[str, Any], Arrays]]:
    """Yield the header and the arrays. A lookup, type or value error in the block is reported as a damaged file."""
    try:
        with zipfile.ZipFile(path) as archive:
            header = json.loads(archive.read("header.json"))
            if header["version"] > VERSION:
                raise InputError(f"{path} has format version {header['version']}, above {VERSION}. Upgrade Latentia.")
            if header["kind"] != kind:
                raise InputError(f"{path} holds a {header['kind']}, not a {kind}")
            arrays = {
                name: np.lib.format.read_array(archive.open(f"{index}.npy"), allow_pickle=False)
                for index, name in enumerate(header["arrays"])
            }
        yield header, arrays
    except InputError:
        raise
    except OSError as error:
        raise build_read_error(path, error) from error
    except _CORRUPTION_ERRORS as error:
        raise InputError(f"{path} is damaged, or is not a {kind} saved by Latentia ({error})") from error
