"""Connects a session to a provider: its URL, its key and a model."""

from msgspec import Struct
from msgspec.structs import replace

from agent_ls.app.settings import apply_choices, get_default_model_id
from agent_ls.config import Config
from agent_ls.config.settings import ProviderSettings
from agent_ls.config.writer import set_user_value
from agent_ls.engine.session import Session
from agent_ls.errors import UsageError
from agent_ls.providers.auth.keys import get_key_sources
from agent_ls.providers.auth.registration import register_key
from agent_ls.providers.catalog.endpoint import get_provider_names, get_provider_spec, parse_base_url
from agent_ls.providers.catalog.listing import fetch_provider_models
from agent_ls.providers.factory import scope_config_to_provider


class ProviderInfo(Struct, frozen=True):
    name: str
    key_source: str | None
    """The variable or file that its key comes from, or None if it has no key."""


def list_providers(config: Config) -> list[ProviderInfo]:
    sources = get_key_sources(config)
    return [ProviderInfo(name, sources.get(name)) for name in get_provider_names(config)]


async def connect_provider(
    session: Session, provider: str, key: str | None, base_url: str | None, model: str | None
) -> str:
    """Save `key` and `base_url`, select `model` or the provider's default, and return a message for the user.

    Nothing is saved unless the provider responds. Without `key`, the provider must need none or already have one.
    """
    config = session.config
    get_provider_spec(provider, config)  # Raises for an unknown provider.
    if config.settings.base_url and (base_url or scope_config_to_provider(provider, config).settings.base_url is None):
        if base_url != config.settings.base_url:
            source = config.sources.get("base_url")
            raise UsageError(
                f"base_url is set in {source}, so every request goes there.", fix="Remove it, then connect."
            )
    elif base_url:
        config = _set_provider_url(config, provider, base_url)
    remark = ""
    if key:
        remark = await register_key(provider, key, config)
    else:
        await fetch_provider_models(provider, config)
    if config is not session.config:
        set_user_value(f"providers.{provider}.base_url", base_url)
    session.environment.config = config
    session.models.set_providers(config.settings.providers)
    if model:
        model_id = f"{provider}/{model.removeprefix(f'{provider}/')}"
    else:
        model_id = await get_default_model_id(session, provider)
    await apply_choices(session, model=model_id)
    if not config.settings.model:
        set_user_value("model", model_id)
    return f"Connected to {provider}. The model is {model_id}. {remark}".rstrip()


def _set_provider_url(config: Config, provider: str, base_url: str) -> Config:
    """Return `config` with `base_url` for `provider`. Raise `UsageError` if the URL is invalid."""
    parse_base_url(base_url)
    entry = replace(config.settings.providers.get(provider, ProviderSettings()), base_url=base_url)
    return replace(config, settings=replace(config.settings, providers=config.settings.providers | {provider: entry}))
