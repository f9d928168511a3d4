"""Files of format version 1 give the results that they gave in the release that wrote them."""

import json
import shutil

import numpy as np
import pytest
from compatibility.saved_files import DIRECTORY, fit_with_checkpoint, read_results, write_inputs

EXPECTED = json.loads((DIRECTORY / "expected.json").read_text(encoding="utf-8"))
CHECKPOINT = "interrupted.checkpoint"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    shutil.copytree(DIRECTORY, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    write_inputs()


@pytest.mark.parametrize("name", sorted(EXPECTED.keys() - {CHECKPOINT}))
def test_saved_file_gives_same_results(name):
    results = read_results(name)
    assert results.keys() == EXPECTED[name].keys()
    for key, expected in EXPECTED[name].items():
        if isinstance(expected, str):
            assert results[key] == expected
        else:
            np.testing.assert_allclose(results[key], expected, rtol=1e-10, atol=1e-14, err_msg=key)


def test_checkpoint_resumes_to_same_optimum():
    fit = fit_with_checkpoint(CHECKPOINT, n_init=1)
    assert fit.converged
    assert fit.log_likelihood == pytest.approx(EXPECTED[CHECKPOINT]["log_likelihood"], abs=1e-6)
