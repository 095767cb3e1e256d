"""Reads the files that are sent to the model without a tool call or an approval: instructions, notes and skills."""

import os
import re
from pathlib import Path

from agent_ls.errors import AgentError
from agent_ls.policy import Policy
from agent_ls.text import to_valid_unicode
from agent_ls.workspace.files import WorkspaceFiles, decode_content

_MAX_FILE_BYTES = 2_000_000


class PromptFileReader:
    """Reads prompt files within the limits of the policy, and collects the warnings about them.

    A project may be untrusted, so its symlinks must not resolve outside it. A `user_level` file belongs to the user,
    and may be a symlink to any location, as is common for dotfiles.
    """

    def __init__(self, files: WorkspaceFiles, policy: Policy) -> None:
        self.files = files
        self.policy = policy
        self._warnings: list[str] = []
        self._reported_count = 0

    def read_text(self, path: Path, *, user_level: bool) -> str | None:
        """Return the text of `path` with LF line endings, or None if it is not a file.

        If it is restricted or unreadable, add a warning and return None. A `user_level` file that is not a secret also
        becomes readable for tools without approval.
        """
        real_path = self.resolve_path(path, user_level=user_level)
        if real_path is None:
            return None
        is_secret = self.policy.secrets.matches(str(real_path))
        if user_level and not is_secret:
            self.policy.user_resources.add(real_path)
        if is_secret or self.policy.is_hidden(real_path) or (not user_level and self.policy.is_hidden(path)):
            self.warn_skipped_file(path, "It may hold secrets, or a rule restricts it.")
            return None
        try:
            content = self.files.read_content(real_path, _MAX_FILE_BYTES)
            if not (content and content.is_file):
                return None
            text = re.sub(r"\r\n?", "\n", decode_content(content))
        except (AgentError, OSError) as error:
            self.warn_skipped_file(path, f"{error.strerror}." if isinstance(error, OSError) else str(error))
            return None
        valid_text = to_valid_unicode(text)
        if valid_text != text:
            self.add_warning(
                f"{self.get_display_path(path)} is not UTF-8, so some characters are unreadable. Save it as UTF-8."
            )
        return valid_text

    def resolve_path(self, path: Path, *, user_level: bool) -> Path | None:
        """Return the real path, or None and a warning if a project's `path` resolves outside it or into `.git`."""
        real_path = Path(os.path.realpath(path))
        if user_level:
            return real_path
        if real_path.is_relative_to(self.files.root) and ".git" not in self.files.get_display_path(
            real_path
        ).lower().split("/"):
            return real_path
        self.warn_skipped_file(path, "It resolves to a path outside the project's files.")
        return None

    def warn_skipped_file(self, path: Path, reason: str) -> None:
        self.add_warning(f"Skipped {self.get_display_path(path)}. {reason}")

    def add_warning(self, text: str) -> None:
        """Add the warning `text`, unless it has been added before in this session."""
        if text not in self._warnings:
            self._warnings.append(text)

    def pop_warnings(self) -> list[str]:
        """Return the warnings that were added since the last call."""
        new_warnings = self._warnings[self._reported_count :]
        self._reported_count += len(new_warnings)
        return new_warnings

    def get_display_path(self, path: Path) -> str:
        """Return `path` in a short form that tools accept: workspace-relative, starting with `~/`, or absolute."""
        workspace_name = self.files.get_display_path(path)
        home_directory = get_home_directory()
        if os.path.isabs(workspace_name) and path.is_relative_to(home_directory):
            return f"~/{path.relative_to(home_directory)}"
        return workspace_name


def get_home_directory() -> Path:
    """Return the user's home directory. Unlike `Path.home`, it does not raise if that cannot be determined."""
    return Path(os.path.expanduser("~"))


def list_names(directory: Path) -> list[str]:
    """Return the names in `directory`, sorted so that prompts are deterministic. The list is empty on an error."""
    try:
        return sorted(os.listdir(directory))
    except OSError:
        return []


def list_directory_chain(root: Path, descendant: Path) -> list[Path]:
    """Return the directories from `root` down to `descendant`, including both."""
    parts = descendant.relative_to(root).parts
    return [root.joinpath(*parts[:depth]) for depth in range(len(parts) + 1)]
