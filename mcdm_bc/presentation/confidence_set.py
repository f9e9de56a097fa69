"""Text descriptions of a ranking's confidence set, and the selection of its simplest member."""

from collections.abc import Sequence

import numpy as np

from mcdm_bc.config import get_model_name
from mcdm_bc.decision.columns import parse_column
from mcdm_bc.diagnostics import format_list
from mcdm_bc.exceptions import InputError
from mcdm_bc.presentation.formatting import lowercase_first_letter
from mcdm_bc.presentation.summaries import describe_model
from mcdm_bc.runs import Run, SourcedRanking

CONFIDENCE_SET_METHOD = (
    "The 95% confidence set for the best alternative was found by multiple comparisons with the "
    "best (Hsu 1984): at the defuzzified weights, each net flow was compared with the winner's by "
    "a two-sided percentile test on the resampled values, with Holm's (1979) adjustment."
)
_SIMPLICITY_CRITERIA = {
    "n_features": "needs the fewest columns",
    "model_size": "is the smallest",
    "fit_time": "is the quickest to train",
}
_MAX_DISPLAYED_NAMES = 3


def describe_confidence_set(ranking: SourcedRanking, members: Sequence[str]) -> str:
    """Return one sentence with the number of `members` that tie with the winner of `ranking`.

    `members` starts with the winner. The sentence also names the simplest member, if known.
    """
    winner, *tied_names = members
    # Membership functions and a bootstrap of a few experts do not support a significance claim.
    matrix = ranking.matrix
    has_subjective_values = bool(
        matrix.expert_matrices or (ranking.fuzzy_criteria and not matrix.runs)
    )
    if has_subjective_values and not tied_names:
        return f"{winner} stays ahead of every rival within the uncertainty of the values."
    if not tied_names:
        return f"{winner} is significantly ahead of every rival (alone in the 95% confidence set)."
    subject = format_list(tied_names)
    if len(tied_names) > _MAX_DISPLAYED_NAMES:
        competitor_count = len(ranking.alternatives) - 1
        count_text = "All" if len(tied_names) == competitor_count else f"{len(tied_names):,} of the"
        subject = f"{count_text} {competitor_count:,} rivals"
    verb = "is" if len(tied_names) == 1 else "are"
    sentence = f"{subject} {verb} statistically tied with {winner} (95% confidence set)"
    if has_subjective_values:
        sentence = f"{subject} may rank above {winner} within the uncertainty of the values"
    if simplest_text := describe_simplest_alternative(ranking, members):
        return f"{sentence}; the simplest of the {len(members):,} is {simplest_text}."
    return f"{sentence}."


def describe_simplest_alternative(
    ranking: SourcedRanking, alternatives: Sequence[str]
) -> str | None:
    """Return the name of the simplest of `alternatives` in `ranking`, with a description.

    Simplicity is the model complexity for a run, with `_SIMPLICITY_CRITERIA` as fallbacks. Return
    None if neither identifies an alternative.
    """
    run = ranking.matrix.run
    if run and (simplest_name := _find_simplest_candidate(run, alternatives)):
        return f"{simplest_name} ({lowercase_first_letter(describe_model(run, simplest_name))})"
    for criterion, advantage_text in _SIMPLICITY_CRITERIA.items():
        if simplest_name := _find_unique_minimum(ranking, criterion, alternatives):
            return f"{simplest_name}, which {advantage_text}"
    return None


def _find_simplest_candidate(run: Run, candidate_names: Sequence[str]) -> str | None:
    """Return the simplest of `candidate_names`, or None if `run` lacks a model's complexity.

    A baseline score is the simplest. Other candidates are sorted by model complexity, then by the
    use of a resampler, then by the use of a preprocessing variant.
    """
    if run.config is None:
        return None
    if baseline_names := [name for name in candidate_names if name in run.baselines]:
        return baseline_names[0]
    if any(get_model_name(name) not in run.model_complexity for name in candidate_names):
        return None
    return min(
        candidate_names,
        key=lambda name: (run.model_complexity[get_model_name(name)], "+" in name, "@" in name),
    )


def _find_unique_minimum(
    ranking: SourcedRanking, criterion: str, alternatives: Sequence[str]
) -> str | None:
    """Return the item of `alternatives` with the lowest `criterion` value in `ranking`.

    Return None for a tie, or for missing or non-numeric values.
    """
    matrix = ranking.matrix
    if not matrix.has_values(criterion):
        return None
    try:
        column = parse_column(
            matrix, matrix.require_criterion(criterion), ranking.criteria_config.terms
        )
    except InputError:  # an unweighted column has not been validated as numeric
        return None
    criterion_values = column.values[
        matrix.frame.index.astype("str").get_indexer(list(alternatives))
    ]
    minimum_indices = np.flatnonzero(criterion_values == criterion_values.min())
    return alternatives[int(minimum_indices[0])] if len(minimum_indices) == 1 else None
