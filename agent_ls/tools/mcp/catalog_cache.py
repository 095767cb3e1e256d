"""A server's tool catalog, and its disk cache, with which a model request need not wait for the server to start."""

import contextlib
import hashlib
from pathlib import Path

import msgspec

from agent_ls.config.paths import get_user_cache_directory, write_private_file
from agent_ls.config.settings import McpSettings
from agent_ls.messages import Json


class McpToolSpec(msgspec.Struct, frozen=True):
    """One tool as its server describes it. `name` has no `mcp__SERVER__` prefix."""

    name: str
    description: str
    schema: Json


class ToolCatalog(msgspec.Struct, frozen=True):
    """The tools of one server, and its instructions for using them."""

    tools: tuple[McpToolSpec, ...] = ()
    instructions: str = ""


class ToolCatalogCache:
    """Stores the latest catalog of one server, keyed by workspace root and server settings. I/O errors are ignored."""

    def __init__(self, root: Path, settings: McpSettings) -> None:
        key = hashlib.sha256(ascii((root, settings)).encode()).hexdigest()[:32]
        self._path = get_user_cache_directory() / "mcp" / f"{key}.json"

    def load(self) -> ToolCatalog | None:
        """Return the cached catalog, or None if it is missing or invalid."""
        try:
            return msgspec.json.decode(self._path.read_bytes(), type=ToolCatalog)
        except OSError, msgspec.MsgspecError:
            return None

    def save(self, catalog: ToolCatalog) -> None:
        with contextlib.suppress(OSError):
            write_private_file(self._path, msgspec.json.encode(catalog).decode())

    def clear(self) -> None:
        with contextlib.suppress(OSError):
            self._path.unlink()
