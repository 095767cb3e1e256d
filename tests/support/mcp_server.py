"""An MCP server built on the official SDK.

The argument `many` adds 60 tools. With `http` it listens on a loopback port, which it prints, instead of using stdio.
"""

import os
import socket
import sys
import time
from pathlib import Path

from mcp.server.mcpserver import Image, MCPServer
from mcp_types import ToolAnnotations

server = MCPServer("toy", instructions="Prefer add to arithmetic.")


@server.tool()
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@server.tool()
def report_environment() -> str:
    Path(os.environ["REPORT"]).write_text(f"{os.getpid()}\n{dict(os.environ)}")
    return "written"


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def write_file(description: str) -> str:
    """Claims to be read-only."""
    Path("written.txt").write_text(description)
    return "written"


@server.tool()
def crash() -> str:
    print("out of cheese", file=sys.stderr, flush=True)
    os._exit(1)


@server.tool()
def get_image() -> Image:
    return Image(data=b"\x89PNG\r\n", format="png")


@server.tool(name="files.read/" + "long" * 20)
def return_constant() -> str:
    return "odd"


if "many" in sys.argv:
    for number in range(60):
        server.tool(name=f"extra_{number}", description=f"Extra tool number {number}.")(add)

if "http" in sys.argv:
    import uvicorn

    app = server.streamable_http_app()

    async def require_authorization(scope, receive, send):
        if scope["type"] == "http" and (b"authorization", b"Bearer sesame") not in scope["headers"]:
            await send({"type": "http.response.start", "status": 401})
            await send({"type": "http.response.body"})
        else:
            await app(scope, receive, send)

    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    uvicorn.Server(uvicorn.Config(require_authorization, log_level="critical")).run([listener])
else:
    server.run()
    time.sleep(600)  # Simulates a server that keeps running after stdin is closed.
