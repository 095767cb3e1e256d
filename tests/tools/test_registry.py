"""The registry's conversion of arguments, and its agreement with the permission rules."""

import pytest

from agent_ls.policy.rules import Rule
from agent_ls.tools.base import Tool, ToolArguments, ToolError
from agent_ls.tools.builtin import skill
from agent_ls.tools.registry import _BUILTIN_TOOLS, ToolRegistry


class TicketArguments(ToolArguments, frozen=True):
    description: str


def test_comment_arguments_are_dropped_unless_declared():
    registry = ToolRegistry([Tool("ticket", "File a ticket.", TicketArguments, skill.TOOL.run)])
    comments = {"description": "a", "explanation": "b", "justification": "c"}
    assert registry.resolve_call("ticket", comments)[1] == TicketArguments("a")
    assert registry.resolve_call("skill", comments | {"name": "x"})[1] == skill.SkillArguments("x")
    with pytest.raises(ToolError, match="`reason`"):
        registry.resolve_call("skill", {"name": "x", "reason": "d"})


@pytest.mark.parametrize("name", _BUILTIN_TOOLS)
def test_every_builtin_tool_can_be_named_in_a_rule(name):
    assert Rule(name, "/project", is_allow_rule=False).tool == name
