import re

import numpy as np
import pandas as pd
import pytest
from sklearn.impute import SimpleImputer
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline

import mcdm_bc
from mcdm_bc.evaluation.splitters import compute_subsample_size
from mcdm_bc.presentation.report.methods import build_methods_section


def get_methods_text(run, criteria=None, **options):
    explanation = mcdm_bc.explain(run, criteria, **options)
    analysis_sentences = {
        "Uncertainty": [
            sentence for analysis in explanation.default_analyses for sentence in analysis.methods()
        ]
    }
    return " ".join(build_methods_section([explanation.ranking], analysis_sentences).values())


def evaluate_methods_text(table, **settings):
    defaults = {"models": ["nb"], "resamplers": ["none"], "probes": False, "jobs": 1}
    if not settings.keys() & {"holdout", "test", "site"}:
        defaults["folds"] = 2
    return get_methods_text(mcdm_bc.evaluate(table, "diagnosis", **defaults | settings))


def test_methods_report_data_training_and_ranking_details(run, cases):
    text, positive_count = (
        get_methods_text(run, "screening"),
        (cases["diagnosis"] == "malignant").sum(),
    )
    for phrase in [
        f"(cases.csv) held 240 cases ({240 - positive_count} of class benign and {positive_count} "
        "of class malignant)",
        "3 numeric and 1 categorical predictors",
        "missing in 1 predictor: a (5)",
        "replaced by the training median",
        "stratified 3-fold cross-validation.",
        "var_smoothing in {",
        "smote (synthetic rows on the line between minority neighbours; ratio = 1.0; k = 5; Chawla",
        "Platt scaling",
        "SMAA",
        "reached a recall of 90% on the inner out-of-fold scores",
        "randomly subsampled to 20% and 30%",
        f"specificity {mcdm_bc.rank(run, 'screening').weights['specificity']:.1%} (very high; ",
        "corrected for selection bias",
        "random seed was 0",
        f"scikit-learn {run.versions['scikit-learn']}",
    ]:
        assert phrase in text


STUDIES = {
    "repeats": ({"repeats": 2}, ["2-fold cross-validation, repeated 2 times"], ["hold-out"]),
    "hold-out": (
        {"holdout": 0.25},
        ["a stratified hold-out of 25% of the cases", "trained on 180 cases and tested on 60"],
        ["over the folds", "nested"],
    ),
    "hold-outs": (
        {"holdout": 0.3, "repeats": 3},
        ["30% of the cases, repeated 3 times"],
        ["tested on"],
    ),
    "groups": (
        {"groups": np.arange(240) // 2},
        ["no group was divided", "replicates of the held-out groups"],
        [],
    ),
    "counts": ({"counts": np.full(240, 2)}, ["held 480 cases", "as many separate cases"], []),
    "threshold": ({"threshold": 0.2}, ["risk was 0.2 or more"], ["highest MCC expected"]),
    "per-model threshold": (
        {"models": {"nb": {}, "lr": {"threshold": 0.2}}, "recall": 0.8},
        ["For nb, the cut-off was set", "recall of 80%", "For lr, cases were called positive"],
        [],
    ),
    "uncalibrated": ({"calibrate": False}, ["without calibration"], ["Platt", "log-odds"]),
    "uncalibrated SVM": (
        {"calibrate": False, "models": ["svm-linear", "nb"]},
        ["Lacking these, svm-linear had Platt scaling"],
        ["after Platt scaling", "log-odds"],
    ),
    "ridge": (
        {"models": ["lr"]},
        [
            "lr (logistic regression; ridge (L2) penalty of strength 1/C; C in {",
            "lowest log loss of the pooled inner out-of-fold predictions, after Platt scaling",
            "nested cross-validation",
        ],
        ["converted to log-odds", "target encoding", "treatment", "same splits"],
    ),
    "sites": (
        {"site": "site"},
        ["internal-external", "over the sites with van Elteren's weights", "each of the 3 sites"],
        ["equal weights."],
    ),
    "untuned": (
        {"models": {"nb": {"grid": {}}}},
        ["tuned no hyperparameters"],
        ["best mean", "nested"],
    ),
    "tuned by": (
        {"tune_by": "mcc", "inner_folds": 4},
        [
            "exhaustively by stratified 4-",
            "best mean MCC over the inner folds, at the model's default",
        ],
        ["log loss of the pooled"],
    ),
    "defaults": (
        {},
        ["no resampling", "highest MCC expected"],
        ["subsample", "Nyström", "group", "macro", "usability", "corrected", "user-supplied"],
    ),
    "subsample": ({"tuning_rows": 100}, ["subsample of 100 rows"], []),
    "kernels": ({"models": ["svm", "nb"], "approximate_kernels": True}, ["In svm, the SVM"], []),
    "disclosure control": (
        {"models": {name: {"grid": {}} for name in ("rbf", "dt")}},
        [
            "In rbf, the Nyström centres were means of 5",
            "In dt, numeric predictors were winsorised",
        ],
        ["rank-Gauss", "binned"],
    ),
    "variants": (
        {"variants": {"few": {"drop": ["b"], "pca": 0.9}, "raw": {"scale": "none"}}},
        ["variant few, the predictors did not include b", "90% of their variance", "not scaled"],
        [],
    ),
    "steps": (
        {"preprocessing": {"impute": "drop", "outliers": "quartiles", "max_correlation": 0.9}},
        ["Incomplete training rows were excluded", "interquartile", "exceeded 0.9"],
        [],
    ),
    "custom pipeline": (
        {"models": {"mine": make_pipeline(SimpleImputer(), GaussianNB())}, "drop": ["site"]},
        ["mine (user-supplied: Pipeline(", "the audited columns", "Not used: site"],
        ["one-hot"],
    ),
    "failed": (
        {"models": ["nb", "knn"], "resamplers": ["class-weight"]},
        ["had 2 candidates", "1 candidate gave no result: knn+class-weight (cannot apply"],
        [],
    ),
}


@pytest.mark.parametrize(
    ("settings", "expected_phrases", "absent_phrases"), STUDIES.values(), ids=STUDIES
)
def test_methods_reflect_the_study_settings(cases, settings, expected_phrases, absent_phrases):
    text = evaluate_methods_text(cases, **settings)
    assert [phrase for phrase in expected_phrases if phrase not in text] == []
    assert [phrase for phrase in absent_phrases if phrase in text] == []


def test_test_set_is_named_without_its_directory(cases, tmp_path):
    cases[:150].to_csv(tmp_path / "early.csv", index=False)
    cases[150:].to_csv(tmp_path / "late.csv", index=False)
    text = evaluate_methods_text(
        tmp_path / "early.csv", test=tmp_path / "late.csv", models=["nb", "lr"]
    )
    assert "one given test set (late.csv)" in text
    assert "trained on 150 cases and tested on 90" in text
    assert "each competitor by the paired bootstrap" in text
    assert tmp_path.name not in text


def test_multiclass_methods_mention_macro_averages(cases):
    is_third_class = (cases["diagnosis"] == "benign") & (cases["b"] + cases["c"] < 0)
    text = evaluate_methods_text(
        cases.assign(diagnosis=cases["diagnosis"].mask(is_third_class, "normal"))
    )
    assert "macro averages" in text
    assert "positive class" not in text


def test_methods_report_the_reduced_fold_count(cases):
    is_positive = cases["diagnosis"] == "malignant"
    imbalanced_table = cases[
        ~is_positive | cases.index.isin((cases["b"] + cases["c"])[is_positive].nlargest(8).index)
    ]
    assert "stratified 8-fold" in evaluate_methods_text(imbalanced_table, folds=10, keep=["b", "c"])


def test_subsample_has_200_minority_samples_as_documented():
    y = (np.arange(100_000) % 100 == 0).astype(int)
    assert compute_subsample_size(y, 5_000) * y.mean() == 200


def test_methods_across_runs_name_the_models_seeds_and_versions(cases):
    settings = {"models": ["nb", "lr"], "resamplers": ["none"], "folds": 2, "probes": False}
    runs = [
        mcdm_bc.evaluate(cases[seed:], "diagnosis", seed=seed, jobs=1, **settings)
        for seed in (3, 7)
    ]
    text = get_methods_text(runs)
    assert text.count("Models: nb (Gaussian naive Bayes") == 1
    assert "For data 1: The study's random seed was 3" in text
    assert "For data 2: The study's random seed was 7" in text
    assert f"scikit-learn {runs[0].versions['scikit-learn']}" in text


@pytest.mark.filterwarnings("ignore::mcdm_bc.NoticeWarning")
def test_methods_of_a_bare_score_omit_thresholds_and_calibration(cases):
    text = get_methods_text(mcdm_bc.score(cases[["diagnosis", "b"]], "diagnosis", columns="b"))
    assert not re.search("threshold|Calibration error used|Net benefit", text)


def test_methods_of_a_fuzzy_matrix_mention_no_model():
    matrix = pd.DataFrame({"comfort": ["H", "L", "M"], "price": [9, 4, 5]}, ["MRI", "CT", "PET"])
    text = get_methods_text(matrix, weights={"comfort": "VH:max", "price": "M:min"})
    assert "The values of comfort were fuzzy numbers" in text
    assert "low = [0, 0.25, 0.5]" in text
    assert "Fuzzy weights and values were defuzzified" in text
    assert not re.search("model|candidate|classif|train|cases", text, re.IGNORECASE)
    crisp_text = get_methods_text(matrix[["price"]], weights={"price": "1:min"})
    assert "PROMETHEE II" in crisp_text
    assert "Yager" not in crisp_text
