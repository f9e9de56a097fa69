"""Synthetic patients with numeric, categorical and missing values, and fast models of them."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

import mcdm_bc

FORMAT_1_MODELS = Path(__file__).parents[1] / "formats" / "1" / "models"
FAST_OPTIONS = {"resamplers": ["none"], "folds": 2, "probes": False, "jobs": 1, "groups": "none"}


def make_patients(seed, row_count=400, shift=0.0):
    rng = np.random.default_rng(seed)
    age, marker = rng.integers(30, 85, row_count), rng.lognormal(-4, 0.5, row_count).round(5)
    stage = rng.choice(["I", "II", 'III "late"'], row_count, p=[0.5, 0.3, 0.2])
    smoker = rng.choice(["no", "yes"], row_count, p=[0.7, 0.3])
    log_odds = 0.06 * (age - 60) + 30 * marker + 1.2 * (stage != "I") + 0.4 * (smoker == "yes")
    return pd.DataFrame(
        {
            "age": age,
            "marker": np.where(rng.random(row_count) < 0.15, np.nan, marker),
            "stage": pd.Series(stage).mask(rng.random(row_count) < 0.1),
            "smoker": smoker,
            "died": np.where(rng.random(row_count) < expit(log_odds - 2 + shift), "yes", "no"),
        }
    )


def train_model(model="lr", table=None, **options):
    table = make_patients(0) if table is None else table
    run = mcdm_bc.evaluate(table, "died", models=[model], **FAST_OPTIONS | options)
    return mcdm_bc.fit(run, None, table, "died", groups="none", include_training_rows=True)


def load_format_1_model(name):
    return mcdm_bc.load_model(FORMAT_1_MODELS / f"{name}.skops", trust=name == "own-pipeline")


def make_format_1_samples(row_count=300):
    rng = np.random.default_rng(5)
    table = pd.DataFrame(rng.normal(size=(row_count, 3)).round(3), columns=["x1", "x2", "x3"])
    table["size [mm]"] = rng.normal(1000, 900, row_count).round()
    table["age<50"] = rng.integers(2, size=row_count)
    table["site"] = rng.choice(["left", "None", "right"], row_count)
    is_ill = rng.random(row_count) < expit(table["x1"] + table["x2"] - 1)
    return table.assign(y=np.where(is_ill, "yes", "no"))
