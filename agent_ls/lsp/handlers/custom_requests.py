"""The `agentLs/` requests, through which a plugin queries and controls the agent."""

from collections import Counter
from collections.abc import Awaitable, Callable

import msgspec

from agent_ls.errors import UsageError
from agent_ls.lsp.handlers.params import (
    ChoicesParams,
    ChooseParams,
    CompleteParams,
    ConnectParams,
    DiffParams,
    ProjectParams,
    ResumeParams,
    SessionParams,
    parse_params,
)
from agent_ls.lsp.project_registry import ProjectRegistry
from agent_ls.lsp.server import AgentServer
from agent_ls.messages import Json


def register_handlers(server: AgentServer) -> None:
    """Register the requests, each of which must also be in `capabilities.REQUESTS`."""

    def register_request[T: ProjectParams](
        method: str, params_type: type[T], handler: Callable[[ProjectRegistry, T], Awaitable[object]]
    ) -> None:
        @server.feature(method)
        @server.bind_registry
        async def handle_request(registry: ProjectRegistry, params: object) -> object:
            result = await handler(registry, parse_params(method, [params], params_type))
            # If a newer notification arrived first, the client would overwrite its state with this older result.
            registry.client.defer_notifications_until_response()
            return msgspec.to_builtins(result)

    register_request("agentLs/status", ProjectParams, _get_status)
    register_request("agentLs/history", ProjectParams, _get_history)
    register_request("agentLs/sessions", ProjectParams, _list_sessions)
    register_request("agentLs/resume", ResumeParams, _resume_session)
    register_request("agentLs/deleteSession", SessionParams, _delete_session)
    register_request("agentLs/choices", ChoicesParams, _list_choices)
    register_request("agentLs/choose", ChooseParams, _choose_settings)
    register_request("agentLs/connect", ConnectParams, _connect_provider)
    register_request("agentLs/complete", CompleteParams, _complete_input)
    register_request("agentLs/clearQueue", ProjectParams, _clear_queue)
    register_request("agentLs/hunks", ProjectParams, _list_hunks)
    register_request("agentLs/changes", DiffParams, _list_changes)
    register_request("agentLs/original", DiffParams, _get_original_text)


async def _get_status(registry: ProjectRegistry, params: ProjectParams) -> Json:
    project = registry.select_project(params.uri)
    await project.get_reloaded_agent()
    return await project.get_status_json()


async def _get_history(registry: ProjectRegistry, params: ProjectParams) -> Json:
    project = registry.select_project(params.uri)
    events = await project.get_history()
    return {"session": project.visible_session_id, "events": [event.to_json() for event in events]}


async def _list_sessions(registry: ProjectRegistry, params: ProjectParams) -> object:
    agent = await registry.select_project(params.uri).get_agent()
    return agent.sessions()


async def _resume_session(registry: ProjectRegistry, params: ResumeParams) -> Json:
    project = registry.select_project(params.uri)
    await project.resume_session(params.session)
    return await project.get_status_json()


async def _delete_session(registry: ProjectRegistry, params: SessionParams) -> None:
    agent = await registry.select_project(params.uri).get_agent()
    await agent.delete_session(params.session)


async def _list_choices(registry: ProjectRegistry, params: ChoicesParams) -> object:
    agent = await registry.select_project(params.uri).get_reloaded_agent()
    return await agent.list_choices(params.setting)


async def _choose_settings(registry: ProjectRegistry, params: ChooseParams) -> Json:
    project = registry.select_project(params.uri)
    agent = await project.get_reloaded_agent()
    await agent.choose(model=params.model, posture=params.posture, thinking=params.thinking)
    return await project.get_status_json()


async def _connect_provider(registry: ProjectRegistry, params: ConnectParams) -> Json:
    agent = await registry.select_project(params.uri).get_reloaded_agent()
    return {"message": await agent.connect_provider(params.provider, params.key, params.base_url, params.model)}


async def _complete_input(registry: ProjectRegistry, params: CompleteParams) -> Json:
    agent = await registry.select_project(params.uri).get_agent()
    completions = await agent.complete_input(params.text)
    return {"replace": params.text[completions.start :], "items": completions.items}


async def _clear_queue(registry: ProjectRegistry, params: ProjectParams) -> Json:
    agent = await registry.select_project(params.uri).get_agent()
    return {"prompts": agent.withdraw_joining_prompts()}


async def _list_hunks(registry: ProjectRegistry, _: ProjectParams) -> list[Json]:
    for project in registry.projects:
        await project.hunk_tracker.wait_until_current(include_user_edits=True)
    return registry.get_hunks_json()


async def _list_changes(registry: ProjectRegistry, params: DiffParams) -> list[Json]:
    project = registry.select_project(params.uri)
    async with project.acquire_review_agent() as agent:
        changes = await agent.list_changes(params.turn)
    await project.hunk_tracker.wait_until_current(include_user_edits=True)
    hunks = (hunk for file_hunks in project.hunk_tracker.by_path.values() for hunk in file_hunks)
    hunk_counts = Counter(hunk.path for hunk in hunks if params.turn in (None, hunk.turn))
    return [
        {
            "uri": registry.documents.get_uri(project.root / change.path),
            "path": change.path,
            "status": "added" if change.old is None else "deleted" if change.new is None else "modified",
            "added": change.added,
            "removed": change.removed,
            "open_hunks": hunk_counts[change.path],
        }
        for change in changes
    ]


async def _get_original_text(registry: ProjectRegistry, params: DiffParams) -> Json:
    path = registry.documents.get_path(params.uri)
    if path is None:
        raise UsageError(f"agentLs/original requires `uri` to be the URI of a file, but it is {params.uri!r}.")
    async with registry.select_project(params.uri).acquire_review_agent() as agent:
        display_path = agent.workspace.files.get_display_path(path)
        for change in await agent.list_changes(params.turn):
            if change.path == display_path:
                return {"text": change.old}
    turn_suffix = "" if params.turn is None else f" in turn {params.turn}"
    raise UsageError(f"The agent has not changed {display_path}{turn_suffix}.")
