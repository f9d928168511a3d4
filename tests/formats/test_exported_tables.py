"""Tables as pandas, R, spreadsheets and instruments export them."""

import json

import numpy as np
import pandas as pd
import pytest

from latentia.cli import main
from latentia.errors import InputError
from latentia.fitting.column_selection import select_columns
from latentia.formats.tables import TableOptions, read_table

ROW_COUNT = 60
RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(RNG.normal(20, size=(ROW_COUNT, 2)) + np.arange(ROW_COUNT)[:, None] % 2 * 8, columns=["a", "b"])
FRAME = FRAME.round(2)


@pytest.fixture
def read_text(tmp_path):
    def read_text_as_table(text, **options):
        (path := tmp_path / "table.csv").write_text(text)
        return read_table(str(path), TableOptions(**options))

    return read_text_as_table


def test_every_level_of_pandas_index_is_left_out(read_text):
    table = read_text(FRAME.set_axis(pd.MultiIndex.from_product([range(12), range(5)])).to_csv())
    assert select_columns(table, "gaussian", [], False) == ["a", "b"]


@pytest.mark.parametrize(
    ("name", "values", "is_fitted"),
    [
        ("...1", RNG.choice(500, ROW_COUNT), False),
        ("Time (s)", (np.arange(ROW_COUNT) / 3).round(2), False),
        ("wavelength", 800 - np.arange(ROW_COUNT) * 2, False),
        ("Subject", 101 + np.arange(ROW_COUNT) // 3, False),
        ("patient", np.arange(ROW_COUNT) // 30, True),
        ("time", np.sort(RNG.exponential(size=ROW_COUNT)), True),
    ],
)
def test_axes_and_serial_numbers_are_left_out(read_text, name, values, is_fitted):
    table = read_text(FRAME.assign(**{name: values}).to_csv(index=False))
    assert select_columns(table, "gaussian", [], False) == ["a", "b"] + [name] * is_fitted


@pytest.mark.parametrize(
    ("statistics", "row"),
    [({"All": "sum"}, 62), ({"Mean": "mean", "SD": "std"}, 62), ({"Min": "min", "Median": "median", "Max": "max"}, 63)],
)
def test_summary_rows_are_refused(read_text, statistics, row):
    summary = FRAME.agg(list(statistics.values())).set_axis(list(statistics)).round(2)
    with pytest.raises(InputError, match=f"row {row}.*totals or averages"):
        read_text(pd.concat([FRAME.rename("s{}".format), summary]).to_csv())


def test_observation_named_like_statistic_is_kept(read_text):
    table = read_text(FRAME.rename("s{}".format).to_csv() + "mean,3.25,41.5\n")
    assert len(table.lines) == ROW_COUNT + 1


def test_headerless_decimal_commas_are_not_split_silently(read_text):
    text = "9,88\n17,12\n15,05\n10,4\n"
    with pytest.raises(InputError, match="'9,88' may be one number"):
        read_text(text)
    assert read_text(text, delimiter=";").parse_numbers("column 1").tolist() == [9.88, 17.12, 15.05, 10.4]
    assert read_text(text, header=0).parse_numbers("column 2").tolist() == [88, 12, 5, 4]


@pytest.mark.filterwarnings("default")
@pytest.mark.parametrize("arguments", [["gmm"], ["hmm", "--sequence", "s"]])
def test_outlier_is_named_by_its_row_in_file(tmp_path, capsys, arguments):
    frame = FRAME.assign(s=list("xyz") * 20)
    frame.loc[7, "a"] = 99999
    (path := tmp_path / "table.csv").write_text(text := "Title\n\n" + frame.to_csv(index=False))
    row = next(number for number, line in enumerate(text.splitlines(), 1) if "99999" in line)
    assert main(["fit", arguments[0], str(path), *arguments[1:], "-k", "2", "--json"]) == 0
    output, errors = capsys.readouterr()
    assert {"row": row, "reason": "outlier"} in json.loads(output)["skipped_rows"]
    assert f"row {row} of the table" in errors
