"""Tests of the report in Chromium. Each also fails on any request, dialog or console message."""

import json
import re
import shlex
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest

import mcdm_bc
from mcdm_bc.presentation.formatting import format_proportion
from tests.report.test_page import extract_svgs

pytestmark = pytest.mark.slow

CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-sync",
    "--disable-background-networking",
    "--disable-component-update",
]
READ_ROWS_SCRIPT = """rows => rows.map(row => ({
    rank: Number(row.querySelector(".rank").textContent),
    alternative: row.querySelector(".name").textContent,
    phi: Number(row.dataset.phi),
    printed: Array.from(row.querySelectorAll(".plus, .minus, .phi"), cell => cell.textContent),
}))"""


@pytest.fixture(scope="module")
def browser():
    executable = shutil.which("chromium") or shutil.which("chromium-browser")
    if executable is None:
        pytest.skip("needs chromium on the PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=CHROMIUM_FLAGS)


@pytest.fixture
def open_report(browser, mcdm, tmp_path):
    """A function that writes the report for its command-line arguments and opens it."""
    path, unexpected_events, pages = tmp_path / "report.html", [], []

    def write_and_open(*arguments, **page_options):
        assert mcdm("report", *arguments, "-o", path).exit_code == 0
        page = browser.new_page(**page_options)
        pages.append(page)
        for event in "console", "pageerror", "dialog":
            page.on(event, unexpected_events.append)
        page.on(
            "request",
            lambda request: request.url == path.as_uri() or unexpected_events.append(request.url),
        )
        page.goto(path.as_uri())
        return page

    yield write_and_open
    for page in pages:
        page.close()
    assert unexpected_events == []


@pytest.fixture
def assert_ranking(mcdm):
    """A function that asserts that the page's table equals the output of `mcdm-bc rank`."""

    def assert_same_ranking(page, *arguments):
        page_rows = page.locator(".flows:visible tbody tr").evaluate_all(READ_ROWS_SCRIPT)
        result = mcdm("rank", *arguments, "--top", len(page_rows), "--format", "json")
        expected_rows = json.loads(result.stdout)["ranking"]
        for row, expected_row in zip(page_rows, expected_rows[: len(page_rows)], strict=True):
            assert (row["rank"], row["alternative"]) == (
                expected_row["rank"],
                expected_row["alternative"],
            )
            assert row["phi"] == pytest.approx(expected_row["phi"], abs=1e-12)
            displayed_flows = [float(text.replace("−", "-")) for text in row["printed"]]
            flows = [expected_row[flow] for flow in ("phi_plus", "phi_minus", "phi")]
            assert displayed_flows == pytest.approx(flows[-len(displayed_flows) :], abs=0.000051)
        return [row["alternative"] for row in page_rows]

    return assert_same_ranking


def set_weight(page, criterion, weight):
    page.locator(f'input[name="{criterion}"]:visible').fill(str(weight))


def download_criteria(page, directory):
    with page.expect_download() as download:
        page.locator(".save:visible").click()
    download.value.save_as(directory / "saved.toml")
    return directory / "saved.toml"


def test_slider_flows_match_the_rank_command(open_report, assert_ranking, run, tmp_path):
    page = open_report(run.directory, "-c", "general", "-c", "screening")
    assert_ranking(page, run.directory)
    set_weight(page, "recall", 1.85)
    set_weight(page, "precision", 0)
    assert_ranking(page, run.directory, "--weight", "recall=1.85", "--weight", "precision=0")
    assert "as adjusted" in page.locator(".status:visible").inner_text()
    assert_ranking(page, run.directory, "-c", download_criteria(page, tmp_path))

    page.get_by_label("screening").check()
    assert_ranking(page, run.directory, "-c", "screening")
    set_weight(page, "npv", 0.07)
    assert_ranking(page, run.directory, "-c", "screening", "--weight", "npv=0.07")
    page.locator(".reset:visible").click()
    assert_ranking(page, run.directory, "-c", "screening")


def test_slider_reorders_table_and_rainbow_and_preserves_ties(
    open_report, assert_ranking, matrix, tmp_path
):
    matrix.to_csv(path := tmp_path / "results.csv")
    page = open_report(path)
    assert assert_ranking(page, path) == ["svm", "knn", "tree", "twin"]
    set_weight(page, "recall", 0.25)
    assert assert_ranking(page, path, "--weight", "recall=0.25") == ["knn", "svm", "tree", "twin"]
    assert page.locator(".first").inner_text() == "knn"

    ranking = mcdm_bc.rank(path, weights={"recall": 0.25})
    contributions = (ranking.criterion_flows * ranking.weights).to_numpy().ravel()
    zero = page.locator(".rainbow div").first.evaluate("e => e.style.getPropertyValue('--zero')")
    left, width = np.transpose(
        page.locator(".rainbow i").evaluate_all(
            "bars => bars.map(bar => [bar.style.left, bar.style.width].map(parseFloat))"
        )
    )
    signed_widths = np.where(left + width / 2 < float(zero.rstrip("%")), -width, width)
    assert signed_widths / width.max() == pytest.approx(
        contributions / np.abs(contributions).max(), abs=1e-3
    )


def test_last_positive_weight_cannot_be_zero(open_report, assert_ranking, matrix, tmp_path):
    matrix.to_csv(path := tmp_path / "results.csv")
    page = open_report(path)
    set_weight(page, "recall", 0)
    set_weight(page, "roc_auc", 0)
    page.locator('input[name="specificity"]').press("Home")
    assert_ranking(page, path, "--weight", "recall=0", "--weight", "roc_auc=0")


@pytest.mark.parametrize("criteria", ["screening", "critic", "ours.toml"])
def test_downloaded_criteria_reproduce_the_displayed_ranking(
    open_report, assert_ranking, matrix, tmp_path, monkeypatch, criteria
):
    monkeypatch.chdir(tmp_path)
    matrix.assign(neg_log_loss=[-0.3, -0.1, -0.2, -0.5]).to_csv("results.csv")
    (tmp_path / "own.csv").write_text('model,"cost ""€"""\nsvm,900\nknn,20\ntree,55\ntwin,1\n')
    (tmp_path / "ours.toml").write_text(
        "[scale]\nweight = [0.1, 0.2, 0.6]\n[criteria.recall]\nweight = 'weight'\n"
        "[criteria.neg_log_loss]\nweight = 0.4\npreference = 'linear'\nq = 0.05\np = 0.3\n"
    )
    source = ("results.csv", "--join", "own.csv")
    options = ("-c", criteria, "--weight", 'cost "€"=0.3:min', "--require", 'cost "€">1')
    page = open_report(*source, *options)
    assert_ranking(page, *source, "-c", download_criteria(page, tmp_path))
    page.get_by_label('Weight of cost "€"').fill("0.85")
    assert "twin" not in assert_ranking(page, *source, "-c", download_criteria(page, tmp_path))


def test_a_group_has_one_slider_and_is_saved_as_a_group(
    open_report, assert_ranking, matrix, tmp_path
):
    matrix.to_csv(source := tmp_path / "results.csv")
    ungrouped_name, *members = matrix.columns[:3]
    criteria = tmp_path / "groups.toml"
    criteria.write_text(
        f"[groups.rest]\nweight = 'H'\nmembers = {members}\n[criteria]\n{ungrouped_name} = 'M'\n"
    )
    page = open_report(source, "-c", criteria)
    assert page.locator(".weight").count() == 2
    page.get_by_label("Weight of rest").fill("0.1")
    assert_ranking(page, source, "-c", criteria, "--weight", "rest=0.1")
    assert_ranking(page, source, "-c", saved_path := download_criteria(page, tmp_path))
    assert mcdm_bc.rank(source, saved_path).groups == {"rest": members}


def test_html_in_names_is_escaped(open_report, assert_ranking, matrix, tmp_path):
    names = ["<script>", "</script><script>alert(1)</script>", "<img src=x>", "<!-- __proto__"]
    matrix.set_axis(pd.Index(names, name="model")).assign(**{"<i>": range(4)}).to_csv(
        path := tmp_path / "results.csv"
    )
    page = open_report(path, "--weight", "<i>=1:max")
    set_weight(page, "<i>", 2)
    assert sorted(assert_ranking(page, path, "--weight", "<i>=2:max")) == sorted(names)
    assert page.locator("script").count() == 2
    assert page.locator("img:not(figure img)").count() == 0


def test_layout_fits_phone_and_a4_widths(open_report, run):
    page = open_report(
        run.directory, "-c", "general", "-c", "clinical", viewport={"width": 360, "height": 700}
    )
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.evaluate("Array.from(document.images).every(image => image.naturalWidth > 0)")
    assert "<script>+smote" in page.locator(".matrix").first.inner_text()
    page.set_viewport_size({"width": 688, "height": 1000})  # A4 without margins
    page.emulate_media(media="print")
    assert page.evaluate("document.documentElement.scrollWidth") == 688
    assert page.locator(".flows:visible").count() == 2
    assert page.locator("input:visible, button:visible").count() == 0


def test_all_rankings_are_visible_without_javascript(open_report, matrix, tmp_path):
    matrix.to_csv(path := tmp_path / "results.csv")
    page = open_report(path, "-c", "screening", "-c", "confirmation", java_script_enabled=False)
    assert page.locator(".first:visible").all_inner_texts() == ["svm", "knn"]
    assert page.locator("#figure-rainbow").is_visible()
    assert page.locator("input:visible").count() == 0


def test_sliders_and_links_work_in_a_notebook_iframe(browser, matrix, tmp_path):
    iframe_html = mcdm_bc.report(matrix)._repr_html_()
    (tmp_path / "notebook.html").write_text(f"<meta charset=utf-8>{iframe_html}", encoding="utf-8")
    page = browser.new_page()
    page.goto((tmp_path / "notebook.html").as_uri())
    frame = page.frames[1]
    frame.get_by_role("link", name="Methods").click()
    assert frame.locator("#methods:target").is_visible()
    set_weight(frame, "recall", 0.25)
    assert frame.locator(".first").inner_text() == "knn"


def test_any_of_100_000_alternatives_can_rank_first(open_report, assert_ranking, matrix, tmp_path):
    values = np.random.default_rng(0).normal(0.7, 0.03, (100_000, 3)).round(4)
    values[77_777] = 0.95, 0.5, 0.5
    frame = pd.DataFrame(values, columns=matrix.columns).rename("m{}".format)
    frame.rename_axis("model").to_csv(path := tmp_path / "results.csv")
    page = open_report(path)
    assert "m77777" not in assert_ranking(page, path)
    set_weight(page, "specificity", 0)
    set_weight(page, "roc_auc", 0)
    page.locator(".more").click()
    displayed_names = assert_ranking(
        page, path, "--weight", "specificity=0", "--weight", "roc_auc=0"
    )
    assert (displayed_names[0], len(displayed_names)) == ("m77777", 125)
    assert page.locator(".matrix tbody tr:visible").count() == 125


def compute_expected_errors(mcdm, cases, *arguments):
    """Return false negatives and false positives per 1,000 by candidate, from `rank`'s output."""
    values = json.loads(mcdm("rank", *arguments, "--format", "json").stdout)["values"]
    positive_count = 1000 * (cases["diagnosis"] == "malignant").mean()
    return {
        name: [
            positive_count * (1 - rates["recall"]),
            (1000 - positive_count) * (1 - rates["specificity"]),
        ]
        for name, rates in values.items()
    }


def has_rounded_values(cells, expected):
    return [int(text) for text in cells.all_inner_texts()] == pytest.approx(expected, abs=0.501)


def test_each_threshold_rule_matches_the_rank_command(
    open_report, assert_ranking, mcdm, default_rule_run, cases
):
    base_arguments = default_rule_run.directory, "-c", "screening"
    page = open_report(*base_arguments)
    winner = assert_ranking(page, *base_arguments)[0]
    rows = page.locator(".cut-offs tbody tr").all()
    assert len(rows) == 8
    for row in rows:
        row.locator("input").check()
        rule = row.locator("input").get_attribute("data-rule")
        arguments = (*base_arguments, "--cutoff", rule) if rule else base_arguments
        order, errors = (
            assert_ranking(page, *arguments),
            compute_expected_errors(mcdm, cases, *arguments),
        )
        assert has_rounded_values(row.locator("td"), errors[winner])
        assert has_rounded_values(
            page.locator(".status :is(.false-negatives, .false-positives)"), errors[order[0]]
        )
        error_cells = page.locator(".flows :is(.false-negatives, .false-positives)")
        assert has_rounded_values(error_cells, [count for name in order for count in errors[name]])
    false_negatives = [int(row.locator("td").first.inner_text()) for row in rows]
    assert false_negatives == sorted(false_negatives)


def test_displayed_command_reproduces_saved_threshold_and_weights(
    open_report, assert_ranking, run, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "our ratings (2).csv").write_text("model,ease\nlr,2\n<script>,1\n")
    arguments = run.directory, "--join", "our ratings (2).csv", "--weight", "ease=0.2:max"
    page = open_report(*arguments)  # the study's recall target overrides a criteria file's rule
    set_weight(page, "precision", 1.5)
    page.get_by_label("Aim to clear 95%").check()
    assert_ranking(page, *arguments, "--weight", "precision=1.5", "--cutoff", "specificity>=0.95")
    download_criteria(page, tmp_path).rename("weights.toml")
    assert_ranking(page, run.directory, *shlex.split(page.locator(".weights code").inner_text()))
    page.locator(".cut-offs input:checked").press("ArrowDown")
    assert page.locator(".cut-offs input:checked:focus").count() == 1


def test_error_counts_fit_the_first_screen_of_a_phone(open_report, mcdm, run, cases):
    title = "A long title for the committee that will have to choose among these models"
    page = open_report(run.directory, "--title", title, viewport={"width": 375, "height": 553})
    winner = mcdm_bc.rank(run).winners[0]
    counts = page.locator(":is(#false_negatives, #false_positives) b")
    assert has_rounded_values(counts, compute_expected_errors(mcdm, cases, run.directory)[winner])
    assert counts.last.bounding_box()["y"] + counts.last.bounding_box()["height"] < 553
    assert not re.search("φ|net flow|npv|VH", page.locator("#recommendation").inner_text())

    comparison_table = page.locator(".scroll", has_text="winner better").first
    comparison_table.evaluate("table => (table.scrollLeft = 1000)")
    assert comparison_table.locator("tbody th").first.bounding_box()["x"] >= 0


def assert_every_table_is_printed(page, directory):
    if shutil.which("pdftotext") is None:
        pytest.skip("needs pdftotext on the PATH")
    page.pdf(path=directory / "report.pdf", format="A4")
    pdf_text = subprocess.check_output(
        ["pdftotext", "-raw", directory / "report.pdf", "-"], text=True
    )
    compact_text = "".join(pdf_text.split())
    rows = page.locator("tbody tr:not([hidden])").all_text_contents()
    assert len(rows) > 10
    assert [row for row in rows if "".join(row.split()) not in compact_text] == []
    # Content wider than the page would be scaled down or clipped in print.
    page.set_viewport_size({"width": 688, "height": 1000})
    page.emulate_media(media="print")
    assert page.evaluate("document.documentElement.scrollWidth") == 688


def test_every_table_of_a_run_is_printed_and_no_chart_shrinks(open_report, run, tmp_path):
    page = open_report(run.directory, "-c", "general", "-c", "screening")
    assert page.locator(".collapsible:not(:visible)").count() > 3
    assert_every_table_is_printed(page, tmp_path)
    scales = page.locator("img:visible").evaluate_all(
        "all => all.map(i => i.width / i.naturalWidth)"
    )
    sizes = re.findall(r"font(?:-size)?: [^;]*?([\d.]+)px", " ".join(extract_svgs(page.content())))
    assert min(scales) * min(map(float, sizes)) >= 6.9


def test_every_column_of_a_wide_matrix_is_printed(open_report, tmp_path):
    columns = [f"external_validation_sensitivity_at_site_{n}" for n in range(14)]
    names = pd.Index([f"A model with a long name, number {n}" for n in range(6)], name="model")
    values = np.random.default_rng(0).uniform(1e4, 9e4, (6, 14)).round(1)
    pd.DataFrame(values, names, columns).to_csv(path := tmp_path / "wide.csv")
    page = open_report(path, *(f"--weight={name}=1:max" for name in columns))
    assert page.locator(".matrix td").count() == values.size
    assert_every_table_is_printed(page, tmp_path)


def test_adjusted_weights_carry_over_in_proportion_and_survive_a_round_trip(
    open_report, assert_ranking, default_rule_run
):
    arguments = default_rule_run.directory, "-c", "screening"
    page = open_report(*arguments)
    set_weight(page, "roc_auc", 0.6)  # from 0.75; the file has 0.25 for other types of rule
    page.get_by_label("Balance the two").check()
    assert_ranking(page, *arguments, "--cutoff", "best mcc", "--weight", "roc_auc=0.2")
    page.get_by_label("Aim to find 95%").check()
    assert_ranking(page, *arguments, "--weight", "roc_auc=0.6")

    # Only recall is left, and the file gives it no weight under a recall target.
    page.get_by_label("Balance the two").check()
    zero_names = ["npv", "roc_auc", "specificity", "pr_auc"]
    for name in zero_names:
        set_weight(page, name, 0)
    page.get_by_label("Aim to find 95%").check()
    assert_ranking(page, *arguments)
    page.get_by_label("Balance the two").check()
    zero_weights = [f"--weight={name}=0" for name in zero_names]
    assert_ranking(page, *arguments, "--cutoff", "best mcc", *zero_weights)


def test_status_gives_the_range_of_tied_winners_errors(open_report, tmp_path):
    y_true = np.arange(200) % 2
    risks = 0.3 + 0.4 * y_true + np.linspace(-0.25, 0.25, 200)
    table = pd.DataFrame({"died": y_true, "a": risks, "b": 0.8 * risks})  # with equal AUCs
    mcdm_bc.score(table, "died", positive=1, columns=["a", "b"], out=tmp_path / "run")
    (tmp_path / "auc.toml").write_text("[criteria]\nroc_auc = 1")
    page = open_report(tmp_path / "run", "-c", tmp_path / "auc.toml")
    low, high = 5 * (table.loc[y_true == 1, ["a", "b"]] < 0.5).sum()
    assert page.locator(".first").inner_text() == "a and b"
    assert page.locator(".status .false-negatives").inner_text() == f"{low} to {high}"
    assert "positive from a predicted risk of 50.0%" in page.locator("#threshold").inner_text()


def test_long_rival_table_expands(open_report, tmp_path):
    index = pd.MultiIndex.from_product([range(3), range(40)], names=["dataset", "model"])
    table = pd.DataFrame({"recall": np.random.default_rng(0).uniform(0.6, 0.9, 120)}, index)
    table.rename("m{}".format).to_csv(path := tmp_path / "results.csv")
    rivals = open_report(path).locator("#rivals")
    assert rivals.locator("tbody tr:visible").count() == 25
    rivals.get_by_text("Show the other 14").click()
    assert rivals.locator("tbody tr:visible").count() == 39


def test_first_screen_has_the_confidence_set_and_text_columns_stay_wide(open_report, run):
    page = open_report(run.directory, viewport={"width": 375, "height": 700})
    explanation = mcdm_bc.explain(run)
    rows = page.locator("#uncertainty tbody tr").all_inner_texts()
    assert len(rows) == len(explanation.ranking.alternatives) - 1
    for name, probability, membership in map(str.split, rows):
        assert probability == format_proportion(explanation.p_beats_winner[name])
        assert (membership == "yes") == (name in explanation.confidence_set)
    assert "Cut-off: set for 90% recall in training" in page.locator("#threshold").inner_text()
    meaning_box = page.locator("td.text", has_text="Harmonic mean").bounding_box()
    assert 300 < meaning_box["width"] <= 375 - meaning_box["x"]
