import numpy as np
import pandas as pd
import pytest

from latentia.compiler.arrays import get_column_names, to_numeric_array, to_wide_array
from latentia.errors import InputError

DATES = pd.date_range("2020-01-01", periods=3)


@pytest.mark.parametrize("container", [lambda rows: rows, list])
def test_masked_entries_are_missing(container):
    masked = np.ma.masked_equal([[1, -999], [3, 4]], -999)
    np.testing.assert_array_equal(to_wide_array(container(masked), "x"), [[1, np.nan], [3, 4]])


@pytest.mark.parametrize("dates", [DATES, DATES.tz_localize("UTC"), DATES.date, DATES.to_period("D")])
def test_datetime_columns_are_dropped_with_a_warning(dates):
    frame = pd.DataFrame({"a": [1.0, 2, 3], "when": dates, "b": [4, 5, 6]})
    with pytest.warns(UserWarning, match="left out: 'when'"):
        np.testing.assert_array_equal(to_numeric_array(frame, "x"), [[1, 4], [2, 5], [3, 6]])
    assert get_column_names(frame) == ("a", "b")


@pytest.mark.parametrize("value", [pd.Series(DATES), pd.DataFrame({"t": DATES}), pd.DataFrame({"t": DATES - DATES[0]})])
def test_dates_alone_and_durations_are_rejected(value):
    with pytest.raises(InputError, match=r"datetime|timedelta"):
        to_numeric_array(value, "x")
