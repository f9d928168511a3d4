"""`fit` agrees with brute force on random programs, or refuses them by the name of a site.

pytest runs a subset. `python tests/random_programs/test_random_programs.py 300` runs seeds 0 to 299.
"""

import re
import sys
import traceback
import warnings
from collections import Counter
from itertools import count

import numpy as np
import pytest
from path_enumeration import compute_e_step, compute_em_step
from program_generator import build_program, generate_specification

import latentia
from latentia.errors import InputError

TOLERANCE = {"rtol": 1e-9, "atol": 1e-9}


def generate_case(seed):
    """Return a specification and its EM step. One whose step collapses a scale has no maximum, and is redrawn."""
    for attempt in count():
        specification = generate_specification([seed, attempt])
        expected = compute_em_step(specification, specification.params)
        if all(value.min() > 1e-2 for name, value in expected.items() if name.endswith("_scale")):
            return specification, expected


def check_program(seed):
    """Assert that `fit` agrees with brute force, and return "compiled", "generalised" or "refused" with the reason."""
    specification, expected = generate_case(seed)
    model, args = build_program(specification)
    try:
        with warnings.catch_warnings(action="ignore"):
            fit = latentia.fit(model, *args, max_iter=1, tol=0, accelerate=False, n_init=1)
    except InputError as error:
        assert re.search(r"site '[uvwxy](_\d)?'", str(error)), error
        return "refused", str(error)
    log_likelihoods = [compute_e_step(specification, params)[0] for params in (specification.params, fit.params)]
    np.testing.assert_allclose(fit.history, log_likelihoods, **TOLERANCE)
    if fit.em.problem.structure == "unknown":  # a generalised M-step need only raise the likelihood
        assert log_likelihoods[1] > log_likelihoods[0]
        return "generalised", fit.engine
    for name, value in expected.items():
        np.testing.assert_allclose(fit.params[name], value, **TOLERANCE, err_msg=name)
    return "compiled", ""


# 13: coupled chains from constant states. 38: row weights on vector observations. 55: three latents of one size.
@pytest.mark.parametrize("seed", [0, 1, 2, 3, 4, 13, 38, 55])
def test_compiled_em_step_matches_brute_force(seed):
    assert check_program(seed)[0] == "compiled"


def test_generalised_em_with_a_masked_step_matches_brute_force():
    assert check_program(40)[0] == "generalised"


def check_programs(seeds):
    outcomes = Counter()
    for seed in seeds:
        try:
            outcome, reason = check_program(seed)
        except Exception:
            outcome, reason = "failed", traceback.format_exc(-4)
        outcomes[outcome] += 1
        print(seed, outcome, reason, flush=True)
    print(dict(outcomes))
    return outcomes["failed"]


if __name__ == "__main__":
    sys.exit(check_programs(range(*map(int, sys.argv[1:] or [300]))) > 0)
