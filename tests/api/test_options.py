"""Each option of a command is a keyword of its function, with the same effect."""

import inspect
import io
import re
import zipfile
from functools import partial
from pathlib import Path

import click
import pandas as pd
import pytest

import mcdm_bc
from mcdm_bc.api import criteria, prediction, weighing
from mcdm_bc.api.boundary import MATRIX_OPTIONS
from mcdm_bc.cli import COMMAND_MODULES, cli
from mcdm_bc.config import DATA_KEYS, RANKING_KEYS, READ_KEYS, STUDY_OPTIONS
from mcdm_bc.diagnostics import Option
from tests import datasets
from tests.assertions import raises_diagnostic, warns_diagnostic

pytestmark = pytest.mark.usefixtures("blank_charts")

RANKING_AND_READ_KEYS = (*RANKING_KEYS, *MATRIX_OPTIONS)
# Each command's function, and the keywords that it takes through `**`.
FUNCTIONS = {
    "run": (mcdm_bc.evaluate, STUDY_OPTIONS),
    "score": (mcdm_bc.score, STUDY_OPTIONS),
    "rank": (mcdm_bc.compare, RANKING_AND_READ_KEYS),
    "explain": (mcdm_bc.explain, RANKING_AND_READ_KEYS),
    "weigh": (weighing.start_weighing_session, RANKING_AND_READ_KEYS),
    "report": (mcdm_bc.report, RANKING_AND_READ_KEYS),
    "export": (mcdm_bc.export, READ_KEYS),
    "inspect": (mcdm_bc.inspect, (*DATA_KEYS, *READ_KEYS)),
    "fit": (mcdm_bc.fit, RANKING_AND_READ_KEYS),
    "describe": (mcdm_bc.describe, ()),
    "predict": (mcdm_bc.predict, READ_KEYS),
    "recalibrate": (mcdm_bc.recalibrate, READ_KEYS),
    "criteria new": (criteria.create_criteria_template, MATRIX_OPTIONS),
    "criteria ask": (mcdm_bc.ask, RANKING_AND_READ_KEYS),
    "criteria merge": (mcdm_bc.merge, ()),
}
# These select what is printed of a result. Python returns all of it.
DISPLAY_OPTIONS = {"output_format", "top", "table", "shows_all", "formula"}
SCORES = pd.DataFrame(
    {"model": ["лес", "сеть", "опора"], "recall": [0.9, 0.8, 0.7], "f1": [0.7, 0.75, 0.8]}
)


def get_command(path):
    command = cli
    for name in path.split():
        command = command.get_command(click.Context(command), name)
    return command


def write_workbook(path, frame):
    """Write `frame` and a second sheet of the same size, so that the sheet is ambiguous."""
    with pd.ExcelWriter(path) as workbook:
        frame.add_prefix("old ").to_excel(workbook, sheet_name="old", index=False)
        frame.to_excel(workbook, sheet_name="new", index=False)


def write_archive(path, frame):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("old.csv", frame.add_prefix("old ").to_csv(index=False))
        archive.writestr("new.csv", frame.to_csv(index=False))


def write_utf16(path, frame):
    frame.to_csv(path, index=False, encoding="utf-16-le")


@pytest.fixture(
    params=[
        ("table.xlsx", write_workbook, "ambiguous-sheet", {"sheet": "new"}),
        ("table.zip", write_archive, "ambiguous-member", {"member": "new.csv"}),
        ("table.csv", write_utf16, "unknown-encoding", {"encoding": "utf-16-le"}),
    ],
    ids=["sheet", "member", "encoding"],
)
def retry_with_option(request, tmp_path):
    """Call a function on a file that it rejects, and again with the keyword in its error."""
    name, write_table, code, keywords = request.param

    def call_twice(function, frame):
        write_table(tmp_path / name, frame)
        (key,) = keywords
        with raises_diagnostic(code, Option(key), f"{key}="):
            function(tmp_path / name)
        return function(tmp_path / name, **keywords)

    return call_twice


@pytest.fixture(scope="module")
def table():
    X, y = datasets.make_numeric()
    return X.assign(id=[f"P{number}" for number in range(len(y))], outcome=y)


@pytest.fixture(scope="module")
def run(table, tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "cases.csv"
    table.to_csv(path, index=False)
    return datasets.evaluate(path, "outcome", models=["lr", "nb"])


@pytest.fixture(scope="module")
def model(run):
    return mcdm_bc.fit(run, "lr")


@pytest.fixture(scope="module")
def new_samples():
    X, y = datasets.make_numeric(seed=1)
    return X.assign(outcome=y)


def test_every_command_except_list_has_a_function():
    assert {path.split()[0] for path in FUNCTIONS} == set(COMMAND_MODULES) - {"list"}


@pytest.mark.parametrize("path", FUNCTIONS)
def test_each_option_of_a_command_is_a_keyword(path):
    command = get_command(path)
    function, variadic_keys = FUNCTIONS[path]
    parameters = inspect.signature(function).parameters
    assert bool(variadic_keys) == any(p.kind == p.VAR_KEYWORD for p in parameters.values())
    keywords = {*parameters, *variadic_keys}
    names = {option.name for option in command.params if isinstance(option, click.Option)}
    unknown_names = names - DISPLAY_OPTIONS - keywords
    assert {Option(name).format_keyword().removesuffix("=") for name in unknown_names} <= keywords


def test_every_option_in_a_message_is_a_flag_and_a_keyword():
    sources = [path.read_text("utf-8") for path in Path(mcdm_bc.__file__).parent.rglob("*.py")]
    names = set(re.findall(r"""\bOption\(['"](\w+)""", "".join(sources))) - DISPLAY_OPTIONS
    flags = {flag for path in FUNCTIONS for p in get_command(path).params for flag in p.opts}
    keywords = {*STUDY_OPTIONS, *MATRIX_OPTIONS}
    for function, _ in FUNCTIONS.values():
        keywords.update(inspect.signature(function).parameters)
    assert "encoding" in names
    assert {Option(name).format_flag() for name in names} <= flags
    assert {Option(name).format_keyword().removesuffix("=") for name in names} <= keywords


@pytest.mark.parametrize(
    ("public_function", "detailed_function"),
    [
        (mcdm_bc.predict, prediction.predict_with_details),
        (mcdm_bc.recalibrate, prediction.recalibrate_with_details),
    ],
)
def test_a_function_with_details_has_the_public_signature(public_function, detailed_function):
    assert (
        inspect.signature(detailed_function).parameters
        == inspect.signature(public_function).parameters
    )


def test_suggested_read_option_works_in_ranking_functions(retry_with_option):
    expected = mcdm_bc.rank(SCORES).winners
    assert retry_with_option(mcdm_bc.rank, SCORES).winners == expected
    assert retry_with_option(mcdm_bc.explain, SCORES).winner == expected[0]
    assert retry_with_option(mcdm_bc.charts.rainbow, SCORES).axes

    def compare(path, **options):
        return mcdm_bc.compare(path, ["equal", "entropy"], **options)

    assert retry_with_option(compare, SCORES).rankings[0].winners == expected


def test_suggested_read_option_works_in_report(retry_with_option):
    assert "сеть" in retry_with_option(mcdm_bc.report, SCORES).html


def test_suggested_read_option_works_in_ask(retry_with_option, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO("recall f1\nrecall\n3\n"))
    assert {spec.name for spec in retry_with_option(mcdm_bc.ask, SCORES).specs} == {"recall", "f1"}


def test_suggested_read_option_works_on_new_data(retry_with_option, model, new_samples):
    expected = mcdm_bc.predict(model, new_samples)["probability"].tolist()
    predictions = retry_with_option(partial(mcdm_bc.predict, model), new_samples)
    assert predictions["probability"].tolist() == pytest.approx(expected)
    assert retry_with_option(partial(mcdm_bc.recalibrate, model), new_samples).card.recalibrations
    scored_run = retry_with_option(partial(mcdm_bc.score, y="outcome", models=[model]), new_samples)
    assert list(scored_run.matrix.index) == ["lr"]
    assert len(retry_with_option(mcdm_bc.inspect, new_samples).features) == 4


def test_suggested_read_option_works_on_moved_run_data(retry_with_option, run, table, model):
    refitted_model = retry_with_option(partial(mcdm_bc.fit, run, "lr"), table)
    assert refitted_model.card.params == model.card.params
    predictions = retry_with_option(
        lambda path, **options: mcdm_bc.export(run, data=path, **options), table
    )
    pd.testing.assert_frame_equal(predictions, mcdm_bc.export(run))


def test_text_options_are_passed_to_the_reader(tmp_path):
    path = tmp_path / "scores.csv"
    path.write_bytes("model:recall\nлес:0,900\nсеть:0,800\n".encode("koi8-r"))
    ranking = mcdm_bc.rank(path, delimiter=":", decimal="comma", encoding="koi8-r", header=True)
    assert ranking.values["recall"].to_dict() == {"лес": 0.9, "сеть": 0.8}


def test_export_suggests_the_data_keyword_for_moved_data(table, tmp_path):
    table.to_csv(tmp_path / "cases.csv", index=False)
    run = datasets.evaluate(tmp_path / "cases.csv", "outcome")
    moved_path = (tmp_path / "cases.csv").rename(tmp_path / "moved.csv")
    with warns_diagnostic("missing-ids", "data="):
        assert "id" not in mcdm_bc.export(run)
    assert "id" in mcdm_bc.export(run, data=moved_path)


def test_predict_accepts_extra_missing_value_codes(model, new_samples):
    coded_frame, null_frame = (
        new_samples.assign(x0=[value, *new_samples["x0"][1:]]) for value in (-99, None)
    )
    actual = mcdm_bc.predict(model, coded_frame, missing={"x0": -99})
    pd.testing.assert_frame_equal(actual, mcdm_bc.predict(model, null_frame))


def test_out_writes_what_the_command_writes(run, model, new_samples, mcdm, tmp_path):
    model_path, data_path = tmp_path / "model.skops", tmp_path / "new.csv"
    new_samples.to_csv(data_path, index=False)
    mcdm_bc.fit(run, "lr", out=model_path)
    mcdm_bc.predict(model_path, data_path, out=tmp_path / "python.csv")
    mcdm("predict", model_path, data_path, "-o", tmp_path / "command.csv")
    assert (tmp_path / "python.csv").read_text() == (tmp_path / "command.csv").read_text()
    mcdm_bc.recalibrate(model_path, data_path, out=tmp_path / "local.skops")
    assert mcdm_bc.load_model(tmp_path / "local.skops").card.recalibrations
    predictions = mcdm_bc.export(run, out=tmp_path / "held-out.csv")
    assert pd.read_csv(tmp_path / "held-out.csv").shape == predictions.shape


def test_out_replaces_no_input_or_unrelated_file(run, model, new_samples, tmp_path):
    for function in mcdm_bc.fit, mcdm_bc.export, mcdm_bc.report:
        with raises_diagnostic("output-is-input"):
            function(run, out=run.data.source)
    notes = tmp_path / "notes.txt"
    notes.write_text("notes")
    for function in mcdm_bc.predict, mcdm_bc.recalibrate:
        with raises_diagnostic("output-exists", notes):
            function(model, new_samples, out=notes)
    assert notes.read_text() == "notes"
    mcdm_bc.predict(model, new_samples, out=notes, overwrite=True)
    assert notes.read_text().startswith("prediction,")


def test_explain_checks_a_claim(run):
    explanation = mcdm_bc.explain(run, a="lr", b="nb", check="better", metric="AUC")
    assert explanation.check_result == explanation.check("better", metric="roc_auc")


def test_an_unknown_keyword_is_a_type_error(model, new_samples):
    with pytest.raises(TypeError, match="encodng"):
        mcdm_bc.predict(model, new_samples, encodng="utf-8")
    with pytest.raises(TypeError, match="encodng"):
        mcdm_bc.rank(SCORES, encodng="utf-8")
