"""`Call`: one command with its expanded arguments, and the methods that record its effects."""

import os
from collections.abc import Callable, Iterable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from agent_ls.policy.bash_analysis.effects import (
    UNKNOWN,
    UNKNOWN_TEXT,
    AccessMode,
    CommandPart,
    FileTree,
    PathAccess,
    TreeSearch,
    Value,
)
from agent_ls.policy.bash_analysis.options import OptionSpec, ParsedArguments, parse_options

UNKNOWN_ARGUMENT_REASON = "has an argument that is known only when it runs"
_MAX_PATH_CHARACTERS = 1000
_STREAM_PATHS = {"", "-", "/dev/null", "/dev/stdin", "/dev/stdout", "/dev/stderr", "/dev/zero", "/dev/urandom"}
_STREAM_PATHS |= {"/dev/random", "/dev/fd/0", "/dev/fd/1", "/dev/fd/2", "/dev/fd/63"}
_ACCESS_MODE_BY_ROLE: dict[str, AccessMode] = {"inputs": "read", "outputs": "overwrite", "other": "name"}


class Call(Struct):
    """A command under analysis. Its handler records the effects in `part` and predicts `output`.

    Each `reason` completes a sentence whose subject is the command, for example "deletes files".
    """

    name: str
    arguments: Sequence[Value]
    cwd: str
    root: str
    """The workspace root."""
    stdin: Value | None
    """None unless standard input is known to be a pipe, a file or a here-document."""
    part: CommandPart
    analyze_command: Callable[[Call, Sequence[Value], Sequence[str]], Call]
    """Analyzes a child command, given the parent call, the child's words and its variable assignments."""
    analyze_script: Callable[[Call, str, Sequence[Value]], Value]
    """Analyzes bash source, given the call that runs it, the source and `$1`, `$2` and so on. Returns its output."""
    output: Value = UNKNOWN

    def mark_writing(self, reason: str) -> None:
        """Record that the command may write files or run programs. An earlier reason is kept."""
        self.mark_revealing(reason)
        self.part.writes = True

    def mark_revealing(self, reason: str) -> None:
        """Record that the command may reveal data from outside the workspace. An earlier reason is kept."""
        if not self.part.unsafe_reason:
            self.part.unsafe_reason = reason

    def mark_destructive(self, reason: str) -> None:
        """Record that the command may make irreversible changes."""
        self.mark_writing(reason)
        self.part.destructive_reason = reason

    def parse_arguments(
        self, spec: OptionSpec, extra_flags: str = "", words: Sequence[Value] | None = None
    ) -> ParsedArguments:
        """Parse `words` (by default the call's arguments) as `parse_options` does, and record the options' effects.

        The caller must record the effects of the operands.
        """
        words = self.arguments if words is None else words
        parsed = parse_options(spec, words, extra_flags)
        can_write = bool(spec.unsafe or spec.outputs or spec.max_operands is not None)
        if parsed.ambiguous_argument and can_write:
            self.mark_writing(UNKNOWN_ARGUMENT_REASON)
        elif parsed.ambiguous_argument and (spec.inputs or spec.operands != "text"):
            self.mark_revealing(UNKNOWN_ARGUMENT_REASON)
        for word in words:
            if word.kind == "names" and can_write:
                self.record_names_as_arguments(word.trees)
        for name, role, value in parsed.options:
            if role in ("unsafe", "outputs"):
                self.mark_writing(f"may write a file or run a program through `{name}`")
            if value and role in _ACCESS_MODE_BY_ROLE:
                self.record_accesses([value], _ACCESS_MODE_BY_ROLE[role])
        return parsed

    def get_path(self, value: Value) -> str:
        """Return the text of `value` joined to the working directory, without normalizing it."""
        return os.path.join(self.cwd, value.text)

    def record_accesses(self, values: Iterable[Value], mode: AccessMode, *, follow_links: bool = True) -> None:
        """Record a `mode` access to each path in `values`. An unknown path makes the call destructive or revealing."""
        for value in values:
            if UNKNOWN_TEXT in self.cwd and not value.text.startswith("/"):
                value = UNKNOWN
            if value.kind == "names" and value.relative_to == self.cwd:
                opens_links = follow_links and mode not in ("list", "remove")
                trees = [replace(tree, opens_links=opens_links and tree.lists_links) for tree in value.trees]
                self.part.searches += [TreeSearch(tree, mode, expands_to_arguments=True) for tree in trees]
            elif value.kind != "text" and mode in ("write", "overwrite", "remove"):
                self.mark_destructive("changes a path that is known only when it runs")
            elif value.kind != "text":
                self.mark_revealing("uses a path that is known only when it runs")
            elif value.text not in _STREAM_PATHS or mode == "remove":
                self.part.accesses.append(PathAccess(self.get_path(value), mode, follow_links))

    def record_possible_paths(self, values: Iterable[Value]) -> None:
        """Record a `name` access for each argument in `values` that looks like a path. For unknown programs."""
        for value in values:
            text = value.text.rpartition("=")[2].removeprefix("@")
            is_operand = value.kind == "text" and text and not text.startswith("-")
            if is_operand and len(text) < _MAX_PATH_CHARACTERS and "\n" not in text:
                path = os.path.join(self.cwd, text)
                directory = os.path.dirname(path)
                may_be_new_file = "/" in text and directory != "/" and " " not in text and os.path.isdir(directory)
                if may_be_new_file or os.path.lexists(path):
                    self.record_accesses([Value(text)], "name")

    def record_search(
        self, values: Sequence[Value], template: FileTree, *, reads_content: bool = True
    ) -> tuple[FileTree, ...]:
        """Record a traversal of each path in `values` with the filters of `template`, and return the trees.

        If `values` may be empty, the working directory is traversed too.
        """
        trees: list[FileTree] = []
        mode: AccessMode = "read" if reads_content else "list"
        if all(value.may_split for value in values):  # A list of names may expand to no arguments.
            values = [*values, Value(".")]
        for value in values:
            self.record_accesses([value], mode)
            if value.kind == "names":
                # If a name can be a directory, the filters of the command that listed it no longer apply.
                trees += [replace(template, root=tree.root) if tree.lists_directories else tree for tree in value.trees]
            elif value.is_known and value.text not in _STREAM_PATHS:
                trees.append(replace(template, root=self.get_path(value)))
        if reads_content or template.follows_links:
            self.part.searches += [TreeSearch(tree, mode) for tree in trees]
        return tuple(trees)

    def record_names_as_arguments(self, trees: Iterable[FileTree]) -> None:
        """Record that the file names in `trees` become arguments, so that names that look like options are checked."""
        self.part.searches += [TreeSearch(tree, "list", expands_to_arguments=True) for tree in trees]

    def set_output_names(self, trees: tuple[FileTree, ...]) -> None:
        """Set the output to the names of the files in `trees`, one per line, unless the call is marked as unsafe."""
        if not self.part.unsafe_reason:
            self.output = Value(UNKNOWN_TEXT, "names", trees, self.cwd)

    def analyze_child(
        self, words: Sequence[Value], *, assignments: Sequence[str] = (), inherits_stdin: bool = True
    ) -> Call:
        """Analyze the command `words` that this command starts, with the `NAME=value` strings in `assignments`."""
        return self.analyze_command(replace(self, stdin=self.stdin if inherits_stdin else None), words, assignments)
