import tracemalloc
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mcdm_bc
from mcdm_bc.decision import PreferenceFunction, compute_unicriterion_flows
from mcdm_bc.decision.flows import THRESHOLDS_BY_PREFERENCE, compute_flows_by_criterion


def compute_reference_preference(shape, d, q, p, s):
    """Return the preference degrees for the differences `d`, from the textbook definitions."""
    if shape == "gaussian":
        with np.errstate(over="ignore"):
            return np.where(d > 0, 1 - np.exp(-((d / s) ** 2) / 2), 0)
    if shape in ("usual", "ushape") or p == q:
        return 1.0 * (d > q)
    if shape == "level":
        return 0.5 * (d > q) + 0.5 * (d > p)
    return (d.clip(q, p) - q) / (p - q)


def make_preference(shape, scale):
    thresholds = {"q": 0.37 * scale, "p": 1.41 * scale, "s": scale}
    return PreferenceFunction(
        shape, **{key: thresholds[key] for key in THRESHOLDS_BY_PREFERENCE[shape]}
    )


def assert_matches_pairwise_sum(values, preference, rows=slice(None), tolerance=1e-10):
    phi_plus, phi_minus = compute_unicriterion_flows(values, preference)
    d = values[rows, None] - values
    for flow, differences in (phi_plus, d), (phi_minus, -d):
        degrees = compute_reference_preference(
            preference.shape, differences, preference.q, preference.p, preference.s
        )
        expected = np.nansum(degrees, axis=1) / (len(values) - 1)
        np.testing.assert_allclose(flow[rows], expected, rtol=0, atol=tolerance)


DISTRIBUTIONS = {
    "normal": lambda rng, n: rng.normal(size=n),
    "ties": lambda rng, n: rng.integers(0, 6, n).astype(float),
    "heavy tails": lambda rng, n: rng.standard_cauchy(n) ** 3,
    "outliers": lambda rng, n: np.r_[-1e15, rng.normal(size=n - 2), 1e140],
    "offset": lambda rng, n: 1e9 + rng.normal(size=n),
    "uniform grid and a cluster": lambda rng, n: np.r_[
        -np.arange(n // 2) * 0.8**0.5, rng.random(n - n // 2) / 100
    ],
    "missing values": lambda rng, n: np.where(rng.random(n) < 0.2, np.nan, rng.normal(size=n)),
}


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
@pytest.mark.parametrize("shape", THRESHOLDS_BY_PREFERENCE)
def test_flows_equal_the_pairwise_sum(shape, distribution):
    values = DISTRIBUTIONS[distribution](np.random.default_rng(0), 200)
    for scale in 1e-300, 1e-9, 1e-3, 1, 30, 1e12, 1e150:
        assert_matches_pairwise_sum(values, make_preference(shape, scale))


@pytest.mark.slow
@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
@pytest.mark.parametrize("shape", ["linear", "gaussian"])
def test_rounding_error_does_not_accumulate_over_a_million_rows(shape, distribution):
    rng = np.random.default_rng(1)
    values = DISTRIBUTIONS[distribution](rng, 1_000_000)
    assert_matches_pairwise_sum(
        values, make_preference(shape, 1), rng.integers(len(values), size=8)
    )


@pytest.mark.parametrize("shape", ["vshape", "linear", "gaussian"])
def test_flows_are_accurate_for_thresholds_near_float_spacing(shape):
    spacing = np.spacing(1e9)
    values = 1e9 + spacing * np.random.default_rng(2).integers(0, 40, 100)
    for scale in 0.3, 1, 2.5, 11:
        assert_matches_pairwise_sum(values, make_preference(shape, scale * spacing))


@settings(max_examples=200)
@given(
    st.lists(st.floats(-1e100, 1e100), min_size=2, max_size=25),
    st.sampled_from(["vshape", "linear", "gaussian"]),
    st.floats(1e-200, 1e100),
)
def test_continuous_functions_match_the_pairwise_sum_for_arbitrary_floats(values, shape, scale):
    assert_matches_pairwise_sum(np.array(values), make_preference(shape, scale))


@settings(max_examples=200)
@given(
    st.lists(st.integers(-30, 30), min_size=2, max_size=12),
    st.lists(st.integers(0, 12), min_size=2, max_size=2).map(sorted),
    st.sampled_from([0, 50, 1024_00, 10**11]),
    st.sampled_from([10, 100, 1000]),
)
def test_step_thresholds_match_decimal_arithmetic(units, thresholds, offset, denominator):
    exact_values = np.array([Fraction(offset + unit, denominator) for unit in units])
    q, p = (Fraction(threshold, denominator) for threshold in thresholds)
    degrees = compute_reference_preference(
        "level", exact_values[:, None] - exact_values, q, p, None
    ).astype(float)
    values, level = exact_values.astype(float), PreferenceFunction("level", float(q), float(p))
    phi_plus, phi_minus = compute_unicriterion_flows(values, level)
    np.testing.assert_allclose(phi_plus * (len(units) - 1), degrees.sum(axis=1), atol=1e-12)
    np.testing.assert_allclose(phi_minus * (len(units) - 1), degrees.sum(axis=0), atol=1e-12)
    np.testing.assert_array_equal(level(values[:, None], values), degrees)


@pytest.mark.parametrize("shape", THRESHOLDS_BY_PREFERENCE)
def test_preference_function_broadcasts_over_a_batch(shape):
    batch = DISTRIBUTIONS["missing values"](np.random.default_rng(3), 60).reshape(10, 6)
    preference = make_preference(shape, 1)
    a, b = batch[:, :, None], batch[:, None, :]
    expected = compute_reference_preference(shape, a - b, preference.q, preference.p, preference.s)
    np.testing.assert_allclose(preference(a, b), np.nan_to_num(expected), atol=1e-15)


@given(
    st.integers(0, 2**32),
    st.integers(2, 30),
    st.sampled_from(["usual", "ushape", "vshape", "level", "linear"]),
)
@pytest.mark.filterwarnings("ignore:Alternatives with indices")
def test_flows_equal_pymcdm(seed, row_count, shape):
    from pymcdm.methods.partial import PROMETHEE_I

    rng = np.random.default_rng(seed)
    matrix, weights = rng.integers(-20, 20, (row_count, 4)) / 4, rng.dirichlet(np.ones(4))
    signs = rng.choice([1, -1], 4)
    thresholds = {"q": rng.integers(0, 4, 4) / 4, "p": rng.integers(4, 12, 4) / 4}
    thresholds = {key: thresholds[key] for key in THRESHOLDS_BY_PREFERENCE[shape]}
    fields = {
        str(j): {"weight": weights[j], "direction": "max" if signs[j] > 0 else "min"}
        | {"preference": shape, **{key: values[j] for key, values in thresholds.items()}}
        for j in range(4)
    }
    flows = mcdm_bc.rank(pd.DataFrame(matrix), fields).flows.sort_index()
    reference_method = PROMETHEE_I({"linear": "vshape_2"}.get(shape, shape), **thresholds)
    expected = reference_method(matrix, weights, signs, validation=False)
    np.testing.assert_allclose(flows[["phi_plus", "phi_minus"]].T, expected, atol=1e-12)


@pytest.mark.parametrize("shape", THRESHOLDS_BY_PREFERENCE)
def test_memory_is_linear(shape):
    values = np.random.default_rng(4).normal(size=50_000)
    tracemalloc.start()
    compute_unicriterion_flows(values, make_preference(shape, 1))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40 * values.nbytes


@pytest.mark.parametrize("shape", ["linear", "gaussian"])
def test_flows_are_independent_of_the_thread_count(shape, monkeypatch):
    columns = np.random.default_rng(5).normal(size=(3, 40_000)).round(5)
    preference = make_preference(shape, 0.1)
    assert_matches_pairwise_sum(columns[0], preference, slice(None, None, 4_000))
    serial_flows = np.stack(
        [compute_unicriterion_flows(column, preference) for column in columns], axis=1
    )
    for cores in 1, 3:
        monkeypatch.setattr("pyarrow.cpu_count", lambda cores=cores: cores)
        np.testing.assert_array_equal(
            compute_flows_by_criterion(columns, [preference] * 3), serial_flows
        )


def test_the_gaussian_is_accurate_at_every_distance():
    distances, gaussian = np.linspace(0, 8, 801), PreferenceFunction("gaussian", s=1)
    results = [compute_unicriterion_flows(np.array([d, 0]), gaussian) for d in distances]
    expected = -np.expm1(-(distances**2) / 2)
    for flows in (
        [phi_plus[0] for phi_plus, _ in results],
        [phi_minus[1] for _, phi_minus in results],
    ):
        np.testing.assert_allclose(flows, expected, rtol=0, atol=5e-12)
