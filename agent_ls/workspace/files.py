"""A unified view of the user's files, in which an open editor buffer takes precedence over the disk."""

import asyncio
import os
from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec import Struct

from agent_ls.edits.errors import EditError
from agent_ls.edits.text import decode_text
from agent_ls.workspace import disk
from agent_ls.workspace.disk import FileAccessError, FileContent
from agent_ls.workspace.editor import Editor, PolledEditor

_MAX_INLINE_FILE_BYTES = 32_000
_EMPTY_BUFFER_TEXTS = ("", "\n", "\r\n")
"""The texts that editors report for a new, unedited buffer."""


class Change(Struct, frozen=True):
    """A change to one path, on disk or in a buffer. `before` or `after` is None if the path does not exist."""

    path: Path
    before: FileContent | None
    after: FileContent | None

    @property
    def in_buffer(self) -> bool:
        return self.before is not None and self.before.in_buffer

    @property
    def is_directory(self) -> bool:
        """Whether the change only creates, deletes or modifies a directory."""
        return all(content is None or content.is_directory for content in (self.before, self.after))


def create_buffer_content(text: str, mode: int) -> FileContent:
    return FileContent(text.encode("utf-8", "surrogatepass"), mode, in_buffer=True)


def decode_content(content: FileContent) -> str:
    """Return the text of `content`. Raises `EditError` if it is a binary file."""
    return content.data.decode("utf-8", "surrogatepass") if content.in_buffer else decode_text(content.data).text


def replace_content_text(content: FileContent, text: str) -> FileContent:
    """Return a copy of `content` that contains `text`, in the same encoding."""
    if content.in_buffer:
        return create_buffer_content(text, content.mode)
    return FileContent(decode_text(content.data).encode(text), content.mode)


class WorkspaceFiles:
    """Reads files through the editor's buffers, and decides whether a change goes to a buffer or to disk."""

    def __init__(self, root: Path, editor: Editor | None) -> None:
        self.root = root
        self._root_prefix = os.path.join(root, "")
        self.editor = editor
        self.polled_editor: PolledEditor | None = editor if isinstance(editor, PolledEditor) else None
        self.edited_buffers: set[Path] = set()
        """The buffers that the agent has changed since they were last saved."""
        self._agent_only_texts: dict[Path, str] = {}
        """The text of each buffer after the agent's last edit, if the user had no unsaved changes in it."""
        self._outdated_texts: dict[Path, str] = {}

    def get_absolute_path(self, name: str) -> Path:
        """Return `name` as an absolute path, relative to the root or to `~`.

        Symlinks are not resolved, so that the policy can evaluate both the path and its target.
        """
        if "\0" in name:
            raise FileAccessError("A path cannot contain a NUL character.")
        return self.root / (os.path.expanduser(name) if name == "~" or name.startswith("~/") else name)

    def get_display_path(self, path: Path) -> str:
        """Return `path` as it is displayed and stored: relative if it is inside the workspace, else absolute."""
        return "." if path == self.root else str(path).removeprefix(self._root_prefix)

    async def run_file_operation[T](self, paths: Sequence[Path | str], operation: Callable[[], T]) -> T:
        """Return the result of `operation`, which reads `paths`, from a worker thread.

        For a single small file and no editor it runs inline, because that is faster than switching threads.
        """
        status = disk.lstat(paths[0]) if not self.editor and len(paths) == 1 else None
        if status and status.st_size < _MAX_INLINE_FILE_BYTES:
            return operation()
        return await asyncio.to_thread(operation)

    def get_buffer_text(self, path: Path) -> str | None:
        """Return the text of the buffer of `path`, or None if it is not open or is outdated."""
        text = self.editor.get_buffer_text(path) if self.editor else None
        if text is not None and self._outdated_texts.get(path) == text and not self._matches_disk(path, text):
            return None
        self._outdated_texts.pop(path, None)
        return text

    def get_buffer_texts(self) -> dict[Path, str]:
        """Return the text of every open buffer that is not outdated."""
        paths = list(self.editor.list_open_paths()) if self.editor else []
        return {path: text for path in paths if (text := self.get_buffer_text(path)) is not None}

    def mark_buffer_outdated(self, path: Path, text: str) -> None:
        """Ignore the clean buffer of `path` while it still contains `text`, because the agent changed the disk."""
        self._outdated_texts[path] = text

    def record_buffer_edit(self, path: Path, old_text: str, new_text: str) -> None:
        """Record that the agent changed the buffer of `path` from `old_text` to `new_text`."""
        if self._agent_only_texts.pop(path, None) == old_text or self._matches_disk(path, old_text):
            self._agent_only_texts[path] = new_text
        self.edited_buffers.add(path)

    def clear_buffer_state(self, path: Path) -> None:
        """Discard what is recorded about the buffer of `path`, after it was saved or closed."""
        self.edited_buffers.discard(path)
        self._agent_only_texts.pop(path, None)
        self._outdated_texts.pop(path, None)

    def read_content(
        self, path: Path, max_bytes: int = disk.MAX_FILE_BYTES, *, poll: bool = True
    ) -> FileContent | None:
        """Return the buffer of `path`, else its content on disk. None if it is missing or an ancestor is a symlink.

        Pass `poll=False` when reading many files, because a `PolledEditor` would open each of them. Raises
        `FileAccessError` for a special file, or a file on disk that is larger than `max_bytes`.
        """
        if self.polled_editor and poll:
            self.polled_editor.poll_buffer_from_thread(path)
        text = self.get_buffer_text(path)
        if text is None:
            return disk.read_content(path, max_bytes) if disk.has_real_parent(path) else None
        status = disk.lstat(path)
        return create_buffer_content(text, status.st_mode if status else disk.NEW_FILE_MODE)

    def is_dirty(self, path: Path) -> bool:
        """Return whether `path` has a buffer whose text differs from the file on disk."""
        text = self.get_buffer_text(path)
        if text is None or (text in _EMPTY_BUFFER_TEXTS and disk.lstat(path) is None):
            return False
        return not self._matches_disk(path, text)

    def list_unsaved_edits(self) -> list[Path]:
        """Return the sorted paths of the dirty buffers that the agent has edited."""
        return sorted(path for path in list(self.edited_buffers) if self.is_dirty(path))

    def _matches_disk(self, path: Path, text: str) -> bool:
        """Return whether `path` is a readable text file, and `text` is how an editor would show it."""
        from agent_ls.edits.buffer import is_same_text

        try:
            disk_content = disk.read_content(path)
            return (
                disk_content is not None and disk_content.is_file and is_same_text(decode_content(disk_content), text)
            )
        except OSError, FileAccessError, EditError:
            return False

    def convert_to_disk_content(self, path: Path, content: FileContent) -> FileContent:
        """Return `content` as an editor would save it: with the BOM, line endings and undecodable bytes of `path`."""
        from agent_ls.edits.buffer import overlay_buffer

        disk_content = disk.read_content(path) if content.in_buffer else None
        if disk_content is None or not disk_content.is_file:
            return FileContent(content.data, content.mode)
        return replace_content_text(disk_content, overlay_buffer(decode_content(disk_content), decode_content(content)))

    def plan_changes(self, path: Path, before: FileContent | None, after: FileContent | None) -> list[Change]:
        """Return the changes that turn `before`, a result of `read_content`, into `after`.

        Text is changed in the buffer if there is one, and everything else on disk. Raises `FileAccessError` if the
        file would be deleted or change its type while the user has unsaved changes in it.
        """
        if before is None or not before.in_buffer:
            after = after and FileContent(after.data, after.mode)
            return [] if before == after else [Change(path, before, after)]
        disk_content = disk.read_content(path)
        if after and after.is_file:
            new_buffer = create_buffer_content(decode_content(after), before.mode)
            changes = [] if new_buffer == before else [Change(path, before, new_buffer)]
            if disk_content:
                changes += self.plan_changes(path, disk_content, FileContent(disk_content.data, after.mode))
            return changes
        if not self.is_dirty(path):
            return self.plan_changes(path, disk_content, after)
        if disk_content is None or self._agent_only_texts.get(path) != decode_content(before):
            raise FileAccessError(
                f"{self.get_display_path(path)} has unsaved changes in the editor. Save or close it first."
            )
        from agent_ls.edits.buffer import overlay_buffer

        # Only the agent's edits are unsaved. Revert them, because saving a dirty buffer would recreate the file.
        clean_buffer = replace_content_text(
            before, overlay_buffer(decode_content(before), decode_content(disk_content))
        )
        return [Change(path, before, clean_buffer), Change(path, disk_content, after)]
