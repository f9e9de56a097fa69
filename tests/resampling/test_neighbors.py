import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from mcdm_bc.resampling.neighbors import NeighborGraph, NeighborSearch

DATA_GENERATORS = {
    "continuous": lambda rng: rng.normal(size=(1500, 8)),
    "codes": lambda rng: rng.integers(3, size=(1500, 7)) * 1.0,
    "few distinct rows": lambda rng: rng.integers(2, size=(1500, 2)) * 1.0,
    "one-hot": lambda rng: np.eye(5)[rng.integers(5, size=(1500, 6))].reshape(1500, -1),
    "rare levels": lambda rng: np.eye(300)[rng.integers(300, size=(700, 2))].reshape(700, -1),
    "heavy tails": lambda rng: rng.standard_cauchy(size=(1500, 3)) ** 3,
    "far clusters": lambda rng: rng.random((1500, 3)) + 1e7 * rng.integers(2, size=(1500, 1)),
    "unscaled": lambda rng: rng.normal(size=(1500, 3)) * [1e60, 1, 1e-6],
    "minute": lambda rng: rng.normal(size=(1500, 3)) * 1e-60,
    "wide": lambda rng: rng.normal(size=(60, 1200)),
}


def assert_nearest(X, neighbors):
    distances = cdist(X, X)
    np.fill_diagonal(distances, np.inf)
    expected = np.sort(distances)[:, : neighbors.shape[1]]
    assert_allclose(np.take_along_axis(distances, neighbors, axis=1), expected, rtol=1e-12)
    assert (np.diff(np.sort(neighbors)) > 0).all()


@pytest.mark.parametrize("k", [1, 5, 40])
@pytest.mark.parametrize("dataset_name", DATA_GENERATORS)
def test_neighbors_are_the_nearest_other_rows(dataset_name, k):
    X = DATA_GENERATORS[dataset_name](np.random.default_rng(0))
    assert_nearest(X, NeighborGraph(X).find_nearest(k))


@given(
    arrays(float, st.tuples(st.integers(2, 25), st.integers(1, 3)), elements=st.integers(-2, 2)),
    st.integers(1, 24),
    st.booleans(),
)
def test_neighbors_are_exact_on_arbitrary_small_arrays(X, k, imblearn_ties):
    assert_nearest(
        X, NeighborGraph(X, imblearn_ties=imblearn_ties).find_nearest(min(k, len(X) - 1))
    )


def test_tie_breaking_is_independent_of_earlier_queries():
    X = DATA_GENERATORS["codes"](np.random.default_rng(0))
    cached_graph = NeighborGraph(X)
    cached_graph.find_nearest(1, np.arange(0, len(X), 7))
    cached_graph.find_nearest(10)
    assert_array_equal(cached_graph.find_nearest(3), NeighborGraph(X).find_nearest(3))


def test_result_is_independent_of_thread_count():
    X = np.random.default_rng(0).integers(4, size=(9000, 8)) * 1.0
    assert_array_equal(
        NeighborSearch(X, 4, workers=2).find_nearest(X)[1], NeighborSearch(X, 4).find_nearest(X)[1]
    )


def test_neighbors_of_duplicate_rows_are_unbiased_when_sorted_by_class():
    y = np.repeat([1, 0], [200, 1800])
    neighbors = NeighborGraph(np.zeros((2000, 2))).find_nearest(3)
    assert y[neighbors[y == 0]].mean() == pytest.approx(0.1, abs=0.02)


@pytest.mark.slow
def test_memory_is_a_small_multiple_of_a_wide_one_hot_table():
    X = np.eye(5)[np.random.default_rng(0).integers(5, size=(20_000, 40))].reshape(20_000, -1)
    tracemalloc.start()
    NeighborGraph(X).find_nearest(3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 6 * X.nbytes  # all pairs would take 100 times
