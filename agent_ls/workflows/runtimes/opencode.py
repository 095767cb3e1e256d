"""The opencode runtime. It has no sandbox, so agent-ls authorizes its file tools and runs its commands, by a plugin."""

import base64
import json
import mimetypes
import re
from collections.abc import Iterator
from pathlib import Path

from agent_ls.config import Config, Posture
from agent_ls.errors import AgentError, UsageError
from agent_ls.messages import Json, Usage
from agent_ls.providers.catalog.endpoint import ModelEndpoint
from agent_ls.tools.base import ToolCallOutput
from agent_ls.workflows.runtimes.bridge import MCP_SERVER_NAME, RequestHandler, serialize_tool_spec
from agent_ls.workflows.runtimes.child_process import ChildProcess
from agent_ls.workflows.runtimes.endpoint import RuntimeModel
from agent_ls.workflows.runtimes.program import ProgramRuntime, StepContext

_AGENT_NAME = "agent-ls"
_CUSTOM_PROVIDER_NAME = "agent-ls"
_GATED_TOOL_NAMES = ("read", "edit", "write", "apply_patch")
"""opencode executes these tools itself, after agent-ls has authorized the call."""
_REPLACED_TOOL_NAMES = ("bash", "job", "grep", "glob", "webfetch")
"""agent-ls executes these tools, to sandbox commands, skip secret files in searches, and block private hosts."""
_PLUGIN_KEY_PATTERN = rb'"plugins?"|\\u00[67]'
"""Matches the key, or a JSON escape of a letter, which could be used to disguise the key."""
_DEFAULT_MAX_OUTPUT_TOKENS = 32_000
_OPENCODE_PROVIDER_NAMES = {"moonshot": "moonshotai", "together": "togetherai"}
_NPM_PACKAGES_BY_API_FORMAT = {
    "openai-chat": "@ai-sdk/openai-compatible",
    "openai-responses": "@ai-sdk/openai",
    "anthropic": "@ai-sdk/anthropic",
    "gemini": "@ai-sdk/google",
}


class OpenCodeRuntime(ProgramRuntime):
    name = "opencode"
    default_provider = "opencode"
    npm_package = "opencode-ai"

    def validate_posture(self, posture: Posture) -> None:
        """Reject a project with opencode plugins, which cannot be disabled, unless it is trusted and in `full` mode."""
        if posture == "full" and self._config.trusted:
            return
        if plugin_path := next(_find_project_plugins(self._config.root), None):
            raise UsageError(
                f"opencode cannot enforce the {posture} posture, "
                f"because it would run the plugin in {plugin_path} outside the sandbox.",
                fix="Move or delete that file, or pass --trust and --posture full.",
            )

    def validate_endpoint(self, endpoint: ModelEndpoint | None) -> None:
        """Accept any endpoint, because opencode supports every API format that agent-ls does."""

    async def run_program(self, context: StepContext) -> None:
        plugin_backend = _PluginBackend(context)
        async with context.start_bridge(plugin_backend.get_handlers()) as bridge_url:
            environment = self.build_key_environment(context.model) | {
                "AGENT_LS_BRIDGE": bridge_url,
                "OPENCODE_CONFIG_CONTENT": json.dumps(_build_opencode_config(context, bridge_url)),
                # The project's config can start programs, and a model may have written it.
                "OPENCODE_DISABLE_PROJECT_CONFIG": "1",
                "OPENCODE_DISABLE_AUTOUPDATE": "1",
            }
            async with self.start_process(context.supervisor, _build_arguments(context), environment) as process:
                process.write(context.request.text.encode())
                process.close_input()
                await _handle_events(process, context, plugin_backend)


def _find_project_plugins(root: Path) -> Iterator[Path]:
    """Yield the project's opencode plugin files, and its opencode config files that may declare a plugin."""
    for directory_name in ("plugin", "plugins"):
        paths = (root / ".opencode" / directory_name).glob("*")
        yield from (path for path in paths if path.suffix.lower() in (".js", ".ts"))
    for config_name in ("opencode.json", "opencode.jsonc", ".opencode/opencode.json", ".opencode/opencode.jsonc"):
        config_path = root / config_name
        if config_path.is_file() and re.search(_PLUGIN_KEY_PATTERN, config_path.read_bytes()):
            yield config_path


def _build_arguments(context: StepContext) -> list[str]:
    """Return the command-line arguments for the step, and write its images to scratch files."""
    arguments = ["run", "--format=json", f"--agent={_AGENT_NAME}"]
    if context.external_session_id:
        arguments.append(f"--session={context.external_session_id}")
    else:  # Without a title, opencode makes an extra model request to generate one.
        arguments.append(f"--title=agent-ls {context.session.id}")
    if context.model:
        arguments.append(f"--model={_get_provider_name(context.model)}/{context.model.name}")
    if context.session.models.thinking not in (None, "off"):
        arguments.append(f"--variant={context.session.models.thinking}")
    for index, image in enumerate(context.request.images):
        file_name = f"image-{index}{mimetypes.guess_extension(image.media_type)}"
        arguments.append(f"--file={context.write_scratch_file(file_name, base64.b64decode(image.base64))}")
    return arguments


def _get_provider_name(model: RuntimeModel) -> str:
    """Return opencode's name for a hosted provider, so that its model defaults apply, or `_CUSTOM_PROVIDER_NAME`."""
    if model.endpoint and not (model.endpoint.spec.is_hosted and model.endpoint.spec.base_url):
        return _CUSTOM_PROVIDER_NAME
    return _OPENCODE_PROVIDER_NAMES.get(model.provider, model.provider)


def _build_opencode_config(context: StepContext, bridge_url: str) -> Json:
    """Return opencode's config for the step, and write the project's instructions to a scratch file."""
    instructions = context.session.environment.project_context.build_runtime_instructions()
    opencode_config: Json = {
        "agent": {_AGENT_NAME: {"mode": "primary", "permission": {"*": "deny"}}},
        "plugin": [Path(__file__).with_name("opencode_plugin.js").as_uri()],
        "instructions": [str(context.write_scratch_file("instructions.md", instructions.encode()))],
        "share": "disabled",
        "snapshot": False,
        # Formatters and language servers would start the project's programs outside the sandbox.
        "formatter": False,
        "lsp": False,
    }
    if context.mcp_tools:
        opencode_config["mcp"] = {MCP_SERVER_NAME: {"type": "remote", "url": f"{bridge_url}/mcp", "oauth": False}}
    if (model := context.model) and model.endpoint and not model.uses_agent_login:
        provider_name = _get_provider_name(model)
        opencode_config["provider"] = {provider_name: _build_provider_config(model, model.endpoint, context.config)}
        opencode_config["enabled_providers"] = [provider_name]
    return opencode_config


def _build_provider_config(model: RuntimeModel, endpoint: ModelEndpoint, config: Config) -> Json:
    """Return the provider's URL and credentials. For a custom provider, add its API format and the model's limits."""
    options = {"baseURL": endpoint.build_url(""), "apiKey": model.api_key or "none", "headers": model.headers}
    if _get_provider_name(model) != _CUSTOM_PROVIDER_NAME:
        return {"options": options, "models": {model.name: {}}}
    input_modalities = ["text", "image"] if endpoint.family.supports_images else ["text"]
    model_config: Json = {"modalities": {"input": input_modalities, "output": ["text"]}}
    if context_window := config.settings.context_window or endpoint.model_settings.context_window:
        max_output = endpoint.model_settings.max_output or min(context_window // 4, _DEFAULT_MAX_OUTPUT_TOKENS)
        model_config["limit"] = {"context": context_window, "output": max_output}
    npm_package = _NPM_PACKAGES_BY_API_FORMAT[endpoint.api_format]
    return {"options": options, "models": {model.name: model_config}, "npm": npm_package}


class _PluginBackend:
    """Handles the requests of opencode_plugin.js."""

    def __init__(self, context: StepContext) -> None:
        self._gate = context.gate
        self._replacement_specs = context.gate.get_specs(_REPLACED_TOOL_NAMES)
        self._exempt_tool_names = {
            "todowrite",
            *(spec.name for spec in self._replacement_specs),
            *(f"{MCP_SERVER_NAME}_{spec.name}" for spec in context.mcp_tools),
        }
        """The tools that need no prior authorization: they are harmless, or agent-ls executes them."""
        self.is_plugin_loaded = False

    def get_handlers(self) -> dict[str, RequestHandler]:
        return {"initialize": self._initialize_plugin, "authorize": self._authorize_call, "execute": self._execute_tool}

    async def _initialize_plugin(self, _: Json) -> Json:
        """Return the agent's permissions, and the tools that the plugin must replace."""
        self.is_plugin_loaded = True
        gated_names = [name for name in _GATED_TOOL_NAMES if self._gate.is_tool_enabled(name)]
        allowed_names = ["external_directory", "doom_loop", "invalid", *gated_names, *sorted(self._exempt_tool_names)]
        return {
            "agentName": _AGENT_NAME,
            "permission": {"*": "deny"} | dict.fromkeys(allowed_names, "allow"),
            "tools": [serialize_tool_spec(spec) for spec in self._replacement_specs],
        }

    async def _authorize_call(self, call: Json) -> Json:
        tool_name = call["name"]
        if tool_name in self._exempt_tool_names or tool_name == "invalid":
            return {}
        if tool_name not in _GATED_TOOL_NAMES:
            return {"denialReason": f"Denied: {tool_name} is not among the tools of this step."}
        if tool_name == "apply_patch":
            arguments = {"patch": call["input"].get("patchText")}
        else:
            arguments = {"path": call["input"].get("filePath")}
        return {"denialReason": await self._gate.authorize_call(call["id"], tool_name, arguments)}

    async def _execute_tool(self, call: Json) -> Json:
        result = await self._gate.execute_tool(call["name"], call["input"])
        return {"output": result.output}


async def _handle_events(process: ChildProcess, context: StepContext, plugin_backend: _PluginBackend) -> None:
    """Handle opencode's events until it exits. Raise `AgentError` if it fails, or completes no model request."""
    has_finished_request = False
    while event := await process.read_message():
        part = event.get("part") or {}
        if event.get("type") == "error":
            error = event["error"]
            cause = (error.get("data") or {}).get("message") or error.get("name")
            raise AgentError(context.redact_secrets(f"opencode: {cause}"))
        if not plugin_backend.is_plugin_loaded:
            raise UsageError(
                "opencode did not load the agent-ls plugin, so it cannot enforce the posture.",
                fix="Unset OPENCODE_PURE.",
            )
        context.external_session_id = event.get("sessionID") or context.external_session_id
        match event.get("type"):
            case "text":
                context.emit_reply(part["id"], part["text"])
            case "tool_use":
                state = part["state"]
                text = state.get("output") or state.get("error") or ""
                output = ToolCallOutput(text, failed=state["status"] != "completed")
                await context.gate.finish_call(part["callID"], output)
            case "step_finish":
                has_finished_request = True
                await context.record_usage(_parse_usage(part), will_continue=part["reason"] == "tool-calls")
    if await process.wait_for_exit() or not has_finished_request:
        raise await process.build_exit_error("opencode")


def _parse_usage(part: Json) -> Usage:
    """Return the usage in the `part` of a `step_finish` event. opencode reports an unknown cost as 0."""
    tokens = part["tokens"]
    cache = tokens["cache"]
    input_tokens = tokens["input"] + cache["read"] + cache["write"]
    output_tokens = tokens["output"] + tokens["reasoning"]
    return Usage(input_tokens, cache["read"], cache["write"], output_tokens, part["cost"] or None)
