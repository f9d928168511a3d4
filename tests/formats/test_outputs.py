from pathlib import Path

import pytest

from latentia.alignment.formats import lexicons
from latentia.cli import main
from latentia.errors import InputError
from latentia.runtime.files import HTML, write_atomically
from latentia.tagging.conllu import read_treebank
from latentia.tagging.tagger import Tagger

SENTENCE = "1\tdogs\t_\tNOUN\t{}\t_\t_\t_\t_\t_\n2\t!\t_\tPUNCT\t{}\t_\t_\t_\t_\t_\n\n"
COMMANDS = [
    "fit gmm table.csv -k 1 --save model",
    "fit gmm table.csv -k 1 --checkpoint journal",
    "fit gmm table.csv -k 1 --plot plot.pdf",
    "fit gmm table.csv -k 1 --plot plot.svg",
    "tag train tagged.conllu --save model",
    "align -i corpus --save model",
    "align -i corpus -p lexicon",
    "align -i corpus --plot plot.png",
]


@pytest.fixture(autouse=True)
def write_inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("table.csv").write_text("x\n1.5\n2.5\n4\n")
    Path("tagged.conllu").write_text(SENTENCE.format("NNS", "_") + SENTENCE.format("_", "_"))
    Path("corpus").write_bytes(b"caf\xe9 noir ||| black coffee\ncaf\xe9 ||| coffee\n")


@pytest.mark.parametrize("command", COMMANDS)
def test_output_replaces_only_a_file_of_the_same_format(command, capsys):
    output = Path(command.split()[-1])
    assert main(command.split()) == main(command.split()) == 0
    for content in b"x", b"%PDF-1.5 a paper", b"1\t2\t-3.5\n":
        output.write_bytes(content)
        assert main(command.split()) == 2 and "would overwrite" in capsys.readouterr().err
        assert output.read_bytes() == content


def test_save_does_not_replace_another_kind_of_model():
    assert main(["align", "-i", "corpus", "--save", "model"]) == 0
    with pytest.raises(InputError, match="not a saved tagger"):
        Tagger.train([["a", "b"]], [["X", "Y"]]).save("model")


def test_a_failed_write_changes_nothing():
    Path("page").write_text("<html>old")
    before = set(Path().iterdir())
    with pytest.raises(ZeroDivisionError), write_atomically("page", HTML) as file:
        file.write(b"<html>new")
        raise ZeroDivisionError
    assert Path("page").read_text() == "<html>old" and set(Path().iterdir()) == before


def test_a_corpus_keeps_its_bytes():
    assert (
        main(["align", "-i", "corpus", "--save", "model"]) == main(["align", "--load", "model", "-p", "lexicon"]) == 0
    )
    assert b"caf\xe9\tcoffee\t" in Path("lexicon").read_bytes()
    assert "caf\udce9" in lexicons.read_lexicon("lexicon").source


def test_an_unspecified_xpos_is_a_tag(capsys):
    assert main(["tag", "train", "tagged.conllu", "--column", "xpos", "--save", "model"]) == 0
    assert "no XPOS tags: 1, from line 4" in capsys.readouterr().err
    assert Tagger.load("model").tag([["dogs", "!"]]) == [["NNS", "_"]]


def test_conllu_must_be_utf8():
    Path("tagged.conllu").write_bytes(SENTENCE.replace("!", "é").encode("cp1252"))
    with pytest.raises(InputError, match=r"line 2: byte 0xe9.*UTF-8"):
        read_treebank("tagged.conllu")
