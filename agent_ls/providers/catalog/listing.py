"""Lists a provider's models, and verifies an API key with the provider."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any
from urllib.parse import quote

from msgspec import Struct

from agent_ls.config import Config
from agent_ls.messages import Json, UserMessage
from agent_ls.providers.auth.credentials import Credentials
from agent_ls.providers.auth.keys import ApiKey
from agent_ls.providers.base import Prompt, ProviderError
from agent_ls.providers.catalog.endpoint import ModelEndpoint, get_provider_spec, resolve_model_endpoint
from agent_ls.providers.formats import load_api_format
from agent_ls.providers.http import ProviderConnection

_PAGE_SIZE_QUERIES = {"anthropic": "limit=1000", "gemini": "pageSize=1000"}
_MAX_PAGES = 50
_NON_CHAT_NAME_PARTS = (
    *("embed", "whisper", "-tts", "tts-", "transcribe"),
    *("moderation", "rerank", "dall-e", "gpt-image", "-ocr"),
)
_WINDOW_FIELDS = ("max_input_tokens", "inputTokenLimit", "context_length", "context_window", "max_context_length")
_VERIFICATION_OUTPUT_TOKENS = 16
_VERIFICATION_TIMEOUT_SECONDS = 60


class ListedModel(Struct, frozen=True):
    """One entry of a provider's model list."""

    name: str
    context_window: int | None = None


async def fetch_provider_models(provider: str, config: Config, *, timeout_seconds: float = 10) -> list[ListedModel]:
    """Return the chat models that the API of `provider` lists.

    Raises `UsageError` for a missing key or base URL, and `ProviderError` if a request fails.
    """
    endpoint = resolve_model_endpoint(provider, "", config)
    models: list[ListedModel] = []
    page_query: str | None = ""
    async with _open_connection(endpoint, config) as (connection, headers):
        for _ in range(_MAX_PAGES):
            url = endpoint.build_url(f"/models?{_PAGE_SIZE_QUERIES.get(endpoint.api_format, '')}{page_query}")
            try:
                body = await connection.fetch_json(url, headers, timeout_seconds=timeout_seconds)
                entries, page_query = _parse_page(endpoint, body)
                models += filter(None, map(_parse_chat_model, entries))
            except LookupError, TypeError, AttributeError:
                raise ProviderError("not_found", "The response is not a list of models") from None
            if not page_query:
                break
    return models


async def verify_key(provider: str, key: str, config: Config) -> None:
    """Raise `ProviderError` unless `provider` accepts `key`.

    Uses a free authenticated request if the provider has one, and otherwise requests a few tokens of a reply.
    """
    spec = get_provider_spec(provider, config)
    endpoint = resolve_model_endpoint(provider, spec.small_model or spec.default_model or "", config)
    async with _open_connection(endpoint, config, ApiKey(key, "your input")) as (connection, headers):
        try:
            if spec.key_check_path:
                await connection.fetch_json(endpoint.build_url(spec.key_check_path), headers)
                return
        except ProviderError as error:
            if error.kind != "not_found" or not endpoint.model_name:
                raise
        writer_class, _ = load_api_format(endpoint)
        writer = writer_class(endpoint)
        if spec.session_header:
            headers[spec.session_header] = "connect"
        body = writer.build_body(Prompt("connect", "", (), [UserMessage("Hi")]), _VERIFICATION_OUTPUT_TOKENS)
        async with connection.send_request(
            endpoint.build_url(writer.path), headers, body, _VERIFICATION_TIMEOUT_SECONDS
        ):
            pass


@asynccontextmanager
async def _open_connection(
    endpoint: ModelEndpoint, config: Config, key: ApiKey | None = None
) -> AsyncIterator[tuple[ProviderConnection, dict[str, str]]]:
    """Yield a connection to `endpoint` and its headers. A `ProviderError` in the block is redacted and gets advice."""
    credentials = Credentials(endpoint, config, key)
    connection = ProviderConnection(endpoint)
    try:
        yield connection, await credentials.get_headers()
    except ProviderError as error:
        raise credentials.build_public_error(error) from None
    finally:
        await connection.aclose()


def _parse_page(endpoint: ModelEndpoint, body: Any) -> tuple[list[Json], str | None]:
    """Return the model entries in the response `body`, and the query suffix for the next page, if there is one."""
    if isinstance(body, list):
        return body, None
    if endpoint.api_format == "gemini":
        token = body.get("nextPageToken")
        return body.get("models") or [], f"&pageToken={quote(token, safe='')}" if token else None
    has_more = endpoint.api_format == "anthropic" and body.get("has_more")
    return body["data"] or [], f"&after_id={quote(body['last_id'], safe='')}" if has_more else None


def _parse_chat_model(entry: Json) -> ListedModel | None:
    """Return the model that `entry` describes, or None if it is not a chat model or its name is unprintable."""
    name = entry.get("id") or entry["name"].removeprefix("models/")
    can_generate = "generateContent" in entry.get("supportedGenerationMethods", ["generateContent"])
    if not can_generate or not name.isprintable() or any(part in name.lower() for part in _NON_CHAT_NAME_PARTS):
        return None
    return ListedModel(
        name, next((entry[field] for field in _WINDOW_FIELDS if isinstance(entry.get(field), int)), None)
    )


def list_offline_models(provider: str, config: Config) -> list[ListedModel]:
    """Return the chat models of `provider` that the settings, its spec and the price data name. Sends no request."""
    spec = get_provider_spec(provider, config)
    provider_settings = config.settings.providers.get(provider)
    names = [*(provider_settings.models if provider_settings else ()), spec.default_model, spec.small_model]
    if spec.pricing_id and spec.base_url:
        from agent_ls.providers.pricing.price_source import list_priced_models

        names += list_priced_models(spec.pricing_id)
    unique_names: dict[str, str] = {}
    for name in filter(None, names):
        unique_names.setdefault(name.lower(), name)
    return [model for name in unique_names.values() if (model := _parse_chat_model({"id": name}))]
