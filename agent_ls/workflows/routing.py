"""The `route` tool, with which the model chooses one of a node's routes."""

from collections.abc import Mapping

from agent_ls.messages import Json
from agent_ls.tools.base import Tool, ToolCallOutput, ToolContext, ToolError, is_always_read_only
from agent_ls.workflows.definition import Route


class RouteSelector:
    """Provides the `route` tool for `routes`, and stores the arguments of its first valid call."""

    def __init__(self, routes: Mapping[str, Route]) -> None:
        self._routes = routes
        self.route_name: str | None = None
        self.message = ""

    def create_tool(self) -> Tool:
        route_list = "\n".join(f"- {name}: {route.when or f'go to {route.to}'}" for name, route in self._routes.items())
        properties = {
            "route": {"type": "string", "enum": list(self._routes)},
            "message": {"type": "string", "description": "All that the next step, or the user, will see of this one"},
        }
        schema = {"type": "object", "properties": properties, "required": list(properties)}
        description = f"End this step by choosing what happens next.\n{route_list}"
        return Tool("route", description, dict, self._select_route, is_always_read_only, schema)

    async def _select_route(self, arguments: Json, context: ToolContext) -> ToolCallOutput:
        route_name = arguments.get("route")
        message = arguments.get("message")
        if self.route_name:
            raise ToolError(f"You have already chosen {self.route_name}.")
        if not isinstance(route_name, str) or route_name not in self._routes:
            raise ToolError(f"`route` must be one of: {', '.join(self._routes)}.")
        if not isinstance(message, str) or not message.strip():
            raise ToolError("`message` must be text that gives your reasons.")
        self.route_name = route_name
        self.message = message
        return ToolCallOutput(f"Chose {route_name}.", is_final_answer=True)
