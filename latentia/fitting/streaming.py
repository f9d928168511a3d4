"""The implementation of `latentia.partial_fit`."""

from dataclasses import replace

import numpy as np

from latentia.errors import InputError
from latentia.fitting.engine_selection import choose_engine
from latentia.fitting.inputs import add_weights_and_labels, validate_params
from latentia.fitting.options import FitInputs
from latentia.fitting.result import Fit
from latentia.inference.stepwise import run_stepwise_step


def update_fit(earlier: Fit, batch: FitInputs) -> Fit:
    """Return `earlier` after one step of stepwise EM on `batch`."""
    previous, bound = earlier.stepwise_state, earlier.bind_data(*batch.args, **batch.kwargs).bound
    assert previous is not None and bound is not None
    if bound.unliftable_reason:
        raise InputError(f"partial_fit needs the program's formulas, but {bound.unliftable_reason}")
    problem = batch.transform(bound.problem) if batch.transform else bound.problem
    problem = add_weights_and_labels(problem, batch.weights, batch.labels)
    if problem.step_weights is not None:
        raise InputError("partial_fit takes a weight for each sequence, or weights of 0 and 1 for the steps")
    engine, params = choose_engine(bound, "auto").build(problem), validate_params(problem, earlier.params)
    with np.errstate(all="ignore"):
        update = run_stepwise_step(previous, params, problem, engine, earlier.method == "hard")
    history = earlier.history if previous.batch_count > 1 else np.zeros(0)
    return replace(
        earlier.drop_data(),
        params=update.params,
        stepwise_state=update.state,
        history=np.append(history, update.log_likelihood / problem.total_weight),
        log_likelihood=np.nan,
        converged=False,
        e_steps=earlier.e_steps + 1,
        rows=update.state.total_weight,
    )
