import io
import json
import shlex
import subprocess
import sys
import tomllib
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import mcdm_bc
from mcdm_bc.api.ranking_options import RankingOptions
from mcdm_bc.cli.options import OUTPUT_FORMATS
from mcdm_bc.diagnostics import Diagnostic, Option
from mcdm_bc.metrics import METRICS
from mcdm_bc.persistence import save_run
from tests.assertions import assert_diagnostic
from tests.runs.synthetic import make_synthetic_run, simulate_run

RESULTS = """\
Model,Recall,Specificity,AUC,cost
eager,99%,88%,0.97,30
wary,90%,99%,0.97,10
middling,96%,95%,0.96,20
"""


@pytest.fixture(autouse=True)
def _terminal_width(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")


@pytest.fixture
def results(tmp_path):
    (tmp_path / "results.csv").write_text(RESULTS)
    return tmp_path / "results.csv"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    usability_values = {
        "samples_needed": 40.0,
        "fit_time": 0.25,
        "model_size": 2e6,
        "noise_tolerance": 0.9,
    }
    separations = {"svm": 4.0, "svm+enus": 2.0, "lr": 1.5, "constant": 0.0}
    measurements = dict.fromkeys(separations, usability_values) | {
        "lr": usability_values | {"noise_tolerance": np.nan}
    }
    base_run = simulate_run(
        separations, measurements=measurements, failed={"mlp": "it ran out of time"}
    )
    run_with_notices = replace(
        base_run,
        left_censored=("svm",),
        notices=(Diagnostic("reduced-folds", t"Folds were reduced."),),
    )
    return save_run(run_with_notices, tmp_path_factory.mktemp("run"))


def test_json_matches_the_python_ranking(mcdm, results):
    options = "-c", "screening", "--weight", "cost=L:min", "--require", "recall>=95%"
    document = json.loads(mcdm("rank", results, *options, "--format", "json").stdout)
    expected = mcdm_bc.rank(results, "screening", weights={"cost": "L:min"}, require="recall>=.95")
    assert document["ranking"] == expected.flows.reset_index().to_dict("records")
    assert document["criteria"][0] == {
        "name": "recall",
        "weight": pytest.approx(0.55),
        "direction": "max",
        "preference": "gaussian",
        "q": None,
        "p": None,
        "s": 0.02,
        "scale": "linear",
    }
    assert document["excluded"] == [{"alternative": "wary", "reason": "recall is 90%, not >= 95%"}]
    assert document["notices"] == list(expected.notices)


def test_only_results_go_to_stdout(mcdm):
    result = mcdm("rank", "-", "--format", "csv", "--top", 2, input=RESULTS)
    table = pd.read_csv(io.StringIO(result.stdout))
    assert list(table) == ["rank", "alternative", "phi", "phi_plus", "phi_minus"]
    assert list(table["rank"]) == [1, 2]
    assert_diagnostic(result.diagnostics, "unused-columns", "cost")


@pytest.mark.parametrize("output_format", OUTPUT_FORMATS)
@pytest.mark.parametrize(
    "extra_flags", [[], ["-c", "confirmation"], ["-c", "equal", "--consensus"]]
)
def test_every_format_names_every_alternative(mcdm, results, output_format, extra_flags):
    result = mcdm("rank", results, "-c", "screening", *extra_flags, "--format", output_format)
    assert result.exit_code == 0
    assert all(name in result.stdout for name in ("eager", "wary", "middling"))


def test_consensus_is_the_mean_flow_of_several_criteria_files(mcdm, results):
    flags = "-c", "screening", "-c", "confirmation", "--consensus"
    document = json.loads(mcdm("rank", results, *flags, "--format", "json").stdout)
    assert [ranking["ranking"][0]["alternative"] for ranking in document["rankings"]] == [
        "eager",
        "wary",
    ]
    flows_by_file = [
        {row["alternative"]: row["phi"] for row in ranking["ranking"]}
        for ranking in document["rankings"]
    ]
    for row in document["consensus"]["ranking"]:
        assert row["phi"] == pytest.approx(
            np.mean([phi[row["alternative"]] for phi in flows_by_file])
        )
    assert "screening picks eager for Recall" in mcdm("rank", results, *flags).stdout


def test_top_never_splits_a_tie(mcdm):
    result = mcdm("rank", "-", "--top", 1, input="name,recall\na,0.9\nb,0.9\nc,0.8\n")
    assert "a and b share first place" in result.stdout
    assert "1 more not shown" in result.stdout


def test_names_are_escaped_and_wrapped_to_the_terminal(mcdm):
    long_name = "a very long name " * 5
    matrix = f"name,recall\n[red]x[/red] :smile:,0.9\n\x1b[2Jy,0.8\n007,0.7\n{long_name}end,0.6\n"
    output = mcdm("rank", "-", input=matrix).stdout
    assert "[red]x[/red] :smile:" in output
    assert "\x1b" not in output
    assert "007" in output
    assert "end" in output
    assert "…" not in output
    assert max(map(len, output.splitlines())) <= 80


def test_run_table_shows_weights_ranks_and_exclusions(mcdm, run):
    result = mcdm("rank", run.directory)
    lines = result.stdout.splitlines()
    assert f"positive class M ({run.data.class_counts['M']})" in lines[0]
    assert lines[3].startswith("Weights: general")
    assert lines[7].split()[:2] == ["1", "svm"]
    assert lines[7].count("█") == 5
    assert "constant: not clearly better than chance" in result.stdout
    assert "mlp: it ran out of time" in result.stdout
    assert lines[-1].endswith(f"mcdm-bc explain {run.directory}")
    assert max(map(len, lines[:-1])) <= 80
    assert_diagnostic(
        result.diagnostics, "unavailable-criteria", "scaling_impact and tuning_impact"
    )


def test_run_output_shows_censored_values_missing_values_and_notices(mcdm, run):
    weights = "--weight", "samples_needed=9", "--weight", "noise_tolerance=8"
    lines = mcdm("rank", run.directory, *weights).stdout.splitlines()
    rows = {line.split()[1]: line for line in lines[7:10]}
    assert "≤ 40" in rows["svm"]
    assert "≤" not in rows["lr"]
    assert "–" in rows["lr"]
    document = json.loads(mcdm("rank", run.directory, "--format", "json").stdout)
    assert "Folds were reduced." in document["notices"]
    assert [entry["alternative"] for entry in document["excluded"]] == ["constant", "mlp"]


def test_joined_ratings_affect_the_ranking_of_a_run(mcdm, run, tmp_path):
    (tmp_path / "ratings.csv").write_text("model,clarity\nsvm,L\nlr,VH\n")
    options = "--join", tmp_path / "ratings.csv", "--weight", "clarity=99:max"
    first_row = mcdm("rank", run.directory, *options).stdout.splitlines()[7]
    assert first_row.split()[1] == "lr"
    assert "VH" in first_row


def test_no_alternatives_error_lists_each_exclusion(mcdm, run):
    result = mcdm("rank", run.directory, "--require", "fit_time<0.1")
    assert (result.exit_code, result.stdout) == (1, "")
    assert_diagnostic(
        result.diagnostics, "no-alternatives", "svm+enus: fit_time is 0.25, not < 0.1"
    )
    assert "mlp: it ran out of time" in result.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["-c", "absent.toml"], "absent.toml"),
        (["--weight", "recall"], "NAME=WEIGHT"),
        (["--weight", "recal=H"], "Did you mean 'recall'"),
        (["--join", "absent.csv"], "absent.csv"),
        (["--top", 0], "--top"),
    ],
)
def test_invalid_options_are_rejected(mcdm, results, options, message):
    result = mcdm("rank", results, *options)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


def test_a_negative_weight_is_rejected_with_its_option(mcdm, results):
    result = mcdm("rank", results, "--weight", "recall=-1")
    assert (result.exit_code, result.stdout) == (2, "")
    assert_diagnostic(result.diagnostics, "negative-weight", Option("weights", {"recall": "-1"}))


def test_a_consensus_needs_two_criteria_files(mcdm, results):
    result = mcdm("rank", results, "--consensus")
    assert (result.exit_code, result.stdout) == (2, "")
    assert_diagnostic(result.diagnostics, "too-few-criteria-files", Option("consensus"))


@pytest.mark.parametrize(
    ("matrix", "winner"),
    [
        (",recall\n07,0.8\n08,0.9\n", "08"),
        (",label,recall\n0,a,0.8\n1,b,0.9\n", "b"),
        ("recall,Model\n0.8,a\n0.9,NA\n", "NA"),
        ("recall,f1\n0.8,0.5\n0.9,0.6\n", "2"),
    ],
)
def test_name_column_is_inferred(mcdm, matrix, winner):
    document = json.loads(mcdm("rank", "-", "--format", "json", input=matrix).stdout)
    assert document["ranking"][0]["alternative"] == winner


def test_duplicate_names_are_rejected(mcdm):
    result = mcdm("rank", "-", input="name,recall\na,0.9\nb,0.8\na,0.7\n")
    assert result.exit_code == 2
    assert "'a'" in result.stderr


def test_criteria_are_validated_before_a_run():
    RankingOptions(["small-data"], require=["recall>0.99"]).resolve_config_for_run(METRICS, "ab")
    for options in (
        RankingOptions([{"samples_needed": "H"}]),
        RankingOptions([{"recall": {"preference": "level", "q": 0, "require": "> 0.9"}}]),
        RankingOptions(require=["recall>=95"]),
    ):
        with pytest.raises(mcdm_bc.InputError):
            options.resolve_config_for_run(METRICS, "ab")


def test_criteria_list_show_and_new(mcdm, results, run, tmp_path):
    entries = json.loads(mcdm("criteria", "list", "--format", "json").stdout)
    assert {"general", "small-data", "entropy"} < {entry["name"] for entry in entries}
    assert tomllib.loads(mcdm("criteria", "show", "screening").stdout)["criteria"]["npv"]
    template = tomllib.loads(mcdm("criteria", "new", run.directory).stdout)
    pd.testing.assert_frame_equal(mcdm_bc.rank(run, template).flows, mcdm_bc.rank(run).flows)

    criteria_path = tmp_path / "mine.toml"
    assert mcdm("criteria", "new", results, "-o", criteria_path).exit_code == 0
    assert "specificity" in mcdm("criteria", "show", criteria_path).stdout
    criteria_path.write_text(criteria_path.read_text() + "# edited\n")
    assert_diagnostic(
        mcdm("criteria", "new", results, "-o", criteria_path).diagnostics, "output-exists"
    )


def test_ranking_imports_no_heavy_library(results, run):
    program = (
        "import sys; from mcdm_bc.cli import cli\n"
        "for source in sys.argv[1:]: cli(['rank', source], standalone_mode=False)\n"
        "print({'sklearn', 'xgboost', 'scipy', 'matplotlib', 'pymcdm', 'mcdm_bc.data', 'textual'}"
        " & set(sys.modules))"
    )
    output = subprocess.check_output([sys.executable, "-c", program, results, run.directory])
    assert output.splitlines()[-1] == b"set()"


def test_run_ranking_reports_rank_1_acceptability(mcdm, run, tmp_path):
    document = json.loads(mcdm("rank", run.directory, "--format", "json").stdout)
    assert [row["first_place"] for row in document["ranking"]] == pytest.approx([1, 0, 0], abs=0.02)
    assert document["toss_up"] == []
    assert document["confidence_set"] == [document["ranking"][0]["alternative"]]
    assert [row["p_beats_winner"] for row in document["ranking"]] == pytest.approx(
        [None, 0, 0], abs=0.02
    )
    assert "–*" in mcdm("rank", run.directory).stdout.splitlines()[7]

    samples, (candidate, *_) = run.cases, run.candidates
    tied_run = make_synthetic_run(samples, dict.fromkeys(["a", "b"], candidate.predictions))
    output = mcdm("rank", save_run(tied_run, tmp_path).directory).stdout
    assert "50%*" in output
    assert "b is statistically tied with a" in output


def test_suggested_explain_command_repeats_the_read_options(mcdm, tmp_path):
    path = tmp_path / "sheets.xlsx"
    with pd.ExcelWriter(path) as workbook:
        for sheet, recalls in ("old", [0.9, 0.8]), ("new", [0.7, 0.8]):
            scores = pd.DataFrame({"model": ["a", "b"], "recall": recalls})
            scores.to_excel(workbook, sheet_name=sheet, index=False)
    output = mcdm("rank", path, "--sheet", "new", "--header").stdout
    _, *arguments = shlex.split(output.partition("Next, see why: ")[2])
    assert "b ranks first" in mcdm(*arguments).stdout
