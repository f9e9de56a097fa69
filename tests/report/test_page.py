import base64
import html
import re
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

import mcdm_bc
from mcdm_bc import charts
from mcdm_bc.diagnostics import Cell, Diagnostic, Option
from mcdm_bc.evaluation.tasks import describe_failure
from mcdm_bc.metrics import METRICS
from mcdm_bc.persistence import save_run
from mcdm_bc.presentation.report import views
from mcdm_bc.presentation.report.figures import build_shaded_tables
from mcdm_bc.presentation.report.privacy import redact_rankings, strip_directories
from mcdm_bc.presentation.report.views import (
    describe_headline,
    describe_hyperparameters,
    describe_target_rate,
)
from mcdm_bc.runs import make_run
from mcdm_bc.statistics.intervals import compute_metric_intervals
from tests.assertions import assert_diagnostic, raises_diagnostic
from tests.runs.synthetic import simulate_run


def extract_visible_text(page):
    markup = re.sub(r"(?s)<(script|style)\b.*?</\1>", "", page)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", markup)).split())


def extract_svgs(page):
    return [base64.b64decode(svg).decode() for svg in re.findall(r'svg\+xml;base64,([^"]*)', page)]


@pytest.fixture(scope="module")
def report(run):
    return mcdm_bc.report(run.directory, ["screening", "general"])


def test_a_full_run_has_every_chart(report):
    inapplicable_charts = {"critical_difference", "sites", "subgroups"}
    assert set(report.figures) == set(charts.__all__) - inapplicable_charts
    assert len([ElementTree.fromstring(svg) for svg in extract_svgs(report.html)]) == len(
        report.figures
    )


def test_explain_summary_precedes_the_ranking(run, report):
    explanation, text = mcdm_bc.explain(run, "screening"), extract_visible_text(report.html)
    opening = text[: text.index("The net flow φ")]
    # The report renders the two sentences on error counts as a table.
    verdict, _, _, *other_sentences = explanation.summary
    assert all(sentence in opening for sentence in [verdict, *other_sentences])
    assert f"Corrected {explanation.corrected.scores['corrected']['recall']:.1%}" in opening
    assert "This is internal validation, and not a medical device." in opening


def test_recall_target_is_reported_with_the_held_out_recall(run, report):
    winner = mcdm_bc.rank(run, "screening").winners[0]
    estimate, low, high = run.intervals.loc[winner, "recall"]
    assert "aimed at a recall of 90%" in extract_visible_text(report.html)
    assert f"reached {estimate:.1%} (95% interval {low:.1%}–{high:.1%})" in extract_visible_text(
        report.html
    )


def test_per_model_recall_target_is_reported(run):
    modified_run = replace(run, rule_texts={**run.rule_texts, "lr+smote": "recall>=0.8"})
    assert "a recall of 80%" in describe_target_rate(
        modified_run, "lr+smote", compute_metric_intervals(run.bootstrap)
    )


def test_the_matrix_has_each_value_with_its_interval(run, report):
    for value, low, high in compute_metric_intervals(run.bootstrap).xs("npv", level=1).to_numpy():
        assert f"{value:.3f}<small>{low:.3f}–{high:.3f}</small>" in report.html


def test_matrix_and_explanation_agree_on_target_rate_intervals(cases):
    run = mcdm_bc.evaluate(
        cases, "diagnosis", models=["nb"], resamplers=["none"], holdout=0.4, probes=False, jobs=1
    )
    ranking = mcdm_bc.rank(run, {"recall": 1}, cutoff="recall>=0.8")
    explanation = mcdm_bc.explain(ranking)
    recalls = explanation.intervals.xs("recall", level=1).loc[ranking.alternatives]
    unadjusted_recalls = (
        compute_metric_intervals(explanation.run.bootstrap)
        .xs("recall", level=1)
        .loc[ranking.alternatives]
    )
    assert not np.allclose(recalls, unadjusted_recalls, atol=0.001)
    [[column]] = build_shaded_tables(ranking, row_count=4)
    expected = [f"{low:.3f}–{high:.3f}" for _, low, high in recalls.to_numpy()]
    assert [cell.interval for cell in column.cells] == expected


def test_blend_weights_are_not_described_as_hyperparameters(cases):
    models = ["lr", "nb", "blend"]
    blend_run = mcdm_bc.evaluate(
        cases, "diagnosis", models=models, resamplers=["none"], folds=2, probes=False, jobs=1
    )
    assert "tuned to C = " in " ".join(describe_hyperparameters(blend_run, "lr"))
    assert "tuned" not in " ".join(describe_hyperparameters(blend_run, "blend"))
    assert describe_headline(blend_run, "blend") == "A blend of lr and nb"


@pytest.mark.slow
@pytest.mark.usefixtures("blank_charts")
def test_each_criteria_file_has_intervals_for_its_threshold_rule(default_rule_run):
    page = mcdm_bc.report(default_rule_run, ["screening", "confirmation"]).html
    second_file_html = re.sub(r"(?s)<template>.*?</template>", "", page).split('class="file"')[2]
    intervals = mcdm_bc.explain(default_rule_run, "confirmation").intervals.xs("recall", level=1)
    for value, low, high in intervals.to_numpy():
        assert f"{value:.3f}<small>{low:.3f}–{high:.3f}</small>" in second_file_html
    assert "For this ranking the cut-off was set for 95% specificity" in page


@pytest.mark.slow
@pytest.mark.usefixtures("blank_charts")
def test_criterion_colors_are_consistent_across_criteria_files(matrix):
    page = mcdm_bc.report(matrix, ["screening", "confirmation", "general"]).html
    swatches = re.findall(r'swatch when-live" style="background: (#\w+)"></i>([\w ]+)', page)
    assert len(swatches) > len(set(swatches)) == len(dict(swatches)) == 3


@pytest.mark.parametrize(
    ("description", "expected"),
    [
        ("On 12/03/2026; recall / precision, cost in € /patient /year counts less.", None),
        ("In € /patient/year. See notes.txt and/or ask.", None),
        ("Adjusted from /data/a b/my weights.toml.", "Adjusted from my weights.toml."),
        (r"Kept in C:\Users\jo\trial", "Kept in trial"),
        ("Kept in /home/jo/trial", "Kept in trial"),
    ],
)
def test_only_directories_are_stripped_from_descriptions(matrix, description, expected):
    ranking = mcdm_bc.rank(matrix)
    ranking = replace(
        ranking, criteria_config=replace(ranking.criteria_config, description=description)
    )
    assert redact_rankings([ranking], [])[0].criteria_config.description == (
        expected or description
    )


def test_report_contains_no_sample_values(run, report, cases):
    all_text = " ".join([report.html, *extract_svgs(report.html)])
    numbers = {f"{float(n):.6f}" for n in re.findall(r"\d\.\d{6,}", all_text)}
    y_proba = np.concatenate([candidate.predictions.probability for candidate in run.candidates])
    sample_values = {f"{abs(value):.6f}" for value in [*cases["b"], *y_proba]}
    # a few SVG coordinates match by chance
    assert len(sample_values & numbers) < 0.01 * len(sample_values)


@pytest.mark.usefixtures("blank_charts")
def test_report_contains_no_directory_names(mcdm, matrix, run, report, tmp_path):
    assert "private folder" not in report.html
    assert str(run.directory.parents[1]) not in report.html
    for directory_name in "first author", "second author":
        (tmp_path / directory_name).mkdir()
        (tmp_path / directory_name / "ours.toml").write_text(
            f"description = 'Adjusted from {tmp_path}/old.toml.'\n[criteria.recall]\nweight = 1"
        )
    matrix.to_csv(tmp_path / "results.csv")
    (tmp_path / "ratings.csv").write_text("model,ease\nsvm,1\nknn,2\nstranger,3\n")
    options = ["--join", tmp_path / "ratings.csv", "-o", "-"]
    options += ["-c", tmp_path / "first author/ours.toml"]
    options += ["-c", tmp_path / "second author/ours.toml"]
    page = mcdm("report", tmp_path / "results.csv", *options).stdout
    assert re.search(r"<li>ratings\.csv: .*stranger", page)
    assert "2: ours.toml" in page
    assert tmp_path.name not in page
    assert "author" not in page


@pytest.mark.usefixtures("blank_charts")
def test_runs_with_the_same_file_name_are_numbered(tmp_path):
    for seed, name in enumerate(["Leeds ward", "york"]):
        run = simulate_run({"a": 2, "b": 1.5, f"only{seed}": 1}, n=120, seed=seed)
        notice = Diagnostic("note", t"A note on the run.")
        data = replace(run.data, name="cases.csv", hash=str(seed))
        save_run(replace(run, data=data, notices=(notice,)), tmp_path / "trial" / name)
    with pytest.warns(mcdm_bc.NoticeWarning):
        page = mcdm_bc.report(tmp_path / "trial").html
    assert not re.search("Leeds|york|trial", extract_visible_text(page))
    assert "<h1>cases.csv (1) and cases.csv (2)</h1>" in page
    assert "cases.csv (2): A note on the run." in page


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Pipeline(memory='/home/a b/cache')", "Pipeline(memory='cache')"),
        (r"folder = C:\Users\a\cache", "folder = cache"),
        ("recall / precision and/or cost / time", "recall / precision and/or cost / time"),
    ],
)
def test_directories_are_stripped_from_settings(text, expected):
    assert strip_directories(text) == expected


def test_diagnostics_with_cell_values_are_redacted(run):
    failure = describe_failure(ValueError("could not convert 'Jane Roe'"))
    diagnostics = (
        Diagnostic("thousands-separator", t"Read {Cell('12,345')} as {Cell('12345')}."),
        Diagnostic("complete-data", t"cases.csv: no missing values."),
        Diagnostic("sweep-failure", t"In the sweep, knn {failure}"),
    )
    failures = {"knn": failure}
    modified_run = replace(run, notices=diagnostics, failed=failures)
    (ranking,) = redact_rankings([mcdm_bc.rank(modified_run)], [])
    assert ranking.excluded == {"knn": "failed with ValueError"}
    assert "12,345" not in str(ranking.notices)
    assert diagnostics[1] in ranking.notices
    assert "In the sweep, knn failed with ValueError" in ranking.notices


@pytest.mark.usefixtures("blank_charts")
def test_the_page_shows_flags_and_no_library_error_text(run):
    failure = describe_failure(ValueError("could not convert 'Jane Roe'"))
    diagnostic = Diagnostic("constant-column", t"Pass {Option('drop', 'age')}.")
    timeout = Diagnostic("timeout", t"exceeded {Option('budget')}")
    modified_run = replace(run, notices=(diagnostic,), failed={"knn": failure, "mlp": timeout})
    page = mcdm_bc.report(modified_run).html
    assert "Pass --drop age." in page
    assert "<b>mlp</b>: exceeded --budget" in page
    assert "mlp (exceeded --budget)" in page
    assert "knn (failed with ValueError)" in page
    assert "Jane Roe" not in page


def test_paths_are_shortened_in_parameters_and_options(matrix):
    path = "/home/jo/ratings.csv"
    diagnostic = Diagnostic("unmatched-join-rows", t"{path}: pass {Option('join', path)}.")
    (ranking,) = redact_rankings([replace(mcdm_bc.rank(matrix), notices=(diagnostic,))], [path])
    assert ranking.notices[0].format_for_cli() == "ratings.csv: pass --join ratings.csv."


@pytest.mark.filterwarnings("ignore::mcdm_bc.NoticeWarning")
@pytest.mark.usefixtures("blank_charts")
def test_dataframe_cell_values_are_redacted(cases, tmp_path):
    table = cases.assign(grade=["1", "2", "3", "see Jane Roe"] * 60)
    settings = {"resamplers": ["none"], "folds": 2, "probes": False, "jobs": 1, "out": tmp_path}
    run = mcdm_bc.evaluate(table, "diagnosis", models=["nb"], **settings)
    assert "Jane Roe" in str(run.notices)
    for source in run, tmp_path, mcdm_bc.rank(run):
        assert "Jane Roe" not in mcdm_bc.report(source).html


@pytest.mark.usefixtures("blank_charts")
def test_external_predictions_are_ranked_explained_and_reported(mcdm, tmp_path):
    source_run = simulate_run({"ours": 2, "theirs": 1.2}, split_options={"folds": 1})
    external_candidates = [
        replace(candidate, fit_records=()) for candidate in source_run.candidates
    ]
    save_run(
        make_run(replace(source_run.data, features=()), source_run.cases, external_candidates),
        tmp_path,
    )
    for command in "rank", "explain":
        assert "Tested:  predictions made elsewhere" in mcdm(command, tmp_path).stdout
    text = extract_visible_text(mcdm_bc.report(tmp_path).html)
    assert "ours ranks first of 2" in text
    assert "Nothing was trained, tuned or recalibrated here" in text
    for claim in "internal validation", "stratified", "was trained on 1", "uncalibrated", "None":
        assert claim not in text


@pytest.mark.usefixtures("blank_charts")
def test_custom_metric_is_in_the_report(run):
    custom_metric = replace(
        METRICS["recall"], name="found", description="Share of the ill that are found"
    )
    text = extract_visible_text(mcdm_bc.report(run, {"found": {"metric": custom_metric}}).html)
    assert custom_metric.description in text


def test_failed_write_preserves_the_existing_file(report, tmp_path):
    path = report.save(tmp_path / "report.html")
    with pytest.raises(UnicodeError):
        replace(report, html="\ud800").save(path)
    assert path.read_text(encoding="utf-8") == report.html


@pytest.mark.usefixtures("blank_charts")
def test_matrix_report_has_only_decision_sections(matrix):
    report = mcdm_bc.report(matrix, "screening", weights={"recall": 0.2}, require="roc_auc>0.92")
    assert list(report.methods) == [
        "Decision matrix",
        "Ranking",
        "Weights",
        "Uncertainty",
        "Software",
    ]
    assert "roc" not in report.figures
    text = extract_visible_text(report.html)
    assert "tree: roc_auc is 0.91, not > 0.92" in text
    captions = re.findall(r"<figcaption>(.*?)</figcaption>", report.html)
    assert len(captions) == len(report.figures)
    assert all("Weights: screening (changed for recall)." in caption for caption in captions)


@pytest.mark.parametrize(
    ("selection", "expected"),
    [
        (np.s_[:1, :], "svm is the only alternative"),
        (np.s_[2:, :], "tree and twin share first place"),
        (np.s_[:, :1], "svm ranks first of 4"),
    ],
)
def test_small_matrices_are_reported(matrix, selection, expected):
    assert expected in extract_visible_text(mcdm_bc.report(matrix.iloc[selection]).html)


def test_integer_index_and_custom_title_are_rendered(matrix):
    page = mcdm_bc.report(matrix.reset_index(drop=True), title="A <b> trial").html
    assert "0 ranks first of 4" in extract_visible_text(page)
    assert "<h1>A &lt;b&gt; trial</h1>" in page


@pytest.mark.usefixtures("blank_charts")
def test_sliders_are_omitted_above_the_flow_limit(matrix, monkeypatch):
    monkeypatch.setattr(views, "MAX_EMBEDDED_FLOWS", 1)
    page = mcdm_bc.report(matrix.iloc[:2, :1]).html
    assert "too large for sliders" in page
    assert "<script" not in page


def test_the_command_writes_the_page_and_each_chart(mcdm, matrix, tmp_path):
    matrix.iloc[:, :1].to_csv(tmp_path / "results.csv")
    page_path, figure_directory = tmp_path / "new/report.html", tmp_path / "figures"
    assert (
        mcdm(
            "report", tmp_path / "results.csv", "-o", page_path, "--figures", figure_directory
        ).exit_code
        == 0
    )
    api_report = mcdm_bc.report(tmp_path / "results.csv")
    assert page_path.read_text(encoding="utf-8") == api_report.html
    names = {
        f"{name}.{extension}" for name in api_report.figures for extension in ("svg", "pdf", "png")
    }
    assert {path.name for path in figure_directory.iterdir()} == names
    assert (figure_directory / "rainbow.png").read_bytes().startswith(b"\x89PNG")


def test_the_command_overwrites_no_input(mcdm, run):
    for input_path in run.data.source, run.directory / "run.json":
        result = mcdm("report", run.directory, "-o", input_path)
        assert result.exit_code == 2
        assert_diagnostic(result.diagnostics, "output-is-input")


def test_non_html_extension_is_rejected(report, tmp_path):
    with raises_diagnostic("invalid-output-extension"):
        report.save(tmp_path / "report.pdf")
    assert not list(tmp_path.iterdir())


def test_no_report_is_written_without_a_winner(mcdm, run, tmp_path):
    result = mcdm("report", run.directory, "--require", "roc_auc>0.999", "-o", tmp_path / "r.html")
    assert result.exit_code == 1
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("class_count", [2, 3, 14])
def test_single_candidate_without_probes_is_reported(class_count):
    y = np.arange(100 * class_count) % class_count
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(len(y), 4)) + y[:, None])
    positive = 1 if class_count == 2 else None
    settings = {"resamplers": ["none"], "holdout": 0.4, "probes": False, "positive": positive}
    report = mcdm_bc.report(mcdm_bc.evaluate(X, y, models=["nb"], jobs=1, **settings))
    assert {"roc", "confusion"} <= set(report.figures)
    assert {"learning_curves", "gaia"}.isdisjoint(report.figures)
    assert "Corrected" not in extract_visible_text(report.html)


@pytest.mark.slow
def test_report_of_300_candidates_is_truncated(cases):
    models = {f"nb {i}": {"model": "nb", "params": {"var_smoothing": 1.1**-i}} for i in range(100)}
    resamplers = ["none", "ros", "rus"]
    run = mcdm_bc.evaluate(
        cases, "diagnosis", models=models, resamplers=resamplers, holdout=0.4, probes=False, jobs=1
    )
    report = mcdm_bc.report(run)
    assert "The first 25 of 300 are shown" in extract_visible_text(report.html)
    assert len(report.figures["roc"].legends[0].texts) == 5
    assert len(report.html.encode()) < 2_000_000
