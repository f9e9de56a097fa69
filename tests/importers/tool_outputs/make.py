"""Generate the tables in this directory with the real libraries, on scikit-learn's bundled data.

Run `python make.py TOOL` here, in an environment that has the tool.
"""

import sys
import tempfile

import pandas as pd
from sklearn.datasets import load_breast_cancer, load_diabetes
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, recall_score, roc_auc_score
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.naive_bayes import GaussianNB
from sklearn.tree import DecisionTreeClassifier

X, y = load_breast_cancer(return_X_y=True, as_frame=True)
X, y = X.iloc[:, :4].set_axis(list("abcd"), axis=1), 1 - y
X = (X - X.mean()) / X.std()
X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0, stratify=y)
MODELS = {"lr": LogisticRegression, "tree": DecisionTreeClassifier, "dummy": DummyClassifier}
TEMPORARY_DIRECTORY = tempfile.mkdtemp()


def export_autogluon():
    from autogluon.tabular import TabularPredictor

    predictor = TabularPredictor("y", eval_metric="log_loss", path=TEMPORARY_DIRECTORY, verbosity=0)
    models = {"LR": {}, "KNN": {}, "DUMMY": {}, "RF": {"n_estimators": 20}}
    predictor.fit(X_train.assign(y=y_train), hyperparameters=models, num_cpus=1)
    predictor.leaderboard().to_csv("autogluon.csv")
    extra_metrics = ["roc_auc", "recall_weighted", "log_loss"]
    test_leaderboard = predictor.leaderboard(X_test.assign(y=y_test), extra_metrics=extra_metrics)
    test_leaderboard.to_csv("autogluon_test.csv", index=False)


def export_mljar():
    from supervised import AutoML

    diabetes = load_diabetes(return_X_y=True)
    for metric, data in ("auc", (X, y)), ("logloss", (X, y)), ("r2", diabetes):
        directory = f"{TEMPORARY_DIRECTORY}/{metric}"
        algorithms = ["Baseline", "Linear", "Decision Tree"]
        automl = AutoML(directory, algorithms=algorithms, eval_metric=metric, explain_level=0)
        automl.fit(*data).get_leaderboard().to_csv(f"mljar_{metric}_frame.csv", index=False)
        pd.read_csv(f"{directory}/leaderboard.csv").to_csv(f"mljar_{metric}.csv", index=False)


def export_h2o():
    import h2o
    from h2o.automl import H2OAutoML, get_leaderboard

    h2o.init(nthreads=1, max_mem_size="1G", bind_to_localhost=True, port=55871)
    frame = h2o.H2OFrame(X.assign(y=y.map({0: "no", 1: "yes"})))
    automl = H2OAutoML(max_models=3, nfolds=3, seed=0, include_algos=["GLM", "DRF"])
    automl.train(y="y", training_frame=frame)
    get_leaderboard(automl, extra_columns="ALL").as_data_frame().to_csv("h2o.csv", index=False)
    h2o.cluster().shutdown()


def export_optuna():
    import optuna

    def predict_probabilities(trial):
        if trial.number == 2:
            raise ValueError
        model = LogisticRegression(C=trial.suggest_float("C", 1e-4, 10, log=True))
        return model.fit(X_train, y_train).predict_proba(X_test)[:, 1]

    def compute_loss(trial):
        y_proba = predict_probabilities(trial)
        trial.set_user_attr("recall", recall_score(y_test, y_proba > 0.5))
        if trial.number == 4:
            trial.report(0.0, step=0)
            raise optuna.TrialPruned
        return log_loss(y_test, y_proba)

    def compute_auc_and_loss(trial):
        y_proba = predict_probabilities(trial)
        return roc_auc_score(y_test, y_proba), log_loss(y_test, y_proba)

    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    study.optimize(compute_loss, n_trials=6, catch=ValueError)
    study.trials_dataframe().to_csv("optuna.csv")
    study = optuna.create_study(directions=["maximize", "minimize"], sampler=study.sampler)
    study.set_metric_names(["auc", "log_loss"])
    study.optimize(compute_auc_and_loss, n_trials=5, catch=ValueError)
    study.trials_dataframe().to_csv("optuna_named.csv", index=False)


def export_mlflow():
    import mlflow

    def save_runs(name):
        runs = mlflow.search_runs()
        runs.assign(artifact_uri="", **{"tags.mlflow.user": "user"}).filter(
            regex=r"^(?!tags\.mlflow\.(source|autologging|log-model))"
        ).to_csv(f"{name}.csv")

    mlflow.set_tracking_uri(f"sqlite:///{TEMPORARY_DIRECTORY}/runs.db")
    mlflow.set_experiment(experiment_id=mlflow.create_experiment("seeds", TEMPORARY_DIRECTORY))
    for name, model in MODELS.items():
        for seed in range(3):
            X_fit, X_holdout, y_fit, y_holdout = train_test_split(X, y, random_state=seed)
            with mlflow.start_run():
                mlflow.log_params({"model": name, "seed": seed})
                y_proba = model().fit(X_fit, y_fit).predict_proba(X_holdout)[:, 1]
                mlflow.log_metric("test_auc", roc_auc_score(y_holdout, y_proba))
    save_runs("mlflow_seeds")

    mlflow.sklearn.autolog(log_models=False, log_datasets=False)
    mlflow.set_experiment(experiment_id=mlflow.create_experiment("autolog", TEMPORARY_DIRECTORY))
    for name, model in (MODELS | {"nb": GaussianNB}).items():
        with mlflow.start_run(run_name=name):
            estimator = model().fit(X_train, y_train)
            estimator.score(X_train, y_train)
            estimator.score(X_test, y_test)
            import sklearn.metrics

            sklearn.metrics.recall_score(y_test, estimator.predict(X_test))
    save_runs("mlflow_autolog")

    mlflow.set_experiment(experiment_id=mlflow.create_experiment("search", TEMPORARY_DIRECTORY))
    grid = {"C": [1e-4, 1e-2, 1]}
    GridSearchCV(LogisticRegression(), grid, scoring="neg_log_loss", cv=3).fit(X_train, y_train)
    save_runs("mlflow_search")


def export_lazypredict():
    from lazypredict.Supervised import LazyClassifier

    models = [*MODELS.values(), GaussianNB]
    for name, cv in ("lazypredict", None), ("lazypredict_cv", 3):
        classifier = LazyClassifier(classifiers=models, cv=cv)
        classifier.fit(X_train, X_test, y_train, y_test)[0].to_csv(f"{name}.csv")


if __name__ == "__main__":
    globals()[f"export_{sys.argv[1]}"]()
