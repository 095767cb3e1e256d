"""The interface through which the workspace reads and edits a frontend's open buffers."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from pathlib import Path
from typing import Protocol


class Editor(Protocol):
    """An editor's buffers. Paths are absolute, with symlinks resolved.

    `list_open_paths` and `get_buffer_text` are also called from worker threads.
    """

    @property
    def name(self) -> str:
        """The editor's name for messages."""

    @property
    def can_save(self) -> bool:
        """Whether the editor supports `save_buffer`."""

    def list_open_paths(self) -> Iterable[Path]:
        """Return the paths that have an open buffer."""

    def get_buffer_text(self, path: Path) -> str | None:
        """Return the buffer's text as the editor last reported it, or None if `path` is not open."""

    async def apply_edit(self, path: Path, old_text: str, new_text: str) -> bool:
        """Ask the editor to change the buffer from `old_text` to `new_text`, and return whether that was observed.

        Return within a bounded time, once `get_buffer_text` reflects the outcome. True means that the buffer had the
        change at some point, even if the user has edited it since; the editor's acknowledgement is not sufficient.
        After False, the caller inspects `get_buffer_text` and may retry. Raise `CommitError` to prevent a retry.
        """

    async def save_buffer(self, path: Path) -> None:
        """Ask the editor to save the buffer. It is called only if `can_save`, and the caller then checks the disk."""


class PolledEditor(ABC):
    """An `Editor` that sends no change notifications, so `get_buffer_text` returns the result of the last poll.

    It may save and format the file during `apply_edit`.
    """

    @abstractmethod
    async def poll_buffers(self, path: Path) -> None:
        """Fetch the text of the file `path`, or of the files under the directory `path` that may be unsaved."""

    @abstractmethod
    def poll_buffer_from_thread(self, path: Path) -> None:
        """Fetch the text of the file `path`, blocking for a bounded time. On the event loop's thread, do nothing."""
