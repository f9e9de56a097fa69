"""Replicates of the timings and model sizes that a run measures in each split."""

from collections.abc import Sequence

import numpy as np

from mcdm_bc.arrays import Floats


def sample_median_costs(
    split_costs: Sequence[Sequence[float]], n_replicates: int, rng: np.random.Generator
) -> Floats:
    """Sample each candidate's median cost from `rng`, with shape (`n_replicates`, candidates).

    `split_costs` gives each candidate's measurements, which are assumed to be log-normal. The log
    of the median follows Student's t, with the standard error of a normal median, σ√(π / 2n). The
    replicates are NaN for a candidate with no measurement, and constant for a candidate with one.
    """
    replicates = np.full((n_replicates, len(split_costs)), np.nan)
    for candidate_index, candidate_costs in enumerate(split_costs):
        log_costs = np.log([cost for cost in candidate_costs if cost > 0])
        replicates[:, candidate_index] = np.median(candidate_costs) if candidate_costs else np.nan
        if (measurement_count := len(log_costs)) > 1:
            standard_error = log_costs.std(ddof=1) * np.sqrt(np.pi / (2 * measurement_count))
            log_deviations = standard_error * rng.standard_t(measurement_count - 1, n_replicates)
            replicates[:, candidate_index] *= np.exp(log_deviations.clip(-30, 30))
    return replicates
