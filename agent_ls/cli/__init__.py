"""The `agent-ls` command: parses the arguments, runs a subcommand, and maps errors to exit codes.

To add a subcommand, list its module in `_COMMANDS`. The module is imported only when the subcommand runs. It defines
`add_arguments(parser)`, and one of two functions that return the exit code: `run_command(args, config)`, or
`run_command_without_config(args)` if it must work while the configuration is invalid.
"""

import argparse
import gc
import os
import sys
from importlib import import_module

from agent_ls.errors import AgentError, UsageError
from agent_ls.platform_support import require_supported_platform
from agent_ls.version import VERSION

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn, TextIO

# The module and the summary of each subcommand. A module with several subcommands reads the name from `args.command`.
_COMMANDS = {
    "chat": ("chat", "chat with the agent in this terminal (the default)"),
    "run": ("run", "run one task non-interactively"),
    "undo": ("checkpoints", "revert the last turn"),
    "redo": ("checkpoints", "reverse the last undo or restore"),
    "restore": ("checkpoints", "restore the state from before a turn"),
    "checkpoints": ("checkpoints", "list a session's turns"),
    "diff": ("checkpoints", "show the changes of a session or a turn"),
    "sessions": ("sessions", "list, rename or delete sessions"),
    "status": ("status", "show the workspace, its latest session and its recent runs"),
    "connect": ("connect", "save, list or remove API keys"),
    "models": ("models", "list a provider's models"),
    "config": ("config", "show or change the settings"),
    "trust": ("trust", "allow this project's configuration and .env to take effect"),
    "permissions": ("permissions", "show the permission decision for a shell command line"),
    "doctor": ("doctor", "check the installation and the configuration"),
    "setup": ("setup", "print the configuration for an editor"),
    "hook": ("hook", "install or remove the shell hook for unknown commands"),
    "acp": ("acp", "serve the Agent Client Protocol"),
}
_COMMANDS_WITH_POLICY_FLAGS = ("run", "chat", "permissions", "config")


class _ArgumentParser(argparse.ArgumentParser):
    """Raises `UsageError` for invalid arguments, instead of printing the usage and exiting."""

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{_capitalize_first_letter(message)}.", fix=f"See `{self.prog} --help`.")


def _capitalize_first_letter(text: str) -> str:
    return text[0].upper() + text[1:]


def _ensure_buffered(stream: TextIO) -> TextIO:
    """Return `stream`, line-buffered if it was unbuffered: an unbuffered write that a signal interrupts loses data."""
    if not getattr(stream, "write_through", False):
        return stream
    return open(stream.fileno(), "w", buffering=1, encoding=stream.encoding, errors=stream.errors, closefd=False)


def main() -> NoReturn:
    """Run the command in `sys.argv`, and exit."""
    sys.stdout = _ensure_buffered(sys.stdout)
    sys.stderr = _ensure_buffered(sys.stderr)
    try:
        exit_code = _dispatch_command(sys.argv[1:])
        sys.stdout.flush()
    except AgentError as error:
        exit_code = _report_error(error)
    except BrokenPipeError:
        exit_code = 0
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        suffix = f": {error.filename}" if error.filename else ""
        exit_code = _report_error(AgentError(f"{error.strerror or error}{suffix}."))
    except KeyboardInterrupt:
        exit_code = 130
    gc.freeze()  # The garbage collection at exit would otherwise take 35 to 100 ms.
    sys.exit(exit_code)


def _report_error(error: AgentError) -> int:
    """Print `error`, and return its exit code."""
    from agent_ls.text import to_printable

    if sys.argv[1:2] == ["run"] and "--json" in sys.argv:
        from agent_ls.headless.output import print_failure_event

        print_failure_event(error)
    print(f"agent-ls: {to_printable(str(error))}", file=sys.stderr)
    return 2 if isinstance(error, UsageError) else 1


def _dispatch_command(argv: list[str]) -> int:
    if len(argv) > 2 and argv[0] == "-C" and argv[2] in _COMMANDS:
        argv = [argv[2], *argv[:2], *argv[3:]]
    elif not argv or argv[0].startswith("-"):
        argv = _insert_implied_command(argv)
    if argv and argv[0] in _COMMANDS:
        return _run_command(argv[0], argv[1:])
    listing = "\n".join(f"  {name:<13}{summary}" for name, (_, summary) in _COMMANDS.items())
    parser = _ArgumentParser(
        prog="agent-ls",
        usage="agent-ls [COMMAND] [options] | -p PROMPT | --stdio",
        description=f"A coding agent that is a language server.\n\ncommands:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--stdio", action="store_true", help="serve the Language Server Protocol")
    parser.add_argument("--clientProcessId", help=argparse.SUPPRESS)  # VS Code's client library adds it.
    parser.add_argument("--version", action="version", version=f"agent-ls {VERSION}")
    if argv and not argv[0].startswith("-"):
        parser.error(f"there is no command {argv[0]!r}")
    if parser.parse_args(argv).stdio:
        require_supported_platform()
        from agent_ls.lsp import serve

        return serve()
    parser.print_help(sys.stderr)
    return 2


def _insert_implied_command(argv: list[str]) -> list[str]:
    """Return `argv`, which names no subcommand, with `run` prepended for `-p`, or `chat` as the default."""
    if {"--stdio", "--version", "--help", "-h"} & set(argv):
        return argv
    if "-p" in argv:
        index = argv.index("-p")
        return ["run", *argv[:index], *argv[index + 1 :]]
    return ["chat", *argv] if argv or (sys.stdin.isatty() and sys.stdout.isatty()) else argv


def _run_command(name: str, argv: list[str]) -> int:
    require_supported_platform()
    from agent_ls.cli import options

    module_name, summary = _COMMANDS[name]
    module = import_module(f"agent_ls.cli.{module_name}")
    parser = _ArgumentParser(
        prog=f"agent-ls {name}", description=f"{_capitalize_first_letter(summary)}.", allow_abbrev=False
    )
    parser.set_defaults(command=name)
    module.add_arguments(parser)
    options.add_workspace_arguments(parser)
    if name in _COMMANDS_WITH_POLICY_FLAGS:
        options.add_policy_arguments(parser)
    args = parser.parse_args(argv)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="replace")  # type: ignore[union-attr]
    if hasattr(module, "run_command_without_config"):
        return int(module.run_command_without_config(args))
    return int(module.run_command(args, options.load_command_config(args)))
