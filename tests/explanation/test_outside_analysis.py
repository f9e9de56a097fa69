"""A custom analysis in `ANALYSES` appears in every output."""

import json
import subprocess
import sys

import pandas as pd
import pytest
from matplotlib.figure import Figure

import mcdm_bc
from mcdm_bc.explanation import ANALYSES, Analysis, CaptionedFigure, RunAnalysis
from tests.assertions import assert_diagnostic

MATRIX = "model,recall,f1\nsvm,0.9,0.7\nknn,0.6,0.65\n"


class MinimumValueAnalysis(Analysis):
    name = "weakest-side"
    title = "The lowest value of each"
    compute_count = 0

    def compute(self):
        MinimumValueAnalysis.compute_count += 1
        return self.ranking.values.min(axis="columns").to_frame("lowest")

    def summary(self):
        yield f"Its lowest value is {self.result['lowest'].iloc[0]}."

    def exhibits(self):
        figure = Figure()
        figure.subplots().plot(self.result["lowest"].to_numpy())
        yield CaptionedFigure("weakest_side", "Weakest sides", "Lower is worse.", figure)

    def methods(self):
        yield "The lowest value of each was noted."


@pytest.fixture
def matrix(monkeypatch, tmp_path):
    monkeypatch.setitem(ANALYSES, MinimumValueAnalysis.name, MinimumValueAnalysis)
    monkeypatch.setattr(MinimumValueAnalysis, "compute_count", 0)
    (tmp_path / "results.csv").write_text(MATRIX)
    return tmp_path / "results.csv"


def test_custom_analysis_is_printed(mcdm, matrix):
    output = " ".join(mcdm("explain", matrix, "--all").stdout.split())
    for expected in "Its lowest value is 0.7.", MinimumValueAnalysis.title, "svm 0.7000 knn 0.6000":
        assert expected in output
    assert "0.6000" in mcdm("explain", matrix, "--table", "weakest-side").stdout


def test_custom_analysis_is_exported_as_json_and_csv(mcdm, matrix):
    document = json.loads(mcdm("explain", matrix, "--format", "json").stdout)
    assert document["weakest_side"] == {"svm": {"lowest": 0.7}, "knn": {"lowest": 0.6}}
    table = mcdm("explain", matrix, "--table", "weakest-side", "--format", "csv").stdout
    assert table.splitlines()[1:] == ["svm,0.7", "knn,0.6"]


def test_custom_analysis_is_in_the_report(matrix):
    report = mcdm_bc.report(matrix)
    for expected in (
        "Its lowest value is 0.7.",
        MinimumValueAnalysis.title,
        "<td>0.6000</td>",
        "Lower is",
    ):
        assert expected in report.html
    assert "weakest_side" in report.figures
    assert report.methods["Uncertainty"].endswith("The lowest value of each was noted.")
    assert MinimumValueAnalysis.compute_count == 1


def test_result_is_lazy_and_cached(mcdm, matrix):
    assert mcdm("explain", matrix, "--table", "stability").exit_code == 0
    explanation = mcdm_bc.explain(matrix)
    assert MinimumValueAnalysis.compute_count == 0
    assert explanation.weakest_side is explanation.weakest_side
    assert MinimumValueAnalysis.compute_count == 1


def test_run_analysis_is_skipped_for_a_matrix(mcdm, matrix, monkeypatch):
    class Cases(RunAnalysis):
        name, title = "cases", "Cases by class"

        def compute(self):
            return pd.Series(self.run.data.class_counts)

    monkeypatch.setitem(ANALYSES, Cases.name, Cases)
    assert mcdm_bc.explain(matrix).cases is None
    assert Cases.title not in mcdm_bc.report(matrix).html
    assert_diagnostic(mcdm("explain", matrix, "--table", "cases").diagnostics, "run-required")


def test_importing_the_analyses_does_not_import_matplotlib():
    program = "import sys, mcdm_bc.cli.explain; sys.exit('matplotlib' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0
