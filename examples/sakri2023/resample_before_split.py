"""Show what oversampling before the split does to a score. `mcdm-bc` itself never does this.

    python examples/sakri2023/resample_before_split.py

Duplicates of a row fall on both sides of the split, so the model is tested on rows that it has
seen. All three tables are SYNTHETIC. The pipeline is the paper's best: random oversampling, then
XGBoost.
"""

import numpy as np
from imblearn.over_sampling import RandomOverSampler
from imblearn.pipeline import make_pipeline
from make_stand_in import TOTALS, generate_rows
from sklearn.model_selection import StratifiedKFold, cross_val_score
from xgboost import XGBClassifier

ROWS = 10_000


def main() -> None:
    factors, invasive, cancer, _ = np.hsplit(
        generate_rows(ROWS, seed=0), len(TOTALS) + np.arange(3)
    )
    tables = {
        "pure noise": np.random.default_rng(1).normal(size=factors.shape),
        "stand-in": factors,
        "stand-in with invasive": np.hstack([factors, invasive]),
    }
    y = cancer.ravel()
    sampler, model = RandomOverSampler(random_state=0), XGBClassifier(n_jobs=1)
    scoring = {"scoring": "roc_auc", "cv": StratifiedKFold(3, shuffle=True, random_state=0)}

    print(f"{'ROC AUC, synthetic data':<24}{'before the split':>18}{'inside the folds':>18}")
    for name, X in tables.items():
        scores_before = cross_val_score(model, *sampler.fit_resample(X, y), **scoring)
        scores_inside = cross_val_score(make_pipeline(sampler, model), X, y, **scoring)
        print(f"{name:<24}{scores_before.mean():>18.3f}{scores_inside.mean():>18.3f}")


if __name__ == "__main__":
    main()
