"""The base class of runtimes that run an external agent's program, and the state of a step on such a runtime."""

import asyncio
import contextlib
import os
import shutil
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from msgspec.structs import replace

from agent_ls.config import Config, Posture
from agent_ls.engine.agent_definitions import AgentDefinition
from agent_ls.engine.turn import READ_ONLY_INSTRUCTION
from agent_ls.errors import UsageError
from agent_ls.events import Text, TurnEnded
from agent_ls.messages import AssistantMessage, Message, Usage, UserMessage
from agent_ls.providers.auth import keys
from agent_ls.providers.catalog.endpoint import ModelEndpoint
from agent_ls.providers.pricing.prices import PriceCache
from agent_ls.shell.environment import build_command_environment
from agent_ls.shell.sandbox.probe import find_program
from agent_ls.shell.supervisor import Supervisor
from agent_ls.text import to_one_line, to_valid_unicode
from agent_ls.workflows.runtimes import bridge
from agent_ls.workflows.runtimes.base import Step
from agent_ls.workflows.runtimes.child_process import ChildProcess, create_scratch_directory, start_child_process
from agent_ls.workflows.runtimes.endpoint import RuntimeModel, find_model_endpoint, resolve_runtime_model
from agent_ls.workflows.runtimes.tool_gate import ToolGate

if TYPE_CHECKING:
    from agent_ls.engine.session import Session
    from agent_ls.engine.turn import Turn

_MAX_TRANSCRIPT_CHARACTERS = 40_000
_VERSION_TIMEOUT_SECONDS = 30


class StepLimitError(Exception):
    """The turn has no model requests left under its `max_steps` limit."""


class StepContext:
    """The input, output and resources of one step on an external agent. `model` is None if the agent chooses it."""

    def __init__(
        self, session: Session, turn: Turn, step: Step, model: RuntimeModel | None, gate: ToolGate, model_label: str
    ) -> None:
        self.session = session
        self.config = session.config
        self.turn = turn
        self.model = model
        self.gate = gate
        self.is_fresh = step.fresh
        self.model_label = model_label
        """The name under which usage and replies are recorded: the model id, or else the runtime's name."""
        self.mcp_tools = gate.get_specs([tool.name for tool in (*step.tools, *session.environment.extensions.tools)])
        self.supervisor = Supervisor()
        self.request = UserMessage("")
        self.external_session_id: str | None = None
        """The external agent's session to resume, if any. The runtime sets it to the session that was used."""
        self.latest_reply = ""
        self.prices = PriceCache(model.endpoint) if model and model.endpoint else None

    def redact_secrets(self, text: str) -> str:
        return self.session.environment.redact_secrets(text)

    def emit_reply(self, message_id: str, text: str) -> None:
        """Emit `text`, which must be a whole message: a secret that is split across calls would not be redacted."""
        if text.strip():
            self.latest_reply = to_valid_unicode(self.redact_secrets(text))
            self.turn.state.latest_text = self.latest_reply
            self.turn.state.emit(Text(message_id, self.latest_reply))

    async def record_usage(self, usage: Usage, *, will_continue: bool) -> None:
        """Record one model request, after its tool calls. Check the limits if the agent `will_continue`."""
        if self.prices:
            await self.prices.wait_for_prices(usage)
            usage = replace(usage, cost=self.prices.compute_cost(usage))
        self.turn.state.usage.report_usage(self.model_label, usage)
        self.turn.state.remaining_steps -= 1
        if will_continue:
            self.check_limits()

    def check_limits(self) -> None:
        """Raise `StepLimitError` if no steps remain, or the usage tracker's error if the budget is spent."""
        if self.turn.state.remaining_steps <= 0:
            raise StepLimitError
        self.turn.state.usage.check_budget()

    def start_bridge(
        self, handlers: Mapping[str, bridge.RequestHandler]
    ) -> contextlib.AbstractAsyncContextManager[str]:
        """Serve `handlers`, and `mcp_tools` at `/mcp`, for the duration of the block. It yields the server's URL."""
        mcp_handler = bridge.create_mcp_handler(self.mcp_tools, self.gate.execute_tool)
        return bridge.start_server({"mcp": mcp_handler, **handlers})

    def write_scratch_file(self, name: str, data: bytes) -> Path:
        """Write `data` to a private temporary directory, which is removed even if agent-ls is killed."""
        path = create_scratch_directory(self.supervisor) / name
        path.write_bytes(data)
        return path


class ProgramRuntime(ABC):
    """A runtime that starts the program `command` for each step, or the program `name` on PATH if that is None.

    The constructor raises `UsageError` if the program is missing, or cannot use `posture` or the configured model.
    """

    name: ClassVar[str]
    default_provider: ClassVar[str]
    """The provider whose key the program gets if no model is configured."""
    npm_package: ClassVar[str]

    def __init__(self, command: str | None, config: Config, posture: Posture) -> None:
        self._config = config
        path = shutil.which(os.path.expanduser(command)) if command else find_program(self.name, str(config.root))
        if not path:
            raise UsageError(
                f"{command} is not an executable file." if command else f"{self.name} is not on PATH.",
                fix=f"Install it with `npm install -g {self.npm_package}`, or give its path as --runtime-command.",
            )
        self._executable_path = os.path.abspath(path)
        self.validate_posture(posture)
        if model_id := config.settings.model:
            self.validate_endpoint(find_model_endpoint(model_id, config))
        elif config.settings.base_url:
            raise UsageError("base_url is set but no model is.", fix="Pass --model PROVIDER/NAME.")

    @abstractmethod
    def validate_posture(self, posture: Posture) -> None:
        """Raise `UsageError` if `posture` cannot be enforced for the program."""

    @abstractmethod
    def validate_endpoint(self, endpoint: ModelEndpoint | None) -> None:
        """Raise `UsageError` if the program does not support the API of `endpoint`."""

    @abstractmethod
    async def run_program(self, context: StepContext) -> None:
        """Run the program until it has answered `context.request`. Raise `AgentError` if it fails."""

    async def describe_installation(self) -> str:
        """Return the program's name, version and path. Raise `AgentError` if `--version` fails or times out."""
        with contextlib.closing(Supervisor()) as supervisor, contextlib.suppress(TimeoutError):
            async with (
                asyncio.timeout(_VERSION_TIMEOUT_SECONDS),
                self.start_process(supervisor, ["--version"], {}) as process,
            ):
                version = await process.read_line()
                if await process.wait_for_exit():
                    raise await process.build_exit_error(self.name)
                return f"{self.name} ({to_one_line(version.decode(errors='replace'))}), {self._executable_path}"
        raise UsageError(
            f"`{self._executable_path} --version` timed out after {_VERSION_TIMEOUT_SECONDS} seconds.",
            fix=f"Reinstall {self.name}.",
        )

    async def run(self, session: Session, turn: Turn, step: Step) -> TurnEnded:
        self.validate_posture(session.policy.posture)
        agent = step.role or AgentDefinition()
        model_id = agent.model or session.models.selected_id or session.config.settings.model
        model = await resolve_runtime_model(model_id, session.config) if model_id else None
        self.validate_endpoint(model.endpoint if model else None)
        async with ToolGate(session, turn, agent, step.tools) as gate:
            context = StepContext(session, turn, step, model, gate, model_id or self.name)
            has_cost_limit = session.config.settings.max_cost is not None
            if has_cost_limit and not (context.prices and await context.prices.load_rates(0)):
                raise UsageError(
                    f"The price of {model_id or 'the default model'} on {self.name} is unknown, "
                    "so --max-cost cannot be enforced.",
                    fix="Choose a model with a known price, or remove the limit.",
                )
            try:
                context.check_limits()
                context.request = await _build_request(context, step, agent)
                if step.fresh:
                    await self.run_program(context)
                else:
                    await self._run_in_shared_session(context)
            except StepLimitError:
                return turn.state.build_step_limit_result(context.latest_reply)
            finally:
                context.supervisor.close()
        return TurnEnded("done", context.latest_reply)

    async def _run_in_shared_session(self, context: StepContext) -> None:
        """Run the program, and append the request and its reply to the session's conversation.

        The program's own session is resumed only if the conversation is unchanged since its last step, because after
        an undo it would contain undone messages. Otherwise a new one starts with a transcript of the conversation.
        """
        history = context.session.history
        state_key = f"runtime:{self.name}"
        request = context.request
        previous_state = history.state.get(state_key)
        if previous_state and previous_state["head"] == history.get_head():
            context.external_session_id = previous_state["thread"]
        elif transcript := _format_transcript(history.conversation.messages):
            context.request = replace(request, text=f"{transcript}\n\n{request.text}")
        history.conversation.append(request)
        try:
            await self.run_program(context)
        finally:
            if context.latest_reply:
                history.conversation.append(AssistantMessage(context.latest_reply, model=context.model_label))
            state = {"thread": context.external_session_id, "head": history.get_head()}
            history.state.set(state_key, state if context.external_session_id else None)

    def start_process(
        self, supervisor: Supervisor, arguments: Sequence[str], extra_environment: Mapping[str, str]
    ) -> contextlib.AbstractAsyncContextManager[ChildProcess]:
        """Start the program in the workspace root. It inherits no provider key, and bypasses proxies for loopback."""
        key_variables = keys.get_key_variables(self._config) | ({"CODEX_API_KEY"} if self.name != "codex" else set())
        environment = build_command_environment(key_variables) | {"PWD": str(self._config.root)}
        no_proxy = ",".join(filter(None, [environment.get("no_proxy") or environment.get("NO_PROXY"), "127.0.0.1"]))
        environment |= {"no_proxy": no_proxy, "NO_PROXY": no_proxy, **extra_environment}
        return start_child_process(supervisor, [self._executable_path, *arguments], self._config.root, environment)

    def build_key_environment(self, model: RuntimeModel | None) -> dict[str, str]:
        """Return the standard environment variable for the key of `model`, or of `default_provider` if it is None."""
        if model is None:
            key = keys.find_key(self.default_provider, self._config, include_generic=False)
            return {f"{self.default_provider.upper()}_API_KEY": key.value} if key else {}
        variable_names = model.endpoint.spec.key_variables if model.endpoint else ()
        return {variable_names[0]: model.api_key} if variable_names and model.api_key else {}


async def _build_request(context: StepContext, step: Step, agent: AgentDefinition) -> UserMessage:
    """Return the user message for `step`, followed by the prompt and skills of `agent`."""
    turn_state = context.turn.state
    tool_context = replace(context.gate.create_tool_context(turn_state.create_attachment_call()), supports_images=True)
    request = await turn_state.build_user_message(step.prompt, step.files, tool_context)
    paragraphs = [request.text, agent.prompt]
    paragraphs += map(context.session.environment.project_context.load_skill_text, agent.skills)
    if context.gate.policy.posture == "plan":
        paragraphs.append(READ_ONLY_INSTRUCTION)
    return replace(request, text="\n\n".join(filter(None, paragraphs)))


def _format_transcript(messages: Sequence[Message]) -> str:
    """Return the last `_MAX_TRANSCRIPT_CHARACTERS` of the requests and replies in `messages`, or "" if it has none."""
    entries = []
    for message in messages:
        if isinstance(message, UserMessage) and message.request:
            entries.append(f"User: {message.request}")
        elif isinstance(message, AssistantMessage) and message.text:
            entries.append(f"Agent: {message.text}")
    if not entries:
        return ""
    transcript = "\n\n".join(entries)[-_MAX_TRANSCRIPT_CHARACTERS:]
    return f"[The conversation so far]\n{transcript}\n[Its end]"
