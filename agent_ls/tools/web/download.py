"""Performs a GET request within size and time limits. Each redirect is authorized and checked like the first URL."""

import asyncio
import re
import ssl
import time
import zlib
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import httpx

from agent_ls.providers.httpx_transport import create_proxy
from agent_ls.providers.network import create_ssl_context, describe_network_error, find_proxy_url, find_root_cause
from agent_ls.tools.base import ToolError
from agent_ls.tools.web.addresses import resolve_destinations

DOWNLOAD_TIMEOUT_SECONDS: float = 30
"""For all requests of one download together."""
MAX_BODY_BYTES = 5_000_000
_MAX_REDIRECTS = 5
_CONNECT_TIMEOUT_SECONDS = 5
_MAX_PORT = 65535
_MAX_QUOTED_URL_CHARACTERS = 200
_AUTODETECT_HEADER_WBITS = zlib.MAX_WBITS | 32
"""Makes zlib accept both a gzip and a zlib header."""
_HEADERS = {
    "user-agent": "agent-ls",
    "accept": "text/markdown, text/html;q=0.9, text/plain;q=0.8, */*;q=0.5",
    "accept-encoding": "gzip",
}


class Page(NamedTuple):
    """A completed response, and the URL that returned it."""

    url: httpx.URL
    response: httpx.Response
    """Already closed, so only its status and headers are usable."""
    body: bytes
    """Decompressed. Empty for a redirect."""


async def download_page(
    url_text: str, authorize_url: Callable[[httpx.URL], Awaitable[None]], allow_private: Sequence[str]
) -> Page:
    """Download `url_text`, following redirects. Without a scheme, use HTTPS. Raise `ToolError` if that fails.

    `authorize_url` is awaited for each new host before its DNS lookup. That time does not count towards the timeout.
    """
    url = _parse_url(url_text if "://" in url_text else f"https://{url_text}")
    authorized_hosts: set[str] = set()
    remaining_seconds = DOWNLOAD_TIMEOUT_SECONDS
    for _ in range(_MAX_REDIRECTS + 1):
        if url.host not in authorized_hosts:
            await authorize_url(url)
            authorized_hosts.add(url.host)
        start_time = time.monotonic()
        try:
            async with asyncio.timeout(remaining_seconds):
                page = await _request_url(url, allow_private)
        except TimeoutError:
            raise ToolError(
                f"The download from {url.host} timed out after {DOWNLOAD_TIMEOUT_SECONDS:g} seconds. "
                "Retry later, or use another URL."
            ) from None
        except (httpx.HTTPError, httpx.InvalidURL, ssl.SSLError, zlib.error) as error:
            raise ToolError(f"Cannot fetch {url}: {describe_network_error(find_root_cause(error))}.") from None
        if not page.response.has_redirect_location:
            return page
        remaining_seconds -= time.monotonic() - start_time
        url = _parse_url(page.response.headers["location"], url)
    raise ToolError(f"{url_text} redirects more than {_MAX_REDIRECTS} times. The last redirect points to {url}.")


def _parse_url(text: str, base_url: httpx.URL | None = None) -> httpx.URL:
    """Parse `text` relative to `base_url`, without its fragment. Raise `ToolError` unless it may be fetched."""
    try:
        url = base_url.join(text) if base_url else httpx.URL(text.strip())
        is_valid = (
            url.scheme in ("http", "https")
            and re.fullmatch(r"[\w.:-]+", get_ascii_host(url))
            and 0 <= (url.port or 0) <= _MAX_PORT
        )
    except httpx.InvalidURL, ValueError:
        is_valid = False
    if not is_valid:
        raise ToolError(f"{text[:_MAX_QUOTED_URL_CHARACTERS]!r} is not an http or https URL.")
    if url.userinfo:
        raise ToolError("A URL with a user name or password is not fetched. Remove them from the URL.")
    return url.copy_with(fragment=None)


def get_ascii_host(url: httpx.URL) -> str:
    """Return the host of `url` in its ASCII (Punycode) form, in which homoglyphs cannot imitate another name."""
    return url.raw_host.decode("ascii")


async def _request_url(url: httpx.URL, allow_private: Sequence[str]) -> Page:
    """Request `url` from the first of its host's allowed addresses that accepts a connection. Follow no redirect."""
    host = get_ascii_host(url)
    port = url.port or (443 if url.scheme == "https" else 80)
    *destinations, last_destination = await resolve_destinations(host, port, allow_private)
    ssl_context = await create_ssl_context(url.scheme, _create_ssl_context_class(host))
    try:
        proxy_url = find_proxy_url(urlsplit(str(url)))
        proxy = await create_proxy(proxy_url) if proxy_url else None
        transport = httpx.AsyncHTTPTransport(ssl_context, proxy=proxy)
    except ValueError, ImportError:
        raise ToolError("The proxy variable does not name an http or https proxy. The user must correct it.") from None
    async with transport:
        for destination in destinations:
            try:
                return await _send_request(destination, url, transport)
            except httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError:
                continue
        return await _send_request(last_destination, url, transport)


def _create_ssl_context_class(host: str) -> type[ssl.SSLContext]:
    """Return an SSL context class that verifies certificates against `host`, although the request names an address.

    httpx has the `sni_hostname` extension for this, but ignores it in a proxy tunnel.
    """

    class FixedHostContext(ssl.SSLContext):
        def wrap_bio(self, incoming: ssl.MemoryBIO, outgoing: ssl.MemoryBIO, *_: Any, **__: Any) -> ssl.SSLObject:
            return super().wrap_bio(incoming, outgoing, server_hostname=host.rstrip("."))

    return FixedHostContext


async def _send_request(destination: str, url: httpx.URL, transport: httpx.AsyncHTTPTransport) -> Page:
    """Send a GET request for `url` to the address `destination`, and read the response."""
    headers = {"host": url.netloc.decode("ascii"), **_HEADERS}
    extensions = {"timeout": {"connect": _CONNECT_TIMEOUT_SECONDS}}
    request = httpx.Request("GET", url.copy_with(host=destination), headers=headers, extensions=extensions)
    response = await transport.handle_async_request(request)
    try:
        return Page(url, response, b"" if response.has_redirect_location else await _read_body(response))
    finally:
        await response.aclose()


async def _read_body(response: httpx.Response) -> bytes:
    """Return the decompressed body of `response`. Raise `ToolError` if it exceeds `MAX_BODY_BYTES`.

    It is decompressed here because httpx applies no limit to the decompressed size.
    """
    size_error = ToolError(f"The page has more than {MAX_BODY_BYTES / 1e6:g} MB, the limit. Fetch a smaller one.")
    encoding = response.headers.get("content-encoding", "identity").lower()
    content_length = response.headers.get("content-length", "")
    if content_length.isdecimal() and int(content_length) > MAX_BODY_BYTES:
        raise size_error
    data = bytearray()
    async for chunk in response.aiter_raw():
        data += chunk
        if len(data) > MAX_BODY_BYTES:
            raise size_error
    if encoding in ("br", "zstd"):
        raise ToolError(f"The response has the unsupported Content-Encoding {encoding}. Only gzip was requested.")
    if encoding not in ("gzip", "x-gzip", "deflate"):
        return bytes(data)
    body = zlib.decompressobj(_AUTODETECT_HEADER_WBITS).decompress(data, MAX_BODY_BYTES + 1)
    if len(body) > MAX_BODY_BYTES:
        raise size_error
    return body
