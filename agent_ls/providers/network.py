"""The user's proxy and certificate settings for all outgoing HTTP, and descriptions of network errors."""

import asyncio
import contextlib
import os
import ssl
import sys
from ipaddress import ip_address, ip_network
from urllib.parse import SplitResult

from agent_ls.providers.base import ProviderError

_CA_FILE_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
_CA_DIRECTORY_VARIABLE = "SSL_CERT_DIR"


async def create_ssl_context(scheme: str, context_class: type[ssl.SSLContext] = ssl.SSLContext) -> ssl.SSLContext:
    """Return a client context of `context_class` for a URL with `scheme`.

    It trusts only the certificate authorities that the CA variables name or, if none is set, the system's. Loading
    them is slow, so the context for plain HTTP has none. Raises `ProviderError` if a variable names an invalid file.
    """
    if scheme != "https":
        return context_class(ssl.PROTOCOL_TLS_CLIENT)
    if any(os.environ.get(name) for name in (*_CA_FILE_VARIABLES, _CA_DIRECTORY_VARIABLE)):
        return await asyncio.to_thread(_create_configured_context, context_class)
    return await asyncio.to_thread(_create_system_context, context_class)


def _create_configured_context(context_class: type[ssl.SSLContext]) -> ssl.SSLContext:
    """Return a context that trusts the certificate authorities that the CA variables name."""
    context = context_class(ssl.PROTOCOL_TLS_CLIENT)
    variables_by_path = {path: name for name in _CA_FILE_VARIABLES if (path := os.environ.get(name))}
    for path, variable in variables_by_path.items():
        try:
            context.load_verify_locations(path)
        except OSError:
            raise ProviderError(
                "network", f"{variable} is {path}, which is not a readable certificate file. Set it to a PEM bundle."
            ) from None
    if directory := os.environ.get(_CA_DIRECTORY_VARIABLE):
        context.load_verify_locations(capath=directory)
    return context


def _create_system_context(context_class: type[ssl.SSLContext]) -> ssl.SSLContext:
    """Return a context that verifies with the system's trust store, and keeps the overrides of `context_class`."""
    import certifi
    import truststore

    bases = (truststore.SSLContext,) if context_class is ssl.SSLContext else (context_class, truststore.SSLContext)
    context: ssl.SSLContext = type("SystemSSLContext", bases, {})(ssl.PROTOCOL_TLS_CLIENT)
    if sys.platform != "darwin" and not ssl.get_default_verify_paths().cafile:
        context.load_verify_locations(certifi.where())  # A minimal container image has no trust store.
    return context


def find_root_cause(error: BaseException) -> BaseException:
    """Return the innermost exception in the chain of `error`, stopping at an SSL error or before a cancellation."""
    cause = error.exceptions[0] if isinstance(error, BaseExceptionGroup) else error.__cause__ or error.__context__
    if isinstance(error, ssl.SSLError) or cause is None or isinstance(cause, asyncio.CancelledError):
        return error
    return find_root_cause(cause)


def describe_network_error(error: BaseException) -> str:
    """Return a short phrase for the network error `error`, such as "connection refused"."""
    if isinstance(error, TimeoutError):
        return "timed out"
    if isinstance(error, ConnectionError) and error.errno:
        return os.strerror(error.errno).lower()
    return str(getattr(error, "strerror", None) or error).rstrip(".") or type(error).__name__


def find_proxy_url(url: SplitResult) -> str | None:
    """Return the URL of the proxy for `url`, or None if there is none or `NO_PROXY` exempts the host."""
    from urllib.request import getproxies, proxy_bypass  # Slow to import.

    proxies = getproxies()
    proxy_url = proxies.get(url.scheme) or proxies.get("all")
    if not proxy_url or proxy_bypass(url.netloc) or _is_in_exempt_network(url, proxies.get("no", "")):
        return None
    return proxy_url if "://" in proxy_url else f"http://{proxy_url}"


def _is_in_exempt_network(url: SplitResult, no_proxy: str) -> bool:
    """Return whether `url` matches an entry of `no_proxy` such as 10.0.0.0/8 or ::1, which `proxy_bypass` ignores."""
    for entry in no_proxy.split(","):
        with contextlib.suppress(ValueError):
            if ip_address(url.hostname or "") in ip_network(entry.strip(), strict=False):
                return True
    return False
