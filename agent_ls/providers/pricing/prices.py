"""Looks up a model's prices and context window. genai-prices is slow to import, so results are cached on disk."""

import asyncio
import contextlib
import hashlib
import os
from importlib.util import find_spec
from pathlib import Path

import msgspec

from agent_ls.config.paths import get_user_cache_directory, write_private_file
from agent_ls.messages import Usage
from agent_ls.providers.catalog.endpoint import ModelEndpoint
from agent_ls.providers.pricing.rates import ModelPricing, Rates, get_current_day


class PriceCache:
    """The prices and the listed context window of the model at one endpoint, refreshed once a day."""

    def __init__(self, endpoint: ModelEndpoint) -> None:
        self._endpoint = endpoint
        self._pricing: ModelPricing | None = None
        self._pending_refresh: asyncio.Future[ModelPricing] | None = None
        self._configured_rates = _get_configured_rates(endpoint)

    def get_cached_window(self) -> int | None:
        """Return the listed context window if it is cached, without waiting for a refresh."""
        return self._get_cached_pricing().window

    async def load_window(self) -> int | None:
        """Return the listed context window, waiting for a refresh if it is not cached."""
        return self.get_cached_window() or (await self._load_pricing()).window

    async def load_rates(self, input_tokens: int) -> Rates | None:
        """Return the rates for a request with `input_tokens`, or None if unknown. May wait for a refresh."""
        if not self._configured_rates:
            await self._load_pricing()
        return self._get_cached_rates(input_tokens)

    async def wait_for_prices(self, usage: Usage | None) -> None:
        """Wait for today's list prices if `compute_cost` needs them for `usage`."""
        if usage and usage.cost is None and not self._configured_rates:
            await self._load_pricing()

    def compute_cost(self, usage: Usage) -> float | None:
        """Return the cost of `usage` from the configured rates, else the server's report, else the list prices."""
        if usage.cost is not None and not self._configured_rates:
            return usage.cost
        rates = self._get_cached_rates(usage.input_tokens)
        return rates.compute_cost(usage) if rates else None

    def start_refresh(self) -> None:
        """Start reading the price data in a thread, unless the cache is from today or the provider is not hosted."""
        if self._pending_refresh or not self._endpoint.spec.is_hosted:
            return
        if self._get_cached_pricing().day != get_current_day():
            self._pending_refresh = asyncio.get_running_loop().run_in_executor(None, self._refresh_pricing)

    def _get_cached_rates(self, input_tokens: int) -> Rates | None:
        return self._configured_rates or self._get_cached_pricing().get_current_rates(input_tokens)

    async def _load_pricing(self) -> ModelPricing:
        """Return today's pricing, waiting for a refresh if one is due."""
        self.start_refresh()
        if self._pending_refresh:
            self._pricing = await asyncio.shield(self._pending_refresh)
            self._pending_refresh = None
        return self._get_cached_pricing()

    def _get_cached_pricing(self) -> ModelPricing:
        """Return the pricing from memory or the cache file. It may be outdated or empty."""
        if self._pricing is None:
            self._pricing = ModelPricing()
            if self._endpoint.spec.is_hosted:
                with contextlib.suppress(OSError, msgspec.DecodeError):
                    self._pricing = msgspec.json.decode(self._get_cache_path().read_bytes(), type=ModelPricing)
        return self._pricing

    def _refresh_pricing(self) -> ModelPricing:
        """Read today's pricing from genai-prices, cache it and return it. Blocks."""
        pricing = _find_current_pricing(self._endpoint)
        self._pricing = pricing
        with contextlib.suppress(OSError):
            write_private_file(self._get_cache_path(), msgspec.json.encode(pricing).decode())
        return pricing

    def _get_cache_path(self) -> Path:
        """Return the cache file for this model and the installed version of genai-prices."""
        # The package file's modification time and inode identify the version, since package metadata is slow to read.
        module_spec = find_spec("genai_prices")
        assert module_spec and module_spec.origin
        stat = os.stat(module_spec.origin)
        cache_key = f"{stat.st_mtime_ns} {stat.st_ino} {self._endpoint.spec.pricing_id} {self._endpoint.model_name}"
        return get_user_cache_directory() / "prices" / f"{hashlib.sha256(os.fsencode(cache_key)).hexdigest()[:16]}.json"


def find_window_and_rates(endpoint: ModelEndpoint) -> tuple[int | None, Rates | None]:
    """Return the listed context window and the current base rates of `endpoint`. Blocks, and bypasses the cache."""
    pricing = _find_current_pricing(endpoint) if endpoint.spec.is_hosted else ModelPricing()
    return pricing.window, _get_configured_rates(endpoint) or pricing.get_current_rates(0)


def _find_current_pricing(endpoint: ModelEndpoint) -> ModelPricing:
    from agent_ls.providers.pricing.price_source import find_pricing

    return find_pricing(endpoint.spec.pricing_id, endpoint.model_name, get_current_day())


def _get_configured_rates(endpoint: ModelEndpoint) -> Rates | None:
    """Return the rates in the user's settings, else zero rates for a self-hosted model, else None."""
    settings = endpoint.model_settings
    if settings.input is None or settings.output is None:
        return Rates(0, 0, 0, 0) if endpoint.is_self_hosted else None
    read_rate = settings.input if settings.cache_read is None else settings.cache_read
    write_rate = settings.input if settings.cache_write is None else settings.cache_write
    return Rates(settings.input, settings.output, read_rate, write_rate)
