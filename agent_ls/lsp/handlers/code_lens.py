"""`textDocument/codeLens`, which shows the commands that keep or revert each hunk."""

from lsprotocol import types

from agent_ls.lsp.project_registry import ProjectRegistry
from agent_ls.lsp.server import AgentServer
from agent_ls.lsp.ui.review import build_code_lenses


def register_handlers(server: AgentServer) -> None:
    server.feature(types.TEXT_DOCUMENT_CODE_LENS)(server.bind_registry(_get_code_lenses))


async def _get_code_lenses(registry: ProjectRegistry, params: types.CodeLensParams) -> list[types.CodeLens]:
    document = registry.documents.by_uri.get(params.text_document.uri)
    return list(build_code_lenses(document, await registry.get_hunks_to_display(document))) if document else []
