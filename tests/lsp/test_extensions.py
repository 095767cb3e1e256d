"""The `agentLs/` requests and notifications, as a plugin uses them."""

import threading
from unittest.mock import AsyncMock

import pytest
from pygls.exceptions import JsonRpcException

from tests.support.model_server import ScriptedReply, call_tool, reply_text
from tests.support.trees import write_files
from tests.support.turns import call_edit, call_patch
from tests.support.waiting import wait_until_async

PLUGIN_EXTENSIONS = ["events", "approvals", "questions", "review"]
ORIGINAL_TEXT = "".join(f"line {number}\n" for number in range(1, 10))


@pytest.fixture
async def plugin(start_editor, project):
    write_files(project, {"a.txt": ORIGINAL_TEXT})
    return await start_editor(extensions=PLUGIN_EXTENSIONS)


def get_event_types(events):
    return [event["type"] for event in events]


def block_reply(reply):
    """Return `reply` and an event. The model server does not send `reply` until the event is set."""
    reply_released = threading.Event()
    reply.before = reply_released.wait
    return reply, reply_released


async def test_status_is_sent_on_change_and_history_replays_the_turn(plugin, project, model_server):
    status = await plugin.call_extension("status")
    assert status["model"] == "custom/m"
    assert status["busy"] is False
    assert status["root"] == project.as_uri()
    model_server.set_replies(call_edit("a.txt", "line 2", "two"), reply_text("Renamed."))
    await plugin.run_turn("rename it")
    await wait_until_async(lambda: not plugin.statuses[-1]["busy"])
    assert plugin.statuses[0]["busy"] is True
    assert plugin.statuses[-1]["title"] == "rename it"
    assert {event["root"] for event in plugin.events} == {project.as_uri()}
    history = await plugin.call_extension("history")
    assert get_event_types(history["events"]) == ["turn_started", "tool_started", "tool_finished", "text", "turn_ended"]
    assert (await plugin.call_extension("choose", posture="plan"))["posture"] == "plan"
    assert [item["value"] for item in await plugin.call_extension("choices", setting="posture") if item["current"]] == [
        "plan"
    ]


async def test_history_is_empty_after_a_restart_until_a_session_is_resumed(plugin, start_editor):
    await plugin.run_turn("first")
    await plugin.shutdown_session()
    editor = await start_editor(extensions=PLUGIN_EXTENSIONS)
    assert await editor.call_extension("history") == {"session": "", "events": []}
    assert editor.events == []
    [session] = await editor.call_extension("sessions")
    assert (await editor.call_extension("resume"))["session"] == session["id"]
    assert get_event_types(editor.events) == ["history_changed"]
    await editor.run_turn("second")
    events = (await editor.call_extension("history"))["events"]
    assert [event["prompt"] for event in events if event["type"] == "turn_started"] == ["first", "second"]
    await editor.call_extension("deleteSession", session=session["id"])
    assert await editor.call_extension("sessions") == []


async def test_queued_message_joins_the_turn_unless_the_queue_is_cleared(plugin, model_server):
    reply, reply_released = block_reply(call_tool("read", path="a.txt"))
    model_server.set_replies(reply)
    token = await plugin.start_turn()
    await wait_until_async(lambda: model_server.bodies)
    await plugin.execute_command("ask", "never mind")
    await wait_until_async(lambda: "queue_changed" in get_event_types(plugin.events))
    assert await plugin.call_extension("clearQueue") == {"prompts": ["never mind"]}
    await plugin.execute_command("ask", "also this")
    await wait_until_async(lambda: plugin.statuses[-1]["queued"] == ["also this"])
    reply_released.set()
    await plugin.wait_for_turn_end(token)
    assert b"also this" in model_server.bodies[-1]
    assert b"never mind" not in model_server.bodies[-1]
    assert get_event_types(plugin.events).count("turn_ended") == 1


async def test_hunks_are_sent_during_the_turn_track_typing_and_can_be_kept(plugin, project, model_server):
    plugin.open_buffer("a.txt")
    final_reply, reply_released = block_reply(reply_text("Done."))
    model_server.set_replies(
        call_edit("a.txt", "line 2", "two") + call_tool("write", path="new.txt", content="new\n"), final_reply
    )
    token = await plugin.start_turn()
    await wait_until_async(lambda: len(plugin.hunks) == 2)
    plugin.replace_text("a.txt", "line 1", "mine\nline 1")
    await wait_until_async(lambda: plugin.hunks[0]["start"] == 2)
    modified_hunk, added_hunk = await plugin.call_extension("hunks")
    assert modified_hunk["uri"] == plugin.get_uri("a.txt")
    assert modified_hunk["old"] == "line 2\n"
    assert modified_hunk["new"] == "two\n"
    await plugin.execute_command("keep", {"hunks": [added_hunk["id"]]})
    await wait_until_async(lambda: plugin.hunks == [modified_hunk])
    reply_released.set()
    await plugin.wait_for_turn_end(token)

    summary = [
        (item["path"], item["status"], item["added"], item["open_hunks"])
        for item in await plugin.call_extension("changes")
    ]
    assert summary == [("a.txt", "modified", 1, 1), ("new.txt", "added", 1, 0)]
    originals = [
        await plugin.call_extension("original", uri=plugin.get_uri(name), turn=1) for name in ("a.txt", "new.txt")
    ]
    assert originals == [{"text": ORIGINAL_TEXT}, {"text": None}]
    assert plugin.diagnostics == {}
    assert plugin.initialize_result.capabilities.hover_provider is None


async def test_context_items_are_attached_to_the_prompt(plugin, model_server):
    line_range = {"start": {"line": 3, "character": 0}, "end": {"line": 4, "character": 0}}
    context = [
        {"uri": plugin.get_uri("a.txt"), "range": line_range},
        {"label": "terminal", "text": "Segmentation fault"},
    ]
    await plugin.run_turn({"prompt": "why?", "context": context})
    [request] = model_server.requests[0]["messages"][1:]
    assert "line 4" in request["content"]
    assert "line 5" not in request["content"]
    assert "Segmentation fault" in request["content"]


async def test_questions_and_selections_are_sent_to_the_plugin(plugin, model_server):
    plugin.on_question = AsyncMock(side_effect=[{"answer": "SQLite"}, {"answer": "plan"}])
    model_server.set_replies(call_tool("question", question="Which database?"))
    await plugin.run_turn()
    assert "SQLite" in model_server.last_tool_result
    await plugin.run_turn("/posture")
    assert (await plugin.call_extension("status"))["posture"] == "plan"


async def test_only_errors_introduced_by_an_edit_are_reported_to_the_model(start_editor, project, model_server):
    async def get_diagnostics(params):
        numbered_lines = enumerate((project / "a.txt").read_text().split("\n"))
        problems = [
            (line_index, f"{line} is wrong", 1) for line_index, line in numbered_lines if line in ("line 1", "two")
        ] + [(0, "style", 2)]
        items = [
            {
                "range": {end: {"line": line_index, "character": 0} for end in ("start", "end")},
                "message": text,
                "severity": severity,
            }
            for line_index, text, severity in problems
        ]
        return [{"uri": uri, "diagnostics": items} for uri in params["uris"]]

    write_files(project, {"a.txt": ORIGINAL_TEXT})
    editor = await start_editor(extensions=["diagnostics"])
    editor.on_diagnostics = get_diagnostics
    model_server.set_replies(call_edit("a.txt", "line 2", "two"))
    await editor.run_turn()
    assert "two is wrong" in model_server.last_tool_result
    assert "line 1 is wrong" not in model_server.last_tool_result
    assert "style" not in model_server.last_tool_result

    editor.on_diagnostics = AsyncMock(return_value="nonsense")
    model_server.set_replies(call_edit("a.txt", "line 3", "three"))
    await editor.run_turn()
    assert model_server.last_tool_result.startswith("Edited")


async def test_existing_errors_in_an_omitted_or_moved_file_are_not_reported(start_editor, project, model_server):
    async def get_diagnostics(params):
        """Omit `slow.txt` until it is edited, as if its language server were still starting."""
        line_range = {end: {"line": 0, "character": 0} for end in ("start", "end")}
        texts = {uri: (project / uri.rpartition("/")[2]).read_text() for uri in params["uris"]}
        return [
            {
                "uri": uri,
                "diagnostics": [{"range": line_range, "message": word} for word in text.split() if "bad" in word],
            }
            for uri, text in texts.items()
            if text != "bad_old\nslow\n"
        ]

    write_files(project, {"slow.txt": "bad_old\nslow\n", "from.txt": "bad_moved\nx\n"})
    editor = await start_editor(extensions=["diagnostics"])
    editor.on_diagnostics = get_diagnostics
    update_lines = "*** Update File: slow.txt", "@@", "-slow", "+fast"
    move_lines = "*** Update File: from.txt", "*** Move to: to.txt", "@@", "-x", "+bad_added"
    model_server.set_replies(call_patch(*update_lines, *move_lines, "*** Add File: new.txt", "+bad_new"))
    await editor.run_turn()
    reported_errors = model_server.tool_results[0].partition("New errors in the editor:\n")[2]
    assert sorted(reported_errors.split("\n")) == ["new.txt:1: bad_new", "to.txt:1: bad_added"]


async def test_completion_returns_the_text_to_replace(plugin):
    completion = await plugin.call_extension("complete", text="😀 see @a.t")
    assert completion["replace"] == "@a.t"
    assert [item["value"].strip() for item in completion["items"]] == ["@a.txt"]


async def test_invalid_requests_return_errors_without_a_traceback(plugin, model_server, capfd):
    model_server.set_replies(ScriptedReply("Thinking", hang=True))
    await plugin.start_turn()
    for name, params, expected_error in (
        ("choices", {"setting": "colour"}, "agentLs/choices takes"),
        ("choose", {"posture": "reckless"}, "one of: plan"),
        ("original", {"uri": plugin.get_uri("a.txt")}, "has not changed a.txt"),
        ("resume", {}, "A turn is running"),
        ("nonsense", {}, "Method Not Found"),
    ):
        with pytest.raises(JsonRpcException, match=expected_error):
            await plugin.call_extension(name, **params)
    with pytest.raises(JsonRpcException, match="no command"):
        await plugin.execute_command("nonsense")
    await plugin.shutdown_session()
    assert "Traceback" not in capfd.readouterr().err


async def test_undecodable_bytes_are_sent_as_valid_unicode(plugin, project, model_server):
    write_files(project, {"latin.txt": b"x = 1  # caf\xe9 \\udce9\n"})
    model_server.set_replies(call_edit("latin.txt", "x = 1", "x = 2"))
    await plugin.run_turn("😀")
    [hunk] = await plugin.call_extension("hunks")
    assert hunk["old"] == "x = 1  # caf\ufffd \\udce9\n"
    assert plugin.events[0]["prompt"] == "😀"
