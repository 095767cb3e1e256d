"""Notes that persist across sessions. Each is a Markdown file, and the system prompt lists their summaries."""

import contextlib
import itertools
import os
import re
from pathlib import Path
from typing import NamedTuple

from agent_ls.context.front_matter import MarkdownDocument
from agent_ls.context.prompt_files import PromptFileReader, get_home_directory, list_names
from agent_ls.errors import AgentError

MEMORY_DIR = ".agents/memory"
SAVE_NOTES_PROMPT = (
    f"Save lasting facts that code and git lack in {MEMORY_DIR}/TOPIC.md (~/{MEMORY_DIR}/ if user-wide), gist first."
)
_MAX_SUMMARY_CHARACTERS = 300
_MAX_STEM_WORDS = 5
_MAX_STEM_CHARACTERS = 48


class MemoryNote(NamedTuple):
    """One file in a memory directory."""

    path: Path
    text: str

    @property
    def summary(self) -> str:
        """The `description` field or else the first line, followed by an ellipsis if the note contains more."""
        document = MarkdownDocument(self.text)
        description = ""
        with contextlib.suppress(AgentError):
            description = document.get_field("description")
        lines = [line for line in (description, *map(str.strip, document.body.split("\n"))) if line] or [""]
        # A heading alone rarely states the fact, so the next line is included.
        line_count = 2 if lines[0].startswith("#") else 1
        summary = ": ".join(line.lstrip("# ") for line in lines[:line_count])
        if len(lines) > line_count or len(summary) > _MAX_SUMMARY_CHARACTERS:
            return summary[:_MAX_SUMMARY_CHARACTERS] + " …"
        return summary


class MemoryStore:
    """Reads and locates the notes of the project and of the user. Callers write them through the workspace."""

    def __init__(self, reader: PromptFileReader) -> None:
        self._reader = reader
        reader.policy.user_resources.add(
            self._get_directory(user_level=True)
        )  # The model may read it without approval.

    def load_notes(self) -> list[MemoryNote]:
        """Return the non-empty notes: first the project's, then the user's."""
        # If the workspace is the home directory, the two directories are one, and it counts as the user's.
        directories = {self._get_directory(user_level=user_level): user_level for user_level in (False, True)}
        notes = []
        for directory, user_level in directories.items():
            for name in list_names(directory):
                path = directory / name
                if path.suffix.lower() != ".md":
                    continue
                if text := (self._reader.read_text(path, user_level=user_level) or "").strip():
                    notes.append(MemoryNote(path, text))
        return notes

    def render_index(self, max_characters: int) -> str:
        """Return a line for each note. If they exceed `max_characters`, keep the most recently modified ones."""
        notes = self.load_notes()
        included_paths = set()
        remaining_characters = max_characters
        for note in sorted(notes, key=lambda note: -os.path.getmtime(note.path)):
            remaining_characters -= len(self._format_index_line(note)) + 1
            if remaining_characters >= 0:
                included_paths.add(note.path)
        lines = [self._format_index_line(note) for note in notes if note.path in included_paths]
        if omitted_count := len(notes) - len(included_paths):
            lines.append(f"[{omitted_count} older notes are in the same folders.]")
        return "\n".join(lines)

    def choose_note_path(self, text: str, *, user_level: bool) -> Path:
        """Return an unused path that is named after the first words of `text`, in the user's memory if `user_level`.

        Raise `AgentError` if a symlink points the project's memory directory outside the project.
        """
        directory = self._get_directory(user_level=user_level)
        self._check_directory(directory)
        words = re.findall(r"\w+", text.lower())[:_MAX_STEM_WORDS]
        stem = "-".join(words)[:_MAX_STEM_CHARACTERS].rstrip("-") or "note"
        names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
        return next(path for name in names if not os.path.lexists(path := directory / f"{name}.md"))

    def get_removable_path(self, note: MemoryNote) -> Path:
        """Return the path to delete for `note`. Raise `AgentError` if a symlink points it outside the project."""
        self._check_directory(note.path.parent)
        return note.path

    def _get_directory(self, *, user_level: bool) -> Path:
        return (get_home_directory() if user_level else self._reader.files.root) / MEMORY_DIR

    def _format_index_line(self, note: MemoryNote) -> str:
        return f"- {self._reader.get_display_path(note.path)}: {note.summary}"

    def _check_directory(self, directory: Path) -> None:
        """Raise `AgentError` if `directory` is the project's memory directory and resolves outside the project."""
        user_level = directory == self._get_directory(user_level=True)
        if self._reader.resolve_path(directory, user_level=user_level) is None:
            raise AgentError(
                f"{MEMORY_DIR} resolves outside the project's files, so nothing was changed. Remove that symlink."
            )
