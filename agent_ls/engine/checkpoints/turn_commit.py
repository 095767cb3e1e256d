"""Creates a git commit that holds one turn's changes and none of the user's.

The commit is built from the turn's checkpoint in a temporary index, so the work tree is never touched. Git hooks do not
run: they could execute code that the model wrote, outside the sandbox.
"""

import os
import stat
import subprocess
import tempfile
import textwrap
from collections.abc import Iterable, Mapping
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from agent_ls.engine.checkpoints.diffs import get_file_version
from agent_ls.errors import AgentError
from agent_ls.store.checkpoints import ChangeRecord, Version
from agent_ls.text import format_name_list
from agent_ls.workspace import Workspace
from agent_ls.workspace.changes.revert import group_records_by_path
from agent_ls.workspace.disk import FileContent
from agent_ls.workspace.git import GitError, build_git_environment

_MAX_SUBJECT_CHARACTERS = 72
_MAX_BODY_CHARACTERS = 4000
_MAX_LISTED_FILES = 5
_GIT_SETTINGS = (
    "core.fsmonitor=false",
    f"core.hooksPath={os.devnull}",
    "core.safecrlf=false",
    "user.useConfigOnly=true",
)
_OPERATIONS_BY_REF = {"MERGE_HEAD": "merge", "CHERRY_PICK_HEAD": "cherry-pick", "REVERT_HEAD": "revert"}

_Contents = Mapping[str, FileContent | None]
"""File contents by name. None is an absent file."""


class _IndexEntries(NamedTuple):
    """The mode and object id of one path in two trees, in the format of `update-index --index-info`."""

    old: str
    new: str


def commit_turn(workspace: Workspace, turn_id: int, prompt: str) -> str:
    """Commit the changes of `turn_id`, and return a summary for the user. The caller holds the workspace lock.

    Raises `AgentError`, with the repository unchanged, if a changed file also has uncommitted work of the user's.
    """
    git = _GitRepository(workspace.root)
    before, after, interleaved_names = _load_turn_contents(workspace, turn_id)
    written_by_checks = workspace.checkpoints.get_check_only_paths(turn_id) & after.keys()
    excluded_names = git.find_untrackable_files(after) | {name for name in written_by_checks if before[name] is None}
    after = {name: content for name, content in after.items() if name not in excluded_names}
    remark = ""
    if excluded_names:
        remark = f" Left out, as ignored, made by a check or outside this repository: {_format_names(excluded_names)}."

    head = git.try_run("rev-parse", "--verify", "HEAD")
    base_tree = head or git.run("mktree")
    new_tree = git.write_tree(base_tree, after)
    changes = git.diff_trees(base_tree, new_tree)
    if not changes:
        return f"There is nothing to commit.{remark}"
    for ref, operation in _OPERATIONS_BY_REF.items():
        if git.try_run("rev-parse", "--verify", ref):
            raise AgentError(
                f"Nothing was committed, as a {operation} is in progress.", fix="The changes are in your files."
            )
    unstaged_names = git.diff_trees(base_tree, git.write_tree(base_tree, {name: before[name] for name in after})).keys()
    staged_names = git.diff_index(base_tree) & git.diff_index(new_tree)
    if conflicting_names := changes.keys() & (unstaged_names | staged_names | interleaved_names):
        raise AgentError(
            f"Nothing was committed, as {_format_names(conflicting_names)} already had uncommitted changes.",
            fix="The turn's changes are in your files: commit them yourself, or undo the turn.",
        )

    message = _build_commit_message(prompt)
    commit = git.create_commit(new_tree, head, message)
    git.advance_head(head, commit, changes, message.partition("\n")[0])
    return f"Committed {_format_names(changes)} as {git.run('rev-parse', '--short', commit)}.{remark}"


def _load_turn_contents(workspace: Workspace, turn_id: int) -> tuple[_Contents, _Contents, set[str]]:
    """Return the changed files before and after the turn, and those that the user edited between two of its changes."""

    def load_content(record: ChangeRecord, version: Version | None) -> FileContent | None:
        if not (version := get_file_version(version)):
            return None
        content = FileContent(workspace.database.read_blob(version.blob), version.mode, record.in_buffer)
        return workspace.files.convert_to_disk_content(workspace.root / record.path, content)

    before: dict[str, FileContent | None] = {}
    after: dict[str, FileContent | None] = {}
    interleaved_names = set()
    for name, records in group_records_by_path(workspace.checkpoints.get_turn_records(turn_id)).items():
        before[name] = load_content(records[0], records[0].before)
        if (content := load_content(records[-1], records[-1].after)) != before[name]:
            after[name] = content
        if any(load_content(a, a.after) != load_content(b, b.before) for a, b in pairwise(records)):
            interleaved_names.add(name)
    return before, after, interleaved_names


def _build_commit_message(prompt: str) -> str:
    """Return a subject made from the first line of `prompt`, and the whole prompt as the body if that says more."""
    prompt = prompt.replace("\0", "").strip()
    subject = textwrap.shorten(prompt.partition("\n")[0][:500], _MAX_SUBJECT_CHARACTERS, placeholder="...")
    if subject in ("", "..."):
        subject = prompt[:_MAX_SUBJECT_CHARACTERS].partition("\n")[0] or "Apply the changes of agent-ls"
    return f"{subject}\n" if prompt in (subject, "") else f"{subject}\n\n{prompt[:_MAX_BODY_CHARACTERS]}\n"


def _format_names(names: Iterable[str]) -> str:
    return format_name_list(sorted(names), _MAX_LISTED_FILES)


def _join_with_nul(items: Iterable[str]) -> str:
    return "".join(f"{item}\0" for item in items)


class _GitRepository:
    """Git's plumbing commands on the repository at `root`."""

    def __init__(self, root: Path) -> None:
        self._root = root
        identity = {
            name: value for name, value in os.environ.items() if name.startswith(("GIT_AUTHOR", "GIT_COMMITTER"))
        }
        self._environment = build_git_environment() | identity | {"GIT_DIR": str(root / ".git"), "GIT_WORK_TREE": "."}

    def run(self, *arguments: str, stdin: str = "", cwd: Path | None = None, **variables: str) -> str:
        """Return the output of `git arguments`, run with the extra environment `variables`. Raises `GitError`."""
        process = subprocess.run(
            ["git", *(word for setting in _GIT_SETTINGS for word in ("-c", setting)), *arguments],
            cwd=cwd or self._root,
            env=self._environment | variables,
            input=os.fsencode(stdin),
            capture_output=True,
            start_new_session=True,  # A signing program must not prompt on the terminal that a frontend is drawing.
            check=False,
        )
        if process.returncode and (arguments[0], process.returncode) != ("check-ignore", 1):
            cause = process.stderr.decode(errors="replace").strip().partition("\n")[0].rstrip(".")
            raise GitError(f"Nothing was committed, as git failed ({cause}).", fix="The changes are in your files.")
        return os.fsdecode(process.stdout).removesuffix("\n")

    def try_run(self, *arguments: str) -> str | None:
        """Return the output of `git arguments`, or None if it fails."""
        try:
            return self.run(*arguments)
        except GitError:
            return None

    def find_untrackable_files(self, contents: _Contents) -> set[str]:
        """Return the names in `contents` that are outside the repository, inside a nested one, or ignored."""
        outside_names = {
            name
            for name in contents
            if os.path.isabs(name) or any((self._root / parent / ".git").exists() for parent in Path(name).parents[:-1])
        }
        # The `./` keeps git from reading a name that starts with a colon as pathspec magic.
        paths = (f"./{name}" for name, content in contents.items() if content and name not in outside_names)
        ignored_paths = self.run("check-ignore", "-z", "--stdin", stdin=_join_with_nul(paths)).split("\0")[:-1]
        return outside_names | {path.removeprefix("./") for path in ignored_paths}

    def write_tree(self, base_tree: str, contents: _Contents) -> str:
        """Return the id of `base_tree` with `contents` added as by `git add`: with filters, line endings and modes."""
        with tempfile.TemporaryDirectory(prefix="agent-ls-") as temporary_directory:
            work_tree = Path(temporary_directory, "tree")
            index_file = os.path.join(temporary_directory, "index")
            work_tree.mkdir()
            for name, content in contents.items():
                if content:
                    _write_content(work_tree / name, content)
            self.run("read-tree", base_tree, cwd=work_tree, GIT_INDEX_FILE=index_file)
            for flag, exists in (("--force-remove", False), ("--add", True)):
                if names := _join_with_nul(name for name, content in contents.items() if bool(content) == exists):
                    self.run(
                        "update-index", flag, "-z", "--stdin", stdin=names, cwd=work_tree, GIT_INDEX_FILE=index_file
                    )
            return self.run("write-tree", cwd=work_tree, GIT_INDEX_FILE=index_file)

    def diff_trees(self, old_tree: str, new_tree: str) -> dict[str, _IndexEntries]:
        """Return the entries of each path that differs between the two trees."""
        fields = self.run("diff-tree", "-r", "-z", "--no-renames", old_tree, new_tree).split("\0")
        changes = {}
        for header, name in zip(fields[:-1:2], fields[1::2], strict=True):
            old_mode, new_mode, old_id, new_id, _ = header.lstrip(":").split()
            changes[name] = _IndexEntries(f"{old_mode} {old_id}", f"{new_mode} {new_id}")
        return changes

    def diff_index(self, tree: str) -> set[str]:
        """Return the paths in which the user's index differs from `tree`."""
        return set(self.run("diff-index", "--cached", "--name-only", "--no-renames", "-z", tree).split("\0")[:-1])

    def create_commit(self, tree: str, parent: str | None, message: str) -> str:
        """Return the id of a new commit object. It is signed if the user's config says so."""
        identity: dict[str, str] = {}
        for role in ("AUTHOR", "COMMITTER"):
            if not self.try_run("var", f"GIT_{role}_IDENT"):
                identity |= {f"GIT_{role}_NAME": "agent-ls", f"GIT_{role}_EMAIL": "agent-ls@localhost"}
        options = ["-p", parent] if parent else []
        if self.try_run("config", "--type=bool", "commit.gpgSign") == "true":
            options.append("-S")
        return self.run("commit-tree", *options, tree, stdin=message, cwd=None, **identity)

    def advance_head(self, head: str | None, commit: str, changes: Mapping[str, _IndexEntries], subject: str) -> None:
        """Apply `changes` to the user's index, and move HEAD from `head` to `commit`.

        The index is updated first: it is the one that another git process may have locked, and it can be rolled back.
        """
        old_entries = _join_with_nul(f"{entries.old}\t{name}" for name, entries in changes.items())
        new_entries = _join_with_nul(f"{entries.new}\t{name}" for name, entries in changes.items())
        self.run("update-index", "-z", "--index-info", stdin=new_entries)
        try:
            self.run("update-ref", "-m", f"commit: {subject}", "HEAD", commit, head or "")
        except GitError:
            self.run("update-index", "-z", "--index-info", stdin=old_entries)
            raise
        self.try_run("update-index", "-q", "--refresh")


def _write_content(path: Path, content: FileContent) -> None:
    """Create `path` as a regular file or a symlink, with any missing parent directories."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if content.is_file:
        path.write_bytes(content.data)
        path.chmod(stat.S_IMODE(content.mode) | stat.S_IRUSR)
    else:
        path.symlink_to(os.fsdecode(content.data))
