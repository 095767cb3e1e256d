"""Searches file content with ripgrep, or with git grep if ripgrep is not installed.

Unsaved buffers are searched with the same program, so that a pattern matches identically in both.
"""

import asyncio
import contextlib
import os
import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from agent_ls.edits.errors import EditError
from agent_ls.errors import AgentError
from agent_ls.workspace import disk
from agent_ls.workspace.files import WorkspaceFiles, decode_content
from agent_ls.workspace.git import build_git_command, build_git_environment
from agent_ls.workspace.search.ignore import IgnoreRules
from agent_ls.workspace.search.listing import load_ignore_rules

_TIMEOUT_SECONDS = 30
_BINARY_CHECK_BYTES = 65_536
_MAX_FIRST_PASS_BYTES = 500_000
_MAX_OUTPUT_BYTES = 50_000_000
_PCRE_OPTIONS = "(*UCP)(*ANYCRLF)"
# The groups capture syntax that only one of the two programs accepts. The other branches skip escapes and classes.
_UNSUPPORTED_SYNTAX = r"\\([1-9nKGZR<>])|\\.|\[\^?\]?(?:\\.|\[:\w+:\]|[^\]\\])*\]|(\(\?(?:<?[=!]|>)|\(\*)"
# ripgrep prints this line among the matches, where it would be parsed as the start of the next file name.
_BINARY_FILE_WARNING = rb'(?m)^[^\0\n]*\(found "\\0" byte around offset \d+\)\n'


class SearchError(AgentError):
    """The pattern is invalid, or the search failed or exceeded a limit."""


class Match(NamedTuple):
    """One matching line. `path` is absolute, and `line` starts at 1."""

    path: str
    line: int
    text: str


class _GrepRunner:
    """Runs the search program for one pattern.

    In every method, `root` is the directory whose ignore rules apply, and each target is an absolute path under it.
    """

    def __init__(self, pattern: str, ignore_case: bool) -> None:
        self._pattern = pattern
        self._case_flags = ["-i"] if ignore_case else []
        self._ripgrep_path = shutil.which("rg")

    async def find_lines(
        self, root: Path, targets: Sequence[str], *, skip_ignored: bool, max_per_file: int, max_bytes: int
    ) -> list[Match] | None:
        """Return up to `max_per_file` matching lines per file in `targets`. None if the output exceeds `max_bytes`."""
        output = await self._run_program(root, targets, skip_ignored, ["-n", "-H"], max_per_file, max_bytes)
        if output is None:
            return None
        output = re.sub(_BINARY_FILE_WARNING, b"", output)
        return [
            Match(os.path.join(root, os.fsdecode(name)), int(line), text.removesuffix(b"\r").decode(errors="replace"))
            for name, line, text in re.findall(rb"([^\0]+)\0(\d+)[:\0]([^\n]*)\n", output)
        ]

    async def find_matching_files(self, root: Path, target: str, *, skip_ignored: bool) -> list[str]:
        """Return the files under `target` that contain a match. Raises `SearchError` if there are too many."""
        output = await self._run_program(root, [target], skip_ignored, ["-l"], 1, _MAX_OUTPUT_BYTES)
        if output is None:
            raise SearchError(f"Too many files under {target} match.", fix="Set `path` to a smaller directory.")
        return _parse_paths(root, output)

    async def find_undecodable_files(self, root: Path, target: str, *, skip_ignored: bool) -> list[str]:
        """Return the files under `target` that the program cannot decode.

        For git grep, these are files with a byte order mark: it treats the UTF-8 mark as text, and UTF-16 as binary.
        """
        if self._ripgrep_path:
            return []
        arguments = ["-l", "-a", "-P", "-e", r"^(?:\xEF\xBB\xBF|\xFF\xFE|\xFE\xFF)"]
        command = _build_git_grep_command(root, [target], skip_ignored, arguments)
        return _parse_paths(root, await _capture_output(command, "C", _MAX_OUTPUT_BYTES) or b"")

    def is_text_file(self, path: str) -> bool:
        """Return whether `path`, in which the program found a match, is not binary.

        ripgrep has already checked the content. git's check is disabled, since it rejects lock files marked `-diff`.
        """
        if self._ripgrep_path:
            return True
        with contextlib.suppress(OSError), open(path, "rb") as file:
            return b"\0" not in file.read(_BINARY_CHECK_BYTES)
        return False

    async def _run_program(
        self,
        root: Path,
        targets: Sequence[str],
        skip_ignored: bool,
        output_flags: list[str],
        max_per_file: int,
        max_bytes: int,
    ) -> bytes | None:
        """Return the program's output, or None if it exceeds `max_bytes`. Only ripgrep applies `max_per_file`."""
        if self._ripgrep_path:
            ignore_flags = ["--no-require-git", "--no-ignore-dot", "--glob=!.git"] if skip_ignored else ["--no-ignore"]
            command = [
                self._ripgrep_path,
                *("--no-config", "--no-messages", "--no-ignore-messages", "--no-heading"),
                *("--null", "--hidden", "--crlf", *ignore_flags, *output_flags),
                *(f"--max-count={max_per_file}", *self._case_flags, "-e", self._pattern),
                *("--", *targets),
            ]
        else:
            arguments = [*output_flags, "--text", "-P", *self._case_flags, "-e", f"{_PCRE_OPTIONS}{self._pattern}"]
            command = _build_git_grep_command(root, targets, skip_ignored, arguments)
        return await _capture_output(command, "C.UTF-8", max_bytes)


def _build_git_grep_command(root: Path, targets: Sequence[str], skip_ignored: bool, arguments: list[str]) -> list[str]:
    is_repository = (root / ".git" / "HEAD").exists() or (root / ".git").is_file()
    return [
        *build_git_command(root, has_repository=is_repository),
        *("--literal-pathspecs", "grep", "--no-index", "--no-color", "--no-column", "--no-textconv", "-z"),
        "--exclude-standard" if skip_ignored else "--no-exclude-standard",
        *arguments,
        "--",
        *(os.path.relpath(target, root) for target in targets),
    ]


def _parse_paths(root: Path, output: bytes) -> list[str]:
    """Return the NUL-terminated paths in `output`, made absolute against `root`."""
    return [os.path.join(root, name) for name in os.fsdecode(output).split("\0")[:-1]]


async def _capture_output(command: list[str], locale: str, max_bytes: int) -> bytes | None:
    """Run `command` and return its stdout, or None if that exceeds `max_bytes`. Raises `SearchError` if it fails."""
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        *command,
        stdin=asyncio.subprocess.DEVNULL,
        stdout=pipe,
        stderr=pipe,
        env=build_git_environment() | {"LC_ALL": locale},
    )
    assert process.stdout and process.stderr
    stderr_task = asyncio.ensure_future(process.stderr.read())
    try:
        await process.stdout.readexactly(max_bytes + 1)
    except asyncio.IncompleteReadError as end_of_output:
        # Exit code 1 only means that nothing matched.
        if await process.wait() > 1 and (message := (await stderr_task).decode(errors="replace").strip()):
            raise SearchError(f"The search failed: {message.replace(_PCRE_OPTIONS, '')}") from None
        return end_of_output.partial
    finally:
        if process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                process.kill()
            await process.stdout.read()
            await process.wait()
        await stderr_task
    return None


async def search_text(
    files: WorkspaceFiles,
    target: Path,
    pattern: str,
    *,
    ignore_case: bool,
    include_file: Callable[[str], bool],
    max_matches: int,
) -> list[Match]:
    """Return the first lines, in path order, that match the regular expression `pattern` in the file or tree `target`.

    Only files for which `include_file` is true count. The result has at most `max_matches` + 1 items, so that the
    caller can detect truncation. Raises `SearchError`.
    """
    if "\n" in pattern or "\0" in pattern or any(any(groups) for groups in re.findall(_UNSUPPORTED_SYNTAX, pattern)):
        raise SearchError(
            "`pattern` must match within one line, with no lookaround or backreference.", fix="Simplify it."
        )
    try:
        async with asyncio.timeout(_TIMEOUT_SECONDS):
            return await _search_target(files, target, _GrepRunner(pattern, ignore_case), include_file, max_matches + 1)
    except TimeoutError:
        raise SearchError(
            f"The search timed out after {_TIMEOUT_SECONDS} seconds.", fix="Set `path` to a smaller directory."
        ) from None


async def _search_target(
    files: WorkspaceFiles, target: Path, runner: _GrepRunner, include_file: Callable[[str], bool], max_matches: int
) -> list[Match]:
    """Return the first `max_matches` matches in `target`, using the editor's text for open files."""
    is_directory = target.is_dir()
    matches: list[Match] = []
    # These files are searched as UTF-8 copies: buffers, files that the program cannot decode, and a file that is
    # the target itself, because the two programs treat a named binary file differently.
    copied_paths = [str(target)]
    if is_directory:
        root = files.root if target.is_relative_to(files.root) else target
        ignore_rules = await asyncio.to_thread(load_ignore_rules, files.root, target)
        skip_ignored = ignore_rules is not None
        buffer_paths = [str(path) for path in files.get_buffer_texts() if path.is_relative_to(target)]
        if ignore_rules and buffer_paths:
            buffer_paths = await asyncio.to_thread(_select_dirty_unignored, files, buffer_paths, ignore_rules)

        def include_disk_file(path: str) -> bool:
            return path not in buffer_paths and include_file(path)

        disk_matches, undecodable_paths = await asyncio.gather(
            _search_directory(runner, root, str(target), skip_ignored, include_disk_file, max_matches),
            runner.find_undecodable_files(root, str(target), skip_ignored=skip_ignored),
        )
        matches = [match for match in disk_matches if match.path not in undecodable_paths]
        copied_paths = list({*buffer_paths, *undecodable_paths})
    if copied_paths := [path for path in copied_paths if include_file(path)]:
        with _create_utf8_copies(files, copied_paths, raise_if_unreadable=not is_directory) as directory:
            copy_matches = await _search_directory(
                runner, directory, str(directory), False, lambda path: True, max_matches * len(copied_paths)
            )
        matches += [match._replace(path=copied_paths[int(os.path.basename(match.path))]) for match in copy_matches]
    return sorted(matches)[:max_matches]


def _select_dirty_unignored(files: WorkspaceFiles, paths: list[str], ignore_rules: IgnoreRules) -> list[str]:
    return [path for path in paths if files.is_dirty(Path(path)) and not ignore_rules.is_path_ignored(path)]


async def _search_directory(
    runner: _GrepRunner,
    root: Path,
    directory: str,
    skip_ignored: bool,
    include_file: Callable[[str], bool],
    max_matches: int,
) -> list[Match]:
    """Return unsorted matches in the text files under `directory`, including the first `max_matches` in path order."""
    matches = await runner.find_lines(
        root, [directory], skip_ignored=skip_ignored, max_per_file=max_matches, max_bytes=_MAX_FIRST_PASS_BYTES
    )
    if matches is not None:
        matching_paths = {match.path for match in matches}
        included_paths = {path for path in matching_paths if include_file(path) and runner.is_text_file(path)}
        return [match for match in matches if match.path in included_paths]
    # The output is too large to sort. List the matching files instead, and search only the first ones.
    sorted_paths = sorted(await runner.find_matching_files(root, directory, skip_ignored=skip_ignored))
    first_paths = list(islice(filter(runner.is_text_file, filter(include_file, sorted_paths)), max_matches))
    if not first_paths:
        return []
    matches = await runner.find_lines(
        root, first_paths, skip_ignored=False, max_per_file=max_matches, max_bytes=_MAX_OUTPUT_BYTES
    )
    if matches is None:
        raise SearchError("The matching lines are too long or too many.", fix="Narrow `pattern`, `path` or `glob`.")
    return matches


@contextlib.contextmanager
def _create_utf8_copies(files: WorkspaceFiles, paths: Sequence[str], *, raise_if_unreadable: bool) -> Iterator[Path]:
    """Yield a temporary directory with the text of each of `paths` in UTF-8, in a file named by its index."""
    import tempfile

    with tempfile.TemporaryDirectory(prefix="agent-ls-search-") as directory:
        for index, path in enumerate(paths):
            try:
                if content := files.read_content(Path(path), disk.MAX_READ_BYTES):
                    Path(directory, str(index)).write_bytes(decode_content(content).encode("utf-8", "surrogateescape"))
            except EditError, disk.FileAccessError:
                if raise_if_unreadable:
                    raise
        yield Path(directory)
