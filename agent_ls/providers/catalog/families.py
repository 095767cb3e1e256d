"""Model capabilities by name prefix, whichever provider serves the model."""

from typing import Literal

from msgspec import Struct

from agent_ls.config import Thinking

THINKING_TOKENS_BY_EFFORT = {"none": 0, "low": 2048, "medium": 8192, "high": 16_384, "max": 24_576}
_EFFORT_ORDER = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
_STANDARD_EFFORTS = ("low", "medium", "high")


class ModelFamily(Struct, frozen=True):
    """The capabilities of the models whose names start with one of `prefixes`. The defaults suit an unknown model."""

    prefixes: tuple[str, ...] = ()
    """Matched against the name after its last slash, in lower case and with dots replaced by dashes."""
    efforts: tuple[str, ...] | None = None
    """The supported reasoning efforts, lowest first. Empty if it supports none, and None if unknown."""
    uses_thinking_budget: bool = False
    """Whether the API takes a number of thinking tokens instead of an effort name."""
    supports_images: bool = False
    max_output_tokens: int = 16_000
    max_window_tokens: int | None = None
    """An upper bound on the context window from the price data."""
    supports_reasoning: bool = True
    edit_tool: Literal["edit", "apply_patch"] = "edit"
    switch_advice: str | None = None

    def select_effort(self, level: Thinking | None) -> str | None:
        """Return the lowest supported effort at or above `level`, else the highest. None means to send no effort."""
        if self.efforts == () or (self.efforts is None and level is None):
            return None
        efforts = self.efforts or ("none", *_STANDARD_EFFORTS)
        requested_index = _EFFORT_ORDER.index("none" if level == "off" else level or "medium")
        return next((effort for effort in efforts if _EFFORT_ORDER.index(effort) >= requested_index), efforts[-1])


def _create_claude_family(
    *prefixes: str, efforts: tuple[str, ...], uses_thinking_budget: bool = False, max_output_tokens: int = 64_000
) -> ModelFamily:
    full_prefixes = tuple(f"claude-{prefix}" for prefix in prefixes)
    return ModelFamily(
        full_prefixes, efforts, uses_thinking_budget, supports_images=True, max_output_tokens=max_output_tokens
    )


def _create_gpt_family(*prefixes: str, efforts: tuple[str, ...]) -> ModelFamily:
    # Some of these models reject more than 272,000 input tokens, and the others charge double.
    return ModelFamily(
        prefixes,
        efforts,
        supports_images=True,
        max_output_tokens=128_000,
        max_window_tokens=272_000,
        edit_tool="apply_patch",
    )


# The first match wins, so older models come first and a future model matches its vendor's last entry.
_FAMILIES = (
    _create_claude_family(
        "opus-4-6", "opus-4-7", "opus-4-8", "sonnet-4-6", efforts=("none", *_STANDARD_EFFORTS, "max")
    ),
    _create_claude_family(
        "opus-4",
        "sonnet-4",
        "haiku-4",
        efforts=("none", *_STANDARD_EFFORTS, "max"),
        uses_thinking_budget=True,
        max_output_tokens=32_000,
    ),
    _create_claude_family("", efforts=(*_STANDARD_EFFORTS, "max")),
    ModelFamily(("gpt-oss",), _STANDARD_EFFORTS, max_output_tokens=32_000),
    ModelFamily(("gpt-3",), (), supports_reasoning=False, max_output_tokens=4096),
    ModelFamily(("gpt-4", "chatgpt", "gpt-chat", "gpt-5-chat"), (), supports_reasoning=False, supports_images=True),
    ModelFamily(("o1", "o3", "o4"), _STANDARD_EFFORTS, max_output_tokens=64_000),
    _create_gpt_family("gpt-5-1-codex", "gpt-5-codex", "codex", efforts=_STANDARD_EFFORTS),
    _create_gpt_family("gpt-5-2-codex", "gpt-5-3-codex", efforts=(*_STANDARD_EFFORTS, "xhigh")),
    _create_gpt_family("gpt-5-1", efforts=("none", *_STANDARD_EFFORTS)),
    _create_gpt_family(
        "gpt-5-2", "gpt-5-3", "gpt-5-4", "gpt-5-5", "gpt-5-6", efforts=("none", *_STANDARD_EFFORTS, "xhigh")
    ),
    ModelFamily(
        ("gpt-5",),
        ("minimal", *_STANDARD_EFFORTS),
        supports_images=True,
        max_output_tokens=128_000,
        max_window_tokens=272_000,
    ),
    _create_gpt_family("gpt-6", "gpt-7", efforts=(*_STANDARD_EFFORTS, "xhigh")),
    ModelFamily(
        ("gemini-2-5-pro",),
        (*_STANDARD_EFFORTS, "max"),
        uses_thinking_budget=True,
        supports_images=True,
        max_output_tokens=64_000,
    ),
    ModelFamily(
        ("gemini-2-5",),
        ("none", *_STANDARD_EFFORTS, "max"),
        uses_thinking_budget=True,
        supports_images=True,
        max_output_tokens=64_000,
    ),
    ModelFamily(("gemini-3-pro",), ("low", "high"), supports_images=True, max_output_tokens=64_000),
    ModelFamily(("gemini",), _STANDARD_EFFORTS, supports_images=True, max_output_tokens=64_000),
    ModelFamily(("kimi-k2-5", "kimi-k2-6", "kimi-k2-7"), (), supports_images=True, max_output_tokens=32_000),
    ModelFamily(
        ("kimi-k3", "k3"),
        ("low", "high", "max"),
        supports_images=True,
        max_output_tokens=64_000,
        switch_advice="Kimi K3 needs its own reasoning from every earlier step, and works worse without it. "
        "Start a fresh conversation with /new.",
    ),
    ModelFamily(("deepseek-flash", "deepseek-v4-flash"), ("none", "low", "high", "max"), max_output_tokens=64_000),
    ModelFamily(("deepseek-v4",), ("none", "high", "max"), max_output_tokens=64_000),
    ModelFamily(("glm-4-5v", "glm-4-6v", "glm-5v"), supports_images=True),
    ModelFamily(("glm-5-3", "glm-5-4"), ("low", "high", "max"), max_output_tokens=64_000),
    ModelFamily(
        ("grok-4-3", "grok-4-5", "grok-4-6", "grok-4-7"),
        _STANDARD_EFFORTS,
        supports_images=True,
        max_output_tokens=32_000,
    ),
    ModelFamily(("grok-4",), (), supports_images=True, max_output_tokens=32_000),
    ModelFamily(("grok-code",), ()),
    ModelFamily(
        ("mistral-small-latest", "mistral-medium-3-5", "mistral-medium-latest"), ("none", "high"), supports_images=True
    ),
    ModelFamily(
        ("mistral-large", "mistral-medium", "pixtral", "llava", "llama-4", "qwen2-5-vl", "qwen3-vl"),
        supports_images=True,
    ),
)


def find_model_family(model_name: str) -> ModelFamily:
    """Return the first family that matches `model_name`, else the defaults for an unknown model."""
    name = model_name.rpartition("/")[2].lower().replace(".", "-")
    return next((family for family in _FAMILIES if name.startswith(family.prefixes)), ModelFamily())
