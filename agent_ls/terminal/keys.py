"""The chat's key bindings, in addition to prompt_toolkit's readline bindings."""

from collections.abc import Callable
from typing import Protocol

from prompt_toolkit.filters import Condition, FilterOrBool
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.keys import Keys

from agent_ls.terminal.chat import Chat
from agent_ls.terminal.composer import Composer
from agent_ls.terminal.dialogs import Dialog
from agent_ls.terminal.keyboard import ESCAPE
from agent_ls.terminal.layout import LiveArea

KEY_HELP = {
    "enter": "send; during a turn, queue",
    "ctrl+j": "new line (also alt+enter)",
    "shift+tab": "next posture: ask, auto, plan",
    "esc": "interrupt, or clear the input and the queue",
    "ctrl+c": "interrupt, or clear; twice leaves",
    "up": "edit queued messages, or recall earlier ones",
    "ctrl+r": "search earlier messages",
    "ctrl+g": "write the message in $EDITOR",
    "ctrl+o": "expand or fold tool output",
    "ctrl+t": "show or hide the plan",
    "ctrl+l": "redraw on a clean screen",
    "ctrl+z": "suspend",
}
_SELECTION_OFFSETS = {"up": -1, "c-p": -1, "down": 1, "c-n": 1, "pageup": -8, "pagedown": 8}


class KeyActions(Protocol):
    """The operations of the view that keys trigger."""

    def submit_input(self, text: str) -> None: ...

    def restore_draft(self, text: str) -> None: ...

    def dismiss_dialog(self) -> None: ...

    def interrupt_or_clear(self) -> None: ...

    def interrupt_or_exit(self) -> None: ...

    def toggle_output(self) -> None: ...

    def toggle_todos(self) -> None: ...

    def show_key_help(self) -> None: ...

    def clear_screen(self) -> None: ...

    def suspend_process(self) -> None: ...

    async def open_editor(self) -> None: ...

    async def search_history(self) -> None: ...


def create_key_bindings(actions: KeyActions, chat: Chat, composer: Composer, live_area: LiveArea) -> KeyBindings:
    """Return the key bindings. If two active bindings match a key, the later one takes precedence."""
    bindings = KeyBindings()
    buffer = composer.buffer
    has_dialog = Condition(lambda: live_area.dialog is not None)
    is_composing = ~has_dialog
    is_input_empty = is_composing & Condition(lambda: not buffer.text)
    is_completing = is_composing & Condition(lambda: composer.menu is not None)
    is_approving = Condition(lambda: live_area.dialog is not None and live_area.dialog.kind == "approval")

    def bind_key(sequence: str, action: Callable[[KeyPressEvent], object], condition: FilterOrBool = True) -> None:
        def handle_key(event: KeyPressEvent) -> None:
            action(event)

        # Without `eager`, Ctrl+C would wait for the rest of a possible Emacs key sequence.
        bindings.add(*sequence.split(), filter=condition, eager=sequence == "c-c")(handle_key)

    def create_dialog_handler(action: Callable[[Dialog, KeyPressEvent], None]) -> Callable[[KeyPressEvent], None]:
        return lambda event: action(live_area.dialog, event) if live_area.dialog else None

    bind_key("c-o", lambda _: actions.toggle_output())
    bind_key("c-l", lambda _: actions.clear_screen())
    bind_key("c-z", lambda _: actions.suspend_process())

    bind_key(
        "enter", lambda _: actions.submit_input(composer.take_text()) if composer.handle_enter() else None, is_composing
    )
    for sequence in ("c-j", "escape enter"):
        bind_key(sequence, lambda _: buffer.newline(copy_margin=False), is_composing)
    for sequence in ("c-g", "c-x c-e"):
        bind_key(sequence, lambda _: chat.start_task(actions.open_editor()), is_composing)
    for sequence in ("c-c", Keys.SIGINT.value):
        bind_key(sequence, lambda _: actions.interrupt_or_exit(), is_composing)
        bind_key(sequence, lambda _: actions.dismiss_dialog(), has_dialog)
    bind_key(ESCAPE.value, lambda _: actions.interrupt_or_clear(), is_composing)
    bind_key(Keys.BracketedPaste.value, lambda event: composer.insert_paste(event.data), is_composing)
    bind_key("backspace", lambda _: composer.delete_backward(), is_composing)
    bind_key("s-tab", lambda _: chat.start_task(chat.cycle_posture()), is_composing)
    bind_key("c-r", lambda _: chat.start_task(actions.search_history()), is_composing)
    bind_key("c-t", lambda _: actions.toggle_todos(), is_composing)
    bind_key("c-d", lambda _: chat.request_exit(), is_input_empty)
    bind_key("?", lambda _: actions.show_key_help(), is_input_empty)
    bind_key(
        "up",
        lambda _: actions.restore_draft("\n\n".join(chat.withdraw_queued_prompts())),
        is_input_empty & Condition(lambda: bool(chat.queued_prompts)),
    )

    bind_key("tab", lambda _: composer.accept_completion(), is_completing)
    bind_key(ESCAPE.value, lambda _: composer.close_menu(), is_completing)
    for name in _SELECTION_OFFSETS:
        bind_key(
            name,
            lambda event: composer.menu.move_selection(_get_selection_offset(event)) if composer.menu else None,
            is_completing,
        )
        bind_key(
            name,
            create_dialog_handler(lambda dialog, event: dialog.move_selection(_get_selection_offset(event))),
            has_dialog,
        )

    for sequence in ("enter", "c-j"):
        bind_key(sequence, create_dialog_handler(lambda dialog, _: dialog.submit_answer()), has_dialog)
    bind_key(ESCAPE.value, lambda _: actions.dismiss_dialog(), has_dialog)
    bind_key(Keys.Any.value, create_dialog_handler(lambda dialog, event: dialog.handle_key(event.data)), is_approving)
    return bindings


def _get_selection_offset(event: KeyPressEvent) -> int:
    return _SELECTION_OFFSETS[Keys(event.key_sequence[0].key).value]
