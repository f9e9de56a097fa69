"""A table's headers label its criteria in every output, and its alternatives are not models."""

import html
import json
import re

import pandas as pd
import pytest

import mcdm_bc

DEVICES = """Device,Cost (USD),Sensitivity,True negative rate,Comfort
Mammography,"(80, 100, 150)",0.85,0.90,Low
Tomosynthesis,"(150, 200, 300)",0.88,0.92,Low
Ultrasound,"(100, 150, 250)",0.80,0.85,High
MRI,"(600, 1000, 2000)",0.95,0.97,Medium
Thermography,"(50, 150, 200)",0.60,0.70,Very High
"""
WEIGHTS = "criterion,weight,direction\nCost (USD),H,min\nSensitivity,VH,max\n"
WEIGHTS += "True negative rate,VH,max\nComfort,M,max\n"
FOREIGN_TERMS = re.compile(r"recall|spec\.|specificity|model|candidate|classifier", re.IGNORECASE)


@pytest.fixture
def arguments(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "devices.csv").write_text(DEVICES)
    (tmp_path / "weights.csv").write_text(WEIGHTS)
    (tmp_path / "cost.csv").write_text(WEIGHTS.replace("VH", "VL"))
    return "devices.csv", "-c", "weights.csv"


@pytest.mark.parametrize("command", [["rank"], ["rank", "-c", "cost.csv"], ["explain"]])
def test_terminal_shows_the_headers(mcdm, arguments, command):
    output = mcdm(*command, *arguments).output
    assert "Sensitivity" in output
    assert not FOREIGN_TERMS.findall(output)


def test_exported_analyses_have_the_headers(arguments):
    explanation = mcdm_bc.explain("devices.csv", "weights.csv")
    texts = {
        analysis.name: analysis.table().to_csv() for analysis in explanation.applicable_analyses
    }
    assert all("Sensitivity" in texts[name] for name in ("stability", "pair", "duplicates", "gaia"))
    assert not FOREIGN_TERMS.findall("".join(texts.values()))


@pytest.mark.slow
def test_report_and_its_tables_have_the_headers(mcdm, arguments, tmp_path):
    mcdm("report", *arguments, "-o", "report.html", "--tables", "tables")
    page = (tmp_path / "report.html").read_text()
    texts = [html.unescape(re.sub(r"(?s)<(script|style).*?</\1>|<[^>]*>", " ", page))]
    texts += [path.read_text() for path in (tmp_path / "tables").glob("*.tex")]
    assert "Sensitivity" in texts[0]
    assert not FOREIGN_TERMS.findall(" ".join(texts))


def test_json_keys_and_python_lookups_use_the_known_names(mcdm, arguments):
    document = json.loads(mcdm("rank", *arguments, "--format", "json").stdout)
    assert document["values"]["MRI"]["recall"] == 0.95
    ranking = mcdm_bc.rank("devices.csv", "weights.csv")
    assert ranking.values.loc["MRI", "specificity"] == 0.97
    assert ranking.labels == {"recall": "Sensitivity", "specificity": "True negative rate"}


def test_a_label_does_not_contradict_the_displayed_values():
    frame = pd.DataFrame({"Sensitivity (%)": [90, 80], "neg_log_loss": [-0.2, -0.3]}, ["a", "b"])
    assert mcdm_bc.rank(frame).labels == {"recall": "Sensitivity"}
