"""Parameter counts against the design matrix's rank, and sample sizes against pmsampsize 0.1.0."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mcdm_bc
from mcdm_bc.data.dataset import count_parameters
from mcdm_bc.presentation.report.data_methods import describe_data
from mcdm_bc.statistics.intervals import MinimumSampleSize


@pytest.mark.parametrize(
    ("design", "expected"),
    [
        ((24, 0.174, 0.288), (623, 662, 221)),  # the example in its manual
        ((30, 0.05, 0.05), (5249, 1770, 73)),
        ((3, 0.5, 0.3), (74, 66, 385)),
    ],
)
def test_sample_size_criteria_match_pmsampsize(design, expected):
    size = MinimumSampleSize.from_r2(*design)
    assert (size.shrinkage, size.optimism, size.overall_risk, size.minimum) == (
        *expected,
        max(expected),
    )


@pytest.mark.parametrize(
    ("prevalence", "auc", "expected_r2"),
    [(0.174, 0.89, 0.2908), (0.4, 0.7, 0.1163), (0.05, 0.8, 0.0623)],
)
def test_r2_from_auc_matches_simulation(prevalence, auc, expected_r2):
    assert MinimumSampleSize.from_auc(1, prevalence, auc).cox_snell == pytest.approx(
        expected_r2, abs=1e-3
    )


@given(st.integers(0, 10_000), st.sampled_from([200, 9_000]), st.integers(0, 2))
def test_parameter_count_is_the_rank_of_the_design_matrix(seed, row_count, exception_count):
    rng = np.random.default_rng(seed)
    stage = rng.integers(6, size=row_count)
    nodes = stage // 2
    nodes[rng.integers(row_count, size=exception_count)] = 0
    incomplete_codes = np.where(
        rng.random(row_count) < 0.1, np.nan, rng.integers(3, size=row_count)
    )
    levels = pd.DataFrame({"stage": stage, "nodes": nodes, "incomplete": incomplete_codes}).astype(
        "category"
    )
    X = levels.assign(age=rng.random(row_count), constant=1.0)
    design = pd.get_dummies(X, dummy_na=True, dtype=float)
    assert count_parameters(X, 30) == np.linalg.matrix_rank(design) - 1


def test_parameter_count_can_exceed_row_count_and_pools_rare_levels():
    genes = pd.DataFrame(np.random.default_rng(0).integers(3, size=(60, 100))).astype("category")
    assert count_parameters(genes, 30) == 200
    assert count_parameters(pd.DataFrame({"ward": pd.Categorical(np.arange(500) % 50)}), 30) == 30


def test_seer_sample_size_matches_pmsampsize(mcdm, public_data):
    arguments = ("inspect", public_data / "seer.csv", "--drop", "Survival Months")
    output = json.loads(mcdm(*arguments, "--target", "Status", "--format", "json").stdout)
    assert (output["parameters"], round(output["events_per_parameter"])) == (24, 26)
    # pmsampsize rounds this R² to 0.086, and so asks for 2,390.
    assert output["sample_size"][0]["minimum"] == pytest.approx(2390, rel=0.005)


def test_terminal_and_methods_section_report_the_same_sample_size(mcdm, tmp_path):
    rng = np.random.default_rng(0)
    is_positive = np.arange(200) % 4 == 0
    table = pd.DataFrame({"size": rng.normal(is_positive), "ward": rng.choice(list("abcd"), 200)})
    table.assign(outcome=np.where(is_positive, "yes", "no")).to_csv(
        tmp_path / "cases.csv", index=False
    )
    min_samples = MinimumSampleSize.from_assumed_r2(4, 0.25).minimum
    output = mcdm("inspect", tmp_path / "cases.csv").stdout
    assert "12.5 per parameter (50 in the rarest class, 4 parameters)" in output
    assert f"{min_samples} cases by Riley's criteria: {min_samples - 200} short" in output
    fast_options = {
        "models": ["nb"],
        "resamplers": ["none"],
        "folds": 2,
        "probes": False,
        "jobs": 1,
    }
    mcdm_bc.evaluate(tmp_path / "cases.csv", out=tmp_path / "run", **fast_options)
    text = " ".join(describe_data(mcdm_bc.load_run(tmp_path / "run")))
    assert "4 candidate parameters, with 12.5 cases" in text
    assert f"at least {min_samples} independent cases, which is more than" in text
