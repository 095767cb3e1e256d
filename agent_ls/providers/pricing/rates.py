"""Token rates, and a model's schedule of rates. These structs are stored in the price cache."""

import time

import msgspec

from agent_ls.messages import Usage

SECONDS_PER_DAY = 86_400
SCHEDULE_INTERVAL_SECONDS = 1800
TOKENS_PER_PRICE_UNIT = 1e6


class Rates(msgspec.Struct, frozen=True, array_like=True):
    """US dollars per million tokens, for a request with more than `threshold_tokens` input tokens."""

    input: float
    output: float
    cache_read: float
    cache_write: float
    threshold_tokens: int = -1

    @property
    def max_input(self) -> float:
        """The highest rate that an input token can have: uncached, or written to the cache."""
        return max(self.input, self.cache_write)

    def compute_cost(self, usage: Usage) -> float:
        """Return the cost of `usage` in US dollars."""
        uncached_tokens = max(usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens, 0)
        cache_cost = usage.cached_tokens * self.cache_read + usage.cache_write_tokens * self.cache_write
        return (uncached_tokens * self.input + cache_cost + usage.output_tokens * self.output) / TOKENS_PER_PRICE_UNIT


class ModelPricing(msgspec.Struct, frozen=True):
    """A model's context window and list prices on one day."""

    window: int | None = None
    schedule: list[list[Rates]] = []
    """The price tiers for each half hour of the UTC day, since some prices depend on the time. Empty if unknown."""
    day: int = 0
    """Days since the Unix epoch."""

    def get_current_rates(self, input_tokens: int) -> Rates | None:
        """Return the rates that apply now to a request with `input_tokens`, or None if they are unknown."""
        if not self.schedule:
            return None
        tiers = self.schedule[int(time.time() % SECONDS_PER_DAY // SCHEDULE_INTERVAL_SECONDS)]
        return next((tier for tier in reversed(tiers) if input_tokens > tier.threshold_tokens), None)


def get_current_day() -> int:
    """Return the number of whole days since the Unix epoch."""
    return int(time.time() // SECONDS_PER_DAY)
