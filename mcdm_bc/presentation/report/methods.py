"""The report's Methods section, and its paragraphs on the matrix, ranking and weights."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain

from mcdm_bc import __version__
from mcdm_bc.decision import Criterion
from mcdm_bc.decision.criteria_toml import format_weight
from mcdm_bc.decision.fuzzy import LinguisticScale
from mcdm_bc.diagnostics import format_list, pluralize
from mcdm_bc.metrics.thresholds import ThresholdRule
from mcdm_bc.presentation.formatting import (
    expand_term,
    format_criterion_name,
    format_weights_title,
)
from mcdm_bc.presentation.report.study_methods import describe_study
from mcdm_bc.runs import Run, SourcedRanking
from mcdm_bc.statistics import bootstrap

_MAX_DESCRIBED_CRITERIA = 40
_OBJECTIVE_WEIGHTING_NAMES = {
    "entropy": "the entropy method",
    "critic": "the CRITIC method (Diakoulaki et al., Comput Oper Res 1995;22:763)",
}
_PREFERENCE_FUNCTION_NAMES = {"gaussian": "Gaussian", "ushape": "U-shape", "vshape": "V-shape"}


def format_criterion_weight(criterion: Criterion, ranking: SourcedRanking) -> str:
    """Return the weight of `criterion` as a linguistic term, number or fuzzy triple.

    The linguistic terms are those of `ranking.criteria_config`.
    """
    weight, weight_text = (
        criterion.weight,
        format_weight(criterion.weight, ranking.criteria_config.terms),
    )
    if weight_text in ranking.criteria_config.terms:
        return expand_term(weight_text, ranking.criteria_config.terms)
    return f"{weight:.3g}"


def _describe_matrix(ranking: SourcedRanking) -> Iterator[str]:
    """Yield sentences on the size of `ranking.matrix`, and its fuzzy or linguistic values."""
    if not ranking.matrix.runs:
        yield (
            f"The decision matrix ({ranking.matrix.name}) had "
            f"{pluralize(len(ranking.matrix.frame), 'alternative')}, and its values were taken as "
            "given."
        )
    if ranking.fuzzy_criteria:
        fuzzy_criterion_names = (
            format_criterion_name(name, ranking.labels) for name in ranking.fuzzy_criteria
        )
        yield (
            f"The values of {format_list(fuzzy_criterion_names, _MAX_DESCRIBED_CRITERIA)} were "
            "fuzzy numbers."
        )
    if ranking.linguistic_criteria:
        terms = ranking.criteria_config.terms
        yield f"Linguistic ratings had the scale {_format_terms(terms, terms)}."


def _format_terms(term_names: Iterable[str], scale: LinguisticScale) -> str:
    """Return a comma-separated list of `term_names`, each with its fuzzy number in `scale`."""
    definitions = [f"{expand_term(term, scale)} = {scale[term]:g}" for term in term_names]
    return format_list(definitions, len(definitions))


def _describe_ranking_method(ranking: SourcedRanking) -> Iterator[str]:
    if run := ranking.matrix.run:
        yield (
            "A candidate was ranked only if its ROC AUC was at least "
            f"{bootstrap.INCLUSION_Z_THRESHOLD} standard errors above 0.5, and a winner was named "
            f"only if some candidate's was over {bootstrap.WINNER_Z_THRESHOLD} above it."
        )
        if run.chance_level:
            yield f"This excluded {format_list(run.chance_level)}."
    noun = "candidate" if ranking.matrix.runs else "alternative"
    fuzzy_inputs = ["weights"] * any(
        not criterion.weight.is_crisp for criterion in ranking.criteria
    )
    fuzzy_inputs += ["values"] * bool(ranking.fuzzy_criteria)
    method_text = "PROMETHEE II (Brans and Vincke, Manage Sci 1985;31:647"
    if fuzzy_inputs:
        method_text = f"Fuzzy {method_text}; Mustapha et al. 2022, doi:10.3390/diagnostics12061326"
    yield (
        f"{method_text}) ranked {pluralize(len(ranking.alternatives), noun)} on "
        f"{pluralize(len(ranking.criteria), 'criterion', 'criteria')}."
    )
    if fuzzy_inputs:
        yield (
            f"Fuzzy {format_list(fuzzy_inputs)} were defuzzified by their centroids (the Yager "
            "index)."
        )
    yield (
        f"For each pair of {noun}s, a preference function mapped the difference on each criterion "
        "to a degree from 0 to 1, and the weighted mean of these was the preference index. The "
        f"positive flow φ+ was the mean index of one {noun} over the others, and the negative flow "
        "φ− that of the others over it. The ranking was by the net flow, φ = φ+ − φ−."
    )


def _describe_weights(ranking: SourcedRanking, primary_cutoff: str | None) -> Iterator[str]:
    criteria_config = ranking.criteria_config
    descriptions = (
        f"{format_criterion_name(criterion.name, ranking.labels)} "
        f"{ranking.weights[criterion.name]:.1%} "
        f"({'; '.join(_describe_criterion(criterion, ranking))})"
        for criterion in ranking.criteria
    )
    title = format_weights_title(ranking)
    yield (
        f"Under {title}, the normalised weights and preference functions were: "
        f"{format_list(descriptions, _MAX_DESCRIBED_CRITERIA)}."
    )
    used_weights = {criterion.weight for criterion in ranking.criteria}
    if fuzzy_terms := [
        term
        for term, weight in criteria_config.terms.items()
        if weight in used_weights and not weight.is_crisp
    ]:
        yield f"As fuzzy numbers, {_format_terms(fuzzy_terms, criteria_config.terms)}."
    if criteria_config.weighting in _OBJECTIVE_WEIGHTING_NAMES:
        exception_clause = ", except for those set directly" if criteria_config.overrides else ""
        yield (
            "The weights were derived from the criterion values, by "
            f"{_OBJECTIVE_WEIGHTING_NAMES[criteria_config.weighting]}{exception_clause}."
        )
    elif not ranking.has_explicit_weights:
        yield "The weights were equal, because none was stated."
    if ranking.matrix.cutoff and ranking.matrix.cutoff != primary_cutoff:
        yield (
            "For this ranking the cut-off was "
            f"{ThresholdRule.parse(ranking.matrix.cutoff).describe()}."
        )
    if criteria_config.requirements:
        yield f"Only those that met {format_list(criteria_config.requirements)} were compared."


def _describe_criterion(criterion: Criterion, ranking: SourcedRanking) -> Iterator[str]:
    if not criterion.weight.is_crisp:
        yield format_criterion_weight(criterion, ranking)
    if criterion.target is not None:
        yield f"best at {criterion.target:g}"
    if criterion.direction == "min":
        yield "less is better"
    threshold_texts = (
        f"{symbol} = {threshold:.4g}" for symbol, threshold in criterion.thresholds.items()
    )
    function_name = _PREFERENCE_FUNCTION_NAMES.get(criterion.preference, criterion.preference)
    scale_clause = " as a ratio" if criterion.scale == "log" and criterion.thresholds else ""
    source_clause = " from the dispersion of the values" if criterion.is_s_estimated else ""
    yield f"{', '.join([function_name, *threshold_texts])}{scale_clause}{source_clause}"
    if criterion.missing and ranking.values[criterion.name].hasnans:
        yield f"a missing value counted as {criterion.missing}"


def _describe_software(run: Run) -> str:
    versions_text = format_list((f"{name} {version}" for name, version in run.versions.items()), 20)
    versions_clause = f", and it ran on {versions_text}" if versions_text else ""
    return f"The study's random seed was {run.seed}{versions_clause}."


def _merge_paragraphs(texts_by_dataset: Mapping[str, str]) -> Iterator[str]:
    """Yield each distinct text of `texts_by_dataset`, prefixed with the names of its datasets.

    The prefix is omitted if all datasets have the same text.
    """
    datasets_by_text = defaultdict(list)
    for dataset_name, paragraph in texts_by_dataset.items():
        datasets_by_text[paragraph].append(dataset_name)
    for paragraph, dataset_names in datasets_by_text.items():
        if paragraph:
            yield (
                f"For {format_list(dataset_names, len(dataset_names))}: {paragraph}"
                if len(datasets_by_text) > 1
                else paragraph
            )


def build_methods_section(
    rankings: Sequence[SourcedRanking], analysis_sentences: Mapping[str, Iterable[str]]
) -> dict[str, str]:
    """Return the paragraphs of the methods section, keyed by heading.

    The first of `rankings` gives the recommendation. `analysis_sentences` maps headings to
    additional sentences to append.
    """
    matrix = rankings[0].matrix
    runs_by_dataset = {"": matrix.run} if matrix.run else matrix.runs_by_dataset
    paragraphs_by_dataset = {
        dataset_name: describe_study(run) for dataset_name, run in runs_by_dataset.items()
    }
    sentences_by_heading = {
        heading: list(
            _merge_paragraphs(
                {
                    dataset_name: run_paragraphs.get(heading, "")
                    for dataset_name, run_paragraphs in paragraphs_by_dataset.items()
                }
            )
        )
        for heading in dict.fromkeys(chain(*paragraphs_by_dataset.values()))
    }
    sentences_by_heading["Decision matrix"] = list(_describe_matrix(rankings[0]))
    sentences_by_heading["Ranking"] = list(_describe_ranking_method(rankings[0]))
    sentences_by_heading["Weights"] = [
        sentence for ranking in rankings for sentence in _describe_weights(ranking, matrix.cutoff)
    ]
    for heading, sentences in analysis_sentences.items():
        sentences_by_heading.setdefault(heading, []).extend(sentences)
    sentences_by_heading["Seed and software" if runs_by_dataset else "Software"] = [
        *_merge_paragraphs(
            {dataset_name: _describe_software(run) for dataset_name, run in runs_by_dataset.items()}
        ),
        f"The ranking was made with mcdm-bc {__version__}.",
    ]
    return {
        heading: " ".join(sentences)
        for heading, sentences in sentences_by_heading.items()
        if sentences
    }
