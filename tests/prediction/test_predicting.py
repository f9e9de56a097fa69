"""A model parses new tables as it parsed its training table, and flags unreliable rows."""

import io
import json
import re
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest

import mcdm_bc
from tests.assertions import assert_diagnostic, has_diagnostic, raises_diagnostic

FAST_OPTIONS = {"models": ["lr"], "resamplers": ["none"], "folds": 3, "probes": False, "jobs": 1}
HEADER = "id;size;leuko;age;region\n"
pytestmark = pytest.mark.filterwarnings("ignore::mcdm_bc.NoticeWarning")


def make_patients(seed, row_count=200):
    rng = np.random.default_rng(seed)
    is_sick = rng.random(row_count) < 0.4
    return pd.DataFrame(
        {
            "id": np.arange(row_count) + 1000 * seed,
            "size": rng.normal(20 + 3 * is_sick, 4).round(1),
            "leuko": rng.normal(7000 + 3000 * is_sick, 1500).round().astype(int),
            "age": np.where(rng.random(row_count) < 0.1, 999, rng.integers(30, 80, row_count)),
            "region": rng.choice(["NA", "EU", "AS"], row_count),
            "outcome": np.where(is_sick, "ja", "nein"),
        }
    )


def format_german_csv(frame):
    grouped_digits = frame["leuko"].map("{:,}".format).str.replace(",", ".")
    return frame.assign(leuko=grouped_digits).to_csv(sep=";", decimal=",", index=False)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    directory = tmp_path_factory.mktemp("model")
    (directory / "cases.csv").write_text(format_german_csv(make_patients(0)))
    mcdm_bc.fit(
        mcdm_bc.evaluate(directory / "cases.csv", out=directory / "run", **FAST_OPTIONS), "lr"
    ).save(directory / "model.skops")
    return directory / "model.skops"


@pytest.fixture
def predict(mcdm, model, tmp_path):
    def run_predict(text, *options):
        (tmp_path / "new.csv").write_text(text)
        result = mcdm("predict", model, tmp_path / "new.csv", *options)
        assert result.exit_code == 0, result.stderr
        return pd.read_csv(io.StringIO(result.stdout or "none")), result

    return run_predict


def test_decimal_mark_comes_from_the_training_table(predict):
    rows = ["1;26;11.200;55;EU", "1;26,0;11.200;55;EU", "1;26;11200;55;EU"]
    probabilities = {predict(HEADER + row)[0]["probability"].item() for row in rows}
    assert len(probabilities) == 1
    assert probabilities.pop() > 0.9


def test_missing_codes_and_levels_come_from_the_training_table(predict):
    output, _ = predict(HEADER + "1;20;8000;999;NA\n2;20;8000;;NA\n3;20;8000;-1;NA", "--missing=-1")
    assert output["probability"].nunique() == 1
    assert set(output["caution"]) == {"gap in age"}


def test_unreliable_rows_get_cautions_and_empty_rows_no_prediction(predict):
    rows = "1;20;8000;50;EU\n2;;8000;50;XX\n3;2;8000;500;EU\n4;;;;\n"
    output, _ = predict(HEADER + rows)
    assert output["caution"].fillna("").tolist() == [
        "",
        "gap in size; unseen level in region",
        "out of range in size; out of range in age",
        "empty row",
    ]
    assert output["prediction"].isna().tolist() == [False, False, False, True]
    assert (output["probability"].count(), output["probability_of"][0]) == (3, "ja")


def test_row_numbers_are_added_if_a_row_is_skipped_and_there_are_no_ids(predict):
    output, _ = predict("size;leuko;age;region\n20;8000;50;EU\n;;;\n21;8000;50;EU\n")
    assert output["row"].tolist() == [2, 4]


def test_classifier_returns_none_and_nan_for_empty_rows(model):
    X = make_patients(1, 3).astype(object)
    X.iloc[1, 1:] = None
    classifier = mcdm_bc.load_model(model)
    assert [label is None for label in classifier.predict(X)] == [False, True, False]
    assert np.isnan(classifier.predict_proba(X)).all(axis=1).tolist() == [False, True, False]


def test_distribution_shift_within_the_training_range_is_reported(predict):
    table = make_patients(1, 30)
    assert not has_diagnostic(
        predict(format_german_csv(table))[1].diagnostics, "distribution-shift"
    )
    output, result = predict(format_german_csv(table.assign(age=table["age"] // 5 + 16)))
    assert_diagnostic(result.diagnostics, "distribution-shift", "'age'")
    assert output["caution"].str.contains("shifted in age").all()


def test_training_rows_are_flagged_and_excluded_from_validation(predict):
    output, result = predict(
        format_german_csv(pd.concat([make_patients(0)[:30], make_patients(1, 70)]))
    )
    is_flagged = output["caution"].fillna("").str.contains("training row")
    assert is_flagged.tolist() == [True] * 30 + [False] * 70
    assert_diagnostic(result.diagnostics, "external-validation", "70 new cases")
    assert_diagnostic(result.diagnostics, "training-rows", "30 rows")
    assert_diagnostic(
        predict(format_german_csv(make_patients(0)[5:50]))[1].diagnostics, "only-training-rows"
    )
    assert not has_diagnostic(
        predict(format_german_csv(make_patients(2, 5000)))[1].diagnostics, "training-rows"
    )


def test_xlsx_output_keeps_strings_and_overwrites_only_earlier_output(
    predict, tmp_path, mcdm, model
):
    for _ in range(2):
        predict(HEADER + "=1+1;20;8000;50;EU\n007;;;;\n", "-o", tmp_path / "out.xlsx")
    sheet = openpyxl.load_workbook(tmp_path / "out.xlsx").active
    assert [(cell.value, cell.data_type) for cell in sheet["A"][1:]] == [
        ("=1+1", "s"),
        ("007", "s"),
    ]
    assert 0 < sheet["C2"].value < 1
    assert sheet["B3"].value is None
    make_patients(0).to_excel(tmp_path / "mine.xlsx")
    assert mcdm("predict", model, tmp_path / "new.csv", "-o", tmp_path / "mine.xlsx").exit_code == 2


@pytest.mark.parametrize(
    "change",
    [
        lambda card: card["schema"]["classes"].reverse(),
        lambda card: card["schema"]["inputs"].reverse(),
        lambda card: card.update(positive="nein"),
        lambda card: card.update(flip_risk=0.01),
        lambda card: card["validated"].update(roc_auc=1.0),
    ],
)
def test_modified_model_card_is_rejected(model, tmp_path, change):
    with (
        zipfile.ZipFile(model) as source,
        zipfile.ZipFile(tmp_path / "changed", "w") as destination,
    ):
        card = json.loads(source.read("card.json"))
        change(card)
        for name in source.namelist():
            destination.writestr(
                name, json.dumps(card) if name == "card.json" else source.read(name)
            )
    with raises_diagnostic("model-card-mismatch"):
        mcdm_bc.load_model(tmp_path / "changed")


@pytest.mark.parametrize("output_format", ["table", "json", "csv", "markdown", "latex"])
def test_every_format_names_the_positive_class(mcdm, model, output_format):
    for command in ("rank", model.parent / "run"), ("inspect", model.parent / "cases.csv"):
        stdout = mcdm(*command, "--format", output_format).stdout
        assert "positive" in stdout
        assert re.search(r"\bja\b", stdout)


@pytest.mark.usefixtures("blank_charts")
def test_dominant_feature_is_reported(tmp_path):
    X = make_patients(0).drop(columns="id")
    run = mcdm_bc.evaluate(X, "outcome", **FAST_OPTIONS)
    assert_diagnostic(run.notices[-1], "dominant-feature", "'leuko'", "AUC of 0.9")
    assert "alone has an AUC" in mcdm_bc.report(run).html
    assert not has_diagnostic(mcdm_bc.evaluate("wdbc", **FAST_OPTIONS).notices, "dominant-feature")
