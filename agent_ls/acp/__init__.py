"""`agent-ls acp`: the frontend for clients of the Agent Client Protocol, version 1."""

from collections.abc import Callable
from pathlib import Path

from agent_ls.app.facade.config import Config


def serve(load_config: Callable[[Path], Config]) -> int:
    """Serve one client on stdin and stdout, and return the exit code. `load_config` takes a session's directory."""
    from agent_ls.app.stdio import ProtocolStreams

    streams = ProtocolStreams()  # Created before the other imports, which may print to stdout.

    import asyncio

    from agent_ls.acp.server import Server

    try:
        asyncio.run(Server(streams, load_config).run())
    finally:
        streams.close()
    return 0
