"""Prints a run's events: as JSON lines, or as progress on stderr with the answer on stdout."""

import json
import os
import re
import stat
import sys
import time
from collections.abc import Mapping
from typing import TextIO, assert_never

from agent_ls import events
from agent_ls.errors import AgentError
from agent_ls.events import Event
from agent_ls.messages import Usage
from agent_ls.text import to_one_line, to_printable

_TODO_MARKERS = {"pending": " ", "in_progress": ">", "completed": "x"}
_BAR_WIDTH = 24
_BAR_TERMINAL_INTERVAL_SECONDS = 0.1
_BAR_LOG_INTERVAL_SECONDS = 10
_MAX_CHECK_OUTPUT_LINES = 10
_MAX_CHECK_LINE_CHARACTERS = 300
_MAX_LISTED_PATHS = 10


def write_and_flush(stream: TextIO, text: str) -> None:
    """Write `text` to `stream`. If its reader has exited, as with `| head`, discard this and all later output."""
    try:
        stream.write(text)
        stream.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def print_json_event(event: Event) -> None:
    write_and_flush(sys.stdout, _format_json_line(json.dumps(event.to_json())))


def print_failure_event(error: AgentError) -> None:
    """Print the `turn_ended` event of a `--json` run that could not start."""
    print_json_event(events.TurnEnded("failed", "", events.Failure.from_error(error)))


def _format_json_line(text: str) -> str:
    """Return the JSON `text` as a line, with `##[` escaped because GitHub Actions parses it as a workflow command."""
    return text.replace("##[", "#\\u0023[") + "\n"


def _escape_github_commands(stream: TextIO, text: str) -> str:
    """Return `text` with its workflow commands disabled if `stream` may be a GitHub Actions log, not a file."""
    if os.environ.get("GITHUB_ACTIONS") != "true" or stat.S_ISREG(os.fstat(stream.fileno()).st_mode):
        return text
    return re.sub(r"(?<![^\r\n])([^\w\r\n:]*:)(?=:)", r"\1 ", text).replace("##[", "# #[")


class ProgressPrinter:
    """Prints events as text. If `has_output_schema`, stdout receives either a valid JSON answer or nothing."""

    def __init__(self, *, has_output_schema: bool) -> None:
        self._has_output_schema = has_output_schema
        self.report_paths: Mapping[str, str] = {}
        """The report files that the summary lists, by name."""
        self._text_deltas: list[str] = []
        self._usage: Usage | None = None
        self._changed_paths: dict[str, None] = {}
        self._bar_label: str | None = None
        self._bar_draw_time = 0.0

    def print_event(self, event: Event) -> None:
        indent = "  " if event.parent else ""
        match event:
            case events.Text(delta=delta):
                if not event.parent:
                    self._text_deltas.append(delta)  # Buffered until it is known not to be the final answer.
            case events.Retry(delay=delay, error=error):
                self._text_deltas.clear()
                self._print_line(f"Trying again{f' in {delay:.1f} s' if delay else ''}: {error.message}")
            case events.ToolStarted(name=name, title=title):
                self._flush_commentary()
                self._print_line(f"{indent}> {name} {title}".rstrip())
            case events.ToolFinished(status=status, output=output):
                if status != "ok":
                    self._print_line(f"{indent}  {output if status == 'denied' else to_one_line(output)}")
            case events.Check():
                self._print_check(event)
            case events.Node(name=name, state="started"):
                self._print_line(f"== {name}")
            case events.Node(name=name, route=route):
                self._text_deltas.clear()
                if route:
                    self._print_line(f"== {name} -> {route}")
            case events.Plan(todos=todos):
                self._print_line("\n".join(f"  [{_TODO_MARKERS[todo.status]}] {todo.content}" for todo in todos))
            case events.FilesChanged(paths=paths):
                self._changed_paths |= dict.fromkeys(paths)
            case events.RequestUsage():
                request_usage = Usage(event.input_tokens, event.cached_tokens, 0, event.output_tokens, event.cost)
                self._usage = (self._usage or Usage()) + request_usage
            case events.Compacted(tokens_before=before, tokens_after=after):
                self._print_line(f"Compacted the conversation from about {before:,} to {after:,} tokens.")
            case events.Notice(text=text, level=level):
                self._print_line(f"warning: {text}" if level == "warning" else text)
            case events.Progress():
                self._draw_bar(event)
            case events.TurnEnded():
                if not event.parent:
                    self._print_summary(event)
            case events.TurnStarted() | events.Reasoning() | events.ToolOutput():
                pass
            case events.ReviewChanged() | events.SettingsChanged() | events.HistoryChanged():
                pass
            case events.QueueChanged() | events.MessageJoined() | events.Draft():
                pass
            case _:
                assert_never(event)

    def _print_line(self, text: str) -> None:
        self._end_bar()
        write_and_flush(sys.stderr, _escape_github_commands(sys.stderr, to_printable(text)) + "\n")

    def _flush_commentary(self) -> None:
        """Print the buffered text, which preceded a tool call, to stderr."""
        if commentary := "".join(self._text_deltas).strip():
            self._print_line(commentary)
        self._text_deltas.clear()

    def _print_check(self, event: events.Check) -> None:
        if event.status == "running":
            self._print_line(f"> check {to_one_line(event.command)}")
            return
        self._print_line(
            f"  {event.status}: {to_one_line(event.command)}" if event.status == "skipped" else f"  {event.status}"
        )
        if event.status != "passed":
            self._text_deltas.clear()
            for line in event.output.strip().splitlines()[-_MAX_CHECK_OUTPUT_LINES:]:
                self._print_line(f"  | {line[:_MAX_CHECK_LINE_CHARACTERS]}")

    def _end_bar(self) -> None:
        if self._bar_label and sys.stderr.isatty():
            write_and_flush(sys.stderr, "\n")
        self._bar_label = None

    def _draw_bar(self, event: events.Progress) -> None:
        """Redraw the progress bar in a terminal, or print it as a new line in a log. Both are rate-limited."""
        is_terminal = sys.stderr.isatty()
        interval_seconds = _BAR_TERMINAL_INTERVAL_SECONDS if is_terminal else _BAR_LOG_INTERVAL_SECONDS
        if event.label != self._bar_label:
            self._end_bar()
        elif time.monotonic() - self._bar_draw_time < interval_seconds and event.done != event.total:
            return
        text = to_printable(event.label)
        if event.total:
            filled_width = min(_BAR_WIDTH * event.done // event.total, _BAR_WIDTH)
            percentage = 100 * event.done // event.total
            bar = f" [{'#' * filled_width:-<{_BAR_WIDTH}}] {percentage:>3}% of {event.total / 1e6:,.0f} MB"
            if is_terminal:
                column_count = os.get_terminal_size(2).columns or 80
                text = text[: max(column_count - len(bar) - 1, 0)]
            text += bar
        write_and_flush(sys.stderr, f"\r{text}\x1b[K" if is_terminal else f"{text}\n")
        self._bar_label = event.label
        self._bar_draw_time = time.monotonic()

    def _print_summary(self, event: events.TurnEnded) -> None:
        """Print the answer, then the changed files, the verification status, the usage and any error."""
        self._end_bar()
        if self._has_output_schema and event.reason == "done":
            write_and_flush(sys.stdout, _format_json_line(event.text))
        elif self._has_output_schema and event.text:
            self._print_line(event.text)
        elif event.text:
            answer = to_printable(event.text) if sys.stdout.isatty() else event.text
            write_and_flush(sys.stdout, _escape_github_commands(sys.stdout, answer).rstrip("\n") + "\n")
        if self._changed_paths:
            paths = list(self._changed_paths)
            omitted_count = len(paths) - _MAX_LISTED_PATHS
            suffix = f" and {omitted_count} more" if omitted_count > 0 else ""
            self._print_line(f"Changed {', '.join(paths[:_MAX_LISTED_PATHS])}{suffix}.")
        if verification := event.verification:
            self._print_line(f"{verification['status'].capitalize()}: {verification['reason']}".rstrip(": "))
        if self._usage:
            self._print_line(f"Session {event.session}: {self._usage}.")
        if self.report_paths:
            report_directory = os.path.dirname(next(iter(self.report_paths.values())))
            self._print_line(f"Wrote {', '.join(self.report_paths)} in {report_directory}")
        if event.error or event.reason == "cancelled":
            self._print_line(f"agent-ls: {event.error.message if event.error else 'Interrupted.'}")
