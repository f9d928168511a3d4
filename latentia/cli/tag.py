"""`latentia tag`: train, run or score a part-of-speech tagger."""

import json
import sys
from argparse import ArgumentParser, Namespace

from latentia.cli.streams import write_data
from latentia.formats import saved
from latentia.runtime.files import check_outputs
from latentia.tagging.conllu import TAG_FIELDS, Treebank, read_annotated_treebank, read_sentences, read_treebank
from latentia.tagging.tagger import Tagger
from latentia.tagging.treebanks import compute_accuracy, tag_treebank, train_tagger


def configure(parser: ArgumentParser) -> None:
    actions = parser.add_subparsers(required=True, metavar="ACTION")
    train = actions.add_parser("train", help="learn from tagged CoNLL-U files")
    train.add_argument("files", nargs="+", metavar="CONLLU")
    train.add_argument("--save", "-o", required=True, metavar="TAGGER", help="where to write the tagger")
    train.set_defaults(action=_train_tagger)
    tag = actions.add_parser("run", help="print a CoNLL-U file with its tags filled in")
    score = actions.add_parser("score", help="compare the tagger with a file's gold tags")
    for action, function in (tag, _run_tagger), (score, _score_tagger):
        action.add_argument("tagger", metavar="TAGGER")
        action.add_argument("file", metavar="CONLLU", help="may be gzipped; - is standard input")
        action.set_defaults(action=function)
    tag.add_argument("--text", action="store_true", help="the file has one space-separated sentence per line")
    score.add_argument("--json", action="store_true")
    train.add_argument("--column", choices=TAG_FIELDS, default="upos", help="which tags to learn (default: upos)")


def run(options: Namespace) -> int:
    options.action(options)
    return 0


def _train_tagger(options: Namespace) -> None:
    check_outputs([(options.save, saved.get_file_kind("tagger"))], options.files)
    sentences = [sentence for path in options.files for sentence in _read_annotated(path, options.column).sentences]
    tagger = train_tagger(sentences, options.column)
    tagger.save(options.save)
    print(f"{sum(map(len, sentences))} words in {len(sentences)} sentences, {len(tagger.tags)} tags", file=sys.stderr)


def _run_tagger(options: Namespace) -> None:
    tagger = Tagger.load(options.tagger)
    treebank = (read_sentences if options.text else read_treebank)(options.file, tagger.column)
    write_data(treebank.format_with_tags(tag_treebank(tagger, treebank)))


def _score_tagger(options: Namespace) -> None:
    tagger = Tagger.load(options.tagger)
    score = compute_accuracy(tagger, _read_annotated(options.file, tagger.column))
    if options.json:
        print(json.dumps(score._asdict()))
        return
    print(f"{tagger.column.upper()} accuracy {score.accuracy:.2%} on {score.words} words")
    if score.unseen:
        print(f"of which {score.unseen} unseen: {score.unseen_accuracy:.2%}")


def _read_annotated(path: str, column: str) -> Treebank:
    treebank = read_annotated_treebank(path, column)
    if lines := treebank.skipped_lines:
        message = f"skipped sentences with no XPOS tags: {len(lines)}, from line {lines[0]}"
        print(f"latentia: {path}: {message}", file=sys.stderr)
    return treebank
