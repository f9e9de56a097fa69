"""The `Report` class, and the rendering of its page from the Jinja templates."""

import base64
import hashlib
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from html import escape
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.figure import Figure

from mcdm_bc import __version__
from mcdm_bc.diagnostics import Diagnostic, format_list, pluralize
from mcdm_bc.exceptions import InputError
from mcdm_bc.io.files import AnyPath, expand_path
from mcdm_bc.io.outputs import OutputKind, check_chart_outputs, check_output, write_output
from mcdm_bc.presentation.content import (
    MAX_SECTION_ROWS,
    CaptionedFigure,
    ReportContent,
)
from mcdm_bc.presentation.formatting import (
    format_cell,
    format_criterion_name,
    format_interval,
    format_matrix_value,
    format_number,
    format_percent,
    format_proportion,
    format_weights_title,
    get_criterion_description,
    get_criterion_title,
    sanitize_text,
)
from mcdm_bc.presentation.plots.style import (
    assign_candidate_colors,
    assign_criterion_colors,
    save_figure,
    to_svg,
)
from mcdm_bc.presentation.report import figures, views
from mcdm_bc.presentation.report.figures import (
    MAX_MATRIX_CRITERIA,
    build_shaded_tables,
    get_flow_color,
)
from mcdm_bc.presentation.report.methods import build_methods_section, format_criterion_weight
from mcdm_bc.presentation.report.privacy import strip_directories
from mcdm_bc.presentation.report.views import build_threshold_rows, build_views
from mcdm_bc.presentation.summaries import (
    ConfusionSummary,
    describe_conflict,
    describe_validation,
    format_count,
)
from mcdm_bc.presentation.tables import CaptionedTable, serialize_tables
from mcdm_bc.runs import SourcedComparison, SourcedRanking
from mcdm_bc.statistics.intervals import CONFIDENCE_LEVEL

_MAX_TABLE_ROWS = 25  # per table, before the remaining rows are collapsed or omitted


@cache  # the environment caches the compiled templates
def _get_jinja_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        # Strip the templates' indentation, which would be about 10% of a large page.
        loader=jinja2.FunctionLoader(lambda name: re.sub(r"(?m)^ +", "", _read_asset(name))),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_sanitize_output,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= _TEMPLATE_FILTERS
    return environment


def _render_page(context: Mapping[str, Any]) -> str:
    script = _read_asset("report.js")
    return (
        _get_jinja_environment()
        .get_template("report.html")
        .render(
            context,
            confidence_level=format_percent(CONFIDENCE_LEVEL),
            format_criterion_name=partial(format_criterion_name, labels=context["ranking"].labels),
            zip=zip,
            max_rows=_MAX_TABLE_ROWS,
            max_expanded_rows=MAX_SECTION_ROWS,
            version=__version__,
            stylesheet=_read_asset("report.css"),
            script=script,
            script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        )
    )


def _to_data_uri(figure: Figure) -> str:
    """Return `figure` as an SVG data URI."""
    # An <img> isolates the SVG's ids and styles, and can be saved from the page.
    return f"data:image/svg+xml;base64,{base64.b64encode(to_svg(figure).encode()).decode()}"


def _sanitize_output(value: Any) -> Any:
    """Return the template `value` without control characters or bidirectional overrides.

    A `value` that is neither a `str` nor a `Diagnostic` is returned unchanged.
    """
    return sanitize_text(value) if type(value) in (str, Diagnostic) else value


def _read_asset(file_name: str) -> str:
    return (files(__package__) / "templates" / file_name).read_text(encoding="utf-8")


# The keys are the names that the templates use.
_TEMPLATE_FILTERS: dict[str, Callable[..., Any]] = {
    "build_shaded_tables": build_shaded_tables,
    "build_threshold_rows": build_threshold_rows,
    "can_embed_partial_flows": views.can_embed_partial_flows,
    "compute_slider_range": views.compute_slider_range,
    "describe_blend_members": views.describe_blend_members,
    "describe_conflict": describe_conflict,
    "describe_headline": views.describe_headline,
    "describe_hyperparameters": views.describe_hyperparameters,
    "describe_observed_errors": views.describe_observed_errors,
    "describe_reported_rates": views.describe_reported_rates,
    "describe_target_rate": views.describe_target_rate,
    "describe_threshold": views.describe_threshold,
    "describe_validation": describe_validation,
    "format_cell": format_cell,
    "format_count": format_count,
    "format_criterion_name": format_criterion_name,
    "format_criterion_weight": format_criterion_weight,
    "format_error_ranges": views.format_error_ranges,
    "format_interval": format_interval,
    "format_list": format_list,
    "format_matrix_value": format_matrix_value,
    "format_number": format_number,
    "format_proportion": format_proportion,
    "format_weights_title": format_weights_title,
    "get_criterion_description": get_criterion_description,
    "get_criterion_title": get_criterion_title,
    "get_flow_color": get_flow_color,
    "pluralize": pluralize,
    "strip_directories": strip_directories,
    "to_data_uri": _to_data_uri,
}


# The file stems of the built-in charts. They are checked before a report is built.
RANKING_CHART_NAMES = (
    *("rainbow", "acceptability", "stability", "network", "gaia", "fuzzy_flows"),
    *("diamond", "walking_weights"),
    *(f"critical_difference{suffix}" for suffix in ("", "_by_model", "_by_resampler")),
)
RUN_CHART_NAMES = (
    *("roc", "precision_recall", "confusion", "calibration", "decision_curve", "risk_by_outcome"),
    *(
        "learning_curves",
        "resampler_heat_map",
        "times",
        "importance",
        "sweep",
        "subgroups",
        "sites",
    ),
)
_MAX_MATRIX_CELLS = 3_000  # over all embedded matrices; limits the rows behind "Show more"
_MAX_MATRIX_ROWS = 525
_PART_HEADINGS = {
    "firmness": "Robustness",
    "performance": "Performance on held-out cases",
    "usability": "Needs and costs",
}


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """The result of `mcdm_bc.report`: the HTML page, its figures, tables and methods section."""

    html: str
    figures: Mapping[str, Figure]  # keyed by function name in `mcdm_bc.charts`
    methods: Mapping[str, str]  # paragraphs by heading
    _iter_tables: Callable[[], Iterable[CaptionedTable]] = tuple

    @cached_property
    def tables(self) -> Mapping[str, CaptionedTable]:
        """The publication tables keyed by name, each with a `caption` and a `frame`."""
        return {table.name: table for table in self._iter_tables()}

    def save(self, path: AnyPath, *, overwrite: bool = False) -> Path:
        """Write the page to `path`.

        Unless `overwrite` is True, an existing file is replaced only if it is an unedited report.
        """
        check_report_extension(path)
        return write_output(path, self.html, OutputKind.REPORT, overwrite)

    def save_figures(self, folder: AnyPath, *, overwrite: bool = False) -> list[Path]:
        """Write each figure to the directory `folder`, as SVG, PDF and PNG.

        Unless `overwrite` is True, an existing file is replaced only if it is an unedited chart.
        """
        check_chart_outputs(folder, self.figures, overwrite)
        path_lists = (
            save_figure(chart, folder, name, overwrite) for name, chart in self.figures.items()
        )
        return [path for figure_paths in path_lists for path in figure_paths]

    def save_tables(self, directory: AnyPath, *, overwrite: bool = False) -> list[Path]:
        """Write each table to `directory` as LaTeX, and all as tables.tex and tables.xlsx.

        Unless `overwrite` is True, an existing file is replaced only if it is an unedited table.
        """
        contents_by_name = serialize_tables(list(self.tables.values()))
        contents_by_path = {
            expand_path(directory) / name: content for name, content in contents_by_name.items()
        }
        for path in contents_by_path:
            check_output(path, OutputKind.TABLE, overwrite)
        return [
            write_output(*item, OutputKind.TABLE, overwrite) for item in contents_by_path.items()
        ]

    def __repr__(self) -> str:
        return f"Report with {pluralize(len(self.figures), 'chart')}; .save(path) writes it"

    def _repr_html_(self) -> str:
        iframe_attributes = 'sandbox="allow-scripts allow-downloads" width="100%" height="720"'
        # Without a <base>, a link to a section would load the notebook in the iframe.
        page = self.html.replace("<head>", '<head><base href="about:srcdoc">', 1)
        return f'<iframe title="Report" {iframe_attributes} srcdoc="{escape(page)}"></iframe>'


def check_report_extension(path: AnyPath) -> None:
    """Raise InputError if `path` has an extension other than that of HTML."""
    if expand_path(path).suffix.lower() not in ("", ".html", ".htm"):
        raise InputError(
            "invalid-output-extension",
            t"{path}: a report is HTML, so end the name in .html. For a PDF, print the page "
            t"from a browser.",
        )


def build_report(
    comparison: SourcedComparison,
    content: ReportContent,
    rankings_by_rule: Sequence[Mapping[str, SourcedRanking]],
    joined_tables: list[str],
    title: str | None,
) -> Report:
    """Return the report of `comparison`, with the optional `title`.

    `content` comes from the analyses of the first ranking of `comparison`. For each ranking of
    `comparison`, `rankings_by_rule` contains the rankings under alternative threshold rules.
    `joined_tables` names the tables passed with --join.
    """
    ranking, rankings = comparison.rankings[0], comparison.rankings
    run, candidate_colors = ranking.matrix.run, assign_candidate_colors(ranking.alternatives)
    figures_by_part: dict[str, list[CaptionedFigure]] = {
        report_part: [] for report_part in _PART_HEADINGS
    }
    if run:
        figures_by_part["performance"] += figures.iter_performance_figures(run, candidate_colors)
        figures_by_part["usability"] += figures.iter_usability_figures(
            run, list(ranking.alternatives), candidate_colors
        )
    for report_part, analysis_figures in content.figures.items():
        figures_by_part[report_part] += analysis_figures
    methods_section = build_methods_section(rankings, content.methods)
    views_by_file = list(map(build_views, rankings, rankings_by_rule, strict=True))
    all_rankings = [view.ranking for file_views in views_by_file for view in file_views]
    criterion_colors = assign_criterion_colors(
        *(view_ranking.by_group for view_ranking in all_rankings)
    )
    script_data = None
    if views.can_embed_flows(all_rankings):
        script_data = [
            [views.build_script_data(view, criterion_colors) for view in file_views]
            for file_views in views_by_file
        ]
    context = {
        "ranking": ranking,
        "run": run,
        "content": content,
        "comparison": comparison,
        "part_headings": {
            report_part: heading
            for report_part, heading in _PART_HEADINGS.items()
            if figures_by_part[report_part] or content.sections.get(report_part)
        },
        "figures_by_part": figures_by_part,
        "methods": methods_section,
        "joined_tables": joined_tables,
        "title": title,
        "candidate_colors": candidate_colors,
        "criterion_colors": criterion_colors,
        "confusion": ConfusionSummary.from_run(run, ranking.winners[0]) if run else None,
        "views_by_file": views_by_file,
        "max_matrix_rows": _compute_max_matrix_rows(rankings) if script_data else _MAX_TABLE_ROWS,
        "max_rule_matrix_rows": _compute_max_matrix_rows(all_rankings),
        "script_data": script_data,
    }
    charts = {
        captioned_figure.name: captioned_figure.figure
        for part_figures in figures_by_part.values()
        for captioned_figure in part_figures
    }
    return Report(_render_page(context), charts, methods_section)


def _compute_max_matrix_rows(rankings: Sequence[SourcedRanking]) -> int:
    column_count = sum(min(len(ranking.criteria), MAX_MATRIX_CRITERIA) for ranking in rankings)
    return min(max(_MAX_MATRIX_CELLS // column_count, _MAX_TABLE_ROWS), _MAX_MATRIX_ROWS)
