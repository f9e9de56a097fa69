"""Fuzzy cells and weights: their notation, centroids, and the analyses that use their spread."""

import itertools
import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import mcdm_bc
from mcdm_bc.decision import FuzzyNumber, analysis, load_criteria
from mcdm_bc.decision.criteria_toml import format_criteria_toml
from mcdm_bc.decision.fuzzy import compute_quantiles, parse_fuzzy_number, parse_trapezoid_literals
from mcdm_bc.diagnostics import Option
from mcdm_bc.persistence.criteria import CRITERIA_CODEC
from tests.assertions import raises_diagnostic

USUAL = {"weight": 1, "direction": "max", "preference": "usual"}
BARE_TRIANGLES = 'Option,C1,C2\nA1,"100,200,300",3\nA2,"150,400,450",5\nA3,"140,150,160",7\n'
sorted_vertices = st.lists(st.integers(-50, 50), min_size=4, max_size=4).map(sorted)


@pytest.fixture
def write_csv(tmp_path):
    def write_text(text):
        (path := tmp_path / "matrix.csv").write_text(text)
        return path

    return write_text


def make_distribution(low, core_low, core_high, high):
    width = high - low
    return stats.trapezoid((core_low - low) / width, (core_high - low) / width, low, width)


def make_random_trapezoids(rng, *shape):
    return np.sort(rng.uniform(1, 5, (*shape, 4)).round(2))


def make_fuzzy_frame(trapezoids):
    """Return the matrix of `trapezoids`, whose shape is (alternatives, criteria, 4)."""
    rows = [[str(tuple(vertices)) for vertices in row] for row in trapezoids.tolist()]
    return pd.DataFrame(rows, list("abcde")[: len(rows)], list("xyz")[: len(rows[0])])


@pytest.mark.parametrize(
    ("text", "trapezoid"),
    [
        ("5", (5, 5, 5, 5)),
        ("1,5", (1.5, 1.5, 1.5, 1.5)),
        *((text, (4, 4, 6, 6)) for text in ("[4, 6]", "[4,6]", "(4; 6)", "4–6", "4-6", "4 to 6")),
        ("-3..-1", (-3, -3, -1, -1)),
        ("80–90%", (0.8, 0.8, 0.9, 0.9)),
        *((text, (1, 2, 2, 4)) for text in ("(1, 2, 4)", "1,2,4", "[1 2 4]", "(1,2, 4)")),
        ("(0,5; 1; 1,5)", (0.5, 1, 1, 1.5)),
        ("(0,5, 1, 1,5)", (0.5, 1, 1, 1.5)),
        ("(100,200,300)", (100, 200, 200, 300)),
        ("(1,2,3,4)", (1, 2, 3, 4)),
    ],
)
def test_notation_is_parsed(text, trapezoid):
    assert parse_fuzzy_number(text).trapezoid == trapezoid


@pytest.mark.parametrize(
    "text",
    [
        "1,500",
        "(1,500)",
        "(5)",
        "(1,000, 2,000, 3,000)",
        "1 2",
        "(1,2, 3, 4)",
        "(1,5, 2,5)",
        "(1,2,3,4,5)",
        "(1, x, 3)",
    ],
)
def test_ambiguous_or_malformed_notation_is_not_parsed(text):
    assert parse_fuzzy_number(text) is None


@pytest.mark.parametrize("cell", ["(3, 2, 4)", "(1, 3, 2, 4)", "[6, 4]"])
def test_unordered_vertices_are_reported_with_their_row(cell):
    with raises_diagnostic("invalid-fuzzy-number", "'b'", "'x'"):
        mcdm_bc.rank(pd.DataFrame({"x": ["(1, 2, 3)", cell]}, ["a", "b"]), {"x": USUAL})


@given(sorted_vertices, st.sampled_from([", ", ","]), st.sampled_from([3, 4]))
def test_vectorized_parser_equals_the_scalar_parser(vertices, delimiter, vertex_count):
    text = f"({delimiter.join(str(vertex / 10) for vertex in vertices[:vertex_count])})"
    expected = parse_fuzzy_number(text)
    assert tuple(parse_trapezoid_literals(pd.Index([text]))[0]) == expected.trapezoid
    assert parse_fuzzy_number(str(expected)) == expected


@given(sorted_vertices.filter(lambda vertices: vertices[0] < vertices[3]))
def test_centroid_and_quantiles_are_those_of_the_trapezoidal_distribution(vertices):
    distribution, probabilities = make_distribution(*vertices), np.linspace(0, 1, 11)
    assert FuzzyNumber(*vertices).centroid == pytest.approx(distribution.mean(), abs=1e-9)
    actual = compute_quantiles(np.array(vertices, dtype=float), probabilities)
    np.testing.assert_allclose(actual, distribution.ppf(probabilities), atol=1e-6)


def test_trapezoids_are_ranked_by_their_centroids(write_csv):
    path = write_csv('Option,Quality,Price\nA,"(1,2,3,4)",5\nB,"(2,3,4,6)",6\nC,"(1,1,2,2)",4\n')
    weights = {"Quality": "1:max", "Price": "1:min"}
    centroids = pd.DataFrame({"Quality": [2.5, 3.8, 1.5], "Price": [5, 6, 4]}, list("ABC"))
    ranking = mcdm_bc.rank(path, weights=weights)
    pd.testing.assert_frame_equal(ranking.flows, mcdm_bc.rank(centroids, weights=weights).flows)
    assert ranking.fuzzy_values.loc["B"].map(str).tolist() == ["[2.0, 3.0, 4.0, 6.0]", "6.0"]


def test_a_leading_fuzzy_column_is_not_the_name_column():
    ranking = mcdm_bc.rank(pd.DataFrame({"x": ["(1, 2, 3)", "[4, 6]"]}), {"x": USUAL})
    assert ranking.values["x"].to_dict() == {1: 5, 0: 2}


def test_unquoted_intervals_and_trapezoids_are_single_cells(write_csv):
    ranking = mcdm_bc.rank(write_csv("Option,x\nA,[4, 6]\nB,(1,2,3,4)\n"), {"x": USUAL})
    assert ranking.values["x"].to_dict() == {"A": 5, "B": 2.5}


def test_fuzzy_rates_are_converted_like_their_centroids():
    frame = pd.DataFrame({"recall": ["(80, 90, 100)", "70"]}, ["a", "b"])
    assert mcdm_bc.rank(frame).trapezoids[0, 0] == pytest.approx([0.8, 0.9, 0.9, 1])


def test_wide_triangle_wins_about_half_and_dominates_nothing_narrower(write_csv):
    path = write_csv(
        'alt,Quality,Price\nA,"(0, 6, 12)","(1,5,9)"\nB,"(5.8, 5.9, 6.0)","(5,5.1,5.2)"\n'
        'C,"(1,2,3)","(7,8,9)"\n'
    )
    explanation = mcdm_bc.explain(path, weights={"Quality": "H:max", "Price": "M:min"})
    assert explanation.ranking.winners == ["A"]
    assert explanation.first_place["A"] == pytest.approx(0.5, abs=0.06)
    assert explanation.dominated == {"C": ("B",)}


def test_digit_groups_in_ascending_order_are_ambiguous(write_csv):
    path, weights = write_csv(BARE_TRIANGLES), {"C1": "1:max", "C2": "1:min"}
    with raises_diagnostic("ambiguous-digit-groups", "100,200,300", Option("decimal", "point")):
        mcdm_bc.rank(path, weights=weights)
    assert mcdm_bc.rank(path, weights=weights, decimal="point").values["C1"]["A1"] == 100_200_300
    with raises_diagnostic("ambiguous-digit-groups", "100,200,300"):
        mcdm_bc.rank(pd.DataFrame({"x": ["50,60,70", "100,200,300"]}, ["a", "b"]), {"x": USUAL})
    with raises_diagnostic("ambiguous-digit-groups", "100 200 300"):
        mcdm_bc.rank(write_csv("Option,x\nA,100 200 300\nB,150 400 450\n"), {"x": USUAL})
    bracketed_path = write_csv(BARE_TRIANGLES.replace(',"', ',"(').replace('",', ')",'))
    assert list(mcdm_bc.rank(bracketed_path, weights=weights).alternatives) == ["A2", "A1", "A3"]


def test_digit_groups_out_of_order_are_thousands(write_csv):
    path = write_csv('Option,x\nA,"1,200,300"\nB,"2,500,000"\n')
    assert mcdm_bc.rank(path, {"x": USUAL}).values["x"].tolist() == [2_500_000, 1_200_300]


def test_terms_are_averaged_over_datasets(write_csv, mcdm):
    rows = ["E1,A,VL", "E1,B,M", "E2,A,VH", "E2,B,M", "E3,A,VH", "E3,B,M"]
    arguments = (
        "rank",
        write_csv("\n".join(["dataset,alt,Comfort", *rows])),
        "--weight=Comfort=H:max",
    )
    document = json.loads(mcdm(*arguments, "--format", "json").stdout)
    assert document["values"]["A"]["Comfort"] == pytest.approx((1 + 11 + 11) / 12 / 3)
    output = mcdm(*arguments).stdout
    assert "0.639" in output
    assert "VL" not in output


def test_trapezoid_and_interval_weights_are_sampled_and_stored(tmp_path):
    frame = pd.DataFrame({"x": [1, 0], "y": [0, 1]}, ["a", "b"])
    document = {"x": USUAL | {"weight": [2, 3, 4, 6]}, "y": USUAL | {"weight": "3–4"}}
    ranking = mcdm_bc.rank(frame, document)
    assert ranking.weights["x"] == pytest.approx(3.8 / (3.8 + 3.5))
    expected = make_distribution(2, 3, 4, 6).sf(np.linspace(3, 4, 1001)).mean()
    assert analysis.rank_acceptability(ranking).first_place["a"] == pytest.approx(
        expected, abs=0.015
    )
    criteria = ranking.criteria_config
    assert CRITERIA_CODEC.decode(CRITERIA_CODEC.encode(criteria)) == criteria
    (tmp_path / "criteria.toml").write_text(format_criteria_toml(criteria))
    assert load_criteria(tmp_path / "criteria.toml").specs == criteria.specs


def test_consensus_of_trapezoid_weights_has_the_mean_flows():
    frame = pd.DataFrame({"recall": [0.9, 0.8, 0.7], "npv": [0.7, 0.9, 0.8]}, list("abc"))
    panel = [{"recall": [0, 0, 1, 9], "npv": 1}, {"recall": [1, 5, 6, 6], "npv": [1, 9]}]
    expected = mcdm_bc.compare(frame, panel).consensus
    pd.testing.assert_frame_equal(mcdm_bc.rank(frame, panel, consensus=True).flows, expected)


@pytest.mark.parametrize(
    "fields",
    [
        {"direction": "max", "s": 1},
        {"direction": "min", "preference": "level", "q": 0.2, "p": 1},
        {"direction": "min", "scale": "log", "preference": "vshape", "p": 2},
        {"direction": "target", "target": 3, "s": 1},
    ],
)
def test_flow_bounds_are_attained_by_crisp_matrices(fields):
    trapezoids = make_random_trapezoids(np.random.default_rng(1), 3, 1)
    criteria = {"x": fields | {"weight": 1}}
    bounds = analysis.fuzzy_flows(mcdm_bc.rank(make_fuzzy_frame(trapezoids), criteria)).sort_index()
    candidates = [(low, np.clip(3, low, high), high) for low, *_, high in trapezoids[:, 0]]
    phi = [
        mcdm_bc.rank(pd.DataFrame({"x": values}), criteria).flows["phi"].sort_index()
        for values in itertools.product(*candidates)
    ]
    np.testing.assert_allclose(bounds["low"], np.min(phi, axis=0), atol=1e-9)
    np.testing.assert_allclose(bounds["high"], np.max(phi, axis=0), atol=1e-9)


@pytest.mark.parametrize(
    ("direction", "expected"), [("max", {"b": ("a",)}), ("min", {"a": ("b",)})]
)
def test_dominance_requires_every_vertex(direction, expected):
    frame = pd.DataFrame({"x": ["H", "M", "(0.1, 0.6, 1.1)"]}, list("abc"))
    assert analysis.dominated(mcdm_bc.rank(frame, {"x": {"direction": direction}})) == expected


@pytest.mark.parametrize("expert_count", [1, 3])
def test_acceptability_equals_a_plain_monte_carlo_loop(expert_count):
    rng, iteration_count = np.random.default_rng(2), 6000
    ratings = np.array(
        [
            make_random_trapezoids(rng, 4, 3) + rng.integers(4, size=(4, 1, 1)) * [[1], [0], [1]]
            for _ in range(expert_count)
        ]
    )
    weight_trapezoids, signs = make_random_trapezoids(rng, 3), np.array([1, -1, 1])
    criteria = {
        name: {"weight": list(weight), "direction": "max" if sign > 0 else "min", "s": 0.8}
        for name, weight, sign in zip("xyz", weight_trapezoids, signs, strict=True)
    }
    matrices = {
        f"E{index}": mcdm_bc.decision.DecisionMatrix(make_fuzzy_frame(trapezoids))
        for index, trapezoids in enumerate(ratings)
    }
    ranking = mcdm_bc.rank(mcdm_bc.decision.pool_expert_matrices(matrices, "panel"), criteria)

    panels = rng.integers(expert_count, size=(iteration_count, expert_count))
    pooled_vertices = np.moveaxis(ratings[panels].mean(axis=1), -1, 0)
    sampled_values = make_distribution(*pooled_vertices).rvs(random_state=rng)
    sampled_weights = make_distribution(*weight_trapezoids.T).rvs((iteration_count, 3), rng)
    rank_counts = np.zeros((4, 4))
    for values, weights in zip(sampled_values * signs, sampled_weights, strict=True):
        differences = np.maximum(values[:, None] - values, 0)
        preferences = (1 - np.exp(-(differences**2) / (2 * 0.8**2))) @ weights
        phi = preferences.sum(axis=1) - preferences.sum(axis=0)
        rank_counts[np.argsort(-phi), range(4)] += 1

    acceptability = analysis.rank_acceptability(ranking)
    assert acceptability.values == ("fuzzy cells" if expert_count == 1 else "experts")
    # The standard error of the difference is at most 0.013.
    np.testing.assert_allclose(
        acceptability.ranks.sort_index(), rank_counts / iteration_count, atol=0.035
    )
