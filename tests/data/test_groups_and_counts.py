import numpy as np
import pandas as pd
import pytest

from mcdm_bc.data import MAX_SAMPLES, GroupingRule, dataset_from_arrays
from mcdm_bc.diagnostics import Option
from tests.assertions import assert_diagnostic, raises_diagnostic

ROWS = np.arange(300)


def oversample_positives(cases):
    rows = np.r_[ROWS, np.random.default_rng(0).integers(210, 300, 120)]
    return cases.iloc[rows], rows


@pytest.mark.parametrize("name", ["patient_id", "Patient No.", "MRN", "subject", "id", "eye_id"])
@pytest.mark.parametrize("format_id", [int, "P{:03}".format])
def test_repeated_patient_id_groups_the_rows(load, cases, name, format_id):
    dataset = load(cases.assign(**{name: [format_id(i % 100) for i in ROWS]}))
    assert (dataset.grouped_by, dataset.groups.tolist()) == (name, (ROWS % 100).tolist())
    assert name in dataset.dropped


def test_patient_id_takes_precedence_even_if_dropped(load, cases):
    cases = cases.assign(sample_id=ROWS // 2, patient_nbr=ROWS // 6)
    assert load(cases, drop=("patient_nbr",)).groups.tolist() == (ROWS // 6).tolist()


def test_group_option_accepts_a_column_or_none(load, cases):
    cases = cases.assign(patient_id=ROWS // 3, centre=np.array(list("abcde"))[ROWS % 5])
    dataset = load(cases, group="centre")
    assert (dataset.groups.tolist(), "centre" in dataset.X) == ((ROWS % 5).tolist(), False)
    assert load(cases, group="none").groups is None


def test_rows_with_missing_id_are_separate_groups(load, cases):
    dataset = load(cases.assign(patient_id=np.where(ROWS < 10, np.nan, ROWS // 2)))
    assert len(set(dataset.groups[:10])) == 10


def test_single_group_is_rejected(load, cases):
    with raises_diagnostic("single-group", "'centre'"):
        load(cases.assign(centre="a"), group="centre")


def test_duplicates_in_an_oversampled_file_share_a_group(load, cases):
    frame, rows = oversample_positives(cases)
    dataset = load(frame.assign(id=np.arange(420)))
    assert dataset.groups.tolist() == rows.tolist()
    assert_diagnostic(dataset.notices, "duplicate-rows", "120 of class 'M'", "oversampled")
    assert (dataset.grouping_rule, dataset.grouped_by) == (
        GroupingRule(None, True),
        "duplicate rows",
    )


def test_duplicate_groups_are_merged_with_patient_groups(load, cases):
    frame, rows = oversample_positives(cases)
    dataset = load(frame.assign(patient_id=np.arange(420) // 2))
    groups = dataset.groups
    assert dataset.grouped_by == "patient_id and duplicate rows"
    assert (groups == groups[rows]).all()
    assert (groups[::2] == groups[1::2]).all()


def test_single_duplicate_in_continuous_data_is_grouped():
    X = np.random.default_rng(0).normal(size=(200, 10))
    X[7] = X[3]
    groups = dataset_from_arrays(X, np.arange(200) > 150).groups
    assert (groups[7], groups.max()) == (groups[3], 198)


@pytest.mark.parametrize(("row_count", "column_count"), [(100, 2), (300, 6), (5000, 4), (5000, 9)])
def test_chance_repeats_in_discrete_data_are_not_grouped(row_count, column_count):
    rng = np.random.default_rng(0)
    X = rng.integers(0, 3, (row_count, column_count))
    assert dataset_from_arrays(X, rng.random(row_count) < 0.1).groups is None


def test_frequent_default_row_is_not_grouped():
    X = np.random.default_rng(0).normal(size=(1000, 30))
    X[:300] = 0
    assert dataset_from_arrays(X, np.arange(1000) > 900).groups is None


@pytest.fixture
def frequency_table(cases):
    binned_frame = cases.assign(size=cases["size"] // 8, age=cases["age"] // 20)
    return binned_frame.value_counts().reset_index()


def test_counts_are_equivalent_to_repeated_rows(load, frequency_table):
    expanded_frame = frequency_table.loc[
        frequency_table.index.repeat(frequency_table["count"])
    ].drop(columns="count")
    actual, expected = load(frequency_table, count="count"), load(expanded_frame)
    pd.testing.assert_frame_equal(actual.X, expected.X)
    assert (actual.hash, actual.groups, actual.class_counts) == (
        expected.hash,
        None,
        {"B": 210, "M": 90},
    )


def test_row_number_as_group_keeps_counted_rows_together(load, frequency_table):
    row_indices = np.arange(len(frequency_table))
    dataset = load(frequency_table.assign(line=row_indices), count="count", group="line")
    assert dataset.groups.tolist() == row_indices.repeat(frequency_table["count"]).tolist()


@pytest.mark.parametrize("has_id", [False, True])
def test_sampling_weights_of_coarse_rows_keep_each_row_in_one_group(load, cases, has_id):
    weights = np.random.default_rng(0).integers(1, 60, 300)
    frame = cases.assign(size=cases["size"] // 8, age=cases["age"] // 20, weight=weights)
    frame = frame.assign(id=ROWS) if has_id else frame
    dataset = load(frame, count="weight")
    assert dataset.groups.tolist() == ROWS.repeat(weights).tolist()
    assert_diagnostic(dataset.notices, "counted-duplicates", Option("group", "none"))
    assert load(frame, count="weight", group="none").groups is None


def test_contingency_table_with_a_dropped_factor_is_not_grouped(load, frequency_table):
    assert load(frequency_table, count="count", drop=("side",)).groups is None


def test_minority_class_is_determined_by_weighted_counts(load, cases):
    cases = cases.assign(diagnosis=np.where(ROWS < 210, 2, 1), n=np.where(ROWS < 210, 1, 10))
    assert load(cases, count="n").positive == "2"


def test_frequency_table_requires_count_or_keep(load, frequency_table):
    with raises_diagnostic("frequency-table", Option("count", "count")):
        load(frequency_table)
    assert "count" in load(frequency_table, keep=("count",)).X


@pytest.mark.parametrize("invalid_count", [-1, 2.5, np.nan, "many"])
def test_invalid_count_error_names_the_row(load, cases, invalid_count):
    with raises_diagnostic("invalid-count", "row 6, column 'n'"):
        load(cases.assign(n=[1] * 4 + [invalid_count] + [1] * 295), count="n")


def test_rows_with_zero_count_are_dropped(load, cases):
    assert len(load(cases.assign(n=ROWS % 2), count="n").y) == 150


def test_counts_above_the_limit_are_rejected_before_expansion(load, cases):
    with raises_diagnostic("too-many-cases", f"{MAX_SAMPLES:,}"):
        load(cases.assign(n=10**15), count="n")


@pytest.mark.parametrize("heavy_count", [5, 200])
def test_counted_rows_with_distinct_values_stay_in_one_group(load, cases, heavy_count):
    counts = np.where(ROWS % 10, ROWS % 3 + 1, heavy_count)
    dataset = load(cases.assign(n=counts), count="n")
    assert dataset.groups.tolist() == ROWS.repeat(counts).tolist()
    assert_diagnostic(dataset.notices, "counted-duplicates", Option("group", "none"))
    assert load(cases.assign(n=counts), count="n", group="none").groups is None


@pytest.mark.parametrize("counts", [ROWS % 5 + 1, np.where(ROWS % 10, ROWS % 2 + 1, 40)])
def test_counted_rows_are_grouped_like_the_expanded_table(load, cases, counts):
    cases = cases.assign(marker=np.random.default_rng(0).normal(size=300).round(3))
    expanded_dataset = load(cases.iloc[ROWS.repeat(counts)])
    assert load(cases.assign(n=counts), count="n").hash == expanded_dataset.hash


def test_counts_of_one_do_not_group_rows(load, cases):
    assert load(cases.assign(n=1), count="n").hash == load(cases).hash


def test_duplicate_rows_with_counts_share_a_group(load, cases):
    frame, rows = oversample_positives(cases)
    dataset = load(frame.assign(patient_id=np.arange(420), n=2), count="n")
    assert dataset.groups.tolist() == rows.repeat(2).tolist()


@pytest.mark.parametrize("options", [{}, {"group": "patient"}])
@pytest.mark.parametrize("format_id", [int, "P{}".format])
@pytest.mark.parametrize("visit_counts", [[4] * 75, [1, 1, 1, 2] * 60, [1] * 200 + [25] * 4])
def test_id_on_the_first_row_only_is_forward_filled(load, cases, visit_counts, format_id, options):
    patient_indices = np.arange(len(visit_counts)).repeat(visit_counts)
    ids = pd.Series(map(format_id, patient_indices))
    dataset = load(cases.assign(patient=ids.mask(ids.duplicated())), **options)
    assert dataset.groups.tolist() == patient_indices.tolist()
    assert_diagnostic(dataset.notices, "grouped-rows", Option("group", "none"))


@pytest.mark.parametrize(("name", "options"), [("patient", {}), ("litter", {"group": "litter"})])
def test_id_on_an_unlabelled_first_row_is_forward_filled(load, cases, name, options):
    is_first = ROWS % 4 == 0
    cases[name] = pd.Series(ROWS // 4).map("K{}".format).where(is_first)
    dataset = load(cases.assign(diagnosis=cases["diagnosis"].mask(is_first)), **options)
    assert dataset.groups.tolist() == (np.arange(225) // 3).tolist()


def test_group_none_disables_forward_filling(load, cases):
    assert load(cases.assign(patient=np.where(ROWS % 4, np.nan, ROWS)), group="none").groups is None


@pytest.mark.parametrize("is_missing", [ROWS % 100 == 50, ROWS >= 100])
def test_rare_or_trailing_missing_ids_are_not_forward_filled(load, cases, is_missing):
    assert load(cases.assign(patient_id=np.where(is_missing, np.nan, ROWS))).groups is None


def test_sparse_code_that_identifies_no_subject_is_not_forward_filled(load, cases):
    rng = np.random.default_rng(0)
    codes = [f"C{row}" if rng.random() < 0.3 else None for row in ROWS]
    assert load(cases.sample(frac=1, random_state=0).assign(cabin=codes)).groups is None


@pytest.mark.parametrize("lab_count", [12, 25])
def test_nearly_empty_rows_are_not_duplicates(load, lab_count):
    rng = np.random.default_rng(0)
    patient_indices = np.arange(180) // 3
    frame = pd.DataFrame(rng.integers(0, 9, (180, lab_count))).add_prefix("lab")
    frame = frame.mask(pd.Series(rng.random(180) < 0.4), axis=0).assign(
        patient_id=patient_indices,
        age_band=rng.choice(["50s", "60s", "70s"], 60)[patient_indices],
        sex=rng.integers(0, 2, 60)[patient_indices],
        window=np.tile(["w0", "w1", "w2"], 60),
        outcome=np.where(rng.random(180) < 0.25, "yes", "no"),
    )
    assert load(frame).groups.tolist() == patient_indices.tolist()
    assert load(frame.drop(columns="patient_id")).groups is None


def test_duplicates_with_missing_values_are_grouped():
    X = np.random.default_rng(0).normal(size=(200, 12))
    X[::3, :4] = np.nan
    X[7] = X[3]
    groups = dataset_from_arrays(X, np.arange(200) > 150).groups
    assert (groups[7], groups.max()) == (groups[3], 198)


def test_merged_groups_are_reported_with_their_final_count(load, cases):
    dataset = load(oversample_positives(cases)[0].assign(patient_id=np.arange(420) // 2))
    assert_diagnostic(dataset.notices, "duplicate-rows", f"{dataset.groups.max() + 1} groups")
