"""The commands print the warnings of the functions that they call."""

import warnings

import pytest

import mcdm_bc
from mcdm_bc.diagnostics import format_for_cli
from tests import datasets


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    X, y = datasets.make_numeric()
    out = tmp_path_factory.mktemp("runs") / "run"
    return datasets.evaluate(X.assign(constant=1), y, models=["lr", "nb"], out=out)


def record_notices(function, *arguments):
    with warnings.catch_warnings(record=True, action="always") as records:
        function(*arguments)
    return [record.message.args[0] for record in records]


@pytest.mark.parametrize("action", ["error", "ignore", "default"])
def test_each_notice_is_printed_once_and_in_order_under_any_filter(action, run, mcdm):
    notices = record_notices(mcdm_bc.compare, run.directory, ["general", "small-data"])
    assert len(notices) > len(run.notices) > 0
    with warnings.catch_warnings(action=action, category=mcdm_bc.NoticeWarning):
        result = mcdm(
            "rank", run.directory, "-c", "general", "-c", "small-data", "--format", "json"
        )
    assert result.exit_code == 0
    assert result.stderr.splitlines() == [f"Note: {format_for_cli(notice)}" for notice in notices]


def test_a_run_in_memory_does_not_repeat_its_notices(run):
    assert set(run.notices) <= set(record_notices(mcdm_bc.rank, run.directory))
    assert not set(run.notices) & set(record_notices(mcdm_bc.rank, run))


def test_a_command_restores_the_warning_state(run, mcdm):
    expected = warnings.showwarning, list(warnings.filters)
    assert mcdm("rank", run.directory, "-c", "no-such-criteria").exit_code == 2
    assert (warnings.showwarning, warnings.filters) == expected


@pytest.mark.usefixtures("blank_charts")
def test_a_notice_that_is_raised_as_an_error_precedes_the_output(run, tmp_path):
    with (
        warnings.catch_warnings(action="error", category=mcdm_bc.NoticeWarning),
        pytest.raises(mcdm_bc.NoticeWarning) as error_info,
    ):
        mcdm_bc.report(run.directory, out=tmp_path / "report.html")
    assert error_info.value.args[0] == run.notices[0]
    assert not list(tmp_path.iterdir())
