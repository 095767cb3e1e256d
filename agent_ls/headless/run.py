"""Runs the task, writes its report, and maps its outcome to an exit code."""

import asyncio
import contextlib
import dataclasses
import signal
from collections.abc import Callable

from agent_ls.app.agent import Agent
from agent_ls.app.facade.config import Config
from agent_ls.app.unattended import RunRecorder, UnattendedTask, run_unattended_task
from agent_ls.errors import AgentError
from agent_ls.events import Event, Failure, Notice, TurnEnded
from agent_ls.headless import stdin
from agent_ls.headless.output import ProgressPrinter, print_json_event
from agent_ls.headless.request import RunInputs, RunRequest, read_inputs

_EXIT_CODES = {"done": 0, "failed": 1, "needs_input": 3, "limit": 4, "cancelled": 130}
_UNREAD_STDIN_WARNING = (
    "Stdin has input that was not read. Pass `--file -` to attach it, or `</dev/null` if it is not for this run."
)


def run_request(config: Config, request: RunRequest) -> int:
    """Run `request` and return the exit code. If it cannot start, write a report and raise `AgentError`."""
    return _HeadlessRun(config, request).execute()


def write_startup_failure_report(config: Config, request: RunRequest, error: AgentError) -> None:
    """Write the report of a run whose settings failed to load with `error`. Errors in writing it are ignored."""
    with contextlib.suppress(AgentError):
        _HeadlessRun(config, request).write_failure_report(error)


class _HeadlessRun:
    def __init__(self, config: Config, request: RunRequest) -> None:
        self._config = config
        self._request = request
        self._progress_printer = ProgressPrinter(has_output_schema=request.output_schema is not None)
        self._print_event = print_json_event if request.as_json else self._progress_printer.print_event
        self._end_event = TurnEnded("cancelled", "")
        self._recorder = RunRecorder(config, request.artifact_dir, trace=request.trace)
        self._recorder.task = request.prompt
        self._recorder.workflow = request.workflow or "turn"
        self._recorder.runtime = request.runtime

    def execute(self) -> int:
        try:
            _install_signal_handlers(lambda signal_number: signal.signal(signal_number, signal.default_int_handler))
            self._recorder.prepare_artifact_directory()
            inputs = read_inputs(self._request, self._config.settings.timeout)
            self._recorder.task = inputs.prompt
            asyncio.run(self._execute_task(inputs))
        except asyncio.CancelledError, KeyboardInterrupt:
            pass
        except AgentError as error:
            self.write_failure_report(error)
            raise
        # A signal must not interrupt the writing of the report.
        _install_signal_handlers(lambda signal_number: signal.signal(signal_number, signal.SIG_IGN))
        return self._finalize_run(self._end_event)

    def write_failure_report(self, error: AgentError) -> None:
        end_event = TurnEnded("failed", "", Failure.from_error(error))
        with contextlib.suppress(AgentError):  # The caller reports `error`, not a failure to write the report.
            self._recorder.write_artifacts(end_event, _get_exit_code(end_event))

    def _handle_event(self, event: Event) -> None:
        if isinstance(event, TurnEnded) and not event.parent:
            self._end_event = event  # Printed after the report is written.
        else:
            self._recorder(event)
            self._print_event(event)

    async def _execute_task(self, inputs: RunInputs) -> None:
        task = asyncio.current_task()
        assert task
        loop = asyncio.get_running_loop()
        _install_signal_handlers(lambda signal_number: loop.add_signal_handler(signal_number, task.cancel))
        async with Agent(config=self._config, resume=self._request.resume, on_event=self._handle_event) as agent:
            try:
                request = self._request
                options = request.workflow, request.runtime, request.runtime_command, inputs.schema
                unattended_task = UnattendedTask(inputs.prompt, inputs.files, *options, bool(request.resume))
                await run_unattended_task(agent, unattended_task, self._recorder)
                if stdin.has_unread_input():
                    agent.emit_warning(_UNREAD_STDIN_WARNING)
            except AgentError:
                agent.flush_notices()  # A notice, such as that the project is untrusted, may explain the error.
                raise
            finally:
                self._recorder.collect_session_data(agent.session)

    def _finalize_run(self, end_event: TurnEnded) -> int:
        """Apply `--require-changes`, write the report, print `end_event`, and return the exit code."""
        if self._request.require_changes and end_event.reason == "done" and not self._recorder.has_changes:
            message = "No file was changed, and --require-changes was given."
            end_event = dataclasses.replace(end_event, reason="failed", error=Failure("no_changes", message))
        try:
            paths = self._recorder.write_artifacts(end_event, _get_exit_code(end_event))
            if end_event.reason != "done" or self._recorder.workflow != "turn":
                self._progress_printer.report_paths = paths
        except AgentError as error:
            if end_event.reason == "done":
                end_event = dataclasses.replace(end_event, reason="failed", error=Failure.from_error(error))
            else:
                self._print_event(Notice(str(error), "warning", session=end_event.session))
        self._print_event(end_event)
        return _get_exit_code(end_event)


def _get_exit_code(end_event: TurnEnded) -> int:
    is_usage_error = end_event.error and end_event.error.kind == "usage"
    return max(_EXIT_CODES[end_event.reason], 2 if is_usage_error else 0)


def _install_signal_handlers(install_handler: Callable[[int], object]) -> None:
    """Call `install_handler` for SIGINT, and for SIGTERM and SIGHUP unless they are ignored, as under `nohup`."""
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(signal_number) != signal.SIG_IGN or signal_number == signal.SIGINT:
            install_handler(signal_number)
