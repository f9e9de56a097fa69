"""Preference functions, and unicriterion flows in O(n log n) time and O(n) memory.

Each `_sum_*` function takes the sorted distinct values `x`, and `cumulative_counts`: the number of
alternatives below each value, followed by the total number. For each value, the function returns
two sums over all alternatives: the value's preference over the alternatives, and the alternatives'
preference over the value.
"""

import math
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from mcdm_bc.arrays import Floats, Ints, Mask

THRESHOLDS_BY_PREFERENCE: Mapping[str, tuple[str, ...]] = {
    "usual": (),
    "ushape": ("q",),
    "vshape": ("p",),
    "level": ("q", "p"),
    "linear": ("q", "p"),
    "gaussian": ("s",),
}

MACHINE_EPSILON = float(np.finfo(np.float64).eps)

_Complexes = NDArray[np.complex128]

_GAUSSIAN_RADIUS = 7.23  # in units of s; beyond it, the preference is within 5e-12 of 1
# The shortest series with an error below 2e-12 within that radius.
_FOURIER_PERIOD, _HARMONIC_COUNT = 13.0, 12
_BLOCK_SIZE = 32_768  # values per block, chosen to fit in the CPU cache
_MAX_PAIRWISE_ROWS = 50  # up to this size, enumerating the pairs is faster than sorting
_MIN_ROWS_FOR_THREADS = 30_000
_MAX_THREADS = 3  # each thread needs about 150 bytes per row


def has_variation(values: Floats) -> Mask:
    """Return True for each column of `values` whose range exceeds rounding error."""
    halved_values = values / 2  # so that the range cannot overflow
    return np.asarray(
        np.ptp(halved_values, axis=0) > 4 * MACHINE_EPSILON * np.abs(halved_values).max(axis=0)
    )


@dataclass(frozen=True)
class PreferenceFunction:
    """A PROMETHEE preference function, which maps a difference to a preference degree in [0, 1].

    `q` is the indifference threshold, `p` the preference threshold, and `s` the Gaussian's standard
    deviation.
    """

    shape: str
    q: float = 0.0
    p: float = 0.0
    s: float = 1.0

    @property
    def step_thresholds(self) -> tuple[float, ...]:
        """The differences at which the preference function is discontinuous.

        All discontinuities have equal size. The result is empty for a continuous function.
        """
        if self.shape == "level":
            return (self.q, self.p)
        is_continuous = self.shape == "gaussian" or self.p > self.q
        return () if is_continuous else (self.q,)

    def __call__(self, a: ArrayLike, b: ArrayLike) -> Floats:
        """Return the preference degree of `a` over `b`, with broadcasting. A NaN gives 0."""
        a, b = np.asarray(a, dtype=float), np.asarray(b, dtype=float)
        if self.step_thresholds:
            step_masks = [
                b < _compute_preference_bound(a, step_threshold)
                for step_threshold in self.step_thresholds
            ]
            return np.asarray(np.mean(step_masks, axis=0))
        with np.errstate(over="ignore"):
            if self.shape == "gaussian":
                return np.asarray(-np.expm1(-0.5 * (np.fmax(a - b, 0) / self.s) ** 2))
            return np.asarray(np.fmin(np.fmax(a - b - self.q, 0) / (self.p - self.q), 1))


def _compute_preference_bound(value: Floats, threshold: float) -> Floats:
    """Return the bound below which `value` exceeds another value by more than `threshold`.

    The tolerance covers binary rounding, so that 0.55 − 0.50 does not exceed 0.05.
    """
    return value - (threshold * (1 + 1e-12) + MACHINE_EPSILON * np.abs(value))


def compute_flows_by_criterion(
    columns: Sequence[Floats], preferences: Sequence[PreferenceFunction]
) -> Floats:
    """Return φ+ and φ− for `columns`, with shape (2, criteria, alternatives).

    `preferences` has one preference function per column. A thread pool is used if `columns` have at
    least `_MIN_ROWS_FOR_THREADS` rows.
    """
    flows = np.zeros((2, len(columns), len(columns[0])))
    fill_arguments = columns, preferences, flows.swapaxes(0, 1)
    if len(columns[0]) <= _MAX_PAIRWISE_ROWS:
        preference_degrees = np.array(
            [
                preference(values[:, None], values)
                for values, preference in zip(columns, preferences, strict=True)
            ]
        )
        flows[:] = preference_degrees.sum(axis=2), preference_degrees.sum(axis=1)
        flows /= max(len(columns[0]) - 1, 1)
    elif len(columns[0]) < _MIN_ROWS_FOR_THREADS:
        list(map(_write_unicriterion_flows, *fill_arguments, strict=True))
    else:
        with ThreadPoolExecutor(min(pa.cpu_count(), _MAX_THREADS)) as executor:
            list(executor.map(_write_unicriterion_flows, *fill_arguments))
    return flows


def compute_unicriterion_flows(
    values: Floats, preference: PreferenceFunction
) -> tuple[Floats, Floats]:
    """Return φ+ and φ− for `values` under the preference function `preference`.

    Higher values are better. A NaN is indifferent to all values.
    """
    flows = np.zeros((2, len(values)))
    _write_unicriterion_flows(values, preference, flows)
    return flows[0], flows[1]


def compute_flow_bounds(
    lower_bounds: Floats, upper_bounds: Floats, preference: PreferenceFunction
) -> tuple[Floats, Floats]:
    """Return the minimum and maximum net flow of each alternative under `preference`.

    Each alternative's value is between `lower_bounds` and `upper_bounds`. Its flow is maximal at
    its upper bound when all others are at their lower bounds, and vice versa. The sum over the
    opposite bounds is the sum over both bounds minus the sum over the same bound, which takes
    O(n log n) time.
    """

    def sum_net_preferences(values: Floats) -> Floats:
        phi_plus, phi_minus = compute_unicriterion_flows(values, preference)
        return (phi_plus - phi_minus) * (len(values) - 1)

    all_bounds = np.concatenate([lower_bounds, upper_bounds])
    low_sums, high_sums = sum_net_preferences(all_bounds).reshape(2, -1)
    self_preferences = preference(upper_bounds, lower_bounds)
    competitor_count = max(len(lower_bounds) - 1, 1)
    return (
        (low_sums - sum_net_preferences(lower_bounds) + self_preferences) / competitor_count,
        (high_sums - sum_net_preferences(upper_bounds) - self_preferences) / competitor_count,
    )


def _write_unicriterion_flows(
    values: Floats, preference: PreferenceFunction, flows: Floats
) -> None:
    """Write φ+ and φ− for `values` under the function `preference` into `flows`.

    `flows` must be a zeroed array of shape (2, alternatives).
    """
    sort_order = values.argsort()[: len(values) - np.count_nonzero(np.isnan(values))]
    sorted_values = values.take(sort_order)
    cumulative_counts = np.concatenate(
        [[True], sorted_values[1:] != sorted_values[:-1], [True]]
    ).nonzero()[0]
    if len(cumulative_counts) <= 2:
        return
    has_ties = len(cumulative_counts) <= len(sorted_values)
    with np.errstate(over="ignore", invalid="ignore"):
        preference_sums = _sum_preferences(
            sorted_values.take(cumulative_counts[:-1]) if has_ties else sorted_values,
            cumulative_counts,
            preference,
        )
    for flow, distinct_flows in zip(flows, preference_sums, strict=True):
        distinct_flows /= len(values) - 1
        distinct_flows.clip(0, 1, out=distinct_flows)
        flow[sort_order] = (
            distinct_flows.repeat(np.diff(cumulative_counts)) if has_ties else distinct_flows
        )


def _sum_preferences(
    x: Floats, cumulative_counts: Ints, preference: PreferenceFunction
) -> tuple[Floats, Floats]:
    if preference.step_thresholds:
        positive_sums, negative_sums = np.mean(
            [
                _sum_step_preferences(x, cumulative_counts, threshold)
                for threshold in preference.step_thresholds
            ],
            axis=0,
        )
        return positive_sums, negative_sums
    if preference.shape == "gaussian":
        return _sum_gaussian_preferences(x, cumulative_counts, preference.s)
    return _sum_linear_preferences(x, cumulative_counts, preference.q, preference.p)


def _sum_step_preferences(
    x: Floats, cumulative_counts: Ints, threshold: float
) -> tuple[Ints, NDArray[Any]]:
    bound_indices = np.searchsorted(x, _compute_preference_bound(x, threshold))
    bound_counts = np.bincount(bound_indices, np.diff(cumulative_counts), len(x) + 1)
    preferred_counts = bound_counts[::-1].cumsum()[::-1]
    return cumulative_counts[bound_indices], preferred_counts[1:]


def _sum_linear_preferences(
    x: Floats, cumulative_counts: Ints, q: float, p: float
) -> tuple[Floats, Floats]:
    """Return the outgoing and incoming sums of linear preferences for each of `x`.

    `x` contains the sorted distinct values, and `cumulative_counts[i]` is the number of
    alternatives below `x[i]`. Prefix sums cover the window of values that are `q` to `p` apart.
    Floating-point sums would lose the differences to an outlier or a large offset. So `x` is
    quantized to integer ticks, and any interval that is wider than a window is shortened. The
    prefix sums may overflow, but their differences are exact.
    """
    threshold_difference = p - q
    tick_span = 2.0 ** math.ceil(math.log2(threshold_difference))
    ticks_per_span = 2.0 ** min(61 - int(cumulative_counts[-1]).bit_length(), 51)
    quantized_values = np.rint(x / tick_span * ticks_per_span)
    ticks = _compute_prefix_sums(
        np.fmin(quantized_values[1:] - quantized_values[:-1], 2 * ticks_per_span).astype(np.int64)
    )
    prefix_sums = _compute_prefix_sums(ticks * (cumulative_counts[1:] - cumulative_counts[:-1]))

    def sum_over_windows(
        start_indices: Ints, end_indices: Ints, window_counts: Ints, offset: float
    ) -> Floats:
        """Return, for each value, the sum of (value + `offset` − other) / (p − q) in its window.

        A window spans `start_indices` to `end_indices`, and has `window_counts` alternatives.
        """
        tick_offsets = (
            prefix_sums.take(end_indices)
            - prefix_sums.take(start_indices)
            - window_counts * ticks.take(start_indices, mode="clip")
        )
        start_differences = (x - x.take(start_indices, mode="clip") + offset) / threshold_difference
        start_differences.clip(-4, 4, out=start_differences)  # finite even if the window is empty
        return np.asarray(
            start_differences * window_counts
            - tick_offsets * (tick_span / threshold_difference / ticks_per_span)
        )

    p_window_starts, q_window_starts = _find_window_starts(x, p), _find_window_starts(x, q)
    strict_counts = cumulative_counts.take(p_window_starts)
    positive_sums = strict_counts + sum_over_windows(
        p_window_starts,
        q_window_starts,
        cumulative_counts.take(q_window_starts) - strict_counts,
        -q,
    )
    p_window_ends = _find_window_ends(p_window_starts)
    q_window_ends = _find_window_ends(q_window_starts)
    end_counts = cumulative_counts.take(p_window_ends)
    upper_window_sums = sum_over_windows(
        q_window_ends, p_window_ends, end_counts - cumulative_counts.take(q_window_ends), q
    )
    return positive_sums, cumulative_counts[-1] - end_counts - upper_window_sums


def _sum_gaussian_preferences(
    x: Floats, cumulative_counts: Ints, s: float
) -> tuple[Floats, Floats]:
    """Return the outgoing and incoming sums of Gaussian preferences for each of `x`.

    `x` contains the sorted distinct values, and `cumulative_counts[i]` is the number of
    alternatives below `x[i]`. The method is a one-sided fast Gauss transform. Within
    `_GAUSSIAN_RADIUS` times `s`, a short Fourier series in the difference d approximates
    exp(−d²/2s²). A harmonic of a difference is a product of one factor per value, so one prefix sum
    per harmonic serves every window.
    """
    window_starts = _find_window_starts(x, _GAUSSIAN_RADIUS * s)
    window_ends = _find_window_ends(window_starts)
    period = _FOURIER_PERIOD * s
    phase = np.exp(np.fmod(x, period) / period * (2j * np.pi))  # fmod is exact at any offset
    constant_term, coefficients = _fit_fourier_series()

    # Sum the harmonics by Horner's rule. This is the hot loop, so it runs in cache-sized blocks.
    harmonic = np.diff(cumulative_counts).astype(complex)
    prefix_sums = np.zeros(len(x) + 1, dtype=complex)
    lower_sums, upper_sums = np.zeros((2, len(x)), dtype=complex)
    blocks = [slice(start, start + _BLOCK_SIZE) for start in range(0, len(x), _BLOCK_SIZE)]
    window_sides = (
        (lower_sums, prefix_sums[:-1], window_starts),
        (upper_sums, prefix_sums[1:], window_ends),
    )
    for coefficient in coefficients:
        harmonic *= phase
        harmonic.cumsum(out=prefix_sums[1:])
        for block in blocks:
            for (side_sums, inner_sums, outer_indices), factor in zip(
                window_sides, (-coefficient.conjugate(), coefficient), strict=True
            ):
                window_sums = prefix_sums.take(outer_indices[block], mode="clip")
                accumulator = side_sums[block]
                window_sums -= inner_sums[block]
                window_sums *= factor
                accumulator *= phase[block]
                accumulator += window_sums
    harmonic /= np.diff(cumulative_counts)
    np.conjugate(harmonic, out=harmonic)
    lower_sums *= harmonic
    upper_sums *= harmonic
    positive_sums = (
        cumulative_counts[:-1]
        - constant_term * (cumulative_counts[:-1] - cumulative_counts[window_starts])
        - lower_sums.real
    )
    negative_sums = (
        cumulative_counts[-1]
        - cumulative_counts[1:]
        - constant_term * (cumulative_counts[window_ends] - cumulative_counts[1:])
        - upper_sums.real
    )
    return positive_sums, negative_sums


@cache
def _fit_fourier_series() -> tuple[float, _Complexes]:
    """Fit exp(−d²/2) as constant + Re Σ cₖ · exp(2πi · k · d / period); return the constant and c.

    Fitting only 0 ≤ d ≤ `_GAUSSIAN_RADIUS` saves a quarter of the terms. The series is exactly 1 at
    d = 0.
    """
    # The sample points are denser near the endpoints.
    differences = _GAUSSIAN_RADIUS * np.sin(np.linspace(0, np.pi / 2, 400)) ** 2
    harmonics = np.arange(1, _HARMONIC_COUNT + 1)
    angles = np.outer(differences, harmonics) * (2 * np.pi / _FOURIER_PERIOD)
    basis = np.hstack([np.cos(angles) - 1, -np.sin(angles)])
    coefficients = np.linalg.lstsq(basis, np.expm1(-(differences**2) / 2), rcond=1e-14)[0]
    real_parts, imaginary_parts = coefficients.reshape(2, -1)
    return 1 - real_parts.sum(), real_parts + 1j * imaginary_parts


def _find_window_starts(x: Floats, distance: float) -> Ints:
    """Return, for each value of the sorted `x`, the start index of its window.

    The index is the number of values that are lower by more than `distance`.
    """
    # A stable sort merges two sorted runs in linear time, faster than a binary search per value.
    merge_order = np.concatenate([x - distance, x]).argsort(kind="stable")
    window_starts = (merge_order < len(x)).nonzero()[0] - np.arange(len(x))
    # `x - distance` may have rounded to a value that is in fact outside the window.
    return np.asarray(window_starts + (x - x.take(window_starts) > distance))


def _find_window_ends(window_starts: Ints) -> Ints:
    """Return the exclusive end of each value's window, by symmetry from `window_starts`."""
    return np.bincount(window_starts, minlength=len(window_starts)).cumsum()


def _compute_prefix_sums(values: Ints) -> Ints:
    prefix_sums = np.zeros(len(values) + 1, dtype=np.int64)
    values.cumsum(out=prefix_sums[1:])
    return prefix_sums
