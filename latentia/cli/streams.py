"""The command's standard streams.

Printed text may quote a user's file, so its control characters are escaped. Machine-readable output goes through
`write_data`.
"""

import io
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import IO, Any

# C0 and C1 controls except tab and newline, and the overrides that reorder bidirectional text.
CONTROL_CHARACTER = re.compile(r"(?!\r\n)[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def escape_controls(text: str) -> str:
    r"""
    >>> print(escape_controls("\x1b[2J μ"))
    \x1b[2J μ
    """
    return CONTROL_CHARACTER.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


class EscapingStream:
    """Escapes control characters, and ignores a closed pipe so that the command still returns its exit status."""

    def __init__(self, unescaped: IO[str]) -> None:
        self.unescaped = unescaped
        self.is_broken = False

    def write(self, text: str) -> int:
        with self.handle_write_errors():
            self.unescaped.write(escape_controls(text))
        return len(text)

    def flush(self) -> None:
        with self.handle_write_errors():
            self.unescaped.flush()

    @contextmanager
    def handle_write_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.is_broken = True
            with open(os.devnull, "wb") as null_device:  # else the interpreter's last flush fails again
                os.dup2(null_device.fileno(), self.unescaped.fileno())
            if not isinstance(error, BrokenPipeError):
                raise

    def __getattr__(self, name: str) -> Any:
        return getattr(self.unescaped, name)


@contextmanager
def wrap_streams() -> Iterator[None]:
    """Replace `sys.stdout` and `sys.stderr`. A character outside their encoding prints as a backslash escape."""
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    stdout, stderr = (EscapingStream(stream or io.StringIO()) for stream in (sys.stdout, sys.stderr))  # None if closed
    with redirect_stdout(stdout), redirect_stderr(stderr):
        try:
            yield
        finally:
            stdout.flush()
            stderr.flush()


def write_data(data: str | bytes) -> None:
    """Write `data` to standard output unchanged, a `str` as UTF-8. Only a terminal gets it escaped.

    Raises `BrokenPipeError` if an earlier write found the pipe closed, which stops a command that streams its output.
    """
    stdout = sys.stdout if isinstance(sys.stdout, EscapingStream) else EscapingStream(sys.stdout)
    if stdout.is_broken:
        raise BrokenPipeError
    content = data.encode(errors="surrogateescape") if isinstance(data, str) else data
    stdout.flush()
    if stdout.isatty():
        stdout.write(content.decode(errors="backslashreplace"))
    elif hasattr(stdout, "buffer"):
        with stdout.handle_write_errors():
            stdout.buffer.write(content)
    else:  # redirected to a `StringIO`
        stdout.unescaped.write(content.decode(errors="surrogateescape"))
    stdout.flush()
