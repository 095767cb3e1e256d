"""Selects a session's model, and owns the models that the session has opened."""

import asyncio
from typing import Any

from msgspec.structs import replace

from agent_ls.config import Config, Thinking
from agent_ls.config.layers import OPTIONS_SOURCE
from agent_ls.config.settings import ProviderSettings
from agent_ls.errors import AgentError, UsageError
from agent_ls.providers import factory
from agent_ls.providers.base import Model
from agent_ls.providers.catalog.specs import DEFAULT_EMBEDDED_MODEL, EMBEDDED_PROVIDER

_LISTING_TIMEOUT_SECONDS = 3
_UNBOUNDED_TOKENS = 10**9


class ModelPool:
    """Opens each model once, by its `PROVIDER/NAME` id, and closes all of them with the session."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._open_models: dict[str, Model] = {}
        self._outdated_models: list[Model] = []
        self._ids_by_provider: dict[str, list[str]] = {}
        self._context_windows: dict[str, int] = {}
        self._detected_id: str | None = None
        self.selected_id = config.settings.model if config.sources.get("model") == OPTIONS_SOURCE else None
        """The model that the user selected with an option or a command. Only this overrides a resumed session's."""

    def open_model(self, model_id: str) -> Model:
        """Return the model `model_id`, opening it on first use. Raises `UsageError` if the id is invalid."""
        if model_id not in self._open_models:
            self._open_models[model_id] = factory.open_model(model_id, self._config)
        return self._open_models[model_id]

    def get_model_id(self, conversation_model_id: str | None) -> str | None:
        """Return the selected model, else the one that the conversation last used, else the configured one."""
        return self.selected_id or conversation_model_id or self._config.settings.model

    async def resolve_model_id(self, conversation_model_id: str | None) -> str:
        """Return `get_model_id`, else a default for the available keys and servers. Raises `UsageError` if none."""
        if model_id := self.get_model_id(conversation_model_id) or self._detected_id:
            return model_id
        self._detected_id = await factory.detect_default_model(self._config)
        return self._detected_id

    async def open_main_model(self, conversation_model_id: str | None) -> Model:
        """Return the model for the next turn of a conversation that last used `conversation_model_id`."""
        return await self._open_priced_model(await self.resolve_model_id(conversation_model_id))

    async def open_subagent_model(self, main_model: Model, model_id: str) -> Model:
        """Return the model `model_id` of an agent definition.

        With `base_url` set, it must have the provider of `main_model`: that URL must not receive another one's key.
        """
        allowed_providers = (main_model.id.partition("/")[0], EMBEDDED_PROVIDER)
        if self._config.settings.base_url and model_id.partition("/")[0] not in allowed_providers:
            raise UsageError(
                f"base_url is set for {main_model.id}, so {model_id} cannot be used.", fix="Set it under [providers]."
            )
        return await self._open_priced_model(model_id)

    def open_small_model(self, main_model_id: str) -> Model:
        """Return the model that writes summaries and classifies requests when the main one is `main_model_id`."""
        return self.open_model(factory.get_small_model_id(main_model_id, self._config))

    async def _open_priced_model(self, model_id: str) -> Model:
        """Return the model `model_id`. Raise `UsageError` if `max_cost` is set and its price is unknown."""
        model = self.open_model(model_id)
        if self._config.settings.max_cost is not None and not await model.has_price():
            raise UsageError(
                f"The price of {model.id} is unknown, so --max-cost cannot be enforced.",
                fix="Set its prices under [providers] in your config, or remove the limit.",
            )
        return model

    async def get_context_window(self, model_id: str) -> int:
        """Return the context window of `model_id` for display. It is cached, so a local server is queried once."""
        if model_id not in self._context_windows:
            self._context_windows[model_id] = await self.open_model(model_id).get_context_window(_UNBOUNDED_TOKENS)
        return self._context_windows[model_id]

    async def list_model_ids(self, provider: str) -> list[str]:
        """Return the models that `provider` lists, or those in the price data if it does not respond."""
        from agent_ls.providers.catalog.listing import fetch_provider_models, list_offline_models

        if provider == EMBEDDED_PROVIDER:
            return [f"{EMBEDDED_PROVIDER}/{DEFAULT_EMBEDDED_MODEL}"]
        if provider not in self._ids_by_provider:
            try:
                models = await fetch_provider_models(provider, self._config, timeout_seconds=_LISTING_TIMEOUT_SECONDS)
            except AgentError:
                models = await asyncio.to_thread(list_offline_models, provider, self._config)
            self._ids_by_provider[provider] = [f"{provider}/{model.name}" for model in models]
        return self._ids_by_provider[provider]

    @property
    def thinking(self) -> Thinking | None:
        return self._config.settings.thinking

    def set_thinking(self, level: Thinking | None) -> None:
        self._update_settings(thinking=level)

    def set_providers(self, providers: dict[str, ProviderSettings]) -> None:
        """Reopen all models with `providers`. Call it after a provider's key or URL has changed."""
        self._ids_by_provider.clear()
        self._update_settings(providers=providers)

    def _update_settings(self, **settings: Any) -> None:
        """Apply `settings` to models opened from now on. Open ones are not closed, since a turn may be using them."""
        self._config = replace(self._config, settings=replace(self._config.settings, **settings))
        self._outdated_models += self._open_models.values()
        self._open_models = {}

    async def close_outdated_models(self) -> None:
        """Close the models that were opened with earlier settings. No turn may be running."""
        while self._outdated_models:
            await self._outdated_models.pop().aclose()

    async def aclose(self) -> None:
        self._update_settings()
        await self.close_outdated_models()
