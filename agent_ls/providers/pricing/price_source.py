"""Reads the price data that is bundled with genai-prices, without network access. Slow to import."""

from datetime import UTC, datetime, timedelta
from typing import Any

from genai_prices.data_snapshot import get_snapshot
from genai_prices.types import ModelPrice, TieredPrices

from agent_ls.providers.pricing.rates import SCHEDULE_INTERVAL_SECONDS, SECONDS_PER_DAY, ModelPricing, Rates


def find_pricing(pricing_id: str | None, model_name: str, day: int) -> ModelPricing:
    """Return the pricing of `model_name` at the provider `pricing_id` on `day`, in days since the Unix epoch.

    Without `pricing_id`, return only the vendor's context window: a reseller's prices may differ.
    """
    try:
        _, model = get_snapshot().find_provider_model(model_name, None, pricing_id, None)
    except LookupError:
        return ModelPricing(day=day)
    midnight = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(days=day)
    start_times = (
        midnight + timedelta(seconds=start) for start in range(0, SECONDS_PER_DAY, SCHEDULE_INTERVAL_SECONDS)
    )
    schedule = [_build_tiers(model.get_prices(start_time)) for start_time in start_times] if pricing_id else []
    return ModelPricing(model.context_window, schedule if all(schedule) else [], day)


def list_priced_models(pricing_id: str) -> list[str]:
    """Return the models of the provider `pricing_id` that are priced per token and not deprecated."""
    provider = next(provider for provider in get_snapshot().providers if provider.id == pricing_id)
    now = datetime.now(UTC)
    return [model.id for model in provider.models if not model.deprecated and _build_tiers(model.get_prices(now))]


def _build_tiers(price: ModelPrice) -> list[Rates]:
    """Return the rates of each tier of `price`, lowest threshold first. Empty if it has no input or output price."""
    input_price, output_price, *cache_prices = (
        getattr(price, f"{token_type}_mtok", None) for token_type in ("input", "output", "cache_read", "cache_write")
    )
    if input_price is None or output_price is None:
        return []
    prices = [input_price, output_price, *(input_price if value is None else value for value in cache_prices)]
    thresholds = {tier.start for value in prices if isinstance(value, TieredPrices) for tier in value.tiers}
    tiers = []
    for threshold in (-1, *sorted(thresholds)):
        input_rate, output_rate, read_rate, write_rate = (_get_rate(value, threshold) for value in prices)
        tiers.append(Rates(input_rate, output_rate, read_rate, write_rate, threshold))
    return tiers


def _get_rate(price: Any, threshold_tokens: int) -> float:
    """Return the rate of the flat or tiered `price` for a request just above `threshold_tokens`."""
    if isinstance(price, TieredPrices):
        rates = [price.base, *(tier.price for tier in price.tiers if tier.start <= threshold_tokens)]
        return float(rates[-1])
    return float(price)
