"""The schema of report.json. Increment `version` if a field is removed or changes its meaning."""

from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from agent_ls.events import Failure, Reason
from agent_ls.messages import Json, Usage
from agent_ls.workflows.reports.run_files import REPORT_FILE_NAME


class NodeReport(Struct, frozen=True):
    """The fields of a `NodeVisit` that appear in the report."""

    name: str
    route: str | None
    seconds: float


class Report(Struct, frozen=True, kw_only=True):
    """The result of one run. docs/cli.md describes the fields."""

    version: Literal[1]
    id: str
    session: str | None
    turn: int | None
    task: str
    workflow: str
    runtime: str | None
    model: str | None
    started: str
    seconds: float
    reason: Reason
    exit_code: int
    error: Failure | None
    text: str
    nodes: list[NodeReport]
    changed_files: list[str]
    not_covered: list[str]
    verification: Json | None
    usage: Usage
    artifacts: dict[str, str]


def read_report(directory: Path) -> Report | None:
    """Return the report in `directory`, or None if it is missing, unreadable or of another version."""
    try:
        return msgspec.json.decode((directory / REPORT_FILE_NAME).read_bytes(), type=Report)
    except OSError, ValueError:
        return None
