"""Recognise spoken digits with one left-to-right GMM-HMM for each digit.

    pip install python_speech_features
    python examples/digits.py RECORDINGS

RECORDINGS is the Free Spoken Digit Dataset (github.com/Jakobovski/free-spoken-digit-dataset), as a directory or a tar
file of DIGIT_SPEAKER_TAKE.wav. Takes 0 to 4 are its test set.
"""

import io
import sys
import tarfile
import time
from pathlib import Path

import numpy as np
from python_speech_features import delta, mfcc
from scipy.io import wavfile

import latentia

STATES, COMPONENTS = 5, 4
# A word starts in its first state, and each state lasts a while or leads to the next. EM keeps the zeros.
START = np.eye(STATES)[0]
TRANSITION = np.eye(STATES) * 0.8 + np.eye(STATES, k=1) * 0.2
TRANSITION[-1, -1] = 1


def read_recordings(path):
    if Path(path).is_dir():
        return {file.stem: file.read_bytes() for file in Path(path).rglob("*.wav")}
    with tarfile.open(path) as archive:
        return {
            Path(member.name).stem: archive.extractfile(member).read()
            for member in archive
            if member.name.endswith(".wav")
        }


def extract_features(wav):
    """A row for every 10 ms: 13 cepstral coefficients, with their first and second differences."""
    rate, signal = wavfile.read(io.BytesIO(wav))
    cepstra = mfcc(signal, rate)
    deltas = delta(cepstra, 2)
    return np.hstack([cepstra, deltas, delta(deltas, 2)])


def load(path):
    """The training and the test recordings, each as (digit, features)."""
    train, test = [], []
    for name, wav in sorted(read_recordings(path).items()):
        digit, _, take = name.split("_")
        (test if int(take) < 5 else train).append((int(digit), extract_features(wav)))
    return train, test


def join_sequences(sequences):
    return np.vstack(sequences), [len(sequence) for sequence in sequences]


def fit_word_model(x, lengths):
    return latentia.fit(
        "hmm",
        x,
        lengths,
        STATES,
        kwargs={"family": "gaussian", "covariance": "diagonal", "M": COMPONENTS},
        init={"start": START, "transition": TRANSITION},
        n_init=1,  # each recording cut into equal parts
        tol=1e-2,  # recognition gains nothing from the last digits of the likelihood
        ridge=1e-3,  # as is usual in speech: a component may otherwise shrink onto a few frames
    )


def train_models(train, fit=fit_word_model):
    return [fit(*join_sequences([x for label, x in train if label == digit])) for digit in range(10)]


def compute_accuracy(models, test):
    digits, sequences = zip(*test, strict=True)
    scores = [model.scores(*join_sequences(sequences)) for model in models]
    return np.mean(np.argmax(scores, 0) == digits)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    train, test = load(sys.argv[1])
    began = time.perf_counter()
    models = train_models(train)
    print(f"trained on {len(train)} recordings in {time.perf_counter() - began:.1f} s")
    print(f"{compute_accuracy(models, test):.1%} of {len(test)} test recordings are recognised")
