"""Studies on several datasets."""

import json

import numpy as np
import pandas as pd
import pytest

import mcdm_bc
from tests.assertions import assert_diagnostic, raises_diagnostic

STUDY = """
data = ["leeds.csv", { data = "york.csv", target = "outcome", drop = ["x2"] }]
target = "sick"
models = ["lr", "nb"]
resamplers = ["none"]
probes = false
jobs = 1
out = "runs"
[validation]
folds = 3
repeats = 1
"""


@pytest.fixture
def study(tmp_path):
    for seed, (name, target) in enumerate([("leeds", "sick"), ("york", "outcome")]):
        is_positive = np.arange(120) < 45
        values = np.random.default_rng(seed).normal(is_positive[:, None], size=(120, 3)).round(3)
        table = (
            pd.DataFrame(values)
            .add_prefix("x")
            .assign(**{target: np.where(is_positive, "yes", "no")})
        )
        table.sample(frac=1, random_state=0).to_csv(tmp_path / f"{name}.csv", index=False)
    (tmp_path / "study.toml").write_text(STUDY)
    return tmp_path / "study.toml"


@pytest.mark.slow
def test_worker_process_reloads_the_plan_for_each_dataset(study):
    local_runs = mcdm_bc.evaluate(study)
    worker_runs = mcdm_bc.evaluate(study, timeout=60, out=study.with_name("by-a-worker"))
    for local_run, worker_run in zip(local_runs, worker_runs, strict=True):
        pd.testing.assert_series_equal(local_run.matrix["log_loss"], worker_run.matrix["log_loss"])


@pytest.mark.slow
def test_multiple_datasets_give_one_run_each_and_one_ranking(study, mcdm, tmp_path):
    run_output = json.loads(mcdm("run", study, "--format", "json").stdout)
    directories = [tmp_path / "runs" / name for name in ("leeds", "york")]
    assert run_output["data_sets"] == ["leeds.csv", "york.csv"]
    assert "x2" in mcdm_bc.load_run(directories[1]).data.dropped
    for sources in directories, [tmp_path / "runs"]:
        rank_output = json.loads(mcdm("rank", *sources, "--format", "json").stdout)
        assert (rank_output["ranking"], rank_output["across"]) == (
            run_output["ranking"],
            run_output["across"],
        )

    for options in (
        {},
        {"cutoff": "recall>=0.9"},
        {"criteria": {"f2": {"metric": "fbeta", "beta": 2}}},
    ):
        dataset_flows = [
            mcdm_bc.rank(directory, **options).flows["phi"] for directory in directories
        ]
        combined_flows = mcdm_bc.rank(mcdm_bc.evaluate(study), **options).flows["phi"]
        assert combined_flows.to_dict() == pytest.approx((sum(dataset_flows) / 2).to_dict())

    ratings = pd.DataFrame({"trust": ["H", "L"]}, ["lr", "nb"])
    joined_ranking = mcdm_bc.rank(directories, join=ratings, weights={"trust": "VH:max"})
    assert mcdm_bc.rank(joined_ranking, require="trust>=H").winners == ["lr"]
    assert "Across the data sets" in mcdm("explain", *directories, "--all").stdout
    assert_diagnostic(
        mcdm("rank", directories[0], directories[0]).diagnostics, "duplicate-data-set"
    )
    assert mcdm("fit", tmp_path / "runs", "-o", tmp_path / "model.skops").exit_code == 2
    (directories[1] / "run.json").unlink()  # as if it were interrupted
    assert "york" in mcdm("rank", tmp_path / "runs").stderr
    assert mcdm("rank", tmp_path / "runs").exit_code == 2


@pytest.mark.parametrize(
    ("data", "code", "value"),
    [
        ("[]", "empty-list", "data"),
        ('["leeds.csv", 3]', "invalid-data-entry", "study.toml"),
        ('[{ data = "leeds.csv", traget = "sick" }]', "unknown-name", "mean 'target'"),
        ('["leeds.csv", "york.csv"]', "unknown-name", "york.csv"),
    ],
)
def test_invalid_data_entry_fails_before_any_evaluation(study, tmp_path, data, code, value):
    study.write_text(f"data = {data}\n" + STUDY.split("\n", 2)[2])
    with raises_diagnostic(code, value):
        mcdm_bc.evaluate(study)
    assert not (tmp_path / "runs").exists()


@pytest.mark.slow
def test_multi_dataset_report_contains_no_cell_value_or_directory(study, tmp_path):
    table = pd.read_csv(tmp_path / "leeds.csv")
    table["ward"] = ["Secret Ward", "secret ward", "north"] * 40
    table.to_csv(tmp_path / "leeds.csv", index=False)
    runs = mcdm_bc.evaluate(study)
    assert "ecret" in " ".join(runs[0].notices)
    page = mcdm_bc.report(tmp_path / "runs").html
    assert "ecret" not in page
    assert str(tmp_path) not in page
    assert "For york.csv: The data set (york.csv) held 120 cases" in page
