"""Finds and loads the installed and the configured plugins."""

import os
import sys
from collections.abc import Iterator
from importlib.metadata import Distribution, distributions
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from agent_ls.config import Config
from agent_ls.engine.extensions import Extensions
from agent_ls.errors import UsageError

ENTRY_POINT_GROUP = "agent_ls.plugins"


class PluginSource(NamedTuple):
    name: str
    directory: Path
    package: str | None = None
    """The import name of an installed plugin. None for a directory named in the config."""


def find_plugins(config: Config) -> list[PluginSource]:
    """Return the installed plugins, then those in the `plugins` setting. None of their code is run."""
    directories = dict.fromkeys((config.root / os.path.expanduser(path)).resolve() for path in config.settings.plugins)
    installed = dict.fromkeys(_find_installed_plugins(config))
    return [*installed, *(PluginSource(directory.name, directory) for directory in directories)]


def load_plugin(source: PluginSource) -> Extensions:
    from agent_ls.app.plugins.manifest import read_plugin

    return read_plugin(source.directory, source.package)


def load_plugins(config: Config) -> Extensions:
    """Return the extensions of all plugins merged. If two use the same name, the later plugin wins."""
    merged = Extensions()
    for plugin in map(load_plugin, find_plugins(config)):
        merged.tools = list({tool.name: tool for tool in (*merged.tools, *plugin.tools)}.values())
        merged.skill_directories += plugin.skill_directories
        merged.agents |= plugin.agents
        merged.prompts |= plugin.prompts
        merged.workflows |= plugin.workflows
        merged.runtimes |= plugin.runtimes
    return merged


def _find_installed_plugins(config: Config) -> Iterator[PluginSource]:
    """Yield the packages that are declared as entry points. Raise `UsageError` for one that is not a package."""
    # `python -m` puts the working directory on sys.path, which must not make an untrusted project a plugin.
    excluded_paths = () if config.trusted else (str(config.root), str(config.start_directory))
    for path in sys.path:
        if os.path.realpath(path) in excluded_paths:
            continue
        entry_points = [
            entry_point
            for distribution in filter(_mentions_plugin_group, distributions(path=[path]))
            for entry_point in distribution.entry_points.select(group=ENTRY_POINT_GROUP)
        ]
        for entry_point in sorted(entry_points, key=lambda item: item.dist.name if item.dist else ""):
            try:
                spec = find_spec(entry_point.value)
            except ImportError, ValueError:
                spec = None
            if not (spec and spec.submodule_search_locations):
                raise UsageError(
                    f"The entry point {entry_point.name} in {path or '.'} must name a package, and "
                    f"{entry_point.value!r} is none.",
                    fix="Correct or uninstall that plugin.",
                )
            yield PluginSource(entry_point.name, Path(next(iter(spec.submodule_search_locations))), entry_point.value)


def _mentions_plugin_group(distribution: Distribution) -> bool:
    """Return whether to parse the entry points of `distribution`. An unrelated package's may be malformed."""
    try:
        return ENTRY_POINT_GROUP in (distribution.read_text("entry_points.txt") or "")
    except UnicodeError:
        return False
