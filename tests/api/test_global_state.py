"""The caller's global state neither changes a result nor is changed."""

import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import numpy as np
import pandas as pd
import pytest
import sklearn
from threadpoolctl import threadpool_info, threadpool_limits

import mcdm_bc
from mcdm_bc.global_state import isolate_global_state, iter_with_lock_released

pytestmark = pytest.mark.filterwarnings("ignore::mcdm_bc.diagnostics.NoticeWarning")

Y = (np.arange(90) % 3 == 0).astype(int)
X = pd.DataFrame(np.random.default_rng(0).normal(Y[:, None], size=(90, 4))).add_prefix("x")
SETTINGS = {"folds": 2, "inner_folds": 2, "probes": False, "jobs": 1}


def get_global_state():
    return (
        list(warnings.filters),
        {pool["filepath"]: pool["num_threads"] for pool in threadpool_info()},
        sklearn.get_config(),
        np.geterr(),
        np.random.get_state()[1].tolist(),  # noqa: NPY002 (the global generator is under test)
    )


def compute_results(model_path=None):
    run = mcdm_bc.evaluate(
        X,
        Y,
        models={"lr": {"grid": {}}, "lr-rfe": {"grid": {}}},
        resamplers=["class-weight"],
        preprocessing={"pca": 3},
        **SETTINGS,
    )
    assert not run.failed
    model = mcdm_bc.fit(run, "lr-rfe+class-weight", X, Y, out=model_path)
    model = mcdm_bc.load_model(model_path) if model_path else model
    return [
        run.matrix["log_loss"].tolist(),
        model.predict_proba(X).tolist(),
        mcdm_bc.predict(model, X)["probability"].tolist(),
    ]


@contextmanager
def apply_custom_settings():
    with (
        sklearn.config_context(transform_output="pandas", enable_metadata_routing=True),
        np.errstate(all="raise"),
        pd.option_context("future.infer_string", False),
    ):
        yield


@pytest.mark.parametrize("is_saved", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_library_settings_change_no_result(is_saved, tmp_path):
    compute = partial(compute_results, tmp_path / "model.skops" if is_saved else None)
    expected = compute()
    with apply_custom_settings():
        state = get_global_state()
        assert compute() == expected
        assert get_global_state() == state


def test_overlapping_calls_restore_warning_filters_and_thread_limits():
    expected = compute_results()
    with threadpool_limits(2):
        state = get_global_state()
        with ThreadPoolExecutor(3) as executor:
            futures = [executor.submit(compute_results) for _ in range(3)]
        assert get_global_state() == state
    assert [future.result() for future in futures] == [expected] * 3


def test_other_threads_proceed_while_a_task_is_awaited():
    has_entered = threading.Event()

    def enter_isolation():
        with isolate_global_state():
            has_entered.set()

    def iter_outcomes():
        yield has_entered.wait(timeout=10)

    with isolate_global_state():
        threading.Thread(target=enter_isolation).start()
        assert not has_entered.wait(timeout=0.05)
        assert list(iter_with_lock_released(iter_outcomes())) == [True]


@pytest.mark.slow
def test_thread_limit_does_not_break_ties_among_neighbors():
    rng = np.random.default_rng(0)
    features = pd.DataFrame(rng.random((3_000, 20)) < 0.5).astype(int).add_prefix("x")
    train, y = features[:2_500], (features["x0"][:2_500] + rng.random(2_500) > 1.3).astype(int)
    run = mcdm_bc.evaluate(train, y, models={"knn": {"grid": {}}}, resamplers=["none"], **SETTINGS)
    model = mcdm_bc.fit(run, "knn", train, y, include_training_rows=True)
    probabilities = []
    for thread_count in (1, 2):
        with threadpool_limits(thread_count):
            probabilities.append(model.predict_proba(features[2_500:]).tolist())
    assert probabilities[0] == probabilities[1]
