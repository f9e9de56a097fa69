"""The ranking options that every command and function shares, and the sources that they rank."""

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self, TypedDict, Unpack, cast

import pandas as pd

from mcdm_bc.decision import (
    Comparison,
    Criteria,
    CriteriaSource,
    DecisionMatrix,
    Ranking,
    inherit_specs,
    load_criteria,
    load_default_criteria,
    rank_matrix,
)
from mcdm_bc.decision.criteria_files import expand_criteria_directories
from mcdm_bc.decision.sheet_criteria import (
    apply_sheet_settings,
    check_directions,
    check_weight_overrides,
)
from mcdm_bc.diagnostics import Option, format_list
from mcdm_bc.exceptions import InputError, NothingToRank
from mcdm_bc.importers import MatrixOptions, ResultsSource, read_matrix
from mcdm_bc.io import ReadOptions
from mcdm_bc.io.files import expand_path
from mcdm_bc.io.reader import list_table_sheets
from mcdm_bc.metrics.thresholds import ThresholdRule
from mcdm_bc.persistence import RUN_FILES, is_run, list_run_directories, load_run
from mcdm_bc.persistence.criteria import RANKING_CONFIG
from mcdm_bc.runs import Run, SourcedComparison, SourcedMatrix, SourcedRanking
from mcdm_bc.runs.records import RankingConfig

type TableSource = ResultsSource
type SingleSource = Run | Ranking | DecisionMatrix | TableSource
type Rankable = SingleSource | Sequence[SingleSource]  # a sequence has one source per dataset


def open_matrix(
    source: Rankable, options: ReadOptions | None = None, requested_criteria: Collection[str] = ()
) -> SourcedMatrix:
    """Return the decision matrix of `source`, reading any file with `options`.

    `requested_criteria` names the weighted criteria, for a table that has no criterion names.
    """
    if isinstance(source, Ranking):
        source = source.matrix
    if isinstance(source, DecisionMatrix):
        return SourcedMatrix.from_matrix(source)
    if isinstance(source, list | tuple):
        return SourcedMatrix.from_datasets(
            [open_matrix(dataset_source, options, requested_criteria) for dataset_source in source]
        )
    if isinstance(source, str | os.PathLike):
        path = expand_path(source)
        if not path.is_dir() and path.name != "run.json":
            return SourcedMatrix.from_matrix(read_matrix(source, options, requested_criteria))
        if run_paths := list_run_directories(path):
            if unfinished_names := [
                dataset_source.name for dataset_source in run_paths if not is_run(dataset_source)
            ]:
                raise InputError(
                    "unfinished-study",
                    t"{source}: no split is complete for {format_list(unfinished_names)}. "
                    t"`mcdm-bc run {source}` resumes the study. To rank only the other data sets, "
                    t"give their directories.",
                )
            return replace(open_matrix(run_paths), name=os.fspath(source))
        source = load_run(source)
    if isinstance(source, pd.DataFrame | Mapping):
        return SourcedMatrix.from_matrix(read_matrix(source, options, requested_criteria))
    if not isinstance(source, Run):
        raise InputError(
            "invalid-source-type",
            t"cannot rank a {type(source).__name__}. Give a run, a ranking, a DataFrame or a path.",
        )
    return SourcedMatrix.from_run(source)


def list_input_files(source: Run | Ranking | DecisionMatrix) -> list[object]:
    """Return the paths of the run files and data files of `source`.

    No output may overwrite these paths.
    """
    input_files: list[object] = []
    for run in [source] if isinstance(source, Run) else open_matrix(source).runs:
        input_files += (
            [run.directory / file_name for file_name in RUN_FILES] if run.directory else []
        )
        input_files += [run.data.source, run.config and run.config.validation.test]
    return input_files


type AnyCriteria = CriteriaSource | Ranking | Sequence[CriteriaSource | Ranking] | None


class RankingKeywords(TypedDict, total=False):
    """The keyword arguments that all ranking functions accept.

    Args:
        weights: Weights to use instead of those in the criteria file, such as
            `{"recall": "VH"}`.
        require: Conditions such as `"recall>=0.95"`. Alternatives that violate any are excluded.
        join: A table of custom columns, with a row per alternative or per model.
        consensus: Merge a list of criteria as a panel whose members have equal weights.
        cutoff: The threshold rule that maps a run's scores to classes, such as `"recall>=0.95"`.
        expert: The matrix column that identifies the expert, or `"sheets"` for a sheet per expert.
        criteria_sheet: The name of the criteria sheet in the workbook `criteria` or `source`.
    """

    weights: Mapping[str, Any] | None
    require: str | Sequence[str]
    join: TableSource | Sequence[TableSource] | None
    consensus: bool
    cutoff: str | None
    expert: str | None
    criteria_sheet: str | None


@dataclass(frozen=True, eq=False)
class RankingOptions:
    """The ranking options. An unset option defaults to the value stored in the run or ranking."""

    criteria: Sequence[CriteriaSource | Ranking] = ()
    weights: Mapping[str, Any] = field(default_factory=dict)
    require: Sequence[str] = ()
    join: Sequence[TableSource] = ()
    consensus: bool = False
    cutoff: str | None = None
    expert: str | None = None
    criteria_sheet: str | None = None

    @classmethod
    def from_keywords(
        cls, criteria: AnyCriteria = None, **options: Unpack[RankingKeywords]
    ) -> Self:
        keywords: dict[str, Any] = {"criteria": criteria, **options}
        for key in keywords.keys() & {"criteria", "require", "join"}:
            if not isinstance(keywords[key], list | tuple | None):
                keywords[key] = [keywords[key]]
        keywords["criteria"] = expand_criteria_directories(keywords["criteria"] or ())
        return cls(**{key: value for key, value in keywords.items() if value is not None})

    @property
    def input_files(self) -> list[object]:
        """The criteria and the joined tables, which no output may overwrite."""
        return [*self.criteria, *self.join]

    def open_matrix(self, source: Rankable, options: ReadOptions | None = None) -> SourcedMatrix:
        """Return the matrix of `source`, reading any file with `options`."""
        criteria_paths = [path for path in self.criteria if isinstance(path, str | os.PathLike)]
        has_criteria_workbook = self.criteria_sheet and any(map(list_table_sheets, criteria_paths))
        options = MatrixOptions(
            **vars(options or ReadOptions()),
            expert=self.expert,
            criteria_sheet=None if has_criteria_workbook else self.criteria_sheet,
        )
        weighted_names = [
            spec.name
            for criteria in self._loaded_criteria
            for spec in criteria.specs
            if not spec.optional
        ]
        return open_matrix(source, options, [*weighted_names, *self.weights])

    @cached_property
    def _loaded_criteria(self) -> list[Criteria]:
        """The parsed `criteria`. For a consensus, a panel's sheet is expanded into its members."""
        criteria_files = [
            source.criteria_config
            if isinstance(source, Ranking)
            else load_criteria(source, self.criteria_sheet)
            for source in self.criteria
        ]
        return (
            [member for criteria in criteria_files for member in criteria.members or [criteria]]
            if self.consensus
            else criteria_files
        )

    def resolve_config(
        self, matrix: SourcedMatrix, stored_config: RankingConfig | None = None
    ) -> RankingConfig:
        """Return the ranking configuration for `matrix`.

        Unset options default to the values in the run of `matrix` or in `stored_config`.
        """
        explicit_criteria, runs = self._loaded_criteria, matrix.runs
        stored_config = runs[0].ranking_config if runs else stored_config or RankingConfig()
        if not explicit_criteria and any(
            RANKING_CONFIG.encode(run.ranking_config)
            != RANKING_CONFIG.encode(runs[0].ranking_config)
            for run in runs[1:]
        ):
            raise InputError(
                "conflicting-stored-criteria",
                t"these runs were ranked by different criteria. Choose one "
                t"with {Option('criteria')}.",
            )
        if matrix.settings:
            explicit_criteria = [
                apply_sheet_settings(matrix, criteria)
                for criteria in inherit_specs(explicit_criteria)
            ]
        criteria_files = (
            explicit_criteria
            or stored_config.criteria
            or [apply_sheet_settings(matrix, load_default_criteria(matrix), is_default=True)]
        )
        if self.consensus and len(criteria_files) < 2:
            raise InputError(
                "too-few-criteria-files",
                t"{Option('consensus', True)} merges criteria files: give at least two.",
            )
        criteria_files = [criteria.with_weights(dict(self.weights)) for criteria in criteria_files]
        for criteria in criteria_files if matrix.settings else ():
            check_weight_overrides(matrix, criteria, dict(self.weights))
        return RankingConfig(
            tuple(criteria.with_requirements(*self.require) for criteria in criteria_files),
            tuple(map(read_matrix, self.join)) or stored_config.joined_tables,
            self.consensus or (stored_config.consensus and not explicit_criteria),
            ThresholdRule.parse(self.cutoff).text
            if self.cutoff is not None
            else stored_config.cutoff,
        )

    def compare(self, source: Rankable) -> SourcedComparison:
        """Rank `source` once for each criteria file."""
        matrix = self.open_matrix(source)
        input_rankings = [
            criteria_source
            for criteria_source in self.criteria
            if isinstance(criteria_source, Ranking)
        ]
        if input_rankings and len(input_rankings) == len(self.criteria):
            _check_rankings_match_run(input_rankings, matrix.run)
            other_options = replace(self, criteria=(), consensus=False)
            return Comparison(tuple(map(other_options.rank, input_rankings)), self.consensus)
        stored_config = (
            RankingConfig((source.criteria_config,)) if isinstance(source, Ranking) else None
        )
        ranking_config = self.resolve_config(matrix, stored_config)
        criteria_files = inherit_specs(ranking_config.criteria)
        rankings = []
        for criteria in criteria_files:
            # A panel is merged on one matrix, which must contain every member's metrics.
            required_criteria = (
                (criteria, *criteria_files) if ranking_config.consensus else (criteria,)
            )
            if matrix.settings:
                check_directions(ranking_config.join_tables(matrix, {}), criteria)
            member_config = replace(ranking_config, criteria=required_criteria, consensus=False)
            rankings.append(rank_matrix(matrix.apply_ranking_config(member_config), criteria))
        return Comparison(tuple(rankings), ranking_config.consensus)

    def rank(self, source: Rankable) -> SourcedRanking:
        """Rank `source` by a single criteria file, or by the consensus of several."""
        if len(self.criteria) > 1 and not self.consensus:
            raise InputError(
                "too-many-criteria-files",
                t"give one criteria file here, or merge several with {Option('consensus', True)}.",
            )
        if isinstance(source, Ranking) and not any(vars(self).values()):
            return cast("SourcedRanking", replace(source, matrix=open_matrix(source)))
        return self.compare(source).final_ranking

    def resolve_config_for_run(
        self,
        criterion_names: Iterable[str],
        features_by_candidate: Mapping[str, list[str]],
        stored_config: RankingConfig | None = None,
    ) -> RankingConfig:
        """Return the `RankingConfig` for a run that has not started.

        Raise any `InputError` that ranking would raise. `criterion_names` are the criteria that the
        run will measure. `features_by_candidate` lists each candidate's input columns.
        `stored_config` is the configuration of an earlier run, if any.
        """
        placeholder_matrix = SourcedMatrix.from_measurements(
            pd.DataFrame(0.5, list(features_by_candidate), list(criterion_names))
        )
        ranking_config = self.resolve_config(placeholder_matrix, stored_config)
        for criteria_file in inherit_specs(ranking_config.criteria):
            metrics_by_name = {metric.name: metric for metric in criteria_file.metrics}
            placeholder_frame = placeholder_matrix.frame.assign(
                **dict.fromkeys(metrics_by_name, 0.5)
            )
            matrix = ranking_config.join_tables(
                replace(
                    SourcedMatrix.from_measurements(placeholder_frame), metrics=metrics_by_name
                ),
                features_by_candidate,
            )
            with suppress(NothingToRank):
                rank_matrix(matrix, criteria_file)
            rank_matrix(matrix, replace(criteria_file, requirements=()))
        return ranking_config


def _check_rankings_match_run(rankings: Iterable[Ranking], run: Run | None) -> None:
    for ranking in rankings:
        ranking_run = open_matrix(ranking).run
        if run and not (
            ranking_run and (ranking_run.data, ranking_run.config) == (run.data, run.config)
        ):
            raise InputError(
                "ranking-run-mismatch", t"this ranking is not of that run. Give the ranking alone."
            )
