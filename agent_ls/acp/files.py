"""Adapts the client's `fs/read_text_file` and `fs/write_text_file` methods to the `Editor` interface.

ACP cannot list buffers or report which are unsaved, and most clients normalize line endings and save on every write.
The file on disk therefore determines the format (BOM, line endings and mode): the client's text is overlaid on it, and
the format is restored after the client saves.
"""

import asyncio
import contextlib
import os
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from agent_ls.acp.client import Client, ClientRequestError
from agent_ls.acp.params import ReadFileResult
from agent_ls.app.facade.edits import BOM, to_lf
from agent_ls.app.facade.workspace import (
    CommitError,
    FileContent,
    PolledEditor,
    decode_content,
    disk,
    replace_content_text,
)
from agent_ls.errors import AgentError

_READ_TIMEOUT_SECONDS = 10
_WRITE_TIMEOUT_SECONDS = 60
_MAX_CLEAN_SNAPSHOTS = 50
"""The number of buffers without unsaved changes that stay cached, and so are polled again before a search."""


class _BufferSnapshot(NamedTuple):
    """The result of polling one buffer."""

    client_text: str
    """The text exactly as the client returned it."""
    text: str
    """`client_text` in the format of the file on disk."""
    disk_text: str | None
    """The text on disk at the time of the poll, or None if the file did not exist."""


class ClientFiles(PolledEditor):
    """The client's buffers for the session in `directory`."""

    can_save = False

    def __init__(self, client: Client, directory: Path) -> None:
        self.name = client.name
        self.session_id = ""
        self._client = client
        self._directory = directory
        self._resolved_directory = directory.resolve()
        self._loop = asyncio.get_running_loop()
        self._loop_thread_id = threading.get_ident()
        self._snapshots: dict[Path, _BufferSnapshot] = {}
        self._previous_hashes: dict[Path, set[int]] = {}
        """The hashes of each file's earlier texts on disk. A buffer that matches one is stale, not unsaved."""
        self._unsaved_edit_paths: set[Path] = set()
        """The files to which the client applied an edit of the agent without saving it."""

    def to_client_path(self, path: Path) -> str:
        """Return the resolved `path` as the client names it. The session's directory may be a symlink."""
        if path.is_relative_to(self._resolved_directory):
            return str(self._directory / path.relative_to(self._resolved_directory))
        return str(path)

    def list_open_paths(self) -> Iterable[Path]:
        return [path for path, snapshot in list(self._snapshots.items()) if self._may_be_unsaved(path, snapshot)]

    def get_buffer_text(self, path: Path) -> str | None:
        snapshot = self._snapshots.get(path)
        if snapshot is None:
            return None
        if snapshot.text == snapshot.disk_text and not self._client.has_capability("fs", "writeTextFile"):
            return None
        is_current = path in self._unsaved_edit_paths or _read_disk_text(path) == snapshot.disk_text
        return snapshot.text if is_current else None

    def note_replaced(self, path: Path, old: str) -> None:
        # If the buffer is current, it has the change, and a later match with `old` means that the user undid it.
        if self.get_buffer_text(path) is None:
            self._previous_hashes.setdefault(path, set()).add(_hash_normalized_text(old))

    async def poll_buffers(self, path: Path) -> None:
        paths = [cached for cached in self._snapshots if cached.is_relative_to(path)] if path.is_dir() else [path]
        await asyncio.gather(*map(self._poll_buffer, paths))

    def poll_buffer_from_thread(self, path: Path) -> None:
        if threading.get_ident() != self._loop_thread_id:
            asyncio.run_coroutine_threadsafe(self._poll_buffer(path), self._loop).result()

    async def apply_edit(self, path: Path, old_text: str, new_text: str) -> bool:
        await self._poll_buffer(path)
        if self.get_buffer_text(path) != old_text:
            return False
        if not self._client.has_capability("fs", "writeTextFile"):
            raise CommitError(
                f"{path.name} has unsaved changes in {self.name}, which does not accept edits.", fix="Save it first."
            )
        client_text = _match_client_format(new_text, self._snapshots[path].client_text)
        original_content = _read_disk_content(path)
        await self._write_buffer(path, client_text)
        was_saved = await asyncio.to_thread(_restore_file_format, path, original_content, new_text)
        if was_saved:
            self._unsaved_edit_paths.discard(path)
        else:
            self._unsaved_edit_paths.add(path)
        await self._poll_buffer(path)
        if was_saved and (disk_text := _read_disk_text(path)) is not None:
            # The client reloads the buffer from disk, but may not have done so yet.
            self._snapshots[path] = _BufferSnapshot(client_text, disk_text, disk_text)
        return was_saved

    async def save_buffer(self, path: Path) -> None:
        raise NotImplementedError("ACP has no method to save a buffer.")

    async def _poll_buffer(self, path: Path) -> None:
        """Replace the snapshot of `path`, and evict the oldest clean snapshots."""
        disk_text = _read_disk_text(path)
        client_text = await self._read_buffer(path) if disk_text is not None or not os.path.lexists(path) else None
        previous = self._snapshots.get(path)
        if previous and previous.disk_text is not None and previous.disk_text != disk_text:
            self._previous_hashes.setdefault(path, set()).add(_hash_normalized_text(previous.disk_text))
        snapshot = None if client_text is None else self._build_snapshot(path, client_text, disk_text)
        snapshots = {other: cached for other, cached in self._snapshots.items() if other != path}
        clean_paths = [other for other, cached in snapshots.items() if not self._may_be_unsaved(other, cached)]
        for evicted_path in clean_paths[:-_MAX_CLEAN_SNAPSHOTS]:
            del snapshots[evicted_path]
        if snapshot:
            snapshots[path] = snapshot
        self._snapshots = snapshots  # Replaced atomically, because worker threads read it.

    def _build_snapshot(self, path: Path, client_text: str, disk_text: str | None) -> _BufferSnapshot | None:
        """Return None if the buffer is stale, or if it is empty and the file does not exist."""
        from agent_ls.app.facade.edits import is_same_text, overlay_buffer

        if disk_text is not None and is_same_text(disk_text, client_text):
            self._previous_hashes.pop(path, None)
        elif self._is_stale(path, client_text):
            return None
        if disk_text is None:  # Some clients return an empty text for a missing file.
            return _BufferSnapshot(client_text, client_text.removeprefix(BOM), None) if client_text else None
        return _BufferSnapshot(client_text, overlay_buffer(disk_text, client_text), disk_text)

    def _is_stale(self, path: Path, client_text: str) -> bool:
        previous_hashes = self._previous_hashes.get(path, ())
        return path not in self._unsaved_edit_paths and _hash_normalized_text(client_text) in previous_hashes

    def _may_be_unsaved(self, path: Path, snapshot: _BufferSnapshot) -> bool:
        return path in self._unsaved_edit_paths or snapshot.text != snapshot.disk_text

    async def _read_buffer(self, path: Path) -> str | None:
        """Return the client's text, or None if the request fails, as it may for a file outside the project."""
        with contextlib.suppress(ClientRequestError, TimeoutError):
            async with asyncio.timeout(_READ_TIMEOUT_SECONDS):
                result = await self._client.send_request(
                    "fs/read_text_file", ReadFileResult, self.session_id, path=self.to_client_path(path)
                )
                return result.content
        return None

    async def _write_buffer(self, path: Path, text: str) -> None:
        try:
            async with asyncio.timeout(_WRITE_TIMEOUT_SECONDS):
                await self._client.send_request(
                    "fs/write_text_file", object, self.session_id, path=self.to_client_path(path), content=text
                )
        except (ClientRequestError, TimeoutError) as error:
            raise CommitError(f"{self.name} did not write {path.name}: {str(error) or 'no response'}.") from None


def _read_disk_content(path: Path) -> FileContent | None:
    with contextlib.suppress(OSError, AgentError):
        return disk.read_content(path) if disk.has_real_parent(path) else None
    return None


def _read_disk_text(path: Path) -> str | None:
    return _decode_client_safe_text(_read_disk_content(path))


def _decode_client_safe_text(content: FileContent | None) -> str | None:
    """Return the text of `content`, or None if clients would corrupt it: non-UTF-8, binary, or with a lone CR."""
    if content and content.is_file and b"\0" not in content.data:
        with contextlib.suppress(UnicodeDecodeError):
            text = content.data.decode("utf-8-sig")
            return text if text.count("\r") == text.count("\r\n") else None
    return None


def _hash_normalized_text(text: str) -> int:
    """Return a hash that ignores the BOM, the line endings and the final newline."""
    return hash(to_lf(text.removeprefix(BOM)).removesuffix("\n"))


def _match_client_format(text: str, client_text: str) -> str:
    """Return `text` with a BOM if `client_text` has one, and with LF line endings if `client_text` has no CR."""
    prefix = BOM if client_text.startswith(BOM) else ""
    return prefix + (text if "\r" in client_text else to_lf(text))


def _restore_file_format(path: Path, original_content: FileContent | None, new_text: str) -> bool:
    """Return whether the client saved the file. If it did, restore the file's BOM, line endings and mode."""
    from agent_ls.app.facade.edits import is_same_text, overlay_buffer

    content = _read_disk_content(path)
    if content is None or (disk_text := _decode_client_safe_text(content)) is None:
        return False
    # An edit of the format alone, such as a final newline, counts as saved even if the client wrote nothing.
    if content == original_content and not is_same_text(disk_text, new_text):
        return False
    restored_text = overlay_buffer(new_text, decode_content(content))
    restored_content = replace_content_text(original_content or content, restored_text)
    if restored_content != content:
        disk.write_content(path, restored_content)
    return True
