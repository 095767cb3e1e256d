"""Creates the runtimes that execute workflow steps: the built-in engine, external agents, and those of plugins."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING

from agent_ls.config import Config
from agent_ls.config.layers import OPTIONS_SOURCE
from agent_ls.engine.agent_definitions import AgentDefinition
from agent_ls.errors import UsageError
from agent_ls.events import TurnEnded
from agent_ls.workflows.runtimes.base import Runtime, Step

if TYPE_CHECKING:
    from agent_ls.engine.extensions import Extensions
    from agent_ls.engine.session import Session
    from agent_ls.engine.turn import Turn
    from agent_ls.workflows.runtimes.program import ProgramRuntime

BUILTIN_RUNTIME_NAME = "agent-ls"
_PROGRAM_CLASS_NAMES = {"codex": "CodexRuntime", "opencode": "OpenCodeRuntime"}
"""Each class is in the module with its runtime's name, which is imported on first use."""

type _RuntimeFactory = Callable[[str | None, Session], Runtime]
"""Takes the value of --runtime-command and the session. Raises `UsageError` if the runtime cannot be used."""


class BuiltinRuntime:
    """Executes steps with agent-ls's own agent loop."""

    def __init__(self, command: str | None, session: Session) -> None:
        if command:
            raise UsageError(
                "--runtime-command does not apply to the built-in runtime.",
                fix="Add --runtime NAME, or remove --runtime-command.",
            )

    async def run(self, session: Session, turn: Turn, step: Step) -> TurnEnded:
        return await turn.run_step(
            step.prompt, step.files, step.role or AgentDefinition(), fresh=step.fresh, extra_tools=step.tools
        )


def create_runtime(name: str, command: str | None, session: Session) -> Runtime:
    """Return the runtime `name`, without starting a process.

    Raise `UsageError` if it is unknown or not installed, or if it cannot enforce the session's permission mode.
    """
    return _get_runtime_factory(name, session.environment.extensions)(command, session)


def get_configured_command(config: Config) -> str | None:
    """Return the `runtime_command` setting, unless it comes from a config file whose `runtime` is not in effect."""
    valid_sources = (OPTIONS_SOURCE, "AGENT_LS_RUNTIME_COMMAND", config.sources.get("runtime"))
    return config.settings.runtime_command if config.sources.get("runtime_command") in valid_sources else None


async def describe_configured_runtime(config: Config, extensions: Extensions) -> str:
    """Return the runtime's name, with its program's version and path. Raise `AgentError` if a run could not use it."""
    name = config.settings.runtime or BUILTIN_RUNTIME_NAME
    _get_runtime_factory(name, extensions)  # Raises `UsageError` if `name` is unknown.
    if name in extensions.runtimes or name == BUILTIN_RUNTIME_NAME:
        return name
    posture = config.settings.posture if "posture" in config.sources else "auto"
    return await _import_program_class(name)(get_configured_command(config), config, posture).describe_installation()


def _get_runtime_factory(name: str, extensions: Extensions) -> _RuntimeFactory:
    factories: dict[str, _RuntimeFactory] = {
        BUILTIN_RUNTIME_NAME: BuiltinRuntime,
        **{program_name: partial(_create_program_runtime, program_name) for program_name in _PROGRAM_CLASS_NAMES},
        **extensions.runtimes,
    }
    if name not in factories:
        raise UsageError(f"There is no runtime {name!r}.", fix=f"Use one of: {', '.join(factories)}.")
    return factories[name]


def _create_program_runtime(name: str, command: str | None, session: Session) -> Runtime:
    return _import_program_class(name)(command, session.config, session.policy.posture)


def _import_program_class(name: str) -> type[ProgramRuntime]:
    program_class: type[ProgramRuntime] = getattr(import_module(f"{__name__}.{name}"), _PROGRAM_CLASS_NAMES[name])
    return program_class
