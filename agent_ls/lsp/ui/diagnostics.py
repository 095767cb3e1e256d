"""Publishes this server's diagnostics, and fetches the errors that other language servers report."""

import asyncio
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec
from lsprotocol import types
from pygls.exceptions import JsonRpcException

from agent_ls.frontend import EditorDiagnostic
from agent_ls.lsp.client import Client
from agent_ls.lsp.documents.store import DocumentStore
from agent_ls.lsp.handlers.params import Diagnostic

DIAGNOSTIC_SOURCE = "agent-ls"
_RESPONSE_GRACE_SECONDS = 1
"""Added to `wait_ms` to allow for the delivery of the response."""

DiagnosticsByUri = dict[str, list[types.Diagnostic]]


class _FileDiagnostics(msgspec.Struct):
    uri: str
    diagnostics: list[Diagnostic]


class DiagnosticsManager:
    """Merges the diagnostics of several owners, because LSP allows a server only one list for each file."""

    def __init__(self, client: Client, documents: DocumentStore) -> None:
        self._client = client
        self._documents = documents
        self._diagnostics_by_owner: dict[object, DiagnosticsByUri] = {}

    def set_diagnostics(self, owner: object, diagnostics: DiagnosticsByUri) -> None:
        """Replace all the diagnostics of `owner`, and publish those of the files that changed."""
        old_diagnostics = self._diagnostics_by_owner.pop(owner, {})
        if diagnostics:
            self._diagnostics_by_owner[owner] = diagnostics
        for uri in old_diagnostics | diagnostics:
            if old_diagnostics.get(uri) != diagnostics.get(uri):
                self._publish_diagnostics(uri)

    def show_warning_at_cursor(self, owner: object, message: str) -> None:
        """Replace the diagnostics of `owner` with a warning on the last known line of the user's cursor."""
        if cursor := self._documents.last_cursor:
            document, line = cursor
            line = min(line, len(document.lines.rows) - 1)
            text_range = document.lines.get_range_of_lines(line, line + 1)
            warning = types.Diagnostic(text_range, message, types.DiagnosticSeverity.Warning, source=DIAGNOSTIC_SOURCE)
            self.set_diagnostics(owner, {document.uri: [warning]})

    def republish_diagnostics(self, uri: str) -> None:
        """Publish the diagnostics of `uri` again, because some editors discard them when the file is closed."""
        if any(uri in by_uri for by_uri in self._diagnostics_by_owner.values()):
            self._publish_diagnostics(uri)

    def _publish_diagnostics(self, uri: str) -> None:
        diagnostics = [item for by_uri in self._diagnostics_by_owner.values() for item in by_uri.get(uri, ())]
        params = types.PublishDiagnosticsParams(uri=uri, diagnostics=diagnostics)
        self._client.send_notification(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS, params)

    async def fetch_errors(
        self, paths: Sequence[Path], wait_seconds: float
    ) -> Mapping[Path, Sequence[EditorDiagnostic]]:
        """Return other servers' errors for `paths`, or {} if the request fails or times out."""
        params = {"uris": [self._documents.get_uri(path) for path in paths], "wait_ms": round(wait_seconds * 1000)}
        try:
            response = self._client.send_request("agentLs/diagnostics", params)
            result = await asyncio.wait_for(response, wait_seconds + _RESPONSE_GRACE_SECONDS)
            files = msgspec.convert(result or [], list[_FileDiagnostics])
        except TimeoutError, JsonRpcException, msgspec.ValidationError:
            return {}
        return {
            path: [_convert_diagnostic(item) for item in file.diagnostics if _is_external_error(item)]
            for file in files
            if (path := self._documents.get_path(file.uri))
        }


def _is_external_error(diagnostic: Diagnostic) -> bool:
    return diagnostic.severity in (None, types.DiagnosticSeverity.Error) and diagnostic.source != DIAGNOSTIC_SOURCE


def _convert_diagnostic(diagnostic: Diagnostic) -> EditorDiagnostic:
    return EditorDiagnostic(diagnostic.range.start.line + 1, diagnostic.message, diagnostic.source or "")
