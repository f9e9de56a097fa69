"""The default output of `explain`: the summary, the rainbow chart and the sensitivity analysis."""

from rich.console import RenderableType

from mcdm_bc.decision.analysis import contributions
from mcdm_bc.diagnostics import Diagnostic, format_list, pluralize
from mcdm_bc.explanation.explanation import Explanation
from mcdm_bc.explanation.robustness import describe_weight_change
from mcdm_bc.presentation.terminal import join_blocks, make_text
from mcdm_bc.presentation.terminal.ranking import (
    get_term_definitions,
    render_heading,
    render_legend,
    render_rainbow,
)
from mcdm_bc.runs import SourcedRanking

_MAX_WINNER_CHANGES = 3  # for weight changes and for removals separately
_OMITTED_SUMMARIES = ("stability", "blend")  # `_describe_winner_changes` replaces "stability"


def list_run_notices(ranking: SourcedRanking) -> list[Diagnostic]:
    """Return the items of `ranking.notices` that its runs emitted during evaluation."""
    matrix = ranking.matrix
    return (
        [*matrix.run.notices]
        if matrix.run
        else [
            notice.with_location(dataset_name)
            for dataset_name, run in matrix.runs_by_dataset.items()
            for notice in run.notices
        ]
    )


def _describe_winner_changes(explanation: Explanation) -> list[str]:
    """Return sentences on the weight changes and alternative removals that change the winner of
    `explanation`.

    At most `_MAX_WINNER_CHANGES` of each are described. The weight changes are in ascending order
    of magnitude.
    """
    ranking = explanation.ranking
    if len(ranking.winners) > 1:
        return ["First place is tied, so any change of a weight may decide it."]
    weight_changes = sorted(
        (abs(weight_bound - row.weight), row.Index, row.weight, weight_bound, new_winner)
        for row in explanation.stability.itertuples()
        for weight_bound, new_winner in (
            (row.winner_low, row.wins_below),
            (row.winner_high, row.wins_above),
        )
        if isinstance(new_winner, str)
    )
    sentences = [
        f"{new_winner} wins if you {describe_weight_change(ranking, name, weight, weight_bound)}."
        for _, name, weight, weight_bound, new_winner in weight_changes[:_MAX_WINNER_CHANGES]
    ]
    return (sentences or explanation.sentences_by_analysis["stability"]) + [
        f"{format_list(winners, 4)} would rank first without {name}."
        for name, winners in list(explanation.removals.items())[:_MAX_WINNER_CHANGES]
    ]


def render_overview(explanation: Explanation, max_rows: int, width: int) -> list[RenderableType]:
    """Return the overview of `explanation`, in `width` characters.

    The rainbow chart has at most `max_rows` rows.
    """
    ranking, sentences_by_analysis = explanation.ranking, explanation.sentences_by_analysis
    omitted_sentences = [
        sentence
        for analysis_name in _OMITTED_SUMMARIES
        for sentence in sentences_by_analysis.get(analysis_name, ())
    ]
    blocks: list[list[RenderableType]] = [
        [
            make_text(sentence)
            for sentence in explanation.summary
            if sentence not in omitted_sentences
        ]
    ]
    if len(ranking.alternatives) > 1:
        top_contributions = contributions(ranking.by_group).iloc[:max_rows]
        title = "Net flow φ by criterion: losses to the left, gains to the right"
        blocks.append(
            render_rainbow(title, ranking.by_group, top_contributions, width, is_brief=True)
        )
        change_lines = (
            make_text(f"  {sentence}") for sentence in _describe_winner_changes(explanation)
        )
        blocks.append([make_text("What would change the winner", "bold"), *change_lines])
    hints = ["--all shows every analysis."]
    if ranking.excluded:
        hints.insert(0, f"Excluded: {format_list(ranking.excluded, 4)}.")
    if notices := list_run_notices(ranking):
        hints.append(f"`mcdm-bc rank` repeats the run's {pluralize(len(notices), 'note')}.")
    legend = render_legend(get_term_definitions(ranking, ranking.alternatives[:max_rows], None))
    return join_blocks(
        render_heading(ranking), *blocks, [*legend, make_text(" ".join(hints), "dim")]
    )
