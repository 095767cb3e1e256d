"""The handler for `git`: determines whether a command is read-only, and which files it shows."""

import os
import re
from collections.abc import Sequence

from msgspec.structs import replace

from agent_ls.policy.bash_analysis import catalog
from agent_ls.policy.bash_analysis.call import Call
from agent_ls.policy.bash_analysis.effects import REVISION, FileTree, TreeSearch, Value
from agent_ls.policy.bash_analysis.options import OptionSpec, ParsedArguments, parse_options
from agent_ls.policy.patterns import is_under

_EXTRA_FLAGS = (
    f"{catalog.GIT_SUMMARY_OPTIONS} {catalog.GIT_PATCH_OPTIONS} --no-index --untracked --cached --staged --others --all"
)
_DIGIT_OPTIONS = [f"-{digit}" for digit in range(10)]
_DIFF_SUBCOMMANDS = (
    "diff",
    "show",
    "status",
    "range-diff",
    "log",
    "whatchanged",
    "reflog",
    "stash",
    "diff-tree",
    "diff-index",
    "diff-files",
)
_EXPORT_SUBCOMMANDS = ("archive", "bundle", "cat-file", "checkout-index", "fast-export", "format-patch", "unpack-file")


def analyze_git(call: Call) -> None:
    """Record whether the git command `call` writes or is destructive, and which files it may show."""
    words = _consume_global_options(call, list(call.arguments))
    if not words:
        return
    if not words[0].is_known:
        call.mark_destructive("has a subcommand that is known only when it runs")
        return
    subcommand = words.pop(0).text
    call.part.equivalent_texts.append(" ".join(["git", subcommand, *(word.text for word in words)]))
    action = next((word.text for word in words if not word.text.startswith("-")), "")
    is_implicit_stash_push = subcommand == "stash" and (not words or words[0].text != action)
    if subcommand in catalog.GIT_LISTING_OPTIONS:
        _analyze_listing(call, subcommand, words)
    elif subcommand in catalog.GIT_READ_ONLY_SUBCOMMANDS:
        _analyze_inspection(call, subcommand, words)
    elif action in catalog.GIT_READ_ONLY_ACTIONS.get(subcommand, ()) and not is_implicit_stash_push:
        _analyze_inspection(call, subcommand, [word for word in words if word.text != action or not word.is_known])
    elif subcommand == "reflog" and action.isdecimal():
        _analyze_inspection(call, subcommand, words)
    else:
        call.mark_writing("is not a read-only git command")
        call.record_possible_paths(words)
    if not call.part.unsafe_reason:
        _check_repository_config(call)
    if call.part.writes:
        # Querying git for the changed files could start the same unsafe programs, so assume that any file is shown.
        other_searches = [search for search in call.part.searches if search.tree.source != "changes"]
        shows_content = subcommand in _EXPORT_SUBCOMMANDS or other_searches != call.part.searches
        call.part.searches = other_searches
        if shows_content:
            call.part.searches.append(TreeSearch(FileTree(call.cwd, "changes")))
    if call.part.writes and _is_destructive(subcommand, action, words):
        call.mark_destructive("can lose data that no checkpoint can restore")


def _consume_global_options(call: Call, words: list[Value]) -> list[Value]:
    """Remove the options before the subcommand from `words`, apply them to `call`, and return the remaining words."""
    while words and words[0].text.startswith("-"):
        option = words.pop(0)
        value = words.pop(0) if words and option.text in ("-C", "-c", "--git-dir", "--work-tree") else None
        if option.text == "-C" and value and value.is_known:
            call.record_accesses([value], "list")
            call.cwd = os.path.realpath(call.get_path(value))
        elif option.text == "-c" and value and value.is_known:
            if not re.fullmatch(catalog.GIT_HARMLESS_SETTING_PATTERN, value.text):
                call.mark_writing("sets git's configuration, which can run programs")
        elif option.text not in catalog.GIT_HARMLESS_GLOBAL_OPTIONS or not option.is_known:
            call.mark_writing(f"uses `{option.text}`, which is not known to be read-only")
            call.record_possible_paths([value or option])
    return words


def _analyze_listing(call: Call, subcommand: str, words: list[Value]) -> None:
    """Mark a `subcommand` that can list or write, such as `branch`, as writing unless its `words` only query."""
    filter_options, harmless_options = catalog.GIT_LISTING_OPTIONS[subcommand]
    parsed = parse_options(OptionSpec("text", valued="--sort --format"), words)
    operands = [word.text for word in parsed.operands]
    reads_one_value = subcommand in ("config", "symbolic-ref") and len(operands) == 1 and operands != ["edit"]
    is_config_query = subcommand == "config" and operands[:1] in (["get"], ["list"])
    is_query = not operands or parsed.has_option(filter_options) or reads_one_value or is_config_query
    has_safe_options = parsed.has_only_options(f"{filter_options} {harmless_options}")
    if not (is_query and has_safe_options and all(word.is_known for word in words)):
        call.mark_writing("changes the repository")


def _analyze_inspection(call: Call, subcommand: str, words: list[Value]) -> None:
    """Check the `words` of a normally read-only `subcommand` for unsafe options, and record the files that it shows."""
    base_spec = catalog.GIT_READ_ONLY_SPEC
    spec = replace(
        base_spec,
        valued=f"{base_spec.valued} {catalog.GIT_VALUED_OPTIONS.get(subcommand, '')}",
        inputs=f"{base_spec.inputs} {catalog.GIT_INPUT_OPTIONS.get(subcommand, '')}",
    )
    parsed = call.parse_arguments(spec, _EXTRA_FLAGS, words)
    # The spec cannot list every git option that takes a value. So each word is also checked alone, in case an unsafe
    # option was parsed as a value or as an operand after `--`.
    single_option_spec = OptionSpec("text", unsafe=spec.unsafe, flags=f"{spec.flags} {spec.attached}")
    for word in words:
        if word.text.startswith("--") and word.text != "--":
            call.parse_arguments(single_option_spec, words=[Value(word.text.partition("=")[0])])
        elif subcommand == "grep" and re.match(r"-\w*O", word.text):
            call.mark_writing("may run a program through `-O`")
    if not all(word.is_known for word in parsed.operands):
        call.record_names_as_arguments(tree for word in parsed.operands for tree in word.trees)
    if subcommand == "grep":
        _analyze_grep(call, parsed, words)
        return
    has_patch_option = parsed.has_option("-v --verbose" if subcommand == "status" else catalog.GIT_PATCH_OPTIONS)
    shows_diff = has_patch_option or (
        subcommand in ("diff", "show", "range-diff") and not parsed.has_option(catalog.GIT_SUMMARY_OPTIONS)
    )
    shows_content = shows_diff or subcommand in ("blame", "annotate", "cat-file")
    _record_operands(call, parsed.operands, reads_content=shows_content)
    if subcommand == "log":
        _record_operands(call, parsed.get_values("-L"), reads_content=True)
    if subcommand == "diff" and (parsed.has_option("--no-index") or not _find_repository_root(call)):
        call.record_search(parsed.operands, FileTree(""))
    elif shows_diff and subcommand in _DIFF_SUBCOMMANDS:
        call.part.searches.append(
            TreeSearch(FileTree(call.cwd, "changes", git_arguments=_build_diff_query(subcommand, parsed)))
        )
    elif subcommand == "cat-file" and not all(":" in word.text for word in parsed.operands or [Value("")]):
        call.part.searches.append(TreeSearch(FileTree(call.cwd, "changes")))  # An object id may refer to any file.
    _predict_output(call, subcommand, parsed)


def _analyze_grep(call: Call, parsed: ParsedArguments, words: Sequence[Value]) -> None:
    """Record the files that `git grep` searches, and predict an output of file names."""
    operands = parsed.operands if parsed.has_option("-e -f") else parsed.operands[1:]
    _record_operands(call, operands, reads_content=True)
    if parsed.has_option("--no-index --untracked"):
        tree = FileTree(call.cwd)
    else:
        texts = [word.text for word in words]
        pathspecs = texts[texts.index("--") + 1 :] if "--" in texts else [word.text for word in operands]
        are_paths = "--" in texts or all(os.path.lexists(call.get_path(word)) for word in operands)
        is_exact = are_paths and all(word.kind == "text" for word in operands) and len(pathspecs) <= len(operands)
        tree = FileTree(call.cwd, "tracked", git_arguments=tuple(pathspecs) if is_exact else ())
    call.part.searches.append(TreeSearch(tree))
    if (
        parsed.has_option("-l")
        and parsed.has_only_options("-l -i -E -F -w -e -z -I")
        and (tree.git_arguments or not operands)
    ):
        call.set_output_names((tree,))


def _record_operands(call: Call, operands: Sequence[Value], *, reads_content: bool) -> None:
    """Record accesses for `operands`, each a revision, a path or `REVISION:PATH`.

    A revision is recorded as if it were a path, which is harmless.
    """
    for operand in operands:
        if operand.kind == "number":
            continue
        is_exclusion = operand.text.startswith((":!", ":^", ":(exclude"))
        if operand.kind == "text" and ":" in operand.text and not is_exclusion:
            paths = {operand.text.partition(":")[2], operand.text.rpartition(":")[2]}
            directories = {call.cwd, _find_repository_root(call) or call.cwd}
            call.record_accesses([Value(f"{directory}/{path}") for directory in directories for path in paths], "read")
        call.record_accesses([operand], "read" if reads_content and not is_exclusion else "list")


def _build_diff_query(subcommand: str, parsed: ParsedArguments) -> tuple[str, ...]:
    """Return git arguments that select at least the changes that the command shows, or `()` if they are unknown."""
    if subcommand not in ("diff", "show", "log") or not all(word.kind == "text" for word in parsed.operands):
        return ()
    supported_log_options = f"{catalog.GIT_PATCH_OPTIONS} --oneline --stat -n {' '.join(_DIGIT_OPTIONS)}"
    if subcommand == "log" and not parsed.has_only_options(supported_log_options):
        return ()
    operands = [word.text for word in parsed.operands]
    if any(text.startswith("-") for text in operands):
        return ()
    digits = "".join(option.name[1] for option in parsed.options if option.name in _DIGIT_OPTIONS)
    commit_count = next((value.text for value in parsed.get_values("-n")), digits)
    options = []
    if parsed.has_option("--cached --staged"):
        options = ["--cached"]
    elif subcommand != "diff" and commit_count.isdecimal():
        options = [f"-{commit_count}"]
    # An object id may refer to a blob. git then rejects the `^{commit}` suffix, and the changes count as unknown.
    return (subcommand, *options, *(re.sub(r"^[0-9a-fA-F]{4,}$", r"\g<0>^{commit}", text) for text in operands))


def _predict_output(call: Call, subcommand: str, parsed: ParsedArguments) -> None:
    """Set the output of `call` if it is known to be file names, the repository root or a revision."""
    operands = [word.text for word in parsed.operands]
    root = _find_repository_root(call)
    if subcommand == "ls-files" and parsed.has_only_options(
        "-z -c -m -o --cached --modified --others --exclude-standard"
    ):
        if not parsed.has_option("-o --others"):
            is_exact = all(word.kind == "text" for word in parsed.operands)
            tree = FileTree(call.cwd, "tracked", git_arguments=tuple(operands) if is_exact else ())
        else:
            tree = FileTree(root or call.cwd, "unignored" if parsed.has_option("--exclude-standard") else "disk")
        call.set_output_names((tree,))
    elif subcommand == "diff" and parsed.has_option("--name-only") and root == call.cwd:
        if parsed.has_only_options("--name-only --cached --staged --diff-filter -z"):
            call.set_output_names((FileTree(call.cwd, "tracked"),))
    elif subcommand == "rev-parse" and parsed.has_option("--show-toplevel") and len(call.arguments) == 2 and root:
        call.output = Value(root)
    elif subcommand == "log" and parsed.has_only_options(f"--format --pretty -n {' '.join(_DIGIT_OPTIONS)}"):
        formats = [value.text.removeprefix("format:") for value in parsed.get_values("--format --pretty")]
        if formats in (["%H"], ["%h"]):
            call.output = REVISION
    elif (
        subcommand in ("merge-base", "rev-parse", "rev-list")
        and parsed.has_only_options("--short --verify --count --fork-point --max-parents --max-count -n -1")
        and all(map(_is_revision, operands))
    ):
        call.output = REVISION


def _is_revision(text: str) -> bool:
    """Return whether `text` has the form of a simple revision or range, such as `HEAD~2` or `origin/main..HEAD`."""
    return bool(re.fullmatch(r"HEAD[~^\d]*|(?:\w[\w-]*/)*\w[\w-]*(?:\.\.\.?HEAD)?|@\{u\}", text))


def _find_repository_root(call: Call) -> str | None:
    """Return the directory where git would find the repository for `call`, or None if none is in the workspace."""
    directory = call.cwd
    while is_under(directory, call.root):
        if os.path.lexists(f"{directory}/.git") or os.path.isfile(f"{directory}/HEAD"):
            return directory
        if directory == call.root:
            break
        directory = os.path.dirname(directory)
    return None


def _check_repository_config(call: Call) -> None:
    """Mark `call` as writing if its repository is bare or its config may start a program.

    The config is untrusted: the repository may have come from an archive, or be nested in another repository.
    """
    if not (root := _find_repository_root(call)):
        return
    git_directory = f"{root}/.git"
    if not os.path.lexists(git_directory):
        call.mark_writing("runs in a bare repository, whose config may start a program")
        return
    if not os.path.isdir(git_directory):
        git_directory = os.path.join(root, _read_text(git_directory).removeprefix("gitdir:").strip())
    config = _read_text(os.path.join(git_directory, _read_text(f"{git_directory}/commondir").strip(), "config"))
    worktree_config = _read_text(f"{git_directory}/config.worktree")
    if re.search(catalog.GIT_PROGRAM_SETTING_PATTERN, config + "\n" + worktree_config):
        call.mark_writing("may start a program that this repository's config names")


def _read_text(path: str) -> str:
    """Return the content of `path` without NUL characters, or an empty string if it is not a readable regular file."""
    if not os.path.isfile(path):
        return ""
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.read()).replace("\0", "")
    except OSError:
        return ""


def _is_destructive(subcommand: str, action: str, words: list[Value]) -> bool:
    """Return whether `subcommand`, with its `action` and arguments `words`, can lose data irreversibly."""
    subcommand_options = catalog.GIT_DESTRUCTIVE_OPTIONS.get(subcommand, "")
    options = catalog.GIT_DESTRUCTIVE_OPTIONS.get(f"{subcommand}:{action}", subcommand_options)
    parsed = parse_options(OptionSpec(valued="-e -b -c"), words, options or "")
    if options is None:
        return not parsed.has_option("-n --dry-run")
    return bool(options) and (parsed.has_option(options) or parsed.ambiguous_argument is not None)
