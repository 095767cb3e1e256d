"""Records a run's events in memory, and writes the run's artifacts when it ends."""

import time
from collections import deque
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from agent_ls import events
from agent_ls.config import Config
from agent_ls.engine.checkpoints.diffs import list_net_file_changes
from agent_ls.errors import AgentError
from agent_ls.events import Event, TurnEnded
from agent_ls.messages import Json, Usage
from agent_ls.providers.auth.redaction import SecretRedactor
from agent_ls.text import to_valid_unicode
from agent_ls.workflows.reports import run_files
from agent_ls.workflows.reports.run_files import PATCH_FILE_NAME, REPORT_FILE_NAME, SUMMARY_FILE_NAME, TRACE_FILE_NAME

if TYPE_CHECKING:
    from agent_ls.engine.session import Session
    from agent_ls.store.checkpoints import ChangeRecord
    from agent_ls.workflows.run_state import WorkflowState

_MAX_TRACE_EVENTS = 200_000
_MAX_TASK_CHARACTERS = 4000
_MAX_CHECK_OUTPUT_CHARACTERS = 4000


class RunRecorder:
    """An event listener that writes the artifacts of one run.

    They go to `artifact_directory`, or to the workspace's state directory if it is None. The trace is written if
    `trace` is true or the exit code is not 0. The caller sets `task`, `workflow` and `runtime`.
    """

    def __init__(self, config: Config, artifact_directory: Path | None, *, trace: bool) -> None:
        self.task = ""
        self.workflow = "turn"
        self.runtime: str | None = None
        self.has_changes = False
        """Whether the run changed a file, not counting files that only a check wrote."""
        self._config = config
        self._artifact_directory = artifact_directory and artifact_directory.resolve()
        self._always_write_trace = trace
        self._start_time = time.time()
        self._events: deque[Event] = deque(maxlen=_MAX_TRACE_EVENTS)
        self._session_id: str | None = None
        self._turn_number: int | None = None
        self._model_id = config.settings.model
        self._usage = Usage()
        self._change_records: list[ChangeRecord] = []
        self._untracked_notes: list[str] = []
        self._patch = b""
        self._workflow_state: WorkflowState | None = None
        self._redactor: SecretRedactor | None = None

    def prepare_artifact_directory(self) -> None:
        """Create the artifact directory. If it is not writable, raise `UsageError` and use the state directory."""
        if directory := self._artifact_directory:
            self._artifact_directory = None
            run_files.create_writable_directory(directory)
            self._artifact_directory = directory

    def __call__(self, event: Event) -> None:
        if isinstance(event, events.TurnStarted) and not event.parent:
            self._turn_number = event.turn
        if not isinstance(event, events.ToolOutput | events.Progress):
            self._events.append(event)

    def collect_session_data(self, session: Session) -> None:
        """Read the run's usage, changes and workflow state from `session`. Call this before `session` is closed."""
        self._redactor = session.environment.redactor
        self._session_id = session.id if session.history.get_title() is not None else None
        self._model_id = session.models.get_model_id(session.history.conversation.model_id)
        for turn in session.history.list_turns():
            if turn.number == self._turn_number:
                self._collect_turn_data(session, turn.id)

    def _collect_turn_data(self, session: Session, turn_id: int) -> None:
        from agent_ls.workflows.changes import build_patch

        workspace = session.workspace
        self._usage = session.history.store.get_turn_usage(turn_id)
        self._untracked_notes = workspace.checkpoints.list_untracked_notes(turn_id)
        self._change_records = list_net_file_changes(workspace, turn_id)
        changed_paths = {record.path for record in self._change_records}
        self.has_changes = bool(changed_paths - workspace.checkpoints.get_check_only_paths(turn_id))
        self._patch = build_patch(workspace, self._change_records, session.environment.redact_secrets)
        if self.workflow != "turn":
            from agent_ls.workflows.run_state import load_workflow_state

            self._workflow_state = load_workflow_state(session.history, turn_id)

    def write_artifacts(self, result: TurnEnded, exit_code: int) -> dict[str, str]:
        """Write the artifacts, and return the path of each by its file name. Raise `AgentError` if that fails."""
        from agent_ls.workflows.reports.report import Report
        from agent_ls.workflows.reports.summary import format_summary

        redact = (self._redactor or SecretRedactor(self._config)).redact_secrets
        run_id = run_files.create_run_id(self._start_time, self._session_id)
        files = self._build_saved_replies(redact)
        files[PATCH_FILE_NAME] = self._patch
        if exit_code or self._always_write_trace:
            trace = {"version": 1, "events": _serialize_events([*self._events, result])}
            files[TRACE_FILE_NAME] = _encode_json(_redact_strings(trace, redact))
        directory = self._artifact_directory or run_files.get_run_directory(self._config.root, run_id)
        paths = {name: str(directory / name) for name in (REPORT_FILE_NAME, SUMMARY_FILE_NAME, *files)}
        fields = self._build_report_fields(result) | {"id": run_id, "exit_code": exit_code, "artifacts": paths}
        # Redaction precedes truncation, which could otherwise leave part of a secret.
        report = msgspec.convert(_truncate_long_fields(_redact_strings(fields, redact)), Report)
        files[SUMMARY_FILE_NAME] = format_summary(report).encode()
        # The report is written last, so that all other artifacts exist once it does.
        files[REPORT_FILE_NAME] = _encode_json(msgspec.to_builtins(report))
        try:
            self._save_files(run_id, files)
        except OSError as error:
            raise AgentError(
                f"Cannot write the report: {error}. Check that the disk is writable and has free space."
            ) from None
        return paths

    def _build_saved_replies(self, redact: Callable[[str], str]) -> dict[str, bytes]:
        """Return the latest reply of each node that has a `save` file, by that file's name."""
        visits = self._workflow_state.get_latest_visits() if self._workflow_state else []
        return {
            visit.save: to_valid_unicode(redact(visit.text).rstrip() + "\n").encode() for visit in visits if visit.save
        }

    def _save_files(self, run_id: str, files: dict[str, bytes]) -> None:
        """Write `files`. The state directory always gets the report, from which `agent-ls status` lists the run."""
        if directory := self._artifact_directory:
            if directory.resolve() != directory:  # A sandboxed command must not be able to redirect these writes.
                raise AgentError(
                    f"{directory} became a symlink during the run, so no artifact was written. Remove the symlink."
                )
            self._remove_stale_artifacts(directory)
            run_files.write_files_atomically(directory, files)
            files = {REPORT_FILE_NAME: files[REPORT_FILE_NAME]}
        run_files.save_run_files(self._config.root, run_id, files)
        if self._turn_number:  # If no turn started, the config may be a fallback without the user's retention period.
            run_files.delete_expired_runs(self._config.root, self._config.settings.checkpoints.days)

    def _build_report_fields(self, result: TurnEnded) -> Json:
        fields: Json = msgspec.to_builtins(
            {
                "version": 1,
                "session": self._session_id,
                "turn": self._turn_number,
                "task": self.task,
                "workflow": self.workflow,
                "runtime": self.runtime,
                "model": self._model_id,
                "started": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(self._start_time)),
                "seconds": round(time.time() - self._start_time, 3),
                "reason": result.reason,
                "error": result.error,
                "text": result.text,
                "nodes": self._workflow_state.visits if self._workflow_state else [],
                "changed_files": [record.path for record in self._change_records],
                "not_covered": self._untracked_notes,
                "verification": result.verification,
                "usage": self._usage,
            }
        )
        return fields

    def _remove_stale_artifacts(self, directory: Path) -> None:
        """Delete the previous run's unmodified artifacts in `directory`, or only its trace if its workflow differs."""
        from agent_ls.workflows.reports.report import read_report

        if not (previous_report := read_report(directory)):
            return
        report_mtime_ns = (directory / REPORT_FILE_NAME).stat().st_mtime_ns
        stale_names = set(previous_report.artifacts)
        if previous_report.workflow != self.workflow:
            stale_names &= {TRACE_FILE_NAME}
        for path in directory.iterdir():
            if path.name in stale_names and path.lstat().st_mtime_ns <= report_mtime_ns:
                path.unlink()


def _serialize_events(recorded_events: Iterable[Event]) -> list[Json]:
    """Return the events as JSON, with each message's deltas merged so that a secret split across them is redacted."""
    records: list[Json] = []
    deltas_by_message: dict[tuple[str, str], list[str]] = {}
    for event in recorded_events:
        if not isinstance(event, events.Text | events.Reasoning):
            records.append(event.to_json())
            continue
        if (message_key := (event.type, event.message)) not in deltas_by_message:
            records.append(event.to_json() | {"delta": deltas_by_message.setdefault(message_key, [])})
        deltas_by_message[message_key].append(event.delta)
    return [record | {"delta": "".join(record["delta"])} if "delta" in record else record for record in records]


def _redact_strings(value: Any, redact: Callable[[str], str]) -> Any:
    """Return a copy of the JSON `value` in which every string, including each key, is redacted and valid Unicode."""
    if isinstance(value, str):
        return to_valid_unicode(redact(value))
    if isinstance(value, dict):
        return {_redact_strings(key, redact): _redact_strings(item, redact) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_redact_strings(item, redact) for item in value]
    return value


def _truncate_long_fields(fields: Json) -> Json:
    """Truncate the task to its start, and each check's output to its end. Modify and return `fields`."""
    if len(fields["task"]) > _MAX_TASK_CHARACTERS:
        fields["task"] = fields["task"][:_MAX_TASK_CHARACTERS] + "…"
    for check in (fields["verification"] or {}).get("checks", ()):
        if len(check["output"]) > _MAX_CHECK_OUTPUT_CHARACTERS:
            check["output"] = "…" + check["output"][-_MAX_CHECK_OUTPUT_CHARACTERS:]
    return fields


def _encode_json(value: Json) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value)) + b"\n"
