"""The Codex runtime. Codex's own sandbox gets agent-ls's path restrictions, and a hook authorizes each tool call."""

import contextlib
import itertools
import json
import os
import shlex
import sys
from collections.abc import AsyncIterator
from pathlib import Path
from urllib.parse import parse_qsl

from agent_ls.config import Posture
from agent_ls.edits.patch import extract_patch_from_command
from agent_ls.errors import AgentError, UsageError
from agent_ls.events import Notice
from agent_ls.messages import Json, Usage
from agent_ls.policy import Decision
from agent_ls.providers.auth import keys
from agent_ls.providers.catalog.endpoint import ModelEndpoint, resolve_model_endpoint
from agent_ls.shell.environment import build_command_environment
from agent_ls.shell.sandbox import get_sandbox_error
from agent_ls.shell.sandbox.environment import build_sandbox_environment
from agent_ls.shell.sandbox.sandbox import Sandbox
from agent_ls.tools.base import ToolCallOutput
from agent_ls.version import VERSION
from agent_ls.workflows.runtimes.bridge import MCP_SERVER_NAME
from agent_ls.workflows.runtimes.child_process import ChildProcess, create_scratch_directory
from agent_ls.workflows.runtimes.endpoint import build_runtime_model
from agent_ls.workflows.runtimes.program import ProgramRuntime, StepContext

_CLIENT_NAME = "agent-ls"
_PERMISSION_PROFILE_NAME = "agent-ls"
_CUSTOM_PROVIDER_NAME = "agent-ls"
_CALL_TIMEOUT_SECONDS = 86_400
_HOOK_COMMAND = shlex.join([sys.executable, "-I", "-S", str(Path(__file__).with_name("codex_hook.py"))])
_HOOK_SETTING = (
    'hooks.PreToolUse=[{matcher="^(Bash|apply_patch)$",hooks=[{type="command",onFailure="block",'
    f"timeout={_CALL_TIMEOUT_SECONDS},command={json.dumps(_HOOK_COMMAND, ensure_ascii=False)}}}]}}]"
)
# These features bypass the hook. For example, a TTY session accepts further commands as input text.
_DISABLED_FEATURES = (
    *("apps", "plugins", "remote_plugin", "browser_use", "computer_use", "image_generation", "view_image"),
    *("multi_agent", "goals", "unified_exec_tty", "shell_snapshot", "skill_mcp_dependency_install"),
    *("unbounded_connection_retries", "daemon_auto_start", "daemon_updates"),
)
_CODEX_ACCESS_LEVELS = {"write": "write", "read": "read", "hide": "deny"}
_CODEX_EFFORT_LEVELS = {"off": "low", "max": "xhigh"}


class CodexRuntime(ProgramRuntime):
    name = "codex"
    default_provider = "openai"
    npm_package = "@openai/codex"

    def validate_posture(self, posture: Posture) -> None:
        if posture == "ask":
            raise UsageError(
                "codex cannot enforce the ask posture, because its sandbox cannot be relaxed for one approved call.",
                fix="Use --posture auto, plan or full.",
            )
        if posture != "full" and (error := get_sandbox_error()):
            raise UsageError(
                f"codex cannot enforce the {posture} posture without a sandbox: {error.cause}", fix=error.fix
            )

    def validate_endpoint(self, endpoint: ModelEndpoint | None) -> None:
        """Require the Responses API. A self-hosted Chat Completions server is assumed to provide it too."""
        if endpoint is None or endpoint.api_format == "openai-responses":
            return
        if endpoint.spec.is_hosted or endpoint.api_format != "openai-chat":
            raise UsageError(
                f"codex needs the Responses API, which {endpoint.id} does not support.", fix="Pass --model openai/NAME."
            )

    async def run_program(self, context: StepContext) -> None:
        feature_options = [f"--config=features.{name}=false" for name in _DISABLED_FEATURES]
        arguments = ["app-server", *feature_options, "--config=features.hooks=true", f"--config={_HOOK_SETTING}"]
        client = _AppServerClient(context)
        async with (
            context.start_bridge({"hook": client.handle_hook_request}) as bridge_url,
            _prepare_sandbox(context) as sandbox_settings,
        ):
            environment = self.build_key_environment(context.model) | {"AGENT_LS_BRIDGE": bridge_url}
            async with self.start_process(context.supervisor, arguments, environment) as process:
                await client.run_turn(process, bridge_url, sandbox_settings)
                await process.shut_down()


@contextlib.asynccontextmanager
async def _prepare_sandbox(context: StepContext) -> AsyncIterator[Json]:
    """Yield the Codex settings that give its commands the same file access and environment as the `bash` tool's.

    Unless the posture is `full`, leaving the block quarantines the protected files that those commands created.
    """
    config = context.config
    policy = context.gate.policy
    environment = build_command_environment(keys.get_key_variables(config) | {"CODEX_API_KEY"})
    if policy.posture == "full":
        yield {
            "sandbox_mode": "danger-full-access",
            "shell_environment_policy": {"inherit": "none", "set": environment},
        }
        return

    def emit_warning(message: str) -> None:
        context.session.emit(Notice(message, "warning"))

    temporary_directory = create_scratch_directory(context.supervisor) / "tmp"
    temporary_directory.mkdir()
    decision = Decision("allow", "", writes=policy.posture != "plan")
    workspace = context.session.workspace
    sandbox = Sandbox(config, policy, environment, str(temporary_directory), workspace.find_indexed_paths)
    with contextlib.closing(sandbox):
        async with sandbox.guard_command(decision, (), emit_warning) as confinement:
            layout = confinement.layout
            # Codex starts its sandbox with programs from its home directory, so only its credentials can be hidden.
            codex_home = os.path.realpath(os.environ.get("CODEX_HOME") or os.path.expanduser("~/.codex"))
            layout.pop(codex_home, None)
            for name in ("auth.json", ".credentials.json"):
                if os.path.exists(path := f"{codex_home}/{name}"):
                    layout[path] = "hide"
            access_by_path = {"/": "read", str(temporary_directory): "write"}
            access_by_path |= {path: _CODEX_ACCESS_LEVELS[access] for path, access in layout.items()}
            profile = {"filesystem": access_by_path, "network": {"enabled": config.settings.sandbox.network}}
            environment = build_sandbox_environment(environment, config.settings.sandbox)
            environment = environment | {"TMPDIR": str(temporary_directory)}
            yield {
                "default_permissions": _PERMISSION_PROFILE_NAME,
                "permissions": {_PERMISSION_PROFILE_NAME: profile},
                "shell_environment_policy": {"inherit": "none", "set": environment},
            }


class _RequestError(AgentError):
    """The app server returned an error response to a request."""


class _AppServerClient:
    """A JSON-RPC client of `codex app-server`, which runs one turn of one Codex thread."""

    def __init__(self, context: StepContext) -> None:
        self._context = context
        self._gate = context.gate
        self._request_ids = itertools.count(1)
        self._unstarted_call_ids: set[str] = set()
        """Calls that are authorized but have not started. Codex sends no event for one that it then rejects itself."""
        self._codex_turn_id: str | None = None
        self._last_total_usage: Json = {}
        self._last_call_count = 0

    async def handle_hook_request(self, call: Json) -> Json:
        """Authorize the `call` that codex_hook.py posted, and return the hook's output."""
        directory = Path(call["cwd"])
        command = call["tool_input"]["command"]
        tool_name = "apply_patch"
        if call["tool_name"] == "apply_patch":
            arguments = {"patch": command}
        elif embedded_patch := extract_patch_from_command(command):
            subdirectory, patch = embedded_patch
            directory /= subdirectory or ""
            arguments = {"patch": patch}
        else:
            if directory != self._context.config.root:
                command = f"cd {shlex.quote(str(directory))} && {command}"
            tool_name = "bash"
            arguments = {"command": command}
        if denial_reason := await self._gate.authorize_call(call["tool_use_id"], tool_name, arguments, directory):
            decision = {"permissionDecision": "deny", "permissionDecisionReason": denial_reason}
            return {"hookSpecificOutput": {"hookEventName": "PreToolUse", **decision}}
        self._unstarted_call_ids.add(call["tool_use_id"])
        return {}

    async def run_turn(self, process: ChildProcess, bridge_url: str, sandbox_settings: Json) -> None:
        """Send the step's request to `process`, and handle its events. Raise `AgentError` unless the turn completes."""
        self._process = process
        client_info = {"name": _CLIENT_NAME, "version": VERSION}
        await self._send_request("initialize", {"clientInfo": client_info, "capabilities": {"experimentalApi": True}})
        self._send_message({"method": "initialized"})
        await self._open_thread(bridge_url, sandbox_settings)
        response = await self._send_request("turn/start", self._build_turn_parameters())
        self._codex_turn_id = response["turn"]["id"]
        while (message := await self._receive_message()).get("method") != "turn/completed":
            await self._handle_notification(message)
        turn = message["params"]["turn"]
        if turn["status"] != "completed":
            cause = (turn["error"] or {}).get("message") or turn["status"]
            raise AgentError(self._context.redact_secrets(f"codex: {cause}"))

    def _build_turn_parameters(self) -> Json:
        request = self._context.request
        images = [
            {"type": "image", "url": f"data:{image.media_type};base64,{image.base64}"} for image in request.images
        ]
        thinking = self._context.session.models.thinking
        return {
            "threadId": self._context.external_session_id,
            "input": [{"type": "text", "text": request.text}, *images],
            "effort": thinking and _CODEX_EFFORT_LEVELS.get(thinking, thinking),
        }

    async def _open_thread(self, bridge_url: str, sandbox_settings: Json) -> None:
        """Resume the step's Codex thread, or else start one. Raise `UsageError` if Codex ignores the permissions."""
        context = self._context
        thread_config = sandbox_settings | await self._build_thread_config(bridge_url)
        parameters: Json = {
            "cwd": str(context.config.root),
            "approvalPolicy": "never",
            "developerInstructions": context.session.environment.project_context.build_runtime_instructions() or None,
            "config": thread_config,
            "model": context.model and context.model.name,
        }
        response = None
        if context.external_session_id:
            resume_parameters = parameters | {"threadId": context.external_session_id, "excludeTurns": True}
            with contextlib.suppress(_RequestError):
                response = await self._send_request("thread/resume", resume_parameters)
        response = response or await self._send_request("thread/start", parameters | {"ephemeral": context.is_fresh})
        active_profile = (response.get("activePermissionProfile") or {}).get("id")
        is_profile_ignored = "default_permissions" in thread_config and active_profile != _PERMISSION_PROFILE_NAME
        if response["approvalPolicy"] != "never" or is_profile_ignored:
            raise UsageError(
                "codex did not apply the requested permissions, so it cannot enforce the posture.",
                fix="Check its config.",
            )
        context.external_session_id = response["thread"]["id"]

    async def _build_thread_config(self, bridge_url: str) -> Json:
        """Return the overrides of the user's Codex config, other than the sandbox settings."""
        root = str(self._context.config.root)
        user_config = (await self._send_request("config/read", {}))["config"]
        hook = await self._find_hook(root)
        mcp_servers: Json = {name: {"enabled": False} for name in user_config.get("mcp_servers") or {}}
        if self._context.mcp_tools:
            mcp_servers[MCP_SERVER_NAME] = {
                "url": f"{bridge_url}/mcp",
                "tool_timeout_sec": _CALL_TIMEOUT_SECONDS,
                "required": True,
                "default_tools_approval_mode": "approve",
                "omit_tools_from": ["deferred"],
            }
        thread_config: Json = {
            # By default, Codex saves the project as trusted and loads its config, which a model may have written.
            "projects": {root: {"trust_level": "untrusted"}},
            "hooks.state": {hook["key"]: {"trusted_hash": hook["currentHash"]}},
            "mcp_servers": mcp_servers,
            "agents": {"enabled": False},
            "allow_login_shell": False,
        }
        if self._gate.policy.posture != "full":
            thread_config["web_search"] = "disabled"
        return thread_config | await self._build_provider_config(user_config)

    async def _find_hook(self, root: str) -> Json:
        """Return Codex's entry for the agent-ls hook. Raise `UsageError` if it has none."""
        for entry in (await self._send_request("hooks/list", {"cwds": [root]}))["data"]:
            for hook in entry["hooks"]:
                if hook.get("command") == _HOOK_COMMAND:
                    return dict(hook)
        raise UsageError(
            "codex did not load the agent-ls hook, so it cannot enforce the posture.", fix="Enable hooks in codex."
        )

    async def _build_provider_config(self, user_config: Json) -> Json:
        """Return the settings that select the model's provider. With no model, one in `user_config` is kept."""
        config = self._context.config
        model = self._context.model
        if model is None:
            if user_config.get("model_provider") not in (None, "openai") or user_config.get("openai_base_url"):
                return {}
            model = await build_runtime_model(resolve_model_endpoint("openai", "", config), config)
        if model.uses_agent_login or not model.endpoint:
            return {"model_provider": model.provider}
        base_url = model.endpoint.base_url
        provider = {
            "name": model.provider,
            "base_url": base_url._replace(query="").geturl(),
            "wire_api": "responses",
            "http_headers": model.headers,
            "query_params": dict(parse_qsl(base_url.query)),
        }
        return {"model_provider": _CUSTOM_PROVIDER_NAME, "model_providers": {_CUSTOM_PROVIDER_NAME: provider}}

    def _send_message(self, message: Json) -> None:
        self._process.write(json.dumps(message).encode() + b"\n")

    async def _send_request(self, method: str, parameters: Json) -> Json:
        """Send a request and return its result, handling notifications meanwhile. Raise `_RequestError` if it fails."""
        request_id = next(self._request_ids)
        self._send_message({"id": request_id, "method": method, "params": parameters})
        while (message := await self._receive_message()).get("id") != request_id:
            await self._handle_notification(message)
        if "error" in message:
            cause = self._context.redact_secrets(message["error"]["message"]).rstrip(".")
            raise _RequestError(f"codex rejected the {method} request: {cause}. Check its version and its config.")
        return dict(message["result"])

    async def _receive_message(self) -> Json:
        """Return the next response or notification, rejecting any requests. Raise `AgentError` if Codex has exited."""
        while message := await self._process.read_message():
            if "id" not in message or "method" not in message:
                return message
            error = {"code": -32601, "message": "This request is not supported in an unattended run."}
            self._send_message({"id": message["id"], "error": error})
        raise await self._process.build_exit_error("codex")

    async def _handle_notification(self, message: Json) -> None:
        context = self._context
        parameters = message.get("params") or {}
        item = parameters.get("item") or {}
        match message.get("method"), item.get("type"):
            case "item/started", "commandExecution" | "fileChange":
                if not self._gate.is_call_authorized(item["id"]):
                    raise AgentError(
                        "codex started a tool call without running the agent-ls hook, so it was stopped.",
                        fix="Check its version.",
                    )
                self._unstarted_call_ids.discard(item["id"])
            case "item/completed", "commandExecution" | "fileChange":
                await self._gate.finish_call(item["id"], _parse_call_output(item))
            case "item/completed", "agentMessage":
                context.emit_reply(item["id"], item["text"])
            case "thread/tokenUsage/updated", _ if parameters["turnId"] == self._codex_turn_id:
                while self._unstarted_call_ids:
                    await self._gate.finish_call(self._unstarted_call_ids.pop())
                await self._record_usage(parameters["tokenUsage"])
            case "error", _ if parameters["willRetry"]:
                warning = context.redact_secrets(f"codex: {parameters['error']['message']}")
                context.session.emit(Notice(warning, "warning"))

    async def _record_usage(self, token_usage: Json) -> None:
        """Record the last model request. If it called a tool, Codex will continue with another request."""
        if token_usage["total"] == self._last_total_usage:  # Codex repeats the usage when the rate limits change.
            return
        self._last_total_usage = token_usage["total"]
        will_continue = self._gate.call_count > self._last_call_count
        self._last_call_count = self._gate.call_count
        await self._context.record_usage(_parse_usage(token_usage["last"]), will_continue=will_continue)


def _parse_call_output(item: Json) -> ToolCallOutput:
    """Return the output of a completed `commandExecution` or `fileChange` item."""
    exit_code = item.get("exitCode")
    lines = [(item.get("aggregatedOutput") or "").rstrip("\n"), f"Exit code {exit_code}." if exit_code else ""]
    text = "\n".join(filter(None, lines)) or item["status"]
    return ToolCallOutput(text, failed=item["status"] != "completed", exit_code=exit_code)


def _parse_usage(tokens: Json) -> Usage:
    cache_write_tokens = tokens.get("cacheWriteInputTokens", 0)
    return Usage(tokens["inputTokens"], tokens["cachedInputTokens"], cache_write_tokens, tokens["outputTokens"], None)
