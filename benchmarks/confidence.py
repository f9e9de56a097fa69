"""Simulations of interval coverage and of the confidence set, from the data to the final model.

`python -m benchmarks.confidence coverage 200`, `trees 24`, `sets 200`, `subgroups 200` or
`seeds 5`. The number is the count of data sets for each setting, or of seeds.
"""

import sys
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy import stats

import mcdm_bc
from benchmarks.timing import PUBLIC_DATA
from mcdm_bc.decision.analysis import rank_acceptability
from mcdm_bc.decision.analysis.acceptability import compute_sampled_flows
from mcdm_bc.explanation.subgroups import SubgroupAnalysis
from mcdm_bc.runs import HeldOutSamples, Predictions, measure
from mcdm_bc.statistics.bootstrap import bootstrap_metrics

RULES = ("best mcc", "recall>=0.95", "specificity>=0.95", "risk>=0.2", "own")
MODELS = ("lr", "nb", "knn")
# The metrics of the criteria file `general`.
CRITERIA = dict.fromkeys(["accuracy", "recall", "precision", "f1", "roc_auc", "log_loss"], "VH")
PAIRED_SEEDS = range(0, 60, 2)
TEST_SAMPLE_COUNT = 20_000
# The positive class's feature means. Each half of the features has an optimal AUC of 0.85.
SHIFT = np.tile([1.1, 0.8, 0.5, 0.2, 0], 2)
SEPARATIONS = (1.5, 1.45, 1.4, 1.35, 1.3, 1.2, 1.1, 1.0)  # of fixed scores; AUC 0.86 to 0.76
SETTINGS = {  # independent cases, prevalence, rows for each
    "100": (100, 0.35, 1),
    "300": (300, 0.35, 1),
    "1000": (1_000, 0.35, 1),
    "rare": (500, 0.06, 1),
    "visits": (100, 0.35, 3),
}
SMALL_TABLES = {
    "dataR2.csv": {"y": "Classification", "positive": 2},
    "wpbc.data": {"y": 2, "positive": "R", "drop": [3]},
    "breast-cancer.arff": {},
}


def simulate_dataset(rng, n, prevalence, rows_per_patient=1, shift=SHIFT):
    """Return normal features, labels and patient indices. The intraclass correlation is 0.9."""
    patient = np.arange(n).repeat(rows_per_patient)
    y = (rng.random(n) < prevalence).astype(int)[patient]
    patient_effects = rng.normal(size=(n, len(shift)))[patient]
    row_effects = rng.normal(size=(len(y), len(shift)))
    X = np.sqrt(0.9) * patient_effects + np.sqrt(0.1) * row_effects + np.outer(y, shift)
    return pd.DataFrame(X).add_prefix("x"), y, patient


def evaluate(X, y, seed, **study):
    warnings.simplefilter("ignore", mcdm_bc.NoticeWarning)
    return mcdm_bc.evaluate(
        X, y, positive=1, resamplers=["none"], probes=False, seed=seed, jobs=1, **study
    )


def simulate_study(seed, setting, models):
    """Return a run, and its final models' scores on new samples, by threshold rule and candidate.

    `seed` selects one of `models`, which is evaluated on the first half of the features. With one
    of `PAIRED_SEEDS`, it is also evaluated on the second half, which gives two equal candidates.
    """
    n, prevalence, rows_per_patient = SETTINGS[setting]
    rng = np.random.default_rng([seed, n, rows_per_patient])
    X, y, patient = simulate_dataset(rng, n, prevalence, rows_per_patient)
    X_test, y_test, _ = simulate_dataset(rng, TEST_SAMPLE_COUNT, prevalence)
    groups = patient if rows_per_patient > 1 else "none"
    variants = {"first": {"drop": list(X)[5:]}}
    if seed in PAIRED_SEEDS:
        variants["second"] = {"drop": list(X)[:5]}
    run = evaluate(
        X, y, seed, groups=groups, models=[models[seed % len(models)]], variants=variants
    )
    samples, true_scores = HeldOutSamples.from_single_split(("0", "1"), y_test), {}
    for name in run.measurements:
        for rule in RULES:
            try:
                model = mcdm_bc.fit(
                    run, name, X, y, groups=groups, cutoff=rule, include_training_rows=True
                )
            except mcdm_bc.InputError as error:
                if error.diagnostic.code == "degenerate-cutoff":
                    continue
                raise
            predictions = model.predictor.predict(X_test.to_numpy())
            true_scores[rule, name] = measure(samples, predictions, run.risk_thresholds)
    return run, pd.DataFrame(true_scores).T


def check_intervals(run, true_scores):
    """Return whether each interval contains its true score, by rule, candidate and metric.

    A metric that needs no threshold is counted once, under the rule "none".
    """
    rows = []
    for rule in true_scores.index.unique(level=0):
        intervals = run.apply_ranking_config(replace(run.ranking_config, cutoff=rule)).intervals
        for (name, metric), low, high in intervals[["low", "high"]].itertuples():
            needs_labels = mcdm_bc.METRICS[metric].needs == "classes"
            true_score = true_scores[metric].get((rule, name), np.nan)
            if (needs_labels or rule == "own") and not np.isnan(true_score + low):
                model_name, is_covered = name.partition("@")[0], low <= true_score <= high
                rows.append((rule if needs_labels else "none", model_name, metric, is_covered))
    return pd.DataFrame(rows, columns=["rule", "model", "metric", "is_covered"])


def compute_delong_width(y_true, y_score):
    """Return the width of DeLong's 95% interval for the ROC AUC of `y_score`."""
    concordance = (1 + np.sign(y_score[y_true == 1, None] - y_score[y_true == 0])) / 2
    placements = concordance.mean(axis=1), concordance.mean(axis=0)
    return 2 * 1.96 * np.sqrt(sum(values.var(ddof=1) / len(values) for values in placements))


def compare_widths(run):
    """Return the interval widths of the first candidate, and DeLong's and Wilson's for one repeat.

    DeLong's and Wilson's intervals treat the rows as independent, and the model as fixed.
    """
    candidate, samples = run.candidates[0], run.cases
    is_first_repeat = samples.repeat_by_split[samples.split_index] == 0
    y_true, intervals = samples.y_true[is_first_repeat], run.intervals.loc[candidate.name]
    y_proba = candidate.predictions.probability[is_first_repeat]
    widths = {
        "roc_auc": intervals.loc["roc_auc", "high"] - intervals.loc["roc_auc", "low"],
        "roc_auc, DeLong": compute_delong_width(y_true, y_proba),
    }
    for metric, n in ("accuracy", len(y_true)), ("recall", int(y_true.sum())):
        estimate, low, high = intervals.loc[metric]
        wilson = stats.binomtest(round(estimate * n), n).proportion_ci(method="wilson")
        widths |= {metric: high - low, f"{metric}, Wilson": wilson.high - wilson.low}
    return widths


def check_equal_pair(run, true_scores):
    """Return whether one of two equal candidates is alone in the confidence set.

    Also return whether the set contains the candidate with the better final model.
    """
    if len(run.matrix) - len(run.excluded) < 2:
        return {}
    ranking = mcdm_bc.rank(run, CRITERIA)
    members = rank_acceptability(ranking, run.bootstrap, draws=1).confidence_set.members
    true_values = true_scores.loc["best mcc"]
    true_flows = ranking.weights @ compute_sampled_flows(ranking.criteria, true_values, {})[0]
    return {
        "one of two is alone": len(members) == 1,
        "better final model is in the set": true_values.index[true_flows.argmax()] in members,
    }


def check_study(run, true_scores):
    summary = compare_widths(run) | check_equal_pair(run, true_scores)
    return check_intervals(run, true_scores), summary


def show_study_results(results_by_setting):
    """Print the tables for `results_by_setting`, which holds lists of `check_study` results."""
    coverage = pd.concat(
        pd.concat([result[0] for result in results]).assign(setting=setting)
        for setting, results in results_by_setting.items()
    )
    for keys in ["metric"], ["rule"], ["model"], ["rule", "metric"]:
        table = coverage.pivot_table("is_covered", keys, "setting", sort=False, margins=True)
        table = table if len(keys) == 1 else table.nsmallest(5, "All")
        print(f"\nCoverage of 95% intervals\n{table.to_string(float_format='{:.1%}'.format)}")
    summaries = {
        setting: pd.DataFrame([result[1] for result in results]).astype(float).mean()
        for setting, results in results_by_setting.items()
    }
    print(f"\nMean widths under best mcc, and equal pairs\n{pd.DataFrame(summaries).round(3)}")


def map_seeds(trial, trial_count, *arguments):
    return Parallel(n_jobs=-1)(delayed(trial)(seed, *arguments) for seed in range(trial_count))


def measure_coverage(trial_count, models=MODELS):
    def run_trial(seed, setting):
        return check_study(*simulate_study(seed, setting, models))

    show_study_results({name: map_seeds(run_trial, trial_count, name) for name in SETTINGS})


def find_confidence_set(seed, setting, separations):
    """Return the indices in the confidence set of fixed scores with the class `separations`.

    The scores' errors have a correlation of 0.5.
    """
    rng, separations = np.random.default_rng([seed, len(separations)]), np.array(separations)
    errors, y, patient = simulate_dataset(rng, *SETTINGS[setting], np.zeros(len(separations) + 1))
    errors = errors.to_numpy().T
    scores = (errors[0] + errors[1:]) / np.sqrt(2) + np.outer(separations, y - 0.5)
    log_odds = separations[:, None] * scores + stats.logistic.ppf(SETTINGS[setting][1])
    candidates = {
        str(index): Predictions(1 * (score > 0), score, stats.logistic.cdf(log_odds[index]))
        for index, score in enumerate(scores)
    }
    samples = replace(HeldOutSamples.from_single_split(("0", "1"), y), group=patient)
    metrics = [mcdm_bc.METRICS[name] for name in CRITERIA]
    bootstrap = bootstrap_metrics(samples, candidates, metrics, (), seed, {})
    matrix = pd.DataFrame(bootstrap.estimate, list(candidates), list(CRITERIA))
    acceptability = rank_acceptability(mcdm_bc.rank(matrix, CRITERIA), bootstrap, draws=1)
    return list(map(int, acceptability.confidence_set.members))


def measure_confidence_sets(trial_count):
    for setting in SETTINGS:
        sets = map_seeds(find_confidence_set, trial_count, setting, SEPARATIONS)
        pairs = map_seeds(find_confidence_set, trial_count, setting, SEPARATIONS[:1] * 2)
        print(
            f"{setting}: the best of {len(SEPARATIONS)} is in the set in "
            f"{np.mean([0 in members for members in sets]):.1%}, mean size "
            f"{np.mean(list(map(len, sets))):.1f}; one of two equals is alone in "
            f"{np.mean([len(members) == 1 for members in pairs]):.1%}",
            flush=True,
        )


def has_significant_disparity(seed):
    """Return True if random subgroups of 50%, 35% and 15% differ significantly."""
    rng = np.random.default_rng(seed)
    X, y, _ = simulate_dataset(rng, 1_000, 0.2, shift=np.array([1.0, 0.8, 0.6, 0.4, 0.2, 0, 0, 0]))
    X["group"] = rng.choice(list("abc"), len(y), p=[0.5, 0.35, 0.15])
    run = evaluate(X, y, seed, models=["lr"], by="group", drop="group")
    return (
        mcdm_bc.explain(run)
        .get_analysis(SubgroupAnalysis)
        .compute_heterogeneity_p_values("group")
        .min()
        < 0.05
    )


def measure_false_disparities(trial_count):
    rate = np.mean(map_seeds(has_significant_disparity, trial_count))
    print(f"Equal subgroups are called unequal in {rate:.1%} of {trial_count} data sets")


def measure_seed_sensitivity(trial_count):
    warnings.simplefilter("ignore", mcdm_bc.NoticeWarning)
    for table, roles in SMALL_TABLES.items():
        runs = [mcdm_bc.evaluate(PUBLIC_DATA / table, seed=n, **roles) for n in range(trial_count)]
        for name in "general", "screening", "confirmation", "clinical":
            acceptability = pd.DataFrame(
                [mcdm_bc.explain(run, name).first_place for run in runs]
            ).fillna(0)
            ranges = acceptability.max() - acceptability.min()
            print(f"{table}, {name}: {ranges.idxmax()} moves {ranges.max():.0%}", flush=True)


SIMULATIONS = {
    "coverage": measure_coverage,
    "trees": lambda trial_count: measure_coverage(trial_count, ["dt"]),
    "sets": measure_confidence_sets,
    "subgroups": measure_false_disparities,
    "seeds": measure_seed_sensitivity,
}

if __name__ == "__main__":
    SIMULATIONS[sys.argv[1]](int(sys.argv[2]))
