"""Describes how this copy was installed, and the command that upgrades it.

Both come from the installer's record (PEP 610). agent-ls is on no package index, so no command installs it by name:
that would install whatever package holds the name there.
"""

import json
import shlex
import sys
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Literal, NamedTuple
from urllib.parse import urlsplit
from urllib.request import url2pathname

from agent_ls.text import format_code_block
from agent_ls.version import VERSION

_TOOL_MANAGERS_BY_FILE = {"uv-receipt.toml": "uv tool", "pipx_metadata.json": "pipx"}


class _InstallSource(NamedTuple):
    kind: Literal["directory", "repository", "archive", "unknown"]
    location: str = ""
    editable: bool = False
    commit: str = ""


def describe_installation() -> str:
    """Return the version, installer, source and Python interpreter, as Markdown."""
    installer, source = _read_install_record()
    origin = {
        "directory": f"from the directory `{source.location}`{', in editable mode' if source.editable else ''}",
        "repository": f"from `{source.location}` at commit {source.commit[:12]}",
        "archive": f"from `{source.location}`",
        "unknown": "from a source that was not recorded",
    }[source.kind]
    python = ".".join(map(str, sys.version_info[:3]))
    return f"agent-ls {VERSION}, installed with {installer} {origin}. It runs on Python {python} in `{sys.prefix}`."


def describe_upgrade() -> str:
    """Return instructions and the shell command for upgrading this copy, as Markdown."""
    installer, source = _read_install_record()
    instruction = "To upgrade, run this and then restart agent-ls"
    commands = []
    if source.kind == "directory" and Path(source.location, ".git").exists():
        commands.append(["git", "-C", source.location, "pull", "--ff-only"])
    elif source.kind == "directory" and Path(source.location).is_dir():
        instruction = f"To upgrade, put the newer source in `{source.location}`, then run"
    elif source.kind != "repository":
        instruction = "To upgrade, get a newer checkout or wheel, and run this with its path"
        source = _InstallSource("directory", "/path/to/agent-ls")
    options = ["--editable"] if source.editable else []
    commands.append([*_get_install_command(installer), *options, _format_requirement(source)])
    return f"{instruction}:\n\n{format_code_block(' && '.join(map(shlex.join, commands)), 'sh')}"


def _get_install_command(installer: str) -> list[str]:
    """Return the command of `installer`. It forces a reinstall, because a newer commit may have the same version."""
    return {
        "uv tool": ["uv", "tool", "install", "--force", "--reinstall"],
        "pipx": ["pipx", "install", "--force"],
        "uv": ["uv", "pip", "install", "--python", sys.executable, "--reinstall"],
    }.get(installer, [sys.executable, "-m", "pip", "install", "--force-reinstall"])


def _format_requirement(source: _InstallSource) -> str:
    """Return `source` as a pip requirement, with the `local` extra if that is installed now."""
    if find_spec("mistralrs") is None:
        return source.location
    return f"agent-ls[local] @ {source.location}" if source.kind == "repository" else f"{source.location}[local]"


def _read_install_record() -> tuple[str, _InstallSource]:
    """Return the name of the installer, and the source that it installed from."""
    try:
        distribution = metadata.distribution("agent-ls")
    except metadata.PackageNotFoundError:
        return "no installer", _InstallSource("directory", str(Path(__file__).parents[2]), editable=True)
    manager = next((name for file, name in _TOOL_MANAGERS_BY_FILE.items() if Path(sys.prefix, file).exists()), None)
    installer = manager or (distribution.read_text("INSTALLER") or "").strip() or "an unknown installer"
    return installer, _parse_direct_url(distribution.read_text("direct_url.json"))


def _parse_direct_url(text: str | None) -> _InstallSource:
    """Parse the content of `direct_url.json`. The URL loses its credentials and query, which may hold a token."""
    if not text:
        return _InstallSource("unknown")
    record = json.loads(text)
    url = urlsplit(record["url"])
    if url.scheme in ("http", "https"):
        url = url._replace(netloc=url.netloc.rpartition("@")[2], query="")
    if vcs := record.get("vcs_info"):
        revision = vcs.get("requested_revision", "")
        branch_suffix = "" if vcs["commit_id"].startswith(revision) else f"@{revision}"
        return _InstallSource("repository", f"{vcs['vcs']}+{url.geturl()}{branch_suffix}", commit=vcs["commit_id"])
    location = url2pathname(url.path) if url.scheme == "file" else url.geturl()
    if "dir_info" in record:
        return _InstallSource("directory", location, record["dir_info"].get("editable", False))
    return _InstallSource("archive", location)
