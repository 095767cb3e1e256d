"""The `workspace/didChange*` notifications."""

from lsprotocol import types

from agent_ls.lsp.documents.store import uris_to_paths
from agent_ls.lsp.project_registry import ProjectRegistry
from agent_ls.lsp.server import AgentServer


def register_handlers(server: AgentServer) -> None:
    server.feature(types.WORKSPACE_DID_CHANGE_CONFIGURATION)(server.bind_registry(_did_change_configuration))
    server.feature(types.WORKSPACE_DID_CHANGE_WATCHED_FILES)(server.bind_registry(_did_change_watched_files))
    server.feature(types.WORKSPACE_DID_CHANGE_WORKSPACE_FOLDERS)(server.bind_registry(_did_change_workspace_folders))


async def _did_change_configuration(registry: ProjectRegistry, params: types.DidChangeConfigurationParams) -> None:
    if isinstance(params.settings, dict) and "agent-ls" in params.settings:
        registry.connection.options.replace_if_invalid(params.settings["agent-ls"])


async def _did_change_watched_files(registry: ProjectRegistry, params: types.DidChangeWatchedFilesParams) -> None:
    for path in uris_to_paths(change.uri for change in params.changes):
        registry.handle_file_changed(path, None)


async def _did_change_workspace_folders(
    registry: ProjectRegistry, params: types.DidChangeWorkspaceFoldersParams
) -> None:
    added = uris_to_paths(folder.uri for folder in params.event.added)
    removed = uris_to_paths(folder.uri for folder in params.event.removed)
    registry.update_workspace_folders(added, removed)
