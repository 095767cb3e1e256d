"""Settings for embedded models. A small model cannot follow the standard prompt, so it gets a short one."""

import json
import os
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from agent_ls.messages import ToolSpec
from agent_ls.providers.base import ModelCapabilities


class ModelProfile(Struct, frozen=True):
    """How an embedded model is prompted and sampled."""

    capabilities: ModelCapabilities = ModelCapabilities()
    context_window: int = 32_768
    """Applies even if the model supports more tokens, because its key-value cache must fit in memory."""
    max_output_tokens: int = 8192
    temperature: float | None = None
    post_edit_instruction: str = ""
    """Appended to the result of a successful edit, for a model that would otherwise repeat the edit."""


def _create_tool_spec(name: str, description: str, *parameter_names: str) -> ToolSpec:
    """Return the spec of a tool whose parameters are all required strings."""
    properties = {parameter_name: {"type": "string"} for parameter_name in parameter_names}
    return ToolSpec(name, description, {"type": "object", "properties": properties, "required": list(parameter_names)})


_SMALL_MODEL_PROFILE = ModelProfile(
    ModelCapabilities(
        system_prompt="You are a coding assistant. You carry out the user's request on the files of their project "
        "by calling a function. Copy paths and text exactly as the user gives them.",
        tools=(
            _create_tool_spec(
                "edit", "Replace old_string with new_string in a file.", "path", "old_string", "new_string"
            ),
            _create_tool_spec("read", "Show a file.", "path"),
            _create_tool_spec("write", "Create a new file.", "path", "content"),
            _create_tool_spec("bash", "Run a shell command.", "command"),
        ),
    ),
    context_window=8192,
    max_output_tokens=1024,
    temperature=0,
    post_edit_instruction="The work is done. Do not call a function. Tell me in one sentence what you changed.",
)
_PROFILES_BY_NAME_PART = {"smollm": _SMALL_MODEL_PROFILE}


def select_profile(source: str) -> ModelProfile:
    """Return the profile for `source`, which is a Hugging Face repository id or an absolute directory.

    A directory can have any name, so a small window in its `config.json` also selects the small profile.
    """
    matching_profiles = (profile for part, profile in _PROFILES_BY_NAME_PART.items() if part in source.lower())
    profile = next(matching_profiles, ModelProfile())
    if not os.path.isabs(source):
        return profile
    try:
        window = int(json.loads(Path(source, "config.json").read_bytes())["max_position_embeddings"])
    except OSError, ValueError, LookupError, TypeError:
        return profile
    if window <= _SMALL_MODEL_PROFILE.context_window:
        profile = _SMALL_MODEL_PROFILE
    return replace(profile, context_window=min(window, profile.context_window))
