"""Time `latentia.derive` and `latentia.verify` in a warm process.

python benchmarks/deriving.py
"""

import runpy
from collections import Counter
from functools import partial
from pathlib import Path

from reporting import print_header, print_row, time_call
from sympy.core.cache import clear_cache

import latentia

EXAMPLE_PROGRAMS = runpy.run_path(str(Path(__file__).parents[1] / "tests" / "example_programs.py"))["CLOSED_FORM"]
USER_PROGRAMS = (
    "regression_mixture",
    "exponential_mixture",
    "latent_class_model",
    "plsa",
    "poisson_hmm",
    "autoregressive_hmm",
)


def main():
    latentia.verify("three_coins")
    print_header("model", "proved", "checked", "other", "derive, s", "verify, s", "largest gap")
    for name in ("gmm", "hmm", "ibm1", *USER_PROGRAMS):
        model, args = EXAMPLE_PROGRAMS.get(name, (name, ()))
        clear_cache()
        deriving, derivation = time_call(partial(latentia.derive, model, *args), budget=0)
        verifying, agreement = time_call(partial(latentia.verify, model, *args), budget=0)
        kinds = Counter(step.verdict.kind for step in derivation.steps if step.verdict.kind != "given")
        counts = kinds.pop("proved"), kinds.pop("checked", 0), kinds.total()
        gap = max(map(max, agreement.gaps.values()))
        print_row(name, *map(str, counts), f"{deriving:.1f}", f"{verifying:.1f}", f"{gap:.0e}")


if __name__ == "__main__":
    main()
