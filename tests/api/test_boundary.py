import numpy as np
import pandas as pd
import pytest

import mcdm_bc
from mcdm_bc.diagnostics import Option
from tests import datasets
from tests.assertions import warns_diagnostic


def test_notices_are_warnings_from_the_callers_line():
    X, y = datasets.make_numeric()
    with warns_diagnostic("dropped-column", "'same'") as records:
        datasets.evaluate(X.assign(same=1), y)
    assert (records[0].category, records[0].filename) == (
        mcdm_bc.NoticeWarning,
        datasets.__file__,
    )
    with warns_diagnostic("unused-columns", "cost", Option("weights")):
        ranking = mcdm_bc.rank(pd.DataFrame({"recall": [0.9, 0.8], "cost": [1, 2]}))
    assert "--" not in ranking.notices[0]


@pytest.mark.parametrize("labels", [["0", "1"], [0, 1], [False, True], ["False", "True"]], ids=repr)
def test_class_labels_keep_their_type_after_save_and_load(labels, tmp_path):
    X, codes = datasets.make_numeric()
    y = np.array(labels)[np.asarray(codes)]
    mcdm_bc.fit(datasets.evaluate(X, y), "lr", X, y).save(tmp_path / "model.skops")
    model = mcdm_bc.load_model(tmp_path / "model.skops")
    assert repr(model.classes_.tolist()) == repr(labels)
    assert model.score(X, y) > 0.7


@pytest.mark.slow
def test_model_size_does_not_depend_on_the_process():
    X, y = datasets.make_mixed()
    models = ["lr", "svm", "knn", "nb", "dt", "xgb", "voting"]
    in_process_run, subprocess_run = (
        datasets.evaluate(X, y, models=models, timeout=timeout) for timeout in (None, 600)
    )
    assert in_process_run.matrix["model_size"].equals(subprocess_run.matrix["model_size"])
