import json
import subprocess
import sys
from random import Random

import pytest
from checking.marked import steps_of

from latentia.api.checking import check
from latentia.api.magic import check_cell
from latentia.cli import main
from latentia.errors import InputError

RIGHT, WRONG = "(a+b)^2 = a^2 + 2ab + b^2", "(a+b)^2 = a^2 + b^2"


def list_verdicts(report):
    return [(step.cell, step.line, step.verdict) for step in report.steps]


def write_file(directory, name, text, encoding="utf-8"):
    (directory / name).write_bytes(text.encode(encoding))
    return str(directory / name)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "windows-1252"])
def test_latex_is_read_in_common_encodings(tmp_path, encoding):
    text = f"\\newcommand{{\\sq}}[1]{{#1^2}} Größe\r\n% ${WRONG}$\r\n\\[ \\sq{{(2a)}} = 4 \\sq a \\]\r\n${WRONG}$"
    assert list_verdicts(check(write_file(tmp_path, "a.tex", text, encoding))) == [
        (None, 3, "proved"),
        (None, 4, "wrong"),
    ]


def test_code_is_not_mathematics(tmp_path):
    text = f"```{{r}}\nx$a = y$b\n```\n`${WRONG}$`\n\n$${RIGHT}$$\n"
    assert list_verdicts(check(write_file(tmp_path, "a.Rmd", text))) == [(None, 6, "proved")]


def test_a_notebook_counts_cells_and_their_lines(tmp_path):
    cells = [{"cell_type": kind, "metadata": {}, "source": f"Text\n$${WRONG}$$"} for kind in ("raw", "markdown")]
    notebook = json.dumps({"cells": cells, "metadata": {}, "nbformat": 4, "nbformat_minor": 4})
    assert list_verdicts(check(write_file(tmp_path, "a.ipynb", notebook))) == [(2, 2, "wrong")]


def test_input_stays_within_the_directory(tmp_path):
    (tmp_path / "notes").mkdir()
    write_file(tmp_path, "outside.tex", f"$${WRONG}$$")
    inner = write_file(tmp_path, "notes/part.tex", f"\\input{{main}}\n$${RIGHT}$$")
    step, outside = check(write_file(tmp_path, "notes/main.tex", r"\input{part} \input{../outside}")).steps
    assert (step.file, step.line, step.verdict) == (inner, 2, "proved")
    assert (outside.file, outside.verdict) == (None, "unread")


def test_exit_status(tmp_path, capsys):
    texts = {"right": RIGHT, "wrong": WRONG, "open": "f(u) + 1 = g(u) + 2"}
    right, wrong, undecided = (write_file(tmp_path, f"{name}.md", f"$${text}$$") for name, text in texts.items())
    assert [main(["check", path]) for path in (right, wrong, undecided)] == [0, 1, 0]
    assert "1 undecided" in capsys.readouterr().out
    assert [main(["check", "--strict", path]) for path in (right, undecided)] == [0, 1]
    assert main(["check", "--strict", write_file(tmp_path, "empty.md", "No mathematics.")]) == 1
    capsys.readouterr()
    for path in (
        str(tmp_path / "missing.tex"),
        write_file(tmp_path, "b.tex", "\0\0\1"),
        write_file(tmp_path, "c.ipynb", "["),
    ):
        assert main(["check", path]) == 2
        assert capsys.readouterr().err.count("\n") == 1
    assert main(["check", right, "--html", right]) == 2
    assert check(right).passes(strict=True)


def test_several_files_are_reported_in_order_and_a_missing_one_is_an_error(tmp_path, capsys):
    paths = [write_file(tmp_path, f"{n}.md", f"$${step}$$") for n, step in enumerate((WRONG, RIGHT, WRONG))]
    assert main(["check", "--json", *paths]) == 1
    documents = json.loads(capsys.readouterr().out)["documents"]
    assert [(d["path"], d["steps"][0]["verdict"]) for d in documents] == [
        *zip(paths, ("wrong", "proved", "wrong"), strict=True)
    ]
    assert main(["check", *paths, str(tmp_path / "absent.md")]) == 2
    assert "absent.md" in capsys.readouterr().err


def test_unreadable_file_does_not_hide_the_others(tmp_path, capsys):
    (tmp_path / "chapters").mkdir()
    write_file(tmp_path, "chapters/b.md", f"$${WRONG}$$")
    broken = write_file(tmp_path, "a.ipynb", "")
    assert main(["check", str(tmp_path)]) == 2
    output = capsys.readouterr()
    assert "b.md:1: wrong" in output.out and "1 step: 1 wrong" in output.out and "a.ipynb" in output.err
    assert main(["check", "--json", str(tmp_path)]) == 2
    result = json.loads(capsys.readouterr().out)
    assert (len(result["documents"]), [error["path"] for error in result["errors"]]) == (1, [broken])


def test_empty_directory_is_an_error(tmp_path):
    assert main(["check", str(tmp_path)]) == 2


def test_internal_error_is_reported_as_one(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("latentia.api.checking.extract_file", lambda *_: {}["defect"])
    assert main(["check", write_file(tmp_path, "a.md", "")]) == 3
    assert "internal error" in capsys.readouterr().err


def test_html_never_replaces_a_source(tmp_path):
    paths = [write_file(tmp_path, name, f"$${RIGHT}$$") for name in ("a.tex", "b.tex")]
    assert main(["check", "--html", *paths]) == 2
    assert (tmp_path / "a.tex").read_text() == f"$${RIGHT}$$"


@pytest.mark.parametrize(
    ("encoding", "prose"), [("cp1251", "Отсюда следует"), ("shift_jis", "式の表"), ("gbk", "所以可得")]
)
def test_legacy_encoding_is_read_or_refused_with_its_line(tmp_path, capsys, encoding, prose):
    path = write_file(tmp_path, "a.tex", f"Title\n{prose}$${WRONG}$$", encoding)
    status, output = main(["check", path]), capsys.readouterr()
    assert status == 1 or (status == 2 and "line 2" in output.err)
    assert main(["check", path, "--encoding", encoding]) == 1


def test_json_is_the_same_in_every_process_and_needs_no_torch(tmp_path):
    path = write_file(tmp_path, "a.md", r"$$\sum_k \pi_k \log r_{nk} = \log \sum_k \pi_k r_{nk} = u_n$$")
    code = "import sys; from latentia.cli import main; main(sys.argv[1:]); assert 'torch' not in sys.modules"
    command = [sys.executable, "-c", code, "check", "--json", path]
    runs = [subprocess.run(command, capture_output=True, check=True, env={"PYTHONHASHSEED": seed}) for seed in "12"]
    assert runs[0].stdout == runs[1].stdout
    step = json.loads(runs[0].stdout)["documents"][0]["steps"][0]
    assert {"line", "cell", "verdict", "message", "reading", "assumes", "witness"} <= step.keys()
    assert step["verdict"] == "wrong"


def test_html_escapes_document_text(tmp_path):
    text = r"$$\text{<img src=x>} = 1 + \text{<b>}(y) \href{javascript:x}{y}$$" + "\n$$" + WRONG + "$$"
    assert main(["check", write_file(tmp_path, "<i>.md", text), "--html", str(tmp_path / "out.html")]) == 1
    page = (tmp_path / "out.html").read_text(encoding="utf-8")
    assert "<math" in page and "is-wrong" in page and "&lt;img" in page
    assert not any(piece in page for piece in ("<img", "<i>", "javascript:", "http"))


def test_the_cell_magic_takes_bare_latex():
    assert "is-wrong" in check_cell("", WRONG)._repr_html_()


@pytest.mark.parametrize("annotation", ["model evil.py:run", "gvien x > 0"])
def test_invalid_annotation_is_rejected(annotation):
    with pytest.raises(InputError):
        check(text=f"<!-- latentia: {annotation} -->")


@pytest.mark.parametrize(
    "text",
    [
        r"\def\loop{\loop\loop} $$\loop + 1 = 2$$",
        "$$" + "(" * 500 + "1" + ")" * 500 + " = 1$$",
        r"$$9^{9^{9^9}} = 1$$",
        r"$$e^{e^{e^{e^{9}}}} = 1$$",
        r"$$99999999! = 1$$",
        r"$$\sum_{i=1}^{10^{12}} i = 1$$",
    ],
)
def test_step_over_a_limit_does_not_affect_other_steps(text):
    refused, other = steps_of(f"{text}\n\n$${RIGHT}$$")
    assert refused.verdict in ("unread", "undecided") and refused.code != "internal-error"
    assert other.verdict == "proved"


VOCABULARY = r"""x y z_n k i n N K 1 2 0.5 + - - = \le ( ) ( ) { } [ ] | , ; _ ^ ' ! & \\ / \frac \sum \prod \int \log
\exp \max \sum_{k=1}^K \sum_z \pi_k \mu_k \Sigma x_n^\top p( q( \mid \theta \partial \nabla \dots \mathbb{E}
\mathcal{N}( \propto \text{ \left( \right) \sqrt \Rightarrow \begin{cases} \end{cases} \begin{pmatrix} \end{pmatrix}
\infty \in \over $ é 中"""


@pytest.mark.parametrize("seed", range(4))
def test_random_text_gets_verdicts(seed):
    random, verdicts = Random(seed), set()
    for _ in range(150):
        sides = [
            " ".join(random.choices(VOCABULARY.split(), k=random.randint(1, 7))) for _ in range(random.randint(2, 4))
        ]
        report = check(text="$$" + " = ".join(sides) + "$$")
        json.dumps(report.as_dict(), allow_nan=False)
        verdicts |= {step.verdict for step in report.steps}
        assert report._repr_html_() and repr(report)
    assert {"given", "undecided", "unread"} <= verdicts
