"""Lists and applies the settings that the user can change within a session."""

import asyncio
import time
from typing import Any, Literal, get_args

from agent_ls.config import Posture, Thinking
from agent_ls.engine.session import Session
from agent_ls.errors import AgentError, UsageError
from agent_ls.events import Option, SettingsChanged

_POSTURE_DESCRIPTIONS = {
    "plan": "Read only",
    "ask": "Ask before edits and commands",
    "auto": "Edit freely, and run commands in the sandbox",
    "full": "Never ask",
}
_MAX_SESSION_CHOICES = 500
_ThinkingChoice = Literal["default", Thinking]


async def list_choices(session: Session, setting: str) -> list[Option]:
    """Return the values of `setting` (model, provider, posture, thinking or session), with the current one marked."""
    match setting:
        case "posture":
            descriptions = _POSTURE_DESCRIPTIONS.items()
            return [Option(name, text, current=name == session.policy.posture) for name, text in descriptions]
        case "thinking":
            current_level = session.models.thinking or "default"
            return [Option(level, current=level == current_level) for level in get_args(_ThinkingChoice)]
        case "session":
            return [
                Option(
                    info.id, info.title, time.strftime("%Y-%m-%d", time.localtime(info.updated)), info.id == session.id
                )
                for info in session.history.store.list_sessions()[:_MAX_SESSION_CHOICES]
            ]
        case "model":
            return await _list_model_choices(session, await get_current_model_id(session) or "")
        case "provider":
            return _list_provider_choices(session, await get_current_model_id(session) or "")
    raise UsageError(f"There is no setting {setting!r}.", fix="Use model, provider, posture, thinking or session.")


async def get_current_model_id(session: Session) -> str | None:
    """Return the model that the next turn would use, or None if none is configured."""
    session.refresh_conversation()
    try:
        return await session.models.resolve_model_id(session.history.conversation.model_id)
    except UsageError:
        return None


def _list_provider_choices(session: Session, current_model_id: str) -> list[Option]:
    from agent_ls.providers.auth.keys import get_key_sources
    from agent_ls.providers.catalog.endpoint import get_provider_names, get_provider_spec

    def get_group(provider: str) -> str:
        spec = get_provider_spec(provider, session.config)
        user_settings = session.config.settings.providers.get(provider)
        if spec.local_server:
            return "local"
        return "hosted" if spec.base_url or (user_settings and user_settings.base_url) else "custom"

    connected = get_key_sources(session.config)
    return [
        Option(name, "connected" if name in connected else "", get_group(name), current_model_id.startswith(f"{name}/"))
        for name in get_provider_names(session.config)
    ]


async def _list_model_choices(session: Session, current_model_id: str) -> list[Option]:
    """Return the current model, then the models of its provider and of every other provider in use."""
    from agent_ls.providers.factory import get_active_providers

    providers = dict.fromkeys(filter(None, [current_model_id.partition("/")[0], *get_active_providers(session.config)]))
    id_lists = await asyncio.gather(*map(session.models.list_model_ids, providers))
    model_ids = dict.fromkeys(filter(None, [current_model_id, *(item for ids in id_lists for item in ids)]))
    return [Option(item, group=item.partition("/")[0], current=item == current_model_id) for item in model_ids]


async def apply_choices(
    session: Session, *, model: str | None = None, posture: str | None = None, thinking: str | None = None
) -> str | None:
    """Apply the given values, and return any advice about switching to `model`.

    A permission mode applies from the next tool call on, and a model or thinking level from the next turn.
    """
    new_posture = None if posture is None else parse_choice("posture", posture, Posture)
    thinking_level = None if thinking is None else parse_choice("thinking level", thinking, _ThinkingChoice)
    conversation = session.history.conversation
    advice = None
    if model is not None:
        new_model = session.models.open_model(model)
        session.refresh_conversation()
        if conversation.model_id not in (None, new_model.id):
            advice = new_model.capabilities.switch_advice
        session.models.selected_id = new_model.id
    if new_posture:
        if new_posture == "plan" and session.policy.posture != "plan":
            session.posture_before_plan = session.policy.posture
        session.policy.posture = new_posture
    if thinking_level:
        session.models.set_thinking(None if thinking_level == "default" else thinking_level)
    model_id = session.models.get_model_id(conversation.model_id) or ""
    session.emit(SettingsChanged(model_id, session.policy.posture, session.models.thinking))
    return advice


async def get_default_model_id(session: Session, provider: str) -> str:
    """Return the catalog's default model of `provider`, else the first one that it lists."""
    from agent_ls.providers.catalog.endpoint import get_provider_spec

    if default_name := get_provider_spec(provider, session.config).default_model:
        return f"{provider}/{default_name}"
    if model_ids := await session.models.list_model_ids(provider):
        return model_ids[0]
    raise AgentError(f"{provider} lists no model.", fix=f"Choose one with /model {provider}/NAME.")


def parse_choice(setting: str, value: str, literal_type: Any) -> Any:
    """Return `value` in lower case. Raise `UsageError`, naming `setting`, unless it is a member of `literal_type`."""
    allowed_values = get_args(literal_type)
    if value.strip().lower() not in allowed_values:
        raise UsageError(f"Invalid {setting} {value.strip()!r}.", fix=f"Expected one of: {', '.join(allowed_values)}.")
    return value.strip().lower()
