"""A new built-in is a Pyro program and one registry entry."""

import json

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch

import latentia
from latentia import models
from latentia.cli import main
from latentia.compiler.model_registry import BUILT_INS, BuiltIn
from latentia.models.parameters import declare_positive


def two_rates(waits, prior=None):
    rates = declare_positive("rates", torch.tensor([0.01, 1.0]), None)
    with pyro.plate("rows", len(waits)):
        z = pyro.sample("z", dist.Categorical(torch.ones(2) / 2))
        pyro.sample("waits", dist.Exponential(rates[z]), obs=waits)


def test_one_entry_serves_the_library_and_the_command(monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(models, "two_rates", two_rates, raising=False)
    entry = BuiltIn("two_rates", ("waits", "prior"), example={"waits": np.array([0.5, 2.0, 30.0, 1.0, 80.0])})
    monkeypatch.setitem(BUILT_INS, entry.name, entry)
    assert list(latentia.derive("two_rates").updates) == ["rates"]
    assert latentia.verify("two_rates").ok

    table, saved = tmp_path / "waits.csv", tmp_path / "fit"
    table.write_text("waits\n0.001\n0.003\n1000\n3000\n")
    assert main(["fit", "two_rates", str(table), "--json", "--save", str(saved)]) == 0
    rates = json.loads(capsys.readouterr().out)["params"]["rates"]
    assert sorted(rates) == pytest.approx([1 / 2000, 1 / 0.002], rel=1e-3)  # the inverse mean of each pair
    assert latentia.load(saved).decode([0.002, 2000.0])["z"].tolist() == np.argsort(rates)[::-1].tolist()
