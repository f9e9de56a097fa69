import numpy as np
import pandas as pd
import pytest

from benchmarks.audit import (
    ID_GENERATORS,
    classify_audit_result,
    make_table_with_hidden_id,
    make_ungrouped_table,
)
from mcdm_bc.data import dataset_from_arrays, load_test_set
from tests.assertions import raises_diagnostic

PATIENT_INDICES = np.arange(57) // 3


@pytest.fixture
def visits():
    """A table of 19 patients with three visits each."""
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "visit": np.arange(57) % 3 + 1,
            "age": rng.integers(40, 70, 19)[PATIENT_INDICES] + np.arange(57) % 3 * 2,
            "marker": (rng.normal(4, 1, 19)[PATIENT_INDICES] + rng.normal(0, 0.1, 57)).round(2),
            "outcome": np.where(PATIENT_INDICES % 3 == 0, "yes", "no"),
        }
    )


PATIENT_IDS = np.random.default_rng(1).permutation(9000)[:19][PATIENT_INDICES] + 1000


@pytest.mark.parametrize("name", ["Patient Ref", "RANDID", "Fallnummer", "患者", "x7", ""])
def test_id_column_with_any_name_is_grouped_and_dropped(load, visits, name):
    dataset = load(visits.assign(**{name: PATIENT_IDS}))
    assert (dataset.groups.tolist(), list(dataset.X)) == (
        PATIENT_INDICES.tolist(),
        ["visit", "age", "marker"],
    )


def test_id_is_inferred_in_a_middle_column_without_header(load, visits):
    visits.insert(2, "id", PATIENT_IDS)
    dataset = load(visits, header=False, target=5)
    assert (dataset.groups.tolist(), list(dataset.dropped)) == (PATIENT_INDICES.tolist(), ["3"])


@pytest.mark.parametrize(
    "template", ["rec_S{0:02}_{1}", "S{0:02}V{1}", "v{1}-{0}.png", "A/{0}/{1}"]
)
def test_subject_id_is_extracted_from_a_longer_id(load, visits, template):
    dataset = load(
        visits.assign(
            name=[template.format(patient, row % 3) for row, patient in enumerate(PATIENT_INDICES)]
        )
    )
    assert dataset.groups.tolist() == PATIENT_INDICES.tolist()


def test_sequential_ids_are_grouped_without_row_similarity(load, cases):
    patient_ids = np.repeat(np.arange(1, 301), np.random.default_rng(0).integers(1, 3, 300))[:300]
    assert load(cases.sample(frac=1, random_state=0).assign(q=patient_ids)).grouped_by == "q"


def test_test_set_with_overlapping_extracted_ids_is_rejected(load, visits, save):
    visits["name"] = [f"rec_S{patient:02}_{row % 3}" for row, patient in enumerate(PATIENT_INDICES)]
    test_frame = visits[:6].assign(name=[f"rec_S01_{row}" for row in range(4, 10)], marker=1.5)
    with raises_diagnostic("overlapping-groups", "'name'", "6 test rows"):
        load_test_set(load(visits), save(test_frame, "test.csv"))


@pytest.mark.parametrize(
    "index",
    [
        pd.Index(PATIENT_IDS),
        pd.Index(PATIENT_IDS, name="who"),
        pd.MultiIndex.from_arrays([PATIENT_IDS, np.arange(57) % 3]),
    ],
)
def test_subject_id_is_inferred_from_a_dataframe_index(visits, index):
    dataset = dataset_from_arrays(visits.set_axis(index), "outcome")
    assert (dataset.groups.tolist(), dataset.dropped) == (PATIENT_INDICES.tolist(), {})
    assert list(dataset.X) == ["visit", "age", "marker"]


def test_index_of_concatenated_frames_does_not_group_rows(cases):
    frame = pd.concat([cases[:150], cases[150:].reset_index(drop=True)])
    assert dataset_from_arrays(frame, "diagnosis").groups is None


def test_only_group_none_disables_inferred_groups(load, visits):
    visits["ref"] = PATIENT_IDS
    assert load(visits, drop=("ref",)).groups.tolist() == PATIENT_INDICES.tolist()
    dataset = load(visits, keep=("ref",))
    assert (dataset.groups.tolist(), "ref" in dataset.X) == (PATIENT_INDICES.tolist(), True)
    assert load(visits, group="none").groups is None


def test_time_invariant_feature_groups_rows_and_is_kept():
    table, patient_indices = make_table_with_hidden_id(1, 60, 0.3, shuffled=True, form="counted")
    table = table.filter(regex=r"^(x\d+|outcome)$")
    weights = np.random.default_rng(0).integers(45, 130, 60)[patient_indices]
    dataset = dataset_from_arrays(table.assign(weight=weights), "outcome")
    assert (dataset.grouped_by, dataset.dropped) == ("weight", {})


@pytest.mark.parametrize("column_name", ["phone", "contact"])
def test_phone_numbers_and_first_names_are_dropped_without_grouping(load, cases, column_name):
    rng = np.random.default_rng(0)
    first_names = [f"Given{chr(97 + i // 26)}{chr(97 + i % 26)}" for i in rng.integers(0, 600, 300)]
    cases = cases.assign(name_first=first_names, Vorname=first_names)
    dataset = load(cases.assign(**{column_name: rng.integers(2 * 10**9, 9 * 10**9, 300)}))
    assert (dataset.groups, set(dataset.dropped)) == (None, {"name_first", "Vorname", column_name})


@pytest.mark.parametrize("id_format", ID_GENERATORS)
@pytest.mark.parametrize("shuffled", [False, True])
def test_generated_ids_are_detected(id_format, shuffled):
    results = {
        classify_audit_result(*make_table_with_hidden_id(seed, 80, 0.4, shuffled, id_format))
        for seed in range(2)
    }
    assert results == {"grouped"}


@pytest.mark.parametrize("row_count", [60, 400])
def test_ordinary_features_are_not_detected_as_ids(row_count):
    assert {classify_audit_result(make_ungrouped_table(seed, row_count)) for seed in range(6)} == {
        "ungrouped"
    }


@pytest.mark.parametrize(("name", "template"), [("id", "{}"), ("Ref", "K{}"), ("Nr", "{}")])
def test_id_on_the_first_row_only_is_inferred(load, visits, name, template):
    ids = pd.Series(map(template.format, PATIENT_IDS))
    dataset = load(visits.assign(**{name: ids.mask(ids.duplicated())}))
    assert dataset.groups.tolist() == PATIENT_INDICES.tolist()


def test_id_is_inferred_in_a_table_with_counts(load, visits):
    dataset = load(visits.assign(ref=PATIENT_IDS, n=2), count="n")
    assert dataset.groups.tolist() == PATIENT_INDICES.repeat(2).tolist()


def make_customers(name, template, *, has_shared_target=False):
    """Return 600 customers in 150 locations, with the coordinates of each location."""
    rng = np.random.default_rng(0)
    locations = rng.integers(0, 150, 600)
    codes = 90_000 + rng.permutation(6_000)[:150]
    risks = rng.random(150)[locations] if has_shared_target else rng.random(600)
    return pd.DataFrame(
        {
            name: map(template.format, codes[locations]),
            "latitude": rng.uniform(32, 42, 150).round(3)[locations],
            "longitude": rng.uniform(-124, -114, 150).round(3)[locations],
            "charges": rng.integers(20, 120, 600),
            "outcome": np.where(risks < 0.3, "yes", "no"),
        }
    )


@pytest.mark.parametrize(
    ("name", "template"), [("Zip Code", "{}"), ("billing_zip", "{}"), ("Postcode", "{:x}-AB")]
)
def test_location_is_a_categorical_feature(load, name, template):
    dataset = load(make_customers(name, template))
    assert (dataset.groups, dataset.X[name].dtype) == (None, "category")


def test_location_whose_rows_share_their_target_groups_the_rows(load):
    assert load(make_customers("zip", "{}", has_shared_target=True)).grouped_by == "zip"
