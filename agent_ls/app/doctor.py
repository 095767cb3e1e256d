"""Checks the set-up without sending a request to a model."""

import asyncio
import contextlib
import inspect
import shutil
from collections.abc import Awaitable, Callable, Iterable, Iterator
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from agent_ls.app.plugins.discovery import find_plugins, load_plugin, load_plugins
from agent_ls.app.public_settings import format_assignment, get_redacted_settings
from agent_ls.config import Config
from agent_ls.config.paths import get_workspace_state_directory
from agent_ls.engine.checkpoints.auto_commit import require_repository
from agent_ls.engine.extensions import Extensions
from agent_ls.engine.model_pool import ModelPool
from agent_ls.errors import AgentError
from agent_ls.policy import Policy
from agent_ls.providers.auth import keys
from agent_ls.providers.auth.redaction import SecretRedactor
from agent_ls.shell.sandbox import get_sandbox_error, is_sandbox_available
from agent_ls.store.database import Database
from agent_ls.tools.mcp import McpServerPool, load_mcp_settings
from agent_ls.workflows import catalog, run_lock, runtimes
from agent_ls.workspace.git import run_git

FindingStatus = Literal["ok", "warning", "problem"]
_GROUP_AND_OTHER_PERMISSIONS = 0o077


class Finding(Struct, frozen=True):
    """One line of `agent-ls doctor`."""

    name: str
    status: FindingStatus
    """A `problem` prevents some runs from working, and a `warning` only limits them."""
    detail: str
    fix: str = ""
    """What to do about it, if anything."""


_Check = Callable[[Config], Iterable[Finding] | Awaitable[Iterable[Finding]]]


def build_error_finding(name: str, error: AgentError, status: FindingStatus = "problem") -> Finding:
    """Return the finding of the check `name` for `error`, with a generic fix if `error.fix` is empty."""
    return Finding(name, status, error.cause, error.fix or "Correct that, then run `agent-ls doctor` again.")


async def diagnose_setup(config: Config) -> list[Finding]:
    """Run all checks concurrently, and return their findings with secrets redacted."""
    checks: dict[str, _Check] = {
        "config": _check_config,
        "project": _check_project,
        "git": _check_git,
        "lock": _check_run_lock,
        "sessions": _check_store,
        "keys": _check_keys,
        "model": _check_model,
        "sandbox": _check_sandbox,
        "search": _check_search,
        "plugins": _check_plugins,
        "workflows": _check_workflows,
        "mcp": _check_mcp_servers,
        "runtime": _check_runtime,
    }
    groups = await asyncio.gather(*(_run_check(name, check, config) for name, check in checks.items()))
    redact = SecretRedactor(config).redact_secrets
    return [replace(item, detail=redact(item.detail), fix=redact(item.fix)) for group in groups for item in group]


async def _run_check(name: str, check: _Check, config: Config) -> list[Finding]:
    """Return the findings of `check`, including one for an error that it raises."""
    findings: list[Finding] = []
    try:
        result = check(config)
        findings.extend(await result if inspect.isawaitable(result) else result)
    except AgentError as error:
        findings.append(build_error_finding(name, error))
    except OSError as error:
        findings.append(Finding(name, "problem", f"{error.strerror}: {error.filename}.", "Check that path."))
    return findings or [Finding(name, "ok", "none")]


def _check_config(config: Config) -> Iterator[Finding]:
    settings = get_redacted_settings(config)
    for key, source in config.sources.items():
        yield Finding("config", "ok", f"{format_assignment(key, settings[key])}, from {source}")
    if not config.sources:
        yield Finding("config", "ok", "every setting has its default")
    Policy(config, is_sandbox_available)  # Raises for an invalid rule.


def _check_project(config: Config) -> Iterator[Finding]:
    problem = config.trust_error
    yield build_error_finding("project", problem, "warning") if problem else Finding("project", "ok", str(config.root))


def _check_git(config: Config) -> Iterator[Finding]:
    version = run_git(["git", "--version"]).decode(errors="replace").strip()
    if config.settings.auto_commit:
        require_repository(config.root)
    yield Finding("git", "ok", f"{version}, {shutil.which('git')}")


def _check_run_lock(config: Config) -> Iterator[Finding]:
    if holder := run_lock.get_lock_holder(config.root):
        yield Finding("lock", "warning", f"A run is changing this workspace: {holder}.", "Wait for it, or end it.")
    else:
        yield Finding("lock", "ok", "free")


def _check_store(config: Config) -> Iterator[Finding]:
    directory = get_workspace_state_directory(config.root)
    with contextlib.closing(Database(directory)) as database:
        if database.query_value("PRAGMA quick_check(1)") != "ok":
            raise AgentError(
                f"The store in {directory} is damaged.", fix="Move that directory aside to start a new one."
            )
    yield Finding("sessions", "ok", str(directory))


def _check_keys(config: Config) -> Iterator[Finding]:
    for provider, source in keys.get_all_key_sources(config).items():
        yield Finding("keys", "ok", f"{provider}, from {source}")
    path = keys.get_saved_keys_path()
    if path.exists() and path.stat().st_mode & _GROUP_AND_OTHER_PERMISSIONS:
        yield Finding("keys", "warning", f"Other users can read {path}.", "Run `chmod 600` on it.")


async def _check_model(config: Config) -> list[Finding]:
    if config.settings.runtime not in (None, runtimes.BUILTIN_RUNTIME_NAME):
        return [Finding("model", "ok", config.settings.model or f"left to {config.settings.runtime}")]
    async with contextlib.aclosing(ModelPool(config)) as models:
        return [Finding("model", "ok", (await models.open_main_model(None)).id)]


def _check_sandbox(config: Config) -> Iterator[Finding]:
    if problem := get_sandbox_error():
        finding = build_error_finding("sandbox", problem, "warning")
        yield replace(finding, detail=f"{finding.detail} So `auto` asks before each command that may write.")
    else:
        yield Finding("sandbox", "ok", "works")


def _check_search(config: Config) -> Iterator[Finding]:
    ripgrep = shutil.which("rg")
    yield Finding("search", "ok", ripgrep or "git grep", "" if ripgrep else "Install ripgrep for faster searches.")


def _check_plugins(config: Config) -> Iterator[Finding]:
    for source in find_plugins(config):
        try:
            load_plugin(source)
            yield Finding("plugins", "ok", f"{source.name}, in {source.directory}")
        except AgentError as error:
            yield build_error_finding("plugins", error)


def _try_load_plugins(config: Config) -> Extensions:
    """Return the plugins' extensions, or none if a plugin is broken, which `_check_plugins` reports."""
    try:
        return load_plugins(config)
    except AgentError:
        return Extensions()


def _check_workflows(config: Config) -> Iterator[Finding]:
    extensions = _try_load_plugins(config)
    valid_names = []
    for name in catalog.find_workflows(config, extensions):
        try:
            catalog.load_workflow(name, config, extensions)
            valid_names.append(name)
        except AgentError as error:
            yield build_error_finding("workflows", error)
    yield Finding("workflows", "ok", ", ".join(valid_names))


async def _check_mcp_servers(config: Config) -> list[Finding]:
    """Start each configured server, and report its tool count or its error."""
    findings = []
    async with contextlib.aclosing(McpServerPool(load_mcp_settings(config), config, lambda event: None)) as servers:
        await servers.wait_until_ready(list(servers.servers_by_name.values()))
        for name, server in servers.servers_by_name.items():
            if server.error_message:
                fix = f"Correct the entry for {name}, or set `enabled = false` in it."
                findings.append(Finding("mcp", "problem", server.error_message, fix))
            else:
                state = f"tools: {len(server.tools)}" if server.enabled else "turned off"
                findings.append(Finding("mcp", "ok", f"{name}, {state}"))
    return findings


async def _check_runtime(config: Config) -> list[Finding]:
    return [Finding("runtime", "ok", await runtimes.describe_configured_runtime(config, _try_load_plugins(config)))]
