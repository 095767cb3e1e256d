"""Builds diffs of the user's git repository for the model. A restricted file is listed by name, without its content."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path

from agent_ls.errors import AgentError, UsageError
from agent_ls.workspace import disk
from agent_ls.workspace.changes.review import format_change_diff
from agent_ls.workspace.files import Change, WorkspaceFiles
from agent_ls.workspace.git import GitError, build_git_command, run_git

_MAX_DIFF_CHARACTERS = 1_000_000
"""Once the diff has this length, further untracked files are listed by name only."""
_MAX_UNTRACKED_FILE_BYTES = 200_000
_FILTER_OVERRIDES = ("clean=", "process=", "required=false")
"""The settings that disable a git filter."""


def build_uncommitted_diff(files: WorkspaceFiles, is_restricted: Callable[[Path], bool]) -> str:
    """Return the staged, unstaged, untracked and unsaved changes as one diff, which is empty if there are none.

    A file that `is_restricted`, or that a git filter applies to, is listed by name only.
    """
    root = files.root
    command = _build_git_command(root)

    def run_subcommand(*arguments: str) -> bytes:
        return run_git([*command, *arguments])

    def list_records(subcommand: str, *arguments: str) -> list[str]:
        return _split_records(run_subcommand(subcommand, "-z", *arguments))

    # A filter runs a program that the repository chooses, so it is disabled. Its files then cannot be compared.
    filter_keys = list_records("config", "--name-only", "--get-regexp", r"^filter\.")
    filter_sections = {key.rpartition(".")[0] for key in filter_keys}
    for section in filter_sections:
        for override in _FILTER_OVERRIDES:
            command += ["-c", f"{section}.{override}"]
    filtered_names: set[str] = set()
    if filter_sections:
        filtered_names.update(
            list_records("ls-files", "--cached", "--others", "--exclude-standard", "--", ":(exclude,attr:!filter)")
        )
    # Before the first commit, everything is compared with the empty tree.
    head = run_subcommand("rev-parse", "-q", "--verify", "HEAD")
    base = (head or run_subcommand("hash-object", "-t", "tree", "--stdin")).decode().strip()
    diff_index = ("diff-index", "--ignore-submodules=dirty")  # `git diff` would write to the user's index.
    changed_names = [record.split("\t", 2)[2] for record in list_records(*diff_index, "--numstat", base, "--")]
    untracked_names = list_records("ls-files", "--others", "--exclude-standard")
    unsaved_names = [
        files.get_display_path(path)
        for path in files.get_buffer_texts()
        if path.is_relative_to(root) and files.is_dirty(path)
    ]
    omitted_names = {
        name
        for name in (*changed_names, *untracked_names, *unsaved_names)
        if name in filtered_names or is_restricted(root / name)
    }

    pathspec = _build_excluding_pathspec(omitted_names.intersection(changed_names))
    parts = [run_subcommand(*diff_index, "--patch", base, *pathspec).decode(errors="replace")]
    character_count = len(parts[0])
    for name in sorted(set(untracked_names) - omitted_names):
        diff = _render_untracked_file(root, name) if character_count < _MAX_DIFF_CHARACTERS else ""
        parts.append(diff or f"[{name} is new.]\n")
        character_count += len(parts[-1])
    for name in sorted(set(unsaved_names) - omitted_names):
        path = root / name
        if buffer := files.read_content(path):
            change = Change(path, disk.read_content(path), files.convert_to_disk_content(path, buffer))
            parts.append(f"[Unsaved in the editor:]\n{format_change_diff(name, change)}")
    return "".join(parts) + _format_omitted_names(omitted_names)


def resolve_branch_range(root: Path, branch: str) -> tuple[str, str]:
    """Return the base and the tip for a comparison of `HEAD` with `branch`.

    The tip is `HEAD` if it has commits that `branch` lacks, and otherwise `branch`. Raise `UsageError` if `branch` does
    not exist or is the same commit.
    """
    arguments = ["rev-list", "--left-right", "--count", "--end-of-options", f"{branch}...HEAD", "--"]
    command = [*_build_git_command(root), *arguments]
    try:
        behind_count, ahead_count = map(int, run_git(command).split())
    except GitError:
        raise UsageError(f"There is no branch named {branch} here. Give one, or none for uncommitted work.") from None
    if not (behind_count or ahead_count):
        raise UsageError(f"{branch} is the same commit as HEAD. Name the branch that you started from.")
    return (branch, "HEAD") if ahead_count else ("HEAD", branch)


def build_branch_diff(root: Path, base: str, tip: str, is_restricted: Callable[[Path], bool]) -> str:
    """Return the diff of `tip` against its merge base with `base`. A file that `is_restricted` is only listed."""
    command = [*_build_git_command(root), "diff-tree", "-r", "--merge-base"]
    revisions = ("--end-of-options", base, tip)
    names = _split_records(run_git([*command, "--name-only", "-z", *revisions, "--"]))
    omitted_names = {name for name in names if is_restricted(root / name)}
    diff = run_git([*command, "--patch", "--find-renames", *revisions, *_build_excluding_pathspec(omitted_names)])
    return diff.decode(errors="replace") + _format_omitted_names(omitted_names)


def _build_git_command(root: Path) -> list[str]:
    """Return the start of a git command line for the repository at `root`. Raise `AgentError` if there is none."""
    if not os.path.lexists(root / ".git"):
        raise AgentError("This project is not a git repository, so it has no changes to show.")
    return [*build_git_command(root, has_repository=True), "-c", "core.quotePath=false"]


def _split_records(output: bytes) -> list[str]:
    """Return the NUL-terminated records in the `output` of a git command that was run with `-z`."""
    return os.fsdecode(output).split("\0")[:-1]


def _build_excluding_pathspec(names: Iterable[str]) -> list[str]:
    """Return the git arguments that select every file except `names`."""
    return ["--", ".", *(f":(exclude,literal){name}" for name in names)]


def _format_omitted_names(names: Iterable[str]) -> str:
    return "".join(f"[{name} has changed too, but is not shown.]\n" for name in sorted(names))


def _render_untracked_file(root: Path, name: str) -> str:
    """Return the diff that adds the file `name`, or an empty string if it is too large or unreadable."""
    try:
        return format_change_diff(
            name, Change(root / name, None, disk.read_content(root / name, _MAX_UNTRACKED_FILE_BYTES))
        )
    except AgentError, OSError:
        return ""
