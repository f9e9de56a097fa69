"""The panel widget and the modal dialogs of `weigh`."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, ClassVar

from rich.console import Group, RenderableType
from rich.style import Style
from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical, VerticalScroll
from textual.screen import ModalScreen
from textual.strip import Strip
from textual.widget import Widget
from textual.widgets import Input, OptionList, Static
from textual.worker import Worker

from mcdm_bc.exceptions import DiagnosticError
from mcdm_bc.presentation.terminal import make_text
from mcdm_bc.tui.views import make_button

_PREVIEW_DELAY = 0.15  # in seconds after the last keystroke


def make_bindings(actions_by_keys: Mapping[str, str]) -> list[BindingType]:
    """Return a priority binding for each item of `actions_by_keys`.

    Each dict key is a comma-separated list of key names. A priority binding runs before the next
    key event is dispatched, so type-ahead is sent to any screen that the action opens.
    """
    return [
        Binding(key_names, action, priority=True) for key_names, action in actions_by_keys.items()
    ]


def restart_worker(widget: Widget, coroutine_function: Callable[[], Any]) -> Worker[None]:
    """Start and return a worker of `widget` that runs `coroutine_function`.

    Any earlier worker of `widget` for the same function is cancelled.
    """
    return widget.run_worker(coroutine_function, group=coroutine_function.__name__, exclusive=True)


def render_key_hints(hints: Sequence[tuple[str, str, str]]) -> Text:
    """Return one line of clickable `hints`, which are (key, label, action) tuples."""
    return Text("  ").join(
        make_button(key, action, "bold cyan") + make_button(f" {label}", action)
        for key, label, action in hints
    )


class Panel(Widget):
    """A widget that displays `lines`, truncated to its width, faster than a `DataTable` can."""

    def __init__(self, id: str, lines: Sequence[Text] = ()) -> None:
        super().__init__(id=id)
        self.lines = list(lines)

    def update_lines(self, lines: Sequence[Text]) -> None:
        # `assemble` converts a base style to a span, which `==` and `render` take into account.
        if (lines := list(map(Text.assemble, lines))) != self.lines:
            self.lines = lines
            self.refresh()

    def render_line(self, y: int) -> Strip:
        line = self.lines[y].copy() if y < len(self.lines) else Text()
        line.rstrip()
        line.truncate(self.size.width, overflow="ellipsis", pad=True)
        return Strip(line.render(self.app.console)).apply_style(Style())

    async def on_click(self, event: events.Click) -> None:
        if action := event.style.meta.get("action"):
            event.stop()
            await self.screen.run_action(action)


class EditDialog[T](ModalScreen[None]):
    """A one-line editor with `suggestions`, which previews the result while the user types.

    `parse` converts the text to a result in a thread, and may raise `DiagnosticError`. `describe`
    returns the preview of a result, and `apply` is called with the accepted result.
    """

    BINDINGS: ClassVar = make_bindings(
        {
            "enter": "submit",
            "escape,ctrl+c": "dismiss",
            "up": "select_suggestion(-1)",
            "down,tab": "select_suggestion(1)",
        }
    )

    def __init__(
        self,
        title: str,
        hint: str,
        initial_text: str,
        suggestions: Mapping[str, str],
        parse: Callable[[str], T],
        describe: Callable[[T], str],
        apply: Callable[[T], None],
    ) -> None:
        super().__init__()
        self.heading = Text("\n").join([make_text(title, "bold"), make_text(hint, "dim")])
        self.suggestions, self.parse, self.describe = suggestions, lru_cache(parse), describe
        self.apply = apply
        self.input = Input(initial_text, compact=True)
        self.preview = Static(id="preview")
        text_width = max(map(len, suggestions), default=0)
        self.options = OptionList(
            *(
                make_text(f"{text:{text_width}}  ") + make_text(description, "dim")
                for text, description in suggestions.items()
            ),
            compact=True,
        )

    def compose(self) -> ComposeResult:
        hints = [("↑↓", "suggestions", "select_suggestion(1)")] * bool(self.suggestions)
        hints += [("Enter", "apply", "submit"), ("Esc", "cancel", "dismiss")]
        with Vertical(classes="dialog"):
            yield from (Static(self.heading), self.input, self.options, self.preview)
            yield Panel("keys", [render_key_hints(hints)])

    def on_mount(self) -> None:
        self.options.can_focus, self.options.display = False, bool(self.suggestions)
        self.options.highlighted = next(
            (index for index, text in enumerate(self.suggestions) if text == self.input.value), None
        )
        self.set_focus(self.input)

    def action_select_suggestion(self, offset: int) -> None:
        if self.suggestions:
            (self.options.action_cursor_down if offset > 0 else self.options.action_cursor_up)()
            self.on_option_list_option_selected()

    def on_option_list_option_selected(self) -> None:
        self.input.value = list(self.suggestions)[self.options.highlighted or 0]
        self.input.action_end()

    def on_input_changed(self) -> None:
        restart_worker(self, self._update_preview)

    async def _update_preview(self) -> None:
        self.preview.update("…")
        await asyncio.sleep(_PREVIEW_DELAY)
        try:
            preview = await asyncio.to_thread(lambda: self.describe(self.parse(self.input.value)))
        except DiagnosticError as error:
            self.preview.update(Group(make_text(error.diagnostic, "red")))
        else:
            self.preview.update(Group(make_text(preview, "green")))

    async def action_submit(self) -> None:
        await self.input.wait_for_refresh()  # Wait until `self.input` has processed any type-ahead.
        try:
            self.apply(await asyncio.to_thread(self.parse, self.input.value))
        except DiagnosticError as error:
            self.workers.cancel_node(self)
            self.preview.update(Group(make_text(error.diagnostic, "bold red")))
        else:
            self.dismiss()


class PageDialog(ModalScreen[None]):
    """A scrollable dialog that displays page `index` of `page_count` pages.

    `render_page` returns the content for a page index and a width, and runs in a thread.
    """

    BINDINGS: ClassVar = make_bindings(
        {
            "escape,enter,q,question_mark,ctrl+c": "dismiss",
            "left,h": "change_page(-1)",
            "right,l": "change_page(1)",
        }
    )

    def __init__(
        self,
        render_page: Callable[[int, int], Sequence[RenderableType]],
        index: int = 0,
        page_count: int = 1,
    ) -> None:
        super().__init__()
        self.render_page, self.index, self.page_count = render_page, index, page_count
        self.page = Static("…")

    def compose(self) -> ComposeResult:
        hints = [("←", "previous", "change_page(-1)"), ("→", "next", "change_page(1)")] * (
            self.page_count > 1
        )
        hints += [("↑↓", "scroll", "none"), ("Esc", "close", "dismiss")]
        with Vertical(classes="dialog page"):
            yield VerticalScroll(self.page)
            yield Panel("keys", [render_key_hints(hints)])

    def on_resize(self) -> None:
        self.action_change_page(0)

    def action_change_page(self, offset: int) -> None:
        self.index = (self.index + offset) % self.page_count
        restart_worker(self, self._update_page)

    async def _update_page(self) -> None:
        try:
            content = await asyncio.to_thread(self.render_page, self.index, self.page.size.width)
        except DiagnosticError as error:  # a run's predictions are read on first use
            content = [make_text(error.diagnostic, "red")]
        self.page.update(Group(*content))


class QuitDialog(ModalScreen[bool]):
    """A confirmation prompt for the unsaved drafts listed in `draft_names_text`.

    The result is True to save, False to discard, or None to cancel.
    """

    BINDINGS: ClassVar = make_bindings(
        {"s,y": "dismiss(True)", "d,n,ctrl+c": "dismiss(False)", "escape,c": "dismiss"}
    )

    def __init__(self, draft_names_text: str) -> None:
        super().__init__()
        self.draft_names_text = draft_names_text

    def compose(self) -> ComposeResult:
        hints = [
            ("s", "save and quit", "dismiss(True)"),
            ("d", "discard and quit", "dismiss(False)"),
            ("Esc", "go back", "dismiss"),
        ]
        with Vertical(classes="dialog"):
            yield Static(
                make_text(f"Save the unsaved changes to {self.draft_names_text}?", "bold"),
                id="preview",
            )
            yield Panel("keys", [render_key_hints(hints)])
