"""The interactive view: the transcript above, and a live area with the input box below."""

import asyncio
import contextlib
import os
import signal
import sys
import time
from typing import Any, cast

from prompt_toolkit.application import Application, in_terminal
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.data_structures import Size
from prompt_toolkit.output import ColorDepth
from rich.color import ColorSystem

from agent_ls.app.facade.config import Theme, get_workspace_state_directory
from agent_ls.errors import UsageError
from agent_ls.events import Answer, Approval, Option, Question
from agent_ls.terminal.chat import Chat, LaunchOptions
from agent_ls.terminal.composer import TERMINAL_COMMANDS, Composer
from agent_ls.terminal.dialogs import Dialog, build_approval_choices
from agent_ls.terminal.keyboard import KeyboardInput
from agent_ls.terminal.keys import KEY_HELP, create_key_bindings
from agent_ls.terminal.layout import LiveArea
from agent_ls.terminal.page import FramedOutput, InlinePage
from agent_ls.terminal.style import TerminalStyle
from agent_ls.terminal.themes import THEMES
from agent_ls.terminal.transcript import TerminalTranscript

_COLOR_DEPTHS = {ColorSystem.TRUECOLOR: ColorDepth.DEPTH_24_BIT, ColorSystem.STANDARD: ColorDepth.DEPTH_4_BIT}
_DIALOG_DELAY_SECONDS = 1.0
_EXIT_CONFIRMATION_SECONDS = 3.0
_REDRAW_INTERVAL_SECONDS = 0.1


class InteractiveView:
    """The `View` and the `KeyActions` of the interactive chat."""

    def __init__(self, launch: LaunchOptions) -> None:
        settings = launch.config.settings
        self._style = TerminalStyle(settings)
        output = FramedOutput(sys.stdout, _get_terminal_size, os.environ.get("TERM"), enable_cpr=False)
        self._app: Application[None] = Application(
            input=KeyboardInput(self._on_background),
            output=output,
            color_depth=_COLOR_DEPTHS.get(self._style.color_system or ColorSystem.EIGHT_BIT, ColorDepth.DEPTH_8_BIT),
            include_default_pygments_style=False,
            erase_when_done=True,
            min_redraw_interval=1 / 30,
        )
        self._app.ttimeoutlen = 0.04
        self._app.renderer = self._page = InlinePage(self._app.renderer.style, output, self._style, self._prepare_frame)
        self.transcript = TerminalTranscript(self._style, self._page, launch.config.start_directory)
        self._chat = Chat(launch, self)
        self._composer = Composer(self._chat, get_workspace_state_directory(launch.config.root) / "prompts")
        self._composer.buffer.on_text_insert += self._on_typing
        self._dialog_lock = asyncio.Lock()
        self._last_typed_at = 0.0
        self._exit_deadline = 0.0
        self._redraw_timer: asyncio.TimerHandle | None = None
        self._live_area = LiveArea(self._chat, self._composer, self.transcript, self._style, settings)
        self._app.layout = self._live_area.layout
        self._app.key_bindings = create_key_bindings(self, self._chat, self._composer, self._live_area)

    async def run(self) -> int:
        """Run the chat, and return the exit code."""
        asyncio.get_running_loop().set_exception_handler(self._on_loop_exception)
        self._chat.exit_code.add_done_callback(
            lambda _: self._app.is_running and not self._app.is_done and self._app.exit()
        )
        try:
            async with self._chat.open():
                with contextlib.suppress(EOFError):  # The terminal was closed.
                    await self._app.run_async(set_exception_handler=False)
                self._chat.request_exit(128 + signal.SIGHUP)
            return self._chat.exit_code.result()
        finally:
            if self._chat.resume_hint:
                self.transcript.show_note(self._chat.resume_hint)
            with contextlib.suppress(OSError):
                self._page.print_pending_blocks()

    @property
    def _is_exit_pending(self) -> bool:
        """Whether another Ctrl+C exits."""
        return time.monotonic() < self._exit_deadline

    def request_redraw(self) -> None:
        self._app.invalidate()

    def restore_draft(self, text: str) -> None:
        """Insert `text` before the current content of the input box."""
        self._composer.set_text("\n\n".join(filter(None, (text, self._composer.buffer.text))))
        self.request_redraw()

    async def ask(self, question: Question) -> str | None:
        return await self._show_dialog(Dialog(question.kind, question.text, question.options))

    async def approve(self, approval: Approval) -> Answer | None:
        choices = build_approval_choices(approval)
        options = [Option(key, choice.label) for key, choice in choices.items()]
        with self.transcript.show_proposal(approval):
            while key := await self._show_dialog(Dialog("approval", approval.reason, options)):
                if (answer := choices[key].answer) != "explain":
                    return Answer(answer)
                if reason := await self._show_dialog(Dialog("question", "What should it do instead?")):
                    return Answer("deny", reason)
        self._chat.interrupt()
        return Answer("deny")

    def submit_input(self, text: str) -> None:
        """Run `text` if it is one of `TERMINAL_COMMANDS`. Otherwise send it to the agent."""
        self._last_typed_at = 0
        self._exit_deadline = 0
        name, _, argument = text.strip().partition(" ")
        if name == "/theme":
            self._chat.start_task(self._choose_theme(argument.strip().lower()))
        elif name == "/editor":
            self._composer.set_text(argument)
            self._chat.start_task(self.open_editor())
        elif name == "/keys":
            self.show_key_help()
        elif name == "/help":
            descriptions = {command.value: command.detail for command in TERMINAL_COMMANDS}
            self._chat.send_message(text, on_done=lambda: self.transcript.show_glossary(descriptions))
        else:
            self._chat.send_message(text)

    def dismiss_dialog(self) -> None:
        if self._live_area.dialog:
            self._live_area.dialog.close(None)

    def interrupt_or_clear(self) -> None:
        """Interrupt the running request. If there is none, clear the queue and the input box."""
        if self._chat.busy_since is not None:
            self._chat.interrupt()
        else:
            self._chat.withdraw_queued_prompts()
            self._composer.take_text()

    def interrupt_or_exit(self) -> None:
        """Handle Ctrl+C: exit if it is the second press and the input is empty, else interrupt or clear."""
        if self._is_exit_pending and not self._composer.buffer.text:
            self._chat.request_exit()
        else:
            self.interrupt_or_clear()
            self._exit_deadline = time.monotonic() + _EXIT_CONFIRMATION_SECONDS

    def toggle_output(self) -> None:
        self._style.is_expanded = not self._style.is_expanded
        self._page.repaint(self.transcript.latest_calls_tag)

    def toggle_todos(self) -> None:
        self._live_area.shows_todos = not self._live_area.shows_todos

    def show_key_help(self) -> None:
        self.transcript.show_glossary(KEY_HELP)

    def clear_screen(self) -> None:
        self._page.clear_screen()

    def suspend_process(self) -> None:
        self._app.suspend_to_background()
        self._page.invalidate_printed_blocks()

    async def open_editor(self) -> None:
        from agent_ls.terminal.external_editor import edit_text

        async with self._dialog_lock, in_terminal():
            self._page.invalidate_printed_blocks()
            self._composer.set_text(await edit_text(self._composer.text))

    async def search_history(self) -> None:
        past_prompts = dict.fromkeys(reversed(self._composer.buffer.history.get_strings()))
        options = [Option(prompt) for prompt in past_prompts]
        if selected_prompt := await self._show_dialog(Dialog("pick", "Search earlier messages", options)):
            self._composer.take_text()
            self._composer.set_text(selected_prompt)

    async def _choose_theme(self, name: str) -> None:
        """Apply and save the theme `name`. If `name` is empty, show a picker that previews each theme."""
        from agent_ls.app.facade.config_writer import set_user_value

        if not name:
            previous_theme = self._style.selected_theme
            options = [
                Option(name, theme.description, current=name == self._style.theme) for name, theme in THEMES.items()
            ]
            name = await self._show_dialog(Dialog("pick", "Choose a theme", options, self._apply_theme)) or ""
            self._apply_theme(previous_theme)
        if name in THEMES:
            self._apply_theme(name)
            set_user_value("theme", name)
            self.transcript.show_note(f"The theme is now {name}.")
        elif name:
            raise UsageError(f"Invalid theme {name!r}. Expected one of: {', '.join(THEMES)}.")

    def _apply_theme(self, name: str | None) -> None:
        self._style.selected_theme = cast(Theme | None, name)
        self._page.repaint()

    async def _show_dialog(self, dialog: Dialog) -> str | None:
        """Show `dialog` after any earlier one has closed, and return its answer."""
        async with self._dialog_lock:
            # A key that was meant for the message must not answer an approval that has just opened.
            while (
                dialog.kind != "pick"
                and (delay_seconds := self._last_typed_at + _DIALOG_DELAY_SECONDS - time.monotonic()) > 0
            ):
                await asyncio.sleep(delay_seconds)
            self._live_area.set_dialog(dialog)
            self.request_redraw()
            try:
                return await dialog.answer
            finally:
                self._live_area.set_dialog(None)
                self.request_redraw()

    def _prepare_frame(self, size: Size) -> None:
        self._live_area.hint = "Press ctrl+c again to leave." if self._is_exit_pending else ""
        self._live_area.prepare_frame(size.columns, size.rows, has_pending_blocks=self._page.has_pending_blocks)
        if self._redraw_timer:
            self._redraw_timer.cancel()
        if self._live_area.hint or (self._chat.busy_since is not None and not self._live_area.dialog):
            self._redraw_timer = asyncio.get_running_loop().call_later(_REDRAW_INTERVAL_SECONDS, self.request_redraw)

    def _on_typing(self, _: Buffer) -> None:
        self._last_typed_at = time.monotonic()
        self._exit_deadline = 0

    def _on_background(self, is_light: bool) -> None:
        if is_light != self._style.has_light_background:
            self._style.has_light_background = is_light
            self._page.repaint()
            self.request_redraw()

    def _on_loop_exception(self, loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        """Exit on an exception in a callback, such as rendering, because it would recur. Otherwise show a warning."""
        if "handle" in context and "exception" in context:
            self._chat.exit_with_error(context["exception"])
        else:
            self.transcript.show_warning(f"{context['message']}: {context.get('exception')!r}")


def _get_terminal_size() -> Size:
    try:
        columns, rows = os.get_terminal_size(sys.stdout.fileno())
    except OSError:
        columns = 0
        rows = 0
    return Size(rows or 24, columns or 80)
