"""`textDocument/hover`, which shows the hunks at the cursor."""

from lsprotocol import types

from agent_ls.lsp.project_registry import ProjectRegistry
from agent_ls.lsp.server import AgentServer
from agent_ls.lsp.ui.hunk_tracker import overlaps_lines
from agent_ls.lsp.ui.review import build_hover


def register_handlers(server: AgentServer) -> None:
    server.feature(types.TEXT_DOCUMENT_HOVER)(server.bind_registry(_get_hover))


async def _get_hover(registry: ProjectRegistry, params: types.HoverParams) -> types.Hover | None:
    document = registry.documents.by_uri.get(params.text_document.uri)
    hunks = await registry.get_hunks_to_display(document) if document else []
    line = params.position.line
    if line > 0:  # A whole-file hunk would otherwise be added to other servers' hovers on every line.
        hunks = [hunk for hunk in hunks if not hunk.whole_file]
    return build_hover([hunk for hunk in hunks if overlaps_lines(hunk, range(line, line + 1))])
