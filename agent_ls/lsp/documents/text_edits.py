"""Converts a change of text to the edits of a `workspace/applyEdit`."""

from lsprotocol import types

from agent_ls.app.facade.edits import Splice, compute_splices, get_line_ending, strip_line_ending
from agent_ls.lsp.documents.lines import Lines, normalize_final_newline
from agent_ls.lsp.documents.store import Document


def compute_text_edits(lines: Lines, new_text: str) -> list[types.TextEdit]:
    """Return the edits that turn `lines` into `new_text`."""
    return convert_splices(lines, compute_splices(str(lines), normalize_final_newline(new_text, lines.quirks)))


def convert_splices(lines: Lines, splices: list[Splice]) -> list[types.TextEdit]:
    """Return the LSP edits for `splices`, whose offsets refer to `lines`."""
    text = str(lines)
    if lines.quirks.is_neovim and splices and splices[-1].start == len(text):
        # Neovim adds a blank line to an insertion after the final line ending, so insert before that ending.
        end = len(strip_line_ending(text))
        splices = [*splices[:-1], Splice(end, end, get_line_ending(text) + strip_line_ending(splices[-1].text))]
    positions = lines.get_positions(offset for splice in splices for offset in (splice.start, splice.end))
    return [types.TextEdit(types.Range(next(positions), next(positions)), splice.text) for splice in splices]


def apply_text_edits(lines: Lines, edits: list[types.TextEdit]) -> Lines:
    """Return a copy of `lines` with `edits`, which must be in ascending order, applied."""
    result = lines.copy()
    for edit in reversed(edits):
        result.replace(edit.range, edit.new_text)
    return result


def build_workspace_edit(document: Document, edits: list[types.TextEdit], *, versioned: bool) -> types.WorkspaceEdit:
    """Return a workspace edit for a single document, because Neovim checks only the first document's version."""
    if not versioned:
        return types.WorkspaceEdit(changes={document.uri: edits})
    # Neovim skips the check for version 0, and otherwise rejects only a version that is older than the buffer's.
    # Version 1 works in its place, because the first change raises the buffer's version above 1.
    version = max(document.version, 1) if document.lines.quirks.is_neovim else document.version
    identifier = types.OptionalVersionedTextDocumentIdentifier(uri=document.uri, version=version)
    return types.WorkspaceEdit(document_changes=[types.TextDocumentEdit(text_document=identifier, edits=edits)])
