"""Tests of `criteria ask` and `criteria merge`."""

import io
import tomllib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mcdm_bc
from mcdm_bc.decision import list_builtin_files, load_criteria
from mcdm_bc.decision.criteria_toml import format_criteria_toml
from tests.assertions import assert_diagnostic

RUN = Path(__file__).parents[1] / "formats" / "1" / "run"
CARS = pd.DataFrame(
    np.random.default_rng(0).uniform(1, 9, (5, 5)).round(1),
    pd.Index(list("vwxyz"), name="name"),
    ["quality", "price", "comfort", "safety", "style"],
)
DIRECTIONS = {name: {"direction": "min" if name == "price" else "max"} for name in CARS}
# In order: keep all criteria, the best, the worst, best to worst, best to others, others to worst.
REZAEIS_ANSWERS = "\nprice\n5\n8\n2\n4\n3\n4\n4\n2\n"
SCORES = "model,recall,auc,fit_time\na,0.80,0.95,1\nb,0.95,0.90,8\nc,0.90,0.93,2\n"


@pytest.fixture
def scores(tmp_path):
    (tmp_path / "scores.csv").write_text(SCORES)
    return tmp_path / "scores.csv"


def test_ask_reproduces_the_published_best_worst_weights(monkeypatch, tmp_path):
    monkeypatch.setattr("sys.stdin", io.StringIO(REZAEIS_ANSWERS))
    criteria = mcdm_bc.ask(CARS, DIRECTIONS, out=tmp_path / "ours.toml")
    ranking = mcdm_bc.rank(CARS, tmp_path / "ours.toml")
    pd.testing.assert_frame_equal(ranking.flows, mcdm_bc.rank(CARS, criteria).flows)
    weights = np.array([16, 28, 8, 10, 3]) / 65
    assert ranking.weights.tolist() == pytest.approx(weights, abs=1e-4)
    # The preference is linear over each range, so the flows are proportional to the weighted sum of
    # the range-normalized values.
    weighted_sum = ((CARS - CARS.mean()) / (CARS.max() - CARS.min()) * [1, -1, 1, 1, 1]) @ weights
    np.testing.assert_allclose(
        ranking.flows["phi"], 5 / 4 * weighted_sum[ranking.alternatives], atol=1e-3
    )


def test_ask_shows_ranges_and_prompts_again_after_invalid_input(mcdm, scores):
    result = mcdm("criteria", "ask", scores, input="1,9\nall\nsensitivity\n1\n3\n0\n6\n2\n3\n")
    assert "0.800 → 0.950" in result.stderr
    assert "8 → 1" in result.stderr
    assert_diagnostic(result.diagnostics, "invalid-answer", "2 (roc_auc), 3 (fit_time)")
    assert_diagnostic(result.diagnostics, "invalid-answer", "1 to 9")
    entries = tomllib.loads(result.stdout)["criteria"]
    assert [entry["weight"][1] for entry in entries.values()] == [0.6, 0.3, 0.1]
    assert entries["fit_time"]["p"] == 8


@pytest.mark.parametrize(
    ("next_answers", "relation"), [("y\n6\n2\n3\n", "within"), ("n\n", "beyond")]
)
def test_ask_offers_to_repeat_inconsistent_answers(mcdm, scores, next_answers, relation):
    result = mcdm("criteria", "ask", scores, input=f"\n1\n3\n6\n5\n5\n{next_answers}")
    assert "25 × fit_time" in " ".join(result.stderr.split())
    assert f"{relation} the limit" in tomllib.loads(result.stdout)["description"]


def test_nothing_is_saved_if_input_ends_early_or_the_output_exists(mcdm, scores, tmp_path):
    out = tmp_path / "ours.toml"
    result = mcdm("criteria", "ask", scores, "-o", out, input="\n1\n")
    assert (result.exit_code, out.exists()) == (2, False)
    out.write_text("mine")
    assert_diagnostic(mcdm("criteria", "ask", scores, "-o", out).diagnostics, "output-exists", out)
    result = mcdm("criteria", "merge", "general", "clinical", "-o", out)
    assert_diagnostic(result.diagnostics, "output-exists", out)
    assert out.read_text() == "mine"


def test_ask_weights_a_group_as_one_criterion_and_keeps_the_cutoff(monkeypatch, tmp_path):
    monkeypatch.setattr("sys.stdin", io.StringIO("\nrates\n3\n"))
    groups = {"rates": {"weight": 1, "members": ["recall", "f1"]}}
    mcdm_bc.ask(RUN, {"groups": groups, "criteria": {"roc_auc": 1}}, out=tmp_path / "ours.toml")
    ranking = mcdm_bc.rank(RUN, tmp_path / "ours.toml")
    assert ranking.by_group.weights.to_dict() == pytest.approx({"roc_auc": 0.25, "rates": 0.75})
    assert ranking.criteria_config.cutoff == "own"


def test_merged_file_equals_the_consensus_and_spans_the_members_weights(mcdm, scores, tmp_path):
    files = [tmp_path / "doctor.csv", tmp_path / "nurse.toml"]
    files[0].write_text("criterion,weight,require\nsensitivity,8,>=0.85\nauc,2,\n")
    files[1].write_text("[criteria]\nrecall = 2\nroc_auc = 2\nfit_time = 1\n")
    assert mcdm("criteria", "merge", *files, "-o", tmp_path / "both.toml").exit_code == 0
    ranking = mcdm_bc.rank(scores, tmp_path / "both.toml")
    pd.testing.assert_frame_equal(ranking.flows, mcdm_bc.compare(scores, files).consensus)
    assert ranking.criteria[0].weight.vertices == (0.4, 0.6, 0.8)
    assert_diagnostic(mcdm("criteria", "merge", files[0]).diagnostics, "too-few-panel-members")


def test_merged_file_keeps_the_fallback_weights(tmp_path):
    table = mcdm_bc.load_run(RUN).matrix
    mcdm_bc.merge(["screening", "clinical"], out=tmp_path / "both.toml")
    assert load_criteria(tmp_path / "both.toml").cutoff == "recall>=0.95"
    expected = mcdm_bc.compare(table, ["screening", "clinical"]).consensus
    pd.testing.assert_frame_equal(
        mcdm_bc.rank(table, tmp_path / "both.toml").flows, expected, atol=1e-5
    )


CRITERIA_WITH_ALL_FIELDS = {
    "cutoff": "risk>=0.1",
    "scale": {"key": [0.9, 1, 1]},
    "criteria": {
        "f2": {"metric": "fbeta", "beta": 2, "weight": 3},
        "recall": {
            "weight": 1,
            "preference": "linear",
            "q": 0.01,
            "p": 0.1,
            "require": [">0", "<1"],
        },
        'the "dose"': {"target": 5, "scale": "log", "missing": "neutral", "weight": "key"},
        "support": {"direction": "max", "labels": ["poor", "good"], "weight": [0, 1, 3]},
    },
    "groups": {"finding cases": {"weight": "H", "members": ["f2", "recall"]}},
}


@pytest.mark.parametrize("source", [CRITERIA_WITH_ALL_FIELDS, *list_builtin_files()])
def test_criteria_round_trip_through_toml(source):
    def normalize_criteria(criteria):
        specs = (criteria.specs, criteria.fallback_specs)
        specs, fallback = (
            [replace(spec, optional=False) for spec in spec_list] for spec_list in specs
        )
        return replace(criteria, name="", specs=specs, fallback_specs=fallback)

    criteria = load_criteria(source)
    assert normalize_criteria(
        load_criteria(tomllib.loads(format_criteria_toml(criteria)))
    ) == normalize_criteria(criteria)


def test_the_rainbow_shows_groups_and_its_table_their_members(mcdm, scores, tmp_path):
    path = tmp_path / "groups.toml"
    path.write_text(
        '[groups.quality]\nweight = 3\nmembers = ["recall", "auc"]\n[criteria]\nfit_time = 1\n'
    )
    assert "b quality" in mcdm("explain", scores, "-c", path).stdout
    assert "b recall" in mcdm("explain", scores, "-c", path, "--table", "contributions").stdout
    assert "quality (group)" in mcdm("criteria", "show", path).stdout
    ranking = mcdm_bc.rank(scores, path)
    pd.testing.assert_frame_equal(ranking.by_group.flows, ranking.flows)
