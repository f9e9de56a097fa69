"""Rankings, comparisons, criteria and dataset profiles as flat tables and JSON documents."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import pandas as pd

from mcdm_bc.decision import (
    DEFAULT_TERMS,
    KNOWN_CRITERIA,
    WEIGHTING_DESCRIPTIONS,
    Criteria,
    list_builtin_files,
    load_criteria,
)
from mcdm_bc.decision.analysis import Acceptability
from mcdm_bc.decision.analysis.weights import get_dataset_values
from mcdm_bc.decision.criteria_toml import format_weight
from mcdm_bc.runs import Run, SourcedComparison, SourcedRanking
from mcdm_bc.statistics.hypothesis_tests import compute_mean_ranks

if TYPE_CHECKING:
    from mcdm_bc.data import Profile

_PREFERENCE_FIELDS = ("direction", "preference", "q", "p", "s", "scale")


def select_top_rows(flows: pd.DataFrame, max_rows: int | None) -> pd.DataFrame:
    """Return the first `max_rows` rows of `flows`, plus rows tied at the last rank."""
    return flows if max_rows is None else flows[flows["rank"] <= max_rows]


def build_flows_frame(
    flows: pd.DataFrame, max_rows: int | None = None, acceptability: Acceptability | None = None
) -> pd.DataFrame:
    frame = select_top_rows(flows, max_rows).reset_index(drop=True)
    frame.insert(1, "alternative", flows.index[: len(frame)].astype("str"))
    if acceptability:
        frame["first_place"] = acceptability.first_place.reindex(
            flows.index[: len(frame)]
        ).to_numpy()
        if confidence_set := acceptability.confidence_set:
            probabilities = confidence_set.p_beats_winner.reindex(flows.index[: len(frame)])
            frame["p_beats_winner"] = probabilities.to_numpy()
    return frame


def build_ranking_json(
    ranking: SourcedRanking,
    max_rows: int | None = None,
    acceptability: Acceptability | None = None,
) -> dict[str, Any]:
    run = ranking.matrix.run
    document: dict[str, Any] = {
        "name": ranking.name,
        "ranking": build_flows_frame(ranking.flows, max_rows, acceptability),
        "criteria": [
            {
                "name": criterion.name,
                "weight": weight,
                **{key: getattr(criterion, key) for key in _PREFERENCE_FIELDS},
                **({} if criterion.target is None else {"target": criterion.target}),
            }
            for criterion, weight in zip(ranking.criteria, ranking.weights, strict=True)
        ],
        "excluded": [
            {"alternative": name, "reason": reason} for name, reason in ranking.excluded.items()
        ],
        "notices": ranking.notices,
        "cutoff": ranking.matrix.cutoff or (run.rule_texts if run else None),
        "values": _build_values_json(ranking, max_rows),
    }
    if run:
        dataset_summary = run.data
        document["data"] = {
            "name": dataset_summary.name,
            "positive": dataset_summary.positive,
            "classes": dataset_summary.class_counts,
            "tested_by": run.config and run.config.validation.description,
        }
        document |= {
            "positive": dataset_summary.positive,
            "no_model": run.no_model,
            **_build_sweep_and_importance_json(run),
        }
    if ranking.data_sets:
        rank_tests = {
            name: compute_mean_ranks(values) for name, values in get_dataset_values(ranking).items()
        }
        document["data_sets"] = ranking.data_sets
        document["across"] = {
            name: {"mean_rank": rank_test.ranks, "friedman_p": rank_test.friedman_p}
            for name, rank_test in rank_tests.items()
        }
    if ranking.groups:
        document["groups"] = ranking.groups
    if acceptability:
        document |= {"toss_up": acceptability.toss_up, "held_fixed": acceptability.held_fixed}
        if acceptability.confidence_set:
            document["confidence_set"] = acceptability.confidence_set.members
    return document


def _build_values_json(ranking: SourcedRanking, max_rows: int | None) -> dict[str, Any]:
    """Return the criterion values of the top alternatives of `ranking`, by alternative.

    `max_rows` is the maximum rank, or None for no limit. For a run, all other measured values are
    included.
    """
    values = ranking.values.iloc[: len(select_top_rows(ranking.flows, max_rows))]
    if run := ranking.matrix.run:
        values = run.matrix.loc[values.index].assign(**dict(values.items()))
    return dict(values.to_dict("index"))


def _build_sweep_and_importance_json(run: Run) -> dict[str, Any]:
    document: dict[str, Any] = {}
    if run.sweep:
        document["sweep"] = [
            {"ratio": point.ratio, "alternative": point.candidate, **point.metrics}
            for point in run.sweep
        ]
    if run.config and run.config.importance:
        document["importance"] = {
            candidate.name: [
                {
                    "feature": importance.feature,
                    "mean": importance.mean,
                    "sd": importance.sd,
                    "top_three": importance.top_three_fraction,
                }
                for importance in candidate.importance
            ]
            for candidate in run.candidates
        }
    return document


def build_comparison_frame(comparison: SourcedComparison, max_rows: int | None) -> pd.DataFrame:
    """Return each alternative's rank and net flow per criteria file of `comparison`.

    The result has one row per alternative. `max_rows` limits the rows as in
    `select_comparison_rows`.
    """
    alternatives = select_comparison_rows(comparison, max_rows)
    columns = [pd.Series(alternatives.astype("str"), alternatives, name="alternative")]
    if comparison.is_panel:
        consensus = comparison.consensus.reindex(alternatives).astype({"rank": "Int64"})
        columns += [consensus[column_name] for column_name in consensus]
    for file_name in comparison.names:
        columns.append(comparison.ranks.loc[alternatives, file_name].rename(f"rank_{file_name}"))
        columns.append(comparison.phi.loc[alternatives, file_name].rename(f"phi_{file_name}"))
    return pd.concat(
        [*columns, comparison.rank_ranges[alternatives].rename("moves")], axis="columns"
    )


def build_comparison_json(comparison: SourcedComparison, max_rows: int | None) -> dict[str, Any]:
    """Return the JSON fields of `comparison`, excluding the per-ranking fields.

    `max_rows` limits the rows of a panel's consensus ranking.
    """
    document = {
        "top_under_all": comparison.common_winners,
        "agreement": [
            {"files": file_pair, "spearman": rho} for file_pair, rho in comparison.agreement.items()
        ],
        "conflicts": [asdict(conflict) for conflict in comparison.conflicts],
    }
    if comparison.is_panel:
        return document | {
            "consensus": {"ranking": build_flows_frame(comparison.consensus, max_rows)}
        }
    return document


def select_comparison_rows(comparison: SourcedComparison, max_rows: int | None) -> pd.Index:
    """Return the alternatives to display, in consensus order if `comparison` is a panel.

    For a panel, `max_rows` is the maximum consensus rank. Otherwise `max_rows` is the limit on an
    alternative's best rank over the criteria files.
    """
    if not comparison.is_panel:
        ranks = comparison.ranks
        return ranks.index if max_rows is None else ranks.index[ranks.min(axis=1) <= max_rows]
    consensus = comparison.consensus
    if max_rows is not None:
        return consensus.index[consensus["rank"] <= max_rows]
    return consensus.index.append(comparison.ranks.index.difference(consensus.index, sort=False))


def build_known_criteria_frame() -> pd.DataFrame:
    field_names = ("name", "direction", "unit", "s", "scale", "description")
    rows = [
        [getattr(criterion_info, field_name) for field_name in field_names]
        for criterion_info in KNOWN_CRITERIA.values()
    ]
    return pd.DataFrame(rows, columns=field_names)


def build_builtin_criteria_frame() -> pd.DataFrame:
    names = [*list_builtin_files(), *WEIGHTING_DESCRIPTIONS]
    sources = [*list_builtin_files().values(), *WEIGHTING_DESCRIPTIONS]
    descriptions = [load_criteria(source).description for source in sources]
    return pd.DataFrame({"name": names, "description": descriptions})


def build_criteria_frame(criteria: Criteria) -> pd.DataFrame:
    """Return the explicit settings of `criteria`, with one row per criterion or group."""
    settings_by_name = {
        spec.name: {
            "weight": spec.weight and format_weight(spec.weight, DEFAULT_TERMS),
            "group": spec.group,
            "direction": spec.direction,
            "preference": spec.preference,
            **{symbol: threshold.value for symbol, threshold in spec.thresholds.items()},
            "scale": spec.scale,
            "missing": spec.missing,
        }
        for spec in criteria.specs
    }
    settings_by_name |= {
        f"{group} (group)": {"weight": format_weight(weight, DEFAULT_TERMS)}
        for group, weight in criteria.groups.items()
    }
    for requirement in criteria.requirements:
        settings = settings_by_name.setdefault(requirement.name, {})
        condition = f"{requirement.operator} {requirement.bound}"
        settings["require"] = (
            f"{settings['require']} and {condition}" if "require" in settings else condition
        )
    frame = pd.DataFrame(list(settings_by_name.values()), list(settings_by_name)).dropna(
        axis="columns", how="all"
    )
    return frame.reset_index(names="criterion")


_FEATURE_FIELDS = (
    "name",
    "kind",
    "missing",
    "distinct",
    "outliers",
    "auc",
    "direction",
    "min",
    "max",
)


def build_profile_frame(profile: Profile) -> pd.DataFrame:
    """Return a DataFrame of `_FEATURE_FIELDS`, with one row per feature of `profile`."""
    rows = [
        [getattr(feature, field_name) for field_name in _FEATURE_FIELDS]
        for feature in profile.features
    ]
    return pd.DataFrame(rows, columns=_FEATURE_FIELDS).astype({"outliers": "Int64"})


def build_profile_json(profile: Profile) -> dict[str, Any]:
    dataset = profile.dataset
    return {
        "name": dataset.name,
        "rows": len(dataset.y),
        "target": dataset.target or None,
        "positive": dataset.positive,
        "classes": dataset.class_counts if dataset.has_outcome else {},
        "imbalance_ratio": profile.imbalance_ratio if dataset.has_outcome else None,
        "imbalance_degree": profile.imbalance_degree if dataset.has_outcome else None,
        "events_per_feature": profile.events_per_feature if dataset.has_outcome else None,
        "parameters": profile.parameter_count,
        "events_per_parameter": profile.events_per_parameter if dataset.has_outcome else None,
        "sample_size": [
            {"auc": auc, "minimum": sample_size.minimum, **vars(sample_size)}
            for auc, sample_size in profile.sample_sizes.items()
        ],
        "grouped_by": dataset.grouped_by,
        "groups": None if dataset.groups is None else dataset.groups.max() + 1,
        "features": build_profile_frame(profile),
        "correlations": profile.correlated_pairs,
        "dropped": [{"name": name, "reason": reason} for name, reason in dataset.dropped.items()],
        "leaks": [{"name": name, "reason": reason} for name, reason in dataset.leaks.items()],
        "stops": [{"column": error.column, "reason": error.reason} for error in dataset.stops],
        "notices": dataset.notices,
        "hash": dataset.hash,
        "credit": dataset.credit,
    }
