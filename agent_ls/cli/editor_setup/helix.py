"""Generates the additions to Helix's `languages.toml`.

A `language-servers` list replaces the default list, so each entry repeats the language's current servers.
"""

import os
import re
import shutil
import subprocess
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import tomlkit

from agent_ls.errors import UsageError

_SERVER_NAME = "agent-ls"
_DEFAULT_SERVERS = {
    "bash": "bash-language-server",
    "c": "clangd",
    "c-sharp": "omnisharp",
    "cmake": "neocmakelsp cmake-language-server",
    "cpp": "clangd",
    "css": "vscode-css-language-server",
    "diff": "",
    "dockerfile": "docker-langserver",
    "elixir": "elixir-ls",
    "go": "gopls golangci-lint-lsp",
    "haskell": "haskell-language-server",
    "html": "vscode-html-language-server superhtml",
    "ini": "",
    "java": "jdtls",
    "javascript": "typescript-language-server",
    "json": "vscode-json-language-server",
    "jsonc": "vscode-json-language-server",
    "jsx": "typescript-language-server",
    "kotlin": "kotlin-language-server",
    "lua": "lua-language-server",
    "make": "",
    "markdown": "marksman markdown-oxide",
    "nix": "nil nixd",
    "php": "intelephense",
    "python": "ty ruff jedi pylsp",
    "ruby": "ruby-lsp solargraph",
    "rust": "rust-analyzer",
    "sql": "",
    "swift": "sourcekit-lsp",
    "toml": "taplo tombi",
    "tsx": "typescript-language-server",
    "typescript": "typescript-language-server",
    "xml": "",
    "yaml": "yaml-language-server ansible-language-server",
    "zig": "zls",
}
"""The languages to configure, with their default servers in Helix 25.07, which are used if Helix is not on PATH."""


def build_languages_toml() -> str:
    """Return the TOML to append to the user's file. Helix merges entries that have the same name."""
    user_config = _read_user_config()
    servers_by_language: dict[str, list[Any] | None] = dict.fromkeys(_DEFAULT_SERVERS)
    for entry in user_config.get("language", ()):
        servers_by_language[entry["name"]] = entry.get("language-servers", servers_by_language.get(entry["name"]))
    unconfigured_languages = [name for name, servers in servers_by_language.items() if servers is None]
    with ThreadPoolExecutor() as pool:
        servers_by_language.update(
            zip(unconfigured_languages, pool.map(_get_default_servers, unconfigured_languages), strict=True)
        )
    entries = [
        f"[[language]]\nname = {tomlkit.string(name).as_string()}\n"
        f"language-servers = {_format_toml_array([*servers, _SERVER_NAME])}\n"
        for name, servers in servers_by_language.items()
        if servers is not None and not any(map(_is_agent_ls, servers))
    ]
    if _SERVER_NAME not in user_config.get("language-server", ()):
        entries.insert(0, f'[language-server.{_SERVER_NAME}]\ncommand = "agent-ls"\nargs = ["--stdio"]\n')
    return "\n".join(entries)


def _read_user_config() -> dict[str, Any]:
    path = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "helix", "languages.toml")
    try:
        user_config = tomllib.loads(path.read_bytes().decode("utf-8-sig"))
    except FileNotFoundError:
        return {}
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise UsageError(
            f"{path} is not valid TOML ({error}), so its servers cannot be preserved.", fix="Fix the file first."
        ) from None
    entries = user_config.get("language", [])
    if not (isinstance(entries, list) and all(isinstance(entry, dict) and "name" in entry for entry in entries)):
        raise UsageError(
            f"In {path}, each language must be a [[language]] table with a name.", fix="Fix the file first."
        )
    return user_config


def _get_default_servers(language: str) -> list[str] | None:
    """Return Helix's servers for `language`, or None if they are unknown, in which case it gets no entry."""
    executable = shutil.which("hx") or shutil.which("helix")
    if executable is None:
        return _DEFAULT_SERVERS[language].split() if language in _DEFAULT_SERVERS else None
    # Run in `/`, so that no project's .helix directory affects the result.
    health_output = subprocess.run([executable, "--health", language], capture_output=True, cwd="/", check=False).stdout
    plain_output = re.sub(r"\x1b\[[\d;]*m", "", health_output.decode(errors="replace"))
    section = re.search(r"^Configured language servers:.*\n((?: .*\n)*)", plain_output, re.MULTILINE)
    return re.findall(r"^ +\S+ ([^:\n]+):", section[1], re.MULTILINE) if section else None


def _is_agent_ls(server: object) -> bool:
    return (server.get("name") if isinstance(server, dict) else server) == _SERVER_NAME


def _format_toml_array(servers: list[Any]) -> str:
    array = tomlkit.array()
    array.extend(servers)
    return array.as_string()
