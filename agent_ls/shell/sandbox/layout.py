"""Computes which paths are writable, read-only or hidden for a sandboxed command, independently of the platform."""

import glob
import os
import re
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Literal

from agent_ls.config import Config
from agent_ls.config.paths import (
    PROJECT_CONFIG_FILES,
    get_user_cache_directory,
    get_user_config_directory,
    get_user_data_directory,
)
from agent_ls.globs import expand_braces
from agent_ls.policy import Policy, git_directories
from agent_ls.policy.patterns import is_under, translate_name_pattern
from agent_ls.shell.output import get_output_directory

Access = Literal["write", "read", "hide"]
Layout = dict[str, Access]
"""Maps real paths to their access. A file has that of its nearest listed ancestor, and is read-only if it has none."""

_CREDENTIAL_DIRECTORIES = (".ssh", ".gnupg", ".aws", ".azure")
_CREDENTIAL_PATHS = (
    *(*_CREDENTIAL_DIRECTORIES, ".kube", ".docker", ".oci", ".password-store", ".vault-token"),
    *(".netrc", ".pgpass", ".my.cnf", ".pypirc", ".git-credentials", ".env", ".Xauthority", ".bash_history"),
    *(".zsh_history", ".cargo/credentials", ".cargo/credentials.toml", ".gem/credentials", ".cache/huggingface/token"),
    *(".cache/huggingface/stored_tokens", ".terraform.d/credentials.tfrc.json", ".config/gcloud", ".config/gh"),
    *(".config/glab-cli", ".config/git/credentials", ".config/op", ".config/rclone", ".config/sops"),
    *(".config/github-copilot", ".claude", ".claude.json", ".codex", ".gemini", ".local/share/opencode"),
    *(".local/share/keyrings", ".mozilla", ".config/google-chrome", ".config/chromium", "Library/Keychains"),
    *("Library/Cookies", "Library/Application Support/Google/Chrome", "Library/Application Support/Firefox"),
)
_PROTECTED_NAMES = (".git", *PROJECT_CONFIG_FILES)


class LayoutPlanner:
    """Derives layouts from the sandbox settings, the permission rules and the files in the workspace."""

    def __init__(self, config: Config, policy: Policy, home: str) -> None:
        self.root = os.path.realpath(config.root)
        self._policy = policy
        self._credential_paths = [os.path.join(home, name) for name in _CREDENTIAL_PATHS]
        self._agent_directories = [
            os.path.realpath(path)
            for path in (get_user_config_directory(), get_user_data_directory(), get_user_cache_directory())
        ]
        self._output_directory = os.path.realpath(get_output_directory())
        self._writable_setting = config.settings.sandbox.writable
        permissions = config.settings.permissions
        read_rules = (re.fullmatch(r"\s*read\s*\((.*)\)\s*", rule) for rule in (*permissions.deny, *permissions.ask))
        rule_patterns = (*permissions.secrets, *(match[1] for match in read_rules if match))
        # Braces are expanded first, because an alternative may contain a slash and so have its own base name.
        self._rule_globs = [
            _strip_trailing_wildcards(item) for pattern in rule_patterns for item in expand_braces(pattern)
        ]
        name_globs = (
            os.path.basename(_strip_trailing_wildcards(pattern))
            for pattern in (*policy.secrets.patterns, *self._rule_globs)
        )
        alternatives = [
            *map(translate_name_pattern, name_globs),
            *map(re.escape, (*_PROTECTED_NAMES, *_CREDENTIAL_DIRECTORIES)),
        ]
        self._candidate_name_pattern = re.compile("|".join(alternatives), re.IGNORECASE)

    def is_candidate_name(self, name: str) -> bool:
        """Return whether a file called `name` may be secret or protected, and so must be passed to `build_layout`."""
        return self._candidate_name_pattern.fullmatch(name) is not None

    def resolve_writable_paths(self) -> list[str]:
        """Return the real paths of the `[sandbox] writable` setting."""
        return [os.path.realpath(os.path.join(self.root, os.path.expanduser(path))) for path in self._writable_setting]

    def build_layout(
        self, candidate_paths: Collection[Path], *, writes: bool, approved_paths: Collection[str]
    ) -> Layout:
        """Return the layout for one command. The workspace is writable only if `writes` is true.

        `candidate_paths` are the workspace paths that satisfy `is_candidate_name`. `approved_paths` are files that the
        user has just let the command read.
        """
        layout: Layout = {
            path: "hide" for path in self._find_secret_paths(candidate_paths) if path not in approved_paths
        }
        for path in (*self.resolve_writable_paths(), self.root):
            layout[path] = "write" if writes else "read"
        for path in approved_paths:
            if get_access(path, layout) != "write" and os.path.isfile(path):
                layout[path] = "read"
        for path in self._find_protected_paths(candidate_paths):
            if get_access(path, layout) == "write":
                layout[path] = "read"
        for path in self._agent_directories:
            if get_access(path, layout) == "write":
                os.makedirs(path, 0o700, exist_ok=True)  # Otherwise the command could create it, with any content.
            layout[path] = "hide"
        layout[self._output_directory] = "read"
        layout |= self._build_library_layout(layout)
        # Omit paths that do not exist, and hidden paths whose parent is hidden anyway.
        minimal_layout: Layout = {
            path: access
            for path, access in layout.items()
            if os.path.exists(path) and not (access == "hide" and get_access(os.path.dirname(path), layout) == "hide")
        }
        return _pin_ancestors(minimal_layout, self._is_secret_by_name)

    def _find_secret_paths(self, candidate_paths: Iterable[Path]) -> list[str]:
        """Return the real paths to hide: credentials in the home directory, and whatever the policy hides."""
        existing_credentials = (path for path in self._credential_paths if os.access(path, os.F_OK))
        secret_paths = [path for path in existing_credentials if not self._policy.is_secret_allowed(Path(path))]
        # Rules can also name paths that the index lacks: those outside the workspace or in ignored directories.
        rule_matches = (
            Path(self.root, path)
            for pattern in self._rule_globs
            for path in glob.glob(os.path.expanduser(pattern), root_dir=self.root)
        )
        secret_paths += [str(path) for path in (*candidate_paths, *rule_matches) if self._is_hidden(path)]
        return [os.path.realpath(path) for path in secret_paths]

    def _build_library_layout(self, layout: Layout) -> Layout:
        """Return entries that make the skill directories that `layout` hides readable, except for secrets in them.

        A skill's scripts must be able to run, even from inside a hidden directory such as ~/.claude.
        """
        entries: Layout = {}
        for directory in self._policy.user_resources.list_paths():
            if get_access(directory, layout) == "hide" and not self._is_hidden(Path(directory)):
                entries[directory] = "read"
                for pattern in ("*", "*/*", "*/*/*"):
                    for path in Path(directory).glob(pattern):
                        if self.is_candidate_name(path.name) and self._is_hidden(path):
                            entries[os.path.realpath(path)] = "hide"
        return entries

    def _is_hidden(self, path: Path) -> bool:
        """Return whether the policy hides `path`. A directory is hidden if an arbitrary file inside it would be."""
        return self._policy.is_hidden(path / "_/_/_" if os.path.isdir(path) else path)

    def _find_protected_paths(self, candidate_paths: Iterable[Path]) -> list[str]:
        """Return the real paths that git or agent-ls would trust as configuration, or execute, outside the sandbox."""
        entries = {*candidate_paths, *(Path(self.root, name) for name in _PROTECTED_NAMES)}
        paths = {str(entry) for entry in entries if entry.name in _PROTECTED_NAMES}
        paths |= {
            path for entry in entries if entry.name == ".git" for path in git_directories.list_git_control_paths(entry)
        }
        return [real_path for real_path in map(os.path.realpath, paths) if real_path != self.root]

    def _is_secret_by_name(self, path: str) -> bool:
        """Return whether `path` is a workspace file that would still be a secret if its directory were renamed."""
        name = os.path.basename(path)
        return is_under(path, self.root) and os.path.isfile(path) and self._policy.secrets.matches(f"/_/{name}")


def get_access(path: str, layout: Layout) -> Access:
    """Return the access that `layout` gives to the real path `path`."""
    while path not in layout and path != "/":
        path = os.path.dirname(path)
    return layout.get(path, "read")


def _strip_trailing_wildcards(pattern: str) -> str:
    """Return the glob `pattern` without trailing wildcard components: `secrets/**` becomes `secrets`."""
    return re.sub(r"(/\**)+$", "", pattern.strip())


def _pin_ancestors(layout: Layout, is_secret_by_name: Callable[[str], bool]) -> Layout:
    """Return `layout` plus the writable ancestors of its read-only and hidden paths.

    A command cannot rename a listed directory, so it cannot evade a restriction by renaming an ancestor. Paths that
    satisfy `is_secret_by_name` do not need this.
    """
    ancestors: Layout = {}
    for path, access in layout.items():
        parent = os.path.dirname(path)
        if access != "write" and parent not in layout and not is_secret_by_name(path):
            while parent not in layout and get_access(parent, layout) == "write":
                ancestors[parent] = "write"
                parent = os.path.dirname(parent)
    return ancestors | layout
