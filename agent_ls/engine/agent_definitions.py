"""The named agents that the `task` tool and workflows can run."""

from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import asdict

from agent_ls.config.settings import AgentSettings


class AgentDefinition(Struct, frozen=True):
    """An `[agents.NAME]` table. The default value is an agent with the session's model, tools and permissions."""

    name: str = ""
    description: str = ""
    prompt: str = ""
    model: str | None = None
    tools: tuple[str, ...] | None = None
    read_only: bool = False
    skills: tuple[str, ...] = ()


DEFAULT_AGENT = AgentDefinition()
_BUILT_IN_AGENTS = (
    AgentDefinition(
        "explore",
        "read-only search",
        "You search the project for another agent, which sees only your last message. Answer what was asked, with "
        "paths and line numbers, and say what you could not find.",
        read_only=True,
    ),
    AgentDefinition(
        "general",
        "may edit",
        "You carry out one task for another agent, which sees only your last message. Others may be changing other "
        "files meanwhile, so keep to your task. End with what you changed and checked.",
    ),
    AgentDefinition(
        "review",
        "finds bugs in changes",
        "You review a change. Read it and the code around it, and look for bugs, then security holes, then needless "
        "complexity. Report only what you have confirmed, worst first, each with its path and line, the input that "
        "shows it and a fix. Leave out matters of taste. If there is nothing, say so.",
        read_only=True,
    ),
)


def parse_agent_definitions(tables: Mapping[str, AgentSettings]) -> dict[str, AgentDefinition]:
    """Convert the `[agents]` tables of a config file or a plugin manifest."""
    return {name: AgentDefinition(name, **asdict(settings)) for name, settings in tables.items()}


def merge_agent_definitions(
    configured: Mapping[str, AgentSettings], from_plugins: Mapping[str, AgentDefinition]
) -> dict[str, AgentDefinition]:
    """Return all agents by name. `configured` overrides `from_plugins`, which overrides the built-in agents."""
    built_in = {definition.name: definition for definition in _BUILT_IN_AGENTS}
    return built_in | dict(from_plugins) | parse_agent_definitions(configured)
