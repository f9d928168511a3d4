"""Time an EM step, decoding and the posterior. Only NumPy is imported, so this runs in any peer environment."""

import math
import time
from typing import NamedTuple

import numpy as np
from reporting import time_call

PEER_STEPS = 4


class Timings(NamedTuple):
    name: str
    same_model: bool
    step: float
    decode: float
    posterior: float
    params: np.ndarray  # after one step
    final_params: np.ndarray  # after several
    states: np.ndarray  # decoded then


def measure_implementation(implementation, steps=PEER_STEPS, predict=True):
    time.sleep(0.2)  # for the last implementation's threads to stop spinning
    one, params = time_call(lambda: implementation.fit(1), min_repeats=2)
    many, later = time_call(lambda: implementation.fit(steps))
    if steps != PEER_STEPS:
        later = implementation.fit(PEER_STEPS)
    decode, states = time_call(implementation.decode, min_repeats=2) if predict else (math.nan, None)
    posterior = time_call(implementation.compute_posterior, min_repeats=2)[0] if predict else math.nan
    step = (many - one) / (steps - 1)
    return Timings(
        implementation.name,
        getattr(implementation, "same_model", True),
        step if step > 0 else many / steps,
        decode,
        posterior,
        params,
        later,
        states,
    )
