"""`agent-ls status`: shows the workspace, a session, the run in progress and the recent runs."""

import argparse
import asyncio
import os
from itertools import islice
from pathlib import Path

from msgspec.structs import replace

from agent_ls.app.agent import Agent
from agent_ls.app.session_lookup import require_session_id
from agent_ls.cli.options import print_json
from agent_ls.config import Config
from agent_ls.messages import Json
from agent_ls.text import to_one_line, to_printable
from agent_ls.workflows import run_lock as lock
from agent_ls.workflows.reports import run_files as runs
from agent_ls.workflows.reports.report import Report, read_report

_JSON_REPORT_FIELDS = ("id", "session", "task", "workflow", "started", "reason", "exit_code", "artifacts")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--session", metavar="ID", help="the session (default: the workspace's latest)")
    parser.add_argument("--runs", type=int, default=10, metavar="N", help="list this many runs (default 10)")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def run_command(args: argparse.Namespace, config: Config) -> int:
    status = asyncio.run(_read_status(args.session, config))
    run_directories = (
        path
        for path in runs.list_run_directories(config.root)
        if not args.session or path.name.endswith(status["session"])
    )
    reports = list(islice(filter(None, map(_read_run_report, run_directories)), max(args.runs, 0)))
    status["running"] = lock.get_lock_holder(config.root)
    if args.json:
        print_json(
            status | {"runs": [{key: getattr(report, key) for key in _JSON_REPORT_FIELDS} for report in reports]}
        )
        return 0
    if "usage" in status:
        status |= {"changed": ", ".join(status["changed"]) or None}
    for key, value in status.items():
        print(to_printable(f"{key.replace('_', ' '):<16}{_format_value(value)}"))
    for report in reports:
        print(to_printable(_format_run(report)))
    return 0


def _format_value(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "none" if value is None else str(value)


def _read_run_report(run_directory: Path) -> Report | None:
    """Return the report in `run_directory`, listing only the artifacts that still exist, or None if it has none.

    If a later run has overwritten the artifact directory, the only artifact is the report in `run_directory`.
    """
    if (report := read_report(run_directory)) is None:
        return None
    artifact_report = read_report(Path(report.artifacts[runs.REPORT_FILE_NAME]).parent)
    is_intact = artifact_report is not None and artifact_report.id == report.id
    files = report.artifacts if is_intact else {runs.REPORT_FILE_NAME: str(run_directory / runs.REPORT_FILE_NAME)}
    return replace(report, artifacts={name: path for name, path in files.items() if os.path.exists(path)})


def _format_run(report: Report) -> str:
    outcome = f"{os.path.basename(report.workflow)}, {report.reason} (exit {report.exit_code})"
    files = f"{os.path.dirname(report.artifacts[runs.REPORT_FILE_NAME])}: {', '.join(report.artifacts)}"
    return f"\n{report.started}  {outcome}: {to_one_line(report.task, 60)}\n  {files}"


async def _read_status(session_id: str | None, config: Config) -> Json:
    status: Json = {
        "workspace": str(config.root),
        "trusted": config.trusted,
        "model": config.settings.model,
        "session": None,
    }
    async with Agent(config=config) as agent:
        if not (session_id or agent.get_latest_session_id()):
            return status
        await agent.resume(require_session_id(agent.session.history.store, session_id))
        session = agent.session
        turns = await agent.checkpoints()
        session.refresh_conversation()
        return status | {
            "model": session.models.get_model_id(session.history.conversation.model_id),
            "session": session.id,
            "title": session.history.get_title(),
            "turns": len(turns),
            "changed": sorted(
                {name for turn in turns if turn.state in ("applied", "conversation undone") for name in turn.files}
            ),
            "context_tokens": session.history.conversation.token_count,
            "usage": agent.usage,
        }
