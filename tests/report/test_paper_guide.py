"""The numbers and the manuscript in docs/guides/write-a-paper.md agree with the product."""

import math
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import mcdm_bc
from mcdm_bc.presentation.report.page import Report
from tests.report.test_tables import make_tables_report

ROOT = Path(__file__).parents[2]
SHEET = ROOT / "examples/scanners/ratings.csv"
GUIDE = (ROOT / "docs/guides/write-a-paper.md").read_text(encoding="utf-8")
RIVALS = ["Birch", "Alder", "Dogwood"]


def read_row(label):
    """Return the numeric cells of the row `label` in the guide's hand calculation."""
    section = GUIDE.partition("by hand\n")[2]
    (row,) = re.findall(rf"^\| {re.escape(label)} \|(.*)", section, re.MULTILINE)
    return np.array(re.findall(r" ([\d.]+) (?=\|)", row), float)


def approx(expected):
    """Return a matcher for `expected`, to the guide's four decimal places."""
    return pytest.approx(expected, abs=5e-5)


@pytest.fixture(scope="module")
def explanation():
    return mcdm_bc.explain(SHEET)


def test_hand_calculation_follows_from_its_own_inputs():
    indices = {}
    for pair in [("Cedar", rival) for rival in RIVALS] + [(rival, "Cedar") for rival in RIVALS]:
        d = ((read_row(pair[0]) - read_row(pair[1])) * [1, 1, 1, -1]).clip(0)
        gaussian = 1 - math.exp(-(d[0] ** 2) / (2 * 0.25**2))
        preferences = np.clip([gaussian, d[1] / 0.5, d[2] / 0.5, (d[3] - 5) / 40], 0, 1)
        indices[pair] = preferences @ read_row("Weight")
        expected = [*preferences, indices[pair]]
        assert read_row(" over ".join(pair)) == pytest.approx(expected, abs=3e-4)
    net_flow = np.mean([indices["Cedar", rival] - indices[rival, "Cedar"] for rival in RIVALS])
    assert read_row("φ")[-1] == pytest.approx(net_flow, abs=1e-4)


def test_hand_calculation_equals_the_product(explanation):
    ranking = explanation.ranking
    assert read_row("Weight") == approx(ranking.weights.to_numpy())
    for name in ranking.alternatives:
        assert read_row(name) == approx(ranking.values.loc[name].to_numpy())
    for rival in RIVALS:
        for a, b in ("Cedar", rival), (rival, "Cedar"):
            actual = [*ranking.preference(a, b), explanation.preference_matrix.loc[a, b]]
            assert read_row(f"{a} over {b}") == approx(actual)
    for label, column in {"φ+": "phi_plus", "φ−": "phi_minus", "φ": "phi"}.items():
        assert read_row(label)[-1] == approx(ranking.flows.loc["Cedar", column])


def test_tables_support_the_guides_conclusions():
    tables = make_tables_report(SHEET).tables
    frames = {name: table.frame for name, table in tables.items()}
    assert all(f"`{name}`" in GUIDE for name in tables)
    assert frames["ratings"].loc["Cedar", "Image quality"].to_dict() == {
        "E1": "M",
        "E2": "M",
        "E3": "H",
    }
    assert frames["fuzzy-matrix"].loc["Cedar", "Image quality"] == "(0.333, 0.583, 0.833)"
    assert frames["decision-matrix"].loc["Cedar", "Price (k€)"] == 55
    assert frames["ranking"].loc[(2, "Birch"), "P(beats winner)"] == pytest.approx(0.44, abs=0.03)
    assert frames["experts"].filter(like="rank").idxmin().tolist() == [
        "Cedar",
        "Birch",
        "Birch",
        "Cedar",
    ]
    assert "W is 0.467" in tables["experts"].caption
    assert frames["stability"].loc["Usability", "Same winner to"] == pytest.approx(0.36, abs=5e-4)
    method_winners = frames["other-methods"].filter(like="rank").idxmin()
    assert method_winners.tolist() == ["Cedar", "Cedar", "Birch", "Birch", "Birch"]


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_manuscript_compiles(explanation, tmp_path):
    make_tables_report(SHEET).save_tables(tmp_path / "tables")
    figures = {"diamond": mcdm_bc.charts.diamond(explanation)}
    Report("", figures, {}).save_figures(tmp_path / "figures")
    (tmp_path / "paper.tex").write_text(re.search(r"```latex\n(.*?)```", GUIDE, re.DOTALL)[1])
    command = ["pdflatex", "-halt-on-error", "-interaction=batchmode", "paper.tex"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    assert "Overfull" not in (tmp_path / "paper.log").read_text("latin-1")
    text = subprocess.check_output(["pdftotext", tmp_path / "paper.pdf", "-"], encoding="utf-8")
    assert "0.1810" in text
    assert text.count("Dogwood") == 2  # in the table and in the figure
