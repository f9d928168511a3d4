"""`derive` generates no plan, and still rejects a lifted program that differs from the Pyro program."""

from dataclasses import replace

import example_programs
import numpy as np
import pytest

import latentia
from latentia.compiler import codegen, lifting_check, program_derivation
from latentia.compiler.lifting_check import check_lifting
from latentia.compiler.model_registry import BUILT_INS
from latentia.compiler.program_calls import build_call
from latentia.derivations.program import UnliftableError
from latentia.errors import InputError
from latentia.lifting.lift import lift_program
from latentia.lifting.tracing import trace_program

PROGRAMS = example_programs.CLOSED_FORM | example_programs.NUMERICAL | example_programs.BAYESIAN


def assert_check_is_sensitive(call):
    """The check accepts the lifting, and rejects it once Pyro's log-joint or log-prior is shifted."""
    trace = trace_program(call)
    lifted = lift_program(trace)
    check_lifting(lifted, trace, has_priors=True)
    for name in ("scaled_log_joint", "log_prior"):
        with pytest.raises(UnliftableError, match="where Pyro's is"):
            check_lifting(lifted, replace(trace, **{name: getattr(trace, name) + 1e-3}), has_priors=True)


@pytest.mark.parametrize("name", PROGRAMS)
def test_user_programs_agree_with_pyro(name):
    model, args = PROGRAMS[name]
    assert_check_is_sensitive(build_call(model, tuple(args), {}))


@pytest.mark.parametrize("block_size", [3, 1 << 20])
@pytest.mark.parametrize("name", BUILT_INS)
def test_built_ins_agree_with_pyro_at_any_block_size(monkeypatch, name, block_size):
    monkeypatch.setattr(lifting_check, "BLOCK_SIZE", block_size)
    assert_check_is_sensitive(build_call(name, (), BUILT_INS[name].build_example(), method="map"))


@pytest.mark.parametrize(
    "options", [{"covariance": "full"}, {"covariance": "spherical"}, {"family": "poisson"}, {"family": "categorical"}]
)
@pytest.mark.parametrize("name", ["mixture", "hmm"])
def test_missing_values_are_marginalised(name, options):
    arguments = BUILT_INS[name].build_example(**options)
    x = arguments["x"].astype(float)
    x[1] = x.flat[8 % x.size] = np.nan
    assert_check_is_sensitive(build_call(name, (), arguments | {"x": x}))


def test_derive_generates_no_code(monkeypatch):
    monkeypatch.delattr(codegen.ModuleBuilder, "add_function")
    assert list(latentia.derive("two_coins").updates) == ["probs"]


def test_derive_rejects_a_lifting_that_is_wrong_in_the_last_row(monkeypatch):
    def lift_with_error(trace):
        lifted = lift_program(trace)
        ((name, y),) = lifted.data.items()
        return replace(lifted, data={name: np.append(y[:-1], 1 - y[-1])})

    monkeypatch.setattr(program_derivation, "lift_program", lift_with_error)
    with pytest.raises(InputError, match="the lifted log-joint is"):
        latentia.derive("three_coins", np.arange(100_000) % 2 * 1.0)


def test_derive_rejects_data_on_which_the_comparison_is_vacuous():
    with pytest.raises(InputError, match="site 'heads' has the value -1, which is not a non-negative integer"):
        latentia.derive("two_coins", np.array([3.0, -1.0, 5.0]), 10)
