import numpy as np
import pandas as pd
import pytest
from sklearn.preprocessing import scale


@pytest.fixture(scope="session")
def blobs():
    """A factory of overlapping Gaussian classes of the given sizes, shuffled and without ties."""

    def make_blobs(*sizes, column_count=4, separation=0.8, seed=0):
        rng = np.random.default_rng(seed)
        y = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
        return rng.normal(size=(len(y), column_count)) + separation * y[:, None], y

    return make_blobs


@pytest.fixture(scope="session")
def mixed_data(blobs):
    """`X`, `y` and the categorical blocks of two numeric, one binary and two one-hot features."""
    numeric_columns, y = blobs(160, 40, column_count=2)
    rng = np.random.default_rng(1)
    levels = [np.eye(count)[rng.integers(count, size=len(y))] for count in (2, 3, 4)]
    X = np.hstack([numeric_columns, levels[0][:, :1], levels[1], levels[2]])
    return X, y, ((2,), (3, 4, 5), (6, 7, 8, 9))


@pytest.fixture(scope="session")
def mammography(public_data):
    table = pd.read_csv(public_data / "mammography.csv", header=None)
    return scale(table.iloc[:, :6].to_numpy()), (table[6] == "'1'").to_numpy(int)
