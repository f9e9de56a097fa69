"""Decision matrices and rankings that keep a reference to their source runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path

import pandas as pd

from mcdm_bc.decision import Comparison, DecisionMatrix, Ranking, combine_dataset_matrices
from mcdm_bc.diagnostics import Diagnostic, Option, format_list
from mcdm_bc.exceptions import InputError
from mcdm_bc.runs.records import RankingConfig
from mcdm_bc.runs.run import Run

type SourcedRanking = Ranking[SourcedMatrix]
type SourcedComparison = Comparison[SourcedMatrix]

_MIN_SKILL = 0.01  # balanced accuracy above that of a constant classifier
_CONSTANT_CLASSIFIER = Diagnostic(
    "constant-classifier",
    t"at this cut-off, it does no better than predicting the same class for every case",
)


@dataclass(frozen=True, eq=False)
class SourcedMatrix(DecisionMatrix):
    """A decision matrix with its source: one `run`, several `dataset_matrices`, or neither."""

    run: Run | None = None
    dataset_matrices: Mapping[str, SourcedMatrix] = field(default_factory=dict)

    @classmethod
    def from_matrix(cls, matrix: DecisionMatrix) -> SourcedMatrix:
        """Return `matrix` as a `SourcedMatrix`.

        The result has a source run only if `matrix` or one of its dataset matrices has a source
        run.
        """
        if isinstance(matrix, SourcedMatrix):
            return matrix
        field_values = {
            matrix_field.name: getattr(matrix, matrix_field.name)
            for matrix_field in fields(matrix)
            if matrix_field.init
        }
        field_values["dataset_matrices"] = {
            dataset_name: cls.from_matrix(dataset_matrix)
            for dataset_name, dataset_matrix in matrix.dataset_matrices.items()
        }
        return cls(**field_values)

    @classmethod
    def from_measurements(cls, frame: pd.DataFrame) -> SourcedMatrix:
        """Return a matrix of `frame` in which a missing value means an undefined metric."""
        return cls(frame, "the run", nullable_columns=frozenset(frame), default_criteria="general")

    @classmethod
    def from_run(cls, run: Run) -> SourcedMatrix:
        frame, class_counts, rule_texts = run.matrix, run.class_counts, set(run.rule_texts.values())
        class_priors = class_counts / class_counts.sum()
        is_constant = frame["balanced_accuracy"] < 1 / len(class_counts) + _MIN_SKILL
        return replace(
            cls.from_measurements(frame),
            run=run,
            excluded=run.excluded,
            notices=run.notices,
            cutoff=rule_texts.pop() if len(rule_texts) == 1 else None,
            metrics={
                metric.name: metric.adjust_to_priors(class_priors)
                for metric in run.bootstrap.metrics
            },
            incomplete_criteria=run.incomplete_criteria,
            degenerate_alternatives=dict.fromkeys(frame.index[is_constant], _CONSTANT_CLASSIFIER),
        )

    @classmethod
    def from_datasets(cls, matrices: Sequence[SourcedMatrix]) -> SourcedMatrix:
        """Return the mean over all datasets of `matrices`.

        Each of `matrices` represents one dataset, or several through its `dataset_matrices`.
        """
        if not matrices:
            raise InputError("no-sources", t"the list of runs or tables is empty.")
        if len(matrices) == 1:
            return matrices[0]
        dataset_names = _choose_dataset_names(matrices)
        dataset_matrices: dict[str, SourcedMatrix] = {}
        diagnostics: list[Diagnostic] = []
        for dataset_name, matrix in zip(dataset_names, matrices, strict=True):
            nested_matrices = {
                f"{dataset_name}/{nested_name}": dataset_matrix
                for nested_name, dataset_matrix in matrix.dataset_matrices.items()
            }
            dataset_matrices |= nested_matrices or {
                dataset_name: replace(matrix, name=dataset_name) if matrix.run else matrix
            }
            diagnostics += (
                _prefix_diagnostics(matrix, dataset_name) if matrix.run else matrix.notices
            )
        _check_distinct_data(dataset_matrices)
        return cls.from_matrix(
            combine_dataset_matrices(dataset_matrices, format_list(dataset_names, 4), diagnostics)
        )

    @property
    def runs_by_dataset(self) -> dict[str, Run]:
        """The source run of each of `dataset_matrices` that has one, by dataset name."""
        return {
            dataset_name: matrix.run
            for dataset_name, matrix in self.dataset_matrices.items()
            if matrix.run
        }

    @property
    def runs(self) -> list[Run]:
        """The source runs: `[run]` if `run` is set, or else the runs of `dataset_matrices`."""
        return [self.run] if self.run else list(self.runs_by_dataset.values())

    def require_run(self, command: str) -> Run:
        """Return the source `run`, or raise InputError if `run` is None.

        The error message names `command` and lists the run of each dataset.
        """
        if self.run:
            return self.run
        run_names = [
            str(run.directory or dataset_name) for dataset_name, run in self.runs_by_dataset.items()
        ]
        hint = f" Give one of {format_list(run_names, 8)}." if run_names else ""
        raise InputError(
            "run-required", t"{command} needs one run, and {self.name} is not one.{hint}"
        )

    def apply_ranking_config(self, ranking_config: RankingConfig) -> SourcedMatrix:
        """Return the matrix with each run thresholded and measured under `ranking_config`.

        `ranking_config.joined_tables` are then joined to the result.
        """
        return self._measure_runs(ranking_config).join_tables(ranking_config)

    def join_tables(self, ranking_config: RankingConfig) -> SourcedMatrix:
        """Return a copy with the columns of `ranking_config.joined_tables`."""
        return ranking_config.join_tables(self, self.run.features_by_candidate if self.run else {})

    def _measure_runs(self, ranking_config: RankingConfig) -> SourcedMatrix:
        if self.run:
            run = self.run.apply_ranking_config(ranking_config)
            matrix = self.from_run(run)
            if run.sweep and run.rule_texts != self.run.rule_texts:
                message = t"The sweep keeps the cut-off that the run was made with."
                diagnostic = Diagnostic("sweep-cutoff-unchanged", message)
                matrix = replace(matrix, notices=(*matrix.notices, diagnostic))
            if replaced_names := sorted(run.explicit_cutoffs.keys() - run.applied_explicit_cutoffs):
                message = (
                    t"{Option('cutoff')} replaces the stated cut-off of "
                    t"{format_list(replaced_names)}."
                )
                diagnostic = Diagnostic("stated-cutoff-replaced", message)
                matrix = replace(matrix, notices=(*matrix.notices, diagnostic))
            return matrix
        if self.runs:
            dataset_matrices = {
                dataset_name: replace(
                    dataset_matrix._measure_runs(ranking_config), name=dataset_name
                )
                for dataset_name, dataset_matrix in self.dataset_matrices.items()
            }
            diagnostics = [
                diagnostic
                for dataset_name, dataset_matrix in dataset_matrices.items()
                for diagnostic in _prefix_diagnostics(dataset_matrix, dataset_name)
            ]
            return self.from_matrix(
                combine_dataset_matrices(dataset_matrices, self.name, diagnostics)
            )
        if ranking_config.cutoff:
            raise InputError(
                "run-required",
                t"{Option('cutoff')} needs a run's predictions, and {self.name} is a table.",
            )
        return self


def _prefix_diagnostics(matrix: DecisionMatrix, dataset_name: str) -> list[Diagnostic]:
    return [diagnostic.with_location(dataset_name) for diagnostic in matrix.notices]


def _choose_dataset_names(matrices: Sequence[SourcedMatrix]) -> list[str]:
    """Return a distinct dataset name for each of `matrices`.

    The first scheme that gives distinct names is used: the run's dataset name or the table's file
    stem, the file or directory name, or the first scheme with a numeric suffix.
    """
    data_names, file_names = [], []
    for matrix in matrices:
        path = Path(matrix.run.directory or "") if matrix.run else Path(matrix.name)
        data_names.append(matrix.run.data.name if matrix.run else path.stem)
        file_names.append(path.name)
    for proposed_names in data_names, file_names:
        if all(proposed_names) and len(set(proposed_names)) == len(proposed_names):
            return proposed_names
    return [
        f"{data_name} {dataset_number}" for dataset_number, data_name in enumerate(data_names, 1)
    ]


def _check_distinct_data(matrices_by_dataset: Mapping[str, SourcedMatrix]) -> None:
    """Raise InputError if two values of `matrices_by_dataset` are computed from the same dataset.

    The hypothesis tests assume independent datasets.
    """
    names_by_data_key: dict[object, str] = {}
    for dataset_name, matrix in matrices_by_dataset.items():
        data_summary = matrix.run.data if matrix.run else None
        data_key = (
            (data_summary.hash, data_summary.target, data_summary.positive)
            if data_summary
            else matrix.frame.to_csv()
        )
        if (first_name := names_by_data_key.setdefault(data_key, dataset_name)) != dataset_name:
            raise InputError(
                "duplicate-data-set",
                t"{first_name} and {dataset_name} are of the same data, so they are not two "
                t"data sets. To add candidates or repeats, run again with the same "
                t"{Option('out')}.",
            )
