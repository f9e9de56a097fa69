"""Tests of Markdown and LaTeX tables, and of reported uncertainties."""

import json

import pandas as pd
import pytest

import mcdm_bc
from mcdm_bc.decision.analysis import rank_acceptability
from mcdm_bc.diagnostics import Option
from mcdm_bc.presentation.formats import format_frame
from tests.assertions import assert_diagnostic, raises_diagnostic

SCORES = pd.DataFrame(
    {"Accuracy": [0.91, 0.94, 0.86], "Recall": [0.88, 0.93, 0.81]},
    pd.Index(["svm", "rf", "k_nn"], name="Model"),
)
MARKDOWN = """\
| Model | Accuracy | Recall |
|:--|--:|--:|
| [svm](a.md) | 0.91 | _0.88_ |
| **rf** | **0.94** | <b>0.93</b><sup>1</sup> |
| `k_nn` | 0.86 | $0.81$ |
"""
LATEX = r"""
\documentclass{article}  % a & b \\
\begin{table}[t]\centering\caption{Results on \emph{our} data.}\label{tab:results}
\begin{tabular}{@{}lp{2cm}c@{}}
\toprule
\textbf{Model} & \multicolumn{1}{c}{Accuracy $\uparrow$} & \makecell{Recall\\(\%)} \\
\cmidrule(lr){2-3}
svm~\cite{cortes} & .91 & \underline{88} \\[2pt]
% old & 0.99 & 99 \\
\multicolumn{3}{l}{\emph{Others}} \\
\rowcolor{gray!20} rf & $\mathbf{0.94}^{*}$ & {\bf 93} \\ \hline
k\_nn & 0.86 &
  81$^\dagger$ \\
\bottomrule
\end{tabular}\end{table}
"""
FIVE_FOLD_SE_FACTOR = (1 / 5 + 1 / 4) ** 0.5


@pytest.mark.parametrize(
    "text",
    [
        MARKDOWN,
        f"# Our project\n\nSome words, and more.\n\n## Results\n\n{MARKDOWN}\nThe end.\n",
        f"| Option | Meaning |\n|---|---|\n| -v | Say more |\n\n{MARKDOWN}",
        "Model | Accuracy | Recall\n--- | --- | ---\nsvm|0.91|0.88\nrf|0.94|0.93\nk_nn|0.86|0.81",
        "Model,Accuracy,Recall\nsvm,0.91,0.88\nrf,**0.94**,0.93*\nk_nn,0.86,0.81\n",
        LATEX,
        SCORES.to_latex(),
        SCORES.style.highlight_max(props="textbf:--rwrap;").to_latex(hrules=True),
        format_frame(SCORES.reset_index(), "latex"),
        format_frame(SCORES.reset_index(), "markdown"),
    ],
)
def test_markup_table_gives_same_values_as_frame(write_results, text):
    pd.testing.assert_frame_equal(
        mcdm_bc.rank(write_results(text)).values, mcdm_bc.rank(SCORES).values
    )


def test_document_with_several_tables_requires_sheet_option(write_results, mcdm):
    path = write_results(f"## Leeds\n{MARKDOWN}\n## York\n{MARKDOWN.replace('0.86', '0.99')}")
    diagnostics = mcdm("rank", path).diagnostics
    assert_diagnostic(diagnostics, "ambiguous-sheet", "1 (Leeds) and 2 (York)", Option("sheet"))
    for sheet in "2", "york":
        assert "0.990" in mcdm("rank", path, "--sheet", sheet).stdout


def test_markup_inside_csv_cell_is_not_parsed_as_table(write_results):
    assert mcdm_bc.rank(
        write_results(SCORES.assign(notes=[f"See\n{MARKDOWN}", "", ""]))
    ).winners == ["rf"]


def test_multirow_dataset_name_applies_to_each_row(write_results):
    frame = pd.concat({"pima": SCORES, "glass": SCORES - 0.1}, names=["Dataset"])
    for text in (
        frame.to_latex(),
        frame.to_latex(multirow=False),
        frame.unstack(0).swaplevel(axis=1).sort_index(axis=1).to_latex(),
    ):
        ranking = mcdm_bc.rank(write_results(text))
        assert ranking.values["recall"]["rf"] == pytest.approx(0.88)


@pytest.mark.parametrize(
    ("header", "cell", "expected_error", "interpretation"),
    [
        ("AUC", "0.91 ± 0.02", 0.02 * FIVE_FOLD_SE_FACTOR, "a standard deviation"),
        ("AUC", "0.91+/-.02", 0.02 * FIVE_FOLD_SE_FACTOR, "a standard deviation"),
        ("AUC", "0,91 (0,02)", 0.02 * FIVE_FOLD_SE_FACTOR, "a standard deviation"),
        ("AUC (mean ± SD)", "91.0 ± 2.0%", 0.02 * FIVE_FOLD_SE_FACTOR, "a standard deviation"),
        ("AUC", "91.0 (±2.1)", 0.021 * FIVE_FOLD_SE_FACTOR, "a standard deviation"),
        ("AUC (SE)", "0.91 (0.02)", 0.02, "a standard error"),
        ("AUC (95% CI)", "0.91 (0.87-0.95)", 0.04 / 1.96, "a 95% confidence interval"),
        ("AUC", "0.91 [0.87, 0.95]", 0.04 / 1.96, "a 95% confidence interval"),
        ("AUC", "91% (95% CI 87 to 95)", 0.04 / 1.96, "a 95% confidence interval"),
        ("AUC, % (90% CI)", "91 (87–95)", 0.04 / 1.645, "a 90% confidence interval"),
        ("AUC ± 95% CI", "0.91 ± 0.04", 0.04 / 1.96, "a 95% confidence interval"),
        ("AUC (IQR)", "0.91 (0.89–0.93)", 0.04 / 1.349 * FIVE_FOLD_SE_FACTOR, "quartiles"),
    ],
)
def test_uncertainty_in_cell_is_parsed_and_reported(
    make_source, header, cell, expected_error, interpretation
):
    table = pd.DataFrame({header: [cell, cell.replace("91", "90")]}, ["a", "b"])
    ranking = mcdm_bc.rank(make_source(table))
    assert ranking.values["roc_auc"].tolist() == pytest.approx([0.91, 0.9])
    assert ranking.standard_errors["roc_auc"].tolist() == pytest.approx(
        [expected_error] * 2, rel=1e-3
    )
    assert_diagnostic(ranking.notices[0], "parsed-uncertainty", interpretation)


@pytest.mark.parametrize(
    ("columns", "expected_error"),
    [
        ({"auc_std": 0.02}, 0.02 * FIVE_FOLD_SE_FACTOR),
        ({"SD": 0.02, "folds": 10}, 0.02 * (1 / 10 + 1 / 9) ** 0.5),
        ({"auc_se": 0.02}, 0.02),
        ({"auc_lower": 0.86, "auc_upper": 0.94}, 0.04 / 1.96),
        ({"95% CI": "0.86–0.94"}, 0.04 / 1.96),
    ],
)
def test_uncertainty_column_is_converted_to_standard_error(make_source, columns, expected_error):
    ranking = mcdm_bc.rank(make_source(pd.DataFrame({"auc": [0.91, 0.9], **columns}, ["a", "b"])))
    assert ranking.standard_errors["roc_auc"].tolist() == pytest.approx(
        [expected_error] * 2, rel=1e-3
    )


def test_uncertainty_column_can_be_used_in_requirement():
    table = pd.DataFrame({"auc": [0.91, 0.9], "auc_std": [0.05, 0.01]}, ["a", "b"])
    assert mcdm_bc.rank(table, require="auc_std<0.02").winners == ["b"]


def test_standard_errors_are_used_in_rank_acceptability(write_results, mcdm):
    path = write_results("model,AUC (SE)\na,0.91 (0.02)\nb,0.89 (0.02)\n")
    ranking_rows = json.loads(mcdm("rank", path, "--format", "json").stdout)["ranking"]
    assert ranking_rows[0]["first_place"] == pytest.approx(0.760, abs=0.03)  # Φ(0.02 / (0.02 √2))
    assert rank_acceptability(mcdm_bc.rank(path)).values == "spreads"


def test_bracketed_ranks_are_not_parsed_as_uncertainty(write_results):
    text = "dataset,a,b\npima,.76 (2),.77 (1)\niris,.95 (1.5),.95 (1.5)\nwine,.9 (2),.95 (1)\n"
    ranking = mcdm_bc.rank(write_results(text), weights={"roc_auc": 1})
    assert ranking.winners == ["b"]
    assert_diagnostic(ranking.notices, "parsed-uncertainty", "as ranks")


@pytest.mark.parametrize("cell", ["0.91 (0.93-0.99)", "O.91 ± 0.02", "0.91 ± x"])
def test_malformed_estimate_error_names_the_alternative(write_results, cell):
    with raises_diagnostic("unknown-name", "alternative 'c'"):
        mcdm_bc.rank(write_results(f"model,auc\na,0.9 (0.8-1)\nb,0.8 (0.7-0.9)\nc,{cell}\n"))
