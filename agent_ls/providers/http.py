"""HTTP requests to one provider, with the user's proxy and certificate settings. Failures become `ProviderError`."""

import contextlib
import json
import ssl
from collections.abc import AsyncIterator, Mapping
from http import HTTPStatus
from typing import TYPE_CHECKING, Any

from agent_ls.providers.base import ProviderError, RetryableProviderError
from agent_ls.providers.catalog.endpoint import ModelEndpoint
from agent_ls.providers.errors import classify_response
from agent_ls.providers.http_response import ConnectError, StreamedResponse, TransportError
from agent_ls.providers.network import create_ssl_context, describe_network_error, find_proxy_url, find_root_cause

if TYPE_CHECKING:
    from agent_ls.providers.httpx_transport import HttpxTransport

READ_TIMEOUT_SECONDS = 1200
"""Some models reason for 15 minutes without sending a byte."""
_MAX_BODY_BYTES = 32 << 20


class ProviderConnection:
    """Sends the requests for one endpoint, and reuses connections between them."""

    def __init__(self, endpoint: ModelEndpoint) -> None:
        self._endpoint = endpoint
        self._transport: HttpxTransport | None = None
        self._proxy_host: str | None = None
        self._has_responded = False

    @contextlib.asynccontextmanager
    async def send_request(
        self,
        url: str,
        headers: Mapping[str, str],
        body: bytes | None = None,
        timeout_seconds: float = READ_TIMEOUT_SECONDS,
    ) -> AsyncIterator[StreamedResponse]:
        """POST the JSON `body` to `url`, or GET it if `body` is None, and yield the streamed response.

        Raises `ProviderError` for a status other than 2xx, a network failure, or `timeout_seconds` without data.
        """
        method = "GET" if body is None else "POST"
        if body is not None:
            headers = {"content-type": "application/json", **headers}
        if self._transport is None:
            transport = await self._create_transport()
            self._transport = self._transport or transport  # A concurrent request may have created one.
        try:
            async with self._transport.send_request(method, url, headers, body, timeout_seconds) as response:
                self._has_responded = True
                if not HTTPStatus.OK <= response.status < HTTPStatus.MULTIPLE_CHOICES:
                    raise classify_response(response.status, await _read_body(response), response.headers)
                yield response
        except TransportError as error:
            raise self._convert_error(error) from None

    async def fetch_json(
        self, url: str, headers: Mapping[str, str], body: Any = None, timeout_seconds: float = 10
    ) -> Any:
        """Return the decoded JSON response from `url`. If `body` is given, it is encoded as JSON and POSTed."""
        content = None if body is None else json.dumps(body).encode()
        async with self.send_request(url, headers, content, timeout_seconds) as response:
            try:
                return json.loads(await _read_body(response))
            except ValueError:
                raise ProviderError("not_found", "The response is not JSON") from None

    async def aclose(self) -> None:
        if transport := self._transport:
            self._transport = None
            await transport.aclose()

    async def _create_transport(self) -> HttpxTransport:
        """Return a transport for the endpoint. Raises `ProviderError` if a proxy or CA variable is invalid."""
        from agent_ls.providers.httpx_transport import HttpxTransport, create_proxy

        endpoint = self._endpoint
        ssl_context = await create_ssl_context(endpoint.base_url.scheme)
        # A user who runs a model locally does not expect their code to leave the machine.
        is_local_server = endpoint.spec.local_server and endpoint.is_loopback
        if is_local_server or not (proxy_url := find_proxy_url(endpoint.base_url)):
            return HttpxTransport(ssl_context, None)
        try:
            proxy = await create_proxy(proxy_url)
            self._proxy_host = proxy.url.netloc.decode()
            return HttpxTransport(ssl_context, proxy)
        except ImportError:
            raise ProviderError("network", "A SOCKS proxy needs the socksio package. Install it.") from None
        except ValueError:
            raise ProviderError("network", "The proxy variable is not a URL. Set it to http://HOST:PORT.") from None

    def _convert_error(self, error: TransportError) -> ProviderError:
        """Return a `ProviderError` that names the server and the cause of `error`, retryable if a retry can help."""
        target = self._endpoint.origin
        if self._proxy_host:
            target += f" through the proxy {self._proxy_host}"
        cause = find_root_cause(error)
        if isinstance(cause, ssl.SSLCertVerificationError):
            return ProviderError(
                "network",
                f"The certificate of {target} is not trusted ({cause.verify_message}). "
                "If your network has a private certificate authority, set SSL_CERT_FILE to its bundle.",
            )
        reason = describe_network_error(cause)
        if not isinstance(error, ConnectError):
            return RetryableProviderError(
                "network", f"The connection to {target} failed ({reason}). Check the network."
            )
        # A server that has responded before may be restarting. Otherwise the address is probably wrong.
        error_class = RetryableProviderError if self._has_responded else ProviderError
        return error_class(
            "network", f"Cannot reach {target} ({reason}): check the address and that the server is running."
        )


async def _read_body(response: StreamedResponse) -> bytes:
    """Return the body of `response`, truncated shortly after `_MAX_BODY_BYTES`."""
    content = bytearray()
    async for chunk in response.chunks:
        content += chunk
        if len(content) > _MAX_BODY_BYTES:
            break
    return bytes(content)
