import json

import pytest

from latentia.api.checking import check
from latentia.checker.steps import CheckedStep, Diagnostic
from latentia.cli import main
from latentia.reports.check_page import render_page
from latentia.reports.check_report import Report

WARNING = Diagnostic("reference-mismatch", "it differs from <the> density")
REPORT = Report(
    "a.md",
    [CheckedStep(3, None, "given", "a definition", "p = 1", inline=True, code="definition", warnings=(WARNING,))],
)


def test_warning_fails_only_a_strict_check():
    assert REPORT.passes() and not REPORT.passes(strict=True)


def test_warning_and_codes_appear_in_every_format():
    text, page = REPORT.format_text(), render_page([REPORT])
    assert "a.md:3: given: a definition [definition]" in text and text.endswith("1 given; 1 warning")
    assert f"{WARNING.message} [{WARNING.code}]" in text
    assert "&lt;the&gt; density <code>reference-mismatch</code>" in page and "<code>definition</code>" in page
    (step,) = json.loads(json.dumps(REPORT.as_dict()))["steps"]
    assert (step["code"], step["warnings"]) == ("definition", [{"code": WARNING.code, "message": WARNING.message}])


def test_internal_error_in_a_step_is_named_on_standard_error(tmp_path, capsys, monkeypatch):
    steps = [CheckedStep(2, None, "unread", "KeyError", "", code="internal-error")]
    monkeypatch.setattr("latentia.api.checking.check_segments", lambda *_: steps)
    (tmp_path / "a.md").touch()
    assert main(["check", "--strict", str(tmp_path / "a.md")]) == 1
    assert f"internal error at {tmp_path / 'a.md'}:2" in capsys.readouterr().err


DERIVATION = r"""Let $\sum_{k=1}^K u_k = 1$ and $A \in \mathbb{R}^{d \times d}$.

$$\sum_{k=1}^K u_k \operatorname{tr}(A) = \operatorname{tr}(A^\top) = \operatorname{tr}(A A)$$
"""


@pytest.mark.parametrize("name", ["notes.md", "notes.tex"])
@pytest.mark.parametrize("suffix", ["", ".latentia"])
def test_symbols_can_be_pasted_back_as_annotations(tmp_path, capsys, name, suffix):
    path = tmp_path / name
    path.write_text(DERIVATION)
    expected = [step.verdict for step in check(path).steps]
    assert main(["symbols", str(path)]) == 0
    output = capsys.readouterr().out
    assert "symbol u_{k}:" in output and "sums to one over k" in output and r"shape d \times d" in output
    (tmp_path / f"{name}{suffix}").write_text(output if suffix else output + DERIVATION)
    assert [step.verdict for step in check(path).steps] == expected
    assert main(["symbols", "--json", str(path)]) == 0
    evidence = {symbol["symbol"]: symbol["evidence"] for symbol in json.loads(capsys.readouterr().out)["symbols"]}
    assert "annotation" in evidence["A"]


def test_sidecar_fact_decides_a_step(tmp_path):
    (tmp_path / "a.md").write_text("$$u^2 + u v = u w$$")
    (tmp_path / "a.md.latentia").write_text("at u w\ngiven w = u + v\n")
    assert [step.verdict for step in check(tmp_path / "a.md").steps] == ["proved"]
