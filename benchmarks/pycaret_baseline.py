"""The PyCaret job that `against_pycaret.py` runs in PyCaret's environment."""

from pycaret.classification import compare_models, pull, setup
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import StratifiedKFold

MODELS = ["rbfsvm", "knn", "lr", "nb", "dt", "rf", "xgboost", "mlp"]

table = load_breast_cancer(as_frame=True).frame
table["target"] = 1 - table["target"]
# PyCaret holds rows out unless it gets a test set. With one, its folds cover all 569 rows.
setup(
    table,
    target="target",
    test_data=table.groupby("target").head(1),
    index=False,
    normalize=True,
    fix_imbalance=True,
    fold_strategy=StratifiedKFold(10, shuffle=True, random_state=0),
    session_id=0,
    html=False,
    verbose=False,
    system_log=False,
)
compare_models(include=MODELS, turbo=False, verbose=False, errors="raise")
assert len(pull()) == len(MODELS)
