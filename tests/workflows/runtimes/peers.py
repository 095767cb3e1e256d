"""Builds scripted model replies in the API format, and with the tool names, of each external agent."""

import itertools
import json

from tests.support.model_server import ScriptedReply, call_tool, reply_text

_response_numbers = itertools.count()


class Peer:
    """Runs tasks on one external agent. Subclasses define `name`, `model` and the methods that build replies."""

    def __init__(self, cli, server):
        self._cli = cli
        self._server = server

    def run_task(self, replies, *flags, prompt="Go", pass_model=True):
        """Run `prompt` on this runtime, and return the completed process. The model sends `replies`, then "Done."."""
        remaining_replies = iter(replies)
        self._server.respond = lambda request: next(remaining_replies, self.reply_text("Done."))
        model_flags = ["--model", self.model] if pass_model else []
        return self._cli("run", "--runtime", self.name, *model_flags, *flags, prompt)


class OpenCodePeer(Peer):
    name = "opencode"
    model = "custom/m"
    reply_text = staticmethod(reply_text)

    def call_shell(self, command):
        return call_tool("bash", command=command)

    def call_read(self, path):
        return call_tool("read", filePath=path)

    def call_edit(self, path, old, new):
        return call_tool("edit", filePath=path, oldString=old, newString=new)

    def call_mcp_tool(self, tool, **arguments):
        return call_tool(f"agent_ls_{tool}", **arguments)

    @property
    def tool_results(self):
        return self._server.tool_results


class CodexPeer(Peer):
    name = "codex"
    model = "custom/gpt-5.5"  # Codex offers direct tool calls, without `exec` scripts, only to certain known models.

    def reply_text(self, text):
        return _build_response(type="message", role="assistant", content=[{"type": "output_text", "text": text}])

    def call_shell(self, command, **extra_arguments):
        return _build_response(
            type="function_call", name="exec_command", arguments=json.dumps({"cmd": command, **extra_arguments})
        )

    def call_read(self, path):
        return self.call_shell(f"cat {path}")

    def call_edit(self, path, old, new):
        patch = f"*** Begin Patch\n*** Update File: {path}\n@@\n-{old}\n+{new}\n*** End Patch"
        return _build_response(type="custom_tool_call", name="apply_patch", input=patch)

    def call_script(self, code):
        return _build_response(type="custom_tool_call", name="exec", input=code)

    def call_mcp_tool(self, tool, **arguments):
        return _build_response(
            type="function_call", namespace="mcp__agent_ls", name=tool, arguments=json.dumps(arguments)
        )

    @property
    def tool_results(self):
        return [str(item["output"]) for item in self._server.requests[-1]["input"] if "output" in item]


def _build_response(**item):
    """Return a Responses API event stream whose only output is `item`."""
    number = next(_response_numbers)
    item["id"] = f"item_{number}"
    if item["type"] != "message":
        item["call_id"] = f"call_{number}"
    usage = {"input_tokens": 1000, "output_tokens": 10, "total_tokens": 1010}
    events = [
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"id": f"response_{number}", "usage": usage}},
    ]
    return ScriptedReply(
        body="".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events).encode()
    )


PEER_CLASSES = {"codex": CodexPeer, "opencode": OpenCodePeer}
