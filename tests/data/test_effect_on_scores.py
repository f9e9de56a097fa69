"""End-to-end tests that the audit's defaults prevent optimistically biased scores."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

pytestmark = pytest.mark.slow


@pytest.fixture
def compute_scores(mcdm, save, tmp_path_factory):
    def evaluate_frame(frame, *options, model="rf"):
        run_directory = tmp_path_factory.mktemp("run") / "run"
        fast_options = ["--resamplers", "none", "--no-probes", "--folds", 5, "--jobs", 1]
        mcdm("run", save(frame), "--models", model, *fast_options, "--out", run_directory, *options)
        return pd.read_csv(run_directory / "matrix.csv").iloc[0]

    return evaluate_frame


@pytest.fixture
def noise():
    return pd.DataFrame(np.random.default_rng(0).normal(size=(300, 5)), columns=list("abcde"))


def test_id_of_class_sorted_rows_does_not_inflate_auc(compute_scores, noise):
    frame = noise.assign(id=range(300), label=np.arange(300) >= 200)
    assert compute_scores(frame).roc_auc == pytest.approx(0.5, abs=0.12)
    assert compute_scores(frame, "--keep", "id").roc_auc > 0.95


def test_repeated_patient_rows_do_not_inflate_auc(compute_scores, noise):
    patient_ids = np.arange(300) // 3
    frame = noise.iloc[patient_ids].reset_index(drop=True) + noise / 100
    frame = frame.assign(patient_id=patient_ids, label=patient_ids < 40)
    assert compute_scores(frame).roc_auc == pytest.approx(0.5, abs=0.2)
    assert compute_scores(frame, "--group", "none").roc_auc > 0.9


def test_oversampled_noise_does_not_inflate_auc(compute_scores, noise):
    frame = noise.assign(label=np.arange(300) < 60)
    frame = pd.concat([frame, *[frame[:60]] * 3])
    assert compute_scores(frame).roc_auc == pytest.approx(0.5, abs=0.15)
    assert compute_scores(frame, "--group", "none").roc_auc > 0.9


def test_zeros_that_mean_missing_do_not_lower_auc(compute_scores):
    frame = pd.read_csv(Path(__file__).with_name("glucose_with_zeros.csv"))  # synthetic
    assert compute_scores(frame, model="lr").roc_auc == pytest.approx(0.841, abs=0.02)
    assert compute_scores(frame, "--keep", "glucose", model="lr").roc_auc < 0.78


def test_metrics_are_invariant_to_label_encoding(compute_scores, cases):
    encodings = [("B", "M"), (2, 4), (0, 2), (False, True), ("no", "yes")]
    frames = [
        cases.assign(diagnosis=cases["diagnosis"].map({"B": b, "M": m})) for b, m in encodings
    ]
    results = {
        tuple(compute_scores(frame, model="nb")[["recall", "specificity", "roc_auc"]])
        for frame in frames
    }
    assert len(results) == 1


def test_aggregated_sepsis_has_the_auc_of_the_full_file(compute_scores, public_data):
    frame, options = pd.read_csv(public_data / "sepsis.csv"), ["--target", 4, "--positive", 0]
    result = compute_scores(
        frame.value_counts().reset_index(), *options, "--count", "count", model="nb"
    )
    assert result.roc_auc == pytest.approx(
        compute_scores(frame, *options, model="nb").roc_auc, abs=0.02
    )
