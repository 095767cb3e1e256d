"""Converts the settings to ACP modes and config options. Clients support one or the other, so both are sent."""

from collections.abc import Sequence

from agent_ls.app.agent import Agent
from agent_ls.events import Option
from agent_ls.messages import Json

SETTINGS = {"posture": ("Posture", "mode"), "model": ("Model", "model"), "thinking": ("Thinking", "thought_level")}
"""The display name and the ACP category of each config option, by its id."""
UNSET_VALUE = "default"
"""The value shown for a setting that uses the provider's default."""


async def describe_settings(agent: Agent, models: Sequence[Option]) -> Json:
    """Return the `modes` and `configOptions` fields of a response that opens a session."""
    status = await agent.get_status()
    postures = await agent.list_choices("posture")
    modes = [{"id": item.value, "name": item.value.capitalize(), "description": item.detail} for item in postures]
    return {
        "modes": {"currentModeId": status.posture, "availableModes": modes},
        "configOptions": [
            _build_select_option("posture", status.posture, postures),
            _build_select_option("model", status.model, models),
            _build_select_option("thinking", status.thinking, await agent.list_choices("thinking")),
        ],
    }


def _build_select_option(setting: str, current_value: str | None, choices: Sequence[Option]) -> Json:
    """Return the config option for `setting`. `current_value` is listed first if it is not among `choices`."""
    name, category = SETTINGS[setting]
    current_value = current_value or UNSET_VALUE
    choices_by_value = {choice.value: choice for choice in choices}
    if current_value not in choices_by_value:
        choices_by_value = {current_value: Option(current_value)} | choices_by_value
    options = [
        {"value": choice.value, "name": choice.value if setting == "model" else choice.value.capitalize()}
        | ({"description": choice.detail} if choice.detail else {})
        for choice in choices_by_value.values()
    ]
    return {
        "id": setting,
        "name": name,
        "category": category,
        "type": "select",
        "currentValue": current_value,
        "options": options,
    }
