"""The part of a patch that concerns one file, independent of the patch format."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from agent_ls.edits.errors import EditError
from agent_ls.edits.hunk import PatchHunk
from agent_ls.edits.hunk_locator import apply_hunks
from agent_ls.edits.line_edits import EditResult
from agent_ls.edits.match import find_required_tolerance
from agent_ls.edits.text import split_lines

PatchKind = Literal["add", "update", "delete"]


class FilePatch(NamedTuple):
    """The addition, update or deletion of the file at `path`."""

    kind: PatchKind
    path: str
    hunks: Sequence[PatchHunk] = ()
    move_to: str | None = None
    """The new path, if the file is renamed."""
    executable: bool | None = None
    """Whether the file becomes executable, or None if the patch states no mode."""

    @property
    def edits_text(self) -> bool:
        """Whether the file's text is needed. False for a rename, mode change or deletion without hunks."""
        return self.kind == "add" or bool(self.hunks)

    def apply(self, text: str) -> EditResult:
        """Return the patched `text`. Pass "" for an added file; a deleted file results in "".

        Raises `EditError` if a hunk cannot be applied, or if a deletion lists lines that are not all of `text`.
        """
        if self.kind != "delete":
            return apply_hunks(text, self.hunks) if self.hunks else EditResult(text)
        expected_lines = [line for hunk in self.hunks for line in hunk.change.old_lines]
        if self.hunks and find_required_tolerance(expected_lines, split_lines(text)) is None:
            raise EditError(
                "The lines that the patch lists are not the whole of this file. Read it before deleting it."
            )
        return EditResult("")

    def validate(self) -> FilePatch:
        """Return this patch, without a `move_to` that equals `path`. Raises `EditError` if it is inconsistent."""
        for path in (self.path, self.move_to):
            if path is not None and (not path or "\0" in path):
                raise EditError("A file header in the patch has no valid path.")
        if self.kind == "add" and any(hunk.change.old_lines for hunk in self.hunks):
            raise EditError(f"Every line of the new file {self.path} must start with '+'.")
        if self.kind == "delete" and any(hunk.change.new_lines for hunk in self.hunks):
            raise EditError(f"The patch deletes {self.path}, but also keeps or adds lines in it.")
        move_to = None if self.move_to == self.path else self.move_to
        has_effect = move_to or self.executable is not None or any(hunk.change.replacements for hunk in self.hunks)
        if self.kind == "update" and not has_effect:
            raise EditError(f"The patch changes nothing in {self.path}. Start removed lines with '-', added with '+'.")
        return self._replace(move_to=move_to)


def mark_empty_lines_as_added(body: list[str]) -> list[str]:
    """Prefix each empty line in a new file's hunk `body` with the '+' that it lacks, and drop trailing empty lines."""
    last_index = max((index for index, line in enumerate(body) if line.strip("\r")), default=-1)
    return [line if line.strip("\r") else "+" + line for line in body[: last_index + 1]]
