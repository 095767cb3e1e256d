"""The registry of tools: which ones an agent has, what the model is sent about them, and how a call finds its tool.

To add a built-in tool:

1. Create `builtin/NAME.py` with a `ToolArguments` subclass, an async function that returns a `ToolCallOutput`, and
   `TOOL = Tool(...)`, which holds the name, description, arguments, read-only predicate and kind. The function must
   await `context.authorize`, as `authorize_read_path` and `change_files` do. `builtin/skill.py` is a short example.
2. Add the module to `_BUILTIN_MODULES` below. Its position there is the tool's position in every request.
3. Add its name to the list in `policy/rules.py` whose docstring describes it, so that permission rules can refer to it.
   The policy is a lower layer and cannot import the tools.
4. Name a file argument `path`. Add any other argument that titles a call to `engine/tool_events.py`.
5. Describe it in docs/tools.md, and update the model input that tests/golden pins.

SDK and plugin tools are passed to `ToolRegistry` instead, and the engine adds `task` and the tools of MCP servers.
"""

import copy
from collections.abc import Collection, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any, cast

import msgspec

from agent_ls.errors import UsageError, format_validation_error
from agent_ls.events import ToolKind
from agent_ls.messages import Json, ToolSpec
from agent_ls.providers.base import ModelCapabilities
from agent_ls.tools.base import Tool, ToolArguments, ToolError
from agent_ls.tools.builtin import (
    apply_patch,
    bash,
    edit,
    glob,
    grep,
    job,
    ls,
    question,
    read,
    skill,
    todo_write,
    webfetch,
    write,
)
from agent_ls.tools.schema import build_tool_spec

if TYPE_CHECKING:
    from agent_ls.tools.mcp import McpServerPool

_BUILTIN_MODULES = (read, ls, glob, grep, edit, apply_patch, write, bash, job, todo_write, question, webfetch, skill)
_BUILTIN_TOOLS: dict[str, Tool] = {module.TOOL.name: module.TOOL for module in _BUILTIN_MODULES}
FILE_EDITING_TOOL_NAMES = tuple(name for name, tool in _BUILTIN_TOOLS.items() if tool.kind == "edit")
"""The built-in tools whose purpose is to change files."""
_ALTERNATIVE_EDIT_TOOLS = {edit.TOOL.name, apply_patch.TOOL.name}
"""A model is offered only the one that its capabilities name. Selecting either one selects both."""
_RESERVED_NAMES = ("task", "mcp")
_IGNORED_ARGUMENTS = {"description", "explanation", "justification"}
"""Comments that models often add to a call although its schema has no such argument."""
_LAZY_MODULES = (
    "agent_ls.edits.replace",
    "agent_ls.edits.patch",
    "agent_ls.workspace.search.text_search",
    "agent_ls.policy.commands",
    "agent_ls.tools.builtin.shell_commands",
    "wcmatch.glob",
)


def get_tool_kind(name: str) -> ToolKind:
    """Return the category of the tool `name`. It needs no registry, because a replayed call's tool may be gone."""
    if name == "task":
        return "think"
    return _BUILTIN_TOOLS[name].kind if name in _BUILTIN_TOOLS else "other"


def preload_tool_modules() -> None:
    """Import the modules that tools import on first use. Call it while a model request is pending, to hide the cost."""
    for name in _LAZY_MODULES:
        import_module(name)


class ToolRegistry:
    """An immutable set of tools. A tool that is excluded is neither offered to the model nor executed.

    In a list of tool names, `task` stands for the engine's subagent tool, and `mcp` for all tools of MCP servers.
    """

    def __init__(self, custom_tools: Sequence[Tool] = ()) -> None:
        """Register the built-in tools and `custom_tools`. Raise `UsageError` if a name is taken."""
        self._tools = dict(_BUILTIN_TOOLS)
        for tool in custom_tools:
            if tool.name in _RESERVED_NAMES or self._tools.setdefault(tool.name, tool) is not tool:
                raise UsageError(f"A tool named {tool.name} exists already. Give yours another name.")
        self._selectable_names = (*self._tools, *_RESERVED_NAMES)
        self._mcp_tool_names: Collection[str] = ()
        self.allows_subagents = True
        """Whether the engine should add the `task` tool."""
        self.allows_mcp_tools = True
        """Whether the engine should add the tools of MCP servers."""
        self.mcp_server_pool: McpServerPool | None = None

    def select_tools(self, names: Collection[str] | None) -> ToolRegistry:
        """Return a registry restricted to `names`, or this one if that is None. Raise `UsageError` for an unknown name.

        Tools that were added after construction, such as `answer`, cannot be selected and are kept.
        """
        if names is None:
            return self
        if unknown_names := [name for name in names if name not in self._selectable_names]:
            choices = ", ".join(self._selectable_names)
            raise UsageError(f"There is no tool named {unknown_names[0]}. Choose from: {choices}.")
        selected_names = set(names)
        if selected_names & _ALTERNATIVE_EDIT_TOOLS:
            selected_names |= _ALTERNATIVE_EDIT_TOOLS
        return self.exclude_tools([name for name in self._selectable_names if name not in selected_names])

    def exclude_tools(self, names: Collection[str]) -> ToolRegistry:
        """Return a copy without the tools in `names`. Unknown names are ignored."""
        registry = copy.copy(self)
        excluded_names = set(names)
        if "task" in names:
            registry.allows_subagents = False
        if "mcp" in names:
            excluded_names.update(self._mcp_tool_names)
            registry.allows_mcp_tools = False
            registry.mcp_server_pool = None
        registry._tools = {name: tool for name, tool in self._tools.items() if name not in excluded_names}
        return registry

    def include_tools(self, tools: Sequence[Tool]) -> ToolRegistry:
        """Return a copy that also has `tools`, which replace any tools of the same names."""
        registry = copy.copy(self)
        registry._tools = self._tools | {tool.name: tool for tool in tools}
        return registry

    def create_subagent_registry(self, excluded_names: Collection[str]) -> ToolRegistry:
        """Return a copy for a subagent, without `excluded_names` and without the tools added for the parent's step.

        Only the parent may call those, for example a judge's `route`.
        """
        inherited_names = {*self._selectable_names, *self._mcp_tool_names}
        step_tool_names = [name for name in self._tools if name not in inherited_names]
        return self.exclude_tools([*excluded_names, *step_tool_names])

    def include_mcp_tools(self, server_pool: McpServerPool, offered_tools: Sequence[Tool]) -> ToolRegistry:
        """Return a copy that offers the MCP tools `offered_tools`, and resolves any others through `server_pool`."""
        registry = self.include_tools(offered_tools)
        registry.mcp_server_pool = server_pool
        registry._mcp_tool_names = [tool.name for tool in offered_tools]
        return registry

    def get_offered_names(self, capabilities: ModelCapabilities) -> list[str]:
        """Return the names of the tools that a model with `capabilities` is offered, in the order of the request."""
        if capabilities.tools is not None:
            return [spec.name for spec in capabilities.tools if spec.name in self._tools]
        return [name for name in self._tools if name == capabilities.edit_tool or name not in _ALTERNATIVE_EDIT_TOOLS]

    def build_offered_specs(self, capabilities: ModelCapabilities) -> tuple[ToolSpec, ...]:
        """Return the specifications of the offered tools. `capabilities` may supply shorter ones for a small model."""
        overrides = {spec.name: spec for spec in capabilities.tools or ()}
        names = self.get_offered_names(capabilities)
        return tuple(overrides.get(name) or build_tool_spec(self._tools[name]) for name in names)

    def resolve_call(self, name: str, arguments: Json) -> tuple[Tool, Any]:
        """Return the tool `name`, and `arguments` converted to its arguments type.

        Raise `ToolError` if either is invalid. The arguments of a tool that has its own schema are returned unchanged.
        """
        tool = self._tools.get(name) or (self.mcp_server_pool.find_tool(name) if self.mcp_server_pool else None)
        if tool is None:
            raise ToolError(f"There is no tool named {name!r}. Use one of: {', '.join(self._tools) or 'none'}.")
        if tool.schema is not None:
            return tool, arguments
        arguments_type = cast(type[ToolArguments], tool.arguments_type)
        ignored_names = _IGNORED_ARGUMENTS.difference(arguments_type.__struct_fields__)
        values = {key: value for key, value in arguments.items() if value is not None and key not in ignored_names}
        try:
            return tool, msgspec.convert(values, arguments_type, strict=False)
        except (msgspec.ValidationError, UnicodeError) as error:
            fields = msgspec.structs.fields(arguments_type)
            expected = ", ".join(field.name + ("" if field.required else "?") for field in fields)
            raise ToolError(f"Invalid arguments: {format_validation_error(error)}. {name} takes {expected}.") from None
