"""The main screen of `weigh`, which maps keys and clicks to transitions of the session."""

import asyncio
import shlex
import sys
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from rich.text import Text
from textual import events
from textual.app import App, ComposeResult
from textual.containers import Horizontal
from textual.screen import Screen

from mcdm_bc.api.weighing import Draft, WeighingSession
from mcdm_bc.decision.analysis import Acceptability, stability
from mcdm_bc.decision.criteria_toml import format_weight
from mcdm_bc.diagnostics import format_list, pluralize
from mcdm_bc.exceptions import DiagnosticError, InputError
from mcdm_bc.presentation.formatting import get_file_name
from mcdm_bc.presentation.terminal import make_text
from mcdm_bc.presentation.terminal.ranking import format_confidence_cells, render_source_line
from mcdm_bc.presentation.terminal.results import compute_acceptability
from mcdm_bc.runs import SourcedRanking
from mcdm_bc.tui import help, views
from mcdm_bc.tui.widgets import (
    EditDialog,
    PageDialog,
    Panel,
    QuitDialog,
    make_bindings,
    render_key_hints,
    restart_worker,
)

_POLL_INTERVAL = 0.2  # in seconds, between checks of the watched files
_ANALYSIS_DELAY = 0.12  # in seconds; longer than the interval of key repeat
_THREAD_SWITCH_INTERVAL = 0.0002  # in seconds
_MIN_COMPARISON_SCREEN_WIDTH = 150
_TABLE_HEADER_HEIGHT = 2
_MAX_MESSAGE_LINES = 4
# In descending priority. The last hints are omitted if they exceed the screen width.
_KEY_HINTS = (
    ("?", "help", "help"),
    ("q", "quit", "quit"),
    ("s", "save", "save"),
    ("↑↓←→", "weigh", "select_criterion(1)"),
    ("Tab", "swap", "cycle_draft(1)"),
    ("⏎", "open", "open_row"),
    ("p", "pref", "edit_preference"),
    ("m", "must", "edit_requirements"),
    ("c", "cut-off", "edit_cutoff"),
    ("w", "add criterion", "edit_weight"),
    ("u", "undo", "undo"),
    ("r", "reset", "reset"),
    ("Shift-↑↓", "select row", "select_row(1)"),
    ("1–5", "VL…VH", "none"),
    ("0", "off", "set_level(0)"),
    ("S", "save as", "save_as"),
)


@dataclass(frozen=True)
class RankingAnalyses:
    """The outcome sentence and rank acceptability of `ranking`, computed in a worker thread."""

    ranking: SourcedRanking
    outcome: str
    acceptability: Acceptability | None


def _compute_analyses(ranking: SourcedRanking) -> RankingAnalyses:
    try:
        return RankingAnalyses(
            ranking, views.describe_winner_errors(ranking), compute_acceptability(ranking)
        )
    except DiagnosticError as error:  # a run's predictions are read on first use
        return RankingAnalyses(ranking, error.diagnostic.format_for_cli(), None)


@dataclass
class TableCursor:
    """The selected row `index` of a table, whose viewport has `height` rows from `offset`."""

    index: int = 0
    offset: int = 0
    height: int = 1

    def move_to(self, index: int, row_count: int) -> None:
        """Select the row `index`, clipped to `row_count` rows, and scroll it into view."""
        self.index = max(min(index, row_count - 1), 0)
        self.offset = min(max(self.offset, self.index - self.height + 1), self.index)

    def get_visible_rows(self, row_count: int) -> range:
        """Clip `offset` to a table of `row_count` rows, and return the indices of the viewport."""
        self.offset = max(min(self.offset, row_count - self.height), 0)
        return range(self.offset, min(self.offset + self.height, row_count))


class WeighingScreen(Screen[None]):
    """The main screen, which displays the tabs, ranking and weights of `session`."""

    BINDINGS: ClassVar = make_bindings(
        {
            "up,k": "select_criterion(-1)",
            "down,j": "select_criterion(1)",
            "left,h,minus": "step_weight(-1)",
            "right,l,plus,equals_sign": "step_weight(1)",
            **{str(level): f"set_level({level})" for level in range(6)},
            "tab": "cycle_draft(1)",
            "shift+tab": "cycle_draft(-1)",
            "shift+up,K": "select_row(-1)",
            "shift+down,J": "select_row(1)",
            "pageup": "select_row(0, -1)",
            "pagedown": "select_row(0, 1)",
            "home": f"select_row({-(10**9)})",
            "end": f"select_row({10**9})",
            "enter": "open_row",
            "w": "edit_weight",
            "p": "edit_preference",
            "m": "edit_requirements",
            "c": "edit_cutoff",
            "u": "undo",
            "r": "reset",
            "s": "save",
            "S": "save_as",
            "question_mark,f1": "help",
            "q,escape,ctrl+c,ctrl+d": "quit",
        }
    )

    def __init__(self, session: WeighingSession) -> None:
        super().__init__()
        self.session, self.row_cursor, self.criterion_cursor = session, TableCursor(), TableCursor()
        self.panels = {
            name: Panel(name) for name in ("header", "ranking", "weights", "comparison", "footer")
        }
        self.message = make_text(session.draft.ranking.criteria_config.description, "dim")
        self.save_messages: dict[str, str] = {}  # by path
        self.analyses: RankingAnalyses | None = None
        self._analyses_cache: dict[SourcedRanking, RankingAnalyses] = {}  # of the drafts' rankings
        self.ranking = session.draft.ranking  # the displayed ranking
        self.stability = stability(self.ranking)
        self._executor = ThreadPoolExecutor(1)  # a superseded analysis that is queued never starts

    def compose(self) -> ComposeResult:
        yield from (self.panels["header"], self.panels["ranking"])
        yield Horizontal(self.panels["weights"], self.panels["comparison"])
        yield self.panels["footer"]

    def on_mount(self) -> None:
        self.builtin_loader = restart_worker(self, self._load_builtin_drafts)
        restart_worker(self, self._update_analyses)
        self.set_interval(_POLL_INTERVAL, self.reload_stale_drafts)

    def on_resize(self) -> None:
        self.redraw()

    @property
    def row_count(self) -> int:
        return len(self.ranking.flows) + len(self.ranking.excluded)

    def redraw(self, message: Text | None = None) -> None:
        """Display the active draft. `message`, if passed, replaces the status message."""
        self.message = self.message if message is None else message
        if self.session.draft.ranking is not self.ranking:
            self._set_ranking(self.session.draft.ranking)
        (width, height), ranking = self.app.size, self.ranking
        header, footer = self._render_header(width), self._render_footer(width)
        # `free_height` is divided equally between the tables, unless one has fewer rows.
        free_height = height - len(header) - len(footer) - 2 * _TABLE_HEADER_HEIGHT
        weights_height = min(
            len(ranking.criteria), max(free_height // 2, free_height - self.row_count, 1)
        )
        self.criterion_cursor.height = weights_height
        self.criterion_cursor.move_to(self.criterion_cursor.index, len(ranking.criteria))
        self.row_cursor.height = max(min(free_height - weights_height, self.row_count), 1)
        visible_rows = self.row_cursor.get_visible_rows(self.row_count)
        comparison_width = 2 * width // 5 if width >= _MIN_COMPARISON_SCREEN_WIDTH else 0
        weights_width = width - comparison_width - 2 * bool(comparison_width)
        lines_by_panel = {
            "header": header,
            "ranking": views.render_ranking(
                self.session,
                visible_rows,
                width,
                self.row_cursor.index,
                self.criterion_cursor.index,
                self._format_confidence_cells(visible_rows),
            ),
            "weights": views.render_weights(
                ranking,
                self.stability,
                self.criterion_cursor.get_visible_rows(len(ranking.criteria)),
                weights_width,
                self.criterion_cursor.index,
            ),
            "comparison": views.render_comparison(ranking, self.row_cursor.index, comparison_width)
            if comparison_width
            else [],
            "footer": footer,
        }
        spacing = int(free_height - weights_height - self.row_cursor.height > 1)
        self.panels["header"].styles.height = len(header) + spacing
        self.panels["ranking"].styles.height = (
            _TABLE_HEADER_HEIGHT + self.row_cursor.height + spacing
        )
        self.panels["footer"].styles.height = len(footer)
        self.panels["comparison"].styles.width = comparison_width
        for panel_name, lines in lines_by_panel.items():
            self.panels[panel_name].update_lines(lines)

    def _set_ranking(self, ranking: SourcedRanking) -> None:
        """Display `ranking`, preserve the selected row and criterion, and restart the analyses."""
        old_ranking, row_index = self.ranking, self.row_cursor.index
        self.ranking, self.stability = ranking, stability(ranking)
        criterion_name = old_ranking.criteria[self.criterion_cursor.index].name
        if criterion_name in ranking.weights:
            self.criterion_cursor.index = ranking.weights.index.get_loc(criterion_name)
        if 0 < row_index < len(old_ranking.flows):  # in row 0, the cursor stays on the winner
            (row_index,) = ranking.alternatives.get_indexer([old_ranking.alternatives[row_index]])
        self.row_cursor.index = min(max(int(row_index), 0), self.row_count - 1)
        self.analyses = self._analyses_cache.get(ranking, self.analyses)
        restart_worker(self, self._update_analyses)

    async def _update_analyses(self) -> None:
        """Analyse the displayed ranking, then the other drafts, so that a swap needs no worker."""
        rankings = [self.ranking, *(draft.ranking for draft in self.session.drafts)]
        cache = self._analyses_cache
        self._analyses_cache = {ranking: cache[ranking] for ranking in rankings if ranking in cache}
        for ranking in rankings:
            if ranking in self._analyses_cache:
                continue
            await asyncio.sleep(_ANALYSIS_DELAY)
            analyses = await asyncio.wrap_future(self._executor.submit(_compute_analyses, ranking))
            self._analyses_cache[ranking] = analyses
            if ranking is self.ranking:
                self.analyses = analyses
                self.redraw()

    def _format_confidence_cells(self, visible_rows: range) -> list[str] | None:
        visible_alternatives = self.ranking.alternatives[visible_rows.start : visible_rows.stop]
        if self.analyses is None:
            return ["… "] * len(visible_alternatives) if self.ranking.matrix.runs else None
        acceptability = self.analyses.acceptability
        if not (confidence_set := acceptability and acceptability.confidence_set):
            return None
        if self.analyses.ranking is not self.ranking:
            return ["… "] * len(visible_alternatives)
        return format_confidence_cells(visible_alternatives, confidence_set)

    def _render_header(self, width: int) -> list[Text]:
        ranking = self.ranking
        threshold_rule_texts = dict.fromkeys(
            rule for run in ranking.matrix.runs for rule in run.rule_texts.values()
        )
        requirements_text = "; ".join(map(str, ranking.criteria_config.requirements))
        buttons = [
            views.make_button(f"{label}{value_text}", action, style)
            for label, value_text, action, style in (
                ("cut-off ", format_list(threshold_rule_texts, 2), "edit_cutoff", ""),
                ("must meet ", requirements_text, "edit_requirements", ""),
                ("", ranking.notices and pluralize(len(ranking.notices), "note"), "help", "yellow"),
            )
            if value_text
        ]
        source_text = render_source_line(ranking).plain.partition(":")[2].strip()
        source_line = Text(
            source_text.replace(ranking.matrix.name, get_file_name(ranking.matrix.name))
        )
        source_line.truncate(
            max(width - sum(button.cell_len + 3 for button in buttons), 12), overflow="ellipsis"
        )
        return [views.render_tabs(self.session, width), Text(" · ").join([source_line, *buttons])]

    def _render_footer(self, width: int) -> list[Text]:
        ranking, analyses, error = self.ranking, self.analyses, self.session.draft.error
        is_current = (
            analyses
            and analyses.ranking.winners == ranking.winners
            and analyses.ranking.matrix is ranking.matrix
        )
        outcome_text = (
            analyses.outcome if analyses and is_current else f"{format_list(ranking.winners, 3)} …"
        )
        messages = [self.message] if self.message else []
        messages += [
            make_text(f"Showing the last valid ranking. {make_text(error)}", "red")
        ] * bool(error)
        message_lines = Text("\n").join(messages).wrap(self.app.console, width)
        hints = [hint for hint in _KEY_HINTS if hint[0] != "c" or ranking.matrix.runs]
        while (
            len(hints) > 1 and sum(len(key) + len(label) + 3 for key, label, _ in hints) > width + 2
        ):
            hints.pop()
        return [
            make_text(outcome_text, "bold"),
            *message_lines[:_MAX_MESSAGE_LINES],
            render_key_hints([*hints[3:], *hints[2::-1]]),
        ]

    async def _load_builtin_drafts(self) -> None:
        drafts = await asyncio.to_thread(list, self.session.load_builtin_drafts())
        self.session.drafts += drafts
        restart_worker(self, self._update_analyses)
        self.redraw()

    async def reload_stale_drafts(self) -> None:
        """Reload and rerank each draft whose files have changed, unless an `EditDialog` is open."""
        session = self.session
        for draft_index, draft in enumerate(session.drafts):
            if isinstance(self.app.screen, EditDialog) or not draft.is_stale:
                continue
            loaded_draft = await asyncio.to_thread(session.reload_draft, draft)
            has_saved = session.drafts[draft_index].file_states is not draft.file_states
            if has_saved or isinstance(self.app.screen, EditDialog):
                continue
            forked_draft = session.merge_draft(draft_index, loaded_draft)
            message_suffix = (
                f" Your unsaved changes are in the tab {forked_draft.name}." if forked_draft else ""
            )
            message = "" if loaded_draft.error else f"Reloaded {draft.name}.{message_suffix}"
            self.redraw(make_text(message, "yellow" if forked_draft else "green"))

    def _apply_draft(self, draft: Draft) -> None:
        self.session.update_draft(draft)
        self.redraw(Text())

    def _edit_weight(self, update_weight: Callable[[Draft, int], Draft]) -> None:
        try:
            self._apply_draft(update_weight(self.session.draft, self.criterion_cursor.index))
        except InputError as error:
            self.redraw(make_text(error.diagnostic, "red"))

    def action_step_weight(self, step_count: int) -> None:
        self._edit_weight(lambda draft, index: draft.step_weight(index, step_count))

    def action_set_level(self, level: int) -> None:
        self._edit_weight(lambda draft, index: draft.set_level(index, level))

    def action_undo(self) -> None:
        self._apply_draft(self.session.draft.undo())

    def action_reset(self) -> None:
        self._apply_draft(self.session.draft.reset())

    def action_select_criterion(self, offset: int) -> None:
        cursor = self.criterion_cursor
        cursor.index = (cursor.index + offset) % len(self.ranking.criteria)
        self.redraw()

    def action_select_row(self, offset: int, page_offset: int = 0) -> None:
        cursor = self.row_cursor
        cursor.move_to(cursor.index + offset + page_offset * cursor.height, self.row_count)
        self.redraw()

    async def action_cycle_draft(self, offset: int) -> None:
        await self.builtin_loader.wait()
        if len(self.session.drafts) == 1:
            self.redraw(make_text("To swap between criteria files, pass each with -c.", "yellow"))
        else:
            self.action_activate_draft(self.session.active_index + offset)

    def action_activate_draft(self, index: int) -> None:
        self.session.activate_draft(index)
        self.redraw(make_text(self.session.draft.ranking.criteria_config.description, "dim"))

    async def on_click(self, event: events.Click) -> None:
        """Select the row under `event`. On a double click, also open the row's dialog."""
        for panel_name, cursor, open_row in (
            ("ranking", self.row_cursor, self.action_open_row),
            ("weights", self.criterion_cursor, self.action_edit_preference),
        ):
            region = self.panels[panel_name].region
            row_offset = event.screen_y - region.y - _TABLE_HEADER_HEIGHT
            if event.screen_x < region.right and 0 <= row_offset < cursor.height:
                cursor.index = cursor.offset + row_offset
                self.redraw()
                if event.chain == 2:
                    await open_row()
                return

    def on_mouse_scroll_down(self, event: events.MouseEvent, offset: int = 1) -> None:
        if event.screen_y < self.panels["weights"].region.y:
            self.row_cursor.offset += offset
        else:
            cursor = self.criterion_cursor
            cursor.move_to(cursor.index + offset, len(self.ranking.criteria))
        self.redraw()

    def on_mouse_scroll_up(self, event: events.MouseEvent) -> None:
        self.on_mouse_scroll_down(event, -1)

    async def action_open_row(self) -> None:
        ranking, row_index = self.ranking, self.row_cursor.index
        if row_index >= len(ranking.flows):
            alternative, exclusion_reason = list(ranking.excluded.items())[
                row_index - len(ranking.flows)
            ]
            self.redraw(make_text(f"{alternative} is excluded: {make_text(exclusion_reason)}"))
            return
        render_page = lambda row_index, width: views.render_alternative(ranking, row_index, width)  # noqa: E731
        await self.app.push_screen(PageDialog(render_page, row_index, len(ranking.flows)))

    async def action_help(self) -> None:
        content = help.render_help(
            self.ranking, self.analyses.acceptability if self.analyses else None
        )
        await self.app.push_screen(PageDialog(lambda index, width: content))

    async def _open_editor(
        self,
        title: str,
        hint: str,
        initial_text: str,
        suggestions: Mapping[str, str],
        parse: Callable[[str], Draft],
    ) -> None:
        def describe_draft(draft: Draft) -> str:
            excluded_count = len(draft.ranking.excluded)
            exclusion_suffix = f" {excluded_count:,} excluded." if excluded_count else ""
            return views.describe_winner_errors(draft.ranking) + exclusion_suffix

        def edit_draft(text: str) -> Draft:
            # `initial_text` has rounded numbers, so parsing it would change the draft.
            return self.session.draft if text == initial_text else parse(text)

        await self.app.push_screen(
            EditDialog(
                title,
                hint,
                initial_text,
                suggestions,
                edit_draft,
                describe_draft,
                self._apply_draft,
            )
        )

    async def action_edit_weight(self) -> None:
        ranking = self.ranking
        criterion = ranking.criteria[self.criterion_cursor.index]
        await self._open_editor(
            "Set a weight, or add a criterion",
            "A term, a number or [low, mode, high]; :max or :min sets the direction.",
            f"{criterion.name}={format_weight(criterion.weight, ranking.criteria_config.terms)}",
            help.suggest_weights(ranking),
            self.session.draft.set_weight,
        )

    async def action_edit_preference(self) -> None:
        draft, criterion_index = self.session.draft, self.criterion_cursor.index
        criterion = self.ranking.criteria[criterion_index]
        threshold_description = (
            "ratios: 2 is a doubling" if criterion.scale == "log" else "differences in its unit"
        )
        await self._open_editor(
            f"Preference function of {self.ranking.get_label(criterion.name)}",
            f"The thresholds are {threshold_description}.",
            views.format_preference(criterion.preference, criterion.thresholds),
            help.suggest_preferences(criterion),
            lambda text: draft.set_preference(criterion_index, text),
        )

    async def action_edit_requirements(self) -> None:
        ranking = self.ranking
        await self._open_editor(
            "Requirements that must be met",
            "Conditions on any column, separated by semicolons.",
            "; ".join(map(str, ranking.criteria_config.requirements)),
            help.suggest_requirements(ranking, ranking.criteria[self.criterion_cursor.index]),
            self.session.draft.set_requirements,
        )

    async def action_edit_cutoff(self) -> None:
        runs = self.ranking.matrix.runs
        if not (runs and all(run.supports_rethresholding for run in runs)):
            self.redraw(make_text("A cut-off needs a run with predicted risks.", "yellow"))
            return
        suggestions = help.suggest_cutoffs(runs[0])
        await self._open_editor(
            "Cut-off",
            "The rule that turns each risk into a positive or negative call.",
            next(iter(runs[0].rule_texts.values())),
            suggestions,
            self.session.draft.set_cutoff,
        )

    def _save_draft(self, path: Path | None = None) -> None:
        try:
            cli_arguments = self.session.save_draft(path)
        except OSError as error:
            raise InputError(
                "unwritable-file", t"could not save {error.filename}: {error.strerror}."
            ) from None
        message = f"Saved {cli_arguments[1]}. Use it with {shlex.join(cli_arguments)}."
        self.save_messages[cli_arguments[1]] = message
        self.redraw(make_text(message, "green"))

    def action_save(self) -> None:
        try:
            self._save_draft()
        except DiagnosticError as error:
            self.redraw(
                make_text(f"{make_text(error.diagnostic)} S saves under another name.", "red")
            )

    async def action_save_as(self) -> None:
        current_path, new_path = self.session.draft.toml_path, self.session.get_output_path()
        suggestions = {str(new_path): "a new file"}
        suggestions |= {str(current_path): "the open file"} if current_path else {}
        title, hint = "Save as", "The comments of the open file are kept."
        await self.app.push_screen(
            EditDialog(
                title,
                hint,
                str(current_path or new_path),
                suggestions,
                Path,
                lambda path: "",
                self._save_draft,
            )
        )

    async def action_quit(self) -> None:
        if modified_draft_names := [
            draft.name for draft in self.session.drafts if draft.is_modified
        ]:
            await self.app.push_screen(
                QuitDialog(format_list(modified_draft_names)), self._handle_quit_confirmation
            )
        else:
            self.app.exit()

    def _handle_quit_confirmation(self, should_save: bool | None) -> None:
        """Exit the application, unless `should_save` is None or a draft cannot be saved.

        If `should_save` is True, save every modified draft first.
        """
        for draft_index, draft in enumerate(list(self.session.drafts) if should_save else []):
            if draft.is_modified:
                self.session.activate_draft(draft_index)
                self.action_save()
                if self.session.draft.is_modified:  # the error is displayed
                    return
        if should_save is not None:
            self.app.exit()


class WeighingApp(App[None]):
    """The Textual application of `weigh`, which uses the terminal's ANSI palette."""

    TITLE = "mcdm-bc weigh"
    ENABLE_COMMAND_PALETTE = False
    ALLOW_SELECT = False
    CSS = """
    WeighingScreen { overflow: hidden; }
    Horizontal, #weights, #comparison { height: 1fr; }
    #weights { width: 1fr; }
    ModalScreen { align: center middle; }
    .dialog {
        width: 80; max-width: 100%; height: auto; max-height: 100%;
        padding: 0 1; border: round ansi_cyan;
    }
    .page { width: 100; height: 100%; max-height: 64; }
    VerticalScroll, OptionList { scrollbar-size-vertical: 1; scrollbar-gutter: stable; }
    Input { margin: 1 0; text-style: bold; }
    Input > .input--cursor, Input > .input--selection,
    OptionList > .option-list--option-highlighted {
        background: ansi_default; color: ansi_default; text-style: reverse !important;
    }
    OptionList { max-height: 11; text-wrap: nowrap; text-overflow: ellipsis; }
    #preview { height: auto; min-height: 3; max-height: 5; padding-top: 1; }
    #keys { height: 1; }
    """

    def __init__(self, session: WeighingSession) -> None:
        super().__init__(
            ansi_color=True
        )  # with NO_COLOR, this omits colours instead of using grays
        self.theme, self.animation_level = "ansi-dark", "none"
        self.main_screen = WeighingScreen(session)

    def get_default_screen(self) -> WeighingScreen:
        return self.main_screen

    async def action_quit(self) -> None:
        """Handle Ctrl-Q with the main screen's confirmation prompt for unsaved changes."""
        if self.screen is self.main_screen:
            await self.main_screen.action_quit()


def run_application(session: WeighingSession) -> list[str]:
    """Run `WeighingApp` on `session`, and return a message for each file that was saved."""
    # Each NumPy call releases the GIL, and a worker thread would then block the event loop for the
    # default switch interval of 5 ms.
    sys.setswitchinterval(_THREAD_SWITCH_INTERVAL)
    app = WeighingApp(session)
    app.run()
    if app.return_code:
        raise SystemExit(app.return_code)
    return list(app.main_screen.save_messages.values())
