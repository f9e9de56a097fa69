import io
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.image import imread
from sklearn.decomposition import PCA

import mcdm_bc
from mcdm_bc import charts
from mcdm_bc.diagnostics import Option
from mcdm_bc.presentation.plots.style import FIGURE_WIDTH, save_figure
from tests.assertions import raises_diagnostic
from tests.runs.synthetic import simulate_run


def get_legend_colors(figure):
    """Return the hex color of each candidate in the legend of `figure`."""
    legend = figure.legends[0]
    pairs = zip(legend.texts, legend.legend_handles, strict=True)
    return {text.get_text().split(" (")[0]: to_hex(line.get_color()) for text, line in pairs}


def get_row_labels(figure):
    return [text.get_text() for text in figure.axes[0].get_yticklabels()]


@pytest.mark.parametrize(
    "name", sorted(set(charts.__all__) - {"critical_difference", "sites", "subgroups"})
)
def test_each_chart_is_a_figure_with_an_svg_repr(run, name):
    figure = getattr(charts, name)(run)
    assert isinstance(figure, Figure)
    assert ElementTree.fromstring(figure._repr_svg_()).tag.endswith("svg")


def test_rainbow_bar_widths_equal_the_contributions(matrix):
    ranking = mcdm_bc.rank(matrix, "screening")
    figure = charts.rainbow(ranking)
    widths = np.array([[bar.get_width() for bar in bars] for bars in figure.axes[0].containers])
    assert get_row_labels(figure) == list(ranking.alternatives)
    assert pytest.approx((ranking.criterion_flows * ranking.weights).to_numpy()) == widths.T


def test_many_criteria_are_pooled_without_changing_the_net_flow():
    frame = pd.DataFrame(np.random.default_rng(0).random((4, 20))).add_prefix("c")
    ranking = mcdm_bc.rank(frame, {name: {"weight": 1, "direction": "max"} for name in frame})
    containers = charts.rainbow(ranking).axes[0].containers
    assert len(containers) == 13
    sums = np.sum([[bar.get_width() for bar in bars] for bars in containers], axis=0)
    assert sums == pytest.approx(ranking.flows["phi"].to_numpy())


def test_diamond_height_is_proportional_to_the_net_flow(matrix):
    flows = mcdm_bc.rank(matrix, "screening").flows
    axes = charts.diamond(matrix, "screening").axes[0]
    (markers,) = axes.collections
    np.testing.assert_allclose(markers.get_offsets(), flows[["phi_plus", "phi_minus"]])
    x, y = (markers.get_offset_transform() - axes.transData).transform(markers.get_offsets()).T
    scale = y[0] / flows["phi"].iloc[0]
    np.testing.assert_allclose(y, scale * flows["phi"], atol=1e-12)
    np.testing.assert_allclose(x, scale * (flows["phi_plus"] + flows["phi_minus"]))
    assert get_row_labels(axes.figure) == list(flows.index)


def test_walking_weights_match_a_ranking_under_the_changed_weight(matrix):
    ranking = mcdm_bc.rank(matrix, "screening")
    panels = charts.walking_weights(ranking).axes
    for axes, (name, weight) in zip(panels, ranking.weights.items(), strict=True):
        *flow_lines, weight_line = axes.lines
        assert weight_line.get_xdata()[0] == weight
        weights = ranking.weights * 0.4 / (1 - weight)
        weights[name] = 0.6
        expected = mcdm_bc.rank(matrix, "screening", weights=weights.to_dict()).flows["phi"]
        actual = [np.interp(0.6, *line.get_data()) for line in flow_lines]
        np.testing.assert_allclose(actual, expected[ranking.alternatives], atol=1e-12)


def test_gaia_labels_its_axes_with_the_explained_variance(matrix):
    ranking = mcdm_bc.rank(matrix, "screening")
    u_ratio, v_ratio = PCA(2).fit(ranking.criterion_flows).explained_variance_ratio_
    axes = charts.gaia(ranking).axes[0]
    assert axes.get_xlabel().startswith(f"U ({u_ratio:.1%}")
    assert axes.get_ylabel().startswith(f"V ({v_ratio:.1%}")
    assert "Decision axis π" in [text.get_text() for text in axes.texts]


def test_saved_png_has_300_dpi_and_pdf_has_truetype_fonts(matrix, tmp_path):
    _, pdf_path, png_path = save_figure(charts.diamond(matrix), tmp_path, "diamond", False)
    assert imread(png_path).shape[1] == 300 * FIGURE_WIDTH
    assert b"/FontFile2" in pdf_path.read_bytes()


def test_layout_is_recomputed_after_a_rendered_figure_changes(matrix):
    figure = charts.fuzzy_flows(matrix)
    assert figure._repr_svg_() == figure._repr_svg_()
    top = figure.axes[0].get_position().y1
    figure.axes[0].set_title("A title")
    figure._repr_svg_()
    assert figure.axes[0].get_position().y1 < top - 0.03


def test_charts_accept_every_source_type(run):
    ranking = mcdm_bc.rank(run, "confirmation")
    for arguments in [
        (ranking,),
        (run, "confirmation"),
        (run.directory, ranking),
        (mcdm_bc.explain(run, "confirmation"),),
    ]:
        assert get_row_labels(charts.network(*arguments)) == list(ranking.alternatives)
    assert list(get_legend_colors(charts.roc(run, ranking))) == list(ranking.alternatives)


def test_candidate_colors_are_consistent_across_charts(run):
    colors = get_legend_colors(charts.roc(run))
    assert len(set(colors.values())) == 4
    assert get_legend_colors(charts.learning_curves(run)) == colors
    assert (
        get_legend_colors(charts.calibration(run, candidates=["<script>", "lr"])).items()
        <= colors.items()
    )
    marker_colors = charts.network(run).axes[0].collections[0].get_facecolors()
    assert list(map(to_hex, marker_colors)) == list(colors.values())


def test_acceptability_label_names_the_sampled_inputs(run):
    assert "weights and cases" in charts.acceptability(run).axes[0].get_xlabel()
    assert (
        "sampling the weights)" in charts.acceptability(run.matrix, "general").axes[0].get_xlabel()
    )


def test_the_heat_map_has_a_cell_for_each_candidate(run):
    axes = charts.resampler_heat_map(run, metric="sensitivity").axes[0]
    assert [text.get_text() for text in axes.texts] == [
        f"{value:.3f}" for value in run.matrix["recall"]
    ]


def test_special_characters_in_names_are_rendered_literally():
    names = ["_hidden", r"$\frac$", "<b>&", "模型"]
    figure = charts.roc(simulate_run(dict(zip(names, [3, 2.5, 2, 1.5], strict=True))))
    svg_text = "".join(ElementTree.fromstring(figure._repr_svg_()).itertext())
    assert all(name in svg_text for name in names)


def test_run_without_a_winner_can_be_plotted():
    assert set(get_legend_colors(charts.roc(simulate_run({"a": 0, "b": 0})))) == {"a", "b"}


def test_figure_supports_savefig(matrix):
    buffer = io.BytesIO()
    charts.gaia(matrix).savefig(buffer, format="pdf")
    assert buffer.getvalue().startswith(b"%PDF")


def test_invalid_chart_requests_raise_diagnostics(run, matrix):
    minimal_run = simulate_run({"a": 2})
    for plot, *expected in [
        (lambda: charts.roc(matrix), "run-required"),
        (lambda: charts.roc(run, candidates=["lr+smoet"]), "unknown-name", "mean 'lr+smote'"),
        (lambda: charts.sweep(run, metric="fit_time"), "unknown-name", "metric", "fit_time"),
        (lambda: charts.roc(run, mcdm_bc.rank(matrix)), "ranking-run-mismatch"),
        (lambda: charts.acceptability(run, mcdm_bc.rank(matrix)), "ranking-run-mismatch"),
        (lambda: charts.learning_curves(minimal_run), "no-learning-curves", Option("probes", True)),
        (lambda: charts.importance(minimal_run), "no-importance", "importance = true"),
        (lambda: charts.sweep(minimal_run), "no-sweep", "sweep = true"),
        (lambda: charts.sites(minimal_run), "no-sites", "site='COL'"),
    ]:
        with raises_diagnostic(*expected):
            plot()


@pytest.mark.slow
def test_charts_load_lazily_without_pyplot(run):
    code = (
        "import sys, mcdm_bc; mcdm_bc.charts.roc(sys.argv[1])._repr_svg_(); "
        "print('matplotlib.pyplot' in sys.modules)"
    )
    assert (
        subprocess.check_output([sys.executable, "-c", code, run.directory], text=True) == "False\n"
    )
