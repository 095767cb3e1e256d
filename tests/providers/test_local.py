"""Tests of the embedded model's worker, download and tool call parsing. test_real_model.py runs a real model."""

import asyncio
import hashlib
import json
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_ls.messages import AssistantMessage, ToolCall, ToolResult, UserMessage
from agent_ls.providers.base import ProviderError
from agent_ls.providers.local.profiles import select_profile
from agent_ls.providers.local.template import ReplyParser, render_messages
from tests.conftest import AGENT_LS
from tests.providers.server import RecordingListener, ScriptedResponse, create_json_response, create_prompt
from tests.support.waiting import wait_until, wait_until_async

CALL = '{"name": "read", "arguments": {"path": "</tool_call>"}}'


def parse_reply(*deltas):
    """Return the text that a `ReplyParser` emits for `deltas`, and the name and arguments of each call."""
    emitted_parts = []
    parser = ReplyParser(emitted_parts.append)
    for delta in deltas:
        parser.feed(delta)
    calls = parser.close(is_truncated=False)
    return "".join(emitted_parts), [(call.name, call.parse_arguments()) for call in calls]


@given(st.sampled_from([f"[{CALL}, {CALL}]</tool_call>", f"\n{CALL}\n</tool_call>\n<tool_call>{CALL}"]), st.data())
def test_calls_are_parsed_and_their_markup_is_not_emitted(calls, data):
    text = f"1 < 2 <tool <tool_call>{calls}"
    split_indexes = sorted(data.draw(st.lists(st.integers(0, len(text)))))
    deltas = [text[start:end] for start, end in zip([0, *split_indexes], [*split_indexes, None], strict=True)]
    assert parse_reply(*deltas) == ("1 < 2 <tool ", [("read", {"path": "</tool_call>"})] * 2)


@pytest.mark.parametrize("text", ["<tool_call>", f"<tool_call>[{CALL[:-3]}"])
def test_malformed_call_is_marked_unreadable(text):
    assert parse_reply(text) == ("", [("unreadable", None)])


def test_incomplete_opening_tag_is_emitted_as_text():
    assert parse_reply("a <tool") == ("a <tool", [])


def test_history_is_rendered_as_alternating_text_messages():
    calls = (ToolCall("1", "edit", '{"path": "a"}'), ToolCall("2", "edit", "{broken"))
    results = [ToolResult("1", "edit", "Edited."), ToolResult("2", "edit", "Invalid.", "error")]
    messages = render_messages(
        create_prompt(UserMessage("Go"), AssistantMessage("", calls), *results, UserMessage("[A note]")),
        select_profile("SmolLM2"),
    )
    assert [message["role"] for message in messages] == ["system", "user", "assistant", "user"]
    assert "Read a file." in messages[0]["content"]
    assert parse_reply(messages[2]["content"]) == ("", [("edit", {"path": "a"}), ("edit", {})])
    assert messages[3]["content"].count("The work is done") == 1


@pytest.mark.parametrize(("max_positions", "window", "is_small"), [(4096, 4096, True), (131_072, 32_768, False)])
async def test_context_window_of_a_model_directory_selects_its_profile(
    project, model_for, max_positions, window, is_small
):
    pytest.importorskip("mistralrs")
    (project / "weights").mkdir()
    (project / "weights" / "config.json").write_text(json.dumps({"max_position_embeddings": max_positions}))
    model = model_for("local/weights")
    assert (await model.get_context_window(1), model.capabilities.tools is not None) == (window, is_small)


FILES = {"config.json": b"{}", "tokenizer.json": b"{ }", "model.safetensors": b"w" * 5000, "onnx/model.onnx": b"o"}
_COMMIT = "c" * 40


@pytest.fixture
def hub(server, tmp_path, monkeypatch):
    """`server` as a Hugging Face hub whose repository `our/model` contains `FILES`."""
    pytest.importorskip("mistralrs")
    monkeypatch.setenv("HF_ENDPOINT", server.origin)
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
    for name in ("HF_HUB_CACHE", "HF_HUB_OFFLINE", "HF_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    digests = {name: hashlib.sha1(data).hexdigest() for name, data in FILES.items()}
    tree = [{"type": "file", "path": name, "size": len(FILES[name]), "oid": oid} for name, oid in digests.items()]
    model_info = create_json_response(
        {"id": "our/model", "sha": _COMMIT, "siblings": [{"rfilename": name} for name in FILES]}
    )
    server.responses_by_path["/api/models/our/model/revision/main"] = server.responses_by_path[
        "/api/models/our/model"
    ] = model_info
    for revision in ("main", _COMMIT):
        server.responses_by_path[f"/api/models/our/model/tree/{revision}"] = create_json_response(tree)
        for name, data in FILES.items():
            headers = {"x-repo-commit": _COMMIT, "etag": digests[name], "x-linked-size": str(len(data))}
            server.responses_by_path[f"/our/model/resolve/{revision}/{name}"] = ScriptedResponse(data, headers=headers)
    return server


def get_downloaded_files(hub):
    return {
        request.path.rpartition("/")[2]
        for request in hub.received
        if request.method == "GET" and "/resolve/" in request.path
    }


async def test_required_files_are_downloaded_once_with_progress(hub, model_for, project, monkeypatch, capfd):
    monkeypatch.chdir(project)
    for module in ("json", "huggingface_hub", "mistralrs"):
        (project / f"{module}.py").write_text("raise SystemExit('A module of the project ran')")
    model = model_for("local/our/model")
    listener = RecordingListener()
    with pytest.raises(ProviderError, match="Cannot run our/model"):
        await model.request_reply(create_prompt(), listener)
    assert get_downloaded_files(hub) == {"config.json", "tokenizer.json", "model.safetensors"}
    assert listener.progress_events[-2:] == [("Downloading our/model", 5005, 5005), ("Loading our/model", 0, None)]

    hub.received.clear()
    with pytest.raises(ProviderError, match="Cannot run our/model"):
        await model.request_reply(create_prompt(), listener)
    assert not hub.received
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("variable", ["HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"])
async def test_download_succeeds_with_a_very_large_hub_timeout(hub, model_for, monkeypatch, variable):
    monkeypatch.setenv(variable, str(10**15))
    with pytest.raises(ProviderError, match="Cannot run our/model"):
        await model_for("local/our/model").request_reply(create_prompt(), RecordingListener())
    assert get_downloaded_files(hub) == {"config.json", "tokenizer.json", "model.safetensors"}


async def test_unknown_repository_raises_an_actionable_error(hub, model_for):
    with pytest.raises(ProviderError, match=r"^Hugging Face has no accessible model our/other\. Check the name"):
        await model_for("local/our/other").request_reply(create_prompt(), RecordingListener())


@pytest.fixture
def list_partial_files(hub, tmp_path):
    """A function that lists partially downloaded files. The fixture makes the download of the weights hang."""
    for revision in ("main", _COMMIT):
        weights = hub.responses_by_path[f"/our/model/resolve/{revision}/model.safetensors"]
        weights.body = b"w"
        weights.end = "hang"
    return lambda: list((tmp_path / "hf").rglob("*.incomplete"))


async def test_cancelled_download_leaves_no_process_or_partial_file(hub, list_partial_files, model_for):
    task = asyncio.create_task(model_for("local/our/model").request_reply(create_prompt(), RecordingListener()))
    await wait_until_async(lambda: "model.safetensors" in get_downloaded_files(hub) or task.done())
    assert list_partial_files()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert not list_partial_files()
    assert await asyncio.to_thread(hub.client_disconnected.wait, 60)


def test_worker_exits_when_its_parent_is_killed(hub, list_partial_files, project):
    with subprocess.Popen([AGENT_LS, "run", "--model", "local/our/model", "Hello"], cwd=project) as parent:
        wait_until(lambda: "model.safetensors" in get_downloaded_files(hub) or parent.poll() is not None)
        assert list_partial_files()
        parent.kill()
    assert hub.client_disconnected.wait(60)
