"""Helpers for tests that run turns through the SDK."""

from tests.support.model_server import call_tool, reply_text


def call_edit(path, old, new):
    return call_tool("edit", path=path, old_string=old, new_string=new)


def call_patch(*lines):
    return call_tool("apply_patch", patch="\n".join(["*** Begin Patch", *lines, "*** End Patch"]))


def call_bash(command):
    return call_tool("bash", command=command)


async def run_scripted_turn(agent, model_server, *replies, prompt="go"):
    """Run one turn with `replies`, assert that it ends as `done`, and return its `tool_finished` events."""
    model_server.set_replies(*replies)
    events = [event async for event in agent.stream(prompt)]
    assert events[-1].reason == "done", events[-1]
    return [event for event in events if event.type == "tool_finished"]


def assert_calls_answered(request):
    """Assert that the results in `request` directly follow their calls, in order, as providers require."""
    pending_call_ids = []
    for message in request["messages"]:
        if message["role"] == "tool":
            assert message["tool_call_id"] == pending_call_ids.pop(0)
        else:
            assert not pending_call_ids
            pending_call_ids = [call["id"] for call in message.get("tool_calls") or ()]
    assert not pending_call_ids


def script_agents(model_server, **scripts):
    """Script several conversations. `scripts` maps the first word of a conversation's prompt to its replies."""
    remaining_replies = {first_word: iter(replies) for first_word, replies in scripts.items()}

    def respond(request):
        first_word = request["messages"][1]["content"].split()[0]
        return next(remaining_replies.get(first_word, iter(())), reply_text("Done."))

    model_server.respond = respond


def get_tool_names(request):
    return {tool["function"]["name"] for tool in request.get("tools", ())}


def get_user_texts(request):
    return [message["content"] for message in request["messages"] if message["role"] == "user"]
