import numpy as np
import pytest
from imblearn import combine, over_sampling, under_sampling
from numpy.testing import assert_array_equal
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import StratifiedKFold
from sklearn.preprocessing import scale
from sklearn.utils.class_weight import compute_sample_weight

from mcdm_bc.resampling import RESAMPLERS, Resampling, resample

REFERENCE_SAMPLERS = {
    "rus": under_sampling.RandomUnderSampler,
    "enn": under_sampling.EditedNearestNeighbours,
    "tl": under_sampling.TomekLinks,
    "ros": over_sampling.RandomOverSampler,
    "smote": over_sampling.SMOTE,
    "blsmote": over_sampling.BorderlineSMOTE,
    "adasyn": over_sampling.ADASYN,
    "smote-enn": combine.SMOTEENN,
    "smote-tl": combine.SMOTETomek,
}


def assert_matches_reference(result, reference, X, y, seed):
    if "random_state" in reference.get_params():
        reference.set_params(random_state=seed)
    expected_X, expected_y = reference.fit_resample(X, y)
    assert_array_equal(result.y, expected_y)
    assert_array_equal(result.X, expected_X)


@pytest.fixture(params=["two classes", "rare zeros", "three classes", "codes", "wdbc"])
def dataset(request, blobs):
    if request.param == "wdbc":
        X, y = load_breast_cancer(return_X_y=True)
        return scale(X), 1 - y
    sizes = {"rare zeros": (50, 250), "three classes": (60, 200, 30)}.get(request.param, (600, 90))
    X, y = blobs(*sizes)
    return (scale(X.round()) if request.param == "codes" else X), y


@pytest.mark.parametrize("name", REFERENCE_SAMPLERS)
def test_rows_and_order_match_imblearn(name, dataset):
    assert_matches_reference(
        resample(name, *dataset, seed=7), REFERENCE_SAMPLERS[name](), *dataset, seed=7
    )


@pytest.mark.parametrize(
    "name", [name for name in REFERENCE_SAMPLERS if "ratio" in RESAMPLERS[name].settings]
)
def test_rows_match_imblearn_with_a_ratio(name, blobs):
    X, y = blobs(300, 40)
    result = resample(name, X, y, seed=1, ratio=0.57)
    assert_matches_reference(result, REFERENCE_SAMPLERS[name](sampling_strategy=0.57), X, y, seed=1)


@pytest.mark.parametrize("name", ["enn", "tl", "ros", "smote", "smote-enn", "smote-tl"])
def test_rows_match_imblearn_on_balanced_classes(name, blobs):
    X, y = blobs(80, 80)
    assert_matches_reference(resample(name, X, y, seed=1), REFERENCE_SAMPLERS[name](), X, y, seed=1)


def test_rows_match_imblearn_with_non_default_settings(blobs):
    X, y = blobs(300, 60)
    assert_matches_reference(
        resample("smote", X, y, seed=1, k=9), REFERENCE_SAMPLERS["smote"](k_neighbors=9), X, y, 1
    )
    reference = REFERENCE_SAMPLERS["enn"](n_neighbors=5, kind_sel="mode")
    assert_matches_reference(
        resample("enn", X, y, seed=1, k=5, vote="majority"), reference, X, y, 1
    )


def test_one_sided_selection_matches_imblearn(blobs):
    X, y = blobs(300, 60)
    reference = under_sampling.OneSidedSelection(random_state=3)
    assert_matches_reference(resample("oss", X, y, seed=3), reference, X, y, 3)


def test_class_weights_match_sklearn(dataset):
    result = resample("class-weight", *dataset, seed=0)
    assert result.weights == pytest.approx(compute_sample_weight("balanced", dataset[1]))


@pytest.mark.slow
@pytest.mark.parametrize("name", REFERENCE_SAMPLERS)
def test_rows_match_imblearn_at_the_row_limit_for_tie_breaking(name, blobs):
    X, y = blobs(27_000, 3000, column_count=3)
    X = (4 * X).round()
    assert_matches_reference(resample(name, X, y, seed=0), REFERENCE_SAMPLERS[name](), X, y, seed=0)


@pytest.mark.slow
def test_rows_match_imblearn_on_mammography_and_its_folds(mammography):
    X, y = mammography
    assert np.unique(X, axis=0, return_counts=True)[1].max() > 3000
    folds = [train for train, _ in StratifiedKFold(5, shuffle=True, random_state=0).split(X, y)]
    for seed, rows in enumerate([np.arange(len(y)), *folds]):
        fold = scale(X[rows]), y[rows]
        resampling = Resampling(*fold, seed=seed)
        for name, reference in REFERENCE_SAMPLERS.items():
            assert_matches_reference(resampling.resample(name), reference(), *fold, seed)
