"""Asks the user to approve a tool call, to answer a question, or to trust a project."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from typing import override

import msgspec
from pygls.exceptions import JsonRpcException

from agent_ls.app.facade.config import PROJECT_FILE, Config, grant_trust, has_trust_record
from agent_ls.errors import UsageError
from agent_ls.events import Answer, Approval, Question
from agent_ls.lsp.client import Client, DialogsUnsupportedError, to_printable_line
from agent_ls.lsp.ui.diagnostics import DiagnosticsManager

_REMINDER_DELAY_SECONDS = 15
"""eglot never responds to a dismissed dialog, so after this delay the user is shown the other ways to answer."""
_TRUST_TIMEOUT_SECONDS = 30
"""After this timeout the request continues untrusted. The dialog stays open, and can still grant trust."""
_MAX_SUBJECT_LENGTH = 200
_DENIAL = Answer("deny")

_AsyncPredicate = Callable[[], Awaitable[bool]]


class _PromptDeferred(Exception):
    """The user did not answer in a dialog, and can still answer with a command or a code action."""


class _Prompter[PromptT: (Approval, Question), AnswerT](ABC):
    """Tracks pending prompts. The first answer from a dialog, a plugin, a command or a code action resolves one."""

    _extension_name: str
    """The `agentLs` extension with which a plugin displays these prompts."""
    _answer_description: str

    def __init__(self, client: Client, diagnostics: DiagnosticsManager) -> None:
        self._client = client
        self._diagnostics = diagnostics
        self._prompts_by_future: dict[asyncio.Future[AnswerT], PromptT] = {}
        self.listeners: list[Callable[[], None]] = []
        """Called when `pending` changes."""

    @property
    def pending(self) -> list[PromptT]:
        """The unanswered prompts, oldest first."""
        return [prompt for future, prompt in self._prompts_by_future.items() if not future.done()]

    async def ask_user(self, prompt: PromptT, can_show_dialog: _AsyncPredicate) -> AnswerT:
        """Display `prompt` and return its answer. If `can_show_dialog` returns False, a message replaces the dialog."""
        future: asyncio.Future[AnswerT] = asyncio.Future()
        self._prompts_by_future[future] = prompt
        self._notify_listeners()
        display_task = asyncio.create_task(self._display_prompt(prompt, future, can_show_dialog))
        try:
            return await future
        finally:
            display_task.cancel()
            del self._prompts_by_future[future]
            self._diagnostics.set_diagnostics(future, {})
            self._notify_listeners()

    def submit_answer(self, answer: AnswerT, prompt_id: str | None = None) -> None:
        """Answer the prompt `prompt_id`, or the oldest if it is None. Raise `UsageError` if it is not pending."""
        for future, prompt in self._prompts_by_future.items():
            if prompt_id in (None, prompt.id) and not future.done():
                future.set_result(answer)
                return
        raise UsageError(
            f"{'That is no longer' if prompt_id else 'Nothing is'} waiting for {self._answer_description}."
        )

    async def _display_prompt(
        self, prompt: PromptT, future: asyncio.Future[AnswerT], can_show_dialog: _AsyncPredicate
    ) -> None:
        def show_reminder() -> None:
            reminder = to_printable_line(self._format_reminder(prompt))
            self._client.show_warning(reminder)
            self._diagnostics.show_warning_at_cursor(future, reminder)

        reminder_timer = asyncio.get_running_loop().call_later(_REMINDER_DELAY_SECONDS, show_reminder)
        try:
            if self._has_plugin:
                reminder_timer.cancel()
                answer = await self._ask_plugin(prompt)
            elif await can_show_dialog():
                answer = await self._ask_in_dialog(prompt)
            else:
                raise _PromptDeferred
            if not future.done():
                future.set_result(answer)
        except _PromptDeferred, DialogsUnsupportedError:
            show_reminder()
        finally:
            reminder_timer.cancel()

    def _notify_listeners(self) -> None:
        for listener in self.listeners:
            listener()

    @property
    def _has_plugin(self) -> bool:
        return self._client.has_extension(self._extension_name)

    @abstractmethod
    async def _ask_plugin(self, prompt: PromptT) -> AnswerT:
        """Return the plugin's answer, or a refusal if the request fails."""

    @abstractmethod
    async def _ask_in_dialog(self, prompt: PromptT) -> AnswerT:
        """Return the answer from a dialog. Raise `_PromptDeferred` if the user chooses to answer in another way."""

    @abstractmethod
    def _format_reminder(self, prompt: PromptT) -> str:
        """Return a message that explains how to answer `prompt` without a dialog."""


class ApprovalPrompter(_Prompter[Approval, Answer]):
    """Asks for the approval of tool calls."""

    _extension_name = "approvals"
    _answer_description = "approval"

    def show_details(self, approval: Approval) -> asyncio.Future[object]:
        """Open a file with the diff or subject, followed by the reason and rules, which a small window may cut off."""
        parts = [approval.diff or approval.subject + "\n", approval.reason]
        if approval.rules:
            parts.append(f'"Always" saves {", ".join(approval.rules)} in {approval.rules_file}')
        return self._client.show_text("proposed.diff" if approval.diff else "proposed.txt", "\n".join(parts) + "\n")

    @override
    async def _ask_plugin(self, prompt: Approval) -> Answer:
        try:
            result = await self._client.send_request("agentLs/approve", msgspec.to_builtins(prompt))
            return msgspec.convert(result, Answer)
        except JsonRpcException, msgspec.ValidationError:
            return _DENIAL

    @override
    async def _ask_in_dialog(self, prompt: Approval) -> Answer:
        answers = {"Deny": _DENIAL, "Allow once": Answer("once")}  # The first is the default in some editors.
        if rules := ", ".join(prompt.rules):
            answers[f"Allow {rules} for this session"] = Answer("session")
            answers[f"Always allow {rules}"] = Answer("always")
        titles = [*answers, "Show the diff" if prompt.diff else "Show it in full", "Answer later"]
        details_index = len(answers)
        message = f"{self._format_question(prompt)} {prompt.reason.removesuffix('.')}"  # Editors append a colon.
        try:
            while (index := await self._client.show_dialog(message, titles)) == details_index:
                await asyncio.wait([self.show_details(prompt)])
        except OSError as error:
            self._client.show_error(f"Denied, because the details could not be shown: {error}")
            return _DENIAL
        if index == len(titles) - 1:
            raise _PromptDeferred
        return _DENIAL if index is None else answers[titles[index]]

    @override
    def _format_reminder(self, prompt: Approval) -> str:
        return f"{self._format_question(prompt)} Answer with a code action, agent-ls.approve or agent-ls.deny."

    @staticmethod
    def _format_question(approval: Approval) -> str:
        return f"Allow {approval.tool}: {to_printable_line(approval.subject, _MAX_SUBJECT_LENGTH)}?"


class _QuestionResult(msgspec.Struct):
    answer: str | None = None


class QuestionPrompter(_Prompter[Question, str | None]):
    """Asks the questions of the model and of slash commands. The answer is None if the user dismisses one."""

    _extension_name = "questions"
    _answer_description = "an answer"

    @override
    async def ask_user(self, prompt: Question, can_show_dialog: _AsyncPredicate) -> str | None:
        # LSP has no secret input or long pick list. Without an answer, a slash command explains what to type instead.
        if prompt.kind != "question" and not self._has_plugin:
            return None
        return await super().ask_user(prompt, can_show_dialog)

    @override
    async def _ask_plugin(self, prompt: Question) -> str | None:
        try:
            result = await self._client.send_request("agentLs/question", msgspec.to_builtins(prompt))
            return msgspec.convert(result, _QuestionResult).answer
        except JsonRpcException, msgspec.ValidationError:
            return None

    @override
    async def _ask_in_dialog(self, prompt: Question) -> str | None:
        answers = [option.value for option in prompt.options]
        if not answers:
            raise _PromptDeferred
        # The first title is the default in some editors, so it must not submit an answer.
        index = await self._client.show_dialog(prompt.text, ["Answer in my own words", *answers])
        if index == 0:
            raise _PromptDeferred
        return None if index is None else answers[index - 1]

    @override
    def _format_reminder(self, prompt: Question) -> str:
        return f"{prompt.text} Answer with {'a code action or ' if prompt.options else ''}your next request."


class TrustPrompter:
    """Asks whether to trust one project, once for each version of its config."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._last_config_key: tuple[str, tuple[str, ...]] | None = None
        self._dialog_task: asyncio.Task[None] | None = None

    async def ask_if_needed(self, config: Config) -> bool:
        """Show the dialog if `config` has ignored settings and differs from the last one. Return whether it did."""
        config_key = config.project_config_text, config.ignored_settings
        if not config.ignored_settings or config_key == self._last_config_key:
            return False
        self._last_config_key = config_key
        self.cancel_dialog()
        self._dialog_task = asyncio.create_task(self._ask_in_dialog(config))
        await asyncio.wait([self._dialog_task], timeout=_TRUST_TIMEOUT_SECONDS)
        return True

    def cancel_dialog(self) -> None:
        if self._dialog_task:
            self._dialog_task.cancel()

    async def _ask_in_dialog(self, config: Config) -> None:
        change_note = "Its config has changed. " if has_trust_record(config.root) else ""
        message = f"Trust {config.root}? {change_note}That lets it set: {', '.join(config.ignored_settings)}."
        titles = ["Not now", "Trust this project"]
        if config.project_config_text:
            titles.append(f"Show {PROJECT_FILE}")
        try:
            while (index := await self._client.show_dialog(message, titles)) == 2:
                await asyncio.wait([self._client.show_text(PROJECT_FILE, config.project_config_text)])
            if index == 1:
                grant_trust(config.root, config.project_config_text)
        except DialogsUnsupportedError:
            self._client.show_warning(f"{message} If so, run the command agent-ls.trust.")
        except OSError as error:
            self._client.show_error(f"The project stays untrusted: {error}")
