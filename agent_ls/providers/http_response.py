"""A streamed HTTP response and its failures, as types that can be used without importing httpx."""

from collections.abc import AsyncIterator, Mapping
from typing import NamedTuple


class TransportError(Exception):
    """The request or the response could not be transferred. `__cause__` holds the reason."""


class ConnectError(TransportError):
    """No connection was established, so the server received nothing."""


class StreamedResponse(NamedTuple):
    status: int
    headers: Mapping[str, str]
    """Looked up by lower-case name."""
    chunks: AsyncIterator[bytes]
    """The body. Iterating raises `TransportError` if the connection fails."""
