"""Random forests and extra trees. One fit scores every tree count.

scikit-learn validates the same input again for every tree. On small datasets the validation takes
longer than building the trees, and no public API skips the validation. Therefore only this module
calls scikit-learn's private tree builder, which may change in any release. The builder is used only
if it reproduces the first tree of the public `fit` exactly.
"""

import copy
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier

from mcdm_bc.arrays import Floats
from mcdm_bc.estimators.aggregation import clip_tails, clip_to_tail_means
from mcdm_bc.estimators.base import (
    Estimator,
    EstimatorFactory,
    GridScorer,
    Model,
    Params,
    convert_to_scores,
    fit_and_check_convergence,
    score_parameter_path,
)
from mcdm_bc.estimators.dataset import ModelInput

_MAX_INT32 = np.iinfo(np.int32).max


def fit_forest(forest: Estimator, train: ModelInput) -> bool:
    """Fit `forest` to `train` in place, and return True unless a `ConvergenceWarning` occurs.

    The trees are identical to those of `forest.fit`.
    """
    tree_count = forest.n_estimators
    try:
        tree_seeds = (
            np.random.RandomState(forest.random_state).randint(_MAX_INT32, size=tree_count).tolist()
        )
        forest.n_estimators = min(tree_count, 1)
        fit_and_check_convergence(forest, train)
        build_tree = _make_tree_builder(forest, train)
        if _is_same_tree(build_tree(tree_seeds[0]).tree_, forest.estimators_[0].tree_):
            forest.estimators_ += map(build_tree, tree_seeds[1:])
            return True
    except ImportError, AttributeError, KeyError, TypeError, ValueError:
        pass  # the public `fit` below reports an invalid parameter
    finally:
        forest.n_estimators = tree_count
    return fit_and_check_convergence(forest, train)


def _make_tree_builder(forest: Estimator, train: ModelInput) -> Callable[[int], Estimator]:
    """Return a function that builds a tree on `train` from a seed.

    Each tree has the parameters of the first tree of `forest`.
    """
    from sklearn.tree._classes import CRITERIA_CLF, DENSE_SPLITTERS
    from sklearn.tree._tree import DepthFirstTreeBuilder, Tree

    first_tree, sample_count = forest.estimators_[0], len(train.y)
    X = np.asfortranarray(train.X, dtype=np.float32)  # trees read a column at a time
    y = np.searchsorted(forest.classes_, train.y).astype(np.float64)[:, None]
    n_classes = np.array([forest.n_classes_], dtype=np.intp)
    min_samples_leaf, max_depth = first_tree.min_samples_leaf, first_tree.max_depth or _MAX_INT32
    min_samples_split = max(first_tree.min_samples_split, 2 * min_samples_leaf)
    bootstrap_size = len(forest.estimators_samples_[0])
    sampling_proba = None if train.weights is None else train.weights / train.weights.sum()
    random_state = np.random.RandomState()

    def build_tree(seed: int) -> Estimator:
        sample_weights = train.weights
        if forest.bootstrap:
            random_state.seed(seed)
            row_indices = (
                random_state.randint(sample_count, size=bootstrap_size)  # faster than `choice`
                if sampling_proba is None
                else random_state.choice(sample_count, bootstrap_size, p=sampling_proba)
            )
            sample_weights = np.bincount(row_indices, minlength=sample_count).astype(float)
        random_state.seed(seed)
        criterion = CRITERIA_CLF[first_tree.criterion](1, n_classes)
        splitter = DENSE_SPLITTERS[first_tree.splitter](
            criterion, first_tree.max_features_, min_samples_leaf, 0.0, random_state, None
        )
        tree = copy.copy(first_tree)
        tree.random_state, tree.tree_ = seed, Tree(X.shape[1], n_classes, 1)
        builder = DepthFirstTreeBuilder(
            splitter, min_samples_split, min_samples_leaf, 0.0, max_depth, 0.0
        )
        builder.build(tree.tree_, X, y, sample_weights, None)
        return tree

    return build_tree


def _is_same_tree(left: Any, right: Any) -> bool:
    attribute_names = ("feature", "threshold", "value", "weighted_n_node_samples")
    return all(
        np.array_equal(getattr(left, name), getattr(right, name)) for name in attribute_names
    )


def _score_grid(
    make_estimator: EstimatorFactory, grid_points: Sequence[Params], train: ModelInput, X: Floats
) -> list[Floats]:
    X_test = np.ascontiguousarray(X, dtype=np.float32)

    def iter_path_scores(forest: Estimator, tree_counts: list[int]) -> Iterator[Floats]:
        fit_forest(forest.set_params(n_estimators=tree_counts[-1]), train)
        summed_proba = 0.0
        for tree_count, tree in enumerate(forest.estimators_, start=1):
            summed_proba = summed_proba + tree.tree_.predict(X_test)
            if tree_count in tree_counts:
                yield convert_to_scores(summed_proba / tree_count)

    return score_parameter_path("n_estimators", make_estimator, grid_points, iter_path_scores)


_GRID_SCORER = GridScorer(
    _score_grid,
    frozenset(
        {"n_estimators", "bootstrap", "max_samples", "random_state", "criterion", "max_depth"}
        | {"max_features", "min_samples_leaf", "min_samples_split"}
    ),
    fit_forest,
)
RANDOM_FOREST = Model(
    "Random forest",
    RandomForestClassifier,
    {},
    _GRID_SCORER,
    probability_resolution=0.005,
    ignores_scale=True,
    uses_feature_selection=True,
    fixed_params={"criterion": "entropy", "min_samples_leaf": 2, "n_estimators": 60},
    large_sample_defaults=({"max_samples": 0.4, "min_samples_leaf": 3, "n_estimators": 60}, {}),
    coarsen_input=clip_tails,
    complexity=150,
)
EXTRA_TREES = Model(
    "Extremely randomised trees",
    ExtraTreesClassifier,
    {"min_samples_leaf": [1, 3]},
    _GRID_SCORER,
    probability_resolution=0.005,
    ignores_scale=True,
    uses_feature_selection=True,
    fixed_params={"criterion": "entropy", "n_estimators": 60},
    coarsen_input=clip_to_tail_means,
    complexity=160,
)
