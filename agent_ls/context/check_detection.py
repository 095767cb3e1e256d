"""Detects the lint, type-check and test commands that a project's configuration files declare."""

import json
import os
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from agent_ls.edits.text import decode_text, to_lf
from agent_ls.errors import AgentError
from agent_ls.workspace import disk

_Check = tuple[str, str]
"""A kind of check, and its command."""

_SCRIPT_NAMES_BY_KIND = {
    "lint": ("lint",),
    "types": ("typecheck", "type-check", "check-types"),
    "test": ("test", "tests"),
}
"""The conventional script or target names for each kind of check. The fastest kind is first."""
_MAX_FILE_BYTES = 1_000_000
_TASK_RUNNERS_BY_FILE = {
    "GNUmakefile": "make",
    "makefile": "make",
    "Makefile": "make",
    "justfile": "just",
    "Justfile": "just",
}
_RECIPE_PATTERN = r"(?m)^@?([\w-]+)[ \t]*(?:[*][^:\n]*)?:(?!:?=)(.*(?:\n[ \t].*)*)"
"""Matches a make or just target. Group 1 is its name, and group 2 its prerequisites and commands."""
_NODE_MANAGERS_BY_LOCK_FILE = {"pnpm-lock.yaml": "pnpm", "yarn.lock": "yarn", "bun.lock": "bun", "bun.lockb": "bun"}
_PYTHON_PREFIXES_BY_LOCK_FILE = {
    "uv.lock": "uv run ",
    "poetry.lock": "poetry run ",
    "pdm.lock": "pdm run ",
    "Pipfile": "pipenv run ",
}
_PYTHON_TOOLS = (
    ("lint", "ruff check .", ("ruff.toml", ".ruff.toml")),
    ("lint", "flake8", (".flake8",)),
    ("types", "mypy", ("mypy.ini", ".mypy.ini")),
    ("types", "pyright", ("pyrightconfig.json",)),
    ("test", "pytest", ("pytest.ini", "pytest.toml", "conftest.py", "tests/conftest.py")),
)
"""Each tool's kind, its command, and the files whose presence shows that it is used."""
_MARKER_FILE_CHECKS = (
    ("Cargo.toml", "test", "cargo test"),
    ("go.mod", "lint", "go vet ./..."),
    ("go.mod", "test", "go test ./..."),
    ("mix.exs", "test", "mix test"),
    ("Package.swift", "test", "swift test"),
    (".rubocop.yml", "lint", "bundle exec rubocop"),
    (".rspec", "test", "bundle exec rspec"),
)
_JVM_BUILD_FILES_BY_TOOL = {"mvn": ("pom.xml",), "gradle": ("build.gradle", "build.gradle.kts")}
_UNUSABLE_SCRIPT_PATTERN = r"no test specified|--(?:fix|write|watch(?:All)?)(?![\w=-])"
"""Matches npm's placeholder script, and scripts that change files or never exit."""


def detect_checks(root: Path) -> list[str]:
    """Return the check commands that the files in `root` declare: lint, then types, then tests. Nothing is executed.

    A make or just target replaces all other commands of its kind.
    """
    target_commands = dict(_detect_task_runner_checks(root))
    tool_checks = [*_detect_python_checks(root), *_detect_node_checks(root), *_detect_other_checks(root)]
    checks = [
        *target_commands.items(),
        *((kind, command) for kind, command in tool_checks if kind not in target_commands),
    ]
    return [command for kind in _SCRIPT_NAMES_BY_KIND for check_kind, command in checks if check_kind == kind]


def _read_text(path: Path) -> str:
    """Return the text of `path` with LF line endings, or an empty string if it cannot be read."""
    try:
        content = disk.read_content(os.path.realpath(path), _MAX_FILE_BYTES)
        return to_lf(decode_text(content.data).text) if content else ""
    except AgentError, OSError:
        return ""


def _get_table(data: Any, *keys: str) -> dict[str, Any]:
    """Return the dictionary at the path `keys` in `data`, or an empty one if there is none."""
    for key in keys:
        data = data.get(key) if isinstance(data, dict) else None
    return data if isinstance(data, dict) else {}


def _load_manifest(path: Path) -> dict[str, Any]:
    """Parse the TOML or JSON file `path`. Return an empty dictionary if it is missing or invalid."""
    parse_text = tomllib.loads if path.suffix == ".toml" else json.loads
    try:
        return _get_table(parse_text(_read_text(path)))
    except ValueError, RecursionError:
        return {}


def _find_check_scripts(scripts: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield the kind and the name of the first usable script of each kind. `scripts` maps names to commands."""
    for kind, names in _SCRIPT_NAMES_BY_KIND.items():
        for name in names:
            if name in scripts and not re.search(_UNUSABLE_SCRIPT_PATTERN, str(scripts[name])):
                yield kind, name
                break


def _detect_task_runner_checks(root: Path) -> Iterator[_Check]:
    """Yield the checks that are targets in a Makefile or justfile."""
    for file_name, runner in _TASK_RUNNERS_BY_FILE.items():
        recipes = dict(re.findall(_RECIPE_PATTERN, _read_text(root / file_name)))
        for kind, name in _find_check_scripts(recipes):
            yield kind, f"{runner} {name}"


def _detect_node_checks(root: Path) -> Iterator[_Check]:
    """Yield the checks that are scripts in package.json, as commands of the project's package manager."""
    package = _load_manifest(root / "package.json")
    declared_manager = str(package.get("packageManager", "")).partition("@")[0]
    managers = (
        manager
        for lock_file, manager in _NODE_MANAGERS_BY_LOCK_FILE.items()
        if manager == declared_manager or os.path.exists(root / lock_file)
    )
    manager = next(managers, "npm")
    for kind, name in _find_check_scripts(_get_table(package, "scripts")):
        # `bun test` starts Bun's built-in test runner, not the script.
        yield kind, f"{manager} test" if name == "test" and manager != "bun" else f"{manager} run {name}"


def _detect_python_checks(root: Path) -> Iterator[_Check]:
    """Yield the configured Python tools, as commands of the project's package manager or virtual environment."""
    pyproject = _load_manifest(root / "pyproject.toml")
    ini_text = _read_text(root / "setup.cfg") + "\n" + _read_text(root / "tox.ini")
    configured_tools = {*_get_table(pyproject, "tool"), *re.findall(r"(?m)^\[(?:tool:)?(\w+)\]", ini_text)}
    dependencies = [pyproject.get("dependency-groups"), _get_table(pyproject, "project", "optional-dependencies")]
    dependencies += [_read_text(root / name) for name in ("requirements.txt", "requirements-dev.txt")]
    if re.search(r"pytest\b", " ".join(map(str, dependencies))):
        configured_tools.add("pytest")
    for kind, command, marker_files in _PYTHON_TOOLS:
        tool = command.split()[0]
        if tool not in configured_tools and not any(os.path.exists(root / name) for name in marker_files):
            continue
        if tool == "mypy" and not _has_mypy_targets(root, pyproject, ini_text):
            command += " ."
        yield kind, _get_python_command_prefix(root, tool) + command


def _get_python_command_prefix(root: Path, tool: str) -> str:
    """Return the prefix that runs `tool` in the project's environment, such as `uv run ` or `.venv/bin/`, if any."""
    for lock_file, prefix in _PYTHON_PREFIXES_BY_LOCK_FILE.items():
        if os.path.exists(root / lock_file):
            return prefix
    for venv in (".venv", "venv"):
        if os.path.exists(root / venv / "bin" / tool):
            return f"{venv}/bin/"
    return ""


def _has_mypy_targets(root: Path, pyproject: dict[str, Any], ini_text: str) -> bool:
    """Return whether mypy's configuration specifies what to check. `ini_text` is that of setup.cfg and tox.ini."""
    ini_text = "\n".join([ini_text, _read_text(root / "mypy.ini"), _read_text(root / ".mypy.ini")])
    section = re.search(r"(?ms)^\[mypy\]$(.*?)(?:^\[|\Z)", ini_text)
    keys = {*_get_table(pyproject, "tool", "mypy"), *re.findall(r"(?m)^\w+", section[1] if section else "")}
    return bool(keys & {"files", "packages", "modules"})


def _detect_other_checks(root: Path) -> Iterator[_Check]:
    """Yield the checks of Rust, Go, Elixir, Swift, Ruby, PHP, JVM and .NET projects."""
    for marker_file, kind, command in _MARKER_FILE_CHECKS:
        if os.path.exists(root / marker_file):
            yield kind, command
    for kind, name in _find_check_scripts(_get_table(_load_manifest(root / "composer.json"), "scripts")):
        yield kind, f"composer {name}"
    for tool, build_files in _JVM_BUILD_FILES_BY_TOOL.items():
        if any(os.path.exists(root / name) for name in build_files):
            yield "test", f"./{tool}w test" if os.path.exists(root / f"{tool}w") else f"{tool} test"
    if any(root.glob("*.sln")) or any(root.glob("*.slnx")):
        yield "test", "dotnet test"
