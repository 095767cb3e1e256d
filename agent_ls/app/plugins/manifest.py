"""Reads one plugin: a directory with a `plugin.toml` manifest."""

import hashlib
import os
import sys
from collections.abc import Callable
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from pathlib import Path
from typing import Any

from msgspec import Struct

from agent_ls.config.settings import AgentSettings
from agent_ls.config.toml_files import read_toml, read_utf8_file
from agent_ls.engine.agent_definitions import parse_agent_definitions
from agent_ls.engine.extensions import Extensions
from agent_ls.errors import UsageError

MANIFEST_NAME = "plugin.toml"


class _ToolEntry(Struct, frozen=True, forbid_unknown_fields=True):
    function: str
    description: str | None = None
    read_only: bool = False


class _Manifest(Struct, frozen=True, forbid_unknown_fields=True):
    description: str = ""
    agents: dict[str, AgentSettings] = {}
    tools: dict[str, _ToolEntry] = {}
    runtimes: dict[str, str] = {}


def read_plugin(directory: Path, package: str | None) -> Extensions:
    """Return what the plugin in `directory` adds, importing its code. `package` is its import name, if installed."""
    if not (directory / MANIFEST_NAME).is_file():
        raise UsageError(
            f"The plugin {directory} has no {MANIFEST_NAME}.", fix="Correct its path in `plugins`, or add that file."
        )
    manifest = read_toml(directory / MANIFEST_NAME, _Manifest, "docs/plugins.md")
    tools = []
    for name, entry in manifest.tools.items():
        from agent_ls.app.function_tools import create_function_tool  # Only a plugin with tools needs pydantic.

        function = _import_callable(directory, package, entry.function)
        tools.append(create_function_tool(function, name, entry.description, read_only=entry.read_only))
    return Extensions(
        tools=tools,
        agents=parse_agent_definitions(manifest.agents),
        skill_directories=[directory / "skills"] if (directory / "skills").is_dir() else [],
        prompts={path.stem: read_utf8_file(path).strip() for path in sorted(directory.glob("prompts/*.md"))},
        workflows={path.stem: path for path in sorted(directory.glob("workflows/*.toml"))},
        runtimes={name: _import_callable(directory, package, target) for name, target in manifest.runtimes.items()},
    )


def _import_callable(directory: Path, package: str | None, reference: str) -> Callable[..., Any]:
    """Return the object that `reference`, written as `module:name`, names in the plugin in `directory`."""
    module_name, _, attribute = reference.partition(":")
    if not (module_name and attribute):
        raise UsageError(
            f"{reference!r} in {directory / MANIFEST_NAME} names no function.", fix="Write it as module:function."
        )
    previous_setting = sys.dont_write_bytecode
    # The directory may be inside the workspace, where no `__pycache__` must appear.
    sys.dont_write_bytecode = previous_setting or package is None
    try:
        module = import_module(f"{package or _register_package(directory)}.{module_name}")
        function: Callable[..., Any] = getattr(module, attribute)
    except Exception as error:
        raise UsageError(
            f"The plugin {directory} cannot load {reference} ({type(error).__name__}: {error}).",
            fix="Correct or remove it.",
        ) from error
    finally:
        sys.dont_write_bytecode = previous_setting
    if not callable(function):
        raise UsageError(f"{reference} in the plugin {directory} is not a function.", fix=f"Correct {MANIFEST_NAME}.")
    return function


def _register_package(directory: Path) -> str:
    """Make `directory` importable under a unique name, and return that. Two plugins can then each have a `tools.py`."""
    name = f"agent_ls_plugin_{hashlib.sha256(os.fsencode(directory)).hexdigest()[:8]}"
    if name not in sys.modules:
        spec = ModuleSpec(name, None, is_package=True)
        spec.submodule_search_locations = [str(directory)]
        sys.modules[name] = module_from_spec(spec)
    return name
