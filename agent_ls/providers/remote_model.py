"""The `Model` implementation for HTTP APIs: retries, output token limits and cost accounting."""

import asyncio
import math
import random

from msgspec.structs import replace

from agent_ls.config import Config
from agent_ls.messages import Usage
from agent_ls.providers.auth.credentials import Credentials
from agent_ls.providers.base import (
    BudgetExceededError,
    ModelCapabilities,
    Prompt,
    ProviderError,
    Reply,
    ReplyListener,
    RetryableProviderError,
)
from agent_ls.providers.catalog.context_windows import ContextWindowResolver
from agent_ls.providers.catalog.endpoint import ModelEndpoint
from agent_ls.providers.errors import is_stale_reasoning
from agent_ls.providers.formats import load_api_format
from agent_ls.providers.formats.reader import ReplyReader
from agent_ls.providers.formats.stream import read_reply
from agent_ls.providers.formats.writer import RequestWriter
from agent_ls.providers.http import ProviderConnection
from agent_ls.providers.pricing.prices import PriceCache
from agent_ls.providers.pricing.rates import TOKENS_PER_PRICE_UNIT
from agent_ls.providers.tokens import TokenEstimator, estimate_max_text_tokens

_BACKOFF_SECONDS = (0.5, 1, 2, 4, 8)
_MIN_JITTER_FACTOR = 0.75
_MAX_TOTAL_RETRY_DELAY_SECONDS = 120
_MIN_OUTPUT_TOKENS = 64
_MAX_CACHED_CONVERSATIONS = 8


class RemoteModel:
    """A model that is served at `endpoint`."""

    def __init__(self, endpoint: ModelEndpoint, config: Config) -> None:
        family = endpoint.family
        self.id = endpoint.id
        self.capabilities = ModelCapabilities(
            family.edit_tool, family.supports_images, switch_advice=family.switch_advice
        )
        self._endpoint = endpoint
        self._credentials = Credentials(endpoint, config)
        self._connection = ProviderConnection(endpoint)
        self._prices = PriceCache(endpoint)
        self._window_resolver = ContextWindowResolver(
            endpoint, config.settings.context_window, self._prices, self._connection, self._credentials
        )
        self._writer_class, self._reader_class = load_api_format(endpoint)
        self._conversation_states: dict[str, tuple[RequestWriter, TokenEstimator]] = {}

    async def get_context_window(self, request_tokens: int) -> int:
        return await self._window_resolver.resolve_window(request_tokens)

    async def has_price(self) -> bool:
        return await self._prices.load_rates(0) is not None

    async def estimate_max_cost(self, prompt: Prompt) -> float:
        _, estimator = self._get_conversation_state(prompt.session_id)
        input_tokens = estimator.estimate_max_tokens(prompt)
        if (rates := await self._prices.load_rates(input_tokens)) is None:
            return math.inf
        output_tokens = min(
            self._endpoint.model_settings.max_output or math.inf, self._endpoint.family.max_output_tokens
        )
        return (input_tokens * rates.max_input + output_tokens * rates.output) / TOKENS_PER_PRICE_UNIT

    async def aclose(self) -> None:
        await self._connection.aclose()

    async def request_reply(self, prompt: Prompt, listener: ReplyListener) -> Reply:
        """Request a reply. Retry after a retryable error, an expired command key, or rejected earlier reasoning."""
        writer, estimator = self._get_conversation_state(prompt.session_id)
        backoff_delays = iter(_BACKOFF_SECONDS)
        total_delay_seconds = 0.0
        has_renewed_key = False
        while True:
            output_limit = await self._compute_output_limit(prompt, estimator)
            reader = self._reader_class(listener)
            try:
                await self._send_request(prompt, writer, reader, output_limit)
                await self._prices.wait_for_prices(reader.usage)
                if warning := self._window_resolver.take_warning():
                    listener.on_notice(warning)
                return reader.build_reply(self.id)
            except ProviderError as attempt_error:
                error = attempt_error
                await self._prices.wait_for_prices(reader.usage)
            finally:
                # The tokens of a failed or cancelled attempt are billed too.
                prompt = self._record_usage(prompt, estimator, reader, listener)

            public_error = self._credentials.build_public_error(error)
            if isinstance(error, RetryableProviderError) and (backoff_seconds := next(backoff_delays, None)):
                delay_seconds = error.retry_after_seconds
                if delay_seconds is None:
                    delay_seconds = backoff_seconds * random.uniform(_MIN_JITTER_FACTOR, 1)
                total_delay_seconds += delay_seconds
                if total_delay_seconds > _MAX_TOTAL_RETRY_DELAY_SECONDS:
                    raise ProviderError(
                        error.kind, f"{public_error} The server requests a retry delay of {delay_seconds:.0f} seconds."
                    )
            elif error.kind == "auth" and not has_renewed_key and self._credentials.discard_command_key():
                delay_seconds = 0
                has_renewed_key = True
            elif is_stale_reasoning(error) and writer.drop_reasoning(prompt):
                delay_seconds = 0
            else:
                self._window_resolver.record_overflow(error)
                raise public_error
            listener.on_retry(delay_seconds, public_error)
            await asyncio.sleep(delay_seconds)

    def _get_conversation_state(self, session_id: str) -> tuple[RequestWriter, TokenEstimator]:
        """Return the writer and the token estimator for `session_id`, from a least-recently-used cache."""
        states = self._conversation_states
        if session_id in states:
            states[session_id] = states.pop(session_id)
        else:
            states[session_id] = (self._writer_class(self._endpoint), TokenEstimator())
        if len(states) > _MAX_CACHED_CONVERSATIONS:
            del states[next(iter(states))]
        return states[session_id]

    async def _send_request(
        self, prompt: Prompt, writer: RequestWriter, reader: ReplyReader, output_limit: int | None
    ) -> None:
        """Send `prompt` once, and stream the response into `reader`."""
        headers = await self._credentials.get_headers()
        body = writer.build_body(prompt, output_limit)
        if session_header := self._endpoint.spec.session_header:
            headers[session_header] = prompt.session_id
        async with self._connection.send_request(self._endpoint.build_url(writer.path), headers, body) as response:
            self._prices.start_refresh()
            await read_reply(response, reader)

    async def _compute_output_limit(self, prompt: Prompt, estimator: TokenEstimator) -> int | None:
        """Return the most output tokens that the settings, the context window and the budget allow.

        Return None if none of them sets a limit: some providers count an unused limit against a rate limit or balance.
        """
        limits = [self._endpoint.model_settings.max_output] if self._endpoint.model_settings.max_output else []
        if self._window_resolver.server_truncates:
            input_tokens = estimator.estimate_max_tokens(prompt)
            limits.append(await self._window_resolver.require_output_tokens(input_tokens, _MIN_OUTPUT_TOKENS))
        if prompt.budget is not None:
            limits.append(await self._count_affordable_tokens(estimator.estimate_max_tokens(prompt), prompt.budget))
        return min(*limits, self._endpoint.family.max_output_tokens) if limits else None

    async def _count_affordable_tokens(self, input_tokens: int, budget: float) -> int:
        """Return the output tokens that `budget` covers after `input_tokens`.

        Raises `BudgetExceededError` if they are too few or the price is unknown.
        """
        rates = await self._prices.load_rates(input_tokens)
        if rates is None:
            raise BudgetExceededError(f"The price of {self.id} is unknown. Set it in the config, or drop --max-cost.")
        # The prompt cache may have expired, so all input is priced at the highest rate.
        remaining_microdollars = budget * TOKENS_PER_PRICE_UNIT - input_tokens * rates.max_input
        if remaining_microdollars < _MIN_OUTPUT_TOKENS * rates.output:
            raise BudgetExceededError(
                f"The next request could cost more than the ${max(budget, 0):.4f} left. Raise --max-cost to continue."
            )
        if not rates.output:
            return self._endpoint.family.max_output_tokens
        return int(remaining_microdollars / rates.output)

    def _record_usage(
        self, prompt: Prompt, estimator: TokenEstimator, reader: ReplyReader, listener: ReplyListener
    ) -> Prompt:
        """Report the usage of the attempt in `reader` to `listener`. Return `prompt` with the remaining budget."""
        usage = reader.usage
        if usage:
            estimator.record_input_tokens(prompt, usage.input_tokens)
        elif prompt.budget is not None and (output_text := reader.get_output_text()):
            # The budget must also hold for a server that reports no usage.
            output_tokens = estimate_max_text_tokens(output_text)
            usage = Usage(estimator.estimate_max_tokens(prompt), output_tokens=output_tokens, cost=None)
        else:
            return prompt
        usage = replace(usage, cost=self._prices.compute_cost(usage))
        listener.on_usage(usage)
        return prompt if prompt.budget is None else replace(prompt, budget=prompt.budget - (usage.cost or 0))
