"""The connection to the ACP client: its capabilities, and the JSON-RPC messages in both directions."""

import asyncio
import json
import sys
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec
from acp.connection import Connection
from acp.exceptions import RequestError

from agent_ls.app.stdio import ProtocolStreams
from agent_ls.errors import AgentError
from agent_ls.messages import Json
from agent_ls.text import to_valid_unicode


class ClientRequestError(AgentError):
    """The client returned an error or a malformed result, or has disconnected."""


class ResultWithCallback(msgspec.Struct):
    """A method's result, with a callback for the notifications that the client must receive after it."""

    result: Json
    on_sent: Callable[[], None]


class _JsonLinesTransport:
    """Implements the SDK's `Transport`. Sending never suspends, so messages are written in the order of the calls."""

    def __init__(self, streams: ProtocolStreams) -> None:
        self._streams = streams
        self._reader = streams.start_reading(asyncio.StreamReader(limit=sys.maxsize))

    def write_message(self, message: Json) -> None:
        line = json.dumps({"jsonrpc": "2.0", **message}, separators=(",", ":"))
        if "\\ud" in line:  # Strict parsers reject a lone surrogate, which represents an undecodable byte.
            unescaped_line = json.dumps(json.loads(line), ensure_ascii=False)
            line = json.dumps(json.loads(to_valid_unicode(unescaped_line)))
        self._streams.write(f"{line}\n".encode())

    async def send(self, message: Json) -> None:
        result = message.get("result")
        if isinstance(result, ResultWithCallback):
            self.write_message(message | {"result": result.result})
            result.on_sent()
        else:
            self.write_message(message)

    async def receive(self) -> Json | None:
        """Return the next message, or None at the end of the input. An invalid line gets an error response."""
        while line := await self._reader.readline():
            if line.isspace():
                continue
            try:
                message = json.loads(line)
            except ValueError, RecursionError:
                error = RequestError.parse_error()
            else:
                if isinstance(message, dict) and message:
                    return message
                error = RequestError.invalid_request()
            self.write_message({"id": None, "error": error.to_error_obj()})
        return None

    def close_input(self) -> None:
        self._reader.feed_eof()

    async def close(self) -> None:
        """Do nothing, because `serve` owns the streams."""


class Client:
    """The connected client. `handle_message` receives a method, its params, and whether it is a notification."""

    def __init__(self, streams: ProtocolStreams, handle_message: Callable[[str, Any, bool], Awaitable[Any]]) -> None:
        self._transport = _JsonLinesTransport(streams)
        self.connection = Connection(handle_message, self._transport, listening=False)
        self.name = "the editor"
        self.capabilities: Json | None = None
        """None until the `initialize` request."""

    def close_input(self) -> None:
        """Stop receiving messages, as if the client had closed stdin."""
        self._transport.close_input()

    def has_capability(self, *key_path: str) -> bool:
        """Return whether the capability at `key_path` is `true` or an object, even an empty one."""
        value: object = self.capabilities
        for key in key_path:
            value = value.get(key) if isinstance(value, dict) else None
        return value is True or isinstance(value, dict)

    def send_update(self, session_id: str, kind: str, /, **fields: object) -> None:
        """Send a `session/update` notification."""
        params = {"sessionId": session_id, "update": {"sessionUpdate": kind, **fields}}
        self._transport.write_message({"method": "session/update", "params": params})

    async def send_request[T](self, method: str, result_type: type[T], session_id: str, **params: object) -> T:
        """Return the client's result as a `result_type`. Raise `ClientRequestError` if there is no valid result."""
        try:
            result = await self.connection.send_request(method, {"sessionId": session_id, **params})
            return msgspec.convert(result, result_type)
        except (RequestError, ConnectionError, msgspec.ValidationError) as error:
            raise ClientRequestError(str(error)) from None
