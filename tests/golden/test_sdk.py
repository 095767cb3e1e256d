"""Pins the SDK, and the plugin and runtime API, as docs/sdk.md, docs/plugins.md and docs/runtimes.md show them."""

import inspect
import json
import re
from annotationlib import Format

import agent_ls
from agent_ls import Agent, AgentError, Answer, Excerpt, UsageError
from tests.golden.helpers import assert_golden_json, build_tool_call, script_editing_turn

METHOD_NAMES = (
    *("run", "stream", "workflow", "compact", "undo", "redo", "restore", "checkpoints", "diff", "hunks", "keep"),
    *("revert", "resume", "new_session", "delete_session", "choose", "models", "verify_key", "judge", "doctor"),
    *("symbols", "cancel", "sessions", "providers", "workflows", "tool", "aclose"),
)
CONSTRUCTOR_PARAMETER_NAMES = ("root", "resume", "trust", "on_event", "approve", "ask", "settings")
USAGE_FIELDS = "input_tokens cached_tokens cache_write_tokens output_tokens cost"
PLUGIN_FILES = {
    "plugin.toml": """
description = "Example"
[agents.scribe]
description = "writes notes"
prompt = "Write notes."
skills = ["notes"]
read_only = true
[tools.count_files]
function = "code:count_files"
description = "Count files."
read_only = true
[runtimes]
echo = "code:Echo"
""",
    "prompts/greet.md": "Greet $ARGUMENTS.",
    "skills/notes/SKILL.md": "---\nname: notes\ndescription: How to write notes\n---\nBe brief.\n",
    "workflows/release.toml": 'description = "Release"\n[nodes.notes]\nagent = "general"\nprompt = "Notes: {task}"\n',
    "code.py": """
import json

from agent_ls import Root
from agent_ls.events import TurnEnded


def count_files(root: Root, pattern: str = "*") -> dict:
    return {"count": len(list(root.glob(pattern)))}


class Echo:
    def __init__(self, command, session):
        self.command = command

    async def run(self, session, turn, step):
        async with session.workspace.command(turn.id, writes=True):
            (session.config.root / "task.txt").write_text(step.prompt)
        values = {
            "command": self.command,
            "posture": session.policy.posture,
            "files": list(step.files),
            "tools": list(step.tools),
            "fresh": step.fresh,
            "read_only": step.role.read_only,
        }
        return TurnEnded("done", json.dumps(values))
""",
}


def describe_parameters(function):
    """Return the kind and default of each parameter of `function` but `self`, by name and in order."""
    parameters = inspect.signature(function, annotation_format=Format.STRING).parameters
    return {
        name: f"{parameter.replace(annotation=parameter.empty)} ({parameter.kind.name})"
        for name, parameter in parameters.items()
        if name != "self"
    }


def describe_method(method):
    return {"coroutine": inspect.iscoroutinefunction(method), "parameters": list(describe_parameters(method).values())}


def describe_fields(instance, field_names):
    """Return the JSON type of each attribute of `instance` in the space-separated `field_names`."""
    types = {"null": type(None), "boolean": bool, "number": int | float, "string": str, "array": list | tuple}
    values = {name: getattr(instance, name) for name in field_names.split()}
    return {
        name: next((label for label, json_type in types.items() if isinstance(value, json_type)), "object")
        for name, value in values.items()
    }


def test_exports_and_signatures():
    assert all(hasattr(agent_ls, name) for name in agent_ls.__all__)
    assert issubclass(UsageError, AgentError)
    constructor = describe_parameters(Agent.__init__)
    assert_golden_json(
        "sdk_signatures",
        {
            "__all__": sorted(agent_ls.__all__),
            "Agent": [constructor[name] for name in CONSTRUCTOR_PARAMETER_NAMES],
            "Answer": list(describe_parameters(Answer).values()),
            "Excerpt": list(describe_parameters(Excerpt).values()),
            "methods": {name: describe_method(getattr(Agent, name)) for name in METHOD_NAMES},
        },
    )


async def test_result_fields(agent_for, model_server, project):
    (project / "module.py").write_text("def main():\n    pass\n")
    script_editing_turn(model_server, project)
    agent = await agent_for(checks=["true"])
    result = await agent.run("Change it")
    fields = {
        "run": describe_fields(result, "text reason changed usage error verification"),
        "run.usage": describe_fields(result.usage, USAGE_FIELDS),
        "usage": describe_fields(agent.usage, USAGE_FIELDS),
        "checkpoints": describe_fields((await agent.checkpoints())[0], "turn prompt started state files not_covered"),
        "diff": await agent.diff(1),
        "hunks": describe_fields((await agent.hunks())[0], "id turn path start end old new whole_file"),
        "undo": describe_fields(await agent.undo(), "changed unsaved not_covered"),
        "models": describe_fields((await agent.models("custom"))[0], "name context_window"),
        "judge": describe_fields(await agent.judge("ls"), "verdict reason kind"),
        "doctor": describe_fields((await agent.doctor())[0], "name status detail"),
        "symbols": describe_fields((await agent.symbols("module.py"))[0], "name kind start end depth"),
        "sessions": describe_fields(agent.sessions()[0], "id title created updated"),
        "providers": describe_fields(agent.providers()[0], "name key_source"),
        "provider_names": sorted(provider.name for provider in agent.providers()),
        "workflow_names": sorted(agent.workflows()),
    }
    assert_golden_json("sdk_results", fields)


async def test_plugin_and_runtime_api(agent_for, model_server, tmp_path):
    for name, text in PLUGIN_FILES.items():
        path = tmp_path / "plugin" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    agent = await agent_for(plugins=[str(tmp_path / "plugin")])
    model_server.set_replies(build_tool_call("count_files", pattern="*.py"))
    await agent.run("/greet everyone")
    request = model_server.requests[-1]
    result = await agent.workflow("release", "2.0", runtime="echo", runtime_command="example")
    assert result.reason == "done", result.error
    assert_golden_json(
        "plugin_api",
        {
            "tools": [tool for tool in request["tools"] if re.search("task|count_files", tool["function"]["name"])],
            "messages": [message["content"] for message in request["messages"][1:]],
            "workflow_description": agent.workflows()["release"],
            "runtime_values": json.loads(result.text),
            "runtime_changed": result.changed,
        },
    )
