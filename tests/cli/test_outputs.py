"""No command destroys a file, even on a full disk or with an unusual path."""

import os
import subprocess
import sys

import pytest

import mcdm_bc
from mcdm_bc.diagnostics import Option
from tests import datasets
from tests.assertions import assert_diagnostic, raises_diagnostic

COMMAND = [sys.executable, "-m", "mcdm_bc"]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    X, y = datasets.make_numeric()
    X.assign(y=y).to_csv(home / "cases.csv", index=False)
    run = datasets.evaluate(home / "cases.csv", "y", models=["lr", "nb"], out=home / "run")
    mcdm_bc.fit(run, "lr").save(home / "model.skops")
    return home


@pytest.fixture(autouse=True)
def _home_environment(home, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.chdir(tmp_path)


def test_tilde_is_expanded_in_every_path(home, tmp_path):
    (home / "mine.toml").write_text(
        '[criteria]\nroc_auc = "H"\nease = { weight = "L", direction = "max" }'
    )
    (home / "ease.csv").write_text("model,ease\nlr,2\nnb,1\n")
    (home / "study.toml").write_text('data = "~/cases.csv"\ntarget = "y"\njoin = "~/ease.csv"')
    datasets.evaluate(
        "~/study.toml", None, models=["lr", "nb"], criteria="~/mine.toml", out="~/again"
    )
    assert "ease" in mcdm_bc.rank("~/again").weights
    mcdm_bc.report("~/ease.csv", weights={"ease": "1:max"}, out="~/page.html", figures="~/charts")
    mcdm_bc.fit("~/again").save("~/again.skops")
    assert mcdm_bc.load_model("~/again.skops").card.data == "cases.csv"
    assert (home / "again" / "tasks").is_dir()
    assert not list(tmp_path.iterdir())


def test_overwrite_check_applies_to_a_tilde_path(home):
    (home / "mine").mkdir()
    (home / "mine" / "matrix.csv").write_text("precious")
    with raises_diagnostic("not-a-run-directory"):
        datasets.evaluate("~/cases.csv", "y", out="~/mine")
    assert (home / "mine" / "matrix.csv").read_text() == "precious"


@pytest.mark.parametrize(
    "arguments",
    [
        ["predict", "~/model.skops", "~/cases.csv", "-o", "out.csv"],
        ["report", "~/run/matrix.csv", "-o", "out.html"],
        ["fit", "~/run", "-o", "out.skops"],
    ],
    ids=lambda arguments: arguments[0],
)
@pytest.mark.usefixtures("blank_charts")
def test_a_full_disk_preserves_the_previous_output(arguments, mcdm, full_disk, tmp_path):
    assert mcdm(*arguments).exit_code == 0
    previous_contents = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with full_disk(after=500):
        result = mcdm(*arguments)
    assert result.exit_code == 2
    assert f"{arguments[-1]}: File too large" in result.stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == previous_contents


@pytest.mark.parametrize("name", ["out.csv", "out.json"])
def test_predict_overwrites_only_prediction_files(name, home, mcdm, tmp_path):
    arguments = ["predict", "~/model.skops", "new.csv", "-o"]
    table = (home / "cases.csv").read_text()
    (tmp_path / "new.csv").write_text(table)
    result = mcdm(*arguments, "~/cases.csv")
    assert_diagnostic(result.diagnostics, "output-exists", Option("overwrite", True))
    assert (home / "cases.csv").read_text() == table
    assert [mcdm(*arguments, name).exit_code for _ in range(2)] == [0, 0]
    (tmp_path / name).write_text("notes")
    assert mcdm(*arguments, name, "--overwrite").exit_code == 0


@pytest.mark.parametrize("output", ["~/run/matrix.csv", "~/cases.csv"])
def test_weights_are_not_saved_over_an_input(output, mcdm):
    assert_diagnostic(mcdm("weigh", "~/run", "-o", output).diagnostics, "output-is-input", output)


@pytest.mark.slow
@pytest.mark.parametrize("unbuffered", ["1", ""])
def test_truncated_stdout_is_an_error(unbuffered, full_disk, tmp_path):
    with (tmp_path / "out").open("w") as out, full_disk(after=500):
        process = subprocess.run(
            [*COMMAND, "rank", "~/run", "--format", "json"],
            env=os.environ | {"PYTHONUNBUFFERED": unbuffered, "PYTHONDONTWRITEBYTECODE": "1"},
            stdout=out,
            stderr=subprocess.PIPE,
            text=True,
        )
    assert process.returncode == 2
    assert process.stderr.endswith("Error: File too large\n")


@pytest.mark.slow
@pytest.mark.parametrize("output_format", ["table", "json"])
def test_a_broken_pipe_prints_no_error(output_format):
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    arguments = ["list", "criteria", "--format", output_format]
    process = subprocess.run(
        [*COMMAND, *arguments], stdout=write_descriptor, stderr=subprocess.PIPE
    )
    os.close(write_descriptor)
    assert process.stderr == b""
