"""Starts or resumes a workflow in a session."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from agent_ls.config import Config
from agent_ls.config.layers import OPTIONS_SOURCE
from agent_ls.engine.session import Session
from agent_ls.errors import UsageError
from agent_ls.frontend import Attachment, Attachments, Excerpt, TurnResult
from agent_ls.messages import Image, Json
from agent_ls.text import to_valid_unicode
from agent_ls.workflows import catalog
from agent_ls.workflows.run_state import WorkflowInput, load_unfinished_run
from agent_ls.workflows.runner import TURN_WORKFLOW, WorkflowRun
from agent_ls.workflows.runtimes import get_configured_command

if TYPE_CHECKING:
    from pydantic import BaseModel


class WorkflowOptions(NamedTuple):
    """The options of `agent-ls run` that select and configure a workflow. None means that one was not given."""

    name: str | None
    runtime: str | None
    runtime_command: str | None
    output_schema: Json | type[BaseModel] | None


def describe_workflows(session: Session) -> dict[str, str]:
    """Return the description of each available workflow by its name."""
    config = session.config
    extensions = session.environment.extensions
    return {
        name: catalog.load_workflow(name, config, extensions).description
        for name in catalog.find_workflows(config, extensions)
    }


async def prepare_workflow(
    get_session: Callable[[], Session],
    reconfigure: Callable[[Config], Awaitable[None]],
    options: WorkflowOptions,
    prompt: str,
    attachments: Attachments,
) -> WorkflowRun:
    """Return the session's unfinished run with `prompt` as the reply, or a new run if there is none of that name.

    Resuming a run that was started with `--check` calls `reconfigure`, which replaces the session object.
    """
    session = get_session()
    config = session.config
    output_schema, find_answer_problem = _resolve_output_schema(options.output_schema)
    name = options.name
    if name and name.lower().endswith(".toml"):
        name = str((config.start_directory / name).resolve())
    workflow_input = WorkflowInput(
        workflow=name or TURN_WORKFLOW,
        task=to_valid_unicode(prompt),
        paths=[str(item.path) for item in attachments if isinstance(item, Attachment)],
        excerpts=[(item.label, to_valid_unicode(item.text)) for item in attachments if isinstance(item, Excerpt)],
        images=[item for item in attachments if isinstance(item, Image)],
        runtime=options.runtime,
        runtime_command=options.runtime_command,
        output_schema=output_schema,
        checks=config.settings.checks if config.sources.get("checks") == OPTIONS_SOURCE else (),
    )
    unfinished_run = load_unfinished_run(session.history)
    if not unfinished_run or name not in (None, unfinished_run[0].workflow):
        if not prompt.strip():
            raise UsageError(
                "The request is empty, and there is no unfinished workflow.", fix="Say what you want done."
            )
        return WorkflowRun(
            session, _apply_configured_runtime(workflow_input, config), find_answer_problem=find_answer_problem
        )
    original_input, state = unfinished_run
    if workflow_input.task.strip() not in ("", original_input.task.strip()):
        state.replies.append(workflow_input.task)
    if original_input.checks and not workflow_input.checks:
        settings = replace(config.settings, checks=original_input.checks)
        await reconfigure(replace(config, settings=settings, sources=config.sources | {"checks": OPTIONS_SOURCE}))
    return WorkflowRun(
        get_session(), original_input.merge_resume_input(workflow_input), state, find_answer_problem=find_answer_problem
    )


async def run_workflow(session: Session, run: WorkflowRun) -> TurnResult:
    """Execute `run` as one turn of `session`. A resumed run continues its earlier turn."""
    return await session.runner.run_turn(
        run.workflow_input.task, run.execute, reopen=run.is_resumed, needs_model=run.needs_model
    )


def _resolve_output_schema(
    schema: Json | type[BaseModel] | None,
) -> tuple[Json | None, Callable[[str], str | None] | None]:
    """Return `schema` as a JSON Schema, and for a pydantic model also the function that runs its validators."""
    if schema is None or isinstance(schema, dict):
        return schema, None
    from agent_ls.app.output_models import OutputModel

    output_model = OutputModel(schema)
    return output_model.schema, output_model.find_problem


def _apply_configured_runtime(workflow_input: WorkflowInput, config: Config) -> WorkflowInput:
    """Fill in the configured runtime and its command, unless `workflow_input` names a different runtime."""
    if workflow_input.runtime and workflow_input.runtime != config.settings.runtime:
        return workflow_input
    command = workflow_input.runtime_command or get_configured_command(config)
    return replace(workflow_input, runtime=config.settings.runtime, runtime_command=command)
