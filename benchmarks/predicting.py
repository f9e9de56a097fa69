"""`predict_proba` on one row, and `mcdm-bc predict` on 1,000,000, against a plain pipeline.

`python -m benchmarks.predicting row` runs only the first.
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from xgboost import XGBClassifier

import mcdm_bc
from benchmarks.timing import COMMAND, make_process_job, show_cost, time_jobs

SCRIPT = """
import sys, joblib, pandas
model, table = joblib.load(sys.argv[1]), pandas.read_csv(sys.argv[2])
risk = model.predict_proba(table.drop(columns="id"))[:, 1]
table[["id"]].assign(prediction=(risk > 0.5) * 1, probability=risk).to_csv(sys.argv[3], index=False)
"""
PEERS = {"lr": LogisticRegression(), "xgb": XGBClassifier()}


def make_dataset(n: int) -> tuple[pd.DataFrame, np.ndarray]:
    rng = np.random.default_rng(n)
    y = (rng.random(n) < 0.3).astype(int)
    X = pd.DataFrame((rng.normal(size=(n, 20)) + 0.3 * y[:, None]).round(4)).add_prefix("x")
    return X.assign(id=np.arange(n)), y


def time_one_row() -> None:
    X, y = make_dataset(1_000)
    X = X.drop(columns="id")
    encoder = make_column_transformer((OneHotEncoder(), ["site"]), remainder=StandardScaler())
    inputs = {
        "DataFrame": (X, StandardScaler()),
        "DataFrame with a category": (X.assign(site=np.resize(list("abc"), len(X))), encoder),
        "array": (X.to_numpy(), StandardScaler()),
    }
    for label, (features, transformer) in inputs.items():
        run = mcdm_bc.evaluate(
            features, y, models=["lr"], resamplers=["none"], probes=False, jobs=1
        )
        pipeline = make_pipeline(transformer, LogisticRegression()).fit(features, y)
        models = mcdm_bc.fit(run, "lr", features, y), pipeline
        jobs = (partial(model.predict_proba, features[:1]) for model in models)
        show_cost(f"predict_proba, lr, one row, {label}", *time_jobs(*jobs, rounds=300), 1)


def main() -> None:
    time_one_row()
    X, y = make_dataset(3_000)
    models = {name: {"grid": {}} for name in PEERS}
    run = mcdm_bc.evaluate(X, y, models=models, resamplers=["none"], probes=False, folds=3)
    with tempfile.TemporaryDirectory() as temp_directory:
        input_file, model_file, pipeline_file, output_file = (
            Path(temp_directory, name) for name in ("new.csv", "a", "b", "out.csv")
        )
        for row_count in (100, 1_000_000):
            make_dataset(row_count)[0].to_csv(input_file, index=False)
            for name, estimator in PEERS.items():
                mcdm_bc.fit(run, name, X, y).save(model_file)
                pipeline = make_pipeline(StandardScaler(), estimator).fit(X.drop(columns="id"), y)
                joblib.dump(pipeline, pipeline_file)
                times = time_jobs(
                    make_process_job(COMMAND, "predict", model_file, input_file, "-o", output_file),
                    make_process_job(
                        sys.executable, "-c", SCRIPT, pipeline_file, input_file, output_file
                    ),
                )
                show_cost(
                    f"predict, {name}, {row_count:,} × 20", *times, 1.5 if row_count > 100 else None
                )


if __name__ == "__main__":
    time_one_row() if sys.argv[1:] == ["row"] else main()
