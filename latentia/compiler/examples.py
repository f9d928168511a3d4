"""Arguments for the built-in models that are small enough to enumerate. `derive` and `verify` trace them."""

from typing import Any

import numpy as np

from latentia.compiler.priors import PRIOR_FORMS
from latentia.compiler.variants import ModelVariant

SENTENCE_PAIRS = {
    "source": np.array([[0, 1, 2, 0], [0, 3, 1, 3], [0, 2, 0, 0], [0, 4, 3, 1], [0, 2, 4, 0]]),
    "target": np.array([[0, 1, 0, 0], [2, 0, 2, 3], [1, 3, 0, 0], [3, 2, 0, 1], [1, 1, 2, 0]]),
    "source_lengths": np.array([3, 4, 2, 4, 3]),
    "target_lengths": np.array([2, 4, 2, 4, 3]),
}


def select_example_variant(
    is_chain: bool,
    default_family: str,
    family: str | None = None,
    covariance: str | None = None,
    M: int | None = None,
    stop: bool = False,
) -> ModelVariant:
    """Return the variant for options given without data. `covariance="scalar"` selects univariate observations."""
    family = family or ("gaussian" if covariance or M else default_family)
    is_multivariate = family in ("bernoulli", "multinomial") or (family == "gaussian" and covariance != "scalar")
    covariance = covariance if is_multivariate and covariance else "full"
    return ModelVariant(is_chain, family, covariance, is_multivariate, bool(M), stop)


def build_variant_example(variant: ModelVariant) -> dict[str, Any]:
    """Return arguments for `variant.program`, with `x` of shape (7,) or (7, 2)."""
    rng, shape = np.random.default_rng(0), (7, 2) if variant.is_multivariate else (7,)
    symbol_count = {"bernoulli": 2, "categorical": 3}.get(variant.family, 5)
    counts = rng.permutation(np.arange(np.prod(shape)) % symbol_count).reshape(shape)
    x = {"gaussian": rng.normal(size=shape), "categorical": counts}.get(variant.family, counts * 1.0)
    arguments: dict[str, Any] = {"x": x, "K": 3, "family": variant.family, "covariance": variant.covariance}
    if variant.family == "binomial":
        arguments["trials"] = x + rng.integers(1, 4, shape)
    if variant.is_chain:
        M = 2 if variant.has_components else None
        arguments |= {"K": 2, "lengths": np.array([4, 3]), "M": M, "stop": variant.has_stop}
    if prior := {name: 1.5 for name, form in PRIOR_FORMS.items() if form == variant.prior_form}:
        arguments["prior"] = prior
    if variant.has_missing_values:
        arguments["x"] = np.where(np.arange(x.size).reshape(shape) == 2, np.nan, x)
    return arguments
