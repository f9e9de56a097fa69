"""Weight elicitation (rank order, AHP, best–worst method, swings), and the weights of a panel.

Each weight from a rank order or from comparisons is a symmetric triangular fuzzy number, so that
its centroid is the method's crisp weight.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

import numpy as np
import pandas as pd

from mcdm_bc.arrays import Floats, round_significant
from mcdm_bc.decision.criteria import Criteria, aggregate_group_weights, distribute_group_weights
from mcdm_bc.decision.criteria_spec import CriterionSpec, normalize_criterion_name
from mcdm_bc.decision.flows import has_variation
from mcdm_bc.decision.fuzzy import FuzzyNumber, ParsedNumber
from mcdm_bc.decision.ranking import Ranking
from mcdm_bc.decision.selection import select_criteria
from mcdm_bc.diagnostics import Option, format_list
from mcdm_bc.exceptions import InputError

SAATY_SCALE = range(1, 10)
ACCEPTABLE_CONSISTENCY_RATIO = 0.1
_MAX_CONSISTENCY_RATIO = 0.2
# The mean consistency index of random matrices of 3 to 15 criteria, rounded from pymcdm's.
_RANDOM_INDEX = (0.58, 0.89, 1.12, 1.24, 1.33, 1.40, 1.45, 1.49, 1.51, 1.54, 1.56, 1.57, 1.58)
# Liang, Brunelli and Rezaei (2020), Omega 96:102175, Table 3. By the ratio of best to worst,
# for 3 to 9 criteria.
_BEST_WORST_THRESHOLDS = {
    3: (0.1667, 0.1667, 0.1667, 0.1667, 0.1667, 0.1667, 0.1667),
    4: (0.1121, 0.1529, 0.1898, 0.2206, 0.2527, 0.2577, 0.2683),
    5: (0.1354, 0.1994, 0.2306, 0.2546, 0.2716, 0.2844, 0.2960),
    6: (0.1330, 0.1990, 0.2643, 0.3044, 0.3144, 0.3221, 0.3262),
    7: (0.1294, 0.2457, 0.2819, 0.3029, 0.3144, 0.3251, 0.3403),
    8: (0.1309, 0.2521, 0.2958, 0.3154, 0.3408, 0.3620, 0.3657),
    9: (0.1359, 0.2681, 0.3062, 0.3337, 0.3517, 0.3620, 0.3662),
}

_COMPARISON_FIELDS = (
    "direction",
    "preference",
    "thresholds",
    "scale",
    "missing",
    "labels",
    "target",
    "metric_spec",
)


def compute_rank_order_weights(ranks: Mapping[str, float]) -> dict[str, FuzzyNumber]:
    """Return the rank-order centroid weights for `ranks`.

    The centroid is the mean of all weight vectors that are consistent with `ranks`. Tied criteria
    are assigned their mean weight. The support of each fuzzy weight extends halfway to the nearest
    other weight, so that sampled weights always preserve the order.
    """
    sorted_ranks = pd.Series(ranks, dtype=float).sort_values(kind="stable")
    centroids = (1 / np.arange(len(sorted_ranks), 0, -1)).cumsum()[::-1] / len(sorted_ranks)
    weights = pd.Series(centroids, sorted_ranks.index).groupby(sorted_ranks).transform("mean")
    distinct_weights = np.unique([0, *weights])
    half_widths = [
        np.abs(distinct_weights[distinct_weights != weight] - weight).min() / 2
        for weight in weights
    ]
    return _make_symmetric_weights(list(weights.index), weights.to_numpy(), np.array(half_widths))


def compute_ahp_weights(
    names: Sequence[str], ratios: Floats
) -> tuple[dict[str, FuzzyNumber], float]:
    """Return the AHP weights of the criteria `names`, and the consistency ratio.

    The weights are the principal eigenvector of `ratios`. `ratios[a, b]` is the importance of
    criterion a relative to criterion b, and either triangle of the matrix may be NaN. Each column
    of `ratios` implies a weight vector. The half-width of a fuzzy weight is the mean absolute
    deviation of those vectors.
    """
    ratios = _complete_reciprocal_matrix(names, ratios)
    criterion_count = len(names)
    eigenvalues, eigenvectors = np.linalg.eig(ratios)
    principal_vector = np.abs(eigenvectors[:, eigenvalues.real.argmax()].real)
    weights = principal_vector / principal_vector.sum()
    consistency_ratio = 0.0
    if criterion_count > 2:
        consistency_index = (eigenvalues.real.max() - criterion_count) / (criterion_count - 1)
        consistency_ratio = (
            max(float(consistency_index), 0) / _RANDOM_INDEX[min(criterion_count, 15) - 3]
        )
    if consistency_ratio > _MAX_CONSISTENCY_RATIO:
        relative_errors = ratios * weights / weights[:, None]
        row_index, column_index = divmod(int(relative_errors.argmax()), criterion_count)
        raise InputError(
            "inconsistent-comparisons",
            t"the pairwise comparisons are inconsistent: their consistency ratio is "
            t"{consistency_ratio:.2f}, and the limit is {_MAX_CONSISTENCY_RATIO}. Check "
            t"{names[row_index]} against {names[column_index]} first: it is "
            t"{ratios[row_index, column_index]:.2g}, but the comparisons together imply "
            t"{weights[row_index] / weights[column_index]:.2g}.",
        )
    half_widths = np.abs(ratios / ratios.sum(axis=0) - weights[:, None]).mean(axis=1)
    return _make_symmetric_weights(names, weights, half_widths), consistency_ratio


def _complete_reciprocal_matrix(names: Sequence[str], ratios: Floats) -> Floats:
    """Validate the pairwise comparison matrix `ratios`, and return it with NaN set to reciprocals.

    `names` identify the criteria in error messages. `ratios` is not modified.
    """
    reciprocal_matrix = np.ones_like(ratios)
    for row_index, name in enumerate(names):
        if abs(ratios[row_index, row_index] - 1) > 0:
            raise InputError(
                "invalid-comparison",
                t"{name} against itself is {ratios[row_index, row_index]:g}. Write 1.",
            )
    for row_index, column_index in combinations(range(len(names)), 2):
        ratio, reverse_ratio = ratios[row_index, column_index], ratios[column_index, row_index]
        pair_description = f"{names[row_index]} against {names[column_index]}"
        if np.isnan(ratio) and np.isnan(reverse_ratio):
            raise InputError(
                "missing-comparison",
                t"{pair_description} is missing. Write a number from 1/9 to 9, where 1 means "
                t"equal importance.",
            )
        if ratio <= 0 or reverse_ratio <= 0:
            raise InputError(
                "invalid-comparison",
                t"{pair_description} must be above 0. If the column is more important, write "
                t"a fraction such as 1/3.",
            )
        if abs(ratio * reverse_ratio - 1) > 0.11:  # allows 0.1 for 1/9
            raise InputError(
                "non-reciprocal-comparison",
                t"{pair_description} is {ratio:g}, so the reverse must be {1 / ratio:.3g}, not "
                t"{reverse_ratio:g}. Correct one of them, or leave it empty.",
            )
        # Of a ratio and its rounded reciprocal, the larger one is exact.
        reciprocal_matrix[row_index, column_index] = (
            1 / reverse_ratio if np.isnan(ratio) or reverse_ratio > ratio else ratio
        )
        reciprocal_matrix[column_index, row_index] = 1 / reciprocal_matrix[row_index, column_index]
    return reciprocal_matrix


@dataclass(frozen=True)
class BestWorstComparisons:
    """The comparisons of the best–worst method (BWM).

    `best_to_others` is the importance of `best` relative to each criterion, and `others_to_worst`
    that of each criterion relative to `worst`.
    """

    best: str
    worst: str
    best_to_others: Mapping[str, int]
    others_to_worst: Mapping[str, int]

    @cached_property
    def consistency_ratios(self) -> dict[str, float]:
        """The input-based consistency ratio of each criterion.

        The ratio is 0 if the product of the criterion's `best_to_others` and `others_to_worst`
        values equals the best-to-worst comparison.
        """
        best_to_worst = self.best_to_others[self.worst]
        return {
            name: abs(ratio * self.others_to_worst[name] - best_to_worst)
            / max(best_to_worst * best_to_worst - best_to_worst, 1)
            for name, ratio in self.best_to_others.items()
        }

    @property
    def consistency_threshold(self) -> float:
        """The largest acceptable consistency ratio."""
        thresholds = _BEST_WORST_THRESHOLDS.get(self.best_to_others[self.worst])
        return thresholds[int(np.clip(len(self.best_to_others), 3, 9)) - 3] if thresholds else 0

    @property
    def inconsistent_criterion(self) -> str | None:
        """The criterion with the highest consistency ratio above `consistency_threshold`."""
        criterion_name = max(self.consistency_ratios, key=self.consistency_ratios.__getitem__)
        return (
            criterion_name
            if round(self.consistency_ratios[criterion_name], 4) > self.consistency_threshold
            else None
        )

    @property
    def weights(self) -> dict[str, FuzzyNumber]:
        """The weights of Rezaei's linear model, as fuzzy numbers.

        A weight's half-width is its largest change when a single comparison changes by ±1.
        """
        weights = self._solve_linear_model()
        deviations = [
            np.abs(perturbation._solve_linear_model() - weights)
            for perturbation in self._generate_perturbations()
        ]
        return _make_symmetric_weights(
            list(self.best_to_others), weights, np.max(deviations, axis=0)
        )

    def _generate_perturbations(self) -> list[BestWorstComparisons]:
        """Return every copy in which one comparison changes by ±1, with a minimum of 1."""
        perturbations = []
        for step in -1, 1:
            for criterion_name in self.best_to_others.keys() - {self.best}:
                best_to_others = {
                    **self.best_to_others,
                    criterion_name: max(self.best_to_others[criterion_name] + step, 1),
                }
                others_to_worst = {
                    **self.others_to_worst,
                    criterion_name: max(self.others_to_worst[criterion_name] + step, 1),
                }
                if criterion_name == self.worst:
                    others_to_worst = {
                        **self.others_to_worst,
                        self.best: best_to_others[criterion_name],
                    }
                    perturbations.append(
                        replace(
                            self, best_to_others=best_to_others, others_to_worst=others_to_worst
                        )
                    )
                else:
                    perturbations += [
                        replace(self, best_to_others=best_to_others),
                        replace(self, others_to_worst=others_to_worst),
                    ]
        return perturbations

    def _solve_linear_model(self) -> Floats:
        """Return the weights that minimize the maximum of |w_best − a·w| and |w − a·w_worst|."""
        from scipy.optimize import linprog

        criterion_names = list(self.best_to_others)
        basis_vectors = dict(zip(criterion_names, np.eye(len(criterion_names)), strict=True))
        residuals = [
            basis_vectors[self.best] - self.best_to_others[name] * basis_vectors[name]
            for name in criterion_names
        ]
        residuals += [
            basis_vectors[name] - self.others_to_worst[name] * basis_vectors[self.worst]
            for name in criterion_names
        ]
        inequalities = [[*sign * residual, -1] for residual in residuals for sign in (1, -1)]
        objective = np.eye(len(criterion_names) + 1)[-1]
        equality_matrix = [[1] * len(criterion_names) + [0]]
        solution = linprog(
            objective, inequalities, np.zeros(len(inequalities)), equality_matrix, [1]
        )
        return np.asarray(solution.x[:-1])


def _make_symmetric_weights(
    criterion_names: Sequence[str], weights: Floats, half_widths: Floats
) -> dict[str, FuzzyNumber]:
    """Map `criterion_names` to triangular fuzzy numbers `weights` ± `half_widths`, rounded."""
    weights, half_widths = weights.round(4), np.minimum(half_widths, weights).round(4)
    return {
        name: FuzzyNumber.from_vertices(
            round(mode - half_width, 4), mode, round(mode + half_width, 4)
        )
        for name, mode, half_width in zip(
            criterion_names, weights.tolist(), half_widths.tolist(), strict=True
        )
    }


@dataclass(frozen=True)
class Swing:
    """The range of a criterion, from its worst alternative to its best."""

    criterion: str
    worst: str
    best: str
    value_range: float  # in threshold units: a difference, or a ratio on a log scale


def compute_swings(ranking: Ranking) -> dict[str, list[Swing]]:
    """Return the swings of `ranking` by group name, or by criterion name if ungrouped.

    A swing is the range from a criterion's worst value to its best. Constant criteria are omitted.
    """
    swings_by_name: dict[str, list[Swing]] = {}
    for criterion in ranking.criteria:
        oriented_values = ranking.oriented_values[criterion.name].dropna()
        if len(oriented_values) and has_variation(oriented_values.to_numpy()):
            value_range = float(np.ptp(oriented_values))
            value_range = (
                1 + round_significant(math.expm1(min(value_range, 300)), 4)
                if criterion.scale == "log"
                else round_significant(value_range, 4)
            )
            swing = Swing(
                criterion.name,
                str(oriented_values.idxmin()),
                str(oriented_values.idxmax()),
                value_range,
            )
            swings_by_name.setdefault(criterion.group or criterion.name, []).append(swing)
    return swings_by_name


def build_swing_criteria(
    ranking: Ranking, weights: Mapping[str, FuzzyNumber], description: str
) -> Criteria:
    """Return the criteria of `ranking` with the swing `weights` and `description`.

    The preference functions are V-shape. Each preference threshold equals the swing, so that the
    full swing gives strict preference, as swing weighting assumes.
    """
    specs_by_name = select_criteria(ranking.matrix, ranking.criteria_config)[0]
    swings_by_name = compute_swings(ranking)
    specs = []
    for name, weight in weights.items():
        for swing in swings_by_name[name]:
            spec: CriterionSpec = specs_by_name[swing.criterion]
            relative_weight = FuzzyNumber.from_crisp(
                round_significant(ranking.weights[swing.criterion], 4) or 1
            )
            spec = replace(spec, weight=relative_weight if spec.group else weight, optional=False)
            specs.append(
                replace(
                    spec, preference="vshape", thresholds={"p": ParsedNumber(swing.value_range)}
                )
            )
    return Criteria(
        "your answers",
        description,
        tuple(specs),
        ranking.criteria_config.requirements,
        ranking.criteria_config.terms,
        groups={name: weight for name, weight in weights.items() if name in ranking.groups},
        cutoff=ranking.matrix.cutoff,
    )


def merge_panel_criteria(members: Sequence[Criteria], name: str) -> Criteria:
    """Merge the criteria of a panel's `members` into `Criteria` named `name`.

    The members are weighted equally, and all requirements are kept. Each member's weights are
    normalized to sum to 1. A criterion that a member omits has weight 0 for that member.
    """
    cutoffs = list(dict.fromkeys(member.cutoff for member in members if member.cutoff))
    if len(cutoffs) > 1:
        raise InputError(
            "conflicting-cutoffs",
            t"the panel's members set different cut-offs: {format_list(cutoffs)}. Use one.",
        )
    specs, group_weights = aggregate_group_weights(_merge_member_specs(members))
    fallback_specs = []
    if any(member.fallback_specs for member in members):
        fallback_members = [
            replace(member, specs=member.fallback_specs or member.specs) for member in members
        ]
        fallback_specs = [
            replace(spec, group=None) for spec in _merge_member_specs(fallback_members)
        ]
    return Criteria(
        name,
        f"The panel of {format_list(member.name for member in members)}, weighted equally.",
        specs,
        tuple(
            dict.fromkeys(requirement for member in members for requirement in member.requirements)
        ),
        {term: fuzzy_number for member in members for term, fuzzy_number in member.terms.items()},
        groups=group_weights,
        cutoff=next(iter(cutoffs), None),
        fallback_specs=tuple(fallback_specs),
    )


def _merge_member_specs(members: Sequence[Criteria]) -> list[CriterionSpec]:
    specs_by_key: dict[str, list[tuple[str, CriterionSpec]]] = {}
    weights_by_key: dict[str, list[FuzzyNumber]] = {}
    for member_index, member in enumerate(members):
        if not member.specs or member.has_objective_weights:
            raise InputError(
                "missing-weight", t"{member.name} sets no weights, so there are none to merge."
            )
        member_specs = distribute_group_weights(
            {normalize_criterion_name(spec.name): spec for spec in member.specs}, member.groups
        )
        member_weights = {
            criterion_key: spec.weight or FuzzyNumber.from_crisp(1)
            for criterion_key, spec in member_specs.items()
        }
        weight_sum = sum(weight.centroid for weight in member_weights.values())
        if weight_sum == 0:
            raise InputError(
                "zero-weights", t"{member.name}: every weight is zero. Set at least one above zero."
            )
        for criterion_key, spec in member_specs.items():
            specs_by_key.setdefault(criterion_key, []).append((member.name, spec))
            weights_by_key.setdefault(criterion_key, [FuzzyNumber.from_crisp(0)] * len(members))
            weights_by_key[criterion_key][member_index] = member_weights[criterion_key].scale(
                1 / weight_sum
            )
    return [
        replace(
            _merge_spec_fields(specs_by_key[criterion_key]),
            weight=_aggregate_fuzzy_weights(weights_by_key[criterion_key]),
        )
        for criterion_key in specs_by_key
    ]


def _aggregate_fuzzy_weights(weights: list[FuzzyNumber]) -> FuzzyNumber:
    """Return a triangle that spans `weights`, and whose centroid is the mean of their centroids.

    `weights` has one element per panel member. If no triangle over their range has this
    centroid, the support is extended past the bound that is nearer to the mean. The support cannot
    extend below zero, so a single high weight is truncated instead of raising the centroid.
    """
    low, high = min(weight.low for weight in weights), max(weight.high for weight in weights)
    vertex_sum = 3 * float(np.mean([weight.centroid for weight in weights]))
    if vertex_sum - low - high > high:
        high = (vertex_sum - low) / 2
    elif vertex_sum - low - high < low:
        low = max((vertex_sum - high) / 2, 0)
        high = vertex_sum - 2 * low
    return FuzzyNumber.from_vertices(
        *sorted(round(float(vertex), 6) + 0.0 for vertex in (low, vertex_sum - low - high, high))
    )


def _merge_spec_fields(member_specs: list[tuple[str, CriterionSpec]]) -> CriterionSpec:
    """Merge the non-default settings in `member_specs`, a list of (member name, spec).

    Raise InputError if two members conflict on any field but `group`.
    """
    merged_spec = replace(
        member_specs[0][1], optional=all(spec.optional for _, spec in member_specs)
    )
    default_spec = CriterionSpec(merged_spec.name)
    for field_name in (*_COMPARISON_FIELDS, "group"):
        member_settings = [
            (member_name, getattr(spec, field_name))
            for member_name, spec in member_specs
            if getattr(spec, field_name) != getattr(default_spec, field_name)
        ]
        conflicting_members = [
            member_name for member_name, value in member_settings if value != member_settings[0][1]
        ]
        if conflicting_members and field_name != "group":
            toml_key = field_name.removesuffix("_spec")  # as in a criteria file
            raise InputError(
                "conflicting-criterion-settings",
                t"{member_settings[0][0]} and {conflicting_members[0]} differ on the {toml_key} of "
                t"{merged_spec.name}, and only weights can be merged. Use the same {toml_key}, or "
                t"pass each file as {Option('criteria')} with {Option('consensus', True)}.",
            )
        merged_spec = (
            replace(merged_spec, **{field_name: member_settings[0][1]})
            if member_settings
            else merged_spec
        )
    return merged_spec
