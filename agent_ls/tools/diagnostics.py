"""Tracks the editor diagnostics that the agent's edits introduce."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from agent_ls.errors import AgentError
from agent_ls.frontend import EditorDiagnostic, GetDiagnostics
from agent_ls.text import to_one_line
from agent_ls.workspace.files import Change, WorkspaceFiles

_TIMEOUT_SECONDS = 2.0
_FIRST_TIMEOUT_SECONDS = 6.0
"""For the first request about a file, whose language server may still have to start."""
_RESPONSE_GRACE_SECONDS = 1
"""The time that the editor has to respond after its own timeout has expired."""
_MAX_FILES = 20
_MAX_REPORTED_ERRORS = 20
_MAX_MESSAGE_CHARACTERS = 300

DiagnosticsByPath = Mapping[Path, Sequence[EditorDiagnostic]]


class DiagnosticsTracker:
    """Tracks the errors that one turn introduces. Errors are identified by message, because edits move their lines."""

    def __init__(self, get_diagnostics: GetDiagnostics, files: WorkspaceFiles) -> None:
        self._get_diagnostics = get_diagnostics
        self._files = files
        self._requested_paths: set[Path] = set()
        self._introduced_messages: dict[Path, Counter[str]] = {}

    async def fetch_diagnostics(self, paths: Sequence[Path]) -> DiagnosticsByPath:
        """Request the current errors in `paths` from the editor. A file for which it has no answer is omitted."""
        if not paths:
            return {}
        paths = paths[:_MAX_FILES]
        timeout_seconds = _TIMEOUT_SECONDS if self._requested_paths.issuperset(paths) else _FIRST_TIMEOUT_SECONDS
        self._requested_paths.update(paths)
        with contextlib.suppress(TimeoutError, AgentError):
            async with asyncio.timeout(timeout_seconds + _RESPONSE_GRACE_SECONDS):
                return await self._get_diagnostics(paths, timeout_seconds)
        return {}

    async def record_new_errors(self, before: DiagnosticsByPath, changes: Sequence[Change]) -> list[str]:
        """Record the errors that `changes` added to those in `before`, and return them as report lines.

        An existing file that is missing from `before` is skipped, because its old errors would be reported as new.
        """
        baselines = _get_baselines(before, changes)
        current = await self.fetch_diagnostics(list(baselines))
        after = {path: diagnostics for path, diagnostics in current.items() if path in baselines}
        added_messages: dict[Path, Counter[str]] = {}
        for path, diagnostics in after.items():
            old_counts = _count_messages(baselines[path])
            new_counts = _count_messages(diagnostics)
            added_messages[path] = new_counts - old_counts
            unresolved = self._introduced_messages.get(path, Counter()) - (old_counts - new_counts)
            self._introduced_messages[path] = unresolved + added_messages[path]
        return self._format_errors(after, added_messages)

    async def fetch_unresolved_errors(self) -> list[str]:
        """Return, as report lines, the errors that the turn introduced and that the editor still reports."""
        paths = [path for path, messages in self._introduced_messages.items() if messages]
        return self._format_errors(await self.fetch_diagnostics(paths), self._introduced_messages)

    def _format_errors(
        self, diagnostics_by_path: DiagnosticsByPath, messages: Mapping[Path, Counter[str]]
    ) -> list[str]:
        """Return a line for each diagnostic whose message is in `messages`, up to `_MAX_REPORTED_ERRORS`."""
        lines = [
            f"{self._files.get_display_path(path)}:{diagnostic.line}: "
            f"{to_one_line(diagnostic.message, _MAX_MESSAGE_CHARACTERS)}"
            + (f" ({diagnostic.source})" if diagnostic.source else "")
            for path, diagnostics in diagnostics_by_path.items()
            for diagnostic in diagnostics
            if diagnostic.message in messages.get(path, ())
        ]
        if len(lines) <= _MAX_REPORTED_ERRORS:
            return lines
        return [*lines[:_MAX_REPORTED_ERRORS], f"… and {len(lines) - _MAX_REPORTED_ERRORS} more."]


def _get_baselines(before: DiagnosticsByPath, changes: Sequence[Change]) -> DiagnosticsByPath:
    """Return the errors that each file written by `changes` had before, if they are known.

    A new file inherits the errors of the removed files, because it may be one of them under another name.
    """
    removed_paths = (change.path for change in changes if change.after is None)
    inherited = [diagnostic for path in removed_paths for diagnostic in before.get(path, ())]
    return {
        change.path: inherited if change.before is None else before[change.path]
        for change in changes
        if change.after and change.after.is_file and (change.before is None or change.path in before)
    }


def _count_messages(diagnostics: Sequence[EditorDiagnostic]) -> Counter[str]:
    return Counter(diagnostic.message for diagnostic in diagnostics)
