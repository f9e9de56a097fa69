"""The commands for models and predictions: fit, describe, predict, recalibrate, score, export."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from mcdm_bc.api.prediction import (
    EFFECTS_CHART_NAME,
    describe,
    fit,
    is_onnx_path,
    predict_with_details,
    recalibrate_with_details,
)
from mcdm_bc.api.ranking import compare
from mcdm_bc.api.scoring import export, score
from mcdm_bc.cli.options import (
    OUTPUT_FORMATS,
    add_data_flags,
    add_flags,
    add_ranking_flags,
    add_read_flags,
    format_option,
    get_positive_class_prompt,
    make_chart_directory_option,
    moved_data_option,
    overwrite_option,
    trust_option,
)
from mcdm_bc.diagnostics import format_list, pluralize
from mcdm_bc.presentation import terminal
from mcdm_bc.presentation.summaries import (
    describe_decision_threshold,
    describe_recalibration,
    describe_rule_after_recalibration,
    format_description_table,
)
from mcdm_bc.presentation.terminal.results import print_ranking

if TYPE_CHECKING:
    from mcdm_bc import Description


_SUMMARY_METRICS = ("roc_auc", "recall", "specificity", "accuracy")
_ONNX_SUMMARY = "Run it with ONNX Runtime. Its outputs are `label` and `probability`."
_training_rows_option = click.option(
    "--include-training-rows",
    is_flag=True,
    help="Allow a model that contains training rows: knn, an exact SVM or voting.",
)


@click.command("fit")
@click.argument("run_directory", metavar="RUN", type=click.Path())
@click.argument("candidate", required=False)
@add_ranking_flags
@moved_data_option
@_training_rows_option
@click.option(
    "-o",
    "--output",
    "out",
    required=True,
    metavar="FILE",
    type=click.Path(dir_okay=False),
    help="A .skops or .onnx file.",
)
@overwrite_option
def fit_command(
    run_directory: str, candidate: str | None, data: str | None, out: str, **options: Any
) -> None:
    """Fit the winner, or a named candidate, on the full dataset and save the model.

    Without -c, the run's stored criteria select the winner. The hashes of the training samples
    are written to MODEL.private: retain that file, and distribute only the model.

    \b
    Example:
      mcdm-bc fit runs/cases-1a2b3c4d -c screening -o model.skops
    """
    model = fit(run_directory, candidate, data, out=out, **options)
    card, used_features = model.card, model.used_features
    metrics_text = ", ".join(f"{name} {card.validated[name]:.3f}" for name in _SUMMARY_METRICS)
    params_text = ", ".join(f"{name} = {value}" for name, value in card.params.items())
    summary_lines = [
        f"Saved {card.candidate}, trained on {card.cases:,} cases of {card.data}, to {out}"
    ]
    if card.selected_by:
        summary_lines.append(f"It ranks first under {card.selected_by}.")
    if params_text:
        summary_lines.append(
            f"{'Its weights are' if model.blend_weights else 'Tuned to'} {params_text}."
        )
    if len(used_features) < model.n_features_in_:
        summary_lines.append(
            f"It needs {len(used_features):,} of the {model.n_features_in_:,} features: "
            f"{format_list(used_features, 10)}."
        )
    summary_lines.append(f"On held-out cases of the run: {metrics_text}.")
    if card.selected_by:
        summary_lines.append("These have a small selection bias, which `explain` corrects.")
    summary_lines += [
        f"Cut-off: {model.threshold_rule.describe()}.",
        describe_decision_threshold(card.positive, card.flip_risk),
    ]
    if is_onnx_path(out):
        summary_lines.append(_ONNX_SUMMARY)
    else:
        summary_lines += [
            "Do not send its .private file with it: that file identifies the training cases.",
            f"Next, score new cases: mcdm-bc predict {shlex.quote(out)} DATA -o predictions.csv",
        ]
    terminal.show_lines(summary_lines)


_TEXT_COLUMNS = ("Term", "Odds ratio", "Class", "Lowest", "Highest", "Value")


@click.command("describe")
@click.argument("model_file", metavar="MODEL", type=click.Path())
@click.option("--formula", is_flag=True, help="Print only the equation, as a spreadsheet formula.")
@trust_option
@format_option
@make_chart_directory_option("a chart of the features' effects")
@overwrite_option
def describe_command(
    model_file: str,
    formula: bool,
    trust: bool,
    output_format: str,
    out: Path | None,
    overwrite: bool,
) -> None:
    """Show a saved model's equation, its curves, or its partial dependence.

    The output uses the original units and levels, and includes preprocessing and calibration.

    \b
    Example:
      mcdm-bc describe model.skops -o plots
    """
    description = describe(model_file, out=out, overwrite=overwrite, trust=trust)
    if formula:
        terminal.write_stdout(description.formula() + "\n")
        terminal.show_diagnostics(
            [
                f"It gives the risk of {description.card.positive} for row 2 of a sheet that has "
                "the training table's columns, in their order, from column A."
            ]
        )
    else:
        _print_description(description, output_format)
    if out:
        terminal.show_diagnostics([f"Saved {out / EFFECTS_CHART_NAME}.svg, .pdf and .png"])


def _print_description(description: Description, output_format: str) -> None:
    if output_format == "json":
        terminal.show_json(description.to_json())
        return
    display_table = format_description_table(description.kind, description.table)
    if output_format == "table":
        table = terminal.render_columns(list(display_table.items()), _TEXT_COLUMNS, padding=1)
        header_texts = map(terminal.make_text, description.header_lines)
        footer_texts = map(terminal.make_text, description.footer_lines)
        terminal.show_renderables(*terminal.join_blocks(header_texts, [table], footer_texts))
        return
    frame = description.table if output_format == "csv" else display_table
    terminal.show_results(frame, output_format, description.card.positive)
    terminal.show_diagnostics([*description.header_lines, *description.footer_lines])


@click.command("predict")
@click.argument("model_file", metavar="MODEL", type=click.Path())
@click.argument("data", type=click.Path(allow_dash=True))
@click.option(
    "-o",
    "--output",
    "out",
    metavar="FILE",
    type=click.Path(dir_okay=False),
    help="A .csv, .xlsx or .json file.",
)
@click.option("--why", is_flag=True, help="Add each sample's three largest attributions.")
@overwrite_option
@trust_option
@click.option(
    "--format",
    "output_format",
    type=click.Choice(OUTPUT_FORMATS, case_sensitive=False),
    help="The format of the predictions or, with -o, the metrics.  [default: csv; with -o, table]",
)
@add_flags("missing")
@add_read_flags
def predict_command(
    model_file: str, data: str, out: str | None, output_format: str | None, **options: Any
) -> None:
    """Predict new samples with a saved model.

    The column `caution` flags missing, unseen and out-of-range feature values.
    If DATA has the target column, the model is also validated on DATA.

    \b
    Example:
      mcdm-bc predict model.skops new-patients.xlsx -o predictions.csv
    """
    model, scoring_result = predict_with_details(model_file, data, out=out or None, **options)
    terminal.show_diagnostics(
        [describe_decision_threshold(model.card.positive, model.card.flip_risk)]
    )
    title = "Internal validation (the run), and external (this table) with its 95% interval"
    if out:
        terminal.show_diagnostics(
            [f"Wrote {len(scoring_result.predictions):,} predictions to {out}"]
        )
        if scoring_result.validation is not None:
            terminal.show_frame(scoring_result.validation, output_format or "table", title)
    else:
        terminal.show_frame(scoring_result.predictions, output_format or "csv")
        if scoring_result.validation is not None:
            terminal.create_console(stderr=True).print(
                terminal.render_frame(scoring_result.validation, title)
            )


@click.command("recalibrate")
@click.argument("model_file", metavar="MODEL", type=click.Path())
@click.argument("data", type=click.Path(allow_dash=True))
@click.option(
    "-o", "--output", "out", required=True, metavar="MODEL", type=click.Path(dir_okay=False)
)
@overwrite_option
@click.option("--slope", is_flag=True, help="Update the slope as well as the intercept.")
@trust_option
@format_option
@add_flags("missing")
@add_read_flags
def recalibrate_command(
    model_file: str, data: str, out: str, output_format: str, **options: Any
) -> None:
    """Save a copy of a model, recalibrated for a new population.

    DATA contains labelled samples of that population. The order of the predicted probabilities
    and the threshold rule are unchanged.

    \b
    Example:
      mcdm-bc recalibrate model.skops our-patients.csv -o local.skops
    """
    recalibration = recalibrate_with_details(model_file, data, out=out, **options)
    card = recalibration.model.card
    test_advice = f"Test it on other cases: mcdm-bc predict {shlex.quote(out)} DATA"
    summary_lines = [
        describe_recalibration(card.recalibrations[-1]),
        describe_rule_after_recalibration(recalibration.rule),
        describe_decision_threshold(card.positive, card.flip_risk),
        f"Saved to {out}. {_ONNX_SUMMARY if is_onnx_path(out) else test_advice}",
    ]
    if output_format == "table":
        title = "On these same cases"
        terminal.show_renderables(terminal.render_frame(recalibration.metrics, title), "")
        terminal.show_lines(summary_lines)
    elif output_format == "json":
        threshold_fields = {
            "positive": card.positive,
            "cutoff": recalibration.rule.text,
            "flip_risk": card.flip_risk,
        }
        recalibration_fields = {
            key: value for key, value in card.recalibrations[-1].items() if key != "digest"
        }
        terminal.show_json(
            {**recalibration_fields, **threshold_fields, "metrics": recalibration.metrics}
        )
    else:
        terminal.show_results(recalibration.metrics, output_format, card.positive)
        terminal.show_diagnostics(summary_lines)


@click.command("score")
@click.argument("table", type=click.Path(allow_dash=True))
@click.option(
    "--column",
    "columns",
    metavar="COL",
    multiple=True,
    help='Probabilities, scores or labels; or a thresholded score, like "NEWS>=5". Repeatable.  '
    "[default: all prediction columns]",
)
@click.option(
    "--model", "models", metavar="FILE", multiple=True, help="A model from `fit`. Repeatable."
)
@trust_option
@click.option("--fold", metavar="COL", help="The fold column.  [default: detected]")
@add_flags("by")
@click.option("--site", metavar="COL", help="Evaluate each site, and pool the estimates.")
@add_data_flags
@click.option("--seed", type=int, metavar="N", help="The bootstrap's seed.  [default: 0]")
@click.option("--out", metavar="DIR", type=click.Path(), help="[default: runs/TABLE-HASH]")
@click.option("--overwrite", is_flag=True, help="Replace a run of other predictions in --out.")
@add_ranking_flags
@format_option
def score_command(table: str, out: str | None, output_format: str, **options: Any) -> None:
    """Evaluate and rank external predictions, or saved models on new samples.

    No model is refitted or recalibrated, and no threshold is fitted on TABLE. The result is a
    run, for `rank`, `explain` and `report`.

    \b
    Example:
      mcdm-bc score other-hospital.csv --target died --model model.skops --column "NEWS>=5"
    """
    run = score(table, out=out or True, select_positive=get_positive_class_prompt(), **options)
    terminal.show_diagnostics([f"The run is saved in {run.directory}"])
    print_ranking(compare(run, ()), output_format)


@click.command("export")
@click.argument("source", metavar="RUN|MODEL", type=click.Path())
@click.option("--cutoff", metavar="RULE", help="The threshold rule.  [default: the run's]")
@moved_data_option
@_training_rows_option
@trust_option
@click.option(
    "-o",
    "--output",
    "out",
    metavar="FILE",
    type=click.Path(dir_okay=False),
    help="A CSV file for a run, or an .onnx file for a model.",
)
@overwrite_option
def export_command(source: str, out: str | None, **options: Any) -> None:
    """Write a run's held-out predictions as CSV, or a saved model as ONNX.

    The CSV file has each sample's row number and IDs. The ONNX file maps the feature columns to the
    label and the probability, and runs without mcdm-bc.

    \b
    Example:
      mcdm-bc export runs/cases-1a2b3c4d -o held-out.csv
      mcdm-bc export model.skops -o model.onnx
    """
    frame = export(source, out=out or None, **options)
    if is_onnx_path(out):
        inputs_text = f"{pluralize(len(frame), 'input')}: {format_list(frame['name'], 10)}"
        terminal.show_diagnostics([f"Wrote {out}, with {inputs_text}.", _ONNX_SUMMARY])
    elif out:
        terminal.show_diagnostics([f"Wrote {len(frame):,} rows to {out}"])
    else:
        terminal.show_frame(frame, "csv")
