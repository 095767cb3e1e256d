"""Selects and opens models. Opening is cheap: nothing is contacted or loaded until the first request."""

from contextlib import suppress
from typing import TYPE_CHECKING

from msgspec.structs import replace

from agent_ls.config import Config
from agent_ls.config.layers import OPTIONS_SOURCE
from agent_ls.errors import AgentError, NotConnected, UsageError
from agent_ls.providers.auth.keys import get_key_sources
from agent_ls.providers.base import Model
from agent_ls.providers.catalog.endpoint import (
    get_provider_spec,
    is_loopback_url,
    parse_base_url,
    resolve_model_endpoint,
    split_model_id,
)
from agent_ls.providers.catalog.specs import DEFAULT_EMBEDDED_MODEL, EMBEDDED_PROVIDER, PROVIDERS

if TYPE_CHECKING:
    from agent_ls.providers.catalog.listing import ListedModel

_DETECTION_TIMEOUT_SECONDS = 1


def open_model(model_id: str, config: Config) -> Model:
    """Return the model `model_id`. Raises `UsageError` if the id is invalid, or a key or base URL is missing."""
    provider, model_name = split_model_id(model_id)
    if provider == EMBEDDED_PROVIDER:
        from agent_ls.providers.local.model import LocalModel

        return LocalModel(model_name, config)
    from agent_ls.providers.remote_model import RemoteModel

    return RemoteModel(resolve_model_endpoint(provider, model_name, config), config)


def get_small_model_id(model_id: str, config: Config) -> str:
    """Return the model for summaries and classification when the main model is `model_id`.

    That is the `small_model` setting, else the provider's small model, else `model_id`.
    """
    provider, _ = split_model_id(model_id)
    settings = config.settings
    if settings.small_model:
        # With `base_url` set, another provider's model would contact another host or send its key to this one.
        if settings.base_url and split_model_id(settings.small_model)[0] not in (provider, EMBEDDED_PROVIDER):
            return model_id
        return settings.small_model
    small_model_name = None if provider == EMBEDDED_PROVIDER else get_provider_spec(provider, config).small_model
    return f"{provider}/{small_model_name}" if small_model_name else model_id


async def detect_default_model(config: Config) -> str:
    """Return the default model of the first provider that has a key, else a model of a running local server.

    Raises `UsageError` if there is neither.
    """
    base_url = config.settings.base_url
    # A key that the user did not select must not be sent to a remote host other than its provider's.
    if not base_url or is_loopback_url(parse_base_url(base_url)):
        for provider in get_key_sources(config):
            if model_name := get_provider_spec(provider, config).default_model:
                return f"{provider}/{model_name}"
    if base_url:
        raise UsageError("base_url is set but no model is.", fix="Pass --model custom/NAME, or another PROVIDER/NAME.")
    if model_id := await find_local_server_model(config):
        return model_id
    raise NotConnected(
        "No model is set up.",
        fix=(
            "Run `agent-ls connect` to add a provider's key, start Ollama or LM Studio, or try the "
            f"small embedded model with --model {EMBEDDED_PROVIDER}/{DEFAULT_EMBEDDED_MODEL}."
        ),
    )


def get_active_providers(config: Config) -> list[str]:
    """Return the configured model's provider and, unless `base_url` is set, every provider that has a key."""
    configured_providers = [split_model_id(config.settings.model)[0]] if config.settings.model else []
    if config.settings.base_url:
        return configured_providers or ["custom"]
    return list(dict.fromkeys([*configured_providers, *get_key_sources(config)]))


def scope_config_to_provider(provider: str, config: Config) -> Config:
    """Return `config` adjusted for a command that names `provider`.

    A configured `base_url` belongs to the configured model, so it applies to another provider only if it was passed
    as an option.
    """
    settings = config.settings
    if not settings.model or split_model_id(settings.model)[0] == provider or not settings.base_url:
        return config
    if config.sources.get("base_url") == OPTIONS_SOURCE:
        return replace(config, settings=replace(settings, model=None))
    return replace(config, settings=replace(settings, base_url=None))


async def list_provider_models(provider: str, config: Config, *, offline: bool) -> list[ListedModel]:
    """Return the models of `provider`: from its API, or from local data if `offline` is true."""
    from agent_ls.providers.catalog.listing import ListedModel, fetch_provider_models, list_offline_models
    from agent_ls.providers.local.profiles import select_profile

    if provider == EMBEDDED_PROVIDER:
        return [ListedModel(DEFAULT_EMBEDDED_MODEL, select_profile(DEFAULT_EMBEDDED_MODEL).context_window)]
    config = scope_config_to_provider(provider, config)
    return list_offline_models(provider, config) if offline else await fetch_provider_models(provider, config)


async def find_local_server_model(config: Config) -> str | None:
    """Return the id of the first chat model of a running Ollama or LM Studio server, if any."""
    from agent_ls.providers.catalog.listing import fetch_provider_models

    for provider in (name for name, spec in PROVIDERS.items() if spec.local_server):
        with suppress(AgentError):
            if models := await fetch_provider_models(provider, config, timeout_seconds=_DETECTION_TIMEOUT_SECONDS):
                return f"{provider}/{models[0].name}"
    return None
