"""The order of the values in a time column."""

import numpy as np
import pandas as pd
import pytest

from tests.assertions import raises_diagnostic

MONTHS = pd.date_range("2019-07", periods=30, freq="MS").repeat(10)


def format_months(template):
    return [template.format(year=date.year, month=date.month) for date in MONTHS]


@pytest.mark.parametrize(
    "template",
    [
        "{month:02}.{year}",
        "{month}.{year}",
        "{month}{year}",
        "{year}.{month:02}",
        "{year}{month:02}",
        "{year}{month:02}20",
        "{year}-{month:02}",
        "{year}-{month:02}-01",
    ],
)
def test_months_are_in_order_of_time(load, cases, template):
    dataset = load(cases.assign(admitted=format_months(template)), time="admitted")
    ranks = np.unique(dataset.metadata.read_times(), return_inverse=True)[1]
    assert ranks.tolist() == np.arange(30).repeat(10).tolist()


@pytest.mark.parametrize(
    ("times", "code"),
    [
        (MONTHS.strftime("15%m%Y"), "ambiguous-time"),
        (MONTHS.strftime("%m.%y"), "ambiguous-time"),
        (format_months("{year}.{month}"), "ambiguous-time"),
        (MONTHS.strftime("%m/%Y"), "invalid-date"),
    ],
)
def test_dates_without_a_certain_order_are_rejected(load, cases, times, code):
    with raises_diagnostic(code, "column 'admitted'", "YYYY-MM-DD"):
        load(cases.assign(admitted=times), time="admitted").metadata.read_times()


@pytest.mark.parametrize("start", [0, 1, 2015])
def test_plain_numbers_are_unchanged(load, cases, start):
    times = (start + np.arange(300) // 3 / 10).round(1)
    dataset = load(cases.assign(admitted=times), time="admitted")
    assert dataset.metadata.read_times().tolist() == times.tolist()
