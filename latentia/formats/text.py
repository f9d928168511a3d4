"""Input files as bytes or text. Each may be gzipped, or "-" for standard input."""

import gzip
import math
import re
import sys
import zlib
from pathlib import Path
from typing import NamedTuple

lazy from charset_normalizer import from_bytes

from latentia.errors import InputError

DEFAULT_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
# Almost any bytes are valid Windows-1252. These show another script, or damaged UTF-8, and so rule it out.
NON_WESTERN_BYTES = re.compile(rb"[\x80-\xff]{3}|[\xc2-\xdf][\x80-\xbf]")
ENCODING_ADVICE = "Save it as UTF-8, or name its encoding with --encoding, such as cp1251, shift_jis or gbk."


class DecodedText(NamedTuple):
    text: str
    encoding: str


def read_bytes(path: str | Path) -> bytes:
    try:
        data = sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes()
    except OSError as error:
        raise build_read_error(path, error) from error
    try:
        return gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path} is a truncated or corrupt gzip file: {error}") from error


def read_text(path: str | Path, encoding: str | None = None) -> str:
    """Return the text of a document, with LF line endings."""
    return decode_text(read_bytes(path), path, encoding).text


def read_utf8(path: str | Path) -> str:
    """Return the text of a file whose format prescribes UTF-8."""
    return decode_text(read_bytes(path), path, "utf-8", advice="Save it as UTF-8.").text


def read_tokens(path: str | Path) -> bytes:
    """Return a file whose tokens are compared as bytes, so that any ASCII-compatible encoding works."""
    data = read_bytes(path).removeprefix(b"\xef\xbb\xbf")
    if b"\0" in data:
        raise InputError(f"{path} is not text, or is UTF-16: it contains NUL bytes. Save it as UTF-8.")
    return _normalize_newlines(data, b"\r", b"\n")


def decode_text(data: bytes, path: str | Path, encoding: str | None, advice: str = ENCODING_ADVICE) -> DecodedText:
    """Decode `data` strictly. Without `encoding`, charset-normalizer chooses among `DEFAULT_ENCODINGS`."""
    if encoding is None:
        is_western = data.isascii() or not NON_WESTERN_BYTES.search(data)
        candidates = [name for name in DEFAULT_ENCODINGS if is_western or name != "cp1252"]
        matches = from_bytes(data, cp_isolation=candidates, threshold=math.inf, preemptive_behaviour=False)
        valid = {name for match in matches for name in match.could_be_from_charset}
        encoding = next((name for name in candidates if name in valid), "utf_8")  # whose error has a position
    try:
        text = data.decode(encoding).removeprefix("\ufeff")
    except LookupError:
        raise InputError(f"{encoding!r} is not the name of a text encoding") from None
    except UnicodeDecodeError as error:
        line, name = error.object.count(b"\n", 0, error.start) + 1, error.encoding.upper().replace("CHARMAP", encoding)
        raise InputError(
            f"{path}, line {line}: byte {error.object[error.start]:#04x} is not text in {name}. {advice}"
        ) from None
    if "\0" in text:
        raise InputError(f"{path} is not text: it contains NUL characters. {advice}")
    return DecodedText(_normalize_newlines(text, "\r", "\n"), encoding)


def build_read_error(path: str | Path, error: OSError) -> InputError:
    return InputError(f"cannot read {path}: {error.strerror or error}")


def _normalize_newlines[T: (str, bytes)](text: T, cr: T, lf: T) -> T:
    """A lone CR ends a line only in a file that has no LF."""
    if cr not in text:  # a search is much faster than a replacement
        return text
    return text.replace(cr + lf, lf) if lf in text else text.replace(cr, lf)
