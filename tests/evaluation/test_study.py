"""Loading, validating and resolving a study."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mcdm_bc import InputError
from mcdm_bc.config import TOP_LEVEL_KEYS, VALIDATION_KEYS, StudyConfig, parse_study
from mcdm_bc.diagnostics import Option
from mcdm_bc.evaluation.splitters import KFoldSplitter
from mcdm_bc.evaluation.study import resolve_study, restore_study
from mcdm_bc.evaluation.study_file import load_study
from mcdm_bc.options import Location
from mcdm_bc.persistence.study import decode_study, encode_study
from tests import datasets
from tests.assertions import raises_diagnostic

DATASET = datasets.make_plan(*datasets.make_numeric()).dataset


def resolve_study_text(tmp_path, text, **options):
    path = tmp_path / "study.toml"
    path.write_text(text)
    return resolve_study(load_study(path, options)[0], DATASET)


def test_default_study_candidates_and_validation():
    study = resolve_study(StudyConfig(), DATASET)
    models = ["svm", "knn", "lr", "nb", "rf", "xgb"]
    unresampled_names = [*models, "lasso", "gam", "et", "gp", "nets", "rbf"]
    resampled_names = [f"{name}+enus" for name in models]
    assert [candidate.name for candidate in study.candidates] == [
        *unresampled_names,
        *resampled_names,
        "blend",
    ]
    assert (study.training_config.splitter.folds, study.repeats, study.config.probes) == (
        5,
        6,
        True,
    )


@pytest.mark.parametrize(
    ("n", "overrides", "expected"),
    [
        (300, {}, (5, 5)),
        (569, {}, (5, 2)),
        (800, {}, (5, 1)),
        (100, {"folds": 4}, (4, 1)),
        (100, {"repeats": 2}, (10, 2)),
    ],
)
def test_default_folds_and_repeats_depend_on_the_sample_count(n, overrides, expected):
    study = datasets.make_plan(*datasets.make_numeric(n), **{"folds": None} | overrides).study
    assert (study.training_config.splitter.folds, study.repeats) == expected


def test_grid_replaces_the_default_grid_and_params_remove_its_keys(tmp_path):
    study = resolve_study_text(
        tmp_path,
        "[models.knn]\ngrid = { n_neighbors = [3, 7] }\n"
        "[models.plain]\nmodel = 'knn'\ngrid = {}\n"
        "[models.xgb]\nparams = { max_depth = 3 }\n",
    )
    assert [list(model.grid) for model in study.models] == [["n_neighbors"], [], ["n_estimators"]]
    assert study.models[0].grid["n_neighbors"] == [3, 7]


def test_keywords_override_the_file_and_keep_its_model_tables(tmp_path):
    text = "threshold = 0.2\n[validation]\nholdout = 0.2\nrepeats = 100\n[models.knn]\ngrid = {}\n"
    for models in (["KNN", "nb"], ("knn,nb",)):
        study = resolve_study_text(tmp_path, text, folds=5, recall=0.9, models=models)
        assert (study.training_config.splitter, study.repeats) == (KFoldSplitter(5), 1)
        assert {model.config.cutoff for model in study.models} == {"recall>=0.9"}
        assert [bool(model.grid) for model in study.models] == [False, True]


def test_variants_keyword_selects_variants(tmp_path):
    study = resolve_study_text(
        tmp_path, "[variants.all]\n[variants.few]\ndrop = ['gone']", variants=["all"]
    )
    assert list(study.config.variants) == ["all"]


def test_variant_can_disable_a_step(tmp_path):
    study = resolve_study_text(
        tmp_path, "[preprocessing]\npca = 2\n[variants.a]\n[variants.b]\npca = false"
    )
    assert [steps.pca for steps in study.config.variants.values()] == [2, False]


def test_paths_are_relative_to_the_file(tmp_path):
    path = tmp_path / "study.toml"
    path.write_text("data = 'cases.csv'\ncriteria = ['mine.toml', 'general']\nout = 'run'\n")
    config, _ = load_study(path, {})
    assert config.data == str(tmp_path / "cases.csv")
    assert config.criteria == (str(tmp_path / "mine.toml"), "general")
    assert config.output_directory == tmp_path / "run"


def test_stored_study_round_trips(tmp_path):
    text = (
        "sweep = true\n[preprocessing]\npca = 2\n[variants.few]\ndrop = ['x0']\npca = false\n"
        "[resamplers.strong]\nresampler = 'spider'\nparams = { mode = 'strong' }\n"
        "[models.extra]\nestimator = 'sklearn.ensemble.ExtraTreesClassifier'\n"
    )
    config = resolve_study_text(tmp_path, text).config
    decoded_config = decode_study(encode_study(config))
    assert decoded_config == config
    assert restore_study(decoded_config, ["extra"], DATASET, {}, None).config == config


def test_a_variant_inherits_each_step_that_it_does_not_set(tmp_path):
    text = "[variants.more]\ndrop = ['x1']\n[variants.other]\nonly = ['x0', 'x1']\nscale = 'none'"
    preprocessing = {"drop": ["x0"], "scale": "robust"}
    config = resolve_study_text(tmp_path, text, preprocessing=preprocessing).config
    actual = [(steps.drop, steps.scale) for steps in config.variants.values()]
    assert actual == [(("x0", "x1"), "robust"), (("x2", "x3"), "none")]
    assert resolve_study(config, DATASET).config == config


@pytest.mark.parametrize(
    ("text", "code", "values"),
    [
        ("modles = ['lr']", "unknown-name", ["study.toml: ", "key 'modles'", "mean 'models'"]),
        ("models = ['xbg']", "unknown-name", ["model 'xbg'", "mean 'xgb'"]),
        ("models = ['lr', 'LR']", "duplicate-name", ["'lr'"]),
        ("models = []", "empty-list", ["models"]),
        ("resamplers = ['smot']", "unknown-name", ["mean 'smote'"]),
        ("folds = 5", "misplaced-key", ["folds", "[validation]"]),
        ("[validation]\nfolds = 5\nseed = 1", "misplaced-key", ["seed", "at the top"]),
        ("[validation]\nfolds = 1", "invalid-value", ["[validation]: folds", "from 2", "not 1"]),
        ("[validation]\nfolds = 0", "invalid-value", ["[validation]: folds", "from 2", "not 0"]),
        ("[validation]\nfolds = 5\nholdout = 0.2", "conflicting-options", ["folds and holdout"]),
        ("recall = 95", "invalid-value", ["recall", "fraction", 95]),
        ("recall = 0.9\nthreshold = 0.5", "conflicting-options", ["threshold and recall"]),
        ("probes = 'no'", "invalid-value", ["probes", "true or false", "'no'"]),
        ("[models.knn]\ngrid = { k = [1] }", "unknown-name", ["[models.knn]", "parameter 'k'"]),
        ("[models.knn]\ngrid = { n_neighbors = [] }", "empty-grid", ["n_neighbors"]),
        ("[preprocessing]\ndrop = ['x9']", "unknown-name", ["column 'x9'"]),
        ("[preprocessing]\nscale = 'standrd'", "unknown-name", ["mean 'standard'"]),
        ("[preprocessing]\npca = 1.0", "invalid-value", ["pca", "number of components", 1.0]),
        ("scheduler = 'tcp://127.0.0.1:1'", "scheduler-in-study", [Option("scheduler")]),
        (
            "[resamplers.smote]\nparams = { ratio = 7 }",
            "invalid-resampler-setting",
            ["[resamplers.smote]", "ratio"],
        ),
        ("models = [", "invalid-toml", ["study.toml, at the end"]),
    ],
)
def test_invalid_study_error_names_the_location_and_the_fix(tmp_path, text, code, values):
    with raises_diagnostic(code, *values):
        resolve_study_text(tmp_path, text)


@pytest.mark.parametrize(
    "path",
    [
        "os.system",
        "this.s",
        "pip.__main__.main",
        "numpy.save",
        "pandas.DataFrame",
        "sklearn.linear_model.LinearRegression",
        "LogisticRegression",
    ],
)
def test_estimator_path_must_name_a_classifier_class(tmp_path, capsys, path):
    with raises_diagnostic("not-a-classifier", repr(path)):
        resolve_study_text(tmp_path, f"[models.mine]\nestimator = '{path}'")
    assert not capsys.readouterr().out


def test_thresholds_need_two_classes():
    with raises_diagnostic("cutoff-needs-two-classes", Option("positive")):
        datasets.evaluate(*datasets.make_multiclass(), recall=0.9)


def test_numpy_values_are_accepted_as_settings():
    X, y = datasets.make_numeric()
    run = datasets.evaluate(X, y, models={"lr": {"grid": {"C": np.array([1.0])}}}, seed=np.int64(0))
    expected_run = datasets.evaluate(X, y, models={"lr": {"grid": {}}})
    pd.testing.assert_frame_equal(
        datasets.get_untimed_matrix(run), datasets.get_untimed_matrix(expected_run)
    )


TOKENS = st.sampled_from(
    [
        *VALIDATION_KEYS,
        *("lr", "knn", "xgb", "smote", "grid", "params", "model", "estimator", "resampler", "C"),
        *("k", "ratio", "drop", "pca", "scale", "x0", "", "sklearn.svm.SVC", "sklearn.none.X"),
    ]
)
VALUES = st.recursive(
    TOKENS | st.booleans() | st.integers() | st.floats() | st.dates(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TOKENS, inner, max_size=2),
    max_leaves=5,
)
TABLE_KEYS = st.sampled_from(["models", "resamplers", "variants", "preprocessing", "validation"])


@settings(max_examples=400)
@given(st.dictionaries(st.sampled_from(TOP_LEVEL_KEYS) | TABLE_KEYS, VALUES, max_size=2))
def test_arbitrary_study_resolves_or_raises_input_error(values):
    try:
        config = parse_study({"models": ["nb"]} | values, Location("study.toml"))
        _ = config.split_by_dataset(), config.output_directory
        outcome = resolve_study(config, DATASET).candidates
    except InputError as error:
        outcome = str(error)
    assert outcome


def test_default_params_and_grid_depend_on_the_sample_count_and_overrides():
    def resolve_xgb(n, **overrides):
        return datasets.make_plan(
            *datasets.make_numeric(n), models={"xgb": overrides}
        ).study.models[0]

    assert resolve_xgb(100).params["learning_rate"] == 0.06
    assert resolve_xgb(100, params={"learning_rate": 0.2}).params["learning_rate"] == 0.2
    assert resolve_xgb(100, grid={"max_depth": [2]}).params == {}
    assert max(resolve_xgb(3_000).grid["n_estimators"]) > max(resolve_xgb(100).grid["n_estimators"])


@pytest.mark.parametrize(("prevalence", "folds"), [(0.1, 5), (0.4, 3)])
def test_small_class_gets_more_inner_folds(prevalence, folds):
    assert (
        datasets.make_plan(
            *datasets.make_numeric(200, prevalence)
        ).study.training_config.inner_folds
        == folds
    )
