"""Handles the ACP methods: each handler validates its params, looks up the session and delegates to it."""

import asyncio
import os
import signal
import sys
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

import msgspec
from acp.exceptions import RequestError

from agent_ls.acp import options, params
from agent_ls.acp.client import Client, ResultWithCallback
from agent_ls.acp.session import AUTH_REQUIRED, INTERNAL_ERROR, AcpSession
from agent_ls.app.agent import Agent
from agent_ls.app.facade.config import Config, create_default_config, find_workspace_root
from agent_ls.app.stdio import ProtocolStreams
from agent_ls.app.stored_sessions import find_session_workspace, list_stored_sessions
from agent_ls.errors import AgentError, NotConnected, UsageError
from agent_ls.messages import Json
from agent_ls.version import VERSION

_INVALID_REQUEST = -32600
_INVALID_PARAMS = -32602
_RESOURCE_NOT_FOUND = -32002
_SESSIONS_PER_PAGE = 100
_AUTH_METHOD_ID = "connect"
_CAPABILITIES = {
    "loadSession": True,
    "promptCapabilities": {"image": True, "embeddedContext": True},
    "mcpCapabilities": {"http": True},
    "sessionCapabilities": {name: {} for name in ("list", "resume", "close", "delete", "title")},
}

type _MethodHandler = Callable[[Any], Awaitable[Json | ResultWithCallback]]


class Server:
    """Serves one client, which may have several sessions open."""

    def __init__(self, streams: ProtocolStreams, load_config: Callable[[Path], Config]) -> None:
        self._streams = streams
        self._load_config = load_config
        self._sessions: dict[str, AcpSession] = {}
        self._open_lock = asyncio.Lock()
        self._handler_tasks: set[asyncio.Task[Any]] = set()
        self._methods: dict[str, tuple[type[params.ProtocolStruct], _MethodHandler]] = {
            "initialize": (params.InitializeParams, self._initialize),
            "authenticate": (params.AuthenticateParams, self._authenticate),
            "session/new": (params.NewSessionParams, self._create_session),
            "session/load": (params.OpenSessionParams, self._load_session),
            "session/resume": (params.OpenSessionParams, self._resume_session),
            "session/list": (params.ListSessionsParams, self._list_sessions),
            "session/close": (params.SessionParams, self._close_session),
            "session/delete": (params.SessionParams, self._delete_session),
            "session/set_title": (params.SetTitleParams, self._set_title),
            "session/set_mode": (params.SetModeParams, self._set_mode),
            "session/set_config_option": (params.SetConfigOptionParams, self._set_config_option),
            "session/prompt": (params.PromptParams, self._run_prompt),
            "session/cancel": (params.SessionParams, self._cancel_prompts),
        }

    async def run(self) -> None:
        """Handle messages until the input ends or a signal arrives, then close the sessions."""
        self._client = Client(self._streams, self._handle_message)
        for signal_number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(signal_number, self._client.close_input)
        await self._client.connection.main_loop()
        # Requests that arrived before the end of the input still get a response.
        for session in self._sessions.values():
            session.cancel_prompts()
        if self._handler_tasks:
            await asyncio.wait(self._handler_tasks)
        await asyncio.gather(*(session.aclose() for session in self._sessions.values()))
        await asyncio.sleep(0.001)  # The SDK sends each result from a separate task, which `close` would cancel.
        await self._client.connection.close()

    async def _handle_message(
        self, method: str, raw_params: object, is_notification: bool
    ) -> Json | ResultWithCallback:
        task = asyncio.current_task()
        assert task
        self._handler_tasks.add(task)
        try:
            return await self._dispatch_method(method, raw_params)
        except RequestError:
            if is_notification:
                return {}
            raise
        finally:
            self._handler_tasks.remove(task)

    async def _dispatch_method(self, method: str, raw_params: object) -> Json | ResultWithCallback:
        """Return the result of the handler for `method`. Expected failures are raised as `RequestError`."""
        if not isinstance(method, str) or method not in self._methods:
            raise RequestError.method_not_found(method)
        if self._client.capabilities is None and method != "initialize":
            raise RequestError(_INVALID_REQUEST, f"Send `initialize` before `{method}`.")
        params_type, handler = self._methods[method]
        try:
            request = msgspec.convert(raw_params or {}, params_type)
        except msgspec.ValidationError as error:
            raise RequestError(_INVALID_PARAMS, f"Invalid parameters for {method}: {error}.") from None
        try:
            return await handler(request)
        except NotConnected as error:
            raise RequestError(AUTH_REQUIRED, f"Authentication required. {error}") from None
        except (AgentError, OSError) as error:
            raise RequestError(
                _INVALID_PARAMS if isinstance(error, UsageError) else INTERNAL_ERROR, str(error)
            ) from None

    async def _initialize(self, request: params.InitializeParams) -> Json:
        info = request.client_info or {}
        self._client.capabilities = request.client_capabilities or {}
        self._client.name = str(info.get("title") or info.get("name") or self._client.name)
        return {
            "protocolVersion": 1,
            "agentInfo": {"name": "agent-ls", "version": VERSION},
            "agentCapabilities": _CAPABILITIES,
            "authMethods": self._build_auth_methods(),
        }

    def _build_auth_methods(self) -> list[Json]:
        if not (
            self._client.has_capability("auth", "terminal") or self._client.has_capability("_meta", "terminal-auth")
        ):
            return []
        # Some clients append `args` to the launch command, and others replace its arguments. The CLI accepts both.
        name = "Connect a provider"
        arguments = ["acp", "--login"]
        legacy_method = {"command": sys.executable, "args": ["-P", "-m", "agent_ls", *arguments], "label": name}
        method = {
            "type": "terminal",
            "id": _AUTH_METHOD_ID,
            "name": name,
            "description": "Choose a model provider and enter its key, in a terminal",
            "args": arguments,
            "_meta": {"terminal-auth": legacy_method},
        }
        return [method]

    async def _authenticate(self, request: params.AuthenticateParams) -> Json:
        """Validate the method id. The terminal login has already saved the key, and each new session loads it."""
        if request.method_id != _AUTH_METHOD_ID:
            raise UsageError(f"Unknown methodId {request.method_id!r}.", fix="Run `agent-ls connect` in a terminal.")
        return {}

    async def _create_session(self, request: params.NewSessionParams) -> ResultWithCallback:
        session = await self._open_session(request, None)
        return ResultWithCallback(
            {"sessionId": session.id, **await session.describe_settings()}, session.schedule_initial_updates
        )

    async def _load_session(self, request: params.OpenSessionParams) -> ResultWithCallback:
        session = await self._open_session(request, request.session_id)
        await session.replay_history()
        return ResultWithCallback(await session.describe_settings(), session.schedule_initial_updates)

    async def _resume_session(self, request: params.OpenSessionParams) -> ResultWithCallback:
        session = await self._open_session(request, request.session_id)
        return ResultWithCallback(await session.describe_settings(), session.schedule_initial_updates)

    async def _open_session(self, request: params.NewSessionParams, stored_id: str | None) -> AcpSession:
        """Open the stored session `stored_id`, or a new session if that is None."""
        directory = _parse_working_directory(request.cwd)
        config = self._load_config(directory)
        mcp_servers = {server.name: server.to_settings() for server in request.mcp_servers or ()}
        async with self._open_lock:
            if stored_id is not None:
                if not await asyncio.to_thread(find_session_workspace, stored_id, config.root):
                    return self._require_session(stored_id)  # An open session is not stored until its first turn.
                await self._close_if_open(stored_id)
            session = AcpSession(self._client, config, directory, mcp_servers, stored_id)
            await session.open()
            try:
                if stored_id is None:  # A stored session can be read and undone without an API key.
                    await session.agent.require_model()
            except BaseException:
                await session.aclose()
                raise
            self._sessions[session.id] = session
        return session

    async def _list_sessions(self, request: params.ListSessionsParams) -> Json:
        if request.cursor and not (request.cursor.isascii() and request.cursor.isdecimal()):
            raise UsageError(f"Invalid cursor {request.cursor!r}.", fix="Pass a nextCursor from session/list.")
        root = None if request.cwd is None else find_workspace_root(_parse_working_directory(request.cwd))
        stored_sessions = await asyncio.to_thread(list_stored_sessions, root)
        start = int(request.cursor or 0)
        end = start + _SESSIONS_PER_PAGE
        sessions = [
            {
                "sessionId": info.id,
                "cwd": request.cwd or str(workspace),
                "title": info.title,
                "updatedAt": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(info.updated)),
            }
            for workspace, info in stored_sessions[start:end]
        ]
        return {"sessions": sessions} | ({"nextCursor": str(end)} if end < len(stored_sessions) else {})

    async def _close_session(self, request: params.SessionParams) -> Json:
        await self._close_if_open(self._require_session(request.session_id).id)
        return {}

    async def _delete_session(self, request: params.SessionParams) -> Json:
        """Close and delete the session. As ACP requires, this succeeds if the session does not exist."""
        session = self._sessions.get(request.session_id)
        root_hint = session.agent.config.root if session else None
        await self._close_if_open(request.session_id)
        if root := await asyncio.to_thread(find_session_workspace, request.session_id, root_hint):
            async with Agent(config=create_default_config(root)) as agent:
                await agent.delete_session(request.session_id)
        return {}

    async def _set_title(self, request: params.SetTitleParams) -> Json:
        agent = self._require_session(request.session_id).agent
        agent.rename_session(request.title)
        return {"title": (await agent.get_status()).title or request.title}

    async def _set_mode(self, request: params.SetModeParams) -> Json:
        await self._require_session(request.session_id).set_option("posture", request.mode_id)
        return {}

    async def _set_config_option(self, request: params.SetConfigOptionParams) -> Json:
        session = self._require_session(request.session_id)
        if request.config_id not in options.SETTINGS:
            raise UsageError(f"Invalid configId {request.config_id!r}. Expected one of: {', '.join(options.SETTINGS)}.")
        await session.set_option(request.config_id, request.value)
        return {"configOptions": (await session.describe_settings())["configOptions"]}

    async def _run_prompt(self, request: params.PromptParams) -> Json:
        return {"stopReason": await self._require_session(request.session_id).run_prompt(request.prompt)}

    async def _cancel_prompts(self, request: params.SessionParams) -> Json:
        self._require_session(request.session_id).cancel_prompts()
        return {}

    def _require_session(self, session_id: str) -> AcpSession:
        if session_id not in self._sessions:
            message = f"Session not found: {session_id}. Load a stored session, or create a new one."
            raise RequestError(_RESOURCE_NOT_FOUND, message, {"sessionId": session_id})
        return self._sessions[session_id]

    async def _close_if_open(self, session_id: str) -> None:
        if session := self._sessions.pop(session_id, None):
            await session.aclose()


def _parse_working_directory(cwd: str) -> Path:
    if not os.path.isabs(cwd) or not os.path.isdir(cwd):
        raise UsageError(f"Invalid cwd {cwd!r}. Expected the absolute path of a directory.")
    return Path(cwd)
