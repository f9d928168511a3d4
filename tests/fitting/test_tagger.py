import gzip
import json

import numpy as np
import pytest

from latentia.cli import main
from latentia.errors import InputError
from latentia.tagging.conllu import read_treebank
from latentia.tagging.tagger import Tagger

LETTERS = list("бвгдклмнпрст")


def generate_corpus(count, seed):
    """Nouns end in -ик and verbs in -ет, with random stems. Only its place tells what "так" is."""
    rng = np.random.default_rng(seed)

    def draw_word(tag, ending):
        return ("так" if rng.random() < 0.3 else "".join(rng.choice(LETTERS, 4)) + ending), tag

    return [
        [("э", "DET")] * int(rng.integers(2)) + [draw_word("NOUN", "ик"), draw_word("VERB", "ет"), (".", "PUNCT")]
        for _ in range(count)
    ]


def format_conllu(sentences):
    blocks = (
        "# text = …\n"
        + "".join(f"{n}\t{form}\t_\t{tag}" + "\t_" * 6 + "\n" for n, (form, tag) in enumerate(sentence, 1))
        for sentence in sentences
    )
    return "\n".join(blocks) + "\n"


def test_unseen_words_use_spelling_and_ambiguous_words_use_context(tmp_path, capsys):
    (tmp_path / "train.conllu.gz").write_bytes(gzip.compress(format_conllu(generate_corpus(200, 0)).encode()))
    test = generate_corpus(50, 1)
    (tmp_path / "test.conllu").write_text(format_conllu(test), "utf-8")
    (tmp_path / "blank.conllu").write_text(
        format_conllu([[(form, "_") for form, _ in sentence] for sentence in test]), "utf-8"
    )
    (tmp_path / "plain.txt").write_text("ррррик так .\n", "utf-8")
    tagger = str(tmp_path / "tagger")
    assert main(["tag", "train", str(tmp_path / "train.conllu.gz"), "--save", tagger]) == 0

    assert main(["tag", "score", tagger, str(tmp_path / "test.conllu"), "--json"]) == 0
    score = json.loads(capsys.readouterr().out)
    assert score["accuracy"] == 1 and score["unseen"] > 50
    assert main(["tag", "run", tagger, str(tmp_path / "blank.conllu")]) == 0
    assert capsys.readouterr().out == format_conllu(test)
    assert main(["tag", "run", tagger, str(tmp_path / "plain.txt"), "--text"]) == 0
    assert [line.split("\t")[3] for line in capsys.readouterr().out.split("\n") if line] == ["NOUN", "VERB", "PUNCT"]
    assert main(["tag", "score", tagger, str(tmp_path / "blank.conllu")]) == 2
    assert "line 2" in capsys.readouterr().err


def test_empty_sentences_stay_empty():
    tagger = Tagger.train([["a", "b"]], [["X", "Y"]])
    assert tagger.tag([[], ["a", "b"], []]) == [[], ["X", "Y"], []]


def test_ranges_empty_nodes_and_a_word_that_is_a_hash(tmp_path):
    rest = "\t_" * 6
    lines = [f"1-2\tdon't\t_\t_{rest}", f"1\tdo\t_\tAUX{rest}", f"1.1\tx\t_\tX{rest}", f"2\t#\t_\tSYM{rest}"]
    path = tmp_path / "a.conllu"
    path.write_bytes("\r\n".join(lines * 2).encode("utf-8-sig"))
    assert [[word.form for word in sentence] for sentence in read_treebank(path).sentences] == [["do", "#"]] * 2
    path.write_text(lines[1] + "\n" + lines[3].replace("\t", " "))
    with pytest.raises(InputError, match=r"line 2.*tabs"):
        read_treebank(path)
