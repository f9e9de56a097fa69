"""The registry of resamplers, the validation of their input, and resampling by name."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral, Real
from types import MappingProxyType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mcdm_bc.arrays import Floats
from mcdm_bc.diagnostics import Diagnostic, join_parts
from mcdm_bc.exceptions import InputError, make_unknown_name_error
from mcdm_bc.resampling import base, hybrid, over_sampling, under_sampling
from mcdm_bc.resampling.base import (
    CategoricalBlocks,
    Resampled,
    ResamplingContext,
    ResamplingData,
    ResamplingSkippedError,
)

_MAX_NEIGHBORS = 200  # a neighbor graph has rows × k entries


@dataclass(frozen=True)
class Resampler:
    """A registry entry. The keyword-only parameters of `method` are the resampler's settings."""

    name: str
    method: Callable[..., Resampled]
    description: str
    choices: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    creates_synthetic_rows: bool = False  # False if it only selects, duplicates or weights rows

    @property
    def defaults(self) -> dict[str, object]:
        return dict(self.method.__kwdefaults__ or {})

    @property
    def settings(self) -> tuple[str, ...]:
        return tuple(self.defaults)

    def validate_params(self, params: Mapping[str, object]) -> None:
        """Raise `InputError` if `params` has an unsupported key or an invalid value.

        None is a valid value for every supported key.
        """
        location = f"resampler {self.name!r}"
        for parameter_name, value in params.items():
            if value is None and parameter_name in (*self.settings, "ratio", "k"):
                continue
            if not self.settings:
                raise InputError(
                    "invalid-resampler-setting",
                    t"{location} takes no settings. Remove {parameter_name!r}.",
                )
            if parameter_name not in self.settings:
                raise make_unknown_name_error("setting", parameter_name, self.settings, location)
            if parameter_name in self.choices:
                if not isinstance(value, str) or value not in self.choices[parameter_name]:
                    raise make_unknown_name_error(
                        parameter_name, value, self.choices[parameter_name], location
                    )
            elif violated_constraint := _find_violated_constraint(parameter_name, value):
                raise InputError(
                    "invalid-resampler-setting",
                    t"{location}: {parameter_name} must be {violated_constraint}, not {value!r}.",
                )


def _find_violated_constraint(parameter_name: str, value: object) -> str | None:
    """Return a description of the valid values of `parameter_name`.

    Return None if `value` is valid.
    """
    is_boolean = isinstance(value, bool | np.bool_)
    if parameter_name == "relabel":
        return None if is_boolean else "true or false"
    if parameter_name == "ratio":
        is_valid = isinstance(value, Real) and not is_boolean and 0 < float(value) <= 1
        return None if is_valid else "above 0 and at most 1 (minority ÷ majority after resampling)"
    is_valid = isinstance(value, Integral) and not is_boolean and 1 <= int(value) <= _MAX_NEIGHBORS
    return None if is_valid else f"an integer from 1 to {_MAX_NEIGHBORS}"


_BUILTIN_RESAMPLERS = (
    Resampler("none", base.keep_all_rows, "No resampling"),
    Resampler(
        "enus",
        over_sampling.apply_enus,
        "Synthetic rows in the box between minority neighbours",
        creates_synthetic_rows=True,
    ),
    Resampler(
        "smote",
        over_sampling.apply_smote,
        "Synthetic rows on the line between minority neighbours",
        creates_synthetic_rows=True,
    ),
    Resampler(
        "blsmote",
        over_sampling.apply_borderline_smote,
        "SMOTE from rows on the class border",
        creates_synthetic_rows=True,
    ),
    Resampler(
        "sl-smote",
        over_sampling.apply_safe_level_smote,
        "SMOTE biased towards the higher safe level",
        creates_synthetic_rows=True,
    ),
    Resampler(
        "adasyn",
        over_sampling.apply_adasyn,
        "SMOTE with more synthetic rows near the majority",
        creates_synthetic_rows=True,
    ),
    Resampler(
        "adoms",
        over_sampling.apply_adoms,
        "Synthetic rows along the local principal axis",
        creates_synthetic_rows=True,
    ),
    Resampler(
        "ahc",
        hybrid.apply_ahc,
        "Adds the means of nested minority clusters",
        creates_synthetic_rows=True,
    ),
    Resampler("ros", base.oversample_randomly, "Duplicates minority rows at random"),
    Resampler("rus", base.undersample_randomly, "Removes majority rows at random"),
    Resampler(
        "enn",
        under_sampling.apply_enn,
        "Removes majority rows whose neighbours disagree",
        {"vote": ("all", "majority")},
    ),
    Resampler(
        "tl", under_sampling.apply_tomek_links, "Removes the majority row of each Tomek link"
    ),
    Resampler("cnn", under_sampling.apply_cnn, "Keeps the majority rows that 1-NN needs"),
    Resampler("cnn-tl", under_sampling.apply_cnn_tomek, "CNN, then Tomek links"),
    Resampler(
        "ncl",
        under_sampling.apply_neighborhood_cleaning,
        "Removes majority rows that k-NN misclassifies or that cause minority errors",
    ),
    Resampler(
        "oss", under_sampling.apply_one_sided_selection, "CNN in one batch, then Tomek links"
    ),
    Resampler("sbc", hybrid.apply_sbc, "Keeps majority rows from the clusters that they dominate"),
    Resampler(
        "smote-enn",
        under_sampling.apply_smote_enn,
        "SMOTE, then ENN on every class",
        creates_synthetic_rows=True,
    ),
    Resampler(
        "smote-tl",
        under_sampling.apply_smote_tomek,
        "SMOTE, then removes both rows of each Tomek link",
        creates_synthetic_rows=True,
    ),
    Resampler(
        "spider",
        hybrid.apply_spider,
        "Duplicates noisy minority rows and removes noisy majority rows",
        {"mode": ("weak", "relabel", "strong")},
    ),
    Resampler(
        "spider2",
        hybrid.apply_spider2,
        "Relabels noisy majority rows, then duplicates noisy minority rows",
        {"mode": ("strong", "weak", "none")},
    ),
    Resampler("class-weight", base.apply_class_weights, "Weights the classes and changes no row"),
)

RESAMPLERS: Mapping[str, Resampler] = MappingProxyType(
    {entry.name: entry for entry in _BUILTIN_RESAMPLERS}
)


def detect_binary_blocks(X: Floats) -> CategoricalBlocks:
    """Return the two-valued columns of `X`, as blocks of column indices.

    Adjacent, mutually exclusive columns form a single block.
    """
    minimums, maximums = X.min(axis=0), X.max(axis=0)
    is_above_minimum = minimums != X
    blocks: list[list[int]] = []
    is_active_in_block = np.zeros(len(X), bool)
    for column_index in np.flatnonzero((~is_above_minimum | (maximums == X)).all(axis=0)).tolist():
        if (
            blocks
            and blocks[-1][-1] == column_index - 1
            and not (is_active_in_block & is_above_minimum[:, column_index]).any()
        ):
            blocks[-1].append(column_index)
            is_active_in_block |= is_above_minimum[:, column_index]
        else:
            blocks.append([column_index])
            is_active_in_block = is_above_minimum[:, column_index].copy()
    return tuple(tuple(block) for block in blocks if is_above_minimum[:, block].any())


def resolve_categorical_blocks(
    feature_specs: Iterable[Any], column_names: Sequence[str], column_count: int, location: str
) -> CategoricalBlocks:
    """Return `feature_specs` as blocks of column indices.

    Each item of `feature_specs` is a column index below `column_count`, a name in `column_names`,
    or a list of indices or names for a one-hot block. `location` identifies the setting in error
    messages.
    """

    def resolve_index(column: Any) -> int:
        if isinstance(column, str) and column_names:
            if column not in column_names:
                raise make_unknown_name_error("column", column, column_names, location)
            return column_names.index(column)
        if isinstance(column, Integral) and not isinstance(column, bool):
            column_index = int(column)
            if 0 <= column_index < column_count:
                return column_index
        raise InputError(
            "column-out-of-range",
            t"{location}: {column!r} is not a column. Pass indices from 0 to "
            t"{column_count - 1}{', or column names' if column_names else ''}.",
        )

    blocks = (
        tuple(map(resolve_index, [feature_spec] if np.ndim(feature_spec) == 0 else feature_spec))
        for feature_spec in feature_specs
    )
    return tuple(filter(None, blocks))


_MAX_MAGNITUDE = 1e100  # squared distances must not overflow


class Resampling:
    """One training set, on which resamplers share neighbor graphs and the result of SMOTE.

    `X` is scaled and has no missing values, and `y` has class codes. Each item of `categorical`
    lists the columns of a one-hot block, or one two-valued column, in which synthetic rows take
    only observed levels. A result depends neither on earlier calls nor on `workers`, the thread
    count.
    """

    def __init__(
        self,
        X: ArrayLike,
        y: ArrayLike,
        *,
        seed: int,
        categorical: Iterable[Iterable[int]] = (),
        workers: int = 1,
    ) -> None:
        features, class_codes = np.asarray(X, np.float64), np.asarray(y)
        if class_codes.dtype.kind not in "biu":
            raise InputError(
                "invalid-class-codes",
                t"y must contain integer class codes, not {class_codes.dtype}. Encode the "
                t"labels, or use a "
                t"sampler class such as ENUS.",
            )
        categorical_blocks = resolve_categorical_blocks(
            categorical, (), features.shape[-1], "categorical"
        )
        self._data = ResamplingData(
            features, class_codes.astype(np.intp, copy=False), categorical_blocks, workers
        )
        self._seed = seed

    def resample(self, name: str, **settings: object) -> Resampled:
        """Return the training set resampled by the resampler `name` with `settings`.

        A value of None in `settings` selects the default of that setting.
        """
        if name not in RESAMPLERS:
            raise make_unknown_name_error("resampler", name, RESAMPLERS)
        RESAMPLERS[name].validate_params(settings)
        explicit_params = {
            parameter_name: value for parameter_name, value in settings.items() if value is not None
        }
        return apply_resampler(
            RESAMPLERS[name], ResamplingContext(self._data, self._seed), explicit_params
        )


def resample(
    name: str,
    X: ArrayLike,
    y: ArrayLike,
    *,
    seed: int,
    categorical: Iterable[Iterable[int]] = (),
    **settings: object,
) -> Resampled:
    """Return `X` and `y` resampled by the resampler `name`, with the random `seed`.

    `settings` are the resampler's parameters, such as `ratio` and `k`. Each item of `categorical`
    lists the columns of a one-hot block, or one two-valued column.
    """
    return Resampling(X, y, seed=seed, categorical=categorical).resample(name, **settings)


def apply_resampler(
    resampler: Resampler, context: ResamplingContext, settings: Mapping[str, object]
) -> Resampled:
    """Return the result of `resampler` on `context.data` with the validated `settings`.

    If `resampler` is not applicable or would remove a class, return the rows unchanged, with the
    reason in `Resampled.note`.
    """
    data = context.data
    try:
        if resampler.name != "none":
            _validate_data(data)
        resampled_data = resampler.method(context, **settings)
        if len(np.unique(resampled_data.y)) < len(data.class_counts):
            raise ResamplingSkippedError(
                "class-removed", t"resampling would have removed every row of a class"
            )
    except ResamplingSkippedError as skip_error:
        diagnostic = Diagnostic(
            "resampling-skipped", t"the rows passed through unchanged: {skip_error.diagnostic}"
        )
        return Resampled(data.X, data.y, note=diagnostic)
    except InputError as error:
        raise InputError(
            "resampling-failed",
            t"resampler {resampler.name!r} cannot be applied: {error.diagnostic}",
        ) from None
    diagnostic = Diagnostic(
        "resampling-adjusted", join_parts("; ", dict.fromkeys(context.diagnostics))
    )
    return replace(resampled_data, note=diagnostic or None)


def _validate_data(data: ResamplingData) -> None:
    if data.X.ndim != 2 or data.y.shape != data.X.shape[:1] or not data.X.size:
        raise InputError(
            "shape-mismatch",
            t"X must be two-dimensional with one row per label, but its shape is {data.X.shape} "
            t"and that of y is {data.y.shape}.",
        )
    if len(data.class_counts) < 2:
        raise InputError("single-class", t"y has one class, and at least two are required.")
    if not -_MAX_MAGNITUDE < data.X.min() <= data.X.max() < _MAX_MAGNITUDE:
        raise InputError(
            "non-finite-values",
            t"X contains missing values, or values beyond ±{_MAX_MAGNITUDE:g}. Impute and scale it "
            t"first.",
        )
