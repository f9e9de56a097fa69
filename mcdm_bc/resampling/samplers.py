"""The resamplers as imbalanced-learn samplers. This module imports scikit-learn."""

from collections import Counter
from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from imblearn.base import BaseSampler
from imblearn.over_sampling.base import BaseOverSampler
from imblearn.under_sampling.base import BaseCleaningSampler
from imblearn.utils import check_sampling_strategy
from joblib import effective_n_jobs
from scipy import sparse
from sklearn.utils import check_random_state

from mcdm_bc.arrays import Floats
from mcdm_bc.exceptions import make_unknown_name_error
from mcdm_bc.global_state import with_isolated_state
from mcdm_bc.resampling.base import CategoricalBlocks, ResamplingContext, ResamplingData
from mcdm_bc.resampling.registry import (
    RESAMPLERS,
    apply_resampler,
    detect_binary_blocks,
    resolve_categorical_blocks,
)

# The valid types of each constructor parameter, and the resampler setting that it maps to.
_PARAMETER_SPECS: dict[str, tuple[list[Any], str | None]] = {
    "sampling_strategy": ([str, Real, Mapping, list, callable], None),
    "categorical_features": ([str, "array-like", None], None),
    "random_state": (["random_state"], None),
    "n_jobs": ([Integral, None], None),
    "k_neighbors": ([Integral], "k"),
    "n_neighbors": ([Integral], "k"),
    "n_clusters": ([Integral], "clusters"),
    "vote": ([str], "vote"),
    "mode": ([str], "mode"),
    "relabel": (["boolean"], "relabel"),
}


class Sampler(BaseSampler):  # type: ignore[misc]
    """The base class of the samplers.

    After `fit_resample`, `note_` is the reason that resampling was skipped or adjusted, or None.
    """

    _resampler_name: ClassVar[str]
    _strategy_type: ClassVar[str]
    # imbalanced-learn rejects a ratio that is already met, or one for more than two classes.
    _sampling_type = "bypass"

    @property
    def _parameter_constraints(self) -> dict[str, list[Any]]:
        return {
            parameter_name: _PARAMETER_SPECS[parameter_name][0]
            for parameter_name in self.get_params(deep=False)
        }

    @with_isolated_state
    def fit_resample(self, X: Any, y: Any, **params: Any) -> Any:
        """Return the resampled `X` and `y`. `params` are passed to the base class."""
        # imbalanced-learn would convert the 0.0 and 1.0 of a boolean category to missing values.
        boolean_dtypes = _get_boolean_category_dtypes(X)
        if not boolean_dtypes:
            return super().fit_resample(X, y, **params)
        X, y = super().fit_resample(X.astype(dict.fromkeys(boolean_dtypes, float)), y, **params)
        return X.astype(dict.fromkeys(boolean_dtypes, bool)).astype(boolean_dtypes), y

    def _fit_resample(self, X: Any, y: Any, **fit_params: Any) -> tuple[Any, Any]:
        params = self.get_params(deep=False)
        class_labels, class_codes = np.unique(y, return_inverse=True)
        X_dense = np.asarray(X.toarray() if sparse.issparse(X) else X, np.float64)
        worker_count = effective_n_jobs(params.get("n_jobs"))
        resampling_data = ResamplingData(
            X_dense, class_codes, self._get_categorical_blocks(X_dense, **fit_params), worker_count
        )
        context = ResamplingContext(resampling_data, _resolve_seed(params.get("random_state", 0)))
        resampled_data = apply_resampler(
            RESAMPLERS[self._resampler_name],
            context,
            self._build_resampler_params(params, y, class_labels),
        )
        self.note_ = resampled_data.note
        if self.__sklearn_tags__().sampler_tags.sample_indices:
            self.sample_indices_ = (
                np.arange(len(y))
                if resampled_data.sample_indices is None
                else resampled_data.sample_indices
            )
            return X[self.sample_indices_], y[self.sample_indices_]
        X_resampled = resampled_data.X.astype(self._get_result_dtype(X.dtype))
        return type(X)(X_resampled) if sparse.issparse(X) else X_resampled, class_labels[
            resampled_data.y
        ]

    def _build_resampler_params(
        self, sampler_params: dict[str, Any], y: Any, class_labels: Any
    ) -> dict[str, object]:
        """Convert the constructor's `sampler_params` to the settings of the registered resampler.

        `sampling_strategy` is resolved against the labels `y`. A class code is an index into
        `class_labels`.
        """
        settings = {
            setting_name: sampler_params[parameter_name]
            for parameter_name in sampler_params
            if (setting_name := _PARAMETER_SPECS[parameter_name][1])
        }
        resampler, sampling_strategy = RESAMPLERS[self._resampler_name], self.sampling_strategy
        if isinstance(sampling_strategy, Real):
            settings["ratio"] = sampling_strategy
        resampler.validate_params(settings)
        if sampling_strategy == "auto" and "ratio" in resampler.settings:
            settings["ratio"] = 1.0
        if "ratio" in settings or "sampling_strategy" not in sampler_params:
            return settings
        self.sampling_strategy_ = check_sampling_strategy(sampling_strategy, y, self._strategy_type)
        code_by_label = {label: code for code, label in enumerate(class_labels)}
        if "ratio" not in resampler.settings:
            return settings | {
                "classes": [code_by_label[label] for label in self.sampling_strategy_]
            }
        initial_sizes = Counter(y) if self._strategy_type == "over-sampling" else Counter()
        target_sizes = {
            code_by_label[label]: initial_sizes[label] + row_count
            for label, row_count in self.sampling_strategy_.items()
        }
        return settings | {"ratio": target_sizes}

    def _get_categorical_blocks(self, X: Floats, **fit_params: Any) -> CategoricalBlocks:
        return ()

    def _get_result_dtype(self, dtype: Any) -> Any:
        return dtype


def _get_boolean_category_dtypes(X: Any) -> dict[Any, Any]:
    dtypes_by_column = X.select_dtypes("category").dtypes if isinstance(X, pd.DataFrame) else {}
    return {
        column_name: dtype
        for column_name, dtype in dtypes_by_column.items()
        if dtype.categories.dtype.kind == "b"
    }


def _resolve_seed(random_state: Any) -> int:
    if isinstance(random_state, Integral):
        return int(random_state)
    return int(check_random_state(random_state).randint(2**31 - 1))


class _SyntheticSampler(Sampler):
    _strategy_type = "over-sampling"
    categorical_features: Any

    def fit_resample(self, X: Any, y: Any, **params: Any) -> Any:
        """Return the resampled `X` and `y`. `params` are passed to the base class.

        Integer columns become floats, because rows are interpolated.
        """
        categorical_indices = []
        if isinstance(X, pd.DataFrame):
            categorical_indices = [
                column_index for column_index, dtype in enumerate(X.dtypes) if dtype == "category"
            ]
            X = X.astype(
                {
                    column_name: float
                    for column_name, dtype in X.dtypes.items()
                    if dtype.kind in "iu"
                }
            )
        return super().fit_resample(X, y, categories=categorical_indices, **params)

    def _get_categorical_blocks(
        self, X: Floats, categories: Sequence[int] = (), **fit_params: Any
    ) -> CategoricalBlocks:
        categorical_features = self.categorical_features
        if not isinstance(categorical_features, str):
            feature_names = list(getattr(self, "feature_names_in_", ()))
            feature_specs = () if categorical_features is None else categorical_features
            blocks = resolve_categorical_blocks(
                feature_specs, feature_names, X.shape[1], "categorical_features"
            )
        elif categorical_features == "auto":
            blocks = detect_binary_blocks(X)
        else:
            raise make_unknown_name_error("categorical_features", categorical_features, ["auto"])
        covered_columns = {column_index for block in blocks for column_index in block}
        return blocks + tuple(
            (column_index,) for column_index in categories if column_index not in covered_columns
        )

    def _get_result_dtype(self, dtype: Any) -> Any:
        return dtype if dtype.kind == "f" else np.float64


class _NeighborBasedSampler(_SyntheticSampler):
    def __init__(
        self,
        *,
        sampling_strategy: Any = "auto",
        k_neighbors: int = 5,
        categorical_features: Any = "auto",
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.sampling_strategy = sampling_strategy
        self.k_neighbors = k_neighbors
        self.categorical_features = categorical_features
        self.random_state = random_state
        self.n_jobs = n_jobs


class ENUS(_NeighborBasedSampler, BaseOverSampler):  # type: ignore[misc]
    """Oversample uniformly in the box spanned by a minority row and a minority neighbor.

    SMOTE samples one interpolation factor per synthetic row, and ENUS
    (doi:10.1371/journal.pone.0269135) one per feature.

    Parameters
    ----------
    sampling_strategy : float, str, dict or callable, default="auto"
        As in imbalanced-learn. A float is minority ÷ majority after resampling.
    k_neighbors : int, default=5
        Reduced for a class with too few rows.
    categorical_features : "auto", list or None, default="auto"
        Columns in which synthetic rows take a parent's value: indices or names, with a nested list
        for each one-hot block. "auto" detects two-valued columns and adjacent one-hot blocks.
    random_state : int, RandomState or None, default=None
    n_jobs : int or None, default=None
        Threads for the neighbor search. The result does not depend on it.
    """

    _resampler_name = "enus"


class ADOMS(_NeighborBasedSampler, BaseOverSampler):  # type: ignore[misc]
    """Oversample along the first principal axis of a minority row and its minority neighbors.

    Tang and Chen, ITAB 2008. The parameters are those of `ENUS`.
    """

    _resampler_name = "adoms"


class SafeLevelSMOTE(_NeighborBasedSampler, BaseOverSampler):  # type: ignore[misc]
    """Oversample between two minority rows, nearer the row with more minority neighbors.

    Bunkhumpornpat et al., PAKDD 2009. The parameters are the same as in `ENUS`.
    """

    _resampler_name = "sl-smote"


class SMOTEENN(_NeighborBasedSampler):
    """Apply SMOTE, then remove every row that has another class among its three neighbors.

    The parameters are those of `ENUS`, and apply to SMOTE.
    """

    _resampler_name = "smote-enn"


class SMOTETomek(_NeighborBasedSampler):
    """Apply SMOTE, then remove both rows of each Tomek link.

    The parameters are those of `ENUS`, and apply to SMOTE.
    """

    _resampler_name = "smote-tl"


class AHC(_SyntheticSampler):
    """Add the mean of every cluster in the Ward linkage tree of the minority class.

    A class of m rows yields m − 1 synthetic rows. See Cohen et al., Artificial Intelligence in
    Medicine 37 (2006). `categorical_features` is as in `ENUS`. In the categorical columns, a
    synthetic row takes the most frequent level of its cluster.
    """

    _resampler_name = "ahc"
    sampling_strategy = "auto"

    def __init__(self, *, categorical_features: Any = "auto") -> None:
        self.categorical_features = categorical_features


class _SelectionSampler(Sampler):
    _strategy_type = "clean-sampling"

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.sampler_tags.sample_indices = True
        return tags


class EditedNearestNeighbours(_SelectionSampler, BaseCleaningSampler):  # type: ignore[misc]
    """Remove the majority rows whose nearest neighbors have another class.

    Parameters
    ----------
    sampling_strategy : str, list or callable, default="auto"
        The classes to undersample, as in imbalanced-learn: by default all but the rarest.
    n_neighbors : int, default=3
    vote : {"all", "majority"}, default="all"
        Whether a row is kept only if all its neighbors have its class, or if a plurality do.
    n_jobs : int or None, default=None
        Threads for the neighbor search. The result does not depend on it.
    """

    _resampler_name = "enn"

    def __init__(
        self,
        *,
        sampling_strategy: Any = "auto",
        n_neighbors: int = 3,
        vote: str = "all",
        n_jobs: int | None = None,
    ) -> None:
        self.sampling_strategy = sampling_strategy
        self.n_neighbors = n_neighbors
        self.vote = vote
        self.n_jobs = n_jobs


class TomekLinks(_SelectionSampler, BaseCleaningSampler):  # type: ignore[misc]
    """Remove the majority row of each pair of mutual nearest neighbors with different classes.

    The parameters are as in `EditedNearestNeighbours`.
    """

    _resampler_name = "tl"

    def __init__(self, *, sampling_strategy: Any = "auto", n_jobs: int | None = None) -> None:
        self.sampling_strategy = sampling_strategy
        self.n_jobs = n_jobs


class CondensedNearestNeighbour(_SelectionSampler, BaseCleaningSampler):  # type: ignore[misc]
    """Keep the minority class, one random majority row, and each row that 1-NN misclassifies.

    `sampling_strategy` and `n_jobs` are as in `EditedNearestNeighbours`.
    """

    _resampler_name = "cnn"

    def __init__(
        self,
        *,
        sampling_strategy: Any = "auto",
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.sampling_strategy = sampling_strategy
        self.random_state = random_state
        self.n_jobs = n_jobs


class CNNTomek(CondensedNearestNeighbour):
    """Apply the condensed nearest neighbor rule, then remove the majority row of each Tomek link.

    Batista et al., SIGKDD Explorations 6 (2004). No minority row is removed, even if condensing
    makes the minority the larger class.
    """

    _resampler_name = "cnn-tl"


class SBC(_SelectionSampler):
    """Undersample the majority class within each k-means cluster.

    A cluster's sample size is proportional to its majority-to-minority ratio (Yen and Lee, ICIC
    2006). `sampling_strategy` is as in imbalanced-learn's undersamplers. Sampling is without
    replacement, so the majority class can be smaller than requested.
    """

    _resampler_name = "sbc"
    _strategy_type = "under-sampling"

    def __init__(
        self, *, sampling_strategy: Any = "auto", n_clusters: int = 5, random_state: Any = None
    ) -> None:
        self.sampling_strategy = sampling_strategy
        self.n_clusters = n_clusters
        self.random_state = random_state


class SPIDER(Sampler):
    """Duplicate the minority rows, and remove the majority rows, that k-NN misclassifies.

    Stefanowski and Wilk, DaWaK 2008. `mode` is "weak"; "relabel", which also relabels the noisy
    majority neighbors of those minority rows; or "strong", which adds more duplicates.
    """

    _resampler_name = "spider"
    sampling_strategy = "auto"

    def __init__(
        self, *, n_neighbors: int = 3, mode: str = "weak", n_jobs: int | None = None
    ) -> None:
        self.n_neighbors = n_neighbors
        self.mode = mode
        self.n_jobs = n_jobs


class SPIDER2(Sampler):
    """Relabel misclassified majority rows, then duplicate the minority rows still misclassified.

    Napierała, Stefanowski and Wilk, RSCTC 2010. `mode` is "strong", "weak" or "none" (no
    duplicates). With `relabel=False`, the misclassified majority rows are removed instead.
    """

    _resampler_name = "spider2"
    sampling_strategy = "auto"

    def __init__(
        self,
        *,
        n_neighbors: int = 3,
        mode: str = "strong",
        relabel: bool = True,
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.mode = mode
        self.relabel = relabel
        self.n_jobs = n_jobs


__all__ = [
    "ADOMS",
    "AHC",
    "ENUS",
    "SBC",
    "SMOTEENN",
    "SPIDER",
    "SPIDER2",
    "CNNTomek",
    "CondensedNearestNeighbour",
    "EditedNearestNeighbours",
    "SMOTETomek",
    "SafeLevelSMOTE",
    "TomekLinks",
]
