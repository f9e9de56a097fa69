"""The catalogue of known criteria, and their identification from other tools' column headers."""

import re
import unicodedata
from collections import ChainMap
from collections.abc import Mapping
from functools import lru_cache

from mcdm_bc.metrics import METRICS, CriterionInfo

# fmt: off
_NON_METRIC_CRITERIA = (
    CriterionInfo("error_rate", "error", "min", "fraction", 0.02,
        "Proportion of misclassified samples",
        ("classification error", "misclassification", "misclassification rate",
         "misclassification error", "zero one loss", "mmce")),
    CriterionInfo("r2", "R²", "max", "fraction of variance", 0.02,
        "Proportion of a numeric outcome's variance that is explained",
        ("r squared", "rsq", "coefficient of determination"), signed=True),
    CriterionInfo("rmse", "RMSE", "min", "the outcome's", 1.05,
        "Root mean squared error of a numeric outcome",
        ("root mean squared error", "root mean square error"), scale="log"),
    CriterionInfo("mae", "MAE", "min", "the outcome's", 1.05,
        "Mean absolute error of a numeric outcome",
        ("mean absolute error",), scale="log"),
    CriterionInfo("samples_needed", "samples", "min", "rows", 2,
        "Training rows that give 90% of the best candidate's gain over chance",
        ("training samples needed", "number of training samples needed"), scale="log"),
    CriterionInfo("scaling_impact", "scaling", "min", "ROC AUC", 0.05,
        "Loss when features are not scaled",
        ("impact of feature scaling",), signed=True),
    CriterionInfo("tuning_impact", "tuning", "min", "ROC AUC", 0.05,
        "Loss when the model is not tuned",
        ("impact of hyperparameter tuning",), signed=True),
    CriterionInfo("noise_tolerance", "noise", "max", "fraction", 0.05,
        "Fraction of the gain over chance that remains with noise features",
        ("tolerance to irrelevant attributes",)),
    CriterionInfo("fit_time", "fit", "min", "s per fit", 2,
        "Time to train, resampling included",
        ("tt", "time taken", "train time", "training time"), scale="log"),
    CriterionInfo("predict_time", "predict", "min", "s per 1,000 rows", 2,
        "Time to predict new samples",
        ("score time", "prediction time", "inference time", "test time", "testing time"),
        scale="log"),
    CriterionInfo("latency", "latency", "min", "s per row", 2,
        "Time to predict one sample",
        scale="log"),
    CriterionInfo("n_features", "features", "min", "columns", 2,
        "Columns that the model needs",
        ("number of features", "num features", "features used"), scale="log"),
    CriterionInfo("model_size", "size", "min", "bytes", 2,
        "Size of the model's file",
        scale="log"),
)
# fmt: on

_NON_METRICS_BY_NAME = {criterion.name: criterion for criterion in _NON_METRIC_CRITERIA}
# A live view, so that it includes metrics that are registered later.
KNOWN_CRITERIA: Mapping[str, CriterionInfo] = ChainMap(_NON_METRICS_BY_NAME, METRICS)  # type: ignore[arg-type]

# The (factor, symbol) of each unit of a run's measurements, in descending order of factor.
UNIT_SCALES = {
    "model_size": ((1e9, "GB"), (1e6, "MB"), (1e3, "kB"), (1, "B")),
    **dict.fromkeys(("fit_time", "predict_time", "latency"), ((1, "s"), (1e-3, "ms"))),
}
RESOURCE_CRITERIA = frozenset({"fit_time", "predict_time", "latency", "model_size", "n_features"})

# Tokens that tools add to a name. "train" is excluded: a training score measures overfitting.
_NAME_PREFIX = re.compile("metrics?|mean|avg|test|val|valid|validation|eval|cv|macro|neg")
_SINGLE_CLASS_METRICS = ("recall", "specificity", "precision", "npv")
NO_STAGE = -1
_STAGE_TOKENS = ({"test"}, {"cv"}, {"val", "valid", "validation", "eval"})
# An annotation after a name, such as "(95% CI)" or "± SD".
_UNCERTAINTY_ANNOTATION = re.compile(
    r"[(\[][^()\[\]]*(\b(ci|confidence|sd|std|se|sem|iqr|range)\b|±|\+/-).*|±.*"
)
_NAME_SUFFIX = re.compile(
    "score|mean|avg|test|val|valid|validation|cv|macro|micro|weighted|binary|ovr|ovo"
    "|pct|percent|m?s|secs?|seconds|bytes|[km]b"
)


def normalize_name(name: object) -> str:
    """Return `name` without case, accents, spaces or punctuation ("F1-Score" gives "f1score")."""
    return _normalize_text(str(name))


@lru_cache(maxsize=8192)
def _normalize_text(name: str) -> str:
    folded_name = unicodedata.normalize("NFKD", name).casefold()
    return "".join(char for char in folded_name if char.isalnum() or char == "+") or folded_name


@lru_cache(maxsize=1)
def _build_alias_index(metric_names: tuple[str, ...]) -> dict[str, str]:
    """Map each normalized alias to its criterion's name.

    `metric_names` is used only as the cache key.
    """
    return {
        normalize_name(alias): criterion_name
        for criterion_name, criterion_info in KNOWN_CRITERIA.items()
        for alias in (criterion_name, *criterion_info.spellings)
    }


def identify_criterion(name: str) -> CriterionInfo | None:
    """Return the known criterion that the column header `name` denotes, or None."""
    criterion_name = _resolve_criterion_name(name, tuple(METRICS)) or ""
    return _NON_METRICS_BY_NAME.get(criterion_name) or METRICS.get(
        criterion_name
    )  # `ChainMap.get` is much slower


@lru_cache(maxsize=8192)
def _resolve_criterion_name(header: str, metric_names: tuple[str, ...]) -> str | None:
    """Return the name of the known criterion that `header` denotes without affixes, or None.

    `metric_names` is part of the cache key, so that a change to the metric registry invalidates the
    cached result.
    """
    tokens = _tokenize_name(header)
    for start_index in range(len(tokens)):
        for end_index in range(len(tokens), start_index, -1):
            alias_key = normalize_name("".join(tokens[start_index:end_index]))
            if criterion_name := _build_alias_index(metric_names).get(alias_key):
                if criterion_name in _SINGLE_CLASS_METRICS and is_class_average(header):
                    return None
                is_maximized = KNOWN_CRITERIA[criterion_name].direction == "max"
                return None if "neg" in tokens[:start_index] and is_maximized else criterion_name
            if not _NAME_SUFFIX.fullmatch(tokens[end_index - 1]):
                break
        if not _NAME_PREFIX.fullmatch(tokens[start_index]):
            break
    return None


def find_mentioned_criterion(name: str) -> CriterionInfo | None:
    """Return a known criterion whose name occurs anywhere in the header `name`, or None."""
    tokens = _tokenize_name(name)
    ngrams = (
        " ".join(tokens[start : start + ngram_length])
        for ngram_length in (3, 2, 1)
        for start in range(len(tokens) - ngram_length + 1)
    )
    return next(filter(None, map(identify_criterion, (name, *ngrams))), None)


def is_class_average(name: str) -> bool:
    """Return True if `name` denotes a weighted or micro average, whose recall equals accuracy."""
    return not {"weighted", "micro"}.isdisjoint(_tokenize_name(name))


@lru_cache(maxsize=8192)
def get_stage_priority(name: str) -> int:
    """Return the priority of the evaluation stage in the header `name`, or `NO_STAGE`.

    Lower values take precedence: test (0), cross-validation (1), validation (2).
    """
    tokens = _tokenize_name(name)
    priorities = (
        priority
        for priority, stage_tokens in enumerate(_STAGE_TOKENS)
        if not stage_tokens.isdisjoint(tokens)
    )
    return next(priorities, NO_STAGE)


def is_negated(name: object) -> bool:
    """Return True if `name` denotes a negated loss, such as scikit-learn's `neg_log_loss`."""
    return "neg" in _tokenize_name(str(name)) and identify_criterion(str(name)) is not None


@lru_cache(maxsize=8192)
def _tokenize_name(header: str) -> tuple[str, ...]:
    folded_header = unicodedata.normalize("NFKC", header).replace("İ", "I").casefold()
    tokens = re.findall(r"[^\W_]+", _UNCERTAINTY_ANNOTATION.sub("", folded_header))
    return tuple(tokens) if len(tokens) <= 12 else ()
