"""Tests that block-wise processing of a wide table gives the same result as single columns."""

import numpy as np
import pandas as pd
import pytest

from mcdm_bc.data import AuditError, compute_profile, dataset_from_arrays
from tests.assertions import raises_diagnostic


@pytest.fixture
def wide_frame():
    rng, row_count = np.random.default_rng(0), 300
    generators = {
        "continuous": lambda: rng.normal(size=row_count) / 3,
        "integer": lambda: rng.integers(0, 40, row_count),
        "scale": lambda: rng.integers(1, 6, row_count),
        "incomplete": lambda: np.where(
            rng.random(row_count) < 0.3, np.nan, rng.exponential(9, row_count).round(1)
        ),
        "coded": lambda: np.where(
            rng.random(row_count) < 0.1, 999, rng.integers(20, 90, row_count)
        ),
        "checkbox": lambda: rng.choice([1, -99], row_count),
        "text": lambda: rng.choice(["left", "right"], row_count),
    }
    return pd.DataFrame(
        {f"{name}{n}": generate() for n in range(40) for name, generate in generators.items()}
    )


@pytest.mark.slow
@pytest.mark.parametrize("n_classes", [2, 3])
def test_column_result_is_independent_of_its_block(wide_frame, n_classes):
    y = np.arange(len(wide_frame)) % n_classes
    options = {"positive": 1} if n_classes == 2 else {}
    full_dataset = dataset_from_arrays(wide_frame, y, **options)
    profile = compute_profile(full_dataset)
    for index in range(63, 70):  # every column type, across a block boundary
        column_dataset = dataset_from_arrays(wide_frame.iloc[:, [index]], y, **options)
        assert column_dataset.schema.inputs[0] == full_dataset.schema.inputs[index]
        assert column_dataset.X.equals(full_dataset.X.iloc[:, [index]])
        expected, actual = compute_profile(column_dataset).features[0], profile.features[index]
        np.testing.assert_equal(vars(actual), vars(expected))


@pytest.mark.slow
def test_named_follow_up_time_is_detected_in_a_wide_table(wide_frame, load):
    table = wide_frame.assign(
        os_months=wide_frame["integer0"], diagnosis=np.arange(len(wide_frame)) % 3
    )
    with raises_diagnostic("follow-up-name", "'os_months'", error_type=AuditError):
        load(table)
