"""Dispatches a command to the handler for its program, and handles the programs that run other commands."""

import os
import re
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from agent_ls.policy.bash_analysis import catalog, find, git, readers, writers
from agent_ls.policy.bash_analysis.blocklist import DOWNLOADED_CODE_REASON
from agent_ls.policy.bash_analysis.call import UNKNOWN_ARGUMENT_REASON, Call
from agent_ls.policy.bash_analysis.effects import UNKNOWN_TEXT, Value
from agent_ls.policy.bash_analysis.options import OptionSpec, parse_options

ASSIGNMENT = re.compile(r"[A-Za-z_]\w*\+?=", re.ASCII)
_SHELL_SPEC = OptionSpec("text", valued="-o -O", stops_at_operand=True)
_INTERPRETER_SPEC = OptionSpec("text", valued="-c -e -m -p -r -E -W -X --eval --print", stops_at_operand=True)
_RUNNER_SPEC = OptionSpec(
    valued="-n -c -p --with --python --project --package --extra --group --directory --from", stops_at_operand=True
)
_BASH_ONLY_SYNTAX = r"&>|\$['\"\[]|\[\[|\{.*(,|\.\.)"


def get_program_name(path: str) -> str:
    """Return the catalog name for `path`: `python` for `/usr/bin/python3.12`, and `mkfs` for `mkfs.ext4`."""
    name = os.path.basename(path)
    match = re.fullmatch(r"(python|pip)[\d.]+|(mkfs|newfs)[._].+", name)
    return (match[1] or match[2]) if match else name


def analyze_program(call: Call, program: Value) -> None:
    """Record the effects of `call`, whose first word is `program`."""
    texts = [value.text for value in call.arguments]
    directory = os.path.dirname(program.text)
    if not program.is_known:
        call.mark_destructive("runs a program that is known only when the line runs")
        call.part.blocked_reason = DOWNLOADED_CODE_REASON if program.is_downloaded else None
        return
    if reason := catalog.BLOCKED_PROGRAMS.get(call.name.lower()):
        call.mark_writing(reason)
        call.part.blocked_reason = reason
        return
    if directory and directory not in catalog.SYSTEM_PROGRAM_DIRECTORIES:
        call.mark_writing("runs a program that is not known to be read-only")
    subcommand_key = ":".join([call.name, *texts[:1]])
    if reason := catalog.DESTRUCTIVE_COMMANDS.get(call.name) or catalog.DESTRUCTIVE_COMMANDS.get(subcommand_key):
        call.mark_destructive(reason)
    if not _is_version_or_help_request(call):
        _get_handler(call.name, subcommand_key)(call)
    inputs = [call.stdin, *call.arguments]
    if call.name in catalog.DOWNLOADERS or any(value and value.is_downloaded for value in inputs):
        call.output = replace(call.output, is_downloaded=True)


def normalize_argument(program_name: str, value: Value) -> Value:
    """Convert a `count` or `revision` argument to a `number` if that is safe for `program_name`, else to an unknown.

    Such a value may be empty or several words, which is harmless only for `git` (a revision) and `test` (a count).
    """
    if (value.kind, program_name) in (("revision", "git"), ("count", "test"), ("count", "[")):
        return Value(value.text, "number")
    return replace(value, text=UNKNOWN_TEXT, kind="unknown") if value.kind in ("count", "revision") else value


def is_harmless_assignment(assignment: str) -> bool:
    """Return whether the `NAME=value` prefix `assignment` leaves the effects of a command unchanged."""
    name = assignment.partition("=")[0]
    return assignment in catalog.HARMLESS_ASSIGNMENTS or bool(re.fullmatch(catalog.HARMLESS_VARIABLE_PATTERN, name))


def get_rule_prefix_length(words: Sequence[str]) -> int | None:
    """Return how many of `words` a suggested prefix rule includes, or None if the rule must match them exactly."""
    name = get_program_name(words[0])
    subcommand_key = ":".join([name, *words[1:2]])
    if name == "python" and words[1:2] == ["-m"] and len(words) > 2:
        child_length = get_rule_prefix_length(words[2:])
        return child_length and child_length + 2
    if name in catalog.EXACT_RULE_COMMANDS or subcommand_key in catalog.EXACT_RULE_COMMANDS:
        return None
    if name in _READER_HANDLERS or name in catalog.WRAPPERS:
        return None
    if name == "git" and subcommand_key.partition(":")[2] in catalog.GIT_READ_ONLY_SUBCOMMANDS:
        return None
    length = 1 + catalog.SUBCOMMAND_DEPTH.get(subcommand_key, catalog.SUBCOMMAND_DEPTH.get(name, 0))
    if len(words) < length or any(word.startswith("-") for word in words[1:length]):
        return None
    if name in catalog.RUNNERS or subcommand_key in catalog.RUNNERS:
        child_length = get_rule_prefix_length(words[length - 1 :]) if length > 1 else None
        return child_length and child_length + length - 1
    return length


def _is_version_or_help_request(call: Call) -> bool:
    """Return whether the only argument of `call` is known to just print the program's version or usage."""
    if len(call.arguments) != 1 or not call.arguments[0].is_known:
        return False
    argument = call.arguments[0].text
    if call.name in _READER_HANDLERS and argument in ("--version", "--help"):
        return True
    return argument in catalog.VERSION_FLAGS.get(call.name, ())


def _get_handler(name: str, subcommand_key: str) -> Callable[[Call], None]:
    """Return the function that analyzes the program `name`. `subcommand_key` has the form `uv:run`."""
    if name in catalog.RUNNERS or subcommand_key in catalog.RUNNERS:
        return _analyze_runner
    return _HANDLERS.get(name, _analyze_unknown_program)


def _analyze_unknown_program(call: Call) -> None:
    """Mark `call` as writing, and record the arguments that look like paths."""
    call.mark_writing("is not known to be read-only")
    call.record_possible_paths(call.arguments)


def _analyze_wrapper(call: Call) -> None:
    """Analyze a program in `catalog.WRAPPERS`, such as `env` or `timeout`, and the command that it runs."""
    parsed = call.parse_arguments(catalog.WRAPPERS[call.name])
    words = parsed.operands[1:] if call.name == "timeout" else parsed.operands
    if parsed.ambiguous_argument:
        call.mark_writing(UNKNOWN_ARGUMENT_REASON)
    if call.name == "command" and parsed.has_option("-v -V"):
        return
    assignments = []
    while call.name in ("env", "time") and words and "=" in words[0].text and not words[0].may_split:
        assignments.append(words[0].text)
        words = words[1:]
    if words and words[0].text in ("cd", "pushd", "popd", "read", "export", "eval", "set", "unset"):
        call.mark_writing("changes the shell's state in a way that cannot be analyzed")
    if words:
        call.output = call.analyze_child(words, assignments=assignments).output.to_partial()
    elif call.name == "env":
        call.mark_revealing("may show variables that hold secrets")


def _analyze_runner(call: Call) -> None:
    """Analyze a command in `catalog.RUNNERS` and the command that it runs.

    One allow rule covers `uv run pytest`, but the blocklist and deny rules also apply to `pytest`.
    """
    _analyze_unknown_program(call)
    words = call.arguments if call.name in catalog.RUNNERS else call.arguments[1:]
    if words := parse_options(_RUNNER_SPEC, words).operands:
        if call.name == "watch" and len(words) == 1:
            call.analyze_script(call, words[0].text, ())
        else:
            call.analyze_child(words).part.needs_rule = False


def _analyze_shell(call: Call) -> None:
    """Analyze a shell and the code that it gets from `-c` or standard input. A script file is an unknown program."""
    parsed = parse_options(_SHELL_SPEC, call.arguments)
    script = parsed.operands[0] if parsed.operands and not parsed.has_option("-s") else None
    reads_stdin = script is None or script.text in ("-", "/dev/stdin")
    code = call.stdin if reads_stdin else script
    if code and code.is_downloaded:
        call.part.blocked_reason = DOWNLOADED_CODE_REASON
    if not (code and (reads_stdin or parsed.has_option("-c"))):
        _analyze_unknown_program(call)
        return
    if not code.is_known:
        call.mark_destructive("runs commands that are known only when the line runs")
    has_supported_options = parsed.has_only_options("-c -e -u -x -l -o") and all(
        value.text in catalog.HARMLESS_SHELL_OPTIONS for value in parsed.get_values("-o")
    )
    # Other shells parse the same text differently: for dash, `ls &> x` is two commands.
    parses_like_bash = call.name == "bash" or (call.name == "sh" and not re.search(_BASH_ONLY_SYNTAX, code.text))
    if reads_stdin or not (has_supported_options and parses_like_bash):
        call.mark_writing("runs a shell in a way that cannot be analyzed")
    script_call = replace(call, stdin=None) if reads_stdin else call
    call.output = call.analyze_script(script_call, code.text, parsed.operands[2:])


def _analyze_eval(call: Call) -> None:
    """Analyze `eval` or `trap`, and the code in its arguments."""
    call.mark_writing("runs text as commands")
    if any(value.is_downloaded for value in call.arguments):
        call.part.blocked_reason = DOWNLOADED_CODE_REASON
    code = call.arguments[:1] if call.name == "trap" else call.arguments
    call.analyze_script(call, " ".join(value.text for value in code), ())


def _analyze_interpreter(call: Call) -> None:
    """Analyze an interpreter or `source` as an unknown program, and block it if its code is downloaded."""
    _analyze_unknown_program(call)
    parsed = parse_options(_INTERPRETER_SPEC, call.arguments)
    code = parsed.get_values("-c -e -m -p -r -E --eval --print") or parsed.operands[:1]
    if not code or code[0].text in ("-", "/dev/stdin"):
        code = [call.stdin] if call.stdin else []
    if any(value.is_downloaded for value in code):
        call.part.blocked_reason = DOWNLOADED_CODE_REASON


def _analyze_python(call: Call) -> None:
    """Analyze `python` as an interpreter, and make deny and ask rules for `pip` also match `python -m pip`."""
    _analyze_interpreter(call)
    if len(call.arguments) > 1 and call.arguments[0].text == "-m":
        call.part.equivalent_texts.append(" ".join(value.text for value in call.arguments[1:]))


_READER_HANDLERS: dict[str, Callable[[Call], None]] = {
    **dict.fromkeys(catalog.READERS, readers.analyze_reader),
    **dict.fromkeys(("grep", "egrep", "fgrep", "zgrep"), readers.analyze_grep),
    **dict.fromkeys(("awk", "gawk", "mawk", "nawk"), readers.analyze_awk),
    **dict.fromkeys(("fd", "fdfind"), readers.analyze_fd),
    **dict.fromkeys(("jq", "yq"), readers.analyze_jq),
    **dict.fromkeys(("test", "["), readers.analyze_test),
    **dict.fromkeys(("tar", "unzip"), readers.analyze_archiver),
    "date": readers.analyze_date,
    "diff": readers.analyze_diff,
    "find": find.analyze_find,
    "ls": readers.analyze_ls,
    "printenv": readers.analyze_printenv,
    "printf": readers.analyze_printf,
    "ps": readers.analyze_ps,
    "rg": readers.analyze_rg,
    "sed": readers.analyze_sed,
    "xargs": find.analyze_xargs,
}
_HANDLERS: dict[str, Callable[[Call], None]] = {
    **_READER_HANDLERS,
    **dict.fromkeys(catalog.WRITERS, writers.analyze_writer),
    **dict.fromkeys(catalog.COPIERS, writers.analyze_copy),
    **dict.fromkeys(catalog.WRAPPERS, _analyze_wrapper),
    **dict.fromkeys(catalog.SHELLS, _analyze_shell),
    **dict.fromkeys((*catalog.INTERPRETERS, "source", "."), _analyze_interpreter),
    **dict.fromkeys(("eval", "trap"), _analyze_eval),
    "dd": writers.analyze_dd,
    "git": git.analyze_git,
    "mktemp": writers.analyze_mktemp,
    "python": _analyze_python,
    "set": readers.analyze_set,
}
