"""Handlers for the programs that modify files. Each records which paths are modified."""

import os

from agent_ls.policy.bash_analysis import catalog
from agent_ls.policy.bash_analysis.blocklist import block_critical_directories
from agent_ls.policy.bash_analysis.call import Call
from agent_ls.policy.bash_analysis.effects import Value
from agent_ls.policy.bash_analysis.options import parse_options


def analyze_writer(call: Call) -> None:
    """Record the operands that a program in `catalog.WRITERS` modifies, and apply the blocklist if it is recursive."""
    spec = catalog.WRITERS[call.name]
    parsed = call.parse_arguments(spec, "--recursive --append")
    operands = parsed.operands
    if call.name == "tee" and all(value.text in ("/dev/null", "/dev/stderr") for value in operands):
        call.output = (call.stdin or call.output).to_partial()
        return
    call.part.unsafe_reason = None  # The reason below replaces any earlier one.
    call.mark_writing("deletes files" if spec.operands == "remove" else "changes files")
    if parsed.has_option("-r -R --recursive"):
        block_critical_directories(call, operands)
    assert spec.operands != "text"
    appends = call.name == "tee" and parsed.has_option("-a --append")
    call.record_accesses(operands, "write" if appends else spec.operands, follow_links=spec.operands != "remove")


def analyze_copy(call: Call) -> None:
    """Record the sources and the overwritten destinations of a program in `catalog.COPIERS`, such as `cp` or `mv`."""
    call.mark_writing("changes files")
    parsed = parse_options(catalog.COPY_SPEC, call.arguments, "--no-target-directory --delete")
    sources = parsed.operands
    targets = parsed.get_values("-t --target-directory") if call.name != "rsync" else []
    if not targets:
        sources = parsed.operands[:-1]
        targets = parsed.operands[-1:]
    if call.name == "mv":
        block_critical_directories(call, sources)
        call.record_accesses(sources, "write", follow_links=False)
    elif call.name == "ln":
        call.record_possible_paths(sources)
    else:
        call.record_accesses(sources, "read")
    if parsed.has_option("--delete"):
        block_critical_directories(call, targets)
    for target in targets:
        is_directory = target.is_known and os.path.isdir(call.get_path(target))
        if not is_directory or parsed.has_option("-T --no-target-directory --delete"):
            call.record_accesses([target], "overwrite")
            continue
        call.record_accesses([target], "write")
        for source in sources:
            destinations = [os.path.join(target.text, name) for name in _get_destination_names(call, source)]
            call.record_accesses(map(Value, destinations), "overwrite")


def _get_destination_names(call: Call, source: Value) -> list[str]:
    """Return the names that copying `source` creates in the target directory, or `.` if they are unknown.

    `cp -r a/. b` and `rsync a/ b` copy the entries of `a`, not `a` itself.
    """
    if not source.is_known:
        return ["."]
    text = source.text
    copies_entries = text.endswith("/.") or text == "." or (call.name == "rsync" and text.endswith("/"))
    try:
        return os.listdir(call.get_path(source)) if copies_entries else [os.path.basename(text.rstrip("/"))]
    except OSError:
        return []


def analyze_mktemp(call: Call) -> None:
    """Mark `mktemp` as writing, and predict its output if it uses the default template."""
    call.mark_writing("creates a temporary file")
    if all(word.text == "-d" for word in call.arguments):
        call.output = Value("/tmp/mktemp")  # A placeholder: the analysis needs only a new path in the right directory.


def analyze_dd(call: Call) -> None:
    """Mark `dd` as writing, and record its `if=` and `of=` files."""
    call.mark_writing("may write files")
    for word in call.arguments:
        key, _, path = word.text.partition("=")
        if key in ("if", "of"):
            call.record_accesses([Value(os.path.expanduser(path), word.kind)], "read" if key == "if" else "overwrite")
