"""Pins the Language Server Protocol extensions of docs/protocol.md, and the start of an ACP session."""

import pytest

from tests.golden.helpers import assert_golden_json, build_tool_call, get_shape
from tests.golden.rpc_client import start_server

EXTENSION_NAMES = ("events", "review", "questions", "diagnostics", "approvals", "save")
URI = "file:///example.py"
RANGE = {"start": {"line": 0, "character": 0}, "end": {"line": 1, "character": 0}}
REVIEW_ARGUMENT = {"hunks": ["id"], "range": RANGE, "turn": 1, "all": True, "uri": URI}
COMMAND_ARGUMENTS = {
    "ask": {
        "prompt": "Text",
        "action": "fix",
        "range": RANGE,
        "diagnostics": [{"range": RANGE, "message": "Text", "severity": 1, "source": "linter"}],
        "context": [
            {"uri": URI, "range": RANGE},
            {"label": "log", "text": "Text"},
            {"media_type": "image/png", "base64": "AA=="},
        ],
        "read_only": True,
        "comment": True,
        "session": "id",
        "uri": URI,
    },
    "chat": {"uri": URI},
    "send": {"uri": URI},
    "approve": {"choice": "session", "rules": ["edit"], "id": "id"},
    "deny": {"reason": "Text", "id": "id"},
    "answer": {"answer": "Text", "id": "id"},
    "undo": {"force": True, "uri": URI},
    "redo": {"force": True, "uri": URI},
    "restore": {"turn": 1, "scope": "files", "force": True, "uri": URI},
    "diff": {"turn": 1, "uri": URI},
    "keep": REVIEW_ARGUMENT,
    "revert": REVIEW_ARGUMENT,
    "trust": {"uri": URI},
}


@pytest.fixture
def lsp_client(cli, project):
    """A client of an uninitialized language server. `cli` sets the variables that select the scripted model."""
    with start_server("--stdio", project) as client:
        yield client


def initialize_server(client, project, extension_names):
    capabilities = {
        "workspace": {"applyEdit": True, "workspaceEdit": {"documentChanges": True}},
        "experimental": {"agentLs": dict.fromkeys(extension_names, True)},
    }
    result = client.get_result(
        "initialize", {"processId": None, "rootUri": project.as_uri(), "capabilities": capabilities}
    )
    client.send_notification("initialized", {})
    return result


def open_document(client, path):
    """Open `path` in a simulated editor, which applies the server's edits and saves on request."""
    document = {"uri": path.as_uri(), "languageId": "python", "version": 1, "text": path.read_text()}

    def apply_edit(params):
        [change] = params["edit"]["documentChanges"]
        for edit in reversed(change["edits"]):
            lines = document["text"].splitlines(keepends=True)
            start, end = (
                len("".join(lines[: position["line"]])) + position["character"]
                for position in (edit["range"]["start"], edit["range"]["end"])
            )
            document["text"] = document["text"][:start] + edit["newText"] + document["text"][end:]
        document["version"] += 1
        identifier = {"uri": document["uri"], "version": document["version"]}
        client.send_notification(
            "textDocument/didChange", {"textDocument": identifier, "contentChanges": [{"text": document["text"]}]}
        )
        return {"applied": True}

    client.handlers["workspace/applyEdit"] = apply_edit
    client.handlers["agentLs/save"] = lambda params: path.write_text(document["text"])
    client.send_notification("textDocument/didOpen", {"textDocument": document})


def test_capabilities_and_command_argument_names(lsp_client, project):
    result = initialize_server(lsp_client, project, ())
    assert result["serverInfo"]["name"] == "agent-ls"
    assert_golden_json("lsp_capabilities", result["capabilities"])
    # Validation reports the first invalid field, so it reports the last one only if it accepts all the others.
    for name, argument in COMMAND_ARGUMENTS.items():
        start_index = len(lsp_client.received)
        params = {"command": f"agent-ls.{name}", "arguments": [argument | {"unknown_sentinel": 1}]}
        assert lsp_client.get_result("workspace/executeCommand", params) is None
        assert "unknown_sentinel" in lsp_client.wait_for_params("window/showMessage", start_index)["message"], name


def test_extension_messages(lsp_client, project, model_server):
    path = project / "app.py"
    path.write_text("value = 1\n")
    model_server.set_replies(
        build_tool_call("todo_write", todos=[{"content": "Change the value", "status": "completed"}]),
        build_tool_call("question", question="Which value?", options=["2"]),
        build_tool_call("read", path="app.py"),
        build_tool_call("edit", path="app.py", old_string="1", new_string="2"),
        build_tool_call("bash", command="touch marker && rm marker"),
    )
    # Only the request that follows the edit reports an error.
    diagnostics = iter([[], [{"range": RANGE, "message": "New error", "severity": 1}]])
    lsp_client.handlers = {
        "agentLs/question": lambda params: {"answer": "Use two"},
        "agentLs/approve": lambda params: {"choice": "session", "reason": "", "rules": params["rules"]},
        "agentLs/diagnostics": lambda params: [{"uri": params["uris"][0], "diagnostics": next(diagnostics, [])}],
    }
    capabilities = initialize_server(lsp_client, project, EXTENSION_NAMES)["capabilities"]
    assert_golden_json("lsp_capabilities_with_extensions", capabilities)
    open_document(lsp_client, path)
    lsp_client.get_result("workspace/executeCommand", {"command": "agent-ls.ask", "arguments": ["Change it"]})
    lsp_client.wait_for_params("agentLs/event", predicate=lambda event: event["type"] == "turn_ended")
    assert path.read_text() == "value = 2\n"
    model_input = str(model_server.requests[-1]["messages"])
    assert "Use two" in model_input
    assert "New error" in model_input

    # The number and order of notifications depend on timing, so one of each is compared.
    predicates = {
        "event": lambda event: event["type"] == "turn_ended",
        "status": lambda status: status["todos"] and not status["busy"],
        "hunks": lambda params: params["hunks"],
        **dict.fromkeys(("question", "approve", "diagnostics", "save"), bool),
    }
    server_messages = {
        name: get_shape(lsp_client.wait_for_params(f"agentLs/{name}", predicate=predicate))
        for name, predicate in predicates.items()
    }
    assert_golden_json("lsp_server_messages", server_messages)

    def get_result(name, **params):
        return lsp_client.get_result(f"agentLs/{name}", {"uri": path.as_uri(), **params})

    session_id = get_result("status")["session"]
    requests = {
        "status": {},
        "history": {},
        "sessions": {},
        "hunks": {},
        "changes": {"turn": 1},
        "original": {"turn": 1},
        "clearQueue": {},
        "complete": {"text": "@ap"},
        "choices": {"setting": "session"},
        "resume": {"session": session_id},
        "choose": {"model": "custom/m", "posture": "plan", "thinking": "low"},
        "connect": {"provider": "custom", "key": "example-key", "base_url": model_server.url, "model": "m"},
    }
    results = {name: get_shape(get_result(name, **params)) for name, params in requests.items()}
    for setting in ("model", "provider", "posture", "thinking"):
        results[f"choices {setting}"] = sorted(option["value"] for option in get_result("choices", setting=setting))
    results["complete /"] = sorted(option["value"] for option in get_result("complete", text="/")["items"])
    results["deleteSession"] = get_result("deleteSession", session=session_id)
    results["error_code"] = lsp_client.send_request("agentLs/status", {"unknown_field": 1})["error"]["code"]
    assert_golden_json("lsp_results", results)


def test_acp_initialize_and_new_session(cli, project):
    with start_server("acp", project) as client:
        params = {"protocolVersion": 1, "clientCapabilities": {"auth": {"terminal": True}}}
        result = client.get_result("initialize", params)
        session = client.get_result("session/new", {"cwd": str(project), "mcpServers": []})
    [method] = result["authMethods"]
    assert_golden_json(
        "acp",
        {
            "protocolVersion": result["protocolVersion"],
            "agentCapabilities": result["agentCapabilities"],
            "keys": sorted(result),
            "agentInfo": [result["agentInfo"]["name"], *sorted(result["agentInfo"])],
            "authMethod": {key: method[key] for key in ("type", "id", "args")},
            "session/new": replace_labels(session | {"sessionId": "<string>"}),
        },
    )


def replace_labels(value):
    """Return the ACP `value` with each `name` and `description`, which are text for humans, replaced by its type."""
    if isinstance(value, list):
        return [replace_labels(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        key: get_shape(item) if key in ("name", "description") else replace_labels(item) for key, item in value.items()
    }
