"""Tests of each resampler against a brute-force implementation of its definition."""

from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.decomposition import PCA

from mcdm_bc.resampling import resample
from tests.assertions import assert_diagnostic


def sort_neighbors(X):
    """Return the indices of the other rows of each row of `X`, nearest first."""
    return np.argsort(cdist(X, X))[:, 1:]


def is_safe_row(y, neighbors, k):
    return (y[neighbors[:, :k]] == y[:, None]).sum(axis=1) > k / 2


def get_synthetic_rows(name, X, y, **settings):
    result = resample(name, X, y, seed=0, **settings)
    assert_array_equal(result.X[: len(y)], X)
    assert (result.y[len(y) :] == 1).all()
    return result.X[len(y) :]


def count_rows(X, y):
    return Counter(map(tuple, np.c_[X, y]))


def add_distant_majority(minority, count=400):
    majority = 100 + np.random.default_rng(0).random((count, len(minority[0])))
    return np.vstack([minority, majority]), np.repeat([1, 0], [len(minority), count])


def test_enus_samples_the_box_and_smote_the_segment():
    X, y = add_distant_majority([[0, 0], [1, 1]])
    box, segment = get_synthetic_rows("enus", X, y), get_synthetic_rows("smote", X, y)
    assert len(box) == 398
    assert ((box >= 0) & (box <= 1)).all()
    assert abs(np.corrcoef(box.T)[0, 1]) < 0.15
    assert_allclose(segment[:, 0], segment[:, 1])


@pytest.mark.parametrize("name", ["enus", "smote", "adoms", "sl-smote"])
def test_synthetic_rows_preserve_level_frequencies(name):
    rng = np.random.default_rng(0)
    X, y = add_distant_majority(np.c_[rng.random(200), np.arange(200) < 40], count=3000)
    assert get_synthetic_rows(name, X, y, categorical=[[1]])[:, 1].mean() == pytest.approx(
        0.2, abs=0.04
    )


def test_adoms_steps_along_the_local_axis_toward_a_neighbor(blobs):
    X, y = blobs(90, 15)
    minority = X[y == 1]
    neighborhoods = [minority[others[:5]] for others in sort_neighbors(minority)]
    axes = [
        PCA(1).fit([x, *neighbor_rows]).components_[0]
        for x, neighbor_rows in zip(minority, neighborhoods, strict=True)
    ]

    def is_generated_from(synthetic_row, x, neighbor_rows, axis):
        step = (synthetic_row - x) @ axis
        same_side = neighbor_rows[(neighbor_rows - x) @ axis * step > 0]
        return (
            np.allclose(synthetic_row, x + step * axis)
            and (cdist([x], same_side) >= abs(step)).any()
        )

    for synthetic_row in get_synthetic_rows("adoms", X, y):
        assert any(
            is_generated_from(synthetic_row, *source)
            for source in zip(minority, neighborhoods, axes, strict=True)
        )


def test_ahc_adds_the_mean_of_each_merge():
    X, y = add_distant_majority([[0.0], [1.0], [10.0], [12.0], [40.0]])
    assert_allclose(get_synthetic_rows("ahc", X, y).ravel(), [0.5, 11, 5.75, 12.6])


def test_ahc_uses_the_most_frequent_level_of_a_cluster():
    X, y = add_distant_majority([[0, 1], [1, 1], [10, 0], [12, 0], [15, 0]])
    assert get_synthetic_rows("ahc", X, y, categorical=[[1]])[:, 1].tolist() == [1, 0, 0, 0]


def test_safe_level_smote_samples_near_the_safer_parent():
    # With k = 2 the rows at 0, 1 and 3 have the safe levels 2, 2 and 1: 4 is a majority row.
    X, y = add_distant_majority([[0.0], [1.0], [3.0]], count=2000)
    X[-1] = 4
    values = get_synthetic_rows("sl-smote", X, y, k=2).ravel()
    assert 1.95 < values.max() <= 2  # halfway from 1 to 3
    assert values.min() >= 0


def test_safe_level_smote_duplicates_a_row_whose_neighbor_is_unsafe():
    X, y = add_distant_majority([[0.0], [1.0]])
    X[-1] = 1.5
    assert (get_synthetic_rows("sl-smote", X, y, k=1) == 0).all()


def test_safe_level_smote_terminates_on_isolated_rows():
    X = np.arange(60.0)[:, None]
    result = resample("sl-smote", X, np.arange(60) % 10 == 5, seed=0)
    assert len(result.y) == 60
    assert_diagnostic(result.note, "no-same-class-neighbors")


@pytest.mark.parametrize("is_rounded", [False, True])
def test_cnn_keeps_each_row_that_the_prototypes_misclassify(blobs, is_rounded):
    X, y = blobs(1300, 120)
    X = (2 * X).round() if is_rounded else X
    indices = resample("cnn", X, y, seed=0).sample_indices
    distances, prototypes = cdist(X, X), [indices[0]]
    for row in np.flatnonzero(y == 0):
        if distances[row, y == 1].min() < distances[row, prototypes].min():
            prototypes.append(row)
    assert indices.tolist() == prototypes + np.flatnonzero(y == 1).tolist()


def test_cnn_tl_keeps_the_minority_when_condensing_makes_it_larger(blobs):
    X, y = blobs(300, 150, separation=1.2)
    prototypes = resample("cnn", X, y, seed=0).sample_indices
    assert (y[prototypes] == 0).sum() < 150
    nearest = sort_neighbors(X[prototypes])[:, 0]
    is_linked = (
        (nearest[nearest] == np.arange(len(prototypes)))
        & (y[prototypes] == 0)
        & (y[prototypes][nearest] == 1)
    )
    assert is_linked.any()
    assert_array_equal(resample("cnn-tl", X, y, seed=0).sample_indices, prototypes[~is_linked])


def test_ncl_removes_noisy_majority_rows_and_neighbors_of_noisy_minority_rows(blobs):
    X, y = blobs(200, 50)
    neighbors = sort_neighbors(X)
    noisy_indices = np.flatnonzero(~is_safe_row(y, neighbors, 3))
    removal_candidates = {
        *noisy_indices,
        *neighbors[noisy_indices[y[noisy_indices] == 1], :3].ravel(),
    }
    expected = [row for row in range(len(y)) if y[row] == 1 or row not in removal_candidates]
    assert resample("ncl", X, y, seed=0).sample_indices.tolist() == expected


@pytest.mark.parametrize(
    ("clusters", "expected"),
    [
        ([(500, 10), (300, 50), (200, 40)], [82, 10, 8]),
        ([(90, 0), (100, 10), (200, 20)], [25, 3, 3]),
        ([(20, 0), (100, 50), (100, 50)], [20, 8, 8]),
    ],
)
def test_sbc_allocates_majority_rows_among_clusters(clusters, expected):
    cluster, y = np.divmod(np.repeat(np.arange(6), np.ravel(clusters)), 2)
    X = np.random.default_rng(0).random((len(y), 2)) + 100 * cluster[:, None]
    indices = resample("sbc", X, y, seed=0, clusters=3).sample_indices
    assert np.bincount(cluster[indices][y[indices] == 0]).tolist() == expected
    assert y[indices].sum() == y.sum()
    assert len(set(indices)) == len(indices)


@pytest.mark.parametrize("k", [3, 5])
@pytest.mark.parametrize("mode", ["weak", "relabel", "strong"])
def test_spider_matches_its_definition(mode, k, blobs):
    X, y = blobs(200, 70, separation=0.5)
    neighbors, labels, duplicate_indices = sort_neighbors(X), y.copy(), []
    is_safe, is_safe_with_wider_k = is_safe_row(y, neighbors, k), is_safe_row(y, neighbors, k + 2)
    for row in np.flatnonzero(y == 1):
        if is_safe[row] and mode != "strong":
            continue
        uses_wider_k = mode == "strong" and not is_safe[row] and not is_safe_with_wider_k[row]
        for neighbor in neighbors[row, : k + 2 * uses_wider_k]:
            if y[neighbor] == 0 and is_safe[neighbor]:
                duplicate_indices.append(row)
            elif mode == "relabel":
                labels[neighbor] = 1
    rows = [*np.flatnonzero(is_safe | (labels == 1)), *duplicate_indices]
    result = resample("spider", X, y, seed=0, mode=mode, k=k)
    assert count_rows(result.X, result.y) == count_rows(X[rows], labels[rows])


@pytest.mark.parametrize("relabel", [True, False])
@pytest.mark.parametrize(
    ("mode", "counts"), [("none", {0}), ("weak", {0, 2, 4}), ("strong", {0, 2, 4, 6})]
)
def test_spider2_matches_its_definition(mode, counts, relabel, blobs):
    X, y = blobs(250, 70, separation=0.5)
    result = resample("spider2", X, y, seed=0, mode=mode, relabel=relabel)
    is_noisy = (y == 0) & ~is_safe_row(y, sort_neighbors(X), 3)
    X, y = (X, np.where(is_noisy, 1, y)) if relabel else (X[~is_noisy], y[~is_noisy])
    neighbors, duplicate_counts = sort_neighbors(X), np.zeros(len(y), int)
    for row in np.flatnonzero((y == 1) & ~is_safe_row(y, neighbors, 3) & (mode != "none")):
        votes = y[
            neighbors[row, : 5 if mode == "strong" and not is_safe_row(y, neighbors, 5)[row] else 3]
        ]
        duplicate_counts[row] = (votes == 0).sum() - (votes == 1).sum() + 1
    assert set(duplicate_counts) == counts
    assert count_rows(result.X, result.y) == count_rows(
        X.repeat(duplicate_counts + 1, axis=0), y.repeat(duplicate_counts + 1)
    )


def test_enn_removes_duplicate_rows_according_to_their_minority_fraction():
    X, y = np.repeat([[0.0], [1.0]], 2000, axis=0), np.zeros(4000, int)
    y[:100] = y[2000:2400] = 1
    result = resample("enn", X, y, seed=0, categorical=[[0]])
    remaining_counts = np.bincount(result.X[result.y == 0, 0].astype(int))
    assert remaining_counts == pytest.approx([1900 * 0.95**3, 1600 * 0.8**3], rel=0.05)
