"""Tests of the abbreviation of long names that differ in a single word."""

import itertools
import random

import pandas as pd
import pytest
from rich.cells import cell_len

import mcdm_bc
from mcdm_bc import charts
from mcdm_bc.presentation.formatting import abbreviate_names

MODEL_NAMES = [
    f"Fine-tuned {architecture} with {augmentation} augmentation, ImageNet weights"
    for architecture, augmentation in itertools.product(
        ["ResNet-50", "ResNet-101", "EfficientNet-B0", "EfficientNet-B4"],
        ["flip", "mixup", "cutmix"],
    )
]


@pytest.fixture
def long_name_matrix():
    rng = random.Random(0)
    columns = ["accuracy", "recall", "specificity", "roc_auc"]
    rows = [[round(rng.uniform(0.8, 0.99), 3) for _ in columns] for _ in MODEL_NAMES]
    return pd.DataFrame(rows, pd.Index(MODEL_NAMES, name="model"), columns)


@pytest.mark.parametrize("max_length", [26, 42])
def test_abbreviation_keeps_distinguishing_words(max_length):
    for name, abbreviation in zip(
        MODEL_NAMES, abbreviate_names(MODEL_NAMES, max_length), strict=True
    ):
        _, architecture, _, augmentation, *_ = name.split()
        assert architecture in abbreviation
        assert augmentation in abbreviation
        assert len(abbreviation) <= max_length


def test_abbreviation_is_distinct_from_context_names():
    assert "mixup" in abbreviate_names([MODEL_NAMES[1]], 24, context_names=MODEL_NAMES)[0]


@pytest.mark.parametrize("seed", range(30))
def test_abbreviations_are_unique_and_short_names_are_unchanged(seed):
    rng = random.Random(seed)
    fragments = ["a", "b_", "x" * 30, " ", "+smote", "(", "…", "\n", "深"]
    names = list({"".join(rng.choices(fragments, k=rng.randint(1, 9))) for _ in range(20)})
    abbreviations = abbreviate_names([*names, "lr"], max_length := rng.randint(8, 30))
    assert len(set(abbreviations)) == len(abbreviations)
    assert max(map(len, abbreviations)) <= max_length + len(" #20")
    assert abbreviations[-1] == "lr"


@pytest.mark.parametrize("chart", ["rainbow", "acceptability", "network", "fuzzy_flows"])
def test_chart_row_labels_are_distinct(long_name_matrix, chart):
    tick_labels = getattr(charts, chart)(long_name_matrix).axes[0].get_yticklabels()
    for name, tick_label in zip(
        mcdm_bc.rank(long_name_matrix).alternatives, tick_labels, strict=True
    ):
        _, architecture, _, augmentation, *_ = name.split()
        assert architecture in tick_label.get_text().replace("-\n", "-")
        assert augmentation in tick_label.get_text()


@pytest.mark.slow
def test_confusion_matrix_labels_are_distinct(cases):
    grades = pd.qcut(cases["b"] + cases["a"].fillna(0), 3, labels=False)
    table = cases[["b", "c"]].assign(grade=[f"Grade {k + 1} tumour" for k in grades])
    models = {name.replace(",", ""): {"model": "nb", "grid": {}} for name in MODEL_NAMES[:3]}
    settings = {"resamplers": ["none"], "folds": 2, "probes": False, "jobs": 1}
    panels = charts.confusion(mcdm_bc.evaluate(table, "grade", models=models, **settings)).axes
    classes = [" ".join(tick.get_text().split()) for tick in panels[0].get_xticklabels()]
    assert classes == ["Grade 1 tumour", "Grade 2 tumour", "Grade 3 tumour"]
    assert len({axes.get_title("center") for axes in panels}) == 3


def test_terminal_table_shows_scores_with_long_names(mcdm, long_name_matrix, tmp_path, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    long_name_matrix.to_csv(tmp_path / "nets.csv")
    lines = mcdm("rank", tmp_path / "nets.csv").stdout.splitlines()
    header_index = next(index for index, line in enumerate(lines) if line.startswith("rank"))
    winner_scores = long_name_matrix.loc[mcdm_bc.rank(long_name_matrix).winners[0]]
    assert f"{winner_scores['accuracy']:.3f}" in lines[header_index + 2]
    assert f"{winner_scores['recall']:.3f}" in lines[header_index + 2]
    assert max(map(cell_len, lines[header_index : header_index + 9])) <= 80
