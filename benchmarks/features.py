"""Time every feature, as a command and in Python, on a small and a large input, beside a peer. It prints one table.

    python benchmarks/features.py [NAME...]

A command is timed as a whole process, which also reads its input from a file. Python and the peer are timed in this
process, warm, with the data in memory. Everything has its default settings, unless the command shows others.
"""

import logging
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable
from compileall import compile_dir
from contextlib import chdir
from functools import cache, partial
from io import BytesIO
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from alignment import FAST_ALIGN
from environments import get_peer_python
from hmmlearn.hmm import GaussianHMM, PoissonHMM
from nltk.tag import HiddenMarkovModelTagger
from reporting import print_header, print_row, time_call
from samples import COLUMNS, K, SyntheticInputs
from scipy.stats import poisson
from sklearn.mixture import BayesianGaussianMixture, GaussianMixture
from sympy.core.cache import clear_cache

import latentia
from latentia.alignment.formats.corpora import read_corpus
from latentia.formats.tables import read_table
from latentia.formats.tables.parquet import Parquet
from latentia.reports.check_page import render_page
from latentia.reports.plots import plot_fit
from latentia.tagging.conllu import read_treebank
from latentia.tagging.tagger import Tagger
from latentia.verifier import root_finding

FEATURES = {}
CACHED_FUNCTION_TYPE = type(cache(print))


class Task(NamedTuple):
    size: object
    command: str | None
    python: Callable | None
    peer: Callable | None = None
    peer_is_process: bool = False  # the peer is a process too, and so stands against the command
    share: float = 1.0  # of the peer's time that stands for this task


def register_feature(title, unit="", peer=""):
    """The function prepares a task from a `SyntheticInputs`."""
    return lambda prepare: FEATURES.setdefault(prepare.__name__.removeprefix("prepare_"), (title, unit, peer, prepare))


def make_process(*words):
    return partial(subprocess.run, words, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, check=True)


def make_python_process(*words):
    return make_process(sys.executable, *words)


@register_feature("start-up")
def prepare_start(sample):
    return None if sample.large else Task("", "--help", make_python_process("-c", "import latentia"))


@register_feature("start-up and a first fit", "rows", "scikit-learn")
def prepare_first_fit(sample):
    if sample.large:
        return None
    x = sample.write_points(300)
    peer = f"import pandas, sklearn.mixture as m; m.GaussianMixture({K}).fit(pandas.read_csv('points.csv'))"
    return Task(len(x), f"fit gmm points.csv -k {K}", None, make_python_process("-c", peer), peer_is_process=True)


@register_feature("read CSV", "rows", "pandas")
def prepare_csv(sample):
    def read():
        return list(map(read_table("points.csv").parse_numbers, COLUMNS))

    x = sample.write_points(sample.choose_size(2000, 1_000_000))
    return Task(len(x), "fit gmm points.csv -k 1", read, partial(pd.read_csv, "points.csv"))


@register_feature("read Parquet", "rows", "pandas")
def prepare_parquet(sample):
    def read():
        return Parquet.open("points.parquet").read_numbers(COLUMNS, slice(0, len(x)))

    x = sample.write_points(sample.choose_size(2000, 1_000_000))
    pd.DataFrame(x, columns=COLUMNS).to_parquet("points.parquet")
    return Task(len(x), "fit gmm points.parquet -k 1", read, partial(pd.read_parquet, "points.parquet"))


@register_feature("read a corpus", "pairs")
def prepare_corpus(sample):
    sample.write_corpus(pairs := sample.choose_size(1000, 50_000))
    return Task(pairs, "align -i corpus.txt -I 1", partial(read_corpus, "corpus.txt"))


@register_feature("read CoNLL-U", "words")
def prepare_conllu(sample):
    sample.write_treebank(words := sample.choose_size(2000, 200_000))
    return Task(words, None, partial(read_treebank, "train.conllu"))


def make_mixture_task(sample, rows, flags="", peer=None, missing=0.0, **options):
    x = sample.write_points(sample.choose_size(*rows), missing)
    command = f"fit gmm {'gaps' if missing else 'points'}.csv -k {K} {flags}".strip()
    return Task(len(x), command, partial(latentia.fit, "gmm", x, K, **options), peer and partial(peer.fit, x))


@register_feature("initialise", "rows", "scikit-learn")
def prepare_initialise(sample):
    peer = GaussianMixture(K, max_iter=0, random_state=0)
    return make_mixture_task(sample, (2000, 300_000), "--max-iter 0", peer, max_iter=0)


@register_feature("fit a mixture", "rows", "scikit-learn")
def prepare_gmm(sample):
    return make_mixture_task(sample, (2000, 300_000), peer=GaussianMixture(K, random_state=0))


@register_feature("with a tenth missing", "rows")
def prepare_missing(sample):
    return make_mixture_task(sample, (2000, 300_000), missing=0.1)


@register_feature("fit an HMM", "steps", "hmmlearn")
def prepare_hmm(sample):
    x, lengths = sample.write_sequences(sample.choose_size(10, 1000))
    command = f"fit hmm sequences.csv -k {K} --sequence id --covariance diag"
    ours = partial(latentia.fit, "hmm", x, lengths, K, "gaussian", "diag")
    return Task(len(x), command, ours, lambda: GaussianHMM(K, implementation="scaling", random_state=0).fit(x, lengths))


@register_feature("MAP", "rows")
def prepare_posterior_mode(sample):
    return make_mixture_task(sample, (2000, 300_000), "--method map", method="map")


@register_feature("variational Bayes", "rows", "scikit-learn")
def prepare_vb(sample):
    peer = BayesianGaussianMixture(n_components=K, random_state=0)
    return make_mixture_task(sample, (2000, 50_000), "--method vb", peer, method="vb")


@register_feature("Gibbs, 2,600 draws", "rows")
def prepare_gibbs(sample):
    return make_mixture_task(sample, (1000, 10_000), "--method gibbs", method="gibbs")


@register_feature("NUTS, 200 draws", "rows")
def prepare_nuts(sample):
    x, schedule = sample.write_counts(sample.choose_size(2000, 20_000)), {"chains": 1, "warmup": 100, "draws": 100}
    flags = " ".join(f"--{name} {value}" for name, value in schedule.items())
    ours = partial(latentia.fit, "mixture", x, 3, "poisson", method="nuts", **schedule)
    return Task(len(x), f"fit mixture counts.csv -k 3 --family poisson --method nuts {flags}", ours)


@register_feature("standard errors", "rows")
def prepare_errors(sample):
    task = make_mixture_task(sample, (2000, 100_000), "--errors")
    return task._replace(python=task.python().standard_errors)


@register_feature("a further batch, by `partial_fit`", "rows")
def prepare_batch(sample):
    x = sample.write_points(sample.choose_size(2000, 300_000))
    return Task(len(x), None, partial(latentia.partial_fit, latentia.fit("gmm", x[:2000], K), x))


@register_feature("`assert_step`", "rows")
def prepare_assert_step(sample):
    def step(params, x, *_):
        r = params["weights"] * poisson.pmf(x[:, None], params["rates"])
        r /= r.sum(1, keepdims=True)
        return {"weights": r.mean(0), "rates": x @ r / r.sum(0)}

    x = sample.write_counts(sample.choose_size(200, 20_000))
    return Task(len(x), None, partial(latentia.assert_step, "mixture", step, x, 3, "poisson"))


@register_feature("a program with a plate (PLSA)", "words")
def prepare_plate(sample):
    document, word = sample.write_tokens(sample.choose_size(2000, 200_000))
    ours = partial(latentia.fit, sample.programs["topics"], document, word, K, max_iter=100)
    return Task(len(word), f"fit own.py:topics tokens.csv -k {K} --max-iter 100", ours)


@register_feature("a program with a loop (HMM)", "steps", "hmmlearn")
def prepare_loop(sample):
    x = sample.write_counts(sample.choose_size(200, 3000))
    ours = partial(latentia.fit, sample.programs["chain"], x, 3)
    peer = partial(PoissonHMM(3, implementation="scaling", random_state=0).fit, x[:, None])
    return Task(len(x), "fit own.py:chain counts.csv -k 3", ours, peer)


@register_feature("predict", "rows", "scikit-learn")
def prepare_predict(sample):
    x = sample.write_points(sample.choose_size(2000, 300_000))
    fit, peer = latentia.fit("gmm", x[:2000], K), GaussianMixture(K, random_state=0).fit(x[:2000])
    fit.save("saved")
    return Task(len(x), "predict saved points.csv", partial(fit.posterior, x), partial(peer.predict_proba, x))


@register_feature("plot a fit", "rows")
def prepare_plot(sample):
    def draw():
        plot_fit(fit.to_dict() | {"columns": COLUMNS}, fit.history, x, None, fit).savefig(BytesIO(), dpi=130)

    x = sample.write_points(sample.choose_size(2000, 300_000))
    fit = latentia.fit("gmm", x, K)
    return Task(len(x), f"fit gmm points.csv -k {K} --plot fit.png", draw)


def split_fields(sentences):
    return ([[token[field] for token in sentence] for sentence in sentences] for field in (0, 1))


@register_feature("train a tagger", "words", "NLTK's HMM")
def prepare_train(sample):
    sentences = sample.write_treebank(words := sample.choose_size(2000, 200_000))
    ours, peer = partial(Tagger.train, *split_fields(sentences)), partial(HiddenMarkovModelTagger.train, sentences)
    return Task(words, "tag train train.conllu --save tagger", ours, peer)


@register_feature("tag", "words", "NLTK's HMM")
def prepare_tag(sample):
    sentences = sample.write_treebank(20_000)
    text, _ = split_fields(sample.write_treebank(words := sample.choose_size(2000, 50_000), "text.conllu"))
    tagger, peer = Tagger.train(*split_fields(sentences)), HiddenMarkovModelTagger.train(sentences)
    tagger.save("tagger")
    return Task(words, "tag run tagger text.conllu", partial(tagger.tag, text), partial(peer.tag_sents, text))


@register_feature("align", "pairs", "fast_align")
def prepare_align(sample):
    sample.write_corpus(pairs := sample.choose_size(1000, 15_000))
    ours = partial(latentia.align, "corpus.txt", diagonal=True, learn_tension=True, variational=True)
    peer_python = get_peer_python("systran-align")
    peer = peer_python and make_process(peer_python, "-c", FAST_ALIGN, "corpus.txt", "-d -o -v")
    return Task(pairs, "align -i corpus.txt -d -o -v", ours, peer, peer_is_process=True, share=0.5)


@register_feature("align by HMMs", "pairs", "eflomal")
def prepare_align_hmm(sample):
    sample.write_corpus(pairs := sample.choose_size(1000, 15_000))
    peer = make_process(
        Path(sys.executable).with_name("eflomal-align"), "--overwrite", "-i", "corpus.txt", "-f", "links"
    )
    ours = partial(latentia.align, "corpus.txt", model="hmm")
    return Task(pairs, "align -i corpus.txt --model hmm", ours, None if sample.large else peer, peer_is_process=True)


@register_feature("plot an alignment", "words")
def prepare_plot_links(sample):
    sample.write_corpus(1000)
    aligner, words = latentia.align("corpus.txt").aligner, sample.choose_size(10, 60)
    left, right = (" ".join(f"{side}{n + 1}" for n in range(words)) for side in "st")
    aligner.save("aligner")
    Path("pair.txt").write_text(f"{left} ||| {right}\n")
    command = "align -i pair.txt --load aligner --plot links.png"
    return Task(words, command, lambda: aligner.plot(left, right).savefig(BytesIO(), dpi=130))


def wrap_uncached(function, *args):
    """Return a call of `function` that first clears SymPy's and the verifier's caches of the last call."""

    def call_uncached():
        clear_cache()
        for name, module in list(sys.modules.items()):
            if name.startswith(("latentia.algebra", "latentia.verifier")):
                for value in vars(module).values():
                    if isinstance(value, CACHED_FUNCTION_TYPE):
                        value.cache_clear()
        root_finding._RESULTS.clear()
        return function(*args)

    return call_uncached


@register_feature("derive")
def prepare_derive(sample):
    model = sample.choose_size("three_coins", "ibm2")
    return Task(model, f"derive {model}", wrap_uncached(latentia.derive, model))


@register_feature("a derivation as HTML")
def prepare_derivation_page(sample):
    model = sample.choose_size("three_coins", "ibm2")
    return Task(model, f"derive {model} --format html", partial(latentia.derive(model).format, "html"))


@register_feature("verify")
def prepare_verify(sample):
    model = sample.choose_size("three_coins", "ibm2")
    return Task(model, f"verify {model}", wrap_uncached(latentia.verify, model))


@register_feature("check", "steps")
def prepare_check(sample):
    sample.write_notes(steps := sample.choose_size(10, 200))
    return Task(steps, "check notes.tex", wrap_uncached(latentia.check, "notes.tex"))


@register_feature("a check report as HTML", "steps")
def prepare_check_page(sample):
    sample.write_notes(steps := sample.choose_size(10, 200))
    return Task(steps, "check notes.tex --html notes.html", partial(render_page, [latentia.check("notes.tex")]))


def measure_task(task):
    """The seconds of the command, of Python and of the peer, and the gain. A run that compiles is left out."""
    ours = in_python = theirs = None
    if task.command:
        command = make_python_process("-m", "latentia", *task.command.split())
        ours, done = time_call(command, budget=0.5)
        if b"later runs" in done.stderr:
            ours, _ = time_call(command, budget=0.5)
    if task.python:
        in_python, _ = time_call(task.python, min_repeats=2, budget=0.3)
    if task.peer:
        theirs = task.share * time_call(task.peer, budget=0.3)[0]
    return ours, in_python, theirs, theirs and theirs / (ours if task.peer_is_process else in_python)


def format_figures(values, unit=""):
    """To two digits, for the small input and the large."""
    shown = ("–" if value is None else f"{float(f'{value:.2g}'):g}{unit}" for value in values)
    return " / ".join(shown) if any(values) else ""


def main(names):
    print_header(
        "feature", "small / large", "`latentia …`", "command, s", "Python, s", "peer", "peer, s", "times faster"
    )
    for title, unit, peer, prepare in map(FEATURES.__getitem__, names or FEATURES):
        tasks, times = [], []
        for sample in SyntheticInputs(large=False), SyntheticInputs(large=True):
            with tempfile.TemporaryDirectory() as directory, chdir(directory):
                if task := prepare(sample):
                    tasks.append(task)
                    times.append(measure_task(task))
        sizes = " / ".join(f"{task.size:,}" if unit else task.size for task in tasks)
        command, in_python, theirs, gain = zip(*times, strict=True)
        cells = f"{sizes} {unit}".strip(), f"`{tasks[-1].command}`" if tasks[-1].command else ""
        peer += ", as a process" * tasks[0].peer_is_process
        print_row(
            title,
            *cells,
            format_figures(command),
            format_figures(in_python),
            peer,
            format_figures(theirs),
            format_figures(gain, "×"),
        )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    compile_dir(Path(latentia.__file__).parent, quiet=1)  # as an installation would
    main(sys.argv[1:])
