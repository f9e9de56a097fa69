"""The bias and coverage of the pooled O/E and ROC AUC over simulated sites.

`python -m benchmarks.sites 200` simulates 200 data sets for each setting.
"""

import sys

import numpy as np
import pandas as pd
from scipy.special import expit, ndtri

from mcdm_bc.metrics import METRICS, HeldOutSamples, Predictions
from mcdm_bc.statistics.meta_analysis import pool_subgroups

UNEQUAL_SIZES = (2_000, 700, 300, 150, 80, 50, 30, 20, 13, 13)
SETTINGS = {  # site sizes, expected prevalence, and whether the sites differ
    "15 × 100, 2%": ((100,) * 15, 0.02, False),
    "15 × 100, 2%, differing": ((100,) * 15, 0.02, True),
    "13 to 2,000, 10%": (UNEQUAL_SIZES, 0.1, False),
    "13 to 2,000, 10%, differing": (UNEQUAL_SIZES, 0.1, True),
}
TRUE_VALUES = pd.Series({"oe_ratio": 1.0, "roc_auc": 0.75})  # the means over all possible sites
OE_STD, AUC_STD = 0.4, 0.05  # between sites that differ


def draw_site_values(rng, site_count, is_heterogeneous):
    """Return the true O/E (gamma) and ROC AUC (normal) of `site_count` sites, one row per site."""
    if not is_heterogeneous:
        return np.tile(TRUE_VALUES, (site_count, 1))
    oe_ratios = rng.gamma(OE_STD**-2, OE_STD**2, site_count)
    return np.column_stack([oe_ratios, rng.normal(TRUE_VALUES["roc_auc"], AUC_STD, site_count)])


def simulate_site(rng, size, prevalence, oe_ratio, auc):
    """Return `size` labels and risks whose expected O/E is `oe_ratio` and ROC AUC is `auc`.

    The scores are binormal. The risks have the mean `prevalence`, and are calibrated if `oe_ratio`
    is 1.
    """
    separation, event_rate = np.sqrt(2) * ndtri(auc), oe_ratio * prevalence
    y = (rng.random(size) < event_rate).astype(np.intp)
    scores = rng.normal(size=size) + separation * y
    log_odds = np.log(event_rate / (1 - event_rate)) + separation * (scores - separation / 2)
    return y, (expit(log_odds) / oe_ratio).clip(max=1)


def check_pooling(seed, sizes, prevalence, is_heterogeneous):
    """Return the pooled estimates of one simulated data set, and whether their intervals cover."""
    rng = np.random.default_rng(seed)
    *site_values, new_site_values = draw_site_values(rng, len(sizes) + 1, is_heterogeneous)
    sites = [
        simulate_site(rng, size, prevalence, *values)
        for size, values in zip(sizes, site_values, strict=True)
    ]
    y, risks = map(np.concatenate, zip(*sites, strict=True))
    pooled = pool_subgroups(
        HeldOutSamples.from_single_split(("0", "1"), y),
        np.split(np.arange(len(y)), np.cumsum(sizes)[:-1]),
        Predictions(y, risks, risks),
        [METRICS[name] for name in TRUE_VALUES.index],
        (),
        seed,
    )
    return pd.DataFrame(
        {
            "estimate": pooled["estimate"],
            "coverage": TRUE_VALUES.between(pooled["low"], pooled["high"]),
            "width": pooled["high"] - pooled["low"],
            "new site covered": (pooled["new_low"] <= new_site_values)
            & (new_site_values <= pooled["new_high"]),
            "called different": pooled["p_value"] < 0.05,
        }
    )


def summarize_setting(setting, dataset_count):
    """Return the means of `check_pooling` over `dataset_count` data sets of `setting`."""
    results = pd.concat(check_pooling(seed, *SETTINGS[setting]) for seed in range(dataset_count))
    by_metric = results.groupby(level=0)
    return by_metric.mean().assign(standard_error=by_metric["estimate"].sem())


if __name__ == "__main__":
    dataset_count = int(sys.argv[1]) if sys.argv[1:] else 200
    print(f"True values: {TRUE_VALUES.to_dict()}")
    table = pd.concat({setting: summarize_setting(setting, dataset_count) for setting in SETTINGS})
    print(table.round(3).to_string())
