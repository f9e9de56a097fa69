"""The public chart functions, each of which returns a report chart as a figure.

`source` is a ranking, an explanation, a run, a DataFrame or a path. `criteria` is any value that
`mcdm_bc.rank` accepts, or an existing ranking of `source`. `criteria` determines the top-ranked
candidates and their colours. Charts of a run plot those candidates, unless `candidates` is passed.
A chart that can be plotted from a table also takes the `**options` of `mcdm_bc.rank`.

A notebook displays a matplotlib figure directly, and `figure.savefig(path)` saves it. The figures
are not registered with pyplot.
"""

from collections.abc import Collection, Sequence
from typing import Any

from matplotlib.figure import Figure

from mcdm_bc.api.ranking import open_source
from mcdm_bc.api.ranking_options import Rankable, open_matrix
from mcdm_bc.decision import CriteriaSource, Ranking, analysis, identify_criterion
from mcdm_bc.exceptions import InputError, NothingToRank, make_unknown_name_error
from mcdm_bc.explanation import Explanation
from mcdm_bc.explanation.analysis import Analysis
from mcdm_bc.explanation.multi_dataset import (
    ByModelAnalysis,
    ByResamplerAnalysis,
    MultiDatasetAnalysis,
)
from mcdm_bc.explanation.robustness import AcceptabilityAnalysis
from mcdm_bc.explanation.subgroups import SiteAnalysis, SubgroupAnalysis
from mcdm_bc.metrics import METRICS
from mcdm_bc.presentation.plots import decision, flows, performance
from mcdm_bc.presentation.plots.style import CandidateColors, assign_candidate_colors
from mcdm_bc.runs import Run, SourcedRanking

__all__ = [
    "acceptability",
    "calibration",
    "confusion",
    "critical_difference",
    "decision_curve",
    "diamond",
    "fuzzy_flows",
    "gaia",
    "importance",
    "learning_curves",
    "network",
    "precision_recall",
    "rainbow",
    "resampler_heat_map",
    "risk_by_outcome",
    "roc",
    "sites",
    "stability",
    "subgroups",
    "sweep",
    "times",
    "walking_weights",
]

type Source = Rankable | Explanation
type CriteriaArgument = CriteriaSource | Ranking | None
type CandidateNames = str | Sequence[str] | None


def rainbow(
    source: Source, criteria: CriteriaArgument = None, *, groups: bool = True, **options: Any
) -> Figure:
    """Plot each criterion's contribution to the net flows of `source` under `criteria`.

    If `groups` is True, plot the total contribution of each criterion group instead.
    """
    ranking = _get_ranking(source, criteria, **options)
    ranking = ranking.by_group if groups else ranking
    return decision.plot_rainbow(analysis.contributions(ranking), ranking)


def gaia(source: Source, criteria: CriteriaArgument = None, **options: Any) -> Figure:
    """Plot the GAIA plane of `source` under `criteria`.

    The plane shows the alternatives, the criteria and the decision axis.
    """
    ranking = _get_ranking(source, criteria, **options)
    return decision.plot_gaia(analysis.gaia(ranking), ranking)


def diamond(source: Source, criteria: CriteriaArgument = None, **options: Any) -> Figure:
    """Plot the PROMETHEE diamond of `source` under `criteria`: φ+, φ− and φ in one plane."""
    return flows.plot_diamond(_get_ranking(source, criteria, **options).flows)


def walking_weights(source: Source, criteria: CriteriaArgument = None, **options: Any) -> Figure:
    """Plot the net flows of `source` as each weight of `criteria` varies from 0% to 100%."""
    return flows.plot_walking_weights(_get_ranking(source, criteria, **options))


def network(source: Source, criteria: CriteriaArgument = None, **options: Any) -> Figure:
    """Plot the PROMETHEE I outranking graph of `source` under `criteria`."""
    ranking = _get_ranking(source, criteria, **options)
    return decision.plot_network(analysis.covering_edges(ranking), ranking)


def stability(source: Source, criteria: CriteriaArgument = None, **options: Any) -> Figure:
    """Plot the stability interval of each weight of `criteria`.

    Within an interval, the winner of `source`, or the whole order, is unchanged.
    """
    ranking = _get_ranking(source, criteria, **options)
    return decision.plot_stability(
        ranking.apply_labels(analysis.stability(ranking)), ranking.alternatives
    )


def fuzzy_flows(source: Source, criteria: CriteriaArgument = None, **options: Any) -> Figure:
    """Plot the range of each net flow of `source` under the weights of `criteria`.

    The weights and the cells vary over the supports of their fuzzy numbers.
    """
    return decision.plot_fuzzy_flows(
        analysis.fuzzy_flows(_get_ranking(source, criteria, **options))
    )


def acceptability(source: Source, criteria: CriteriaArgument = None, **options: Any) -> Figure:
    """Plot the rank acceptabilities of `source` under `criteria`.

    A rank acceptability is the probability that an alternative has a given rank.
    """
    return decision.plot_acceptability(
        _get_analysis(source, criteria, AcceptabilityAnalysis, **options).result
    )


def critical_difference(
    source: Source, criteria: CriteriaArgument = None, *, by: str | None = None, **options: Any
) -> Figure:
    """Plot the mean ranks under `criteria` across the datasets of `source`.

    If `by` is None, the alternatives are ranked. If `by` is "model" or "resampler", the models or
    resamplers are ranked instead.
    """
    analysis_types = {
        None: MultiDatasetAnalysis,
        "model": ByModelAnalysis,
        "resampler": ByResamplerAnalysis,
    }
    if by not in analysis_types:
        raise make_unknown_name_error("grouping", by, ["model", "resampler"], "by")
    return (
        _get_analysis(source, criteria, analysis_types[by], **options)
        .make_captioned_figure()
        .figure
    )


def roc(
    source: Source, criteria: CriteriaArgument = None, *, candidates: CandidateNames = None
) -> Figure:
    """Plot the ROC curves of `candidates` in `source`, averaged over the splits.

    `candidates` defaults to the top-ranked candidates under `criteria`.
    """
    return performance.plot_roc(*_get_run_and_colors(source, criteria, candidates))


def precision_recall(
    source: Source, criteria: CriteriaArgument = None, *, candidates: CandidateNames = None
) -> Figure:
    """Plot the precision-recall curves of `candidates` in `source`.

    The curves are averaged over the splits. `candidates` defaults to the top-ranked candidates
    under `criteria`.
    """
    return performance.plot_precision_recall(*_get_run_and_colors(source, criteria, candidates))


def calibration(
    source: Source, criteria: CriteriaArgument = None, *, candidates: CandidateNames = None
) -> Figure:
    """Plot observed against predicted risk for `candidates` in `source`.

    The bins have equal frequencies. `candidates` defaults to the top-ranked candidates under
    `criteria`.
    """
    return performance.plot_calibration(*_get_run_and_colors(source, criteria, candidates))


def decision_curve(
    source: Source, criteria: CriteriaArgument = None, *, candidates: CandidateNames = None
) -> Figure:
    """Plot net benefit by risk threshold for `candidates` in `source`.

    The treat-all and treat-none strategies are included. `candidates` defaults to the top-ranked
    candidates under `criteria`.
    """
    return performance.plot_decision_curve(*_get_run_and_colors(source, criteria, candidates))


def risk_by_outcome(
    source: Source, criteria: CriteriaArgument = None, *, candidates: CandidateNames = None
) -> Figure:
    """Plot histograms of predicted risk by true class for `candidates` in `source`.

    `candidates` defaults to the top-ranked candidates under `criteria`.
    """
    return performance.plot_risk_by_outcome(*_get_run_and_colors(source, criteria, candidates))


def confusion(
    source: Source, criteria: CriteriaArgument = None, *, candidates: CandidateNames = None
) -> Figure:
    """Plot the confusion matrices of `candidates` on the held-out samples of `source`.

    `candidates` defaults to the top-ranked candidates under `criteria`.
    """
    return performance.plot_confusion_matrices(*_get_run_and_colors(source, criteria, candidates))


def learning_curves(
    source: Source, criteria: CriteriaArgument = None, *, candidates: CandidateNames = None
) -> Figure:
    """Plot the held-out ROC AUC of `candidates` by training set size.

    `source` must be a run that was evaluated with the `probes` option. `candidates` defaults to the
    top-ranked candidates under `criteria`.
    """
    return performance.plot_learning_curves(*_get_run_and_colors(source, criteria, candidates))


def sweep(
    source: Source,
    criteria: CriteriaArgument = None,
    *,
    candidates: CandidateNames = None,
    metric: str = performance.DEFAULT_METRIC,
) -> Figure:
    """Plot `metric` for `candidates` as the minority class is subsampled.

    `source` must be a run that was evaluated with the `sweep` option. `candidates` defaults to the
    top-ranked candidates under `criteria`.
    """
    return performance.plot_sweep(
        *_get_run_and_colors(source, criteria, candidates), _resolve_metric(metric, METRICS)
    )


def times(
    source: Source, criteria: CriteriaArgument = None, *, candidates: CandidateNames = None
) -> Figure:
    """Plot the training and prediction times of `candidates` in `source`.

    `candidates` defaults to the candidates in rank order under `criteria`.
    """
    run, colors = _get_run_and_colors(source, criteria, candidates)
    candidate_names = (
        _order_candidates(run, source, criteria) if candidates is None else list(colors)
    )
    return performance.plot_times(run, candidate_names, colors)


def importance(
    source: Source, criteria: CriteriaArgument = None, *, candidate: str | None = None
) -> Figure:
    """Plot the permutation importance of each feature for `candidate`.

    `source` must be a run that was evaluated with the `importance` option. `candidate` defaults to
    the winner under `criteria`.
    """
    run, colors = _get_run_and_colors(source, criteria, candidate)
    return performance.plot_importance(run, *next(iter(colors.items())))


def subgroups(source: Source, criteria: CriteriaArgument = None) -> Figure:
    """Draw a forest plot of the winner under `criteria` in each subgroup.

    `source` must be a run that was evaluated with the `by` option.
    """
    return _get_analysis(source, criteria, SubgroupAnalysis).plot_forest()


def sites(source: Source, criteria: CriteriaArgument = None) -> Figure:
    """Draw a forest plot of the winner under `criteria` at each site.

    The plot includes a prediction interval. `source` must be a run that was evaluated with the
    `site` option.
    """
    return _get_analysis(source, criteria, SiteAnalysis).plot_forest()


def resampler_heat_map(source: Source, *, metric: str = performance.DEFAULT_METRIC) -> Figure:
    """Plot a heat map of `metric` by model and resampler.

    `metric` is any criterion that the run `source` measured.
    """
    run = _get_run(source)
    return performance.plot_resampler_heat_map(run, _resolve_metric(metric, list(run.matrix)))


def _get_run(source: Source) -> Run:
    if run := open_matrix(_unwrap_explanation(source)).run:
        return run
    raise InputError(
        "run-required", t"this chart needs a run's predictions. Give the run, or a ranking of it."
    )


def _unwrap_explanation(source: Source) -> Rankable:
    return source.ranking if isinstance(source, Explanation) else source


def _get_ranking(source: Source, criteria: CriteriaArgument, **options: Any) -> SourcedRanking:
    ranking_options, matrix = open_source(_unwrap_explanation(source), criteria, options)
    return ranking_options.rank(matrix)


def _get_analysis[T: Analysis[Any]](
    source: Source, criteria: CriteriaArgument, analysis_type: type[T], **options: Any
) -> T:
    return Explanation(_get_ranking(source, criteria, **options)).get_applicable_analysis(
        analysis_type
    )


def _order_candidates(run: Run, source: Source, criteria: CriteriaArgument) -> list[str]:
    """Return the candidate names of `run`, sorted by their rank in `source` under `criteria`.

    If ranking raises `NothingToRank`, they are sorted by descending ROC AUC.
    """
    try:
        candidate_names = _get_ranking(source, criteria).alternatives
    except NothingToRank:
        if not run.measurements:
            raise
        candidate_names = run.matrix["roc_auc"].sort_values(ascending=False, kind="stable").index
    return _validate_candidates(run, list(candidate_names))


def _get_run_and_colors(
    source: Source, criteria: CriteriaArgument, candidates: CandidateNames
) -> tuple[Run, CandidateColors]:
    run = _get_run(source)
    requested_names = [candidates] if isinstance(candidates, str) else candidates
    selected_names = (
        None if requested_names is None else _validate_candidates(run, list(requested_names))
    )
    return run, assign_candidate_colors(_order_candidates(run, source, criteria), selected_names)


def _validate_candidates(run: Run, candidate_names: list[str]) -> list[str]:
    """Return `candidate_names`, or raise `InputError` if one has no predictions in `run`."""
    if not candidate_names:
        raise InputError("invalid-argument", t"candidates is empty. Name at least one, or omit it.")
    for candidate_name in candidate_names:
        if candidate_name in run.failed:
            raise InputError(
                "failed-candidate",
                t"{candidate_name} has no predictions: it {run.failed[candidate_name]}",
            )
        if candidate_name not in run.measurements:
            raise make_unknown_name_error("candidate", candidate_name, run.measurements)
    return candidate_names


def _resolve_metric(metric_name: str, valid_names: Collection[str]) -> str:
    """Return the canonical `metric_name`, or raise `InputError` if not in `valid_names`."""
    criterion_info = identify_criterion(metric_name)
    if criterion_info is None or criterion_info.name not in valid_names:
        raise make_unknown_name_error("metric", metric_name, valid_names)
    return criterion_info.name
