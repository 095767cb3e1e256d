"""Displays hunks with standard LSP features: hint diagnostics, hovers, code lenses and code actions."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from lsprotocol import types

from agent_ls.app.facade.edits import split_without_endings
from agent_ls.app.facade.workspace import Hunk
from agent_ls.lsp.client import build_command, to_printable_line
from agent_ls.lsp.documents.store import Document, DocumentStore
from agent_ls.lsp.ui.diagnostics import DIAGNOSTIC_SOURCE, DiagnosticsByUri
from agent_ls.lsp.ui.markdown import format_printable_block

_MAX_CLOSED_FILES = 200
"""A code generator can change thousands of files. Those beyond this limit get their hints when they are opened."""
_MAX_HOVER_LINES = 200


def build_hint_diagnostics(hunks_by_path: Mapping[Path, Sequence[Hunk]], documents: DocumentStore) -> DiagnosticsByUri:
    """Return a hint for each hunk of the open files and of the first `_MAX_CLOSED_FILES` closed files."""
    open_paths = [path for path in hunks_by_path if path in documents.by_path]
    closed_paths = [path for path in hunks_by_path if path not in documents.by_path][:_MAX_CLOSED_FILES]
    return {
        documents.get_uri(path): [_build_hint(hunk, documents.by_path.get(path)) for hunk in hunks_by_path[path]]
        for path in open_paths + [path for path in closed_paths if path.is_file()]
    }


def build_hover(hunks: Sequence[Hunk]) -> types.Hover | None:
    parts = [f"{_summarize_hunk(hunk)}\n\n{_format_hunk_diff(hunk)}".strip() for hunk in hunks]
    return types.Hover(types.MarkupContent(types.MarkupKind.Markdown, "\n\n".join(parts))) if parts else None


def build_code_lenses(document: Document, hunks: Sequence[Hunk]) -> Iterator[types.CodeLens]:
    """Yield the lenses of each of `hunks`. The first hunk also gets those for the file and the turn."""
    for hunk in hunks:
        start = _get_hunk_range(hunk, document).start
        for command in build_review_commands(document.uri, [hunk], hunks if hunk is hunks[0] else ()):
            yield types.CodeLens(types.Range(start, start), command)


def build_review_commands(
    uri: str, selected_hunks: Sequence[Hunk], file_hunks: Sequence[Hunk]
) -> Iterator[types.Command]:
    """Yield the commands that keep or revert `selected_hunks`, and the file and the turn if there are `file_hunks`."""

    def build_command_pair(target: str, **fields: object) -> Iterator[types.Command]:
        yield build_command(f"Keep {target}", "keep", uri=uri, **fields)
        yield build_command(f"Revert {target}", "revert", uri=uri, **fields)

    if selected_hunks:
        target = "hunk" if len(selected_hunks) == 1 else f"{len(selected_hunks)} hunks"
        yield from build_command_pair(target, hunks=[hunk.id for hunk in selected_hunks])
    if file_hunks:
        turn = max(hunk.turn for hunk in selected_hunks or file_hunks)
        yield from build_command_pair("file")
        yield from build_command_pair(f"turn {turn}", turn=turn)


def _build_hint(hunk: Hunk, document: Document | None) -> types.Diagnostic:
    text_range = _get_hunk_range(hunk, document)
    return types.Diagnostic(text_range, _summarize_hunk(hunk), types.DiagnosticSeverity.Hint, source=DIAGNOSTIC_SOURCE)


def _get_hunk_range(hunk: Hunk, document: Document | None) -> types.Range:
    """Return the range of the hunk's lines. A whole-file hunk and a deletion each get one line."""
    end = hunk.start + 1 if hunk.whole_file else max(hunk.end, hunk.start + 1)
    if document:
        return document.lines.get_range_of_lines(hunk.start, end)
    return types.Range(types.Position(hunk.start, 0), types.Position(end, 0))


def _summarize_hunk(hunk: Hunk) -> str:
    old_lines = split_without_endings(hunk.old)
    new_lines = split_without_endings(hunk.new)
    if hunk.whole_file:
        return f"The agent {'created' if new_lines and not old_lines else 'changed'} this file in turn {hunk.turn}."
    line_count = len(new_lines or old_lines)
    verb = "changed" if old_lines and new_lines else "added" if new_lines else "removed"
    summary = f"The agent {verb} {line_count} {'line' if line_count == 1 else 'lines'} in turn {hunk.turn}."
    if len(old_lines) == 1 and old_lines[0].strip():
        summary += f" Was: {to_printable_line(old_lines[0], 60)}"
    return summary


def _format_hunk_diff(hunk: Hunk) -> str:
    """Return the hunk as a diff in a code block, or "" if it replaced no text."""
    if hunk.old in ("", hunk.new):
        return ""
    removed_lines = [f"-{line}" for line in split_without_endings(hunk.old)]
    added_lines = [f"+{line}" for line in split_without_endings(hunk.new)]
    return format_printable_block("\n".join(removed_lines + added_lines), "diff", max_lines=_MAX_HOVER_LINES)
