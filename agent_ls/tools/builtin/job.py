"""The `job` tool."""

from agent_ls.tools.base import Tool, ToolArguments, ToolCallOutput, ToolContext


class Job(ToolArguments, frozen=True):
    id: int
    stop: bool = False


async def _run_job_tool(arguments: Job, context: ToolContext) -> ToolCallOutput:
    from agent_ls.tools.builtin.shell_commands import poll_job

    return await poll_job(arguments.id, context, stop=arguments.stop)


TOOL = Tool("job", "Get a background command's state and new output, or stop it.", Job, _run_job_tool, kind="execute")
