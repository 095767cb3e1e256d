"""The data types of the analysis: abstract values, and the effects that a line would have."""

from typing import Literal

from msgspec import Struct

UNKNOWN_TEXT = "\N{HORIZONTAL ELLIPSIS}"
"""The placeholder in `Value.text` for a substring that is known only at run time."""
UNLIMITED_DEPTH = 1 << 20

AccessMode = Literal["list", "read", "name", "write", "overwrite", "remove"]
"""How a path is accessed.

`name` means that it is passed to an unknown program. `write` loses no content, unlike `overwrite` and `remove`.
"""


class FileTree(Struct, frozen=True):
    """The files that a recursive command reaches. It holds only filters that the command is certain to apply."""

    root: str
    """The path at which the traversal starts."""
    source: Literal["disk", "unignored", "tracked", "changes"] = "disk"
    """All files, those that git does not ignore, those that git tracks, or those in a git diff."""
    included_names: tuple[str, ...] = ()
    """Glob patterns for the file names to include. Empty includes all."""
    excluded_directories: tuple[str, ...] = ()
    """Glob patterns for the directory names to exclude."""
    excluded_files: tuple[str, ...] = ()
    """Glob patterns for the file names to exclude."""
    includes_hidden: bool = True
    max_depth: int = UNLIMITED_DEPTH
    """How many levels the command descends. 0 selects only the starting path."""
    follows_links: bool = False
    """Whether the traversal follows symlinks."""
    opens_links: bool = False
    """Whether the command opens a symlink that passes the filters."""
    lists_links: bool = True
    lists_directories: bool = False
    git_arguments: tuple[str, ...] = ()
    """For `changes`, the git arguments that select the diff. For `tracked`, the pathspecs."""


class TreeSearch(Struct, frozen=True):
    """An access to every file in `tree`."""

    tree: FileTree
    mode: AccessMode = "read"
    expands_to_arguments: bool = False
    """The file names become arguments, so one that looks like an option or is split could change the command."""


class Value(Struct, frozen=True):
    """What is statically known about an argument, a variable or the content of a pipe."""

    text: str
    kind: Literal["text", "number", "count", "revision", "names", "unknown"] = "text"
    """`text` is exact. A `number` has placeholder text. So have a `count` and a `revision`, but those are command
    output and may also be empty. `names` is a list of the names of files in `trees`."""
    trees: tuple[FileTree, ...] = ()
    relative_to: str = ""
    """The directory to which the file names are relative."""
    may_split: bool = False
    """Whether it may expand to several arguments."""
    is_downloaded: bool = False
    """Whether it may contain the output of a download command."""
    wildcard_directory: str = ""
    """The directory, if the value came from a glob such as `*` that selects all of its entries."""

    @property
    def is_known(self) -> bool:
        return self.kind in ("text", "number")

    @property
    def is_numeric(self) -> bool:
        """Whether bash can use it in arithmetic without evaluating it as an expression."""
        return self.kind == "count" or (self.is_known and self.text.removeprefix("-").isdecimal())

    def to_partial(self) -> Value:
        """Return what is still known about this value if parts of it may be missing or repeated."""
        return (
            self
            if self.kind in ("names", "count")
            else Value(UNKNOWN_TEXT, "unknown", is_downloaded=self.is_downloaded)
        )


UNKNOWN = Value(UNKNOWN_TEXT, "unknown")
NUMBER = Value("1", "number")
COUNT = Value("1", "count")
REVISION = Value("1", "revision")


class PathAccess(Struct, frozen=True):
    """An access to one path."""

    path: str
    mode: AccessMode
    follows_link: bool = True
    """If `path` is a symlink, whether the access is to its target."""


class CommandPart(Struct):
    """The effects of one command, redirect or expansion of a line.

    Each reason completes a sentence whose subject is `text`, for example "deletes files".
    """

    text: str
    """The text that an allow rule must match."""
    equivalent_texts: list[str]
    """Equivalent forms of the command, which deny and ask rules also match. Empty if the part is not a command."""
    unsafe_reason: str | None = None
    """Why it is not provably read-only, regardless of the paths that it accesses."""
    writes: bool = False
    destructive_reason: str | None = None
    """Why its effects may be irreversible."""
    blocked_reason: str | None = None
    """Why the blocklist forbids it."""
    suggested_pattern: str | None = None
    """The pattern of the allow rule to suggest. None if only a rule for the whole line can allow it."""
    needs_rule: bool = True
    """False for a command that is started by another command whose rule covers it."""
    accesses: list[PathAccess] = []
    searches: list[TreeSearch] = []
