"""The chat as plain lines, for dumb terminals, screen readers and pipes. Nothing is ever redrawn."""

import asyncio
import contextlib
import os
import select
import signal
import sys
import threading

from agent_ls.events import Answer, Approval, Question
from agent_ls.terminal import tty
from agent_ls.terminal.chat import Chat, LaunchOptions
from agent_ls.terminal.dialogs import build_approval_choices
from agent_ls.terminal.menu import filter_options
from agent_ls.terminal.style import Block, TerminalStyle
from agent_ls.terminal.transcript import TerminalTranscript

_WIDTH = 100
_PASTE_TIMEOUT_SECONDS = 0.02
_KEYS_BY_WORD = {"yes": "y", "no": "n"}


class PlainView:
    """The `View` and the `Page` of the plain chat."""

    def __init__(self, launch: LaunchOptions) -> None:
        self._style = TerminalStyle(launch.config.settings, is_plain=True)
        self.transcript = TerminalTranscript(self._style, self, launch.config.start_directory)
        self._chat = Chat(launch, self)
        self._is_interactive = sys.stdin.isatty()
        self._input_lines: asyncio.Queue[str | None] = asyncio.Queue()
        self._pending_answer: asyncio.Future[str | None] | None = None
        self._question_lock = asyncio.Lock()
        self._state_changed = asyncio.Event()
        self._is_prompt_shown = False
        self._is_exit_pending = False

    async def run(self) -> int:
        """Run the chat, and return the exit code."""
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGINT, self._on_interrupt)
        threading.Thread(target=self._read_stdin, args=(loop,), daemon=True).start()
        async with self._chat.open():
            self._chat.start_task(self._process_input())
            exit_code = await self._chat.exit_code
        if self._chat.resume_hint:
            self.transcript.show_note(self._chat.resume_hint)
        return exit_code

    def add_block(self, block: Block) -> None:
        text = "".join(self._style.render_ansi(line).rstrip() + "\n" for line in block.draw(_WIDTH))
        print(f"\n{text}" if self._is_prompt_shown else text, end="", flush=True)
        self._is_prompt_shown = False

    def remove_blocks(self, tag: str) -> None:
        """Do nothing, because printed lines cannot be erased."""

    def start_new_conversation(self) -> None:
        print()

    def request_redraw(self) -> None:
        self._state_changed.set()
        if self._chat.is_idle and not self._chat.exit_code.done():
            self._show_prompt("\nYou: ")

    def restore_draft(self, text: str) -> None:
        self.transcript.show_note(f"Not sent: {text}")

    async def approve(self, approval: Approval) -> Answer | None:
        choices = build_approval_choices(approval)
        del choices["r"]
        listing = [f"{key}: {choice.label}" for key, choice in choices.items()]
        with self.transcript.show_proposal(approval):
            line = await self._read_answer([approval.reason, *listing, "Other text means no, and tells the model why."])
        if line is None:
            return None
        choice = choices.get(_KEYS_BY_WORD.get(line.lower(), line.lower()))
        return Answer(choice.answer) if choice and choice.answer != "explain" else Answer("deny", line)

    async def ask(self, question: Question) -> str | None:
        options = question.options
        options_by_number = {str(number): option for number, option in enumerate(options, 1)}
        listing = [
            f"{number}. {option.value}{' (current)' if option.current else ''}  {option.detail}"
            for number, option in options_by_number.items()
        ]
        lines = [question.text, *listing]
        with tty.disable_echo() if question.kind == "secret" and self._is_interactive else contextlib.nullcontext():
            while line := await self._read_answer(lines):
                if line in options_by_number or question.kind != "pick":
                    return options_by_number[line].value if line in options_by_number else line
                matches = [option for option in options if option.value == line] or filter_options(options, line)
                if len(matches) == 1:
                    return matches[0].value
                lines = ["Enter one option's number or name, or an empty line to cancel."]
        return line if question.kind == "secret" else None

    async def _read_answer(self, question_lines: list[str]) -> str | None:
        """Print `question_lines` and return the next input line, or None on an interrupt or at the end of input."""
        async with self._question_lock:
            self.transcript.show_note("\n".join(question_lines))
            self._show_prompt("Answer: ")
            self._pending_answer = asyncio.get_running_loop().create_future()
            self._state_changed.set()
            try:
                return await self._pending_answer
            finally:
                self._pending_answer = None

    def _show_prompt(self, text: str) -> None:
        if self._is_interactive and not self._is_prompt_shown:
            print(text, end="", flush=True)
            self._is_prompt_shown = True

    async def _process_input(self) -> None:
        """Dispatch input lines. A typed line is handled at once. A piped one waits for a question or an idle chat."""
        while (line := await self._input_lines.get()) is not None:
            if not self._is_interactive:
                await self._wait_for_question_or_idle()
            self._is_prompt_shown = False
            self._is_exit_pending = False
            if self._pending_answer and not self._pending_answer.done():
                self._pending_answer.set_result(line.strip())
            elif line.split()[:1] in (["/theme"], ["/editor"], ["/keys"]):
                self.transcript.show_note(f"{line.split()[0]} needs the full chat. Start it without --plain.")
            else:
                self._chat.send_message(line)
            self.request_redraw()
        while answer := await self._wait_for_question_or_idle():
            answer.set_result(None)
        self._chat.request_exit()

    async def _wait_for_question_or_idle(self) -> asyncio.Future[str | None] | None:
        """Return the future of the next open question, or None once the chat is idle."""
        while not (self._pending_answer and not self._pending_answer.done()):
            if self._chat.is_idle:
                return None
            self._state_changed.clear()
            await self._state_changed.wait()
        return self._pending_answer

    def _on_interrupt(self) -> None:
        if self._is_exit_pending or not self._is_interactive:
            self._chat.request_exit(130)
        elif self._chat.is_idle:
            self._is_exit_pending = True
            self.transcript.show_note("Press Ctrl+C again to leave.")
        elif self._pending_answer and not self._pending_answer.done():
            self._pending_answer.set_result(None)
        self._chat.interrupt()
        self.request_redraw()

    def _read_stdin(self, loop: asyncio.AbstractEventLoop) -> None:
        """Queue the input lines, then None. Runs in a thread. On a terminal, pasted lines become one message."""
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            # Not sys.stdin, whose lock this thread would still hold when the interpreter exits.
            with (
                contextlib.suppress(OSError),
                open(os.dup(0), "rb", buffering=0 if self._is_interactive else -1) as stdin,
            ):
                while line := stdin.readline():
                    while self._is_interactive and select.select([stdin], [], [], _PASTE_TIMEOUT_SECONDS)[0]:
                        if not (next_line := stdin.readline()):
                            break
                        line += next_line
                    text = line.decode("utf-8-sig", "replace").rstrip("\r\n")
                    loop.call_soon_threadsafe(self._input_lines.put_nowait, text)
            loop.call_soon_threadsafe(self._input_lines.put_nowait, None)
