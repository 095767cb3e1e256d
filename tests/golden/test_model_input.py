"""Pins the first model request verbatim: the system prompt, the messages and the tool definitions."""

import json
import re
import sys

import pytest

from tests.golden.helpers import assert_golden_json, assert_golden_text, script_editing_turn


async def dismiss_question(question):
    return None


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("ask", {"posture": "ask", "ask": dismiss_question}),
        ("plan", {"posture": "plan"}),
        ("apply_patch", {"posture": "ask", "model": "custom/gpt-5.2"}),
        ("bash_only", {"posture": "ask", "tools": ["bash"]}),
    ],
)
async def test_first_request(agent_for, model_server, project, name, options):
    agent = await agent_for(**options)
    await agent.run("Hello")
    request = model_server.requests[0]
    text = "".join(f"[{message['role']}]\n{message['content']}\n" for message in request["messages"])
    text = text.replace(str(project), "<root>")
    text = re.sub(rf"(?<=Platform: ){sys.platform}|(?<=<root> \(){sys.platform}", "<platform>", text)
    text = re.sub(r"\d{4}-\d\d-\d\d", "<date>", text)
    # The order of the tools and of their schemas' keys is model input too.
    tools = "".join(f"{json.dumps(tool)}\n" for tool in request["tools"])
    assert_golden_text(f"model_input_{name}.txt", f"{text}[tools]\n{tools}")


async def test_tool_results(agent_for, model_server, project):
    script_editing_turn(model_server, project)
    agent = await agent_for()
    await agent.run("Change it")
    results = [message["content"] for message in model_server.requests[-1]["messages"] if message["role"] == "tool"]
    assert_golden_json("model_input_tool_results", results)
