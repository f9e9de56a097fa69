"""The default study on shuffled outcomes: the blend must be at chance, and must not win.

python -m benchmarks.random_labels [SEED]...
"""

import sys
import warnings

import numpy as np
from sklearn.datasets import load_breast_cancer

import mcdm_bc


def main(*seeds: str) -> None:
    warnings.simplefilter("ignore", mcdm_bc.NoticeWarning)
    X, y = load_breast_cancer(return_X_y=True, as_frame=True)
    for seed in map(int, seeds or range(5)):
        run = mcdm_bc.evaluate(X, np.random.default_rng(seed).permutation(y), positive=0)
        auc = run.matrix.loc["blend", "roc_auc"]
        try:
            verdict = f"the winner is {mcdm_bc.rank(run).winners[0]}"
        except mcdm_bc.NothingToRank:
            verdict = "there is no winner"
        print(
            f"seed {seed}: blend has ROC AUC {auc:.3f}, and is "
            f"{'excluded' if 'blend' in run.chance_level else 'NOT excluded'}, of "
            f"{len(run.chance_level)} at chance; {verdict}"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
