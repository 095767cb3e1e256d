"""A coding agent that is a language server. `Agent` is the SDK."""

from agent_ls.version import VERSION

# Not typing.TYPE_CHECKING: `agent-ls --version` should not pay for importing typing.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from agent_ls.app.agent import Agent
    from agent_ls.app.function_parameters import Root
    from agent_ls.errors import AgentError, UsageError
    from agent_ls.events import Answer, Approval, Question
    from agent_ls.frontend import Excerpt

__version__ = VERSION
__all__ = ["Agent", "AgentError", "Answer", "Approval", "Excerpt", "Question", "Root", "UsageError"]
_EXPORT_MODULES = {
    "Agent": "app.agent",
    "AgentError": "errors",
    "UsageError": "errors",
    "Answer": "events",
    "Approval": "events",
    "Question": "events",
    "Excerpt": "frontend",
    "Root": "app.function_parameters",
}


def __getattr__(name: str) -> object:
    """Import the export `name` on first use, so that each frontend loads only the modules that it needs."""
    if name not in _EXPORT_MODULES:
        raise AttributeError(f"module 'agent_ls' has no attribute {name!r}")
    from importlib import import_module

    from agent_ls.platform_support import require_supported_platform

    if _EXPORT_MODULES[name].startswith("app."):
        require_supported_platform()
    return getattr(import_module(f"agent_ls.{_EXPORT_MODULES[name]}"), name)
