"""Runs one task with no user to ask, as `agent-ls run` does: a prompt, a slash command or a workflow."""

import contextlib
from collections.abc import Awaitable, Callable
from functools import partial
from typing import NamedTuple

from agent_ls.app.agent import Agent
from agent_ls.app.slash_commands.registry import get_command_category, parse_command
from agent_ls.config import Config
from agent_ls.config.layers import OPTIONS_SOURCE
from agent_ls.config.paths import get_user_config_directory
from agent_ls.engine.checkpoints.auto_commit import require_repository
from agent_ls.errors import UsageError
from agent_ls.frontend import Attachments
from agent_ls.messages import Json
from agent_ls.shell.sandbox import get_sandbox_error
from agent_ls.workflows.reports.recorder import RunRecorder
from agent_ls.workflows.run_lock import hold_run_lock

__all__ = ["RunRecorder", "UnattendedTask", "run_unattended_task"]


class UnattendedTask(NamedTuple):
    """The arguments of `agent-ls run`, with its files already read."""

    prompt: str
    attachments: Attachments
    workflow: str | None
    runtime: str | None
    runtime_command: str | None
    output_schema: Json | None
    is_resumed: bool


async def run_unattended_task(agent: Agent, task: UnattendedTask, recorder: RunRecorder) -> None:
    """Run `task`, holding the workspace's run lock unless it is read-only. Raise `AgentError` if it cannot start.

    The outcome arrives as events. `recorder` is told which task, workflow and runtime are used.
    """
    start, read_only = await _prepare_task(agent, task, recorder)
    agent.session.verification.require_checks = _must_require_checks(agent.config, read_only=read_only)
    with contextlib.ExitStack() as stack:
        if not read_only:
            _check_write_preconditions(agent, is_workflow=recorder.workflow != "turn")
            stack.enter_context(
                hold_run_lock(agent.config.root, agent.session.environment.redact_secrets(recorder.task))
            )
        await start()


async def _prepare_task(
    agent: Agent, task: UnattendedTask, recorder: RunRecorder
) -> tuple[Callable[[], Awaitable[object]], bool]:
    """Return a function that starts `task`, and whether it is read-only. A plain prompt loads no workflow code."""
    settings = agent.config.settings
    read_only = settings.posture == "plan"
    first_word = next(iter(task.prompt.split(maxsplit=1)), "")
    if get_command_category(task.prompt) in ("new_session", "session_setting"):
        raise UsageError(f"{first_word} would not last.", fix="Use --model, --posture or --thinking.")
    runtime_options = task.runtime, task.runtime_command, task.output_schema
    has_workflow_options = task.workflow not in (None, "turn") or runtime_options != (None, None, None)
    is_command = first_word.startswith("/") and parse_command(agent.session, task.prompt) is not None
    if is_command and has_workflow_options:
        raise UsageError(f"{first_word} is a command.", fix="Run it without --workflow, --runtime and --output-schema.")
    if is_command or not (has_workflow_options or settings.runtime or _may_resume_workflow(agent, task)):
        return partial(agent.run, task.prompt, files=task.attachments), read_only
    from agent_ls.app.workflow_runs import WorkflowOptions, prepare_workflow, run_workflow

    options = WorkflowOptions(task.workflow, *runtime_options)
    run = await prepare_workflow(lambda: agent.session, agent.reconfigure, options, task.prompt, task.attachments)
    recorder.task = run.workflow_input.task
    recorder.workflow = run.workflow_input.workflow
    recorder.runtime = run.workflow_input.runtime
    return partial(run_workflow, agent.session, run), read_only or run.read_only


def _may_resume_workflow(agent: Agent, task: UnattendedTask) -> bool:
    """Return whether `task` resumes a session with no prompt, or may be the reply to its unfinished workflow."""
    if not task.is_resumed:
        return False
    from agent_ls.workflows.run_state import load_unfinished_run

    return not task.prompt.strip() or (not task.workflow and load_unfinished_run(agent.session.history) is not None)


def _must_require_checks(config: Config, *, read_only: bool) -> bool:
    """Return whether `--check` was given without `--behavior off`. Raise `UsageError` if so for a read-only run."""
    flag_keys = {key for key, source in config.sources.items() if source == OPTIONS_SOURCE}
    if "checks" not in flag_keys or ("behavior" in flag_keys and config.settings.behavior == "off"):
        return False
    if read_only:
        raise UsageError("This run is read-only, so it has no work for --check to verify.", fix="Drop --check.")
    return True


def _check_write_preconditions(agent: Agent, *, is_workflow: bool) -> None:
    """Raise `UsageError` if the run's checks or commit cannot work, and warn if there is no sandbox."""
    config = agent.config
    runs_checks = config.settings.behavior != "off" or is_workflow
    if runs_checks and "checks" in config.ignored_settings and not _overrides_project_checks(config):
        raise UsageError(
            "This project is untrusted, so its checks would not run.", fix="Pass --trust, or run `agent-ls trust`."
        )
    if config.settings.auto_commit:
        require_repository(config.root)
    if config.settings.posture == "auto" and (problem := get_sandbox_error()):
        consequence = "Commands that are not read-only will be denied, unless --allow or --posture full permits them."
        agent.emit_warning(f"{problem} {consequence}")


def _overrides_project_checks(config: Config) -> bool:
    """Return whether `checks` comes from a flag, a variable or `--config`, which override the project's."""
    source = config.sources.get("checks")
    return source is not None and not source.startswith(str(get_user_config_directory()))
