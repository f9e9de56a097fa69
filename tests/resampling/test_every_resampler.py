import json
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_array_equal
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold
from sklearn.tree import DecisionTreeClassifier

from mcdm_bc.resampling import RESAMPLERS, Resampling, resample
from tests.assertions import assert_diagnostic, raises_diagnostic

parametrize_resamplers = pytest.mark.parametrize("name", RESAMPLERS)
parametrize_active_resamplers = pytest.mark.parametrize("name", list(RESAMPLERS)[1:])
parametrize_ratio_resamplers = pytest.mark.parametrize(
    "name", [name for name, entry in RESAMPLERS.items() if "ratio" in entry.settings]
)


def to_row_set(X):
    return set(map(tuple, X))


def assert_skipped(result, X, y, code, *values):
    assert_array_equal(result.X, X)
    assert_array_equal(result.y, y)
    assert_diagnostic(result.note, code, *values)


def assert_valid_result(result, X, y):
    assert result.X.shape == (len(result.y), X.shape[1])
    assert np.isfinite(result.X).all()
    assert set(result.y) == set(y)


@parametrize_resamplers
@pytest.mark.parametrize("sizes", [(200, 40), (40, 200), (150, 60, 25)], ids=str)
def test_minority_fraction_increases_and_input_is_not_modified(name, sizes, blobs):
    X, y = blobs(*sizes)
    X.flags.writeable = y.flags.writeable = False
    result = resample(name, X, y, seed=0, ratio=None, k=None)
    assert_valid_result(result, X, y)
    assert result.note is None
    assert (result.weights is not None) == (name == "class-weight")
    class_totals = np.bincount(result.y, result.weights)
    assert (class_totals[np.argmin(sizes)] / class_totals.sum() > min(sizes) / sum(sizes)) == (
        name != "none"
    )


@parametrize_resamplers
@pytest.mark.parametrize("sizes", [(40, 6), (9, 3), (5, 2), (8, 1), (1, 1), (9, 4, 1)], ids=str)
def test_very_small_classes_give_a_valid_result(name, sizes, blobs):
    X, y = blobs(*sizes)
    assert_valid_result(resample(name, X, y, seed=0), X, y)


@parametrize_resamplers
@settings(max_examples=25)
@given(data=st.data())
def test_any_small_table_keeps_every_class(name, data):
    y = np.array([0, 1, *data.draw(st.lists(st.integers(0, 3), max_size=20))])
    X = data.draw(arrays(float, (len(y), 2), elements=st.integers(0, 2)))
    categorical = data.draw(st.sampled_from([(), ((0,),), ((0,), (1,))]))
    assert_valid_result(resample(name, X, y, seed=0, categorical=categorical), X, y)


@parametrize_resamplers
@pytest.mark.parametrize("numeric_count", [2, 0])
def test_categorical_blocks_contain_only_observed_levels(name, numeric_count, mixed_data):
    X, y, blocks = mixed_data
    X = (X[:, 2 - numeric_count :] - 0.3) / 0.7
    blocks = [[column - 2 + numeric_count for column in block] for block in blocks]
    result = resample(name, X, y, seed=0, categorical=blocks)
    assert_valid_result(result, X, y)
    for block in blocks:
        assert to_row_set(result.X[:, block]) <= to_row_set(X[:, block])


def test_shared_cache_does_not_change_results(blobs):
    X, y = blobs(700, 90)
    X = X.round()
    resampling = Resampling(X, y, seed=5)
    resampling.resample("smote", ratio=0.4, k=2)
    for name in reversed(RESAMPLERS):
        actual, expected = resampling.resample(name), resample(name, X, y, seed=5)
        assert_array_equal(actual.X, expected.X)
        assert_array_equal(actual.y, expected.y)


@parametrize_resamplers
def test_result_is_invariant_to_class_codes(name, blobs):
    X, y = blobs(120, 30)
    result, recoded_result = resample(name, X, y, seed=0), resample(name, X, 7 - 5 * y, seed=0)
    assert to_row_set(np.c_[result.X, 7 - 5 * result.y]) == to_row_set(
        np.c_[recoded_result.X, recoded_result.y]
    )


@pytest.mark.parametrize(
    "name", ["enus", "smote", "blsmote", "sl-smote", "adoms", "ros", "rus", "class-weight"]
)
def test_ratio_is_minority_over_majority_afterwards(name, blobs):
    result = resample(name, *blobs(200, 20), seed=0, ratio=0.25)
    majority, minority = np.bincount(result.y, result.weights)
    assert minority / majority == pytest.approx(0.25)


@parametrize_ratio_resamplers
def test_ratio_already_met_skips_resampling(name, blobs):
    X, y = blobs(100, 40)
    assert_skipped(resample(name, X, y, seed=0, ratio=0.2), X, y, "ratio-already-met", "0.2")


@pytest.mark.parametrize("name", ["enus", "smote", "adasyn", "adoms", "sl-smote", "smote-tl"])
def test_k_is_reduced_with_a_note(name, blobs):
    X, y = blobs(40, 4)
    result = resample(name, X, y, seed=0)
    assert result.note.codes == ["resampling-adjusted", "neighbor-count-reduced"]
    assert_diagnostic(result.note, "neighbor-count-reduced", "from 5 to 3", "4 rows")
    assert_array_equal(result.X, resample(name, X, y, seed=0, k=3).X)


def test_single_row_class_does_not_prevent_oversampling_other_classes(blobs):
    result = resample("smote", *blobs(30, 10, 1), seed=0)
    assert np.bincount(result.y).tolist() == [30, 30, 1]
    assert_diagnostic(result.note, "single-row-class")


def test_adasyn_is_skipped_when_all_row_counts_round_to_zero(blobs):
    X, y = blobs(21, 20)
    assert_skipped(resample("adasyn", X, y, seed=0), X, y, "no-synthetic-rows")


@pytest.mark.parametrize("name", ["adasyn", "blsmote", "spider", "spider2"])
def test_separated_classes_skip_resampling(name, blobs):
    X, y = blobs(60, 20, separation=50)
    assert_skipped(resample(name, X, y, seed=0), X, y, "resampling-skipped")


@pytest.mark.parametrize("name", ["enn", "smote-enn"])
def test_cleaning_that_would_remove_a_class_is_skipped(name):
    X, y = np.arange(21.0)[:, None], np.arange(21) % 2
    assert_skipped(resample(name, X, y, seed=0), X, y, "class-removed")


@parametrize_active_resamplers
def test_invalid_data_error_names_the_resampler(name, blobs):
    X, y = blobs(20, 10)
    with raises_diagnostic("single-class", repr(name)):
        resample(name, X, 0 * y, seed=0)
    with raises_diagnostic("shape-mismatch", repr(name)):
        resample(name, X, y[1:], seed=0)
    X[3, 1] = np.nan
    with raises_diagnostic("non-finite-values", repr(name)):
        resample(name, X, y, seed=0)


def test_ahc_rejects_a_minority_class_above_the_row_limit(blobs):
    with raises_diagnostic("too-many-rows", "'ahc'", "12,000"):
        resample("ahc", *blobs(13_000, 12_001), seed=0)


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("smote", {"ratio": 20}, "'smote': ratio must be above 0 and at most 1"),
        ("smote", {"ratio": 0}, "ratio must be"),
        ("smote", {"ratio": float("nan")}, "ratio must be"),
        ("smote", {"ratio": "0.5"}, "ratio must be"),
        ("enus", {"k": 2.5}, "k must be an integer"),
        ("enus", {"k": True}, "k must be an integer"),
        ("enus", {"k": 0}, "k must be an integer"),
        ("tl", {"k": 3}, "'tl' takes no settings"),
        ("spider2", {"relabel": "no"}, "true or false"),
    ],
)
def test_settings_are_validated_without_data(name, settings, message):
    with raises_diagnostic("invalid-resampler-setting", message):
        RESAMPLERS[name].validate_params(settings)


@pytest.mark.parametrize(
    ("name", "settings", "value"),
    [
        ("enus", {"ration": 0.5}, "Did you mean 'ratio'"),
        ("enn", {"ratio": 0.5}, "'enn': unknown setting 'ratio'"),
        ("spider", {"mode": "strng"}, "Did you mean 'strong'"),
    ],
)
def test_unknown_settings_and_choices_are_rejected(name, settings, value):
    with raises_diagnostic("unknown-name", value):
        RESAMPLERS[name].validate_params(settings)


def test_string_labels_and_out_of_range_columns_are_rejected(blobs):
    X, y = blobs(9, 3)
    with raises_diagnostic("invalid-class-codes"):
        resample("enus", X, np.array(["B", "M"])[y], seed=0)
    with raises_diagnostic("column-out-of-range", "categorical: 4"):
        resample("enus", X, y, seed=0, categorical=[(3, 4)])


@parametrize_resamplers
def test_the_manual_lists_every_setting_with_its_default(name, request):
    manual = (request.config.rootpath / "docs/reference/resamplers.md").read_text(encoding="utf-8")
    row = next(line for line in manual.splitlines() if line.startswith(f"| `{name}` |"))
    for setting, default in RESAMPLERS[name].defaults.items():
        assert f"`{setting} = {json.dumps(default)}`" in row


def test_unknown_resampler_name_gets_a_suggestion(blobs):
    with raises_diagnostic("unknown-name", "Did you mean 'smote-enn'"):
        resample("smoteenn", *blobs(9, 3), seed=0)


def test_resampling_by_name_loads_no_heavy_library():
    script = (
        "import sys, numpy as np; from mcdm_bc.resampling import resample;"
        "resample('enus', np.random.rand(30, 2), np.arange(30) < 9, seed=0);"
        "print({'sklearn', 'scipy', 'pandas'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


@pytest.mark.slow
@parametrize_resamplers
def test_random_labels_stay_at_chance(name, blobs):
    scores = []
    for seed in range(20):
        X, y = blobs(400, 100, separation=0, seed=seed)
        for train, test in StratifiedKFold(5).split(X, y):
            result = resample(name, X[train], y[train], seed=seed)
            tree = DecisionTreeClassifier(random_state=0).fit(result.X, result.y, result.weights)
            scores.append(roc_auc_score(y[test], tree.predict_proba(X[test])[:, 1]))
    assert 0.47 < np.mean(scores) < 0.53
