"""The `webfetch` tool: downloads a URL. Its implementation, `tools.web`, is imported on first use."""

from agent_ls.tools.base import Tool, ToolArguments, ToolCallOutput, ToolContext, is_always_read_only


class WebfetchArguments(ToolArguments, frozen=True):
    url: str


async def _run_webfetch(arguments: WebfetchArguments, context: ToolContext) -> ToolCallOutput:
    from agent_ls.tools.web.page import fetch_page

    return await fetch_page(arguments.url, context)


TOOL = Tool(
    name="webfetch",
    description="Get a URL as Markdown.",
    arguments_type=WebfetchArguments,
    run=_run_webfetch,
    is_read_only=is_always_read_only,
    kind="fetch",
)
