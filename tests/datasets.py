"""Small synthetic data sets, and fast settings for evaluating them."""

import numpy as np
import pandas as pd

import mcdm_bc
from mcdm_bc.config import StudyConfig, apply_keywords
from mcdm_bc.data import dataset_from_arrays
from mcdm_bc.evaluation.evaluate import prepare_evaluation


def make_numeric(n=120, prevalence=0.3, separation=1.2, seed=0, column_count=4):
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.arange(n) < round(prevalence * n)).astype(int)
    X = rng.normal(size=(n, column_count)) + separation * y[:, None] * (np.arange(column_count) < 3)
    return pd.DataFrame(X.round(6)).add_prefix("x"), y


def make_mixed(n=120, seed=0):
    X, y = make_numeric(n, seed=seed)
    rng = np.random.default_rng(seed + 1)
    X["size [mm]"] = np.where(rng.random(n) < 0.1, np.nan, (50 + 900 * X.pop("x0")).round(2))
    X["age<50"] = (rng.random(n) < 0.3 + 0.3 * y).astype(int)
    X["site"] = rng.choice(["left", "right", "None", None], n, p=[0.4, 0.4, 0.15, 0.05])
    return X, np.where(y, "yes", "no")


def make_tiny():
    return make_numeric(46, prevalence=6 / 46, separation=1.5)


def make_multiclass(n=120):
    rng = np.random.default_rng(0)
    y = rng.permutation(np.repeat([0, 1, 2], [n // 2, n // 3, n // 6]))
    X = rng.normal(size=(n, 4)) + 2 * np.eye(4)[y]
    return pd.DataFrame(X.round(6)).add_prefix("x"), np.array(["a", "b", "c"])[y]


FAST_SETTINGS = {"models": ["lr"], "resamplers": ["none"], "probes": False, "folds": 3, "jobs": 1}


def evaluate(X, y=None, **settings):
    defaults = FAST_SETTINGS | ({"folds": None} if settings.keys() & {"holdout", "test"} else {})
    return mcdm_bc.evaluate(X, y, **defaults | settings)


def make_plan(X, y, positive=None, **settings):
    dataset = dataset_from_arrays(X, y, positive=positive)
    defaults = FAST_SETTINGS | ({"folds": None} if "holdout" in settings else {})
    return prepare_evaluation(dataset, apply_keywords(StudyConfig(), defaults | settings)).plan


def get_untimed_matrix(run):
    return run.matrix.drop(columns=["fit_time", "predict_time", "latency", "model_size"])


def write_csv(path, X, y):
    X.assign(outcome=y).to_csv(path, index=False)
    return path
