"""The captioned tables of a ranking, in publication order."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from mcdm_bc.decision import FuzzyNumber
from mcdm_bc.decision.criteria_toml import format_weight
from mcdm_bc.diagnostics import format_list
from mcdm_bc.explanation.explanation import Explanation
from mcdm_bc.presentation.formatting import (
    expand_term,
    format_number,
    format_p_value,
    get_criterion_title,
    lowercase_first_letter,
)
from mcdm_bc.presentation.tables import CaptionedTable, count_decimals
from mcdm_bc.runs import SourcedRanking

_TABLE_NAMES = (
    "linguistic-scale weights panel-weights ratings fuzzy-matrix decision-matrix "
    "preference-matrix unicriterion-flows ranking stability other-methods experts tables"
)
# These output paths are validated before a report is built.
TABLE_FILE_NAMES = (*(f"{name}.tex" for name in _TABLE_NAMES.split()), "tables.xlsx")
_FUNCTION_TITLES = {"ushape": "U-shape", "vshape": "V-shape"}
_STABILITY_HEADERS = {
    "weight": "Normalised weight",
    "winner_low": "Same winner from",
    "winner_high": "Same winner to",
    "wins_below": "Winner below",
    "wins_above": "Winner above",
    "order_low": "Same order from",
    "order_high": "Same order to",
}


def iter_tables(explanation: Explanation) -> Iterator[CaptionedTable]:
    """Yield each table that applies to the ranking of `explanation`."""
    ranking = explanation.ranking
    yield from _iter_scale_table(ranking)
    yield _build_weights_table(ranking)
    if ranking.criteria_config.members:
        yield _build_panel_table(ranking)
    yield from _iter_matrix_tables(ranking)
    if len(ranking.alternatives) > 1:
        yield from _iter_flow_tables(explanation)
        yield from _iter_robustness_tables(explanation)


def _iter_scale_table(ranking: SourcedRanking) -> Iterator[CaptionedTable]:
    """Yield the table of the linguistic terms of `ranking`, if a weight or a cell uses one."""
    terms, titles_by_criterion = ranking.criteria_config.terms, _get_criterion_titles(ranking)
    term_rows = [
        (
            term
            if (expanded_term := expand_term(term, terms)) == term
            else f"{expanded_term.capitalize()} ({term})",
            fuzzy_number,
            ", ".join(
                titles_by_criterion[criterion.name]
                for criterion in ranking.criteria
                if criterion.weight == fuzzy_number
            ),
        )
        for term, fuzzy_number in terms.items()
    ]
    labeled_criteria = [criterion for criterion in ranking.criteria if criterion.labels]
    uses_terms = len(ranking.linguistic_criteria) > len(labeled_criteria)
    if not uses_terms and not any(weighted_titles for _, _, weighted_titles in term_rows):
        term_rows = []
    term_rows += [
        (f"{titles_by_criterion[criterion.name]}: {term}", fuzzy_number, "")
        for criterion in labeled_criteria
        for term, fuzzy_number in criterion.labels.items()
    ]
    if term_rows:
        term_labels, fuzzy_numbers, weighted_titles = zip(*term_rows, strict=True)
        columns = {
            "Fuzzy number": _format_fuzzy_numbers(fuzzy_numbers),
            "Defuzzified value": [float(fuzzy_number.centroid) for fuzzy_number in fuzzy_numbers],
            "Criteria with this weight": [titles_text or None for titles_text in weighted_titles],
        }
        frame = pd.DataFrame(columns, pd.Index(term_labels, name="Term"))
        caption = "The linguistic scale. The defuzzified value is the centroid (Yager index)."
        yield CaptionedTable("linguistic-scale", caption, frame.dropna(axis=1, how="all"))


def _build_weights_table(ranking: SourcedRanking) -> CaptionedTable:
    """Return a table of the weight, direction and preference function of `ranking.criteria`."""
    criteria, titles_by_criterion = ranking.criteria, _get_criterion_titles(ranking)
    weights = [criterion.weight for criterion in criteria]
    is_fuzzy = not all(weight.is_crisp for weight in weights)
    columns = {
        "Group": [criterion.group for criterion in criteria],
        "Goal": [
            criterion.direction if criterion.target is None else f"target {criterion.target:g}"
            for criterion in criteria
        ],
        "Fuzzy weight": _format_fuzzy_numbers(weights) if is_fuzzy else None,
        "Crisp weight": [float(weight.centroid) for weight in weights],
        "Normalised weight": ranking.weights.to_numpy(),
        "Preference function": [
            _FUNCTION_TITLES.get(criterion.preference, criterion.preference.capitalize())
            + (", log scale" if criterion.scale == "log" else "")
            for criterion in criteria
        ],
        # With the object dtype, the decimal places are chosen per threshold.
        **{
            threshold_symbol: np.array(
                [criterion.thresholds.get(threshold_symbol) for criterion in criteria], dtype=object
            )
            for threshold_symbol in "qps"
        },
    }
    frame = pd.DataFrame(
        columns, pd.Index(_get_criterion_titles_with_units(ranking), name="Criterion")
    )
    if ranking.data_sets:  # `s` is estimated separately for each dataset
        frame.loc[[criterion.is_s_estimated for criterion in criteria], "s"] = None
    frame = frame.dropna(axis=1, how="all")
    caption = "The criteria, their weights and their preference functions."
    threshold_names = {"q": "indifference", "p": "preference", "s": "Gaussian"}
    if threshold_texts := [
        f"{threshold_symbol} ({threshold_name})"
        for threshold_symbol, threshold_name in threshold_names.items()
        if threshold_symbol in frame
    ]:
        caption += f" Thresholds, in each criterion's unit: {format_list(threshold_texts)}."
    if any(criterion.scale == "log" for criterion in criteria):
        caption += " On a log scale, a threshold is a ratio."
    if estimated_titles := [
        titles_by_criterion[criterion.name] for criterion in criteria if criterion.is_s_estimated
    ]:
        caption += (
            f" For {format_list(estimated_titles, 12)}, s is estimated from the median absolute "
            "deviation of the values"
            f"{', separately in each data set' if ranking.data_sets else ''}."
        )
    return CaptionedTable("weights", caption, frame)


def _build_panel_table(ranking: SourcedRanking) -> CaptionedTable:
    """Return a table of the weights of `ranking`, with one column per panel member."""
    weights_by_member = {
        member.name: {
            spec.name: spec.weight and format_weight(spec.weight, member.terms)
            for spec in member.specs
        }
        for member in ranking.criteria_config.members
    }
    caption = "The weights of each expert, which are normalised to sum to 1 and then averaged."
    frame = pd.DataFrame(weights_by_member).rename_axis("Criterion")
    return CaptionedTable("panel-weights", caption, frame)


def _iter_matrix_tables(ranking: SourcedRanking) -> Iterator[CaptionedTable]:
    """Yield the raw, fuzzy and defuzzified decision matrices of `ranking`."""
    matrix, column_titles = ranking.matrix, _get_criterion_titles_with_units(ranking)
    criterion_headers = [matrix.headers[criterion.name] for criterion in ranking.criteria]
    alternatives = ranking.alternatives.rename("Alternative")
    source_note = " Values are means over the data sets." if ranking.data_sets else ""
    for criterion in ranking.criteria:
        if ranking.values[criterion.name].hasnans:
            title = get_criterion_title(criterion.name, ranking.labels)
            source_note += f" A missing {title} counts as {criterion.missing or 'worst'}."
    run = matrix.run
    if run and "samples_needed" in criterion_headers and (run.left_censored or run.right_censored):
        source_note += " Samples needed is censored outside the training sizes that were tried."
    if matrix.expert_matrices:
        ratings_by_expert = {
            name: expert_matrix.frame for name, expert_matrix in matrix.expert_matrices.items()
        }
        ratings = pd.concat(ratings_by_expert, names=["Expert", "Alternative"]).swaplevel()
        ratings = ratings.loc[alternatives, ratings.columns.intersection(criterion_headers)]
        ratings = ratings.rename(columns=_get_criterion_titles(ranking))
        yield CaptionedTable("ratings", "The ratings of each expert.", ratings, None)
        source_note += f" The ratings of {len(ratings_by_expert)} experts are pooled by their mean."
    elif ranking.linguistic_criteria and not ranking.data_sets:
        ratings = matrix.frame.loc[alternatives, criterion_headers].set_axis(alternatives)
        ratings = ratings.rename(columns=_get_criterion_titles(ranking))
        yield CaptionedTable("ratings", "The decision matrix as given.", ratings, None)
    crisp_values = ranking.values.set_axis(alternatives)
    if ranking.fuzzy_criteria:
        fuzzy_values = crisp_values.copy()
        for name in ranking.fuzzy_criteria:
            fuzzy_values[name] = _format_fuzzy_numbers(ranking.fuzzy_values[name].tolist())
        caption = f"The fuzzy decision matrix.{source_note}"
        yield CaptionedTable(
            "fuzzy-matrix", caption, fuzzy_values.set_axis(column_titles, axis=1), None
        )
    method_note = ", defuzzified by the Yager index" if ranking.fuzzy_criteria else ""
    caption = f"The decision matrix{method_note}.{source_note}"
    yield CaptionedTable(
        "decision-matrix", caption, crisp_values.set_axis(column_titles, axis=1), None
    )


def _iter_flow_tables(explanation: Explanation) -> Iterator[CaptionedTable]:
    """Yield the preference matrix, the unicriterion flows and the ranking of `explanation`."""
    ranking, preference_matrix = explanation.ranking, explanation.preference_matrix
    caption = "The preference index π(a, b) of each row's alternative a over each column's b."
    if len(preference_matrix) < len(ranking.alternatives):
        caption += f" Only the first {len(preference_matrix)} alternatives are shown."
    yield CaptionedTable("preference-matrix", caption, preference_matrix.rename_axis("Alternative"))
    yield CaptionedTable(
        "unicriterion-flows",
        "The unicriterion net flows. Their weighted sum is the net flow.",
        ranking.criterion_flows.rename(columns=_get_criterion_titles(ranking)).rename_axis(
            "Alternative"
        ),
    )
    headers_by_flow = {
        "phi_plus": "Positive flow φ⁺",
        "phi_minus": "Negative flow φ⁻",
        "phi": "Net flow φ",
    }
    frame = ranking.flows[list(headers_by_flow)].rename(columns=headers_by_flow)
    caption = "The complete ranking (PROMETHEE II)."
    acceptability = explanation.acceptability
    if acceptability.is_stochastic:
        frame["P(ranks first)"] = acceptability.first_place
        caption += f" P(ranks first) is from {acceptability.draws:,} Monte Carlo iterations."
    if acceptability.confidence_set:
        frame["P(beats winner)"] = acceptability.confidence_set.p_beats_winner
        caption += " P(beats winner) samples only the values, with the weights fixed."
    if ranking.excluded:
        caption += f" Not ranked: {format_list(ranking.excluded, 8)}."
    frame.index = pd.MultiIndex.from_arrays(
        [ranking.flows["rank"], frame.index], names=["Rank", "Alternative"]
    )
    yield CaptionedTable("ranking", caption, frame)


def _iter_robustness_tables(explanation: Explanation) -> Iterator[CaptionedTable]:
    """Yield the stability, method comparison and per-expert tables of `explanation`."""
    ranking = explanation.ranking
    if len(ranking.criteria) > 1:
        intervals = explanation.stability.rename(_get_criterion_titles(ranking)).rename_axis(
            "Criterion"
        )
        yield CaptionedTable(
            "stability",
            "Weight stability intervals: the range of one normalised weight in which the winner, "
            "or the whole order, is unchanged while the other weights keep their proportions.",
            intervals.rename(columns=_STABILITY_HEADERS).dropna(axis=1, how="all"),
        )
    method_comparison = explanation.second_opinion
    if len(method_comparison.agreement):
        caption = (
            "Scores and ranks by other methods, with the same weights and defuzzified values. "
            "TOPSIS uses vector normalisation. VIKOR's score is Q with v = 0.5, and lower is "
            "better."
        )
        comparison_arguments = (
            method_comparison.scores,
            method_comparison.ranks,
            method_comparison.agreement["spearman"],
        )
        yield _build_comparison_table(
            ranking, "other-methods", caption, "PROMETHEE", *comparison_arguments
        )
    if agreement := explanation.experts:
        weights_text = "their own" if agreement.has_individual_weights else "the common"
        caption = (
            f"Net flows and ranks by each expert's ratings, with {weights_text} weights. Kendall's "
            f"W is {format_number(agreement.kendall_w)} "
            f"(p-value {format_p_value(agreement.p_value)})."
        )
        comparison_arguments = agreement.phi, agreement.ranks, agreement.spearman
        yield _build_comparison_table(ranking, "experts", caption, "Pooled", *comparison_arguments)


def _build_comparison_table(
    ranking: SourcedRanking,
    table_name: str,
    caption: str,
    reference_title: str,
    scores: pd.DataFrame,
    ranks: pd.DataFrame,
    correlations: pd.Series,
) -> CaptionedTable:
    """Return the table `table_name`, which compares `ranking` with other rankings.

    `scores` and `ranks` have one column per other ranking. The net flows and ranks of `ranking`
    precede them, under `reference_title`. The Spearman `correlations` with the ranks of `ranking`
    are appended to `caption`.
    """
    score_title = "φ" if table_name == "experts" else "score"
    columns = [
        ranking.flows["phi"].rename(f"{reference_title} φ"),
        ranking.flows["rank"].rename(f"{reference_title} rank"),
    ]
    for ranking_title in scores:
        columns.append(scores[ranking_title].rename(f"{ranking_title} {score_title}"))
        columns.append(ranks[ranking_title].rename(f"{ranking_title} rank"))
    correlation_texts = (
        f"{ranking_title} {format_number(rho)}" for ranking_title, rho in correlations.items()
    )
    reference_name = lowercase_first_letter(reference_title)
    caption += f" Spearman's ρ with the {reference_name} ranks: "
    caption += f"{format_list(correlation_texts, 12)}."
    return CaptionedTable(
        table_name, caption, pd.concat(columns, axis=1).rename_axis("Alternative")
    )


def _get_criterion_titles(ranking: SourcedRanking) -> dict[str, str]:
    return {name: get_criterion_title(name, ranking.labels) for name in ranking.weights.index}


def _get_criterion_titles_with_units(ranking: SourcedRanking) -> list[str]:
    """Return the title of each criterion of `ranking`, followed by any unit of its values."""
    matrix, units_by_criterion = ranking.matrix, dict(ranking.matrix.units)
    for criterion, column in zip(ranking.criteria, ranking.columns, strict=True):
        criterion_name = criterion.name
        if matrix.run and column.criterion_info and column.criterion_info.scale == "log":
            units_by_criterion[criterion_name] = column.criterion_info.unit
        if "%" in units_by_criterion.get(criterion_name, "") and (
            column.accepts_percent or matrix.headers[criterion_name] in matrix.percent_columns
        ):
            del units_by_criterion[criterion_name]  # the values are fractions
    return [
        f"{title} ({units_by_criterion[criterion_name]})"
        if criterion_name in units_by_criterion
        else title
        for criterion_name, title in _get_criterion_titles(ranking).items()
    ]


def _format_fuzzy_numbers(numbers: Sequence[FuzzyNumber | None]) -> list[str | None]:
    """Return `numbers` as text with equal decimal places: (l, m, u), or [l, u] for an interval."""
    vertices = np.array([number.trapezoid for number in numbers if number], dtype=float)
    decimals = count_decimals(vertices, significant_digits=3)
    format_spec = "z.6g" if decimals is None else f"z.{decimals}f"

    def format_vertices(number: FuzzyNumber) -> str:
        vertices_text = ", ".join(format_number(vertex, format_spec) for vertex in number.vertices)
        return {1: vertices_text, 2: f"[{vertices_text}]"}.get(
            len(number.vertices), f"({vertices_text})"
        )

    return [format_vertices(number) if number else None for number in numbers]
