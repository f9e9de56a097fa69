import numpy as np
import pandas as pd
import pytest

import mcdm_bc


@pytest.fixture(scope="session")
def cases():
    """240 simulated patients, with five missing values and one categorical feature."""
    rng = np.random.default_rng(0)
    is_positive = rng.random(240) < 0.3
    table = pd.DataFrame(
        rng.normal(size=(240, 3)) + 1.1 * is_positive[:, None], columns=list("abc")
    )
    table.loc[:4, "a"] = np.nan
    table["site"] = rng.choice(["left", "right", "both"], 240)
    return table.assign(diagnosis=np.where(is_positive, "malignant", "benign"))


@pytest.fixture(scope="session")
def run(cases, tmp_path_factory):
    """A saved run with every optional measurement."""
    directory = tmp_path_factory.mktemp("private folder")
    cases.to_csv(directory / "cases.csv", index=False)
    return mcdm_bc.evaluate(
        directory / "cases.csv",
        models={"lr": {"grid": {}}, "<script>": {"model": "nb"}},
        resamplers=["none", "smote"],
        folds=3,
        recall=0.9,
        importance=True,
        sweep=[0.2, 0.3],
        jobs=1,
        out=directory / "run",
    )


@pytest.fixture(scope="session")
def default_rule_run(cases, tmp_path_factory):
    """A saved run with the default threshold rule."""
    return mcdm_bc.evaluate(
        cases,
        "diagnosis",
        models={name: {"grid": {}} for name in ("nb", "lr", "knn")},
        resamplers=["none"],
        folds=3,
        probes=False,
        jobs=1,
        out=tmp_path_factory.mktemp("plain"),
    )


@pytest.fixture
def matrix():
    rows = {
        "svm": (0.97, 0.90, 0.96),
        "knn": (0.91, 0.97, 0.95),
        "tree": (0.90, 0.89, 0.91),
        "twin": (0.90, 0.89, 0.91),
    }
    frame = pd.DataFrame.from_dict(rows, "index", columns=["recall", "specificity", "roc_auc"])
    return frame.rename_axis("model")
