"""The help page of `weigh`, and the suggestions of its editors."""

from collections.abc import Mapping

from rich.console import RenderableType
from rich.table import Table

from mcdm_bc.decision import DEFAULT_TERMS, Criterion
from mcdm_bc.decision.analysis import Acceptability
from mcdm_bc.decision.criterion import compute_default_thresholds
from mcdm_bc.metrics.thresholds import ThresholdRule
from mcdm_bc.presentation.formatting import get_criterion_description
from mcdm_bc.presentation.report.views import list_alternative_rules
from mcdm_bc.presentation.terminal import join_blocks, make_text
from mcdm_bc.presentation.terminal.ranking import get_term_definitions, render_heading
from mcdm_bc.runs import Run, SourcedRanking
from mcdm_bc.tui.views import format_preference

_KEY_DESCRIPTIONS = {
    "↑ ↓  k j": "Select a criterion",
    "← →  h l  - +": "Change its weight by a fiftieth of the saved total",
    "1 to 5, 0": "Set it to VL, L, M, H or VH (very low to very high), or to zero",
    "Tab, Shift-Tab": "Swap to the next or previous criteria file",
    "Shift-↑↓  K J": "Select a row of the ranking; also PgUp, PgDn, Home and End",
    "Enter": "Open that row: its strengths, weaknesses and intervals",
    "w": "Type a weight, or add a criterion",
    "p": "Change the criterion's preference function and thresholds",
    "m": "Change the requirements that must be met",
    "c": "Change the cut-off of a run",
    "u, r": "Undo; reset to the saved file",
    "s, S": "Save a criteria file; save under a name, such as that of the open file",
    "q": "Quit",
    "Mouse": "Click a tab, a row, ◂ ▸ or a key. Double-click opens a row",
}
_TERM_DEFINITIONS = {
    "* and ! on a tab": "Unsaved changes; an error in the file, whose last valid ranking is shown",
    "↑2 ↓1, new": "Ranks gained or lost against the ranking that the title names; not ranked there",
    "✗": "Excluded, and why",
    "rainbow": "φ by criterion, in the letters and colours of the weights: losses left of the "
    "line, gains right",
    "share": "The weight as a percentage of all weights",
    "same #1, ━●━": "The stability interval: the shares at which the winner stays first, while the "
    "other weights keep their proportions",
    "else #1": "The winner below (↓) and above (↑) that interval",
    "preference": "Whether more (max) or less (min) is better, and how a difference becomes a "
    "preference from 0 to 1. Up to q it is ignored, and from p it counts in full; at s it counts "
    "39%. For times and sizes, these are ratios",
    "Δφ": "A criterion's part of the difference between two net flows",
}
_PREFERENCE_DESCRIPTIONS = {
    "usual": "any difference counts in full",
    "ushape": "counts in full above q",
    "vshape": "rises linearly up to p",
    "level": "counts half from q to p",
    "linear": "rises linearly from q to p",
    "gaussian": "rises smoothly; 39% at s",
}
_REQUIREMENT_QUANTILES = {0.25: "a quarter", 0.5: "half", 0.75: "three quarters"}


def _render_definitions(title: str, definitions: Mapping[str, str]) -> list[RenderableType]:
    table = Table.grid(padding=(0, 2))
    table.add_column(style="cyan", min_width=16, max_width=24, overflow="fold")
    table.add_column()
    for term, definition in definitions.items():
        table.add_row(make_text(term), make_text(definition))
    return [make_text(title, "bold"), table] if definitions else []


def render_help(
    ranking: SourcedRanking, acceptability: Acceptability | None
) -> list[RenderableType]:
    """Return the help page: the key bindings, and the terms, criteria and diagnostics of `ranking`.

    `acceptability` contains the displayed confidence set, if any.
    """
    term_definitions = get_term_definitions(ranking, ranking.alternatives, acceptability)
    criterion_descriptions = {
        ranking.get_label(criterion_name): description
        for criterion_name in ranking.weights.index
        if (description := get_criterion_description(criterion_name))
    }
    notice_lines = [make_text(notice) for notice in ranking.notices]
    return join_blocks(
        _render_definitions("Keys", _KEY_DESCRIPTIONS),
        _render_definitions("Terms", term_definitions | _TERM_DEFINITIONS),
        _render_definitions("Criteria", criterion_descriptions),
        render_heading(ranking),
        notice_lines and [make_text("Notes", "bold"), *notice_lines],
    )


def suggest_preferences(criterion: Criterion) -> dict[str, str]:
    """Return a description of each preference function, keyed by its editor text.

    The thresholds in the keys are derived from those of `criterion`.
    """
    is_log = criterion.scale == "log"
    half_p = criterion.p and (criterion.p**0.5 if is_log else criterion.p / 2)
    s = criterion.s or half_p or criterion.q or (2 if is_log else 0.02)
    suggestions = {}
    for preference, description in _PREFERENCE_DESCRIPTIONS.items():
        thresholds = compute_default_thresholds(preference, s, criterion.scale)
        if preference == criterion.preference:
            thresholds = criterion.thresholds
        suggestions[format_preference(preference, thresholds)] = description
    return suggestions


def suggest_requirements(ranking: SourcedRanking, criterion: Criterion) -> dict[str, str]:
    """Return suggested requirements, as descriptions keyed by editor text.

    Each suggestion extends the requirements of `ranking` by a bound at a quartile of `criterion`.
    """
    conditions = list(map(str, ranking.criteria_config.requirements))
    criterion_values, suggestions = ranking.values[criterion.name].dropna(), dict[str, str]()
    if len(criterion_values) and criterion.direction != "target":
        operator = ">=" if criterion.direction == "max" else "<="
        for quantile, fraction_text in _REQUIREMENT_QUANTILES.items():
            bound = criterion_values.quantile(quantile if operator == ">=" else 1 - quantile)
            condition = f"{criterion.name} {operator} {float(f'{bound:.3g}'):.12g}"
            suggestions.setdefault(
                "; ".join([*conditions, condition]), f"excludes about {fraction_text}"
            )
    return suggestions | {"": "no requirement"}


def suggest_weights(ranking: SourcedRanking) -> dict[str, str]:
    """Return suggestions for adding a criterion, as descriptions keyed by `name=weight`.

    There is one suggestion for each non-empty column of `ranking.matrix` that is not a criterion of
    `ranking`.
    """
    weights = [criterion.weight for criterion in ranking.criteria]
    has_terms = any(weight in DEFAULT_TERMS.values() for weight in weights)
    weight = (
        "M" if has_terms else f"{sum(weight.centroid for weight in weights) / len(weights):.2g}"
    )
    descriptions_by_criterion = {
        criterion_name: get_criterion_description(criterion_name)
        for criterion_name in ranking.matrix.headers
    }
    return {
        f"{criterion_name}={weight}{'' if description else ':max'}": description
        for criterion_name, description in descriptions_by_criterion.items()
        if criterion_name not in ranking.weights and ranking.matrix.has_values(criterion_name)
    }


def suggest_cutoffs(run: Run) -> dict[str, str]:
    """Return a description of each threshold rule that `run` supports, keyed by rule text."""
    rule_texts = [*dict.fromkeys(run.rule_texts.values()), *list_alternative_rules(run)]
    rule_texts += ["cost=10:1"] if run.data.positive is not None else ["likeliest"]
    return {
        rule_text: ThresholdRule.parse(rule_text).describe() for rule_text in [*rule_texts, "own"]
    }
