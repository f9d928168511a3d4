"""One entry is all that a new family needs to be derived, verified and fitted."""

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from scipy import stats
from sympy import log, pi
from torch.distributions import constraints

import latentia
from latentia.distributions import FAMILIES, DistributionFamily
from latentia.distributions.family import FamilyParameter
from latentia.errors import InputError

HALF_NORMAL = DistributionFamily(
    name="half-normal",
    latex=r"\mathrm{HalfNormal}",
    support="positive",
    parameters=(FamilyParameter("variance", "positive", "scale", attribute_power=2, symbols=("v",)),),
    pyro_class="HalfNormal",
    log_density=lambda x, v: log(2 / pi) / 2 - log(v) / 2 - x**2 / (2 * v),
)


def model(x):
    weights = pyro.param("weights", torch.tensor([0.5, 0.5]), constraint=constraints.simplex)
    scales = pyro.param("scales", torch.tensor([0.5, 3.0]), constraint=constraints.positive)
    with pyro.plate("points", len(x)):
        z = pyro.sample("z", dist.Categorical(weights))
        pyro.sample("x", dist.HalfNormal(scales[z]), obs=x)


def test_a_new_entry_is_derived_verified_and_fitted(monkeypatch, tmp_path):
    monkeypatch.setenv("LATENTIA_CACHE", str(tmp_path))
    rng = np.random.default_rng(0)
    x = np.abs(rng.normal(0, np.where(rng.random(400) < 0.4, 0.3, 5.0)))
    with pytest.raises(InputError, match="no formula"):
        latentia.derive(model, x)

    monkeypatch.setitem(FAMILIES, HALF_NORMAL.name, HALF_NORMAL)
    derivation = latentia.derive(model, x)
    assert {step.verdict.kind for step in derivation.steps} <= {"proved", "checked", "given"}
    assert latentia.verify(model, x).ok

    fit = latentia.fit(model, x, tol=1e-12)
    joint = fit.params["weights"] * stats.halfnorm.pdf(x[:, None], scale=fit.params["scales"])
    responsibilities = joint / joint.sum(1, keepdims=True)
    assert fit.log_likelihood == pytest.approx(np.log(joint.sum(1)).sum())
    np.testing.assert_allclose(fit.params["scales"] ** 2, x**2 @ responsibilities / responsibilities.sum(0), rtol=1e-4)
