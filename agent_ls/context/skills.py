"""Discovers and loads Agent Skills: directories with a SKILL.md. Prompts list only their names and descriptions."""

import os
import re
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from agent_ls.config import Config
from agent_ls.config.paths import get_user_config_directory
from agent_ls.context.front_matter import MarkdownDocument
from agent_ls.context.prompt_files import PromptFileReader, get_home_directory, list_directory_chain, list_names
from agent_ls.errors import AgentError

_PROJECT_SKILL_DIRECTORIES = (".agents/skills", ".claude/skills", ".github/skills", ".opencode/skills")
_HOME_SKILL_DIRECTORIES = (".agents/skills", ".claude/skills", ".copilot/skills", ".config/opencode/skills")
_BUNDLED_DIRECTORY = Path(__file__).with_name("bundled")
_BUNDLED_DESCRIPTIONS = {
    "code-review": "Review a diff or branch",
    "debugging": "Find the cause of a bug or failure",
    "writing-tests": "Add or improve tests",
}
"""They are not front matter, so that a project without skills reads and parses no file before its first request."""
_MAX_SEARCH_DEPTH = 4
_MAX_SEARCHED_DIRECTORIES = 2000
_MAX_NAME_CHARACTERS = 64
_MAX_DESCRIPTION_CHARACTERS = 1024
_INDEX_DESCRIPTION_LENGTHS = (_MAX_DESCRIPTION_CHARACTERS, 400, 200, 80)


class Skill(NamedTuple):
    """The metadata of a skill."""

    name: str
    description: str
    path: Path
    """Its Markdown file."""
    user_level: bool
    """Whether it comes from the user, a plugin or agent-ls, rather than from the project."""
    is_model_invocable: bool
    is_user_invocable: bool
    """Whether it is available as a slash command."""


class SkillContent(NamedTuple):
    """A loaded skill. Its string form is the text that the model receives."""

    heading: str
    body: str
    display_path: str
    body_line: int
    """The 1-based number of the line at which `body` starts in the file."""

    def __str__(self) -> str:
        return f"{self.heading}\n{self.body}"


class SkillCatalog:
    """The skills of the project, the user and `plugin_directories`, and the bundled ones. It scans on first use."""

    def __init__(self, config: Config, reader: PromptFileReader, plugin_directories: Sequence[Path]) -> None:
        self._config = config
        self._reader = reader
        home_directories = [get_home_directory() / name for name in _HOME_SKILL_DIRECTORIES]
        self._user_directories = [get_user_config_directory() / "skills", *home_directories, *plugin_directories]
        self._skills: dict[str, Skill] | None = None
        self._scan_time = 0.0
        for directory in filter(os.path.isdir, self._user_directories):
            reader.policy.user_resources.add(directory)  # The model may read it without approval.

    def invalidate_cache(self, min_age_seconds: float = 0) -> None:
        """Discard the last scan if it is at least `min_age_seconds` old, so that the next use scans again."""
        if time.monotonic() - self._scan_time >= min_age_seconds:
            self._skills = None

    @property
    def skills_by_name(self) -> dict[str, Skill]:
        """All skills by name. For the same name, the precedence is: project, user, plugin, bundled."""
        skills = self._skills
        if skills is None:
            skills = self._scan_directories()
            self._skills = skills
            self._scan_time = time.monotonic()
        return skills

    def get_origin(self, skill: Skill) -> str:
        """Return the display path of the directory above that of `skill`, or `bundled`."""
        return (
            "bundled"
            if skill.path.parent == _BUNDLED_DIRECTORY
            else self._reader.get_display_path(skill.path.parent.parent)
        )

    def render_index(self, max_characters: int) -> str:
        """Return the skill list for the system prompt, with descriptions cut or dropped to fit `max_characters`."""
        skills = [skill for skill in self.skills_by_name.values() if skill.is_model_invocable]
        for max_length in _INDEX_DESCRIPTION_LENGTHS:
            index = "\n".join(f"- {skill.name}: {skill.description[:max_length]}" for skill in skills)
            if len(index) <= max_characters:
                return index
        return ", ".join(skill.name for skill in skills)

    def get_skill(self, name: str) -> Skill:
        """Return the skill `name`, ignoring case and a leading slash. Raise `AgentError` if there is none."""
        normalized_name = name.strip().removeprefix("/").lower()
        if normalized_name not in self.skills_by_name:
            self.invalidate_cache()  # It may have been created during this session.
        if normalized_name not in self.skills_by_name:
            choices = ", ".join(skill.name for skill in self.skills_by_name.values() if skill.is_model_invocable)
            raise AgentError(f"There is no skill named {name!r}. Use one of: {choices}.")
        return self.skills_by_name[normalized_name]

    def load_content(self, skill: Skill, arguments: str = "") -> SkillContent:
        """Read `skill`, and substitute `arguments` for `$ARGUMENTS`. Raise `AgentError` if it is no longer readable."""
        heading = f"[Follow the skill {skill.name}."
        if skill.path.parent == _BUNDLED_DIRECTORY:
            self._reader.policy.user_resources.add(_BUNDLED_DIRECTORY)
            return SkillContent(f"{heading}]", skill.path.read_text(encoding="utf-8").rstrip(), str(skill.path), 1)
        text = self._reader.read_text(skill.path, user_level=skill.user_level)
        if text is None:
            raise AgentError(f"The skill {skill.name} can no longer be read from {skill.path}.")
        document = MarkdownDocument(text)
        directory = Path(os.path.realpath(skill.path.parent))
        body = document.body.rstrip().replace("${CLAUDE_SKILL_DIR}", str(directory))
        if len(list_names(directory)) > 1:
            heading += f" Paths in it are relative to {self._reader.get_display_path(directory)}/."
        if arguments:
            body = body.replace("$ARGUMENTS", arguments)
        return SkillContent(
            f"{heading}]", body, self._reader.get_display_path(directory / skill.path.name), document.body_line
        )

    def _scan_directories(self) -> dict[str, Skill]:
        """Return all skills by name. Among the project's, the one nearest to the start directory takes precedence."""
        parents = reversed(list_directory_chain(self._config.root, self._config.start_directory))
        user_level_by_directory = {parent / name: False for parent in parents for name in _PROJECT_SKILL_DIRECTORIES}
        user_level_by_directory |= dict.fromkeys(self._user_directories, True)
        skills: dict[str, Skill] = {}
        for directory, user_level in user_level_by_directory.items():
            if not os.path.isdir(directory):
                continue
            for path in self._find_skill_files(directory, user_level=user_level):
                if skill := self._read_metadata(path, user_level=user_level):
                    skills.setdefault(skill.name, skill)
        for name, description in _BUNDLED_DESCRIPTIONS.items():
            path = _BUNDLED_DIRECTORY / f"{name}.md"
            skill = Skill(name, description, path, user_level=True, is_model_invocable=True, is_user_invocable=True)
            skills.setdefault(name, skill)
        return skills

    def _find_skill_files(self, search_root: Path, *, user_level: bool) -> Iterator[Path]:
        """Yield the SKILL.md files under `search_root`, breadth first. A skill's subdirectories are not searched."""
        queue = [(search_root, 0)]
        visited_paths: set[Path] = set()
        for directory, depth in queue:
            real_path = self._reader.resolve_path(directory, user_level=user_level)
            if real_path is None or real_path in visited_paths:
                continue
            if len(visited_paths) == _MAX_SEARCHED_DIRECTORIES:
                self._reader.add_warning(
                    f"Stopped searching for skills in {search_root} after {_MAX_SEARCHED_DIRECTORIES:,} directories."
                )
                return
            visited_paths.add(real_path)
            names = list_names(directory)
            if file_name := next((name for name in names if name.lower() == "skill.md"), None):
                if user_level:
                    self._reader.policy.user_resources.add(real_path)
                yield directory / file_name
            elif depth < _MAX_SEARCH_DEPTH:
                children = (directory / name for name in names if not name.startswith(".") and name != "node_modules")
                queue += [(path, depth + 1) for path in children if os.path.isdir(path)]

    def _read_metadata(self, path: Path, *, user_level: bool) -> Skill | None:
        """Return the skill that the front matter of `path` describes, or None, with a warning, if it is invalid."""
        text = self._reader.read_text(path, user_level=user_level)
        if text is None:
            return None
        document = MarkdownDocument(text)
        try:
            declared_name = document.get_field("name") or path.parent.name
            description = document.get_field("description")[:_MAX_DESCRIPTION_CHARACTERS]
            is_model_invocable = document.get_field("disable-model-invocation").lower() not in ("true", "yes", "on")
            is_user_invocable = document.get_field("user-invocable").lower() not in ("false", "no", "off")
        except AgentError as error:
            self._reader.warn_skipped_file(path, str(error))
            return None
        name = "-".join(re.findall(r"[^\W_]+", declared_name.lower()))[:_MAX_NAME_CHARACTERS]
        if not (name and description):
            self._reader.warn_skipped_file(
                path, "Give it a `name` and a `description`, between two `---` lines at its top."
            )
            return None
        if name != declared_name:
            self._reader.add_warning(
                f"The skill {declared_name!r} is loaded as {name}: names are lowercase, with hyphens."
            )
        return Skill(name, description, path, user_level, is_model_invocable, is_user_invocable)
