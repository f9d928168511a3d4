import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from latentia.cli import main
from latentia.errors import InputError
from latentia.fitting.column_selection import infer_family, list_categories, select_columns
from latentia.formats.tables import TableOptions, read_table

ROW_COUNT = 80
RNG = np.random.default_rng(0)
X = (RNG.normal(size=ROW_COUNT) + np.arange(ROW_COUNT) // 10 % 2 * 8).round(2)
DATES = pd.date_range("2021-12-01", periods=ROW_COUNT)


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(capsys):
    def run_command(line):
        assert main(line.split()) == 0
        output, run_command.errors = capsys.readouterr()
        return json.loads(output) if "--json" in line else output

    return run_command


def build_table(columns, **options):
    pd.DataFrame(columns).to_csv("table.csv", index=False)
    return read_table("table.csv", TableOptions(header=1, **options))


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("patientID", RNG.integers(1000, 9999, ROW_COUNT)),
        ("subject_id", np.arange(ROW_COUNT) // 8),
        ("case", np.delete(np.arange(ROW_COUNT + 3), [4, 30, 31])),
        ("case", RNG.permutation(ROW_COUNT)),
        ("trial", np.arange(ROW_COUNT) % 20),
        ("when", RNG.permutation(DATES.strftime("%Y%m%d"))),
        ("when", 1_700_000_000 + RNG.integers(1, 900, ROW_COUNT).cumsum()),
    ],
)
def test_identifiers_and_dates_are_not_observations(name, values):
    assert select_columns(build_table({name: values, "x": X}), None, [], False) == ["x"]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("lipid", RNG.integers(100, 300, ROW_COUNT)),
        ("grams", np.sort(RNG.choice(5000, ROW_COUNT, replace=False))),
        ("refractive_index", X + 0.5),
        ("flag", np.arange(ROW_COUNT) % 2),
    ],
)
def test_measurements_are_observations(name, values):
    assert select_columns(build_table({name: values, "x": X}), None, [], False) == [name, "x"]


def test_text_dates_are_not_symbols():
    table = build_table({"day": DATES.strftime("%d/%m/%Y"), "sky": RNG.choice(["clear", "grey"], ROW_COUNT)})
    assert select_columns(table, None, [], False) == select_columns(table, "categorical", [], False) == ["sky"]


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["go", ".", "?", "null"], {}, [".", "?", "go", "null"]),
        (["y", "n", "?", "NA"], {}, ["n", "y"]),
        (["EU", "NA", "-"], {"missing": ["-"]}, ["EU", "NA"]),
        (["1", "2", ".", "?"], {}, ["1", "2"]),
    ],
)
def test_punctuation_is_a_symbol_only_in_running_text(cells, options, expected):
    assert list_categories(build_table({"w": cells}, **options), "w", chain=True) == expected


def test_an_hmm_does_not_take_counts_as_symbols():
    rng = np.random.default_rng(1)
    assert infer_family(build_table({"x": rng.integers(0, 12, 300)}), ["x"], True) == "categorical"
    for rates in [2, 9], [20, 40]:
        with pytest.raises(InputError, match="--family poisson"):
            infer_family(build_table({"x": rng.poisson(np.repeat(rates, 150))}), ["x"], True)


def test_fit_reports_what_it_leaves_out(run):
    Path("table.csv").write_text("Notes\nid,x\n7,1.5\n,\n# moved\n9,2.5\n4,5\n")
    result = run("fit gmm table.csv -k 1 --json")
    assert result["rows"] == 3 and result["unused_columns"] == {"id": "identifiers"}
    assert [tuple(row.values()) for row in result["skipped_rows"]] == [(1, "title"), (4, "empty"), (5, "comment")]
    assert "skipped row 4: empty" in run.errors and "id (identifiers)" in run.errors


def test_label_minus_one_is_unknown(run):
    labels = np.where(np.arange(ROW_COUNT) % 3, -1, X > 4)
    build_table({"x": X, "label": labels})
    assert run("fit gmm table.csv --labels label --json")["states"] == ["0", "1"]


@pytest.mark.parametrize("model", ["gmm", "hmm"])
def test_predict_lines_up_with_its_input(run, model):
    frame = pd.DataFrame({"x": X}, [f"{n:03}" for n in range(ROW_COUNT)])
    lines = frame.to_csv(sep=";", decimal=",").splitlines()
    lines[5] = lines[-1] = ";"
    Path("table.csv").write_text("\n".join(lines))
    assert run(f"fit {model} table.csv -k 2 --json --save model")["rows"] == ROW_COUNT - 2 * (model == "gmm")
    output = run("predict model table.csv")
    assert [line.rsplit(";", 3)[0] for line in output.splitlines()] == lines and "." not in output


def test_an_empty_row_between_sequences_has_no_state(run):
    rows = [f"{'pq'[n // 40]},{x}" for n, x in enumerate(X)]
    Path("table.csv").write_text("\n".join(["who,x", *rows[:40], ",", *rows[40:]]))
    run("fit hmm table.csv -k 2 --sequence who --save model")
    states = run("predict model table.csv --json")["states"]
    assert states.pop(40) is None and [state == states[10] for state in states] == (X > 4).tolist()
    assert run("predict model table.csv").splitlines()[41] == ",,,,"
