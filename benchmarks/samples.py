"""Synthetic inputs for features.py, at two sizes, written to the working directory."""

import runpy
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
from checking import SECTION
from workloads import Workload, generate_case

K, COLUMNS, TAGS = 5, list("abcdef"), 17
PROGRAMS = """
import pyro, pyro.distributions as dist, torch
from pyro.distributions.constraints import positive, simplex

def topics(document, word, K):
    theta = pyro.param("theta", torch.rand(int(document.max()) + 1, K).softmax(-1), constraint=simplex)
    phi = pyro.param("phi", torch.rand(K, int(word.max()) + 1).softmax(-1), constraint=simplex)
    with pyro.plate("tokens", len(word)):
        topic = pyro.sample("topic", dist.Categorical(theta[document.long()]))
        pyro.sample("word", dist.Categorical(phi[topic]), obs=word)

def chain(count, K):
    probs = pyro.param("start", torch.ones(K) / K, constraint=simplex)
    moves = pyro.param("moves", torch.ones(K, K) / K, constraint=simplex)
    rates = pyro.param("rates", torch.linspace(2, 9, K), constraint=positive)
    for t in pyro.markov(range(len(count))):
        z = pyro.sample(f"z_{t}", dist.Categorical(probs))
        pyro.sample(f"count_{t}", dist.Poisson(rates[z]), obs=count[t])
        probs = moves[z]
"""


@dataclass(frozen=True)
class SyntheticInputs:
    large: bool

    def choose_size(self, small, large):
        return large if self.large else small

    @property
    def rng(self):
        return np.random.default_rng(7)

    def write_points(self, rows, missing=0.0):
        """Also in points.csv."""
        x = generate_case(Workload("", K, len(COLUMNS), "full", rows, separation=7), seed=7).X.round(5)
        x[self.rng.random(x.shape) < missing] = np.nan
        return self.write_csv(
            f"{'gaps' if missing else 'points'}.csv", **dict(zip(COLUMNS, x.T, strict=True))
        ).to_numpy()

    def write_sequences(self, count, length=200):
        x = generate_case(Workload("", K, 3, "diag", 0, (length,) * count, separation=5), seed=7).X.round(5)
        self.write_csv("sequences.csv", id=np.arange(len(x)) // length, **dict(zip(COLUMNS, x.T, strict=False)))
        return x, [length] * count

    def write_counts(self, steps):
        states = np.cumsum(self.rng.random(steps) < 0.05) % 3
        return self.write_csv("counts.csv", count=self.rng.poisson(np.array([1.0, 6, 14])[states]))["count"].to_numpy()

    def write_tokens(self, count):
        """Documents of 200 words, out of 1,000."""
        rng, document = self.rng, np.arange(count) // 200
        topic = (document + (rng.random(count) < 0.3) * rng.integers(K, size=count)) % K
        word = (200 * topic + rng.zipf(1.3, count) - 1) % 1000
        return self.write_csv("tokens.csv", document=document, word=word).to_numpy().T

    def write_corpus(self, pairs):
        """In corpus.txt. Each word has one translation, which lies near it, and is sometimes left out."""
        rng, lines = self.rng, []
        for length in rng.integers(5, 35, pairs):
            words = rng.zipf(1.2, length) % 20_000
            order = np.argsort(np.arange(length) + rng.normal(0, 1, length))[: length - length // 10]
            lines.append(f"{' '.join(f's{w}' for w in words)} ||| {' '.join(f't{w}' for w in words[order])}\n")
        Path("corpus.txt").write_text("".join(lines))

    def write_treebank(self, words, name="train.conllu"):
        """Sentences of 20 words. A word's ending hints at its tag, and a tag at the next."""
        rng = np.random.default_rng(list(name.encode()))
        tags = np.cumsum(rng.choice([1, 2, 5], words)) % TAGS
        forms = [f"w{stem}{chr(97 + tag // 2)}" for stem, tag in zip(rng.zipf(1.4, words) % 5000, tags, strict=True)]
        tagged = [(form, f"T{tag}") for form, tag in zip(forms, tags, strict=True)]
        sentences = [tagged[first : first + 20] for first in range(0, words, 20)]
        lines = ([f"{n}\t{form}\t_\t{tag}" + "\t_" * 6 for n, (form, tag) in enumerate(s, 1)] for s in sentences)
        Path(name).write_text("".join("\n".join(each) + "\n\n" for each in lines))
        return sentences

    def write_notes(self, steps):
        Path("notes.tex").write_text("".join(SECTION.replace("@", f"{{{n}}}") for n in range(2, steps // 10 + 2)))

    @cached_property
    def programs(self):
        Path("own.py").write_text(PROGRAMS)
        return runpy.run_path("own.py")

    def write_csv(self, name, **columns):
        import pyarrow.csv

        pyarrow.csv.write_csv(pyarrow.table(columns), name)
        return pd.DataFrame(columns)
