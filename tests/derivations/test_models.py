"""The built-in programs are ordinary Pyro, and give the published numbers."""

import inspect
import warnings

import numpy as np
import pyro
import pytest
import torch
from pyro import poutine
from pyro.infer import SVI, TraceEnum_ELBO, infer_discrete

import latentia
from latentia import models
from latentia.compiler.model_registry import BUILT_INS
from latentia.compiler.program_calls import build_call
from latentia.fitting.prediction import Predictor

CALLS = [
    *((name, {}) for name in BUILT_INS),
    ("gmm", {"covariance": "scalar"}),
    ("gmm", {"covariance": "diagonal"}),
    ("hmm", {"family": "gaussian"}),
]


@pytest.fixture(autouse=True)
def isolated_param_store():
    with pyro.get_param_store().scope():
        torch.set_default_dtype(torch.float64)
        yield
        torch.set_default_dtype(torch.float32)


def test_registry_signatures_match_programs():
    expected = {name: tuple(inspect.signature(getattr(models, name)).parameters) for name in models.__all__}
    assert {name: built_in.signature for name, built_in in BUILT_INS.items()} == expected


@pytest.mark.parametrize(("name", "options"), CALLS, ids=str)
def test_built_in_runs_under_pyro_svi_and_infer_discrete(name, options):
    call = build_call(name, (), BUILT_INS[name].build_example(**options))
    elbo = TraceEnum_ELBO(max_plate_nesting=2)
    before = -elbo.loss(call, lambda: None)
    start = {key: value.detach().numpy().copy() for key, value in pyro.get_param_store().items()}
    at_start = Predictor(model=call.model, params=start).bind_data(**call.kwargs)
    assert before == pytest.approx(at_start.score(), abs=1e-8)

    trace = poutine.trace(infer_discrete(call, first_available_dim=-3, temperature=0)).get_trace()
    assert trace.log_prob_sum().item() == pytest.approx(at_start.best()[1].sum(), abs=1e-8)

    svi = SVI(call, lambda: None, pyro.optim.Adam({"lr": 0.02}), elbo)
    for _ in range(3):
        svi.step()
    assert -elbo.loss(call, lambda: None) > before


def fit_for_iterations(count, model, **options):
    with warnings.catch_warnings(action="ignore"):
        return latentia.fit(model, max_iter=count, tol=0, n_init=1, accelerate=False, **options)


@pytest.mark.parametrize("engine", ["auto", "pyro"])
def test_viterbi_path_of_supervised_hmm(engine):
    library, lecture, dormitory, washroom = range(4)
    study, sleep, play, eat = range(4)
    locations = [library, library, lecture, dormitory, washroom, dormitory]
    locations += [dormitory, lecture, library, lecture, washroom, library, dormitory]
    actions = [study, sleep, play, eat, play, sleep, sleep, study, study, sleep, play, play, sleep]
    counted = latentia.fit("hmm", actions, [6, 7], 4, labels=locations, engine=engine)
    path, log_p = latentia.fit("hmm", [sleep, eat, study], None, 4, init=counted, max_iter=0).best()
    assert path["z"].tolist() == [library, dormitory, lecture]
    assert 1 / np.exp(log_p.sum()) == pytest.approx(768)


@pytest.mark.parametrize("engine", ["auto", "pyro"])
@pytest.mark.parametrize(("padding", "p_source"), [(0, None), (2, [0.1, 0.02, 0.3])])
def test_translation_table_is_invariant_to_padding_and_p_source(engine, padding, p_source):
    das, haus, buch, ein = range(1, 5)
    the, house, book, a = range(4)
    source = np.pad([[0, das, haus], [0, das, buch], [0, ein, buch]], ((0, 0), (0, padding)), constant_values=das)
    target = np.pad([[the, house], [the, book], [a, book]], ((0, 0), (0, padding)), constant_values=house)
    call = {"source": source, "target": target, "source_lengths": [3] * 3, "target_lengths": [2] * 3}
    t = fit_for_iterations(4, "ibm1", engine=engine, kwargs=call | {"p_source": p_source}).params["translation"]
    assert (t[das, the], t[haus, house]) == pytest.approx((0.805898, 0.772449), abs=1e-6)
