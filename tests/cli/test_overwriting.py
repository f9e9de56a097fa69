"""An output replaces only an unedited file of its own kind, unless `overwrite` is set."""

import json
import shutil
import zipfile
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
from matplotlib.figure import Figure

import mcdm_bc
from mcdm_bc.api.weighing import start_weighing_session
from mcdm_bc.diagnostics import Option
from mcdm_bc.io.outputs import OutputKind, write_output
from mcdm_bc.presentation.report.page import RANKING_CHART_NAMES, RUN_CHART_NAMES, Report
from tests import datasets
from tests.assertions import assert_diagnostic, raises_diagnostic

OVERWRITE = Option("overwrite", True)
TABLE = "id,note\n1,keep\n"
ANSWERS = "roc_auc log_loss\nroc_auc\n3\n"
# Each command, a file that it writes, and the first slow function that it calls.
COMMANDS = [
    ("fit ~/run lr -o out", "out", "api.prediction._train_candidate"),
    ("recalibrate ~/model ~/new.csv -o out", "out", "api.prediction._load_model_and_table"),
    ("predict ~/model ~/new.csv -o out.csv", "out.csv", "api.prediction._load_model_and_table"),
    ("export ~/run -o out.csv", "out.csv", "api.scoring._get_id_columns"),
    ("criteria new ~/run -o out.toml", "out.toml", "api.criteria.format_template_toml"),
    ("criteria ask ~/run -o out.toml", "out.toml", "api.criteria.compute_swings"),
    ("criteria merge general clinical -o out.toml", "out.toml", "api.criteria.load_criteria"),
    ("report ~/run/matrix.csv", "report.html", "api.ranking._build_report"),
    ("report ~/run --figures .", "roc.png", "api.ranking._build_report"),
    ("report ~/run --tables .", "ranking.tex", "api.ranking._build_report"),
    ("describe ~/model -o .", "effects.png", "api.prediction._resolve_model"),
    ("inspect ~/cases.csv --target y -o .", "violins.svg", "api.inspection.inspect_dataset"),
]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    X, y = datasets.make_numeric()
    X.assign(y=y).to_csv(home / "cases.csv", index=False)
    (X * 1.1).assign(y=y).to_csv(home / "new.csv", index=False)
    run = datasets.evaluate(home / "cases.csv", "y", models=["lr", "nb"], out=home / "run")
    mcdm_bc.fit(run, "lr", out=home / "model")
    return home


@pytest.fixture(autouse=True)
def _home_environment(home, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def model(home):
    return mcdm_bc.load_model(home / "model")


@pytest.mark.parametrize(("command", "name", "slow_function"), COMMANDS)
def test_unrelated_file_is_rejected_before_slow_work(
    command, name, slow_function, mcdm, monkeypatch
):
    monkeypatch.setattr(f"mcdm_bc.{slow_function}", None)
    Path(name).write_text(TABLE)
    result = mcdm(*command.split())
    assert result.exit_code == 2
    assert_diagnostic(result.diagnostics, "output-exists", name, OVERWRITE)
    assert [path.read_text() for path in Path().iterdir()] == [TABLE]


@pytest.mark.parametrize(
    ("command", "name"),
    [
        *(command[:2] for command in COMMANDS[:7]),
        *(pytest.param(*command[:2], marks=pytest.mark.slow) for command in COMMANDS[7:]),
    ],
)
def test_only_an_unedited_output_is_replaced_without_overwrite(command, name, mcdm):
    path = Path(name)
    path.write_text(TABLE)
    assert mcdm(*command.split(), "--overwrite", input=ANSWERS).exit_code == 0
    assert path.read_bytes() != TABLE.encode()
    assert mcdm(*command.split(), input=ANSWERS).exit_code == 0
    path.write_bytes(edited_content := path.read_bytes() + b"\n")
    assert_diagnostic(mcdm(*command.split()).diagnostics, "output-exists", name, OVERWRITE)
    assert path.read_bytes() == edited_content


@pytest.mark.parametrize(
    "command",
    [
        "fit ~/run -o ~/cases.csv",
        "export ~/run -o ~/run/run.json",
        "predict ~/model ~/new.csv -o ~/new.csv",
        "recalibrate ~/model ~/new.csv -o ~/model",
        "report ~/run -o ~/cases.csv",
        "weigh ~/run -o ~/cases.csv",
        "criteria new ~/run/matrix.csv -o ~/run/matrix.csv",
        "criteria ask ~/run -c mine.toml -o mine.toml",
        "criteria merge general mine.toml -o mine.toml",
    ],
)
def test_overwrite_never_replaces_an_input(command, mcdm):
    mcdm_bc.merge(["general", "clinical"], out="mine.toml")
    assert_diagnostic(mcdm(*command.split(), "--overwrite").diagnostics, "output-is-input")


def test_output_of_other_data_is_replaced_but_not_one_of_another_kind(model):
    mcdm_bc.predict(model, "~/new.csv", out="out.csv")
    expected = mcdm_bc.predict(model, pd.read_csv("~/new.csv")[:3], out="out.csv")
    with raises_diagnostic("output-exists", OVERWRITE):
        mcdm_bc.export("~/run", out="out.csv")
    assert pd.read_csv("out.csv")["probability"].tolist() == pytest.approx(expected["probability"])


@pytest.mark.parametrize(
    "edit_text",
    [
        lambda text: text.replace("0.", "1.", 1),
        lambda text: text + text.splitlines(keepends=True)[-1],
        lambda text: "".join(f"note,{line}" for line in text.splitlines(keepends=True)),
    ],
    ids=["cell", "row", "column"],
)
@pytest.mark.parametrize("has_record", [True, False])
def test_edited_csv_is_kept(edit_text, has_record, model):
    mcdm_bc.predict(model, "~/new.csv", out=(path := Path("out.csv")))
    path = path if has_record else path.rename("moved.csv")
    path.write_text(edited_text := edit_text(path.read_text()))
    with raises_diagnostic("output-exists", OVERWRITE):
        mcdm_bc.predict(model, "~/new.csv", out=path)
    assert path.read_text() == edited_text


def add_csv_column(path):
    pd.read_csv(path).assign(note="called").to_csv(path, index=False)


def add_json_key(path):
    first_record, *other_records = json.loads(path.read_text())
    path.write_text(json.dumps([first_record | {"note": "called"}, *other_records]))


def add_sheet(path):
    workbook = openpyxl.load_workbook(path)
    workbook.create_sheet("notes")
    workbook.save(path)


def change_xlsx_cell(path):
    workbook = openpyxl.load_workbook(path)
    workbook.active["B2"] = 0.5
    workbook.save(path)


def save_with_crlf(path):
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))


def add_zip_member(path):
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("notes.txt", "approved")


@pytest.mark.parametrize(
    ("command", "name", "edit_file"),
    [
        ("predict ~/model ~/new.csv", "out.csv", add_csv_column),
        ("predict ~/model ~/new.csv --why", "out.csv", save_with_crlf),
        ("predict ~/model ~/new.csv", "out.json", add_json_key),
        ("predict ~/model ~/new.csv", "out.xlsx", add_sheet),
        ("predict ~/model ~/new.csv", "out.xlsx", change_xlsx_cell),
        ("export ~/run", "out.csv", add_csv_column),
        ("export ~/run", "out.csv", save_with_crlf),
        ("fit ~/run lr", "out.skops", add_zip_member),
        pytest.param("report ~/run/matrix.csv", "out.html", save_with_crlf, marks=pytest.mark.slow),
    ],
)
def test_file_without_a_record_is_kept(command, name, edit_file, mcdm):
    mcdm(*command.split(), "-o", name)
    edit_file(path := Path(shutil.copy(name, f"copy-{name}")))
    edited_content = path.read_bytes()
    assert_diagnostic(mcdm(*command.split(), "-o", path).diagnostics, "output-exists", OVERWRITE)
    assert path.read_bytes() == edited_content


def test_charts_without_a_record_are_kept():
    report = Report("", {"rainbow": Figure((1, 1)), "roc": Figure((1, 1))}, {})
    for name in "roc.png", "roc.pdf", "roc.svg":
        Figure((1, 1)).savefig(name)
        with raises_diagnostic("output-exists", name):
            report.save_figures(".")
    assert not Path("rainbow.svg").exists()
    assert len(report.save_figures(".", overwrite=True)) == 6


def test_every_builtin_chart_is_checked_before_a_report_is_built():
    assert set(mcdm_bc.charts.__all__) <= {*RANKING_CHART_NAMES, *RUN_CHART_NAMES}


def test_save_methods_take_overwrite(model):
    for output in model, Report("<html>", {}, {}):
        Path("out").write_text(TABLE)
        with raises_diagnostic("output-exists", OVERWRITE):
            output.save("out")
        output.save("out", overwrite=True)
        output.save("out")
        assert Path("out").read_bytes() != TABLE.encode()


def test_weights_that_are_edited_during_a_session_are_kept():
    session = start_weighing_session("~/run", out=(path := Path("out.toml")))
    other_session = start_weighing_session("~/run", out=path)
    session.save_draft()
    session.save_draft()
    path.write_text("# edited")
    with raises_diagnostic("criteria-file-changed"):
        session.save_draft()
    with raises_diagnostic("output-exists", OVERWRITE):
        other_session.save_draft()
    assert path.read_text() == "# edited"
    start_weighing_session("~/run", out=path, overwrite=True).save_draft()
    assert mcdm_bc.rank("~/run", path).winners == mcdm_bc.rank("~/run").winners


def test_unwritable_state_directory_does_not_block_an_output(model, monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "file"))
    for overwrite in False, True:
        predictions = mcdm_bc.predict(model, "~/new.csv", out="out.csv", overwrite=overwrite)
    assert len(pd.read_csv("out.csv")) == len(predictions)


def test_empty_file_is_replaced():
    Path("out").touch()
    assert write_output("out", "text", OutputKind.CRITERIA, overwrite=False).read_text() == "text"
