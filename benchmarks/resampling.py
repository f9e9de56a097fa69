"""Our samplers against imbalanced-learn's, and nine resamplers on large discrete tables.

Our samplers use one thread. Run with `python -m benchmarks.resampling`.
"""

from collections import Counter
from functools import partial

import numpy as np
from imblearn import combine, over_sampling, under_sampling
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.preprocessing import scale

from benchmarks.timing import show_speedup, time_jobs
from mcdm_bc import resampling

LEVELS = [3, 10, 5, 3, 6, 5, 4, 4, 3, 3, 3, 3]  # of twelve coded risk factors
SAKRI = ["rus", "enn", "tl", "ros", "smote", "blsmote", "smote-enn", "smote-tl", "spider"]


def make_discrete(row_count, minority=0.1):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.choice(n, row_count, p=rng.dirichlet(np.ones(n))) for n in LEVELS])
    risk = scale(X) @ rng.normal(size=len(LEVELS)) + 3 * rng.logistic(size=row_count)
    return X, (risk > np.quantile(risk, 1 - minority)).astype(int)


def make_continuous(row_count):
    return make_classification(row_count, 12, n_informative=8, weights=[0.9], random_state=0)


def compare_samplers(label, sampler, baseline, X, y, min_speedup, rounds=1):
    """Time both samplers, and `baseline` on two cores if it can use them. Compare their rows."""
    samplers = [sampler, baseline]
    if "n_jobs" in baseline.get_params():
        samplers.append(clone(baseline).set_params(n_jobs=2))
    results = {}

    def run_sampler(instance):
        results[instance] = instance.fit_resample(X, y)

    times = time_jobs(*(partial(run_sampler, instance) for instance in samplers), rounds=rounds)
    show_speedup(label, times[0], times[1], min_speedup)
    if len(times) > 2:
        show_speedup("  against n_jobs=2", times[0], times[2])
    if not isinstance(sampler, resampling.ENUS):
        actual, expected = (
            Counter(map(bytes, np.column_stack(results[instance]))) for instance in samplers[:2]
        )
        shared_count = (actual & expected).total()
        print(f"  rows: {actual.total():,} against {expected.total():,}, {shared_count:,} shared")


def compare_with_imblearn():
    seed = {"random_state": 0}
    for table_type, (X, y) in {
        "discrete": make_discrete(60_000),
        "continuous": make_continuous(60_000),
    }.items():
        X, size = scale(X), f"60,000 × 12 {table_type}"
        for module, name, parameters in [
            (under_sampling, "EditedNearestNeighbours", {}),
            (under_sampling, "TomekLinks", {}),
            (combine, "SMOTEENN", seed),
            (combine, "SMOTETomek", seed),
        ]:
            sampler, baseline = (
                getattr(source, name)(**parameters) for source in (resampling, module)
            )
            compare_samplers(f"{name}, {size}", sampler, baseline, X, y, min_speedup=3)
        enus, smote = resampling.ENUS(**seed), over_sampling.SMOTE(**seed)
        compare_samplers(f"ENUS against SMOTE, {size}", enus, smote, X, y, min_speedup=1, rounds=5)
    sampler = resampling.CondensedNearestNeighbour(**seed)
    baseline = under_sampling.CondensedNearestNeighbour(**seed)
    compare_samplers(
        "CondensedNearestNeighbour, 4,000 × 12",
        sampler,
        baseline,
        *make_continuous(4000),
        min_speedup=20,
    )


def time_large_tables():
    codes, y = make_discrete(180_000, minority=0.04)
    one_hot = np.hstack([np.eye(n)[column] for n, column in zip(LEVELS, codes.T, strict=True)])
    blocks = np.split(np.arange(sum(LEVELS)), np.cumsum(LEVELS)[:-1])
    for label, X, categorical in [("codes", scale(codes), ()), ("one-hot", one_hot, blocks)]:

        def run_resamplers(X=X, categorical=categorical):
            resampler = resampling.Resampling(X, y, seed=0, categorical=categorical)
            for name in SAKRI:
                resampler.resample(name)

        (elapsed,) = time_jobs(run_resamplers, rounds=1)
        print(f"Nine resamplers sharing 180,000 × {X.shape[1]} {label}: {elapsed:.3g} s")


def main():
    compare_with_imblearn()
    time_large_tables()


if __name__ == "__main__":
    main()
