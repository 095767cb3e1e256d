"""Formats a report as summary.md. Text from the user, a model or a command is quoted as code, to disable its markup."""

from agent_ls.messages import Json
from agent_ls.text import format_code_block, format_inline_code, to_one_line, to_printable
from agent_ls.workflows.reports.report import Report

_HEADINGS_BY_REASON = {
    "done": "Done",
    "failed": "Failed",
    "needs_input": "Needs input",
    "limit": "Stopped at a limit",
    "cancelled": "Interrupted",
}
_MAX_LISTED_FILES = 100
_MAX_INLINE_CHARACTERS = 300
_MAX_BLOCK_CHARACTERS = 20_000


def format_summary(report: Report) -> str:
    """Return `report` as Markdown."""
    paragraphs = [f"# agent-ls: {_HEADINGS_BY_REASON[report.reason]}"]
    if report.error:
        paragraphs.append(_quote_block(report.error.message))
    paragraphs.append(_format_overview(report))
    if report.task:
        paragraphs += ["## Task", _quote_block(report.task)]
    if report.text:
        paragraphs += ["## Answer", _quote_block(report.text)]
    if report.changed_files:
        paragraphs += ["## Changed files", _format_file_list(report.changed_files)]
    if checks := (report.verification or {}).get("checks"):
        paragraphs += ["## Checks", *map(_format_check, checks)]
    return to_printable("\n\n".join(paragraphs)) + "\n"


def _format_overview(report: Report) -> str:
    values_by_label = {
        "Exit code": report.exit_code,
        "Workflow": _quote_inline(report.workflow),
        "Route": " → ".join(_quote_inline(f"{node.name}: {node.route or 'unfinished'}") for node in report.nodes),
        "Runtime": report.runtime and _quote_inline(report.runtime),
        "Model": report.model and _quote_inline(report.model),
        "Verification": (report.verification or {}).get("status"),
        "Usage": report.session and str(report.usage),
        "Time": f"{report.seconds:.1f} s",
        "Session": report.session and _quote_inline(report.session),
    }
    return "\n".join(f"- **{label}:** {value}" for label, value in values_by_label.items() if value not in (None, ""))


def _format_file_list(paths: list[str]) -> str:
    lines = [f"- {_quote_inline(path)}" for path in paths[:_MAX_LISTED_FILES]]
    if len(paths) > _MAX_LISTED_FILES:
        lines.append(f"- and {len(paths) - _MAX_LISTED_FILES:,} more")
    return "\n".join(lines)


def _format_check(check: Json) -> str:
    status_line = f"{_quote_inline(check['command'])}: {check['status']}"
    if check["status"] == "failed" and check["output"]:
        return f"{status_line}\n\n{_quote_block(check['output'])}"
    return status_line


def _quote_inline(text: str) -> str:
    return format_inline_code(to_one_line(text, _MAX_INLINE_CHARACTERS))


def _quote_block(text: str) -> str:
    suffix = "…" if len(text) > _MAX_BLOCK_CHARACTERS else ""
    return format_code_block(text[:_MAX_BLOCK_CHARACTERS].strip("\n") + suffix, "text")
