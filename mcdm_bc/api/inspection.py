"""`inspect`, which profiles and audits a table, and the catalogues of the `list` command."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from mcdm_bc.data import DataOptions, Profile, compute_profile, inspect_arrays, inspect_dataset
from mcdm_bc.data.audit.rows import AuditFinding
from mcdm_bc.data.profile import detect_isolated_values
from mcdm_bc.diagnostics import Diagnostic, pluralize
from mcdm_bc.global_state import with_isolated_state
from mcdm_bc.io.files import AnyPath
from mcdm_bc.io.outputs import check_chart_outputs
from mcdm_bc.options import parse_options
from mcdm_bc.presentation.export import build_profile_frame


@dataclass(frozen=True, eq=False, repr=False)
class Inspection:
    """The profile of a table's features, and the findings of its audit.

    `profile` also contains the class imbalance and the required sample sizes.
    """

    profile: Profile
    chart_paths: tuple[Path, ...] = ()  # the saved SVG files; each has a PDF and a PNG

    @property
    def features(self) -> pd.DataFrame:
        """Each feature's type, counts of missing, distinct and outlying values, AUC and range."""
        return build_profile_frame(self.profile).set_index("name")

    @property
    def correlations(self) -> pd.DataFrame:
        """The most correlated pairs of numeric features."""
        return self.profile.correlated_pairs

    @property
    def dropped(self) -> Mapping[str, Diagnostic]:
        """The reason for dropping each column, keyed by column name."""
        return self.profile.dataset.dropped

    @property
    def stops(self) -> tuple[AuditFinding, ...]:
        """The audit errors that would block `evaluate`, each with its `column` and `reason`."""
        return self.profile.dataset.stops

    @property
    def notices(self) -> tuple[Diagnostic, ...]:
        return self.profile.dataset.notices

    def __repr__(self) -> str:
        dataset = self.profile.dataset
        size_text = (
            f"{pluralize(len(dataset.y), 'case')}, {pluralize(len(self.features), 'feature')}"
        )
        lines = [f"Inspection of {dataset.name}: {size_text}"]
        if dataset.has_outcome:
            class_text = ", ".join(
                f"{label}: {sample_count:,}{' (positive)' if label == dataset.positive else ''}"
                for label, sample_count in dataset.class_counts.items()
            )
            lines.append(f"Classes of {dataset.target!r}: {class_text}")
        lines.append(repr(self.features.round(3)))
        lines += [
            f"Dropped {column_name!r}: {reason}" for column_name, reason in self.dropped.items()
        ]
        lines += [f"Note: {diagnostic}" for diagnostic in self.notices]
        error_lines = [f"A run would stop: {finding.reason}" for finding in self.stops]
        return "\n".join([*lines, *(error_lines or ["Nothing in this table would stop a run."])])


@with_isolated_state
def inspect(
    X: Any,
    y: Any = None,
    *,
    groups: Any = None,
    counts: Any = None,
    out: AnyPath | None = None,
    overwrite: bool = False,
    **options: Any,
) -> Inspection:
    """Profile the dataset `X`, and apply the same audit as `evaluate`.

    The audit's errors and notices are returned, in `stops` and `notices`, and are not raised.

    Args:
        X: A DataFrame or an array, the path of a table, or a dataset name.
        y: One label per row, or the name of the target column. If None, the target is inferred.
        groups: The group labels or column. `groups` and `counts` are interpreted as in `evaluate`.
        out: The output directory for violin plots, level frequencies and the correlation map.
        overwrite: If True, replace an output file that was edited or has another type.
        **options: `positive`, `drop`, `keep`, `categorical`, `missing`, and the read options.

    Example:
        inspection = mcdm_bc.inspect("wdbc", drop="mean area")
        print(inspection.features.nlargest(3, "auc"), inspection.dropped, inspection.stops)
    """
    check_chart_outputs(out, ["violins", "levels", "correlations"], overwrite, [X])
    if isinstance(X, str | os.PathLike):
        columns_by_role = {"target": y, "group": groups, "count": counts}
        options |= {role: column for role, column in columns_by_role.items() if column is not None}
        dataset = inspect_dataset(X, parse_options(DataOptions, options))
    else:
        data_options = parse_options(DataOptions, options)
        dataset = inspect_arrays(X, y, data_options, groups=groups, counts=counts)
    profile = compute_profile(dataset)
    notices = (*dataset.notices, *detect_isolated_values(profile))
    profile = replace(profile, dataset=replace(dataset, notices=notices))
    if out is None or not profile.features:
        return Inspection(profile)
    return Inspection(profile, _save_charts(profile, out, overwrite))


def _save_charts(profile: Profile, output_directory: AnyPath, overwrite: bool) -> tuple[Path, ...]:
    from mcdm_bc.presentation.plots.features import iter_exploration_charts
    from mcdm_bc.presentation.plots.style import save_figure

    named_figures = iter_exploration_charts(profile)
    return tuple(
        save_figure(figure, output_directory, chart_name, overwrite)[0]
        for chart_name, figure in named_figures
    )


def _list_datasets() -> pd.DataFrame:
    from mcdm_bc.data import DATASETS

    rows = [
        (name, dataset_spec.description, dataset_spec.credit)
        for name, dataset_spec in DATASETS.items()
    ]
    return pd.DataFrame(rows, columns=["name", "description", "credit"])


def _list_models() -> pd.DataFrame:
    from mcdm_bc.estimators.registry import MODELS

    rows = [
        (
            name,
            model.description,
            _format_parameters(model.grid),
            _format_parameters(model.fixed_params),
        )
        for name, model in MODELS.items()
    ]
    return pd.DataFrame(rows, columns=["name", "description", "grid", "settings"])


def _list_resamplers() -> pd.DataFrame:
    from mcdm_bc.resampling import RESAMPLERS

    rows = [
        (name, resampler.description, _format_parameters(resampler.defaults))
        for name, resampler in RESAMPLERS.items()
    ]
    return pd.DataFrame(rows, columns=["name", "description", "settings"])


def _list_criteria() -> pd.DataFrame:
    from mcdm_bc.presentation.export import build_known_criteria_frame

    return build_known_criteria_frame()


def _format_parameters(values_by_parameter: Mapping[str, Any]) -> str:
    return "; ".join(
        parameter_name if value is None else f"{parameter_name} = {value}"
        for parameter_name, value in values_by_parameter.items()
    )


CATALOGUE_BUILDERS = {
    "datasets": _list_datasets,
    "models": _list_models,
    "resamplers": _list_resamplers,
    "criteria": _list_criteria,
}


def list_catalogue(catalogue_name: str) -> pd.DataFrame:
    """Return a DataFrame with one row for each entry of the catalogue `catalogue_name`."""
    return CATALOGUE_BUILDERS[catalogue_name]()
