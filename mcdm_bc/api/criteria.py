"""Creation of criteria files: by elicitation, by merging, or from a template."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from mcdm_bc.api.boundary import parse_read_options
from mcdm_bc.api.ranking import list_ranking_inputs, open_source
from mcdm_bc.api.ranking_options import (
    AnyCriteria,
    Rankable,
    RankingOptions,
    TableSource,
    open_matrix,
)
from mcdm_bc.decision import (
    Criteria,
    CriteriaSource,
    format_template_toml,
    list_builtin_files,
    load_criteria,
)
from mcdm_bc.decision.catalogue import RESOURCE_CRITERIA
from mcdm_bc.decision.criteria_files import expand_criteria_directories
from mcdm_bc.decision.criteria_toml import format_criteria_toml
from mcdm_bc.decision.elicitation import build_swing_criteria, compute_swings, merge_panel_criteria
from mcdm_bc.diagnostics import Option
from mcdm_bc.exceptions import InputError
from mcdm_bc.io.files import AnyPath, expand_path
from mcdm_bc.io.outputs import OutputKind, check_output, write_output


def ask(
    source: Rankable,
    criteria: AnyCriteria = None,
    *,
    out: AnyPath | None = None,
    overwrite: bool = False,
    **options: Any,
) -> Criteria:
    """Elicit fuzzy weights by the best–worst method, over the value ranges of `source`.

    Args:
        source: Any `source` that `rank` accepts.
        criteria: The criteria to elicit weights for. By default, the ranking criteria of `source`,
            and its time and size criteria.
        out: The path of the output .toml file. If None, no file is written.
        overwrite: If True, replace an output file that was edited or has another type.

    Example:
        import io, sys

        sys.stdin = io.StringIO("roc_auc log_loss\\nroc_auc\\n3\\n")  # simulated user input
        print(mcdm_bc.rank(run, mcdm_bc.ask(run)).weights)
    """
    from mcdm_bc.presentation.terminal.elicitation import prompt_best_worst

    ranking_options, loaded_source = open_source(source, criteria, options)
    matrix = open_matrix(loaded_source)
    check_toml_output(out, overwrite, list_ranking_inputs(source, ranking_options, matrix))
    ranking = ranking_options.rank(matrix)
    if not ranking_options.criteria:
        resource_criteria = [
            criterion_name
            for criterion_name in matrix.known_criteria
            if criterion_name in RESOURCE_CRITERIA and criterion_name not in ranking.weights
        ]
        resource_criteria = [
            criterion_name
            for criterion_name in resource_criteria
            if matrix.frame[matrix.headers[criterion_name]].notna().all()
        ]
        extended_options = replace(
            ranking_options,
            weights={**ranking_options.weights, **dict.fromkeys(resource_criteria, 1)},
        )
        ranking = extended_options.rank(matrix)
    criterion_swings = compute_swings(ranking)
    if len(criterion_swings) < 2:
        raise InputError(
            "too-few-criteria",
            t"the alternatives of {matrix.name} differ on fewer than two criteria, so there is "
            t"nothing to weigh. Add a column with {Option('weights', {'NAME': '1:max'})}.",
        )
    answers = prompt_best_worst(ranking, criterion_swings)
    consistency_ratio = max(answers.consistency_ratios.values())
    threshold_relation = "beyond" if answers.inconsistent_criterion else "within"
    description = (
        f"From best–worst answers, with a consistency ratio of {consistency_ratio:.2f}: "
        f"{threshold_relation} the limit of {answers.consistency_threshold:.2f}."
    )
    return _save_criteria(
        build_swing_criteria(ranking, answers.weights, description), out, overwrite
    )


def merge(
    files: Sequence[CriteriaSource], *, out: AnyPath | None = None, overwrite: bool = False
) -> Criteria:
    """Aggregate the criteria in `files` into fuzzy weights that span the members' weights.

    Args:
        files: The criteria of each panel member, or a table with one column per member. The members
            have equal weights.
        out: The path of the output .toml file. If None, no file is written.
        overwrite: If True, replace an output file that was edited or has another type.

    Example:
        consensus = mcdm_bc.merge([{"recall": "VH", "roc_auc": "L"}, "roc_auc > recall"])
        print(mcdm_bc.rank(run, consensus).weights)
    """
    criteria_sources = expand_criteria_directories(
        files if isinstance(files, list | tuple) else [files]
    )
    check_toml_output(out, overwrite, criteria_sources)
    criteria_files = map(load_criteria, criteria_sources)
    member_criteria = [
        member for criteria in criteria_files for member in criteria.members or [criteria]
    ]
    if len(member_criteria) < 2:
        raise InputError(
            "too-few-panel-members",
            t"give at least two criteria files, or a sheet with a column for each member.",
        )
    return _save_criteria(merge_panel_criteria(member_criteria, "the panel"), out, overwrite)


def read_criteria(name_or_path: str) -> tuple[Criteria, str | None]:
    """Return the `Criteria` in `name_or_path`, and its TOML text if built in, or else None."""
    criteria = load_criteria(name_or_path)
    builtin_path = list_builtin_files().get(criteria.name)
    if builtin_path and all(spec.optional for spec in criteria.specs):
        return criteria, builtin_path.read_text(encoding="utf-8")
    return criteria, None


def create_criteria_template(
    source: Rankable,
    *,
    out: AnyPath | None = None,
    overwrite: bool = False,
    join: Sequence[TableSource] | None = None,
    expert: str | None = None,
    criteria_sheet: str | None = None,
    **read_options: Any,
) -> str:
    """Return a commented criteria file for the columns of `source` and `join`.

    `join` lists tables of additional criteria. `expert`, `criteria_sheet` and `read_options`
    control how `source` is parsed. If `out` is not None, also write the file to `out`. If
    `overwrite` is True, an existing file may be replaced.
    """
    ranking_options = RankingOptions.from_keywords(
        join=join, expert=expert, criteria_sheet=criteria_sheet
    )
    matrix = ranking_options.open_matrix(source, parse_read_options(read_options))
    input_files = list_ranking_inputs(source, ranking_options, matrix)
    check_output(out, OutputKind.CRITERIA, overwrite, input_files)
    config = ranking_options.resolve_config(matrix)
    sheet_criteria = config.criteria[0] if config.criteria[0].provenance else None
    toml_text = format_template_toml(matrix.join_tables(config), sheet_criteria)
    if out is not None:
        write_output(out, toml_text, OutputKind.CRITERIA, overwrite)
    return toml_text


def check_toml_output(out: AnyPath | None, overwrite: bool, input_files: Sequence[object]) -> None:
    """Raise `InputError` unless `out` is None or a permitted .toml output path.

    `out` must not be in `input_files`. If `overwrite` is True, `out` may be an edited file.
    """
    check_output(out, OutputKind.CRITERIA, overwrite, input_files)
    if out is not None and expand_path(out).suffix.lower() != ".toml":
        raise InputError(
            "unsupported-output-format",
            t"{out}: the name must end in .toml, so that {Option('criteria')} reads it as TOML.",
        )


def _save_criteria(criteria: Criteria, out: AnyPath | None, overwrite: bool) -> Criteria:
    if out is not None:
        write_output(out, format_criteria_toml(criteria), OutputKind.CRITERIA, overwrite)
    return criteria
