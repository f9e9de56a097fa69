"""A decision matrix that contains its criteria's settings, fuzzy columns or experts."""

import pandas as pd
import pytest

import mcdm_bc
from mcdm_bc.diagnostics import Option
from tests.assertions import assert_diagnostic, raises_diagnostic
from tests.importers.test_sheet_layouts import write_workbook

PUMPS = "Option,Price,Noise\nPump A,420,61\nPump B,510,55\nPump C,380,70\n"
FAULTS = "Option,Price,Noise,Faults\nPump A,420,61,4\nPump B,510,55,2\nPump C,380,70,7\n"
SETTINGS = "weights,0.75,0.25\ntype,-1,-1\n"
PUMP_ROWS = [line.split(",") for line in PUMPS.splitlines()]
CRITERIA_ROWS = [["name", "direction", "weight"], ["Price", "min", 3], ["Noise", "min", 1]]
COSTS = {"Price": "1:min", "Noise": "1:min", "Faults": "1:min"}
TREATMENTS = "Surgery,12000,M,80,1\nRadiation,9000,H,72,6\nDrug A,30000,VH,65,20\n"
TREATMENTS += "Drug B,45000,L,78,12\n"
TREATMENT_HEADER = "Criteria,Cost,Side effects,Survival rate,Treatment time\n"
CODED_CRITERIA = (
    "code,criterion,weight,Pump A,Pump B,Pump C\n"
    "C1,Fit,0.5,2,5,3\nC2,Ease of use,0.3,4,4,2\nC3,Service,0.2,3,5,4\n"
)


def assert_winner(ranking, name, phi, alternative_count=3):
    assert (ranking.winners, len(ranking.alternatives)) == ([name], alternative_count)
    assert ranking.flows["phi"].iloc[0] == pytest.approx(phi, abs=5e-5)


def get_settings(ranking):
    return {
        criterion.name: (criterion.direction, criterion.weight.centroid, criterion.preference)
        for criterion in ranking.criteria
    }


@pytest.mark.parametrize(
    ("row", "weights"),
    [
        ("Type,-1,-1,-1", None),
        ("Type,-1,-1,-1", COSTS),
        ("w,0.5,0.3,0.2", COSTS),
        (",-1,-1,-1", None),
        (",0.5,0.3,0.2", COSTS),
        ("Atribut,cost,cost,cost", None),
        ("Impacts,↓,↓,↓", None),
    ],
)
def test_settings_row_is_not_an_alternative(write_results, row, weights):
    assert_winner(mcdm_bc.rank(write_results(FAULTS + row), weights=weights), "Pump A", 0.1458)


def test_sheet_is_ranked_by_its_weights_and_directions(write_results):
    ranking = mcdm_bc.rank(write_results(PUMPS + SETTINGS))
    assert_winner(ranking, "Pump C", 0.2725)
    assert_diagnostic(ranking.notices, "read-settings", "row 5 ('weights')", "row 6 ('type')")


@pytest.mark.parametrize(
    ("text", "winner"),
    [
        (",,0.75,0.25\nNo,Pump,Price,Noise\n1,A,420,61\n2,B,510,55\n3,C,380,70\n,,-1,-1", "C"),
        ("Total,Rank,Pump,Price,Noise\n7,2,A,420,61\n3,3,B,510,55\n9,1,C,380,70\n"
         ",,Weight,3,1\n,,Type,min,min", "C"),
        ("Price,Noise\n420,61\n510,55\n380,70\n0.75,0.25\n-1,-1", "3"),
        ("Price,Noise\nmin,min\n0.75,0.25\n420,61\n510,55\n380,70", "3"),
        ("Price,Noise,Pump\n420,61,A\n510,55,B\n380,70,C\n3,1,Weight\nmin,min,Type", "C"),
        ("Make,Pump,Price,Noise\nAcme,A,420,61\nAcme,B,510,55\nZed,C,380,70\n"
         ",Weight,3,1\n,Type,min,min", "C"),
        ("Year,Price,Noise\n2021,420,61\n2022,510,55\n2023,380,70\nw,3,1\nType,-1,-1", "2023"),
    ],
)  # fmt: skip
def test_names_need_not_be_in_the_first_column(write_results, text, winner):
    assert_winner(mcdm_bc.rank(write_results(text)), winner, 0.2725)


def test_settings_row_in_the_middle_of_a_long_table_is_not_ranked(write_results):
    rows = [f"Pump {number},{400 + number},{60 + number % 7}\n" for number in range(99)]
    text = "".join(["Option,Price,Noise\n", *rows[:50], "Type,-1,-1\n", *rows[50:]])
    with raises_diagnostic("ambiguous-settings-row", "'Pump 50'"):
        mcdm_bc.rank(write_results(text))


def test_visual_promethee_layout(write_results):
    settings = (
        "Active,yes,yes,yes,yes\nUnit,$,impact,%,weeks\nCluster/Group,,,,\nPreferences,,,,\n"
        "Min/Max,min,min,max,min\nWeight,0.75,0.92,0.92,0.5\n"
        "Preference Fn.,Gaussian,Gaussian,Gaussian,Gaussian\n"
        "Thresholds,absolute,absolute,absolute,absolute\n- Q: Indifference,n/a,n/a,n/a,n/a\n"
        "Statistics,,,,\nMinimum,9000,0.25,65,1\nMaximum,45000,0.92,80,20\n"
        "Average,24000,0.6,73.75,9.75\nStandard Dev.,14543,0.25,5.8,7.1\nEvaluations,,,,\n"
    )
    ranking = mcdm_bc.rank(write_results(TREATMENT_HEADER + settings + TREATMENTS))
    weights = {"Cost": "0.75:min", "Side effects": "0.92:min", "Survival rate": "0.92:max"}
    expected = mcdm_bc.rank(
        write_results(TREATMENT_HEADER + TREATMENTS), weights=weights | {"Treatment time": ".5:min"}
    )
    pd.testing.assert_frame_equal(ranking.flows, expected.flows)
    assert_winner(ranking, "Surgery", 0.4214, 4)
    assert ranking.matrix.units["Treatment time"] == "weeks"
    for old, new in ("Thresholds,absolute", "Thresholds,percentage"), ("Active,yes", "Active,no"):
        with raises_diagnostic("unsupported-setting", new.split(",")[1]):
            mcdm_bc.rank(write_results(TREATMENT_HEADER + settings.replace(old, new) + TREATMENTS))


def test_criteria_in_the_corner_does_not_transpose(write_results, mcdm):
    path = write_results(TREATMENT_HEADER + TREATMENTS)
    assert_winner(mcdm_bc.rank(path, weights={"Cost": "H:min"}), "Radiation", 0.5156, 4)
    assert "[criteria.Cost]" in mcdm("criteria", "new", path).stdout
    assert "[criteria.Surgery]" in mcdm("criteria", "new", path, "--transpose").stdout


def test_no_transpose_keeps_rows_that_are_named_like_criteria(write_results, mcdm):
    path = write_results("Firm,Price,Delay\nMCC,3,4\nROC,5,2\n")
    assert "[criteria.Price]" in mcdm("criteria", "new", path, "--no-transpose").stdout


def test_missing_directions_are_requested_together_and_keep_the_weights(write_results):
    directions = dict.fromkeys(["Fit", "Ease of use", "Service"], "max")
    with raises_diagnostic("missing-direction", Option("weights", directions)):
        mcdm_bc.rank(write_results(CODED_CRITERIA))
    ranking = mcdm_bc.rank(write_results(CODED_CRITERIA), weights=directions)
    assert (ranking.winners, len(ranking.alternatives)) == (["Pump B"], 3)
    assert ranking.weights.tolist() == pytest.approx([0.5, 0.3, 0.2])


def test_importance_column_is_not_an_alternative(write_results):
    text = (
        "Metric,Importance,SVM,RF,KNN\nAccuracy,0.92,0.85,0.88,0.80\nRecall,0.92,0.80,0.84,0.78\n"
        "Precision,0.92,0.83,0.86,0.79\nAUC,0.92,0.88,0.90,0.82\n"
    )
    assert list(mcdm_bc.rank(write_results(text)).alternatives) == ["RF", "SVM", "KNN"]


def test_units_row_without_a_label(write_results):
    text = PUMPS.replace("Pump A", ",euro per unit,dB at 1 m\nPump A") + "Pump D,450,66\n"
    ranking = mcdm_bc.rank(write_results(text), weights={"Price": "3:min", "Noise": "1:min"})
    assert_winner(ranking, "Pump C", 0.3126, 4)


@pytest.mark.parametrize(
    "text",
    [
        "Car,Price,Weight\nFiat,9000,900\nAudi,30000,1500\n",
        "Criteria,Fiat,Audi\nPrice,9000,30000\nWeight,900,1500\n",
        "Type,Price,Weight\nFiat,9000,900\nAudi,30000,1500\n",
        "Unit,Price,Weight,Type\nFiat,9000,900,1\nAudi,30000,1500,2\n",
    ],
)
def test_criterion_or_header_may_be_named_like_a_setting(write_results, text):
    ranking = mcdm_bc.rank(write_results(text), weights={"Price": "min", "Weight": "min"})
    assert ranking.values["Weight"].to_dict() == {"Fiat": 900, "Audi": 1500}


@pytest.mark.parametrize("names", ["PQRS", "SML", "nsmlx", "ABCDEFGHIJKLMNOPQRSTUVW", "UVW"])
def test_alternatives_may_be_named_by_letters(write_results, names):
    rows = "".join(f"{name},{3**index},{index % 5 + 1}\n" for index, name in enumerate(names))
    ranking = mcdm_bc.rank(write_results(f"Option,Cost,Benefit\n{rows}"), weights={"Cost": "min"})
    assert "".join(ranking.alternatives) == names


@pytest.mark.parametrize("name", ["Gaussian", "Sigma", "Impact", "Max", "Cluster", "Average"])
def test_alternative_may_be_named_like_a_setting(write_results, name):
    text = PUMPS.replace("Pump C", name)
    weights = {"Price": "3:min", "Noise": "1:min"}
    assert_winner(mcdm_bc.rank(write_results(text), weights=weights), name, 0.2725)
    if name in ("Gaussian", "Sigma"):
        with raises_diagnostic("ambiguous-settings-row", name):
            mcdm_bc.rank(write_results(text + SETTINGS))
    else:
        assert_winner(mcdm_bc.rank(write_results(text + SETTINGS)), name, 0.2725)


@pytest.mark.parametrize(
    ("rows", "label", "new_label"),
    [
        ("Ważność,0.6,0.4", "Ważność", "weights"),
        ("Kierunek,-1,1", "Kierunek", "directions"),
        ("w,400,60", "w", "weights"),
        ("Weighting,400,60", "Weighting", "weights"),
    ],
)
def test_ambiguous_row_is_named_and_the_advice_works(write_results, rows, label, new_label):
    path, recode = write_results(PUMPS + rows), f"Option:{label}={new_label}"
    weights = {"Price": "min", "Noise": "min"}
    with raises_diagnostic("ambiguous-settings-row", "row 5", Option("recode", recode)):
        mcdm_bc.rank(path, weights=weights)
    assert len(mcdm_bc.rank(path, weights=weights, recode=recode).alternatives) == 3
    path = write_results(PUMPS.replace("Pump C", f"{rows}\nPump C"))
    assert label in mcdm_bc.rank(path, weights=weights).alternatives


@pytest.mark.parametrize(
    ("rows", "code", "value"),
    [
        ("Type,1,0", "unknown-name", "direction '0'"),
        ("is_benefit,0,1", "unknown-name", "direction '0'"),
        ("Tolerance,5,1\nType,min,min", "ambiguous-settings-row", "'Tolerance'"),
        ("Type,min,min\nWeight,3,heavy", "unknown-name", "weight 'heavy'"),
        ("Type,min,min\nWeight,3,", "missing-weight", "'Noise'"),
        ("Weight,3,1\nImportance,1,1", "duplicate-setting", "row 6"),
        ("Type,min,min\nTolerance,5,1\nWeight,3,1", "ambiguous-settings-row", "'Tolerance'"),
        ("Type,min,min\nFunction,linear,usual\np,50,", "missing-threshold", "needs q"),
        ("w,0.5,0.5\nf,1,1\np,60,5\nq,10,1", "ambiguous-preference", "every preference"),
    ],
)
def test_invalid_settings_are_rejected(write_results, rows, code, value):
    with raises_diagnostic(code, value):
        mcdm_bc.rank(write_results(PUMPS + rows))


def test_criteria_and_weights_override_the_sheet(write_results, mcdm, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    write_results(PUMPS + SETTINGS + "Function,V-shape,Usual\np,60,\n", "pumps.csv")
    write_results('[criteria]\nnoise = 4\nprice = {weight = 1, preference = "gaussian"}', "a.toml")
    assert get_settings(mcdm_bc.rank("pumps.csv", "a.toml", weights={"Noise": "max"})) == {
        "Noise": ("max", 4, "usual"),
        "Price": ("min", 1, "gaussian"),
    }
    assert get_settings(mcdm_bc.rank("pumps.csv", {"Price": {"direction": "max"}})) == {
        "Price": ("max", 0.75, "vshape")
    }
    assert get_settings(mcdm_bc.rank("pumps.csv", "equal")) == {
        "Price": ("min", 1, "vshape"),
        "Noise": ("min", 1, "usual"),
    }
    output = " ".join(
        mcdm("rank", "pumps.csv", "-c", "a.toml", "--weight", "Noise=2").stdout.split()
    )
    assert (
        "Sources: preference functions and weights from a.toml; directions and preference "
        "functions from pumps.csv; overridden for Noise by --weight"
    ) in output


@pytest.mark.parametrize("cells", [("90", "85"), ("90%", "85%")])
def test_thresholds_of_a_known_criterion_are_in_the_unit_of_its_cells(write_results, cells):
    text = "Test,Sensitivity,Test time\nMRI,{},30\nPET,{},20\nPreference threshold,20,40\n".format(
        *cells
    )
    flows = mcdm_bc.rank(write_results(text)).criterion_flows.loc["MRI"]
    assert flows.tolist() == pytest.approx([5 / 20, -10 / 40])


def test_data_sets_share_their_settings(write_results):
    paths = [
        write_results(PUMPS + SETTINGS, "a.csv"),
        write_results(PUMPS.replace("420", "9"), "b.csv"),
    ]
    assert mcdm_bc.rank(paths).weights.tolist() == [0.75, 0.25]
    write_results(PUMPS.replace("420", "9") + "type,1,1", "b.csv")
    with raises_diagnostic("conflicting-settings"):
        mcdm_bc.rank(paths)


@pytest.mark.parametrize(
    "criteria",
    [
        "Criterion,q,p,k,type\nPrice,10,60,3,cost\nNoise,1,5,1,cost\n",
        "Criterion,Min/Max,Type,q,p,s,w\nPrice,-1,5,10,60,0,3\nNoise,-1,V,1,5,0,1\n",
        "Cj,Criterion Name,Unit of Measurement,Preference Direction,Weight of Criterion,"
        "Indifference Threshold (q),Preference Threshold (p) for PROMETHEE II\n"
        "Price,Purchase price,EUR,Min,75,10,60\nNoise,Sound level,dB,Min,25,1,5\n",
    ],
)
def test_criteria_table_in_other_notations(write_results, criteria):
    ranking = mcdm_bc.rank(write_results(PUMPS), write_results(criteria, "criteria.csv"))
    assert_winner(ranking, "Pump C", 0.35)
    assert {criterion.preference for criterion in ranking.criteria} == {"linear"}


def test_plus_and_minus_are_directions(write_results):
    ranking = mcdm_bc.rank(write_results(PUMPS + "Impact,-,+\n"))
    assert [criterion.direction for criterion in ranking.criteria] == ["min", "max"]


def test_criteria_sheet_is_found_by_title_or_option(tmp_path):
    path = write_workbook(tmp_path, {"Criteria": CRITERIA_ROWS, "Data": PUMP_ROWS})
    assert_winner(mcdm_bc.rank(path, path, sheet="Data"), "Pump C", 0.2725)
    assert_winner(mcdm_bc.rank(path), "Pump C", 0.2725)
    path = write_workbook(tmp_path, {"One": CRITERIA_ROWS, "Two": PUMP_ROWS})
    frame = pd.read_excel(path, "Two")
    for arguments in (path,), (frame, path):
        with raises_diagnostic("ambiguous-sheet", Option("criteria_sheet")):
            mcdm_bc.rank(*arguments)
        assert_winner(mcdm_bc.rank(*arguments, criteria_sheet="one"), "Pump C", 0.2725)


def test_weights_in_three_columns_are_triangles(write_results):
    scores = "model,accuracy,recall,precision\nsvm,0.95,0.80,0.80\nforest,0.80,0.95,0.95\n"
    weights = "criterion,l,m,u\naccuracy,0.25,0.5,0.75\nrecall,0,0.25,0.5\nprecision,0.1,0.3,0.5\n"
    ranking = mcdm_bc.rank(write_results(scores), write_results(weights, "weights.csv"))
    assert_winner(ranking, "forest", 0.0476, 2)
    assert ranking.criteria[2].weight.vertices == (0.1, 0.3, 0.5)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Quality l,Quality m,Quality u\nA,5,7,9\nB,7,9,10\nC,1,3,5", [26 / 3, 7, 3]),
        ("Quality a,Quality b,Quality c,Quality d\nA,1,2,3,4\nB,2,2,6,6", [4, 2.5]),
        ("Quality (low),Quality (mid),Quality (high)\nA,5,,\nB,4,6,11", [7, 5]),
    ],
)
def test_vertex_columns_are_one_criterion(write_results, text, expected):
    ranking = mcdm_bc.rank(write_results(f"Option,{text}"), weights={"Quality": "1:max"})
    assert ranking.winners == ["B"]
    assert ranking.values["Quality"].tolist() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("cells", "code"), [("9,7,5", "invalid-fuzzy-number"), ("5,,9", "unknown-name")]
)
def test_invalid_vertices_are_rejected(write_results, cells, code):
    text = f"Option,Fit l,Fit m,Fit u\nA,{cells}\nB,1,2,3\n"
    with raises_diagnostic(code, "'A'"):
        mcdm_bc.rank(write_results(text), weights={"Fit": "max"})


def test_criterion_of_a_long_table_may_be_named_weight(write_results):
    text = "criterion,car,value\nPrice,A,9\nWeight,A,900\nPrice,B,30\nWeight,B,1500\n"
    for source in text, "car,criterion,value\nA,Price,9\nA,Weight,900\nB,Price,30\nB,Weight,1500\n":
        ranking = mcdm_bc.rank(write_results(source), weights={"Price": "min", "Weight": "min"})
        assert ranking.values["Weight"].to_dict() == {"A": 900, "B": 1500}


def test_unordered_lettered_columns_are_separate_criteria(write_results):
    text = "Food,vitamin a,vitamin b,vitamin c\nA,5,1,9\nB,1,2,3\n"
    assert mcdm_bc.rank(write_results(text), weights={"vitamin b": "max"}).winners == ["B"]


def test_triangles_without_brackets_are_not_thousands(write_results):
    text = 'Option,C1,C2\nA1,"100,200,300",3\nA2,"150,400,450",5\nA3,"140,150,160",7\n'
    for settings in "", "Type,max,min\n":
        with raises_diagnostic("ambiguous-digit-groups", "'100,200,300'"):
            mcdm_bc.rank(write_results(text + settings), weights={"C1": "1:max", "C2": "1:min"})


def test_experts_ratings_are_pooled(write_results):
    text = (
        "expert,Device,Comfort,Usability,Safety\nE1,A,H,VH,M\nE1,B,M,M,H\nE1,C,L,H,VH\n"
        "E2,A,VH,H,L\nE2,B,M,L,H\nE2,C,M,H,H\nE3,A,H,H,M\nE3,B,H,M,VH\nE3,C,VL,M,VH\n"
    )
    weights = "criterion,weight,direction\nComfort,H,max\nUsability,M,max\nSafety,VH,max\n"
    ranking = mcdm_bc.rank(write_results(text), write_results(weights, "weights.csv"))
    assert list(ranking.matrix.expert_matrices) == ["E1", "E2", "E3"]
    assert ranking.values["Comfort"].to_dict() == pytest.approx(
        {"A": 29 / 36, "B": 21 / 36, "C": 10 / 36}
    )


@pytest.mark.parametrize(
    "text",
    [
        "Expert,Option,Fit,Ease\nAnn,A,H,L\nAnn,B,M,M\nAnn,Weight,3,1\n"
        "Bob,A,L,H\nBob,B,M,VH\nBob,Weight,1,1\n,Direction,max,max\n",
        "Option,Fit,Ease\nA,H,L\nB,M,M\nWeight DM1,3,1\nDM2 weights,1,1\nDirection,max,max\n",
    ],
)
def test_each_expert_may_have_weights(write_results, text):
    ranking = mcdm_bc.rank(write_results(text))
    assert ranking.weights.tolist() == pytest.approx([0.625, 0.375], abs=1e-5)


def test_experts_must_agree_on_directions(write_results):
    text = "Expert,Option,Fit\nAnn,A,1\nAnn,B,2\nAnn,Type,max\nBob,A,3\nBob,B,4\nBob,Type,{}\n"
    assert mcdm_bc.rank(write_results(text.format("benefit"))).winners == ["B"]
    with raises_diagnostic("conflicting-settings", "direction of 'Fit'"):
        mcdm_bc.rank(write_results(text.format("min")))


@pytest.mark.parametrize(
    "text",
    [
        "Expert,Fee\nA,3\nB,5\nC,4\n",
        "Option,Expert,Fee\nA,Ann,3\nB,Ann,5\nC,Bob,4\n",
        "Expert,Option,Fee\nAnn,A,3\nAnn,B,5\nBob,C,4\n",
    ],
)
def test_experts_may_be_alternatives_or_an_attribute(write_results, text):
    ranking = mcdm_bc.rank(write_results(text), weights={"Fee": "min"})
    assert (list(ranking.alternatives), ranking.matrix.expert_matrices) == (["A", "C", "B"], {})


def test_criteria_file_may_define_only_the_terms_of_a_sheet(write_results):
    path = write_results("Option,Fit,Ease\nA,G,P\nB,F,G\nType,max,max\nWeight,G,F\n")
    scale_toml = "[scale]\nP = [0, 1, 2]\nF = [3, 5, 7]\nG = [8, 9, 10]\n"
    ranking = mcdm_bc.rank(path, write_results(scale_toml, "scale.toml"))
    assert ranking.values["Fit"].to_dict() == {"A": 9, "B": 5}
    assert ranking.weights.tolist() == pytest.approx([9 / 14, 5 / 14])


def test_experts_ignore_a_mean_and_spelling_variants(write_results):
    text = "Expert,Option,criterion,score\nAnn,A,Fit,1\nann,B,Fit,2\nAnn,C,Fit,3\nBob,A,Fit,3\n"
    text += "Bob,B,Fit,6\nBob,C,Fit,3\nMean,A,Fit,2\nMean,B,Fit,4\nMean,C,Fit,3\n"
    ranking = mcdm_bc.rank(write_results(text), weights={"Fit": "max"})
    assert list(ranking.matrix.expert_matrices) == ["Ann", "Bob"]
    assert ranking.values["Fit"].to_dict() == {"B": 4, "C": 3, "A": 2}


def test_settings_below_the_experts_mean_are_kept(write_results):
    text = "DM,Option,Fit,Ease\nAnn,A,1,2\n,B,3,4\nBob,A,5,6\n,B,7,8\nMean,A,3,4\n,B,5,6\n"
    ranking = mcdm_bc.rank(write_results(text + ",Type,max,min\nWeight,,3,1\n"))
    assert list(ranking.matrix.expert_matrices) == ["Ann", "Bob"]
    assert get_settings(ranking) == {"Fit": ("max", 3, "gaussian"), "Ease": ("min", 1, "gaussian")}


def test_unnamed_vertex_columns_before_the_alternatives_are_weights(write_results):
    text = "Criterion,l,m,u,Type,A,B,C\nPrice,2,3,4,min,420,510,380\nNoise,0,1,2,min,61,55,70\n"
    assert_winner(mcdm_bc.rank(write_results(text)), "C", 0.2725)


def test_recall_beside_oranges_accuracy_is_class_weighted(write_results):
    text = (
        "Model\tAUC\tCA\tF1\tPrec\tRecall\nTree\t0.80\t0.94\t0.93\t0.93\t0.94\n"
        "Logistic Regression\t0.91\t0.92\t0.93\t0.94\t0.92\n"
        "Constant\t0.50\t0.96\t0.94\t0.92\t0.96\n"
    )
    with raises_diagnostic("class-weighted-average", "'Recall' equals the accuracy"):
        mcdm_bc.rank(write_results(text), require="recall>=0.95")
    assert mcdm_bc.rank(write_results(text)).winners == ["Logistic Regression"]
