"""The server's copy of the editor's open documents."""

import os
import threading
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from urllib.parse import quote, unquote, unquote_to_bytes, urlsplit

from lsprotocol.types import Range, TextDocumentContentChangeEvent, TextDocumentItem

from agent_ls.lsp.client_quirks import ClientQuirks
from agent_ls.lsp.documents.lines import Lines

TextChange = tuple[Range | None, str]
"""A replaced range, or None for the whole text, and its new text."""


def uri_to_path(uri: str) -> Path | None:
    """Return the path of `uri` with symlinks resolved, or None if `uri` does not refer to a local file."""
    parts = urlsplit(uri)
    path = os.fsdecode(unquote_to_bytes(parts.path))
    if parts.scheme != "file" or parts.netloc not in ("", "localhost") or not path.startswith("/") or "\0" in path:
        return None
    return Path(os.path.realpath(path))


def uris_to_paths(uris: Iterable[str]) -> list[Path]:
    """Return the resolved paths of those `uris` that refer to local files."""
    return [path for uri in uris if (path := uri_to_path(uri))]


class Document:
    """An open buffer that has a path."""

    def __init__(self, item: TextDocumentItem, path: Path, quirks: ClientQuirks) -> None:
        self.uri = item.uri
        self.path = path
        self.version = item.version
        self.lines = Lines(item.text, quirks)
        self.is_closed = False
        self.listeners: list[Callable[[TextChange | None], None]] = []
        """Called after each individual change, and with None when the document is closed."""
        self._cached_text: str | None = None
        self._text_lock = threading.Lock()

    @property
    def text(self) -> str:
        """The full text, which is joined on demand. Worker threads may read it."""
        with self._text_lock:
            if self._cached_text is None:
                self._cached_text = str(self.lines)
            return self._cached_text

    def apply_changes(self, version: int, events: Sequence[TextDocumentContentChangeEvent]) -> None:
        self.version = version
        for event in events:
            change = getattr(event, "range", None), event.text
            with self._text_lock:
                self._cached_text = None
                self.lines.replace(*change)
            self._notify_listeners(change)

    def close(self) -> None:
        self.is_closed = True
        self._notify_listeners(None)

    def _notify_listeners(self, change: TextChange | None) -> None:
        for listener in list(self.listeners):
            listener(change)


class DocumentStore:
    """The open documents, by URI and by resolved path."""

    def __init__(self, quirks: ClientQuirks, untitled_directory: Path) -> None:
        """An untitled buffer is treated as a file in `untitled_directory` that has never been saved."""
        self._quirks = quirks
        self._untitled_directory = untitled_directory
        self.by_uri: dict[str, Document] = {}
        self.by_path: dict[Path, Document] = {}
        """If a file is open under several URIs through symlinks, this has the most recently changed document."""
        self._aliases_by_path: dict[Path, list[Document]] = {}
        self._non_file_lines: dict[str, Lines] = {}
        self.last_cursor: tuple[Document, int] | None = None
        """The document and line of the user's cursor, as inferred from the editor's requests."""

    def open_document(self, item: TextDocumentItem) -> Document | None:
        """Store `item` and return its document, or None if it is neither a local file nor an untitled buffer."""
        self.close_document(item.uri)
        if (path := uri_to_path(item.uri) or self._get_untitled_path(item.uri)) is None:
            self._non_file_lines[item.uri] = Lines(item.text, self._quirks)
            return None
        self.by_uri[item.uri] = document = Document(item, path, self._quirks)
        self.by_path.setdefault(path, document)
        self._aliases_by_path.setdefault(path, []).append(document)
        self.last_cursor = self.last_cursor or (document, 0)
        return document

    def update_document(self, uri: str, version: int, events: Sequence[TextDocumentContentChangeEvent]) -> None:
        if document := self.by_uri.get(uri):
            document.apply_changes(version, events)
            self.by_path[document.path] = document
        elif lines := self._non_file_lines.get(uri):
            for event in events:
                lines.replace(getattr(event, "range", None), event.text)

    def close_document(self, uri: str) -> Path | None:
        """Remove the document `uri`, and return its path unless the file is still open under another URI."""
        self._non_file_lines.pop(uri, None)
        document = self.by_uri.pop(uri, None)
        if document is None:
            return None
        document.close()
        if self.last_cursor and self.last_cursor[0] is document:
            self.last_cursor = next(((other, 0) for other in reversed(self.by_uri.values())), None)
        path = document.path
        aliases = self._aliases_by_path[path]
        aliases.remove(document)
        if not aliases:
            del self._aliases_by_path[path], self.by_path[path]
            return path
        if self.by_path[path] is document:
            self.by_path[path] = aliases[0]
        return None

    def record_cursor(self, uri: str | None, line: int) -> None:
        if document := self.by_uri.get(uri or ""):
            self.last_cursor = document, line

    def get_path(self, uri: str | None) -> Path | None:
        """Return the path of the open document or local file `uri`, or None if it is neither."""
        if not uri:
            return None
        document = self.by_uri.get(uri)
        return document.path if document else uri_to_path(uri)

    def get_uri(self, path: Path) -> str:
        """Return the URI under which `path` is open, or else its `file:` URI."""
        document = self.by_path.get(path)
        return document.uri if document else path.as_uri()

    def get_non_file_lines(self, uri: str | None) -> Lines | None:
        """Return the text of a buffer that the agent can read but not edit, such as an old revision of a file."""
        return self._non_file_lines.get(uri or "")

    def _get_untitled_path(self, uri: str) -> Path | None:
        scheme, _, name = uri.partition(":")
        if scheme != "untitled":
            return None
        return self._untitled_directory / f"{quote(unquote(name), safe=' ')[-200:]}.untitled"
