"""Handles invalid Unicode in incoming and outgoing messages."""

import asyncio
import re

from agent_ls.app.stdio import ProtocolStreams

_JSON_ESCAPE_PATTERN = rb"\\\\|\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)"
"""Matches an escaped backslash, a surrogate pair, or (in group 1) a lone surrogate."""


class MessageReader(asyncio.StreamReader):
    """The input stream for pygls, which reads each message body with `readexactly`."""

    async def readexactly(self, n: int) -> bytes:
        """Return a body of `n` bytes with invalid UTF-8 converted to lone surrogates, or b"" at the end of the input.

        Neovim sends a buffer's invalid bytes unchanged. Dropping that message would desynchronize the document.
        """
        try:
            body = await super().readexactly(n)
        except asyncio.IncompleteReadError:
            return b""
        return body if body.isascii() else body.decode(errors="surrogateescape").encode(errors="surrogatepass")


class MessageWriter:
    """The output stream for pygls, which passes one whole message to each `write`."""

    def __init__(self, streams: ProtocolStreams) -> None:
        self._streams = streams

    def write(self, data: bytes) -> None:
        """Write `data` with lone surrogates replaced by U+FFFD, because Neovim and Helix drop a message that has one.

        Both escapes have the same length, so `Content-Length` stays valid. An edit is not altered: it must be exact.
        """
        if b"\\ud" in data and b'"method": "workspace/applyEdit"' not in data:
            data = re.sub(_JSON_ESCAPE_PATTERN, lambda match: b"\\ufffd" if match[1] else match[0], data)
        self._streams.write(data)

    def close(self) -> None:
        """Do nothing. `serve` closes the streams."""
