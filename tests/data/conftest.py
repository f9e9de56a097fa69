from dataclasses import replace

import numpy as np
import pandas as pd
import pooch
import pytest

from mcdm_bc.data import DATASETS, DataOptions, load_dataset


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """An empty download cache directory. No dataset has a URL unless a test sets one."""
    monkeypatch.setattr(pooch, "os_cache", lambda _: tmp_path / "cache")
    monkeypatch.delenv("MCDM_BC_DATA", raising=False)
    for name, entry in DATASETS.items():
        monkeypatch.setitem(DATASETS, name, replace(entry, url=None))
    return tmp_path / "cache"


@pytest.fixture
def cases():
    """300 samples with two numeric features and a categorical one. The last 90 have diagnosis M."""
    rng = np.random.default_rng(0)
    is_positive = np.arange(300) >= 210
    return pd.DataFrame(
        {
            "size": rng.normal(20 + 3 * is_positive, 4).round(3),
            "age": rng.integers(30, 80, 300),
            "side": rng.choice(["left", "right"], 300),
            "diagnosis": np.where(is_positive, "M", "B"),
        }
    )


@pytest.fixture
def save(tmp_path):
    def save_csv(frame, name="cases.csv", **csv_options):
        frame.to_csv(tmp_path / name, index=False, **csv_options)
        return tmp_path / name

    return save_csv


@pytest.fixture
def load(save):
    """A function that saves a frame as CSV, and loads it with the given data options."""
    return lambda frame, header=True, **options: load_dataset(
        save(frame, header=header), DataOptions(**options)
    )
