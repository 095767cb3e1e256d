"""Decodes the events of an HTTP response and passes them to a `ReplyReader`."""

import asyncio
import json
from collections.abc import AsyncIterator

from agent_ls.providers.base import ProviderError, RetryableProviderError
from agent_ls.providers.errors import classify_error
from agent_ls.providers.formats.reader import ReplyReader, translate_format_errors
from agent_ls.providers.formats.sse import EventParser, ServerEvent
from agent_ls.providers.http_response import StreamedResponse, TransportError

_DRAIN_TIMEOUT_SECONDS = 0.1
"""The wait for the end of the body after the last event."""
_USAGE_TIMEOUT_SECONDS = 5
"""The wait for a usage event after the stop reason."""
_MAX_PLAIN_BODY_BYTES = 8 << 20


async def read_reply(response: StreamedResponse, reader: ReplyReader) -> None:
    """Pass the events of `response` to `reader`. Raises `ProviderError` or `TransportError` if the reply fails."""
    try:
        async with asyncio.timeout(None) as timeout:
            async for event in _iterate_events(response):
                if reader.is_closed:
                    continue  # A connection can be reused only if the body is read to its end.
                _dispatch_event(reader, event)
                if reader.is_complete or reader.is_closed:
                    timeout_seconds = _DRAIN_TIMEOUT_SECONDS if reader.is_closed else _USAGE_TIMEOUT_SECONDS
                    timeout.reschedule(asyncio.get_running_loop().time() + timeout_seconds)
    except TimeoutError:
        pass  # The server has sent an end marker but keeps the response open.
    except TransportError:
        if not reader.is_complete:
            raise
    if not reader.is_complete:
        raise RetryableProviderError("server", "The stream ended before the reply was complete")


async def _iterate_events(response: StreamedResponse) -> AsyncIterator[ServerEvent]:
    """Yield the server-sent events of `response`, or its whole body as one event if that is plain JSON."""
    parser = EventParser()
    plain_body: bytearray | None = bytearray()  # None once there has been an event.
    async for chunk in response.chunks:
        if plain_body is not None and len(plain_body) < _MAX_PLAIN_BODY_BYTES:
            plain_body += chunk
        for event in parser.feed(chunk):
            plain_body = None
            yield event
    for event in parser.close():
        plain_body = None
        yield event

    # Some servers respond to a streaming request with one JSON value: a whole reply, or an error.
    text = (plain_body or b"").decode("utf-8-sig", "replace").strip()
    if text.startswith(("{", "[")):
        yield ServerEvent("", text)
    elif text and "event-stream" not in response.headers.get("content-type", ""):
        raise ProviderError("not_found", "The response is neither an event stream nor JSON")


def _dispatch_event(reader: ReplyReader, event: ServerEvent) -> None:
    """Decode `event` and pass it to `reader`. Raises `ProviderError` for an error event or invalid JSON."""
    data = event.data.strip()
    if data == "[DONE]":
        reader.handle_done_marker()
        return
    if not data.startswith(("{", "[")):
        if event.name == "error":
            raise classify_error(data)
        return
    try:
        # Not msgspec, which rejects a delta that contains half of a surrogate pair.
        payload = json.loads(data, strict=False)
    except ValueError, RecursionError:
        if reader.is_complete:
            return
        raise RetryableProviderError("server", "The stream contains an incomplete or invalid JSON event") from None
    with translate_format_errors():
        for item in payload if isinstance(payload, list) else [payload]:
            reader.handle_event(item)
    if event.name == "error":
        raise classify_error(payload)
