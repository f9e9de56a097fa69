"""Generate the H2O and PyCaret tables in predictions/, on synthetic data.

Each library's ROC AUC is saved in predictions/python_aucs.csv. Run `python make_predictions.py`
here, in an environment that has both libraries.
"""

import h2o
import numpy as np
import pandas as pd
from h2o.estimators import H2OGeneralizedLinearEstimator
from pycaret.classification import ClassificationExperiment


def make_samples():
    rng = np.random.default_rng(0)
    samples = pd.DataFrame(rng.normal(size=(120, 2)).round(2), columns=["a", "b"])
    is_positive = 2 * samples["a"] + rng.logistic(size=120) > 0.5
    return samples.assign(outcome=np.where(is_positive, "yes", "no"))


def iter_h2o_predictions(samples):
    h2o.init(nthreads=1, max_mem_size="1G", bind_to_localhost=True, port=55871)
    try:
        for name, labels in ("h2o", ["no", "yes"]), ("h2o_integer_labels", [0, 1]):
            frame = h2o.H2OFrame(samples.replace(["no", "yes"], labels))
            frame["outcome"] = frame["outcome"].asfactor()
            train, test = frame[:60, :], frame[60:, :]
            model = H2OGeneralizedLinearEstimator(family="binomial")
            model.train(y="outcome", training_frame=train)
            predictions = model.predict(test).cbind(test["outcome"]).as_data_frame()
            yield name, predictions, predictions.columns[2], model.model_performance(test).auc()
    finally:
        h2o.cluster().shutdown()


def iter_pycaret_predictions(samples):
    experiment = ClassificationExperiment()
    experiment.setup(samples, target="outcome", train_size=0.5, session_id=0, n_jobs=1, html=False)
    model = experiment.create_model("lr", cross_validation=False)
    for name, candidate, options in (
        ("pycaret", "prediction_score", {}),
        ("pycaret_threshold", "prediction_score", {"probability_threshold": 0.3}),
        ("pycaret_raw_score", "prediction_score_yes", {"raw_score": True}),
    ):
        predictions = experiment.predict_model(model, **options)
        yield name, predictions, candidate, experiment.pull()["AUC"].item()


if __name__ == "__main__":
    aucs = []
    for iter_predictions in iter_h2o_predictions, iter_pycaret_predictions:
        for name, predictions, candidate, auc in iter_predictions(make_samples()):
            predictions.to_csv(f"predictions/{name}.csv", index=False)
            aucs.append({"file": name, "candidate": candidate, "roc_auc": auc})
    pd.DataFrame(aucs).to_csv("predictions/python_aucs.csv", index=False)
