"""The digit recogniser of examples/digits.py beside hmmlearn's GMMHMM, on the same features and topology.

python benchmarks/digits.py RECORDINGS
"""

import runpy
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from hmmlearn.hmm import GMMHMM

digits = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[1] / "examples" / "digits.py")))


def fit_peer(x, lengths):
    """hmmlearn's defaults, which are k-means starts and 10 steps."""
    model = GMMHMM(digits.STATES, digits.COMPONENTS, covariance_type="diag", init_params="mcw", random_state=0)
    model.startprob_, model.transmat_ = digits.START, digits.TRANSITION
    model.fit(x, lengths)
    return SimpleNamespace(
        scores=lambda x, lengths: np.array([model.score(each) for each in np.split(x, np.cumsum(lengths)[:-1])])
    )


if __name__ == "__main__":
    train, test = digits.load(sys.argv[1])
    digits.fit_word_model(*digits.join_sequences([x for _, x in train[:20]]))  # compile
    print("| recogniser | training | accuracy |\n|---|---|---|")
    for name, fit in ("latentia", digits.fit_word_model), ("hmmlearn", fit_peer):
        began = time.perf_counter()
        models = digits.train_models(train, fit)
        seconds = time.perf_counter() - began
        print(f"| {name} | {seconds:.2f} s | {digits.compute_accuracy(models, test):.2%} |", flush=True)
