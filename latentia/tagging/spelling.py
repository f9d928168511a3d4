"""p(tag | spelling): a multinomial logistic regression on a word's affixes and character classes, in any script."""

import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
from scipy.sparse import csr_array
from scipy.special import log_softmax, softmax
from threadpoolctl import threadpool_limits

from latentia.runtime.array_types import Array, Integers

L2_PENALTY = 0.5  # the precision of the normal prior on each coefficient
_INTERCEPT = ""  # the feature that every word has


@dataclass(frozen=True, eq=False)
class SpellingModel:
    feature_indices: Mapping[str, int]
    coefficients: Array  # features × tags, in log odds

    @staticmethod
    def fit(words: Sequence[str], counts: Integers) -> SpellingModel:
        """Fit to `counts` (words × tags). Each word has total weight 1, since an unseen word is typically rare.

        scikit-learn's `LogisticRegression` is as accurate, but importing it takes longer than a small treebank's fit.
        """
        from scipy.optimize import minimize  # only for training, and before `threadpool_limits` looks for BLAS

        frequencies = Counter(feature for word in words for feature in _extract_features(word))
        features = [feature for feature, count in frequencies.items() if count > 1 or feature == _INTERCEPT]
        feature_indices = {feature: index for index, feature in enumerate(features)}
        design, targets = _build_design_matrix(words, feature_indices), counts / counts.sum(1, keepdims=True)
        scale = (L2_PENALTY + design.sum(0)[:, None] / 10) ** -0.5  # a diagonal preconditioner, by feature frequency

        def compute_loss_and_gradient(point: Array) -> tuple[float, Array]:
            coefficients = scale * point.reshape(len(features), -1)
            log_probs = log_softmax(design @ coefficients, 1)
            gradient = design.T @ (np.exp(log_probs) - targets) + L2_PENALTY * coefficients
            return L2_PENALTY * (coefficients**2).sum() / 2 - (targets * log_probs).sum(), (scale * gradient).ravel()

        start, options = np.zeros(len(features) * counts.shape[1]), {"maxiter": 40, "maxcor": 4}
        with threadpool_limits(1):  # on vectors this short, synchronising BLAS threads costs more than it saves
            result = minimize(compute_loss_and_gradient, start, jac=True, method="L-BFGS-B", options=options)
        return SpellingModel(feature_indices, scale * result.x.reshape(len(features), -1))

    def predict_proba(self, words: Sequence[str]) -> Array:
        """Return p(tag | spelling), of shape words × tags."""
        return softmax(_build_design_matrix(words, self.feature_indices) @ self.coefficients, 1)


def _extract_features(word: str) -> list[str]:
    """Return the names of the binary features of `word`. Saved taggers store them, so they must not change."""
    shape = "".join(category for category, _ in groupby(map(unicodedata.category, word)))
    lower = word.lower()
    letters = unicodedata.normalize("NFD", lower)  # decomposes accented letters and Hangul syllables
    suffixes = [f"-{letters[-n:]}" for n in range(1, min(len(letters), 6) + 1)]
    prefixes = [f"+{lower[:n]}" for n in range(1, min(len(lower), 4) + 1)]
    shapes = f"={shape}", f"^{shape[:2]}", f"#{min(len(word), 10)}", f"{shape[:2]}-{lower[-2:]}"
    return [_INTERCEPT, *shapes, *suffixes, *prefixes]


def _build_design_matrix(words: Sequence[str], feature_indices: Mapping[str, int]) -> csr_array:
    """Return the indicator matrix, of shape words × features."""
    rows = [[feature_indices[name] for name in _extract_features(word) if name in feature_indices] for word in words]
    columns, offsets = [column for row in rows for column in row], np.cumsum([0, *map(len, rows)])
    return csr_array((np.ones(len(columns)), columns, offsets), (len(words), len(feature_indices)))
