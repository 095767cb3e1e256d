"""Determines a remote model's context window from the settings, the server and the price data."""

from typing import Any

from agent_ls.providers.auth.credentials import Credentials
from agent_ls.providers.base import ProviderError
from agent_ls.providers.catalog.endpoint import ModelEndpoint
from agent_ls.providers.errors import parse_context_window
from agent_ls.providers.http import READ_TIMEOUT_SECONDS, ProviderConnection
from agent_ls.providers.pricing.prices import PriceCache

_DEFAULT_WINDOW_TOKENS = 128_000
_MIN_OLLAMA_WINDOW_TOKENS = 4096
"""Ollama's default on a machine with little memory."""
_MIN_PLAUSIBLE_WINDOW_TOKENS = 2000
_SAFE_WINDOW_TOKENS = 32_000
"""Assumed for a short request until the window is known. A smaller window is too small for real work."""
_QUERY_TIMEOUT_SECONDS = 2


class ContextWindowResolver:
    """Tracks the context window of the model at one endpoint."""

    def __init__(
        self,
        endpoint: ModelEndpoint,
        configured_window: int | None,
        prices: PriceCache,
        connection: ProviderConnection,
        credentials: Credentials,
    ) -> None:
        self._endpoint = endpoint
        self._configured_window = configured_window or endpoint.model_settings.context_window
        self._prices = prices
        self._connection = connection
        self._credentials = credentials
        self.server_truncates = endpoint.spec.local_server == "ollama" and endpoint.is_self_hosted
        """Whether the server silently drops input that does not fit, so that such a request must not be sent."""
        self._overflow_window: int | None = None
        """The window that an overflow error stated."""
        self._loaded_window: int | None = None
        """The window that Ollama or LM Studio reported for the loaded model."""
        self._has_warned = False

    async def resolve_window(self, request_tokens: int) -> int:
        """Return the smallest configured or reported window, else the one in the price data, else a default.

        If `request_tokens` is small, do not wait for the price data.
        """
        if self._endpoint.is_self_hosted:
            # Queried every time, because the user may have restarted the server with another window.
            self._loaded_window = await self._query_loaded_window()
        limits = [limit for limit in (self._configured_window, self._overflow_window, self._loaded_window) if limit]
        if limits:
            return min(limits)
        if self.server_truncates:
            return _MIN_OLLAMA_WINDOW_TOKENS
        is_short = request_tokens < _SAFE_WINDOW_TOKENS // 2
        listed_window = self._prices.get_cached_window() if is_short else await self._prices.load_window()
        if listed_window:
            return min(listed_window, self._endpoint.family.max_window_tokens or listed_window)
        return _SAFE_WINDOW_TOKENS if is_short else _DEFAULT_WINDOW_TOKENS

    def record_overflow(self, error: ProviderError) -> None:
        """Remember the window that `error` states, if it is an overflow error."""
        window = parse_context_window(error) if error.kind == "overflow" else None
        if window and window >= _MIN_PLAUSIBLE_WINDOW_TOKENS:
            self._overflow_window = window

    async def require_output_tokens(self, input_tokens: int, min_output_tokens: int) -> int:
        """Return the tokens available after `input_tokens`. Raise an overflow error if below `min_output_tokens`."""
        available_tokens = await self.resolve_window(input_tokens) - input_tokens
        if available_tokens < min_output_tokens:
            raise ProviderError(
                "overflow",
                f"The request may not fit, and Ollama would truncate it silently. {self._describe_ollama_window()}",
            )
        return available_tokens

    def take_warning(self) -> str | None:
        """Return a warning if Ollama's window is too small for real work. It is returned only once."""
        window = self._loaded_window or self._configured_window or 0
        if self._has_warned or not self.server_truncates or window >= _SAFE_WINDOW_TOKENS:
            return None
        self._has_warned = True
        return self._describe_ollama_window()

    def _describe_ollama_window(self) -> str:
        """Return a message that states the window and how to change it."""
        if self._loaded_window:
            return (
                f"Ollama loaded {self._endpoint.model_name} with a context window of {self._loaded_window:,} tokens. "
                "Restart it with OLLAMA_CONTEXT_LENGTH=64000."
            )
        assumed_window = self._configured_window or _MIN_OLLAMA_WINDOW_TOKENS
        return (
            f"Ollama did not report its context window, so {assumed_window:,} tokens are assumed. "
            "Set context_window to the real size."
        )

    async def _query_loaded_window(self) -> int | None:
        """Return the window that Ollama or LM Studio reports, or None if the query fails."""
        query_window = self._query_ollama if self._endpoint.spec.local_server == "ollama" else self._query_lmstudio
        try:
            window = await query_window()
        except ProviderError:
            return None  # If the server is down, the model request reports it.
        except LookupError, TypeError, AttributeError:
            return None
        return window if isinstance(window, int) else None

    async def _fetch_json(self, path: str, body: Any = None, timeout_seconds: float = _QUERY_TIMEOUT_SECONDS) -> Any:
        """Return the response from `path` of the server's native API, which is outside `/v1`."""
        url = self._endpoint.build_url(path, unversioned=True)
        return await self._connection.fetch_json(url, await self._credentials.get_headers(), body, timeout_seconds)

    async def _query_ollama(self) -> Any:
        """Return the model's `context_length` in Ollama, loading the model if necessary."""
        model_name = self._endpoint.model_name

        async def list_loaded_instances() -> list[Any]:
            names = (model_name.lower(), f"{model_name.lower()}:latest")
            models = (await self._fetch_json("/api/ps"))["models"]
            return [model for model in models if (model.get("name") or model["model"]).lower() in names]

        if not (instances := await list_loaded_instances()):
            # Ollama decides the window when it loads a model. A request without a prompt only loads it.
            await self._fetch_json("/api/generate", {"model": model_name, "stream": False}, READ_TIMEOUT_SECONDS)
            instances = await list_loaded_instances()
        return instances[0]["context_length"]

    async def _query_lmstudio(self) -> Any:
        """Return the smallest `context_length` among the model's loaded instances in LM Studio, or None."""
        return min(
            (
                instance["config"]["context_length"]
                for model in (await self._fetch_json("/api/v1/models"))["models"]
                for instance in model.get("loaded_instances") or ()
                if self._endpoint.model_name in (model.get("key"), instance.get("id"))
            ),
            default=None,
        )
