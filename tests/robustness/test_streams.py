"""The command under closed pipes, narrow encodings, control characters and Ctrl-C."""

import os
import signal
import subprocess
import sys

import pytest

from latentia.cli import COMMANDS, main
from latentia.cli.streams import escape_controls

pty = pytest.importorskip("pty")

COMMAND = [sys.executable, "-m", "latentia"]
CLEAR_SCREEN = "\x1b[2J"


def run_command(*arguments, encoding="utf-8", stdout=subprocess.PIPE, command=COMMAND):
    environment = os.environ | {"PYTHONIOENCODING": encoding}
    return subprocess.run([*command, *arguments], stdout=stdout, stderr=subprocess.PIPE, env=environment, timeout=300)


def make_command(body):
    """The real entry point, with `body` in place of the `check` subcommand."""
    source = f"""
import os, signal, sys, time, types
from latentia.cli import main
from latentia.cli.streams import write_data
def run(options):
    {body}
sys.modules["latentia.cli.check"] = types.SimpleNamespace(configure=lambda parser: None, run=run)
sys.exit(main())
"""
    return [sys.executable, "-c", source, "check"]


@pytest.fixture
def closed_pipe():
    read_end, write_end = os.pipe()
    os.close(read_end)
    yield write_end
    os.close(write_end)


@pytest.fixture
def saved_fit(tmp_path):
    """A fit and its table, whose header and text column hold an escape sequence and Greek letters."""
    table, fit = tmp_path / "table.csv", tmp_path / "model.fit"
    rows = (f"{index % 2 * 9 + index * 7 % 11 / 10},λ{CLEAR_SCREEN}{'ab'[index % 2]}\n" for index in range(40))
    table.write_text(f"μ{CLEAR_SCREEN},note\n" + "".join(rows))
    assert main(["fit", "gmm", str(table), "-k", "2", "--save", str(fit)]) == 0
    return fit, table


@pytest.mark.parametrize(("right_side", "expected_status"), [("x^2 + 2x + 1", 0), ("x^2 + 1", 1)])
def test_closed_pipe_keeps_the_verdict(tmp_path, closed_pipe, right_side, expected_status):
    (notes := tmp_path / "notes.md").write_text(f"$$(x + 1)^2 = {right_side}$$\n")
    result = run_command("check", notes, "--all", stdout=closed_pipe)
    assert (result.returncode, result.stderr) == (expected_status, b"")


@pytest.mark.parametrize(
    ("body", "expected_status"),
    [
        ("print('x' * 10**6); print('y'); return 1", 1),
        ("write_data('x' * 10**6); return 0", 0),
        ("while True: write_data('x')", 141),
    ],
)
def test_closed_pipe_never_hides_a_failure(closed_pipe, body, expected_status):
    result = run_command(stdout=closed_pipe, command=make_command(body))
    assert (result.returncode, result.stderr) == (expected_status, b"")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_full_disk_is_an_error():
    with open("/dev/full", "wb") as full_device:
        result = run_command(stdout=full_device, command=make_command("print('x'); return 0"))
    assert result.returncode == 2
    assert result.stderr.count(b"\n") == 1


@pytest.mark.parametrize(
    "interrupt",
    [
        "signal.raise_signal(signal.SIGINT)",
        "try: signal.raise_signal(signal.SIGINT)\n        except KeyboardInterrupt: raise ImportError",
        "type('T', (), {'__del__': lambda _: signal.raise_signal(signal.SIGINT)})(); [*map(time.sleep, [0.1] * 99)]",
    ],
    ids=["raised", "converted", "discarded"],
)
def test_interrupt_exits_quietly_and_keeps_the_old_file(tmp_path, interrupt):
    (output := tmp_path / "page.html").write_bytes(b"<!doctype html>old")
    body = f"""from latentia.runtime.files import HTML, write_atomically
    with write_atomically({str(output)!r}, HTML) as file:
        file.write(b"half")
        {interrupt}"""
    result = run_command(command=make_command(body))
    assert (result.returncode, result.stderr) == (128 + signal.SIGINT, b"")
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"<!doctype html>old"]


@pytest.mark.parametrize("encoding", ["ascii", "cp1252"])
@pytest.mark.parametrize("name", COMMANDS)
def test_help_prints_in_a_narrow_encoding(name, encoding, monkeypatch, tmp_path):
    with open(tmp_path / "help", "w", encoding=encoding) as stdout, pytest.raises(SystemExit, match="0"):
        monkeypatch.setattr(sys, "stdout", stdout)
        main([name, "--help"])
    assert (tmp_path / "help").read_text(encoding).startswith("usage")


def test_report_escapes_controls_and_unencodable_characters(saved_fit):
    result = run_command("fit", "gmm", saved_fit[1], "-k", "2", encoding="cp1252")
    assert result.returncode == 0
    assert rb"\u03bc\x1b[2J" in result.stdout
    assert b"\x1b" not in result.stdout + result.stderr


def test_error_message_escapes_controls(capsys):
    assert main(["derive", f"{CLEAR_SCREEN}.py:model"]) == 2
    assert r"\x1b[2J.py" in capsys.readouterr().err


def test_piped_table_is_unchanged_in_any_encoding(saved_fit):
    result = run_command("predict", *saved_fit, encoding="ascii")
    assert result.stdout.decode().count(f"λ{CLEAR_SCREEN}") == 40


def test_table_on_a_terminal_is_escaped(saved_fit):
    controller, terminal = pty.openpty()
    with open(controller, "rb", buffering=0) as screen, open(terminal, "wb") as stdout:
        process = subprocess.Popen([*COMMAND, "predict", *saved_fit], stdout=stdout)
        output = b""
        while output.count(b"\n") < 41:
            output += screen.read(4096)
        assert process.wait() == 0
    assert b"\x1b" not in output
    assert output.count(rb"\x1b[2J") == 41


@pytest.mark.parametrize(("error", "expected_status"), [("ConsistencyError", 3), ("MemoryError", 2)])
def test_known_error_prints_one_line(error, expected_status):
    result = run_command(command=make_command(f"from latentia.errors import ConsistencyError; raise {error}('cause')"))
    assert (result.returncode, result.stderr.count(b"\n")) == (expected_status, 1)
    assert b"cause" in result.stderr


def test_escaping_keeps_only_layout_controls():
    assert escape_controls("a\tb\r\nc\rd\x9b\x07\u202eé\n") == "a\tb\r\nc\\rd\\x9b\\x07\\u202eé\n"
