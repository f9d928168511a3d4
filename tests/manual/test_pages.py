"""Every Python and shell block of the README and the docs runs, a page at a time and in order.

A `text` block shows what the code block before it prints, with `...` for anything that is left out.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# These commands create the environment that the tests already run in.
INSTALL_COMMAND = re.compile(r"^(git |pip |make |python3 -m venv|\. \.venv).*", re.MULTILINE)
SEPARATOR = "\f"  # printed before each code block


def list_blocks(page):
    return [token for token in MarkdownIt().parse(page) if token.type == "fence"]


def build_script(page):
    """Return one Python program for `page`. Statements keep their line numbers, so a traceback points into the page."""
    lines = [""] * (page.count("\n") + 1)
    for block in list_blocks(page):
        if block.info in ("python", "sh"):
            command = ["bash", "-e", "-o", "pipefail", "-c", INSTALL_COMMAND.sub("", block.content)]
            shell_code = [f"__import__('subprocess').run({command!r}, check=True)"]
            code = block.content.splitlines() if block.info == "python" else shell_code
            lines[block.map[0] : block.map[0] + 1 + len(code)] = [f"print(end={SEPARATOR!r})", *code]
    return "\n".join(lines)


def run_page(page, directory):
    (directory / "page.py").write_text(build_script(page), encoding="utf-8")
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    command = [sys.executable, "-u", "page.py"]
    return subprocess.run(command, cwd=directory, env=environment, input="", capture_output=True, text=True)


def find_mismatches(page, stdout):
    """Return (shown, printed) for each `text` block that is not an excerpt of the preceding code block's output."""
    outputs, printed, mismatches = iter(stdout.split(SEPARATOR)[1:]), "", []
    for block in list_blocks(page):
        if block.info in ("python", "sh"):
            printed = next(outputs)
        elif block.info == "text":
            fragments = (r"\s+".join(map(re.escape, part.split())) for part in block.content.split("..."))
            if not re.search(r"(?<!\S)" + ".*?".join(fragments) + r"(?!\S)", printed, re.DOTALL):
                mismatches.append((block.content, printed))
    return mismatches


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.stem)
def test_page_runs_and_prints_what_it_shows(path, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    page = path.read_text(encoding="utf-8")
    result = run_page(page, tmp_path)
    assert result.returncode == 0, result.stderr
    assert find_mismatches(page, result.stdout) == []


def test_blocks_share_variables_and_files(tmp_path):
    page = "```python\nn = 2\n```\n```sh\nmake nothing\necho 3 > m\n```\n"
    page += "```python\nprint(n * int(open('m').read()))\n```\n"
    assert run_page(page, tmp_path).stdout.split(SEPARATOR) == ["", "", "", "6\n"]


@pytest.mark.parametrize("block", ["python\n1 / 0", "sh\nfalse\ntrue", "sh\nfalse | cat"])
def test_failing_block_fails_page(block, tmp_path):
    assert run_page(f"```{block}\n```\n", tmp_path).returncode


@pytest.mark.parametrize(
    ("shown", "matches"), [("a 12\nb", True), ("a ...\nc", True), ("a 1", False), ("b\na", False), ("earlier", False)]
)
def test_text_block_is_compared_with_preceding_output(shown, matches, tmp_path):
    page = f"```sh\necho earlier\n```\n```python\nprint('a 12', 'b', 'c', sep='\\n')\n```\n```text\n{shown}\n```\n"
    assert (not find_mismatches(page, run_page(page, tmp_path).stdout)) == matches
