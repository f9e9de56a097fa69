import io
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from rich.cells import cell_len

import mcdm_bc
from mcdm_bc.decision.analysis import MAX_PAIRWISE_ALTERNATIVES
from mcdm_bc.diagnostics import Diagnostic, Option
from mcdm_bc.explanation import ANALYSES
from mcdm_bc.explanation.multi_dataset import MultiDatasetAnalysis
from mcdm_bc.explanation.subgroups import SubgroupAnalysis
from mcdm_bc.persistence import save_run
from mcdm_bc.presentation.terminal.ranking import render_rainbow_bars
from tests.assertions import assert_diagnostic
from tests.decision.published import BRANS
from tests.runs.synthetic import (
    make_samples,
    make_synthetic_run,
    simulate_predictions,
    simulate_run,
)

EXAMPLE = Path(__file__).parents[2] / "examples" / "mustapha2022"
PAPER_ARGUMENTS = (EXAMPLE / "table3.csv", "-c", EXAMPLE / "criteria.toml")
EDGE_CASE_MATRICES = {
    "one row": "model,recall,f1\na,0.9,0.8\n",
    "one column": "model,recall\na,0.9\nb,0.8\n",
    "equal rows": "model,recall,f1\na,0.9,0.8\nb,0.9,0.8\n",
    "constant column": "model,recall,f1\na,0.9,0.8\nb,0.9,0.7\nc,0.9,0.6\n",
    "named like columns": "model,recall,f1\nphi,0.9,0.7\ncriterion,0.8,0.8\nφ,0.7,0.9\n",
}


@pytest.fixture(autouse=True)
def _terminal_width(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory):
    separations = {"svm": 2.5, "svm+smote-enn": 2.45, "knn": 2, "nb": 1.5, "noise": 0}
    measurements = {name: {"scaling_impact": 0.01 * len(name)} for name in separations}
    return save_run(
        simulate_run(separations, measurements=measurements), tmp_path_factory.mktemp("r")
    ).directory


def get_unwrapped_stdout(result):
    assert result.exit_code == 0, result.output
    return " ".join(result.stdout.split())


def test_json_has_the_documented_keys(mcdm):
    document = json.loads(mcdm("explain", *PAPER_ARGUMENTS, "--format", "json").stdout)
    for row in document["ranking"]:
        assert sum(document["contributions"][row["alternative"]].values()) == pytest.approx(
            row["phi"]
        )
    assert document["stability"]["recall"]["winner"] == [0, 1]
    assert len(document["stability"]["recall"]["order"]) == 2
    assert document["first_place"]["SVM"] == 1
    assert document["incomparable"] == []
    assert document["statistics"] is None


def test_run_explanation_is_deterministic_and_matches_rank(mcdm, run_directory):
    first, second = (mcdm("explain", run_directory, "--format", "json").stdout for _ in range(2))
    assert first == second
    document = json.loads(first)
    ranking_rows = json.loads(mcdm("rank", run_directory, "--format", "json").stdout)["ranking"]
    assert document["first_place"] == {
        row["alternative"]: row["first_place"] for row in ranking_rows
    }
    assert document["acceptability"]["held_fixed"] == ["scaling_impact"]
    interval = document["statistics"]["intervals"]["knn"]["recall"]
    assert interval["low"] < interval["estimate"] < interval["high"]
    assert set(document["statistics"]["tests"]["f1"]) == set(document["first_place"]) - {
        *document["winners"]
    }


def test_terminal_output_lists_fixed_inputs_and_fits_80_columns(mcdm, run_directory):
    result = mcdm("explain", run_directory, "--all")
    for expected in "Held fixed: scaling_impact", "bootstrap sample of the cases", "noise: not":
        assert expected in get_unwrapped_stdout(result)
    assert max(map(cell_len, result.stdout.splitlines())) <= 80
    assert "…" not in result.stdout


def test_summary_states_winner_strengths_tradeoffs_and_stability():
    sentences = mcdm_bc.explain(BRANS.matrix, BRANS.criteria_entries).summary
    assert sentences[0].startswith("A5 ranks first of 6, with a net flow of +0.2929; A2 is next")
    assert sentences[1] == "A5 is the best, or nearly so, on C4 (2)."
    assert "A4 does better on C1 (40 against 52)" in sentences[2]
    # crisp inputs are not sampled
    assert sentences[3].startswith("The smallest change of one weight")


@pytest.mark.parametrize(
    "name",
    [
        name
        for name, analysis_type in ANALYSES.items()
        if not issubclass(analysis_type, MultiDatasetAnalysis | SubgroupAnalysis)
        and name not in ("blend", "experts")
    ],
)
def test_every_table_prints_and_exports(mcdm, run_directory, name):
    assert len(mcdm("explain", run_directory, "--table", name).stdout.splitlines()) >= 5
    csv_text = mcdm("explain", run_directory, "--table", name, "--format", "csv").stdout
    assert len(pd.read_csv(io.StringIO(csv_text)).columns) > 1


@pytest.mark.parametrize(
    ("output_format", "expected"), [("markdown", "| SVM |"), ("latex", "SVM &")]
)
def test_markdown_and_latex_contain_the_contributions(mcdm, output_format, expected):
    assert expected in mcdm("explain", *PAPER_ARGUMENTS, "--format", output_format).stdout


def test_a_pair_is_compared_in_argument_order(mcdm, run_directory):
    assert "svm leads nb by" in get_unwrapped_stdout(mcdm("explain", run_directory, "nb", "svm"))
    pair = json.loads(mcdm("explain", run_directory, "nb", "--format", "json").stdout)["pair"]
    assert pair["a"] == "nb"
    assert pair["lead"] < 0
    assert pair["tests"]["accuracy"]["worse"] > 0.9


def test_metric_option_accepts_an_alias(mcdm, run_directory):
    assert "each competitor on roc_auc" in get_unwrapped_stdout(
        mcdm("explain", run_directory, "--metric", "AUC")
    )


@pytest.mark.parametrize(
    ("arguments", "code", "value"),
    [
        (["smv"], "unknown-name", "Did you mean 'svm'?"),
        (["svm", "svm"], "duplicate-alternative", "svm"),
        (["noise"], "excluded-alternative", "chance"),
        (["--table", "stabilty"], "unknown-name", "Did you mean 'stability'?"),
        (["--metric", "recal"], "unknown-name", "Did you mean 'recall'?"),
    ],
)
def test_invalid_arguments_are_rejected(mcdm, run_directory, arguments, code, value):
    result = mcdm("explain", run_directory, *arguments)
    assert result.exit_code == 2
    assert_diagnostic(result.diagnostics, code, value)


def test_several_criteria_files_need_a_consensus(mcdm, run_directory):
    result = mcdm("explain", run_directory, "-c", "general", "-c", "screening")
    assert result.exit_code == 2
    assert_diagnostic(result.diagnostics, "too-many-criteria-files", Option("consensus"))


def test_a_matrix_has_no_intervals(mcdm):
    result = mcdm("explain", *PAPER_ARGUMENTS, "--table", "intervals")
    assert result.exit_code == 2
    assert_diagnostic(result.diagnostics, "run-required")


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("name", EDGE_CASE_MATRICES)
def test_edge_case_matrices_are_explained(mcdm, name):
    assert (
        "nan"
        not in get_unwrapped_stdout(mcdm("explain", "-", input=EDGE_CASE_MATRICES[name])).split()
    )
    document = json.loads(
        mcdm("explain", "-", "--format", "json", input=EDGE_CASE_MATRICES[name]).stdout
    )
    assert sum(document["first_place"].values()) == pytest.approx(1)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(
    ("classes", "folding", "separations"),
    [(3, {}, [2, 1.8]), (2, {"holdout": 0.5}, [2, 1.8]), (2, {}, [2]), (2, {}, [90, 90, 2])],
    ids=["three classes", "one test set", "one candidate", "perfect"],
)
def test_edge_case_runs_are_explained(mcdm, tmp_path, classes, folding, separations):
    rng = np.random.default_rng(0)
    samples = make_samples(rng.integers(classes, size=200), **folding)
    with np.errstate(over="ignore"):
        predictions = {
            f"m{i}": simulate_predictions(samples, separation, rng)
            for i, separation in enumerate(separations)
        }
    save_run(make_synthetic_run(samples, predictions), tmp_path)
    assert "What to expect of" in get_unwrapped_stdout(mcdm("explain", tmp_path, "--all"))
    assert "--all shows" in mcdm("explain", tmp_path).stdout
    statistics = json.loads(mcdm("explain", tmp_path, "--format", "json").stdout)["statistics"]
    undefined_metrics = {
        name for name, row in statistics["intervals"]["m0"].items() if None in row.values()
    }
    assert undefined_metrics <= {
        "calibration_slope",
        "calibration_intercept",
    }  # undefined under perfect separation


def test_markup_and_control_characters_in_names_are_escaped(mcdm):
    matrix = "model,recall,f1\n[red]a[/red],0.9,0.7\n=b\x1b[2J,0.8,0.8\n"
    output = get_unwrapped_stdout(mcdm("explain", "-", input=matrix))
    assert "[red]a[/red]" in output
    assert "\x1b" not in output
    assert "'=b" in mcdm("explain", "-", "=b\x1b[2J", "--format", "csv", input=matrix).stdout


def test_rainbow_bars_share_a_scale_and_a_zero_line():
    bars = render_rainbow_bars(pd.DataFrame([[0.4, 0.2, -0.1], [-0.4, -0.2, 0.1]]), 14)
    assert [bar.plain for bar in bars] == ["     c│aaaabb", "bbaaaa│c"]


def test_pairwise_analyses_of_a_large_matrix_are_truncated_with_a_note():
    values = np.random.default_rng(0).random((3000, 3))
    explanation = mcdm_bc.explain(pd.DataFrame(values, columns=["recall", "f1", "npv"]))
    assert explanation.acceptability.ranks.shape == (
        MAX_PAIRWISE_ALTERNATIVES,
        MAX_PAIRWISE_ALTERNATIVES,
    )
    assert len(explanation.contributions) == len(explanation.first_place) == 3000
    assert f"only the {MAX_PAIRWISE_ALTERNATIVES} leaders" in explanation.summary[-1]
    assert "<table" in explanation._repr_html_()


@pytest.mark.parametrize(("group_count", "expected"), [(300, "is firm"), (6, "rests on only 6")])
def test_a_lead_is_not_robust_with_few_groups(group_count, expected):
    run = simulate_run(
        {"a": 3, "b": 1.5}, split_options={"folds": 3, "group": np.arange(300) % group_count}
    )
    assert expected in mcdm_bc.explain(run).summary[4]


def test_overview_fits_one_screen_and_states_what_changes_the_winner(mcdm, tmp_path):
    (path := tmp_path / "m.csv").write_text("model,recall,f1\na,0.99,0.8\nb,0.8,0.99\n")
    result = mcdm("explain", path, "--weight", "recall=3")
    assert "b wins if you raise the share of f1 from 25.0% to over 50.0%" in result.stdout.lower()
    result = mcdm("explain", *PAPER_ARGUMENTS)
    assert len(result.stdout.splitlines()) <= 36
    assert "φ: net flow" in result.stdout
    assert "Dominated" not in result.stdout
    assert "Dominated" in mcdm("explain", *PAPER_ARGUMENTS, "--all").stdout


def test_notices_of_a_run_are_not_repeated(mcdm, tmp_path):
    notice = Diagnostic("example", t"A column was dropped.")
    save_run(replace(simulate_run({"a": 2, "b": 1}), notices=(notice,)), tmp_path)
    assert notice in mcdm("rank", tmp_path).stderr
    result = mcdm("explain", tmp_path)
    assert notice not in result.output
    assert "the run's 1 note" in get_unwrapped_stdout(result)


@pytest.mark.parametrize(
    "arguments", [["rank"], ["rank", "-c", "screening", "-c", "general"], ["explain", "--all"]]
)
def test_no_name_is_split_at_80_columns(mcdm, tmp_path, arguments):
    names = [
        "StackedEnsemble_BestOfFamily_1_AutoML_1_20240101",
        "GradientBoostingClassifier+smote-enn",
        "lr",
    ]
    values = np.random.default_rng(0).uniform(0.8, 1, (3, 3))
    columns = ["recall", "specificity", "roc_auc"]
    pd.DataFrame(values, pd.Index(names, name="model"), columns).to_csv(path := tmp_path / "m.csv")
    stdout = mcdm(*arguments, path).stdout
    for name in names[:2]:
        assert stdout.count(name[:7]) == stdout.count(name) > 0
    assert all(cell_len(line) <= 80 for line in stdout.splitlines() if str(path) not in line)


@pytest.mark.parametrize(
    ("condition", "reason"),
    [
        ("predict_time<=1ms", "predict_time is 4 ms, not <= 1ms"),
        ("predict_time <= 0.543 ms", "predict_time is 4 ms, not <= 0.543 ms"),
        ("predict_time<=0.001", "predict_time is 0.004, not <= 0.001"),
        ("model_size<1 MB", "model_size is 2.5 MB, not < 1 MB"),
        ("samples_needed<1,000", "samples_needed is 1200, not < 1,000"),
    ],
)
def test_requirement_takes_the_printed_units(mcdm, tmp_path, condition, reason):
    measurements = {
        "a": {"predict_time": 0.000543, "model_size": 2770, "samples_needed": 40},
        "b": {"predict_time": 0.004, "model_size": 2.5e6, "samples_needed": 1200},
    }
    save_run(simulate_run({"a": 2, "b": 2}, measurements=measurements), tmp_path)
    output = get_unwrapped_stdout(
        mcdm("rank", tmp_path, "-c", "deployment", "--require", condition)
    )
    for expected in "predict/1,000 rows", "0.543 ms", f"Excluded b: {reason} Next":
        assert expected in output
