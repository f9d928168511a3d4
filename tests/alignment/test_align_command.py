"""End-to-end tests of `latentia align`."""

import gzip
import io
import math
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from alignment.textbook import make_translated_pairs

import latentia
from latentia.alignment.formats.corpora import read_corpus
from latentia.api.aligning import Aligner
from latentia.cli import main
from latentia.errors import InputError
from latentia.formats import saved

HOUSES = "das haus ||| the house\ndas buch ||| the book\nein buch ||| a book\n"
MONOTONE_LINKS = "0-0 1-1\n" * 3
MODELS = ["", "-dov", "-dovr", "-N --model ibm2", "--model hmm", "--model hmm --no-agreement --symmetrise grow-diag"]


def format_pairs(pairs):
    return "".join(f"{' '.join(left)} ||| {' '.join(right)}\n" for left, right in pairs)


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Run the command and return stdout, or stderr if `status` is nonzero. `run.errors` is the last stderr."""
    monkeypatch.chdir(tmp_path)
    Path("houses").write_text(HOUSES)
    Path("corpus").write_text(format_pairs(make_translated_pairs(120)[0]), "utf-8")

    def run(words, status=0):
        assert main(["align", *words.split()]) == status
        output, run.errors = capsys.readouterr()
        assert not (status and output)
        return run.errors if status else output

    return run


@pytest.mark.parametrize(
    "content",
    [
        HOUSES.replace("\n", "\r\n").encode("utf-8-sig"),
        HOUSES.replace("\n", "\r").encode(),
        HOUSES.replace("das haus", "das\rhaus").encode(),
        HOUSES.replace(" ||| ", "\t").encode(),
        HOUSES.replace(" ||| ", " \t").replace("\n", "\t\n").encode(),
        HOUSES.replace(" ", " \t ").rstrip().encode(),
    ],
)
def test_corpus_file_variants_give_same_links(content, run):
    Path("saved").write_bytes(content)
    assert run("-i saved -s") == run("-i houses -s")


def test_gzip_two_files_and_standard_input(run, monkeypatch):
    Path("houses.gz").write_bytes(gzip.compress(HOUSES.encode()))
    Path("de").write_text("das haus\ndas buch\nein buch\n")
    Path("en").write_text("the house\nthe book\na book")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(HOUSES.encode())))
    assert run("-i houses") == run("-i houses.gz") == run("-i de en") == run("-i -") == MONOTONE_LINKS


def test_only_spaces_and_tabs_separate_words(tmp_path):
    many = [f"w{k}" for k in range(3000)]  # more than the initial hash table holds
    pairs = [(["a\u00a0b", "c\u2028d", "||||", "x|||y", "\x0c"], ["é", "学校"]), (many, many[::-1])]
    (tmp_path / "corpus").write_text(format_pairs(pairs), "utf-8")
    corpus = read_corpus(tmp_path / "corpus")
    assert [tuple(side.get_sentence(k) for side in corpus.sides) for k in range(len(corpus))] == pairs


@pytest.mark.parametrize("flags", MODELS)
def test_skipped_pairs_keep_their_lines_and_do_not_affect_others(flags, run):
    lines, clean = Path("corpus").read_text("utf-8").splitlines(True), run(f"-i corpus {flags}").splitlines(True)
    skipped = ["||| x\n", "y |||\n", "\n", "z " * 1001 + "||| x\n"]
    Path("skipped").write_text("".join([skipped[0], *lines[:50], *skipped[1:], *lines[50:], skipped[1]]), "utf-8")
    assert run(f"-i skipped {flags}") == "".join(["\n", *clean[:50], "\n" * 3, *clean[50:], "\n"])
    assert "lines 1, 52, 53, 125: no links, as a side is empty" in run.errors
    assert "line 54: no links, as a side has more than 1000 words" in run.errors


@pytest.mark.parametrize(
    "content, words, message",
    [
        ("a ||| b\nc d\n", "-i bad", "bad, line 2: no separator"),
        ("a|||b\n", "-i bad", "line 1: no separator"),
        ("a\tb\n7\ta\tb\n", "-i bad", "line 2: more than two columns"),
        ("a\nb\n", "-i bad houses", "houses, line 3: nothing to pair it with"),
        ("", "-i bad", "no pair"),
        ("", "", "-i takes one corpus"),
        ("", "-i houses -I 0", "(-I) must be"),
        ("", "-i houses -q 1", "(-q) must be"),
        ("", "-i houses -v -a nan", "(-a) must be"),
        ("", "-i houses --model hmm -N", "symmetric"),
        ("", "-i houses --model ibm1 -d", "belongs to ibm2"),
        ("", "-i houses -p houses", "overwrite"),
        ("", "-i houses --plot a.png --line 4", "from 1 to 3"),
        ("1-2\n", "-i houses --gold bad", "count from 0"),
        ("a\tb\t0.5\n", "-i houses -f bad", "line 1"),
        ("a", "-i houses --load bad", "not a word aligner"),
        ("", "-i houses --translate house", "not on the left"),
    ],
)
def test_invalid_input_reports_one_line_error(content, words, message, run):
    Path("bad").write_text(content)
    assert message in run(words, status=2).splitlines()[-1]


def test_reverse_links_name_the_left_side_first(run):
    Path("swapped").write_text(format_pairs([pair[::-1] for pair in make_translated_pairs(120)[0]]), "utf-8")
    mirrored = [
        " ".join("-".join(link.split("-")[::-1]) for link in line.split()) for line in run("-i swapped -d").split("\n")
    ]
    assert run("-i corpus -d -r").split("\n") == mirrored
    assert run("-i corpus -T 4") == run("--input corpus --favor_diagonal -b 10") != run("-i corpus")


def test_lexicon_output_and_forced_alignment(run):
    scored = run("-i houses -s -p table")
    rows = {(e, f): math.exp(float(log)) for e, f, log in map(str.split, Path("table").read_text().splitlines())}
    assert rows["das", "the"] == pytest.approx(0.805898, abs=1e-6)
    assert ("<eps>", "a") in rows and ("das", "book") not in rows
    run("-i houses -p table -t -1000")
    assert run("-i houses -f table").splitlines() == [
        f"{pair} ||| {line}" for pair, line in zip(HOUSES.splitlines(), scored.splitlines(), strict=True)
    ]


def test_unpruned_lexicon_and_final_tension_reproduce_links(run):
    links = run("-i corpus -dovr -p table -t -100000")
    tension = run.errors.split("final tension: ")[1]
    assert [
        line.split("|||")[2].strip() for line in run(f"-i corpus -r -T {tension} -f table").splitlines()
    ] == links.splitlines()


@pytest.mark.parametrize("flags", MODELS)
def test_saved_model_reproduces_links_in_any_corpus(flags, run):
    trained = run(f"-i corpus -s --save model {flags}").splitlines()
    assert run("-i corpus -s --load model").splitlines() == trained
    lines, new = Path("corpus").read_text("utf-8").splitlines(True), "never met " * 9 + "||| at all\n"
    Path("other").write_text("".join([new, *lines[:-40:-1]]), "utf-8")
    first, *rest = run("-i other -s --load model").splitlines()
    assert rest == trained[:-40:-1] and math.isfinite(float(first.split("|||")[1]))


def test_corrupt_model_is_rejected_on_load(run):
    run("-i houses --save model")
    assert "diagonal=True, but model was trained with False" in run("-i houses --load model -d", status=2)
    with saved.open_archive("model", "word aligner") as (header, arrays):
        saved.write_archive("model", "word aligner", header, {**arrays, "0.rows": arrays["0.rows"] + 1})
    with pytest.raises(InputError, match="damaged"):
        Aligner.load("model")


def test_symmetrising_and_scoring_files(run):
    Path("forward").write_text(run("-i corpus -d"))
    Path("reverse").write_text(run("-i corpus -d -r"))
    both = run("--links forward reverse --symmetrise intersection")
    assert both == run("-i corpus -d --symmetrise intersection --gold forward")
    report = run.errors.splitlines(True)[-1]
    Path("both").write_text(both)
    assert run("--links both --gold forward") == report and "precision 100.00%" in report


def test_translate_and_plot_options(run):
    pytest.importorskip("matplotlib")
    Path("houses").write_text(HOUSES.replace("haus", "$h_$"))
    assert run("-i houses --save model --plot pair.png") == MONOTONE_LINKS
    assert Path("pair.png").read_bytes().startswith(b"\x89PNG")
    assert run("--load model --translate das").startswith("das\tthe\t0.805898\n")
    assert run("-i houses --model hmm --save model -r") == MONOTONE_LINKS
    assert run("--load model --translate Book -r").startswith("Book\tbuch\t")


def test_align_accepts_files_strings_and_token_lists(run, capsys):
    left, right = ["das haus", "das buch", "ein buch"], [["the", "house"], ["the", "book"], ["a", "book"]]
    results = [
        latentia.align(Path("houses")),
        latentia.align(left, right),
        latentia.align(zip(left, right, strict=True), progress=True),
    ]
    assert all(result.links == [[(0, 0), (1, 1)]] * 3 for result in results)
    assert "aligning" in capsys.readouterr().err
    with pytest.warns(UserWarning, match="line 1"):
        nothing = results[0].aligner.align([("", "the")])
    assert nothing.links == [[]] and np.isnan(nothing.scores).all()
    for call in (
        lambda: latentia.align(left),
        lambda: latentia.align([("a", None)]),
        lambda: latentia.align(left, right, k=1),
    ):
        with pytest.raises(InputError):
            call()


def test_cached_run_imports_neither_torch_nor_sympy(run):
    run("-i houses -dov")
    code = "from latentia.cli import main, sys; main('align -i houses -dov'.split())"
    code += "; print({'torch', 'sympy'} & {*sys.modules})"
    assert (
        subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
        == MONOTONE_LINKS + "set()\n"
    )
