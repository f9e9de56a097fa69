"""`MODEL.private` excludes training rows and training patients from external validation."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import mcdm_bc
from mcdm_bc.api.prediction import predict_with_details
from tests import datasets
from tests.assertions import assert_diagnostic, has_diagnostic, raises_diagnostic

INPUTS = Path(__file__).with_name("inputs")
FIRST_VISITS = pd.read_csv(INPUTS / "first-visits.csv")
LATER_VISITS = pd.read_csv(INPUTS / "later-visits.csv")
# The last 60 rows are other patients. Ids match in any letter case.
MIXED_VISITS = LATER_VISITS.assign(
    patient_id=LATER_VISITS["patient_id"]
    .str.lower()
    .where(LATER_VISITS.index < 60, lambda ids: "new" + ids)
)

pytestmark = pytest.mark.filterwarnings("ignore::mcdm_bc.NoticeWarning")


@pytest.fixture(scope="module")
def run():
    models = {"rf": {"grid": {"n_estimators": [10]}}, "lr": {}}
    return datasets.evaluate(INPUTS / "first-visits.csv", "outcome", models=models)


@pytest.fixture
def model_path(run, tmp_path):
    mcdm_bc.fit(run, "rf", out=tmp_path / "model.skops")
    return tmp_path / "model.skops"


def test_later_visits_of_training_patients_validate_nothing(model_path):
    _, result = predict_with_details(model_path, INPUTS / "later-visits.csv")
    assert result.validation is None
    assert result.predictions["caution"].str.startswith("training patient").all()
    with raises_diagnostic("only-training-rows"):
        mcdm_bc.score(INPUTS / "later-visits.csv", models=[model_path])
    with raises_diagnostic("only-training-rows"):
        mcdm_bc.recalibrate(model_path, LATER_VISITS)


def test_predict_score_and_recalibrate_use_only_the_other_patients(model_path):
    _, result = predict_with_details(model_path, MIXED_VISITS)
    expected_auc = roc_auc_score(
        MIXED_VISITS["outcome"][60:], result.predictions["probability"][60:]
    )
    assert result.validation.set_index("criterion")["external"]["roc_auc"] == pytest.approx(
        expected_auc
    )
    assert_diagnostic(result.diagnostics, "training-patients", "60 rows")
    scored_run = mcdm_bc.score(MIXED_VISITS, models=[model_path])
    assert scored_run.matrix["roc_auc"].item() == pytest.approx(expected_auc)
    local_path = model_path.with_name("local.skops")
    local_model = mcdm_bc.recalibrate(model_path, MIXED_VISITS, out=local_path)
    assert sum(local_model.card.recalibrations[0]["cases"].values()) == 60
    assert predict_with_details(local_path, LATER_VISITS)[1].validation is None


@pytest.mark.parametrize("fault", ["missing", "mismatch", "unreadable"])
def test_without_a_valid_private_file_overlap_is_reported_as_unchecked(fault, run, model_path):
    (private_path := model_path.with_name("model.private")).unlink()
    if fault == "mismatch":
        mcdm_bc.fit(run, "lr", out=model_path.with_name("other.skops"))
        shutil.copy(model_path.with_name("other.private"), private_path)
    elif fault == "unreadable":
        private_path.write_text("notes")
    _, result = predict_with_details(model_path, FIRST_VISITS)
    assert_diagnostic(result.diagnostics, f"private-file-{fault}", "not checked", "model.private")
    assert_diagnostic(
        mcdm_bc.score(LATER_VISITS, models=[model_path]).notices, "overlap-not-checked"
    )
    _, unlabeled_result = predict_with_details(model_path, FIRST_VISITS.drop(columns="outcome"))
    assert not has_diagnostic(unlabeled_result.diagnostics, "overlap-not-checked")


def test_a_table_without_ids_is_checked_only_for_rows(model_path):
    table = pd.concat([FIRST_VISITS[:30], LATER_VISITS]).drop(columns="patient_id")
    _, result = predict_with_details(model_path, table)
    assert_diagnostic(result.diagnostics, "training-rows", "30 rows")
    assert_diagnostic(result.diagnostics, "overlap-not-checked", "patient_id")


def test_the_private_file_follows_the_overwrite_rule(run, model_path):
    mcdm_bc.fit(run, "lr", out=model_path)
    model_path.with_name("model.private").write_text("notes")
    with raises_diagnostic("output-exists", "model.private"):
        mcdm_bc.fit(run, "rf", out=model_path)
    assert mcdm_bc.load_model(model_path).card.candidate == "lr"
    mcdm_bc.fit(run, "rf", out=model_path, overwrite=True)
    assert predict_with_details(model_path, LATER_VISITS)[1].validation is None
