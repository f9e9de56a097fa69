"""Sheets as authors type them, compared with the definition of the net flow."""

import numpy as np
import pytest

import mcdm_bc
from tests.assertions import raises_diagnostic
from tests.importers.test_sheet_layouts import assert_flows, write_workbook

SETTINGS = "Option,Price,Noise\nDirection,min,min\nWeight,75,25\np,100,10\n"
PUMPS = "A,420,61\nB,510,55\nC,380,70\n"
PUMP_VALUES = [[-420, -61], [-510, -55], [-380, -70]]
RATINGS = "Option,Fit,Ease\nDirection,max,max\nWeight,3,1\np,4,4\nA,H,L\nB,M,H\nC,L,M\n"
RATING_ROWS = [line.split(",") for line in RATINGS.splitlines()]
SCALE = [["Term", "TFN"], ["L", "(1, 1, 4)"], ["M", "(3, 5, 7)"], ["H", "(6, 9, 9)"]]
RATING_VALUES = [[8, 2], [5, 8], [2, 5]]
PERCENT_SHEET = (
    "Test,Sensitivity,Uptime\nDirection,max,max\nWeight,3,1\np,{0},{0}\n"
    "A,95{1},88{1}\nB,91{1},93{1}\nC,89{1},96{1}\n"
)


def compute_flows(values, p=(100, 10), names="ABC"):
    """Return the V-shape net flows of `values`, which are maximized with the weights 3 and 1."""
    values = np.array(values, float)
    indices = np.clip((values[:, None] - values) / p, 0, 1) @ [0.75, 0.25]
    return dict(zip(names, (indices - indices.T).sum(axis=1) / (len(values) - 1), strict=True))


@pytest.mark.parametrize(
    "text",
    [
        "Option,Price,Noise,Remarks\nDirection,min,min,from the tender\nWeight,3,1,by AHP\n"
        "p,100,10,Brans 1985\nA,420,61,local\nB,510,55,\nC,380,70,new\n",
        "Option,Price,Noise,Total\nDirection,min,min,\nWeight,75%,25%,100%\np,100,10,\n"
        "A,420,61,\nB,510,55,\nC,380,70,\n",
        SETTINGS + PUMPS + "Range,130,15\nIdeal,380,55\n",
        SETTINGS + PUMPS + "Minimum,380,55\n",
        SETTINGS.replace("Weight", "Entropy weights").replace("\np,", "\nThreshold p,") + PUMPS,
        SETTINGS.replace("Weight", "Ağırlıklar") + PUMPS,
        "Option,Price lower,Price upper,Noise lower,Noise upper\nDirection,min,,min,\n"
        "Weight,3,,1,\np,100,,10,\nA,400,440,60,62\nB,500,520,50,60\nC,300,460,70,70\n",
        "Option,Price a1,Price a2,Price a3,Noise\nDirection,min,,,min\nWeight,3,,,1\np,100,,,10\n"
        "A,400,410,450,61\nB,500,510,520,55\nC,300,400,440,70\n",
        "Option,Price E1,Price E2,Noise\nDirection,min,,min\nWeight,3,,1\np,100,,10\n"
        "A,400,440,61\nB,520,500,55\nC,300,460,70\n",
        "Option,DM1 Price,DM1 Noise,DM2 Price,DM2 Noise\nDirection,min,min,min,min\n"
        "Weight,3,1,3,1\np,100,10,100,10\nA,400,60,440,62\nB,520,60,500,50\nC,300,70,460,70\n",
    ],
)
def test_layout_gives_the_defined_flows(write_results, text):
    assert_flows(compute_flows(PUMP_VALUES), write_results(text))


@pytest.mark.parametrize("name", ["Min", "Total", "Ideal", "Weight loss"])
def test_alternative_with_a_reserved_word_is_ranked(write_results, name):
    expected = compute_flows(PUMP_VALUES, names=[name, "B", "C"])
    assert_flows(expected, write_results(SETTINGS + PUMPS.replace("A", name)))


@pytest.mark.parametrize(
    ("old_label", "label"),
    [("Weight", "Priority"), ("Weight", "Weights (AHP)"), ("Weight", "DM1"), ("p", "Threshold")],
)
def test_unknown_label_beside_the_settings_is_not_ranked(write_results, old_label, label):
    rows = {"Weight": "Weight,9,3\n", "p": "p,4,4\n"}
    unknown_row = rows.pop(old_label).replace(old_label, label)
    header = "Option,Fit,Ease\nDirection,max,max\n" + "".join(rows.values())
    path = write_results(header + unknown_row + "A,8,2\nB,5,8\nC,2,5\n")
    with raises_diagnostic("ambiguous-settings-row", label):
        mcdm_bc.rank(path)
    assert_flows(compute_flows(RATING_VALUES, 4), path, recode=f"Option:{label}={old_label}")


def test_unknown_label_with_a_sum_of_100_is_not_ranked(write_results):
    path = write_results("Option,Price,Noise\nDirection,min,min\nSúly,75,25\n" + PUMPS)
    with raises_diagnostic("ambiguous-settings-row", "Súly", "weights"):
        mcdm_bc.rank(path)


@pytest.mark.parametrize("threshold", ["5", "5%", "0.05"])
def test_threshold_beside_percent_cells(write_results, threshold):
    expected = compute_flows([[95, 88], [91, 93], [89, 96]], 5)
    assert_flows(expected, write_results(PERCENT_SHEET.format(threshold, "%")))


@pytest.mark.parametrize(("threshold", "suffix"), [("0.5", "%"), ("5", "e-2")])
def test_threshold_with_an_ambiguous_unit_is_rejected(write_results, threshold, suffix):
    with raises_diagnostic("ambiguous-threshold", f"{threshold}% for percentage points"):
        mcdm_bc.rank(write_results(PERCENT_SHEET.format(threshold, suffix)))


def test_threshold_beyond_the_linguistic_scale_is_rejected(write_results):
    with raises_diagnostic("threshold-outside-scale", "'Fit'", "Scale"):
        mcdm_bc.rank(write_results(RATINGS))


@pytest.mark.parametrize(
    ("title", "scale"),
    [
        ("Sheet2", SCALE),
        (
            "Scale",
            [["Linguistic term", "Value"], ["Poor (L)", 2], ["Fair (M)", 5], ["Good (H)", 8]],
        ),
        (
            "Linguistic scale",
            [
                ["Linguistic term", "Abbreviation", "l", "m", "u"],
                ["Poor", "L", 1, 1, 4],
                ["Fair", "M", 3, 5, 7],
                ["Good", "H", 6, 9, 9],
            ],
        ),
    ],
)
def test_scale_sheet_defines_the_terms(tmp_path, title, scale):
    path = write_workbook(tmp_path, {"Ratings": RATING_ROWS, title: scale})
    assert_flows(compute_flows(RATING_VALUES, 4), path)
    assert_flows(compute_flows(RATING_VALUES, 4), path, sheet="Ratings")


def test_scale_table_is_a_criteria_file(write_results, tmp_path):
    scale_path = write_workbook(tmp_path, {"Sheet1": SCALE})
    assert_flows(compute_flows(RATING_VALUES, 4), write_results(RATINGS), scale_path)


def test_scale_sheet_with_two_tables_is_rejected(tmp_path):
    path = write_workbook(tmp_path, {"Ratings": RATING_ROWS, "Scale": [row * 2 for row in SCALE]})
    with raises_diagnostic("invalid-terms", "single table"):
        mcdm_bc.rank(path)


def test_criteria_without_weights_amend_the_sheet(write_results):
    path = write_results(SETTINGS + PUMPS.replace("55", ""))
    expected = compute_flows([[-420, -61], [-510, -70], [-380, -70]])
    assert_flows(expected, path, {"Noise": {"missing": "worst"}})


def test_weights_of_experts_are_rejected(write_results):
    text = "Expert,Expert weight,Option,Fit\nE1,0.7,A,H\nE1,0.7,B,L\nE2,0.3,A,L\nE2,0.3,B,H\n"
    with raises_diagnostic("unsupported-setting", "Expert weight"):
        mcdm_bc.rank(write_results(text), weights={"Fit": "max"})


def test_units_are_read_beside_a_column_of_experts(write_results):
    text = "Expert,Option,Price,Noise\n,Unit,EUR,dB\n,Direction,min,min\n"
    text += "".join(f"{expert},{row}\n" for expert in ("E1", "E2") for row in PUMPS.split())
    assert mcdm_bc.rank(write_results(text)).matrix.units == {"Price": "EUR", "Noise": "dB"}


@pytest.mark.parametrize("weight", ["60%", "0.6", "VH"])
def test_weight_override_on_another_scale_is_rejected(write_results, weight):
    path = write_results(SETTINGS.replace("75,25", "90,25") + PUMPS)
    with raises_diagnostic("weight-outside-scale", "sum to 115"):
        mcdm_bc.rank(path, weights={"Price": weight})
    assert_flows(compute_flows(PUMP_VALUES), path, weights={"Price": 75})


def test_glossary_sheet_is_not_a_scale(tmp_path):
    rows = [line.split(",") for line in (SETTINGS + PUMPS).splitlines()]
    glossary = [["Term", "Definition"], ["Price", "In euros"], ["Noise", "At one metre"]]
    path = write_workbook(tmp_path, {"Pumps": rows, "Glossary": glossary})
    assert_flows(compute_flows(PUMP_VALUES), path, sheet="Pumps")


def test_only_final_rows_are_skipped_as_bounds(write_results):
    path = write_results(SETTINGS + PUMPS.replace("A", "Total") + "Average,436.67,62\n")
    assert_flows(compute_flows(PUMP_VALUES, names=["Total", "B", "C"]), path)


def test_imputer_that_ties_with_the_best_row_is_ranked(write_results):
    text = "Imputer,AUC,F1\nknn,0.60,0.50\nzero,0.70,0.55\nmode,0.90,0.85\nmedian,0.90,0.85\n"
    assert set(mcdm_bc.rank(write_results(text)).winners) == {"mode", "median"}
