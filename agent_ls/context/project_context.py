"""Assembles the project information of one session: the system prompt, nested instructions, memory and skills."""

from collections.abc import Sequence
from pathlib import Path

from agent_ls.config import Config
from agent_ls.context.instructions import InstructionLoader
from agent_ls.context.memory import SAVE_NOTES_PROMPT, MemoryStore
from agent_ls.context.prompt import build_base_prompt
from agent_ls.context.prompt_files import PromptFileReader
from agent_ls.context.skills import SkillCatalog
from agent_ls.messages import Message
from agent_ls.policy import Policy
from agent_ls.providers.base import ModelCapabilities
from agent_ls.text import to_valid_unicode
from agent_ls.workspace import Workspace

_MAX_INSTRUCTION_CHARACTERS = 96_000
_MAX_SMALL_MODEL_INSTRUCTION_CHARACTERS = 2000
_SKILL_INDEX_DIVISOR = 4
_MEMORY_INDEX_DIVISOR = 8
"""The size limit of each index is the limit for instructions, divided by its divisor."""
_CHARACTERS_PER_TOKEN = 4
_REPO_MAP_TIMEOUT_SECONDS = 2


class ProjectContext:
    """Builds the model input that describes the project. `skill_directories` are those that plugins add."""

    def __init__(
        self, config: Config, workspace: Workspace, policy: Policy, skill_directories: Sequence[Path] = ()
    ) -> None:
        self._config = config
        self.file_reader = PromptFileReader(workspace.files, policy)
        self._instruction_loader = InstructionLoader(config, self.file_reader)
        self.memory = MemoryStore(self.file_reader)
        self.skills = SkillCatalog(config, self.file_reader, skill_directories)
        # One character for each token of a small context window fills about a quarter of it.
        self._max_characters = min(
            _MAX_INSTRUCTION_CHARACTERS, config.settings.context_window or _MAX_INSTRUCTION_CHARACTERS
        )

    def build_system_prompt(
        self, capabilities: ModelCapabilities, tool_names: Sequence[str], role_prompt: str = ""
    ) -> str:
        """Return the system prompt for a model with `capabilities`. It lists skills and notes only if usable.

        `role_prompt` is the prompt of a subagent or a workflow step, and comes last.
        """
        config = self._config
        is_small_model = bool(capabilities.system_prompt)
        max_characters = _MAX_SMALL_MODEL_INSTRUCTION_CHARACTERS if is_small_model else self._max_characters
        sections = [
            build_base_prompt(
                config.root, config.start_directory, capabilities, shell_only=list(tool_names) == ["bash"]
            ),
            self._render_instructions_section(max_characters),
        ]
        if "skill" in tool_names:
            self.skills.invalidate_cache()
            skill_index = self.skills.render_index(max_characters // _SKILL_INDEX_DIVISOR)
            sections.append(_format_section("Skills (load one first if the task fits):", skill_index))
        if "read" in tool_names and not is_small_model:
            sections.append(self._render_memory_section())
            if "write" in tool_names and not role_prompt:
                sections.append(SAVE_NOTES_PROMPT)
        if config.settings.repo_map:
            sections.append(self._render_repo_map_section())
        return _join_sections([*sections, role_prompt])

    def build_runtime_instructions(self) -> str:
        """Return the instructions and the memory index, for an external runtime that has its own system prompt."""
        return _join_sections([self._render_instructions_section(self._max_characters), self._render_memory_section()])

    def render_nested_instructions(self, paths: Sequence[Path], messages: Sequence[Message]) -> str:
        """Return a note with the instructions for `paths` that `messages` do not contain yet, or an empty string."""
        if not paths:
            return ""
        text = self._instruction_loader.render_nested_instructions(paths, messages, self._max_characters)
        return to_valid_unicode(_format_section("[Follow these instructions for the files under their folder.]", text))

    @property
    def has_instructions(self) -> bool:
        """Whether the `instructions` setting is used, or the project has an instruction file for the system prompt."""
        return bool(self._config.settings.instructions or self._instruction_loader.find_project_files())

    def get_skill_descriptions(self) -> dict[str, str]:
        """Return the description of each skill that the model may load, by name."""
        return {
            name: skill.description for name, skill in self.skills.skills_by_name.items() if skill.is_model_invocable
        }

    def load_skill_text(self, name: str) -> str:
        """Return the text of the skill `name` for the model. Raise `AgentError` if it is unknown or unreadable."""
        return str(self.skills.load_content(self.skills.get_skill(name)))

    def pop_warnings(self) -> list[str]:
        """Return the new warnings about instruction, memory and skill files. Each is returned once per session."""
        return self.file_reader.pop_warnings()

    def _render_instructions_section(self, max_characters: int) -> str:
        heading = "Follow these instructions. Where they differ the later win, and the user's request above all."
        return _format_section(heading, self._instruction_loader.render_prompt_instructions(max_characters))

    def _render_memory_section(self) -> str:
        index = self.memory.render_index(self._max_characters // _MEMORY_INDEX_DIVISOR)
        return _format_section("Notes from earlier sessions (they may be outdated):", index)

    def _render_repo_map_section(self) -> str:
        from agent_ls.context.repo_map import build_repo_map

        repo_map = build_repo_map(
            self.file_reader.files,
            self._config.root,
            self._config.settings.repo_map * _CHARACTERS_PER_TOKEN,
            self.file_reader.policy.is_hidden,
            timeout_seconds=_REPO_MAP_TIMEOUT_SECONDS,
        )
        return _format_section("The most used definitions, with their lines:", repo_map)


def _format_section(heading: str, text: str) -> str:
    """Return `text` under `heading`, or an empty string if `text` is empty."""
    return f"{heading}\n{text}" if text else ""


def _join_sections(sections: Sequence[str]) -> str:
    """Join the non-empty `sections` with blank lines, as valid Unicode."""
    return to_valid_unicode("\n\n".join(filter(None, sections)))
