import io
import json
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

from mcdm_bc.data import compute_profile, dataset_from_arrays
from mcdm_bc.data.profile import find_correlated_pairs
from tests.assertions import assert_diagnostic


@pytest.mark.parametrize(
    ("majority", "minority", "ratio", "degree"),
    [  # the first four are rows of Table 2 in Sakri and Basheer (2023)
        (201, 85, 2.36, "mild"),
        (458, 241, 1.9, "mild"),
        (3408, 616, 5.53, "moderate"),
        (173_696, 6_769, 25.66, "moderate"),
        (2000, 2, 1000, "extreme"),
        (64, 52, 1.23, "balanced"),
    ],
)
def test_imbalance_ratio_and_degree(majority, minority, ratio, degree):
    y = np.repeat([0, 1], [majority, minority])
    profile = compute_profile(dataset_from_arrays(np.random.default_rng(0).random((len(y), 2)), y))
    assert (round(profile.imbalance_ratio, 2), profile.imbalance_degree) == (ratio, degree)
    assert profile.events_per_feature == minority / 2


def test_numeric_profile_matches_reference_statistics(load, cases):
    cases["age"] = (-cases["size"]).round().mask(cases.index % 10 == 0)
    complete_rows = cases.dropna()
    age = compute_profile(load(cases)).features[1]
    low, high = complete_rows["age"].quantile([0.25, 0.75])
    is_inlier = complete_rows["age"].between(low - 1.5 * (high - low), high + 1.5 * (high - low))
    assert (age.missing, age.outliers, age.direction) == (30, (~is_inlier).sum(), "lower")
    assert age.auc == pytest.approx(
        roc_auc_score(complete_rows["diagnosis"] == "M", -complete_rows["age"])
    )
    assert age.histogram.sum(axis=1).tolist() == [189, 81]


def test_high_cardinality_noise_has_chance_auc():
    rng = np.random.default_rng(0)
    y = rng.random(3000) < 0.3
    flag = y ^ (rng.random(3000) < 0.2)
    X = pd.DataFrame({"noise": rng.integers(0, 500, 3000), "flag": flag})
    noise, signal = compute_profile(dataset_from_arrays(X, y, categorical="noise")).features
    assert noise.auc == pytest.approx(0.5, abs=0.04)
    assert signal.auc == pytest.approx(roc_auc_score(y, flag), abs=0.005)


@pytest.mark.parametrize(
    ("column_count", "missing_fraction"), [(5, 0), (5, 0.4), (600, 0), (600, 0.3)]
)
def test_correlated_pairs_match_exhaustive_search(column_count, missing_fraction):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(60, column_count))).mask(
        rng.random((60, column_count)) < missing_fraction
    )
    correlations = (
        frame.corr(min_periods=10).abs().fillna(0).to_numpy()[np.triu_indices(column_count, 1)]
    )
    pairs = find_correlated_pairs(frame)
    assert pairs["pearson"].abs().tolist() == pytest.approx(np.sort(correlations)[::-1][:10])
    top_pair = frame[[pairs["a"][0], pairs["b"][0]]].dropna()
    assert pairs["spearman_p"][0] == pytest.approx(stats.spearmanr(top_pair).pvalue)


def test_json_output_describes_the_dataset(mcdm, save, cases):
    path = save(cases.assign(id=range(300), age=cases["age"].mask(cases.index < 4)))
    output = json.loads(mcdm("inspect", path, "--format", "json").stdout)
    assert (output["rows"], output["target"], output["positive"]) == (300, "diagnosis", "M")
    assert (output["classes"], output["notices"]) == ({"B": 210, "M": 90}, [])
    assert output["dropped"] == [{"name": "id", "reason": "identifier"}]
    assert [
        (feature["name"], feature["kind"], feature["missing"]) for feature in output["features"]
    ] == [
        ("size", "numeric", 0),
        ("age", "numeric", 4),
        ("side", "categorical", 0),
    ]


def test_leakage_is_reported_with_exit_code_zero(mcdm, save, cases):
    result = mcdm("inspect", save(cases.assign(copy=cases["diagnosis"])))
    assert result.exit_code == 0
    assert_diagnostic(result.diagnostics, "recoded-target", "'copy'")
    assert "1. 'copy' " in result.stdout


@pytest.mark.parametrize("n_classes", [2, 4])
def test_table_fits_80_columns_and_escapes_markup(mcdm, cases, monkeypatch, n_classes):
    monkeypatch.setenv("COLUMNS", "80")
    cases["diagnosis"] = [f"[b]class {i % n_classes}" for i in range(300)]
    cases = cases.rename(columns={"size": "[/x]\x1b[2J", "age": "a very long name " * 5})
    positive = ["--positive", "[b]class 1"] if n_classes == 2 else []
    output = mcdm("inspect", "-", *positive, input=cases.to_csv(index=False)).stdout
    assert max(map(len, output.splitlines())) <= 80
    assert "[/x]" in output
    assert "[b]class 1" in output
    assert "\x1b" not in output


def test_csv_markdown_and_latex_escape_feature_names(mcdm, save, cases):
    path = save(cases.rename(columns={"size": "=a_b|c"}))
    csv, markdown, latex = (
        mcdm("inspect", path, "--format", output_format).stdout
        for output_format in ("csv", "markdown", "latex")
    )
    assert pd.read_csv(io.StringIO(csv))["name"].tolist() == ["'=a_b|c", "age", "side"]
    assert r"=a_b\|c" in markdown
    assert r"=a\_b" in latex


def test_plots_are_saved_with_literal_labels(mcdm, save, cases, tmp_path):
    cases["diagnosis"] = cases["diagnosis"].replace({"M": r"_$\oops$"})
    cases = cases.rename(columns={"size": r"$\bad{ $ <大>"}).assign(blank=np.nan, dose=1)
    settings = dict(matplotlib.rcParams)
    mcdm(
        "inspect",
        save(cases, encoding="utf-8-sig"),
        "--keep",
        "blank",
        "--keep",
        "dose",
        "-o",
        tmp_path / "plots",
    )
    names = {
        f"{stem}.{suffix}"
        for stem in ("violins", "levels", "correlations")
        for suffix in ("svg", "pdf", "png")
    }
    assert {path.name for path in (tmp_path / "plots").iterdir()} == names
    svg_text = "".join(ElementTree.parse(tmp_path / "plots" / "violins.svg").getroot().itertext())
    assert r"$\bad{ $ <大>" in svg_text
    assert r"_$\oops$ (90)" in svg_text
    assert dict(matplotlib.rcParams) == settings


def test_all_blocking_findings_are_listed_together(mcdm, save, cases):
    cases["diagnosis"] = cases["diagnosis"].map({"B": "kappa", "M": "lambda"})
    cases = cases.assign(code=(cases["diagnosis"] == "kappa") * 1).astype({"size": object})
    cases.loc[3, "size"] = "2O.5"
    output = json.loads(mcdm("inspect", save(cases), "--format", "json").stdout)
    assert [finding["column"] for finding in output["stops"]] == ["diagnosis", "size", "code"]
    assert "--drop code" in output["stops"][-1]["reason"]
    assert output["positive"] is None
    inspect_result, run_result = mcdm("inspect", save(cases)), mcdm("run", save(cases))
    assert (inspect_result.exit_code, run_result.exit_code) == (0, 2)
    for option in "--positive", "--recode", "--missing", "--drop":
        assert option in inspect_result.stdout
        assert option in run_result.stderr


@pytest.mark.parametrize("output_format", ["table", "json", "csv", "markdown", "latex"])
@pytest.mark.parametrize(
    ("columns", "options", "code"),
    [
        (["size", "age", "side"], [], "ambiguous-target"),
        (["size", "age"], ["--target", "size"], "continuous-target"),
        (["diagnosis"], [], "no-features"),
        (["size", "side", "diagnosis"], ["--count", "size"], "invalid-count"),
    ],
)
def test_table_with_blocking_findings_is_still_profiled(
    mcdm, save, cases, output_format, columns, options, code
):
    result = mcdm("inspect", save(cases[columns]), *options, "--format", output_format)
    assert result.exit_code == 0
    assert_diagnostic(result.diagnostics, code)
    assert ("--target" in result.output) or code not in ("ambiguous-target", "continuous-target")
