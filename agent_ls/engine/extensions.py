"""What plugins and the SDK add to a session."""

from pathlib import Path
from typing import Any

from msgspec import Struct

from agent_ls.engine.agent_definitions import AgentDefinition
from agent_ls.engine.hooks import TurnHook
from agent_ls.tools.base import Tool


class Extensions(Struct):
    """The contributions of one plugin, or of all plugins and the SDK merged."""

    tools: list[Tool] = []
    hooks: list[TurnHook] = []
    """Called before the built-in hooks, in every turn."""
    agents: dict[str, AgentDefinition] = {}
    skill_directories: list[Path] = []
    prompts: dict[str, str] = {}
    """Slash commands by name. `$ARGUMENTS` in the text is replaced with the rest of the command line."""
    workflows: dict[str, Path] = {}
    runtimes: dict[str, Any] = {}
    """Runtime factories by name. Their type is defined in `workflows`, which this layer cannot import."""
