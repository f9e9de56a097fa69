import contextlib
import json
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mcdm_bc
from mcdm_bc import InputError, NothingToRank
from mcdm_bc.decision import (
    KNOWN_CRITERIA,
    format_ranking_toml,
    format_template_toml,
    list_builtin_files,
    load_criteria,
)
from mcdm_bc.decision.criteria_spec import CRITERION_FIELDS
from mcdm_bc.decision.flows import THRESHOLDS_BY_PREFERENCE
from mcdm_bc.importers import read_matrix
from mcdm_bc.persistence.criteria import CRITERIA_CODEC
from tests.assertions import assert_diagnostic, raises_diagnostic

MATRIX = pd.DataFrame(
    {
        "recall": [0.91, 0.95, 0.93, 0.94],
        "cost": [100, 4000, 900, 9500],
        "fit_time": [0, 2.5, 0.1, 7],
        'sup "port"\x7f': ["poor", "good", None, "good"],
    },
    list("abcd"),
)
FIELDS_AS_DICT = {
    "recall": {"weight": "VH", "s": 0.02},
    "cost": {"weight": [0, 0.25, 0.5], "direction": "min", "preference": "linear"}
    | {"q": 100, "p": 5000, "require": "<= 9000"},
    "fit_time": {"weight": 0.5},
}
FILES = {
    "c.toml": """
        [criteria]
        fit_time = 0.5
        [criteria.Sensitivity]
        Weight = "Very High"
        s = "2%"
        [criteria.cost]
        weight = [0, 0.25, 0.5]
        direction = "Minimise"
        preference = "Linear"
        q = 100
        p = 5000
        require = "<= 9000"
    """,
    "c.csv": """criterion,weight,direction,preference,q,p,s,require,notes
recall,VH,,,,,0.02,,first
cost,"[0, 0.25, 0.5]",min,linear,100,5000,,<= 9000,
fit_time,0.5,,,,,,,
""",
    "semicolons.csv": """Name;Weight;Direction;Preference;Q;P;S;Require
recall;vh;;;;;0,02;
cost;0 0,25 0,5;MIN;linear;100;5000;;<=9000
fit_time;0,5;;;;;;
""",
}


@pytest.mark.parametrize("name", FILES)
def test_all_criteria_formats_give_the_same_ranking(name, tmp_path):
    (tmp_path / name).write_text(FILES[name])
    ranking, expected = (
        mcdm_bc.rank(MATRIX, source) for source in (tmp_path / name, FIELDS_AS_DICT)
    )
    pd.testing.assert_frame_equal(ranking.flows, expected.flows)
    assert list(ranking.excluded) == ["d"]


def test_criteria_load_from_a_dataframe():
    frame = pd.DataFrame(FIELDS_AS_DICT).T
    expected = mcdm_bc.rank(MATRIX, FIELDS_AS_DICT).flows
    pd.testing.assert_frame_equal(mcdm_bc.rank(MATRIX, frame).flows, expected)


@pytest.mark.parametrize("spelling", ["V-shape", "v_shape", "VShape"])
def test_preference_names_ignore_case_and_punctuation(spelling):
    assert load_criteria({"x": {"preference": spelling}}).specs[0].preference == "vshape"


@pytest.mark.parametrize(
    ("fields", "code", "value"),
    [
        ({"weight": -1}, "negative-weight", "-1"),
        ({"weight": float("nan")}, "unknown-name", "unknown weight nan"),
        ({"weight": True}, "unknown-name", "unknown weight True"),
        ({"weight": [0.5, 0.25, 1]}, "invalid-fuzzy-number", "[0.5, 0.25, 1]"),
        ({"weight": [1, 2, 3, 4, 5]}, "unknown-name", "unknown weight"),
        ({"weight": "VHH"}, "unknown-name", "Did you mean 'VH'"),
        ({"weight": 0}, "zero-weights", "(cost)"),
        ({"q": 1}, "unused-threshold", "takes s, not q"),
        ({"s": 0}, "invalid-threshold", "above 0"),
        ({"s": "2%"}, "invalid-percentage", "s is"),
        (
            {"preference": "linear", "q": 2, "p": 1},
            "invalid-threshold",
            "q = 2 is above the preference threshold p = 1",
        ),
        ({"preference": "linear", "q": 2}, "missing-threshold", "needs p"),
        ({"preference": "gausian"}, "unknown-name", "Did you mean 'gaussian'"),
        ({"wieght": 1}, "unknown-name", "Did you mean 'weight'"),
        ({"direction": "up"}, "unknown-name", "max, min"),
        ({"direction": None}, "missing-direction", "direction ="),
        ({"scale": "log", "s": 0.5}, "invalid-threshold", "s = 0.5"),
        ({"missing": "skip"}, "unknown-name", "worst, neutral"),
        ({"require": 5}, "invalid-requirement", "5"),
        ({"labels": ["a", "A"]}, "duplicate-term", "'A'"),
    ],
)
def test_invalid_field_error_names_the_criterion(fields, code, value):
    with raises_diagnostic(code, value) as error_info:
        mcdm_bc.rank(MATRIX, {"cost": {"direction": "min"} | fields})
    assert "cost" in str(error_info.value)


@pytest.mark.parametrize(
    ("name", "content", "code", "value"),
    [
        ("c.toml", '[criteria.recal]\nweight = "H"', "unknown-name", "Did you mean 'recall'"),
        ("c.toml", '[criteria.npv]\nweight = "H"', "unavailable-criterion", "npv"),
        ("c.toml", '[critera.recall]\nweight = "H"', "unknown-name", "Did you mean 'criteria'"),
        ("c.toml", "[criteria.recall]\nweight = VH", "invalid-toml", "line 2"),
        ("c.toml", "", "no-criteria", "[criteria.recall]"),
        (
            "c.toml",
            '[criteria.recall]\nrequire = "> 0.5"\nwieght = 1',
            "unknown-name",
            "Did you mean",
        ),
        (
            "c.toml",
            "[criteria.recall]\nweight = 1\n[criteria.fit_time]",
            "missing-weight",
            "'fit_time'",
        ),
        ("c.csv", "criterion,wieght\nrecall,1\n", "unknown-name", "Did you mean 'weight'"),
        (
            "c.csv",
            "criterion,weight\nrecall,1\nrecall,2\n",
            "duplicate-criterion",
            "row 3: 'recall'",
        ),
    ],
)
def test_invalid_file_error_names_the_path(name, content, code, value, tmp_path):
    (tmp_path / name).write_text(content)
    with raises_diagnostic(code, value) as error_info:
        mcdm_bc.rank(MATRIX, tmp_path / name)
    assert str(tmp_path / name) in str(error_info.value)


def test_custom_linguistic_scale_replaces_the_default():
    scale = {"vital": [7, 9, 11], "minor": 1}
    document = {"scale": scale, "criteria": {"recall": "Vital", "fit_time": "minor"}}
    assert list(mcdm_bc.rank(MATRIX, document).weights) == [0.9, 0.1]
    with raises_diagnostic("unknown-name", "vital, minor"):
        mcdm_bc.rank(MATRIX, document, weights={"recall": "VH"})


@pytest.mark.parametrize("name", list_builtin_files())
def test_builtin_files_are_documented_and_use_known_criteria(name):
    criteria = load_criteria(name)
    assert list_builtin_files()[name].read_text().startswith("# For ")
    assert criteria.description
    assert {spec.name for spec in criteria.specs} <= set(KNOWN_CRITERIA)


def test_general_file_has_the_published_weights():
    weights = [spec.weight.centroid for spec in load_criteria("general").specs]
    assert weights == pytest.approx([11 / 12] * 6 + [0.75] * 3 + [0.5])


def test_builtin_file_skips_unavailable_criteria_with_a_warning():
    ranking = mcdm_bc.rank(MATRIX, "screening")
    assert list(ranking.weights.index) == ["recall"]
    assert_diagnostic(ranking.notices, "unavailable-criteria", "npv")
    with raises_diagnostic("unknown-name", "Did you mean 'screening'"):
        mcdm_bc.rank(MATRIX, "screning")


SUPPORT_ENTRY = {
    "weight": "must",
    "direction": "max",
    "labels": ["poor", "good"],
    "missing": "neutral",
}


@pytest.mark.parametrize(
    "criteria",
    [
        None,
        "general",
        "critic",
        FIELDS_AS_DICT,
        {
            "scale": {"must": [0.9, 1, 1]},
            "criteria": {MATRIX.columns[3]: SUPPORT_ENTRY, "recall": "L"},
        },
        {"cost": {"direction": "min", "scale": "log"}, "fit_time": {"preference": "level"}},
    ],
)
def test_exported_toml_reproduces_the_ranking(criteria):
    ranking = mcdm_bc.rank(MATRIX, criteria, require=["Sensitivity>=91%", "fit_time<7"])
    restored = mcdm_bc.rank(MATRIX, tomllib.loads(format_ranking_toml(ranking)))
    pd.testing.assert_frame_equal(restored.flows, ranking.flows, check_exact=True)
    assert restored.excluded.keys() == ranking.excluded.keys()


def test_starter_file_is_valid_and_infers_no_unknown_direction():
    starter = format_template_toml(read_matrix(MATRIX))
    assert "# [criteria.cost]" in starter
    assert '# labels = ["poor", "good"]' in starter
    flows = mcdm_bc.rank(MATRIX, tomllib.loads(starter)).flows
    pd.testing.assert_frame_equal(flows, mcdm_bc.rank(MATRIX).flows)
    cost_criteria = tomllib.loads(format_template_toml(read_matrix(MATRIX[["cost"]])))
    with raises_diagnostic("missing-direction", "'cost'"):
        mcdm_bc.rank(MATRIX, cost_criteria)


KEYWORDS = st.sampled_from(
    [
        *THRESHOLDS_BY_PREFERENCE,
        "VH",
        "max",
        "min",
        "log",
        "worst",
        "neutral",
        "2%",
        ">= 1",
        "== poor",
        "1,2,3",
    ]
)
SCALARS = KEYWORDS | st.floats() | st.integers() | st.text(max_size=6) | st.booleans() | st.none()
ARBITRARY_VALUES = st.recursive(
    SCALARS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYWORDS, inner, max_size=2),
)
NAMES = st.sampled_from(list(MATRIX)) | st.text(max_size=3)
ENTRIES = (
    st.dictionaries(st.sampled_from(CRITERION_FIELDS), ARBITRARY_VALUES, max_size=3)
    | ARBITRARY_VALUES
)
MAGNITUDES = st.floats(0) | st.floats(0, 10)
GAUSSIAN_ENTRIES = st.fixed_dictionaries(
    {
        "direction": st.sampled_from(["max", "min"]),
        "weight": MAGNITUDES,
        "missing": st.just("worst"),
    },
    optional={"scale": st.sampled_from(["log", "linear"]), "s": MAGNITUDES},
)
LINEAR_ENTRIES = st.fixed_dictionaries(
    {"direction": st.just("min"), "preference": st.just("linear"), "q": MAGNITUDES, "p": MAGNITUDES}
)


def assert_valid_flows_or_input_error(matrix, criteria):
    with contextlib.suppress(InputError, NothingToRank):
        flows = mcdm_bc.rank(matrix, criteria).flows
        assert np.isfinite(flows).all(axis=None)
        assert abs(flows["phi"].sum()) < 1e-9


@pytest.mark.filterwarnings("error::RuntimeWarning")
@settings(max_examples=300)
@given(
    st.dictionaries(NAMES, ENTRIES | GAUSSIAN_ENTRIES | LINEAR_ENTRIES, max_size=2),
    st.dictionaries(
        st.sampled_from(["scale", "description", "weighting"]), ARBITRARY_VALUES, max_size=1
    ),
)
def test_any_criteria_give_a_result_or_an_input_error(entries, other_sections):
    assert_valid_flows_or_input_error(MATRIX, {"criteria": entries} | other_sections)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@settings(max_examples=300)
@given(
    st.sampled_from(["recall", "kappa", "fit_time", "neg_log_loss", "x"]),
    st.lists(st.floats(), max_size=4) | st.lists(ARBITRARY_VALUES, max_size=4),
    GAUSSIAN_ENTRIES | LINEAR_ENTRIES | st.just({}),
)
def test_any_cells_give_a_result_or_an_input_error(name, cells, fields):
    column = pd.Series(cells, list("abcd")[: len(cells)], dtype=object)
    assert_valid_flows_or_input_error(pd.DataFrame({name: column}), {name: fields})


def test_docs_list_all_known_criteria_and_builtin_files():
    page = (Path(__file__).parents[2] / "docs/reference/criteria.md").read_text(encoding="utf-8")
    rows = {line.split("`")[1]: line for line in page.splitlines() if line.startswith("| `")}
    for name, criterion_info in KNOWN_CRITERIA.items():
        assert f"{criterion_info.s:g} | {', '.join(criterion_info.spellings)} |" in rows[name]
    for name in list_builtin_files():
        assert all(spec.name in rows[name] for spec in load_criteria(name).specs)


@pytest.mark.parametrize("source", [*list_builtin_files(), "critic", FIELDS_AS_DICT])
def test_criteria_round_trip_through_json(source):
    criteria = (
        load_criteria(source)
        .with_weights({"f1": "H:max", "cost": 1 / 3})
        .with_requirements("f1>90%")
    )
    assert (
        CRITERIA_CODEC.decode(json.loads(json.dumps(CRITERIA_CODEC.encode(criteria)))) == criteria
    )


def test_custom_terms_and_percentages_round_trip_through_json():
    entry = {"weight": "key", "s": "2%", "labels": ["poor", "good"], "missing": "neutral"}
    criteria = load_criteria({"scale": {"key": [7, 9, 9]}, "criteria": {"recall": entry}})
    restored = CRITERIA_CODEC.decode(CRITERIA_CODEC.encode(criteria))
    assert restored == criteria
    assert restored.specs[0].thresholds["s"].is_percent


def test_input_paths_expand_the_home_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    MATRIX[["recall"]].to_csv(tmp_path / "scores.csv")
    MATRIX[["fit_time"]].to_csv(tmp_path / "times.csv")
    (tmp_path / "c.toml").write_text("[criteria]\nrecall = 3\nfit_time = 1\n")
    (tmp_path / "c.csv").write_text("criterion,weight\nrecall,3\nfit_time,1\n")
    for criteria in "~/c.toml", "~/c.csv":
        ranking = mcdm_bc.rank("~/scores.csv", criteria, join="~/times.csv")
        assert ranking.weights.tolist() == [0.75, 0.25]
