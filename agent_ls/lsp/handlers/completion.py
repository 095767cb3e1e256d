"""`textDocument/completion`, which completes slash commands and mentions in the chat document's draft."""

from lsprotocol import types

from agent_ls.lsp.project_registry import ProjectRegistry
from agent_ls.lsp.server import AgentServer


def register_handlers(server: AgentServer) -> None:
    server.feature(types.TEXT_DOCUMENT_COMPLETION)(server.bind_registry(_get_completions))


async def _get_completions(registry: ProjectRegistry, params: types.CompletionParams) -> types.CompletionList | None:
    document = registry.documents.by_uri.get(params.text_document.uri)
    project = registry.find_project(document.path) if document else None
    if not (document and project and project.chat.document is document):
        return None
    text_before_cursor = document.lines.get_text_before(params.position)
    draft = project.chat.extract_draft(text_before_cursor).lstrip()
    if not draft:
        return None
    agent = await project.get_agent()
    completions = await agent.complete_input(draft)
    replaced_text = draft[completions.start :]
    [start] = document.lines.get_positions([len(text_before_cursor) - len(replaced_text)])
    items = [
        types.CompletionItem(
            label=option.value.strip(),
            detail=option.detail or None,
            filter_text=replaced_text or None,  # This prevents the editor from filtering out fuzzy matches.
            sort_text=f"{rank:05}",
            text_edit=types.TextEdit(types.Range(start, params.position), option.value),
        )
        for rank, option in enumerate(completions.items)
    ]
    return types.CompletionList(is_incomplete=True, items=items)
