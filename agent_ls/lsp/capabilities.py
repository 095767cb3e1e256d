"""The server's capabilities, which depend on the `agentLs` extensions that the client enables.

They are sent before the handlers are imported, so a new command or `agentLs/` request must also be listed here.
"""

from lsprotocol import types

PROTOCOL_VERSION = 1
"""Incremented only for a change that breaks clients. A client detects additions from the `requests` capability."""
COMMANDS = [
    f"agent-ls.{name}"
    for group in (
        ("ask", "chat", "send", "cancel", "approve", "deny", "answer"),
        ("undo", "redo", "restore", "keep", "revert", "diff", "trust"),
    )
    for name in group
]
REQUESTS = [
    f"agentLs/{name}"
    for group in (
        ("status", "history", "sessions", "resume", "deleteSession"),
        ("choices", "choose", "connect", "complete", "clearQueue"),
        ("hunks", "changes", "original"),
    )
    for name in group
]


def get_enabled_extensions(params: types.InitializeParams) -> set[str]:
    """Return the names that are true in the client's `experimental.agentLs` capability."""
    experimental = params.capabilities.experimental
    extensions = experimental.get("agentLs") if isinstance(experimental, dict) else None
    return {name for name, value in extensions.items() if value is True} if isinstance(extensions, dict) else set()


def select_position_encoding(params: types.InitializeParams) -> str:
    """Return the first of the client's position encodings that LSP defines, or "utf-16" if there is none."""
    general = params.capabilities.general
    client_encodings = general.position_encodings if general else None
    # A client's encoding may be an enum member, and the result must be a plain string.
    known_encodings = {kind.value: kind.value for kind in types.PositionEncodingKind}
    return next((known_encodings[name] for name in client_encodings or () if name in known_encodings), "utf-16")


def build_server_capabilities(params: types.InitializeParams) -> types.ServerCapabilities:
    """Return the capabilities, without the standard features that the client's extensions replace."""
    extensions = get_enabled_extensions(params)
    workspace_folders = types.WorkspaceFoldersServerCapabilities(supported=True, change_notifications=True)
    return types.ServerCapabilities(
        position_encoding=select_position_encoding(params),
        text_document_sync=types.TextDocumentSyncOptions(
            open_close=True, change=types.TextDocumentSyncKind.Incremental, save=True
        ),
        code_action_provider=True,
        hover_provider=None if "review" in extensions else True,
        code_lens_provider=None if "review" in extensions else types.CodeLensOptions(),
        completion_provider=None if "events" in extensions else types.CompletionOptions(trigger_characters=["/", "@"]),
        execute_command_provider=types.ExecuteCommandOptions(commands=COMMANDS),
        workspace=types.WorkspaceOptions(workspace_folders=workspace_folders),
        experimental={"agentLs": {"version": PROTOCOL_VERSION, "requests": REQUESTS}},
    )
