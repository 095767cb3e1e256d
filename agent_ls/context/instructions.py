"""Loads instructions from AGENTS.md and CLAUDE.md files, and from the `instructions` setting."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from agent_ls.config import Config
from agent_ls.config.paths import get_user_config_directory
from agent_ls.context.prompt_files import PromptFileReader, list_directory_chain, list_names
from agent_ls.messages import Message, UserMessage
from agent_ls.policy.patterns import is_under
from agent_ls.workspace.search.ignore import IgnoreRules

INSTRUCTION_FILE_NAMES = ("AGENTS.md", "CLAUDE.md")
_MAX_FILE_CHARACTERS = 40_000
_MAX_IMPORT_DEPTH = 5


class _InstructionFile(NamedTuple):
    path: Path
    user_level: bool
    """Whether the file belongs to the user rather than to the project."""


class InstructionLoader:
    """Renders instructions as `<instructions>` blocks: for the system prompt, and later for nested directories."""

    def __init__(self, config: Config, reader: PromptFileReader) -> None:
        self._config = config
        self._reader = reader
        # A resumed session may have been started in another directory, so only the root is certain to be in its prompt.
        self._prompt_directories = {config.root}
        self._empty_directories: dict[Path, list[tuple[Path, int]]] = {}
        """The directories whose instruction files produced no text, with the modification times of those files."""

    def find_project_files(self) -> list[Path]:
        """Return the instruction files in the directories from the workspace root to the start directory."""
        directories = list_directory_chain(self._config.root, self._config.start_directory)
        return [path for directory in directories for path in self._find_files(directory)]

    def render_prompt_instructions(self, max_characters: int) -> str:
        """Return the instructions for the system prompt, most general first, in about `max_characters`."""
        self._prompt_directories = set(list_directory_chain(self._config.root, self._config.start_directory))
        files = [_InstructionFile(path, user_level=True) for path in self._find_files(get_user_config_directory())]
        files += [_InstructionFile(path, user_level=False) for path in self.find_project_files()]
        literal_blocks = []
        for entry in self._config.settings.instructions:
            paths = self._resolve_setting_entry(entry)
            if paths is None:
                literal_blocks.append(f"<instructions>\n{entry.strip()}\n</instructions>")
            else:
                files += [_InstructionFile(path, not path.is_relative_to(self._config.root)) for path in paths]
        return "\n".join([*self._render_blocks(files, max_characters), *literal_blocks])

    def render_nested_instructions(
        self, touched_paths: Iterable[Path], messages: Sequence[Message], max_characters: int
    ) -> str:
        """Return the instructions of the directories that contain `touched_paths`, unless `messages` already has them.

        A directory that does not fit in `max_characters` is deferred until one of its paths is touched again.
        """
        root = self._config.root
        directories = {
            Path(directory)
            for path in touched_paths
            for directory in _find_instruction_directories(os.path.join(root, path), str(root))
        }
        blocks: list[str] = []
        for directory in sorted(directories - self._prompt_directories):
            paths = self._find_files(directory)
            if not paths or self._is_in_conversation(paths, messages):
                continue
            modification_times = [(path, path.stat().st_mtime_ns) for path in paths]
            if self._empty_directories.get(directory) == modification_times:
                continue
            new_blocks = []
            # Instructions in an ignored directory, such as node_modules, are meant for that package's developers.
            if not IgnoreRules(str(root)).is_path_ignored(str(directory)):
                files = [_InstructionFile(path, user_level=False) for path in paths]
                new_blocks = self._render_blocks(files, max_characters)
            if not new_blocks:
                self._empty_directories[directory] = modification_times
            if blocks and sum(map(len, [*blocks, *new_blocks])) > max_characters:
                break
            blocks += new_blocks
        return "\n".join(blocks)

    def _find_files(self, directory: Path) -> list[Path]:
        """Return the instruction files in `directory`. Case is ignored in the root and the config directory."""
        if directory in (self._config.root, get_user_config_directory()):
            names = list_names(directory)
            return [
                directory / name
                for expected in INSTRUCTION_FILE_NAMES
                for name in names
                if name.lower() == expected.lower()
            ]
        # Elsewhere the case must match on every file system, because docs/agents.md is ordinary documentation.
        return [
            directory / name
            for name in INSTRUCTION_FILE_NAMES
            if os.path.isfile(directory / name) and name in list_names(directory)
        ]

    def _format_opening_tag(self, path: Path) -> str:
        return f'<instructions path="{self._reader.get_display_path(path)}">\n'

    def _is_in_conversation(self, paths: list[Path], messages: Sequence[Message]) -> bool:
        """Return whether a user message in `messages` contains the block of any of `paths`."""
        tags = [f"\n{self._format_opening_tag(path)}" for path in paths]
        return any(tag in message.text for message in messages if isinstance(message, UserMessage) for tag in tags)

    def _render_blocks(self, files: Iterable[_InstructionFile], max_characters: int) -> list[str]:
        """Return a block for each distinct text in `files`. The longest are truncated to fit `max_characters`."""
        paths_by_text: dict[str, Path] = {}  # CLAUDE.md is often a copy of AGENTS.md.
        visited_paths: set[str] = set()
        for file in files:
            if text := self._read_with_imports(file, visited_paths):
                paths_by_text.setdefault(text, file.path)
        max_length = min(_compute_length_limit(map(len, paths_by_text), max_characters), _MAX_FILE_CHARACTERS)
        return [
            f"{self._format_opening_tag(path)}{self._truncate_text(text, path, max_length)}\n</instructions>"
            for text, path in paths_by_text.items()
        ]

    def _read_with_imports(self, file: _InstructionFile, visited_paths: set[str], depth: int = 0) -> str:
        """Return the text of `file`, with each `@PATH` line replaced by that file's text.

        Each real path is added to `visited_paths`, and one that is already there has an empty text.
        """
        real_path = os.path.realpath(file.path)
        if real_path in visited_paths:
            return ""
        visited_paths.add(real_path)

        def expand_import(match: re.Match[str]) -> str:
            target = file.path.parent / os.path.expanduser(match[1])
            if depth >= _MAX_IMPORT_DEPTH or not os.path.isfile(target):
                return match[0]
            return self._read_with_imports(_InstructionFile(target, file.user_level), visited_paths, depth + 1)

        text = self._reader.read_text(file.path, user_level=file.user_level) or ""
        if "@" in text:
            text = re.sub(r"(?m)^@(\S+)[ \t]*$", expand_import, text)
        return text.strip()

    def _truncate_text(self, text: str, path: Path, max_length: int) -> str:
        """Return `text`, the content of `path`. If it exceeds `max_length`, truncate it and warn the user."""
        if len(text) <= max_length:
            return text
        name = self._reader.get_display_path(path)
        self._reader.add_warning(
            f"Only the first {max_length:,} of the {len(text):,} characters of {name} are sent. Shorten it."
        )
        return f"{text[:max_length]}\n[Cut here. Read {name} for the rest.]"

    def _resolve_setting_entry(self, entry: str) -> list[Path] | None:
        """Return the files that an `entry` of the `instructions` setting names, or None if it is literal text."""
        entry = entry.strip()
        if not entry:
            return []
        if "\n" in entry or "\0" in entry:
            return None
        path = Path(os.path.normpath(self._config.root / os.path.expanduser(entry)))
        if os.path.isfile(path):
            return [path]
        is_path_like = re.fullmatch(r"\S*([/*]|\.\w)\S*", entry, re.ASCII) and (entry.isascii() or "/" in entry)
        if not (is_path_like or os.path.isdir(path)):
            return None
        paths = sorted(self._expand_glob(path))
        # The user's configuration may name a file that only some projects have.
        is_user_setting = self._config.sources.get("instructions") == str(get_user_config_directory() / "config.toml")
        if not paths and not (is_user_setting and path.is_relative_to(self._config.root)):
            self._reader.add_warning(f"`instructions` names {entry}, but there is no such file. Correct or remove it.")
        return paths

    def _expand_glob(self, pattern: Path) -> Iterator[Path]:
        """Return the paths that match `pattern`. If it is a directory, return all files under it."""
        import glob

        from agent_ls.workspace.search.listing import find_files

        directory = next(path for path in (pattern, *pattern.parents) if os.path.isdir(path))
        relative_pattern = "**" if directory == pattern else pattern.relative_to(directory).as_posix()
        if "**" in relative_pattern:  # Unlike `glob`, this search skips ignored files and has a timeout.
            return map(Path, find_files(self._reader.files, directory, f"/{relative_pattern}").paths)
        return (directory / name for name in glob.glob(relative_pattern, root_dir=directory))


def _find_instruction_directories(path: str, root: str) -> Iterator[str]:
    """Yield `path` and its ancestors below `root`, if they contain an instruction file.

    It runs at every step of a turn, so it uses strings, which are faster than `Path` objects.
    """
    if "\0" in path or not os.path.exists(os.path.dirname(path)):
        return
    directory = os.path.realpath(path)
    while directory != root and is_under(directory, root):
        if any(os.access(f"{directory}/{name}", os.F_OK) for name in INSTRUCTION_FILE_NAMES):
            yield directory
        directory = os.path.dirname(directory)


def _compute_length_limit(lengths: Iterable[int], max_total_length: int) -> int:
    """Return the greatest length to which texts of `lengths` can be truncated to fit in `max_total_length`."""
    remaining_lengths = sorted(lengths, reverse=True)
    available_length = max_total_length
    while len(remaining_lengths) > 1 and remaining_lengths[-1] * len(remaining_lengths) <= available_length:
        available_length -= remaining_lengths.pop()
    return available_length // max(len(remaining_lengths), 1)
