"""Every configuration key, with its default."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

Posture = Literal["plan", "ask", "auto", "full"]
"""The permission mode."""
Thinking = Literal["off", "low", "medium", "high", "max"]
Behavior = Literal["off", "verify", "shadow", "strict"]
Theme = Literal["default", "light", "ember", "gruvbox", "dracula", "mono"]
ApiFormatName = Literal["openai-chat", "openai-responses", "anthropic", "gemini"]
"""The API format of a provider."""
_PositiveInt = Annotated[int, Meta(gt=0)]
_PositiveFloat = Annotated[float, Meta(gt=0)]
_Price = Annotated[float, Meta(ge=0)]


class _Table(Struct, frozen=True, forbid_unknown_fields=True):
    """The base of every config table. An unknown key is an error, because ignoring a typo could drop a deny rule."""


class Permissions(_Table, frozen=True):
    """The `[permissions]` table: the three lists of rules, and the secret patterns."""

    allow: tuple[str, ...] = ()
    ask: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()
    secrets: tuple[str, ...] = ()
    """Additional patterns of files that are treated like `.env`."""


class SandboxSettings(_Table, frozen=True):
    """The `[sandbox]` table."""

    writable: tuple[str, ...] = ()
    network: bool = False
    env: tuple[str, ...] = ()
    """The environment variables that sandboxed commands receive although their names look secret."""


class RetentionSettings(_Table, frozen=True):
    """The `[checkpoints]` table: the age and the total size at which checkpoints are deleted."""

    days: _PositiveFloat = 30
    megabytes: _PositiveFloat = 1024


class ModelSettings(_Table, frozen=True):
    """The prices and limits of one model. Prices are in US dollars per million tokens."""

    input: _Price | None = None
    output: _Price | None = None
    cache_read: _Price | None = None
    cache_write: _Price | None = None
    context_window: _PositiveInt | None = None
    max_output: _PositiveInt | None = None
    images: bool | None = None
    wire: ApiFormatName | None = None


class ProviderSettings(_Table, frozen=True):
    """A `[providers.NAME]` table: a custom provider, or overrides for a built-in one."""

    base_url: str | None = None
    wire: ApiFormatName | None = None
    headers: dict[str, str] = {}
    key_env: str | None = None
    key_command: str | None = None
    key_header: str | None = None
    """The header in which the key is sent without a prefix, if not the API format's default header."""
    like: str | None = None
    """A built-in provider whose API format, quirks and prices this one shares."""
    models: dict[str, ModelSettings] = {}


class CheckSettings(_Table, frozen=True):
    """An entry of `checks`: a command that verifies a turn's changes. `timeout` is in seconds."""

    command: str
    paths: tuple[str, ...] = ()
    """The check runs only if a changed file matches one of these globs. If empty, it always runs."""
    cwd: str | None = None
    timeout: _PositiveFloat = 600


class McpSettings(_Table, frozen=True):
    """An `[mcp.NAME]` table: a server that is started with `command` or reached at `url`."""

    command: str | None = None
    args: tuple[str, ...] = ()
    env: dict[str, str] = {}
    url: str | None = None
    headers: dict[str, str] = {}
    enabled: bool = True


class AgentSettings(_Table, frozen=True):
    """An `[agents.NAME]` table: the definition of a subagent."""

    description: str = ""
    prompt: str = ""
    model: str | None = None
    tools: tuple[str, ...] | None = None
    read_only: bool = False
    skills: tuple[str, ...] = ()


class ActionSettings(_Table, frozen=True):
    """An `[actions.NAME]` table: a user-defined code action."""

    prompt: str
    title: str | None = None
    read_only: bool = False


class WebfetchSettings(_Table, frozen=True):
    """The `[webfetch]` table."""

    allow_private: tuple[str, ...] = ()
    """Hosts that may be fetched although their address is not public."""


class Settings(_Table, frozen=True):
    """The top-level keys, which docs/configuration.md describes."""

    model: str | None = None
    small_model: str | None = None
    base_url: str | None = None
    posture: Posture = "ask"
    thinking: Thinking | None = None
    context_window: Annotated[int, Meta(ge=2000)] | None = None
    tools: tuple[str, ...] | None = None
    max_steps: _PositiveInt = 500
    max_cost: _PositiveFloat | None = None
    timeout: _PositiveFloat = 3600
    instructions: tuple[str, ...] = ()
    repo_map: Annotated[int, Meta(ge=0)] = 0
    checks: tuple[str | CheckSettings, ...] = ()
    behavior: Behavior = "verify"
    auto_commit: bool = False
    runtime: str | None = None
    runtime_command: str | None = None
    plugins: tuple[str, ...] = ()
    theme: Theme | None = None
    ascii: bool = False
    auto_resume: bool = False
    actions: dict[str, ActionSettings] = {}
    agents: dict[str, AgentSettings] = {}
    mcp: dict[str, McpSettings] = {}
    webfetch: WebfetchSettings = field(default_factory=WebfetchSettings)
    permissions: Permissions = field(default_factory=Permissions)
    sandbox: SandboxSettings = field(default_factory=SandboxSettings)
    checkpoints: RetentionSettings = field(default_factory=RetentionSettings)
    providers: dict[str, ProviderSettings] = {}
