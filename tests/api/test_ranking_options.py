"""Every command and function applies the ranking options in the same way."""

import json

import pandas as pd
import pytest

import mcdm_bc
from tests import datasets
from tests.assertions import raises_diagnostic

pytestmark = pytest.mark.usefixtures("blank_charts")
MODELS = ["lr", "nb", "dt"]


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    X, y = datasets.make_numeric()
    path = tmp_path_factory.mktemp("cases") / "cases.csv"
    X.assign(y=y).to_csv(path, index=False)
    return path


@pytest.fixture(scope="module")
def run(table):
    return datasets.evaluate(table, "y", models=MODELS)


@pytest.mark.slow
def test_a_run_keeps_its_criteria_and_joined_table_when_the_files_change(table, mcdm, tmp_path):
    criteria_path, ease_path, run_directory = (
        tmp_path / "mine.toml",
        tmp_path / "ease.csv",
        tmp_path / "run",
    )
    criteria_path.write_text(
        '[criteria]\nroc_auc = "VL"\nease = { weight = "VH", direction = "max" }'
    )
    ease_path.write_text("model,ease\nlr,L\nnb,M\ndt,VH\n")
    study_flags = f"--target y --models {','.join(MODELS)} --folds 3 --jobs 1 --no-probes".split()
    ranking_flags = [
        "-c",
        criteria_path,
        "--join",
        ease_path,
        "--weight",
        "recall=VL",
        "--require",
        "ease>=M",
    ]
    run_result = mcdm(
        "run", table, *study_flags, *ranking_flags, "--resamplers", "none", "--out", run_directory
    )
    criteria_path.write_text('[criteria]\nroc_auc = "VH"')
    ease_path.unlink()
    assert mcdm("rank", run_directory).stdout == run_result.stdout
    assert json.loads(mcdm("explain", run_directory, "--format", "json").stdout)["winners"] == [
        "dt"
    ]
    assert "Saved dt," in mcdm("fit", run_directory, "-o", tmp_path / "model.skops").stdout
    assert mcdm_bc.report(run_directory).html == mcdm_bc.report(mcdm_bc.rank(run_directory)).html
    assert list(mcdm_bc.rank(run_directory).excluded) == ["lr"]
    assert list(mcdm_bc.rank(run_directory, criteria_path).weights.index) == ["roc_auc"]


@pytest.mark.slow
def test_a_ranking_is_a_source_and_takes_further_options(run):
    ranking = mcdm_bc.rank(run, "clinical")
    winner = ranking.winners[0]
    requirement = f"log_loss>{run.matrix.loc[winner, 'log_loss'] + 1e-9}"
    assert mcdm_bc.rank(ranking).flows.equals(ranking.flows)
    assert mcdm_bc.compare(ranking, ["clinical", "general"]).ranks.loc[winner, "clinical"] == 1
    assert mcdm_bc.explain(ranking).tests.size
    assert mcdm_bc.fit(ranking).card.candidate == winner
    assert mcdm_bc.fit(ranking, require=requirement).card.candidate != winner
    expected = mcdm_bc.report(run, "clinical", require=requirement).html
    assert mcdm_bc.report(run, ranking, require=requirement).html == expected


@pytest.mark.slow
def test_a_consensus_is_one_ranking_for_every_function(run):
    panel = ["clinical", "deployment", {"recall": 3, "f1": 1}]
    consensus = mcdm_bc.rank(run, panel, consensus=True)
    mean_flows = sum(mcdm_bc.rank(run, criteria).flows["phi"] for criteria in panel) / 3
    assert consensus.flows["phi"].to_dict() == pytest.approx(mean_flows.to_dict())
    pd.testing.assert_frame_equal(consensus.flows, mcdm_bc.compare(run, panel).consensus)
    assert mcdm_bc.explain(run, panel, consensus=True).winner == consensus.winners[0]
    assert mcdm_bc.fit(run, criteria=panel, consensus=True).card.candidate == consensus.winners[0]
    assert "the consensus of" in mcdm_bc.report(run, panel, consensus=True).html


def test_consensus_rejects_conflicting_preference_settings(run):
    with raises_diagnostic("conflicting-criterion-settings", "roc_auc"):
        mcdm_bc.rank(run, ["clinical", {"auc": {"s": 0.2}}], consensus=True)


def test_criteria_directory_expands_to_its_files(mcdm, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scores = pd.DataFrame({"model": ["a", "b"], "recall": [0.9, 0.8], "f1": [0.7, 0.8]})
    scores.to_csv("scores.csv", index=False)
    for name in "panel", "equal":
        (tmp_path / name).mkdir()
    with raises_diagnostic("no-criteria-files", "panel"):
        mcdm_bc.rank(scores, "panel")
    (tmp_path / "panel/nurse.csv").write_text("criterion,weight\nf1,1\n")
    (tmp_path / "panel/doctor.toml").write_text("[criteria]\nrecall = 1\n")
    for name in "README.md", ".hidden.toml", "~$nurse.xlsx":
        (tmp_path / "panel" / name).write_text("not criteria")
    ranks = mcdm_bc.compare(scores, ["panel"]).ranks
    assert ranks.loc["a"].to_dict() == {"doctor": 1, "nurse": 2}
    assert [spec.name for spec in mcdm_bc.merge(["panel"]).specs] == ["recall", "f1"]
    assert mcdm_bc.rank(scores, "equal").name == "equal"
    files = ["-c", "panel/doctor.toml", "-c", "panel/nurse.csv"]
    assert (
        mcdm("rank", "scores.csv", "-c", "panel").stdout
        == mcdm("rank", "scores.csv", *files).stdout
    )
