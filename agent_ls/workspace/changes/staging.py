"""Builds a change set in memory, without writing anything."""

import os
import stat
from pathlib import Path

from agent_ls.edits.errors import EditError, ResultTooLargeError
from agent_ls.edits.undecodable import has_undecodable_bytes, reject_mixed_encodings
from agent_ls.workspace import disk
from agent_ls.workspace.disk import FileContent
from agent_ls.workspace.files import Change, WorkspaceFiles, decode_content, replace_content_text


class StagingArea:
    """Staged file operations. Each one sees the results of the earlier ones, and raises `EditError` if invalid."""

    def __init__(self, files: WorkspaceFiles) -> None:
        self._files = files
        self._original_contents: dict[Path, FileContent | None] = {}
        self._staged_contents: dict[Path, FileContent | None] = {}

    def _get_content(self, path: Path) -> FileContent | None:
        """Return the staged content of `path`, reading it on first use."""
        if path not in self._staged_contents:
            content = self._files.read_content(path)
            self._original_contents[path] = content
            self._staged_contents[path] = content
        return self._staged_contents[path]

    def _require_file(self, path: Path) -> FileContent:
        """Return the staged content of `path`. Raises `EditError` if it is missing or a directory."""
        content = self._get_content(path)
        if content is None:
            raise EditError("The file does not exist.")
        if content.is_directory:
            raise EditError("This is a directory, not a file.")
        return content

    def path_exists(self, path: Path) -> bool:
        """Return whether `path` exists after the staged operations, following symlinks."""
        return self._get_content(self._resolve_target(path)) is not None

    def _resolve_target(self, path: Path) -> Path:
        """Return the real path of `path`. A final symlink is not followed if it is staged as deleted or as a file."""
        entry_path = _resolve_parent(path)
        if entry_path in self._staged_contents:
            content = self._staged_contents[entry_path]
            if content is None or content.is_file:
                return entry_path
        return Path(os.path.realpath(path))

    def read_text(self, path: Path) -> str:
        """Return the staged text of the file `path`, following symlinks."""
        return decode_content(self._require_file(self._resolve_target(path)))

    def update_file(self, path: Path, text: str) -> None:
        """Replace the text of the existing file `path`, or of its target if it is a symlink."""
        path = self._resolve_target(path)
        content = self._require_file(path)
        if self._original_contents[path] and os.path.exists(path) and not os.access(path, os.W_OK):
            raise EditError("The file is read-only.")
        if has_undecodable_bytes(text):
            reject_mixed_encodings(decode_content(content), text)
        self._staged_contents[path] = _enforce_size_limit(replace_content_text(content, text))

    def create_file(self, path: Path, text: str) -> None:
        """Create the file `path`, which must not exist, and its missing parent directories."""
        self._add_entry(
            _resolve_parent(path), _enforce_size_limit(replace_content_text(FileContent(b"", disk.NEW_FILE_MODE), text))
        )

    def delete_file(self, path: Path) -> None:
        """Delete the file or symlink `path`."""
        self._require_file(_resolve_parent(path))
        self._staged_contents[_resolve_parent(path)] = None

    def move_file(self, source: Path, destination: Path) -> None:
        """Move the file or symlink `source` to `destination`, which must not exist."""
        source = _resolve_parent(source)
        destination = _resolve_parent(destination)
        if source != destination:
            content = self._files.convert_to_disk_content(source, self._require_file(source))
            self._staged_contents[source] = None
            self._add_entry(destination, content)

    def set_executable(self, path: Path, executable: bool) -> None:
        """Set the execute bit wherever `path` has the read bit, or clear all execute bits."""
        path = self._resolve_target(path)
        content = self._require_file(path)
        mode = content.mode | ((content.mode & 0o444) >> 2) if executable else content.mode & ~0o111
        self._staged_contents[path] = FileContent(content.data, mode, content.in_buffer)

    def _add_entry(self, path: Path, content: FileContent) -> None:
        """Stage `content` at the new path `path`, with its missing parent directories."""
        if self._get_content(path) is not None:
            raise EditError(
                f"{self._files.get_display_path(path)} already exists, and adding or moving never replaces a file."
            )
        for parent in path.parents:
            if parent not in self._staged_contents and (status := disk.lstat(parent)) and stat.S_ISDIR(status.st_mode):
                break
            parent_content = self._get_content(parent)
            if parent_content and not parent_content.is_directory:
                raise EditError(
                    f"{self._files.get_display_path(parent)} is a file, so it cannot be a parent directory."
                )
            self._staged_contents[parent] = parent_content or disk.NEW_DIRECTORY
        self._staged_contents[path] = content

    def build_changes(self) -> list[Change]:
        """Return the disk and buffer changes that apply the staged operations."""
        return [
            change
            for path, content in self._staged_contents.items()
            for change in self._files.plan_changes(path, self._original_contents[path], content)
        ]


def _resolve_parent(path: Path) -> Path:
    """Return `path` with the symlinks in its ancestors resolved, but not a final symlink."""
    return Path(os.path.normpath(os.path.join(os.path.realpath(path.parent), path.name)))


def _enforce_size_limit(content: FileContent) -> FileContent:
    """Return `content`, or raise if it exceeds `MAX_FILE_BYTES`."""
    if len(content.data) > disk.MAX_FILE_BYTES:
        raise ResultTooLargeError
    return content
