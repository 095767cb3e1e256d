"""Sends requests with httpx. Importing httpx is slow, so this module is imported by the first request."""

import contextlib
import ssl
from collections.abc import AsyncIterator, Iterator, Mapping

import httpx

from agent_ls.providers.http_response import ConnectError, StreamedResponse, TransportError
from agent_ls.providers.network import create_ssl_context

_KEEP_ALIVE_SECONDS = 90
"""An idle connection should stay open during the tool calls between two requests."""
_CONNECT_TIMEOUT_SECONDS = 5


async def create_proxy(proxy_url: str) -> httpx.Proxy:
    """Return the httpx configuration for `proxy_url`. Raises `ValueError` if it is not a valid proxy URL."""
    ssl_context = await create_ssl_context("https") if proxy_url.startswith("https:") else None
    try:
        return httpx.Proxy(proxy_url, ssl_context=ssl_context)
    except httpx.InvalidURL as error:
        raise ValueError(error) from None


class HttpxTransport:
    """An httpx connection pool whose failures are raised as `TransportError`.

    It uses httpx's transport, not its client, so no cookie is stored and no redirect is followed: a redirect could
    send an API key to another host.
    """

    def __init__(self, ssl_context: ssl.SSLContext, proxy: httpx.Proxy | None) -> None:
        """Raises `ImportError` if `proxy` is a SOCKS proxy and socksio is not installed."""
        limits = httpx.Limits(keepalive_expiry=_KEEP_ALIVE_SECONDS)
        self._pool = httpx.AsyncHTTPTransport(ssl_context, proxy=proxy, limits=limits)

    @contextlib.asynccontextmanager
    async def send_request(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes | None, timeout_seconds: float
    ) -> AsyncIterator[StreamedResponse]:
        """Yield the response once its headers have arrived. `timeout_seconds` applies to each read and write."""
        timeout = httpx.Timeout(timeout_seconds, connect=min(_CONNECT_TIMEOUT_SECONDS, timeout_seconds), pool=None)
        with _translate_errors():
            request = httpx.Request(
                method, url, headers=headers, content=body, extensions={"timeout": timeout.as_dict()}
            )
            response = await self._pool.handle_async_request(request)
        async with contextlib.aclosing(response):
            yield StreamedResponse(response.status_code, response.headers, _iterate_chunks(response))

    async def aclose(self) -> None:
        await self._pool.aclose()


async def _iterate_chunks(response: httpx.Response) -> AsyncIterator[bytes]:
    with _translate_errors():
        async for chunk in response.aiter_bytes():
            yield chunk


@contextlib.contextmanager
def _translate_errors() -> Iterator[None]:
    """Raise httpx's errors as `ConnectError` if nothing was sent, else as `TransportError`."""
    try:
        yield
    except httpx.LocalProtocolError, UnicodeError:  # The original message may quote an API key.
        raise ConnectError from ValueError("a header or the URL contains a character that HTTP forbids")
    except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError, httpx.InvalidURL) as error:
        raise ConnectError from error
    except (httpx.RequestError, ssl.SSLError) as error:
        raise TransportError from error
