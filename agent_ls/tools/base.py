"""The types that define a tool: its metadata, arguments, context, output and errors."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Any, Protocol

from msgspec import Struct

from agent_ls.errors import AgentError
from agent_ls.events import Event, ToolKind
from agent_ls.frontend import AskUser
from agent_ls.messages import Image, Json
from agent_ls.policy import Decision, Policy
from agent_ls.providers.auth.redaction import SecretRedactor
from agent_ls.workspace import Workspace
from agent_ls.workspace.snapshot.command_recorder import CommandScope

if TYPE_CHECKING:
    from agent_ls.context.project_context import ProjectContext
    from agent_ls.shell.session import ShellSession
    from agent_ls.tools.diagnostics import DiagnosticsTracker


class ToolError(AgentError):
    """A tool call failed. As with any `AgentError`, the message becomes the result that the model receives."""


class ToolDeniedError(AgentError):
    """The policy or the user denied a tool call."""


class ToolArguments(Struct, frozen=True, forbid_unknown_fields=True):
    """The base class of a tool's arguments. The JSON schema that is sent to the model is derived from the subclass."""


class ToolCallOutput(Struct, frozen=True):
    """What a tool returns, before secrets are redacted and the size limit is applied."""

    text: str
    failed: bool = False
    images: tuple[Image, ...] = ()
    read_fingerprints: dict[str, str] = {}
    """The file contents that the model knows after this call, in the format of `read_tracker`."""
    touched_paths: tuple[str, ...] = ()
    """The paths that a command or patch worked on. The instruction files of their directories are loaded next."""
    is_final_answer: bool = False
    """Whether this call was the model's final answer, so that no further reply is requested."""
    exit_code: int | None = None
    """The exit code of a foreground command that did not time out."""


class AuthorizeCall(Protocol):
    """Enforces a policy decision, and asks the user if it requires approval."""

    async def __call__(self, decision: Decision, subject: str, diff: Callable[[], str] | None = None) -> None:
        """Return if `decision` allows the call or the user approves it. Otherwise raise `ToolDeniedError`.

        `subject` and the result of `diff` are displayed in the approval request.
        """


class ToolContext(Struct, frozen=True):
    """Everything that one tool call may use. A tool has no access to the session."""

    call_id: str
    checkpoint_call_id: str
    """The id under which changes are recorded: `call_id`, or `CHECK_CALL_ID` for a check."""
    turn_id: int
    """The id of the turn in whose checkpoint changes are recorded."""
    workspace: Workspace
    policy: Policy
    get_shell: Callable[[], ShellSession]
    """Returns the session's shell, which is started on first use."""
    authorize: AuthorizeCall
    ask_user: AskUser
    emit: Callable[[Event], None]
    read_fingerprints: Mapping[str, str]
    """The file contents that the model knows from the conversation so far, in the format of `read_tracker`."""
    supports_images: bool
    """Whether the model accepts image input."""
    max_result_bytes: int
    """The size limit of a result's text. It is lower for a model with a small context window."""
    redactor: SecretRedactor
    project_context: ProjectContext
    diagnostics_tracker: DiagnosticsTracker | None
    """None unless an editor reports diagnostics."""

    def record_command(self, *, writes: bool) -> AbstractAsyncContextManager[CommandScope]:
        """Return the scope in which a command runs. If it `writes`, its changes are recorded under this call."""
        return self.workspace.command(self.turn_id, writes=writes, call_id=self.checkpoint_call_id)


def is_always_read_only(arguments: ToolArguments, context: ToolContext) -> bool:
    """Return true. This is the `Tool.is_read_only` of a tool that never changes anything."""
    return True


class Tool(Struct, frozen=True):
    """A tool's metadata and its implementation."""

    name: str
    description: str
    """Model input, like the schema: rewording it changes the model's behavior."""
    arguments_type: type[ToolArguments] | type[Json]
    """The struct to which a call's arguments are converted, or `dict` for a tool that has a `schema`."""
    run: Callable[[Any, ToolContext], Awaitable[ToolCallOutput]]
    """Executes a call. It must await `ToolContext.authorize` before it reads or changes anything."""
    is_read_only: Callable[[Any, ToolContext], bool] = lambda arguments, context: False
    """Returns whether a call changes nothing, so that it may run concurrently with other read-only calls."""
    schema: Json | None = None
    """The JSON schema of a tool that takes a `dict`. It is sent unchanged, and the tool validates its own arguments."""
    kind: ToolKind = "other"
    """Selects the call's icon and layout. A read-only agent is not offered `edit` tools, and hooks are told the `path`
    argument of every kind but `other`."""
