"""`latentia align`: fast_align's command, and the HMM model, symmetrising, scoring and saved models."""

import math
import sys
import warnings
from argparse import SUPPRESS, ArgumentParser, Namespace
from collections.abc import Iterable, Iterator
from dataclasses import fields, replace
from itertools import batched
from typing import Any

from latentia.alignment.corpus import Corpus
from latentia.alignment.formats import lexicons
from latentia.alignment.formats.links import format_links, read_gold
from latentia.alignment.inputs import load_corpus, load_links
from latentia.alignment.links import SYMMETRISATION_METHODS, Links, compute_accuracy
from latentia.alignment.settings import FLAGS, MODELS, AlignerSettings
from latentia.api.aligning import Aligner, Alignment, align, symmetrise
from latentia.cli.plotting import list_plot_outputs, save_plot
from latentia.cli.streams import write_data
from latentia.errors import InputError
from latentia.formats import saved
from latentia.runtime.cluster import open_client
from latentia.runtime.files import check_outputs


def configure(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("-i", "--input", nargs="+", metavar="FILE", help="`left ||| right` on each line, or two files; .gz and - work")

    add = parser.add_argument_group("the model", argument_default=SUPPRESS).add_argument
    add("--model", choices=MODELS, help="hmm is the most accurate (default: ibm1, or ibm2 with -d)")
    add("-d", "--favor_diagonal", dest="diagonal", action="store_true", help="favour links near the diagonal")
    add("-o", "--optimize_tension", dest="learn_tension", action="store_true", help="optimise the diagonal tension")
    add("-v", "--variational_bayes", dest="variational", action="store_true", help="a Dirichlet prior on translations")
    add("-r", "--reverse", action="store_true", help="generate the left side from the right")
    add("-I", "--iterations", type=int, metavar="N", help="passes, of which the last only decodes (5; hmm: 9)")
    add("-N", "--no_null_word", dest="null", action="store_false", help="link every generated word")
    add("-q", "--p0", dest="p_null", type=float, metavar="P", help="the probability of NULL (0.08; hmm: 0.2)")
    add("-a", "--alpha", type=float, help="the concentration of the Dirichlet prior (0.01)")
    add("-T", "--diagonal_tension", dest="tension", type=float, help="the initial tension (4); implies -d")
    add("--no-agreement", dest="agreement", action="store_false", help="hmm: plain EM, in one direction")
    add("--threshold", type=float, metavar="P", help="hmm: the minimum probability of a link (0.4)")
    add(
        "--symmetrise",
        "--symmetrize",
        choices=SYMMETRISATION_METHODS,
        metavar="HOW",
        help=f"both directions: {', '.join(SYMMETRISATION_METHODS)}",
    )
    add("--max-length", type=int, metavar="N", help="a pair with more words on a side gets no links (1000)")

    add = parser.add_argument_group("instead of training").add_mutually_exclusive_group().add_argument
    add("--load", metavar="MODEL", help="align with a saved model")
    add("-f", "--force_align", metavar="TABLE", help="align with a table from -p, and print as fast_align -f does")
    add("--links", nargs="+", metavar="FILE", help="links to score with --gold, or two directions' to --symmetrise")

    add = parser.add_argument_group("results").add_argument
    add("-s", dest="scores", action="store_true", help="end each line with ' ||| score'")
    add("--save", metavar="MODEL", help="save the whole model")
    add("-p", "--conditional_probabilities", dest="table", metavar="TABLE", help="write the translation table")
    add("-t", "--beam_threshold", dest="beam", type=float, default=-4.0, help="-p keeps p >= max^-BEAM of a row (-4)")
    add("-m", "--mean_srclen_multiplier", dest="ratio", type=float, default=1.0, help="for the scores of -f: m / n (1)")
    add("--gold", metavar="FILE", help="report the error rate of the first pairs against these links")
    add("--translate", nargs="+", metavar="WORD", help="print these words' best translations instead of links")
    add("--plot", metavar="IMAGE", help="draw one pair's posterior")
    add("--line", type=int, default=1, help="the pair to draw (1)")
    parser.add_argument("--scheduler", metavar="ADDRESS", help="run the E-steps on this Dask cluster")
    parser.add_argument("-b", "--thread_buffer_size", help=SUPPRESS)  # fast_align's; it changes no result


def run(options: Namespace) -> int:
    settings = {
        option.name: getattr(options, option.name) for option in fields(AlignerSettings) if option.name in options
    }
    inputs = [*(options.input or ()), *(options.links or ()), options.load, options.force_align, options.gold]
    outputs = [(options.save, saved.get_file_kind("word aligner")), (options.table, lexicons.FILE_KIND)]
    check_outputs([*outputs, *list_plot_outputs(options.plot)], inputs)
    if inputs.count("-") > 1:
        raise InputError("only one file can be standard input")
    gold = read_gold(options.gold) if options.gold else None
    with warnings.catch_warnings():
        warnings.simplefilter("always", UserWarning)
        warnings.showwarning = lambda message, *_, **__: print(f"latentia: warning: {message}", file=sys.stderr)
        links = _process_links(options, settings) if options.links else _align_corpus(options, settings, gold)
    if gold and links is not None:
        error_rate, precision, recall = compute_accuracy(links, *gold)
        summary = f"error rate {error_rate:.2%}, precision {precision:.2%}, recall {recall:.2%} on {len(gold[0])} pairs"
        print(summary, file=sys.stdout if len(options.links or ()) == 1 else sys.stderr)
    return 0


def _process_links(options: Namespace, settings: dict[str, Any]) -> Links:
    """Handle `--links`: symmetrise two files, or load one to be scored."""
    if settings.keys() - {"symmetrise"} or any(
        getattr(options, name) for name in ("input", "scores", "save", "table", "translate", "plot")
    ):
        raise InputError("--links can be combined only with --symmetrise and --gold")
    if len(options.links) == 2 and settings:
        links = symmetrise(options.links[0], options.links[1], settings["symmetrise"])
        _write_lines(format_links(links))
        return links
    if len(options.links) == 1 and options.gold and not settings:
        return load_links(options.links[0])
    raise InputError("--links takes one file and --gold, or two files and --symmetrise")


def _align_corpus(options: Namespace, settings: dict[str, Any], gold: tuple[Links, Links] | None) -> Links | None:
    if not options.ratio > 0 or math.isnan(options.beam):
        raise InputError(f"-m must be above 0, and -t a number, but they are {options.ratio} and {options.beam}")
    if not options.load:
        AlignerSettings(**settings)  # validate before a large corpus is read
    aligner, corpus = _load_aligner(options, settings), _read_corpus(options)
    result = None
    if corpus is not None:
        if options.plot and not 1 <= options.line <= len(corpus):
            raise InputError(f"--line must be from 1 to {len(corpus)}, not {options.line}")
        if gold:
            _check_gold(gold[1], corpus, options.gold)
        result = aligner.align(corpus) if aligner else _train_aligner(corpus, settings, options.scheduler)
        aligner = result.aligner
    assert aligner is not None
    if options.save:
        aligner.save(options.save)
    if options.table:
        lexicons.write_lexicon(options.table, aligner.lexicon(), options.beam)
    for word in options.translate or ():
        _write_lines(f"{word}\t{other}\t{p:.6g}\n" for other, p in aligner.translations(word))
    if result is None or corpus is None:
        return None
    if not options.translate:
        echoed = corpus if options.force_align else None
        has_scores = options.scores or options.force_align
        _write_lines(_format_scored_links(result, echoed) if has_scores else format_links(result.links))
    if options.plot:
        save_plot(aligner.plot(*(side.get_sentence(options.line - 1) for side in corpus.sides)), options.plot)
    return result.links


def _load_aligner(options: Namespace, settings: dict[str, Any]) -> Aligner | None:
    """Return the aligner of `--load` or `-f`, or None if one is to be trained."""
    if options.force_align:
        if settings.get("learn_tension"):
            warnings.warn("-f ignores -o: pass the trained tension as -T, or use --save and --load", stacklevel=1)
        return Aligner.from_table(options.force_align, options.ratio, **settings)
    if not options.load:
        return None
    aligner = Aligner.load(options.load)
    overridable = {"threshold", "max_length", *["reverse"] * aligner.settings.uses_agreement}
    for name in sorted(settings.keys() - overridable):
        if settings[name] != getattr(aligner.settings, name):
            raise InputError(
                f"{FLAGS.get(name, '--model')} sets {name}={settings[name]!r}, but {options.load} was trained with "
                f"{getattr(aligner.settings, name)!r}. Omit the option."
            )
    return replace(aligner, settings=replace(aligner.settings, **settings))


def _read_corpus(options: Namespace) -> Corpus | None:
    files = options.input or ["-"] * bool(options.force_align)  # as in fast_align
    if not files and options.load and (options.translate or options.table) and not (options.plot or options.gold):
        return None
    if len(files) not in (1, 2):
        raise InputError(f"-i takes one corpus file, or its two sides as two files, but got {len(files)} files")
    return load_corpus(*files)


def _check_gold(gold: Links, corpus: Corpus, path: str) -> None:
    if len(gold) > len(corpus):
        raise InputError(f"{path} has links for {len(gold)} pairs, but the corpus has only {len(corpus)}")
    for line, (links, n, m) in enumerate(zip(gold, corpus.source.lengths, corpus.target.lengths, strict=False), 1):
        for i, j in links:
            if i >= n or j >= m:
                raise InputError(
                    f"{path}, line {line}: {i}-{j} is outside a pair of {n} and {m} words. "
                    "Positions count from 0, the left side's first."
                )


def _train_aligner(corpus: Corpus, settings: dict[str, Any], scheduler: str | None) -> Alignment:
    with open_client(scheduler) as client:
        result = align(corpus, progress=sys.stderr.isatty(), client=client, **settings)
    models = result.aligner.models
    for model in models if isinstance(models, list) else ():  # fast_align's messages, which scripts parse
        print(f"expected target length = source length * {model.length_ratio:.6g}", file=sys.stderr)
        if "tension" in model.params:
            print(f"final tension: {model.params['tension']:.10g}", file=sys.stderr)
    return result


def _format_scored_links(result: Alignment, echoed: Corpus | None) -> Iterator[str]:
    lines = (line for text in format_links(result.links) for line in text.splitlines())
    for index, (links, score) in enumerate(zip(lines, result.scores.tolist(), strict=True)):
        if echoed is not None:
            links = " ||| ".join([*(" ".join(side.get_sentence(index)) for side in echoed.sides), links]).rstrip(" ")
        yield "\n" if math.isnan(score) else f"{links} ||| {score:.6g}\n"


def _write_lines(texts: Iterable[str]) -> None:
    """Write `texts` in batches, with each word in its original bytes."""
    for batch in batched(texts, 256, strict=False):
        write_data("".join(batch))
