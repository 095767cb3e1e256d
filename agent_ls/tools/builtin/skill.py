"""The `skill` tool: loads the instructions of a skill."""

from agent_ls.tools.base import Tool, ToolArguments, ToolCallOutput, ToolContext, ToolError, is_always_read_only
from agent_ls.tools.output_limits import truncate_lines


class SkillArguments(ToolArguments, frozen=True):
    name: str


async def _load_skill(arguments: SkillArguments, context: ToolContext) -> ToolCallOutput:
    """Return the text of the skill `name`. If it is truncated, add the file and offset at which it continues."""
    await context.authorize(context.policy.evaluate_tool("skill"), arguments.name)
    skills = context.project_context.skills
    skill = skills.get_skill(arguments.name)
    if not skill.is_model_invocable:
        raise ToolError(f"Only the user may start this skill, with /{skill.name}.")
    content = skills.load_content(skill)
    all_lines = str(content).split("\n")
    lines = truncate_lines(all_lines, context)
    if len(lines) < len(all_lines):
        lines.append(f"[It continues: read {content.display_path} with offset={content.body_line + len(lines) - 1}.]")
    return ToolCallOutput("\n".join(lines))


TOOL = Tool(
    name="skill",
    description="Load a skill.",
    arguments_type=SkillArguments,
    run=_load_skill,
    is_read_only=is_always_read_only,
    kind="read",
)
