"""`agent-ls run`: converts the arguments to a `RunRequest` for the headless frontend."""

import argparse
import os
from pathlib import Path
from typing import get_args

from agent_ls.config import Config, Thinking
from agent_ls.config.layers import create_default_config
from agent_ls.config.settings import Behavior
from agent_ls.errors import AgentError, UsageError
from agent_ls.headless.request import RunRequest
from agent_ls.headless.run import run_request, write_startup_failure_report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(on_config_error=_report_config_error)
    add_argument = parser.add_argument
    add_argument("prompt", nargs="?", help="the request, or - to read it from stdin; not needed to resume a workflow")
    add_argument(
        "--file", action="append", default=[], metavar="PATH", help="attach a file, an image or - (stdin); repeatable"
    )
    session_group = parser.add_mutually_exclusive_group()
    session_group.add_argument(
        "--continue", dest="continue_latest", action="store_true", help="continue the workspace's latest session"
    )
    session_group.add_argument("--resume", metavar="ID", help="continue the session with this id")

    add_argument = parser.add_argument_group("model and workflow").add_argument
    add_argument("--model", metavar="PROVIDER/NAME", help="the model to use")
    add_argument("--base-url", metavar="URL", help="override the provider's base URL")
    add_argument("--thinking", choices=get_args(Thinking), help="the reasoning effort")
    add_argument(
        "--tools", type=lambda names: names.replace(",", " ").split(), metavar="LIST", help="enable only these tools"
    )
    add_argument(
        "--workflow", metavar="NAME", help="turn (the default), flow, plan, or a custom workflow's name or path"
    )
    add_argument("--runtime", metavar="NAME", help="run the steps on codex, opencode or a plugin's runtime")
    add_argument("--runtime-command", metavar="PATH", help="that runtime's executable, if it is not on PATH")

    add_argument = parser.add_argument_group("success criteria").add_argument
    add_argument(
        "--check",
        dest="checks",
        action="append",
        metavar="COMMAND",
        help="a command that must pass for the run to succeed; repeatable",
    )
    add_argument("--behavior", choices=get_args(Behavior), help="which checks and gates apply (default verify)")
    add_argument("--require-changes", action="store_true", help="fail if no file was changed")
    add_argument("--output-schema", metavar="FILE", help="answer with JSON that matches this JSON Schema")

    add_argument = parser.add_argument_group("output").add_argument
    add_argument("--json", action="store_true", help="print each event as a line of JSON")
    add_argument(
        "--commit", dest="auto_commit", action="store_const", const=True, help="commit the files that the run changed"
    )
    add_argument(
        "--artifact-dir", type=Path, metavar="DIR", help="write the report, summary and patch to this directory"
    )
    add_argument("--trace", action="store_true", help="write trace.json even if the run succeeds")

    add_argument = parser.add_argument_group("limits").add_argument
    add_argument("--max-steps", type=int, metavar="N", help="stop after this many model requests (default 500)")
    add_argument("--max-cost", type=float, metavar="USD", help="stop before the cost exceeds this amount")
    add_argument("--timeout", type=float, metavar="SECONDS", help="stop after this many seconds (default 3600)")


def run_command(args: argparse.Namespace, config: Config) -> int:
    if args.resume == "":
        raise UsageError("--resume needs a session id.", fix="Run `agent-ls sessions` to list the ids.")
    if args.prompt is None and not (args.resume or args.continue_latest):
        raise UsageError("The prompt is missing.", fix="Pass it as an argument, or pass - to read it from stdin.")
    return run_request(config, _build_request(args))


def _report_config_error(args: argparse.Namespace, error: AgentError) -> None:
    if args.directory.is_dir():
        write_startup_failure_report(create_default_config(args.directory), _build_request(args), error)


def _build_request(args: argparse.Namespace) -> RunRequest:
    """Return the request for `args`, with its paths resolved against the `-C` directory."""

    def to_absolute_path(name: str) -> str:
        return str((args.directory / name).absolute())

    schema = args.output_schema
    command = args.runtime_command
    return RunRequest(
        prompt=args.prompt or "",
        files=["-" if name in ("-", "/dev/stdin") else to_absolute_path(name) for name in args.file],
        resume=args.resume or args.continue_latest,
        workflow=args.workflow or None,
        runtime=args.runtime or None,
        runtime_command=to_absolute_path(command) if command and os.sep in command else command or None,
        output_schema=schema if schema is None or schema.lstrip().startswith("{") else to_absolute_path(schema),
        require_changes=args.require_changes,
        artifact_dir=args.artifact_dir and Path(to_absolute_path(args.artifact_dir)),
        trace=args.trace,
        as_json=args.json,
    )
