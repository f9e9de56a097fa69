"""AutoGluon's best preset, for a minute on one core: python autogluon_baseline.py TRAIN.csv DIR"""

import sys

import pandas as pd
from autogluon.tabular import TabularPredictor

TabularPredictor("label", eval_metric="log_loss", path=sys.argv[2], verbosity=0).fit(
    pd.read_csv(sys.argv[1]),
    presets="best_quality",
    time_limit=60,
    dynamic_stacking=False,
    num_stack_levels=0,
    num_cpus=1,
    ag_args_ensemble={"fold_fitting_strategy": "sequential_local"},
)
