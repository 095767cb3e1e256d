"""The built-in providers. Each is a `ProviderSpec` on top of one of the API formats."""

from typing import Literal

from msgspec import Struct, field

from agent_ls.config.settings import ApiFormatName
from agent_ls.messages import Json

_INCLUDE_USAGE = {"stream_options": {"include_usage": True}}


class ProviderSpec(Struct, frozen=True):
    """A provider's base URL, key variables, default models and API quirks."""

    base_url: str | None = None
    key_variables: tuple[str, ...] = ()
    default_model: str | None = None
    small_model: str | None = None
    """An inexpensive model for summaries and classification."""
    api_format: ApiFormatName = "openai-chat"
    api_formats_by_prefix: dict[str, ApiFormatName] = {}
    """Overrides `api_format` for the models whose names start with a prefix."""
    needs_key: bool = True
    pricing_id: str | None = None
    """The provider's id in genai-prices. Setting it also marks the provider as hosted: see `is_hosted`."""
    local_server: Literal["ollama", "lmstudio"] | None = None
    """The server program, if the user runs it. It can be queried for the loaded model's context window."""
    key_check_path: str | None = "/models"
    """A path that requires the key and costs nothing to request."""
    session_header: str | None = None
    """The header in which the session id is sent."""
    headers_by_variable: dict[str, str] = {}
    """Maps an environment variable to the header in which its value is sent."""
    gateway_headers: dict[str, str] = {}
    """Also sent if any variable in `headers_by_variable` is set."""
    supports_cache_key: bool = False
    """Whether the provider routes requests by `prompt_cache_key`."""

    # The remaining fields apply only to the Chat Completions format.
    extra_fields: Json = field(default_factory=lambda: _INCLUDE_USAGE)
    """Added to every request body."""
    output_limit_field: str = "max_tokens"
    thinking_style: Literal["effort", "switch", "nested"] = "effort"
    """`effort` sends `reasoning_effort`, `switch` also sends `thinking.type`, and `nested` sends `reasoning.effort`."""
    thinking_fields: Json = {}
    """Added to the `thinking` object of the `switch` style."""
    reasoning_replay: Literal["as_received", "always", "never", "details", "chunks"] = "as_received"
    """How earlier reasoning is sent back: in the field in which it arrived (`as_received`), as `reasoning_content` on
    every assistant message (`always`), as `reasoning_details` (`details`), or as a thinking chunk (`chunks`)."""
    cache_control_prefixes: tuple[str, ...] = ()
    """Name prefixes of the models that cache a prompt only if it has `cache_control`."""
    call_id_pattern: str = r"[\w.:-]{1,40}"
    allows_user_after_tool: bool = True
    """Whether a user message may directly follow a tool result."""

    @property
    def is_hosted(self) -> bool:
        """Whether this is a hosted service, where a name identifies a model. On a user's server it may be any model."""
        return bool(self.pricing_id or self.api_formats_by_prefix)

    def get_api_format(self, model_name: str) -> ApiFormatName:
        for prefix, api_format in self.api_formats_by_prefix.items():
            if model_name.startswith(prefix):
                return api_format
        return self.api_format


# If no model is configured, the first provider that has a key is used.
PROVIDERS = {
    "anthropic": ProviderSpec(
        "https://api.anthropic.com/v1",
        ("ANTHROPIC_API_KEY",),
        "claude-sonnet-5-6",
        "claude-haiku-5-5",
        api_format="anthropic",
        pricing_id="anthropic",
    ),
    "openai": ProviderSpec(
        "https://api.openai.com/v1",
        ("OPENAI_API_KEY",),
        "gpt-6.2-sol",
        "gpt-6-luna",
        api_format="openai-responses",
        pricing_id="openai",
        supports_cache_key=True,
        output_limit_field="max_completion_tokens",
    ),
    "google": ProviderSpec(
        "https://generativelanguage.googleapis.com/v1beta",
        ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        "gemini-3.8-flash",
        "gemini-3.5-flash-lite",
        api_format="gemini",
        pricing_id="google",
    ),
    "zai": ProviderSpec(
        "https://api.z.ai/api/paas/v4",
        ("ZAI_API_KEY", "ZHIPU_API_KEY"),
        "glm-5.3",
        "glm-5.3-flash",
        pricing_id="zai",
        headers_by_variable={"ZAI_TOKEN": "x-token", "ZAI_CHAT_ID": "x-chat-id", "ZAI_USER_ID": "x-user-id"},
        gateway_headers={"x-z-ai-from": "Z"},
        extra_fields=_INCLUDE_USAGE | {"tool_stream": True},
        thinking_style="switch",
        thinking_fields={"clear_thinking": False},
        reasoning_replay="always",
    ),
    "moonshot": ProviderSpec(
        "https://api.moonshot.ai/v1",
        ("MOONSHOT_API_KEY", "MOONSHOTAI_API_KEY"),
        "kimi-k3",
        "kimi-k2.7-code",
        pricing_id="moonshotai",
        reasoning_replay="always",
    ),
    "deepseek": ProviderSpec(
        "https://api.deepseek.com",
        ("DEEPSEEK_API_KEY",),
        "deepseek-v4-pro",
        "deepseek-flash",
        pricing_id="deepseek",
        thinking_style="switch",
        reasoning_replay="always",
    ),
    "groq": ProviderSpec(
        "https://api.groq.com/openai/v1",
        ("GROQ_API_KEY",),
        "openai/gpt-oss-120b",
        "openai/gpt-oss-20b",
        pricing_id="groq",
        reasoning_replay="never",
    ),
    "mistral": ProviderSpec(
        "https://api.mistral.ai/v1",
        ("MISTRAL_API_KEY",),
        "mistral-large-4",
        "mistral-small-latest",
        pricing_id="mistral",
        session_header="x-affinity",
        supports_cache_key=True,
        extra_fields={},
        reasoning_replay="chunks",
        call_id_pattern=r"[a-zA-Z0-9]{9}",
        allows_user_after_tool=False,
    ),
    "xai": ProviderSpec(
        "https://api.x.ai/v1",
        ("XAI_API_KEY",),
        "grok-4.7",
        "grok-4.3",
        api_format="openai-responses",
        pricing_id="x-ai",
        supports_cache_key=True,
    ),
    "together": ProviderSpec(
        "https://api.together.ai/v1",
        ("TOGETHER_API_KEY",),
        "moonshotai/Kimi-K3",
        "zai-org/GLM-5.3-Flash",
        pricing_id="together",
    ),
    "openrouter": ProviderSpec(
        "https://openrouter.ai/api/v1",
        ("OPENROUTER_API_KEY",),
        "anthropic/claude-sonnet-5.6",
        "z-ai/glm-5.3-flash",
        pricing_id="openrouter",
        key_check_path="/key",
        session_header="x-session-id",
        thinking_style="nested",
        reasoning_replay="details",
        cache_control_prefixes=("anthropic/",),
        call_id_pattern=r"[\w.:-]{1,64}",
    ),
    "opencode": ProviderSpec(
        "https://opencode.ai/zen/v1",
        ("OPENCODE_API_KEY",),
        "kimi-k3",
        "glm-5.3-flash",
        api_formats_by_prefix={
            "claude-": "anthropic",
            "gpt-": "openai-responses",
            "grok-": "openai-responses",
            "muse-": "openai-responses",
            "gemini-": "gemini",
        },
        key_check_path=None,
        session_header="x-opencode-session",
        supports_cache_key=True,
        reasoning_replay="always",
    ),
    "ollama": ProviderSpec("http://localhost:11434/v1", ("OLLAMA_API_KEY",), needs_key=False, local_server="ollama"),
    "lmstudio": ProviderSpec("http://127.0.0.1:1234/v1", ("LM_API_TOKEN",), needs_key=False, local_server="lmstudio"),
    "custom": ProviderSpec(needs_key=False),
}

EMBEDDED_PROVIDER = "local"
DEFAULT_EMBEDDED_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
