"""Handlers for the programs that are read-only, except with certain options or scripts."""

import os
import re

from msgspec.structs import replace

from agent_ls.policy.bash_analysis import catalog, scripts
from agent_ls.policy.bash_analysis.call import Call
from agent_ls.policy.bash_analysis.effects import COUNT, UNKNOWN, UNLIMITED_DEPTH, FileTree, Value
from agent_ls.policy.bash_analysis.options import OptionSpec, ParsedArguments

_GREP_RECURSIVE_OPTIONS = "-r -R --recursive --dereference-recursive -d --directories"
_NAME_OUTPUT_OPTIONS = "-l -L --files-with-matches --files-without-match --files"
_NAME_PRESERVING_OPTIONS = (
    f"{_NAME_OUTPUT_OPTIONS} -r -R -i -E -F -P -w -e -s -I -Z -0 -g -t -S -n --recursive --include --exclude "
    "--exclude-dir --glob --type --hidden --null --ignore-case"
)
"""With only these options, the output that one of `_NAME_OUTPUT_OPTIONS` requests contains nothing but file names."""


def analyze_reader(call: Call) -> None:
    """Record the accesses of a program in `catalog.READERS`, and predict its output."""
    spec = catalog.READERS[call.name]
    parsed = call.parse_arguments(spec)
    operands = parsed.operands
    has_name_list = any(value.kind == "names" for value in operands)
    if spec.max_operands is not None and (len(operands) > spec.max_operands or has_name_list):
        call.mark_writing("may write to its last argument")
        call.record_accesses(operands[spec.max_operands :], "overwrite")
    if spec.operands != "text":
        follow_links = call.name not in catalog.LINK_INSPECTORS or parsed.has_option("-L -H -D --dereference")
        call.record_accesses(operands, spec.operands, follow_links=follow_links)
    if call.name == "strings" and any(value.text.startswith("@") for value in operands):
        call.mark_revealing("takes its arguments from a file")
    call.output = _predict_output(call, parsed)
    _propagate_stdin(call, parsed, operands)


def _predict_output(call: Call, parsed: ParsedArguments) -> Value:
    """Return the output of a command that is common in substitutions, such as `pwd`, or `UNKNOWN` for any other."""
    texts = [value.text for value in parsed.operands]
    is_literal = len(texts) == len(call.arguments) and all(value.kind == "text" for value in parsed.operands)
    match call.name, texts:
        case "pwd", [] if is_literal:
            return Value(call.cwd)
        case "wc", [] if parsed.has_only_options("-l -c -w -m"):
            return COUNT
        case "seq", _ if not parsed.options and all(value.is_numeric for value in parsed.operands):
            return COUNT
        case "echo", _ if is_literal and "\\" not in "".join(texts):
            return Value(" ".join(texts))
        case "dirname", [path] if is_literal and not path.endswith("/"):
            return Value(os.path.dirname(path) or ".")
        case "basename", [path] if is_literal and not path.endswith("/"):
            return Value(os.path.basename(path))
    return UNKNOWN


def _propagate_stdin(call: Call, parsed: ParsedArguments, files: list[Value]) -> None:
    """Derive the output of `call` from its standard input, if it only selects or reorders lines and has no `files`."""
    allowed_options = catalog.LINE_FILTERS.get(call.name)
    if allowed_options is None or not call.stdin or files or not parsed.has_only_options(allowed_options):
        return
    if call.stdin.kind == "names":
        call.output = call.stdin
    elif call.name == "cat" and call.stdin.is_known:  # The text is kept for the blocklist.
        call.output = replace(call.stdin, kind="unknown")


def _split_script_and_files(call: Call, spec: OptionSpec, parsed: ParsedArguments) -> tuple[list[Value], list[Value]]:
    """Return the pattern or script operand, as a list of at most one item, and the file operands.

    A script operand that may expand to several words is also recorded as a file to read.
    """
    if spec.script_options and parsed.has_option(spec.script_options):
        return [], parsed.operands
    script = parsed.operands[:1]
    if script and (script[0].may_split or script[0].kind == "names"):
        call.record_accesses(script, "read")
    return script, parsed.operands[1:]


def _get_literal_patterns(values: list[Value]) -> tuple[str, ...]:
    """Return the file name patterns in `values`, or none if any is unknown, which makes all of them unreliable."""
    return tuple(value.text for value in values) if all(value.kind == "text" for value in values) else ()


def analyze_grep(call: Call) -> None:
    """Record the files or trees that `grep` reads, and predict an output of file names or a count."""
    parsed = call.parse_arguments(catalog.GREP_SPEC, f"{_GREP_RECURSIVE_OPTIONS} {_NAME_OUTPUT_OPTIONS}")
    _, files = _split_script_and_files(call, catalog.GREP_SPEC, parsed)
    outputs_names = parsed.has_option(_NAME_OUTPUT_OPTIONS) and parsed.has_only_options(_NAME_PRESERVING_OPTIONS)
    if not parsed.has_option(_GREP_RECURSIVE_OPTIONS):
        call.record_accesses(files, "read")
        if outputs_names and files:
            trees = tuple(tree for file in files for tree in file.trees or [FileTree(call.get_path(file), max_depth=0)])
            call.set_output_names(trees)
        elif parsed.has_option("-c") and parsed.has_only_options("-c -i -v -E") and not files:
            call.output = COUNT
        _propagate_stdin(call, parsed, files)
        return
    # A file that no filter matches is searched, unless the first filter is an `--include`.
    filters = [option.name for option in parsed.options if option.name in ("--include", "--exclude", "--exclude-from")]
    template = FileTree(
        "",
        included_names=_get_literal_patterns(parsed.get_values("--include")) if filters[:1] == ["--include"] else (),
        excluded_directories=_get_literal_patterns(parsed.get_values("--exclude-dir")),
        excluded_files=() if "--include" in filters else _get_literal_patterns(parsed.get_values("--exclude")),
        follows_links=parsed.has_option("-R --dereference-recursive -S"),
        lists_links=False,
    )
    trees = call.record_search(files, template)
    if outputs_names:
        call.set_output_names(trees)


def analyze_rg(call: Call) -> None:
    """Record the trees that `rg` searches, unless it filters standard input, and predict an output of file names."""
    parsed = call.parse_arguments(catalog.RG_SPEC)
    _, files = _split_script_and_files(call, catalog.RG_SPEC, parsed)
    if call.stdin and not files and not parsed.has_option("--files"):
        _propagate_stdin(call, parsed, files)
        return
    globs = parsed.get_values("-g --glob --iglob")
    include_globs = [glob for glob in globs if not glob.text.startswith("!")]
    included_names = _get_literal_patterns([replace(glob, text=glob.text.rpartition("/")[2]) for glob in include_globs])
    excluded_names: tuple[str, ...] = ()
    if not include_globs:
        excluded_names = tuple(text[1:] for text in _get_literal_patterns(globs) if "/" not in text)
    # A glob can select hidden and ignored files, and a type can select hidden files.
    includes_ignored = bool(include_globs) or any(
        option.name.startswith(("-u", "--unr", "--no-ignore", "--ignore-f")) for option in parsed.options
    )
    template = FileTree(
        "",
        "disk" if includes_ignored else "unignored",
        included_names=() if parsed.has_option("-t --type") else included_names,
        excluded_directories=excluded_names,
        excluded_files=excluded_names,
        includes_hidden=includes_ignored or parsed.has_option("-. --hidden -t --type"),
        follows_links=parsed.has_option("-L --follow"),
        lists_links=False,
    )
    trees = call.record_search(files, template, reads_content=not parsed.has_option("--files --type-list"))
    requests_names = parsed.has_option("-l --files-with-matches --files")
    if requests_names and parsed.has_only_options(_NAME_PRESERVING_OPTIONS) and not parsed.has_option("-r"):
        call.set_output_names(trees)


def analyze_fd(call: Call) -> None:
    """Record the trees that `fd` lists, and predict an output of file names."""
    parsed = call.parse_arguments(catalog.FD_SPEC)
    trees = call.record_search(parsed.operands[1:], FileTree("", lists_directories=True), reads_content=False)
    if parsed.has_only_options("-e -t -d -H -I -0 -E --extension --type --hidden"):
        call.set_output_names(trees)


def analyze_ls(call: Call) -> None:
    """Record the paths that `ls` lists, and predict an output of names relative to the working directory."""
    parsed = call.parse_arguments(catalog.LS_SPEC, "--recursive --dereference")
    operands = parsed.operands
    follows_links = parsed.has_option("-R --recursive") and parsed.has_option("-L --dereference")
    if parsed.has_option("-d") and not follows_links:
        paths = [replace(value, text=re.sub(r"(?<=.)/$", "", value.text)) for value in operands]
        call.record_accesses(paths, "list", follow_links=False)
        if parsed.has_only_options("-1 -t -r -S -d") and all(value.is_known for value in operands):
            trees = tuple(FileTree(call.get_path(value), max_depth=0, lists_directories=True) for value in operands)
            call.set_output_names(trees)
        return
    template = FileTree("", max_depth=UNLIMITED_DEPTH if follows_links else 1, follows_links=follows_links)
    trees = call.record_search(operands, template, reads_content=False)
    if not parsed.has_only_options("-1 -t -r -S"):
        return
    if not operands:
        call.set_output_names((FileTree(call.cwd, max_depth=1, includes_hidden=False, lists_directories=True),))
    elif not any(os.path.isdir(tree.root) for tree in trees):
        call.set_output_names(tuple(replace(tree, max_depth=0) for tree in trees))


def analyze_diff(call: Call) -> None:
    """Record the files and directories that `diff` reads."""
    parsed = call.parse_arguments(catalog.DIFF_SPEC, "--recursive")
    if parsed.operands:
        depth = UNLIMITED_DEPTH if parsed.has_option("-r --recursive") else 1
        excluded_names = _get_literal_patterns(parsed.get_values("-x --exclude"))
        template = FileTree(
            "", excluded_directories=excluded_names, excluded_files=excluded_names, max_depth=depth, follows_links=True
        )
        call.record_search(parsed.operands, template)


def analyze_sed(call: Call) -> None:
    """Record the files that `sed` reads or edits in place, and mark it as writing unless its script is safe."""
    parsed = call.parse_arguments(catalog.SED_SPEC)
    spec = replace(catalog.SED_SPEC, script_options="-e --expression -f --file")
    # BSD sed takes the backup suffix as a separate argument.
    if parsed.has_option("-i") and parsed.operands and not parsed.operands[0].text:
        del parsed.operands[0]
    script, files = _split_script_and_files(call, spec, parsed)
    script += parsed.get_values("-e --expression")
    if not all(value.is_known and scripts.is_sed_script_safe(value.text) for value in script):
        call.mark_writing("has a script that may write a file or run a command")
    if parsed.has_option("-i -I --in-place"):
        call.mark_writing("edits files in place")
        call.record_accesses(files, "overwrite")
    else:
        call.record_accesses(files, "read")
        # If sed stops parsing options at the first operand, that operand is the script even with a later `-e`.
        if files and parsed.has_option("-e --expression") and call.arguments[0] is files[0]:
            call.mark_writing("has its script after a file")


def analyze_awk(call: Call) -> None:
    """Record the files that `awk` reads, and mark it as writing unless its options and program are safe."""
    parsed = call.parse_arguments(catalog.AWK_SPEC)
    script = parsed.operands[:1]
    if parsed.ambiguous_argument or not parsed.has_only_options(catalog.AWK_SPEC.valued):
        call.mark_writing("has an option that may load or write a file")
        call.record_possible_paths(script)
    elif not all(value.is_known and scripts.is_awk_program_safe(value.text) for value in script):
        call.mark_writing("has a program that may write a file or run a command")
    files = [value for value in parsed.operands[1:] if not re.match(r"[A-Za-z_]\w*=", value.text) or value.may_split]
    call.record_accesses(files, "read")


def analyze_jq(call: Call) -> None:
    """Record the files that `jq` or `yq` reads, and check its filter for other accesses."""
    words = list(call.arguments)
    spec = catalog.JQ_SPEC if call.name == "jq" else catalog.YQ_SPEC
    # These options take two values, which `parse_options` does not support.
    for index in reversed(range(len(words) - 2)):
        if words[index].text in ("--arg", "--argjson", "--slurpfile", "--rawfile") and not words[index + 2].may_split:
            if words[index].text.endswith("file"):
                call.record_accesses([words[index + 2]], "read")
            del words[index : index + 3]
    if call.name == "yq" and words and words[0].text in ("e", "eval", "ea", "eval-all"):
        del words[0]
    script, files = _split_script_and_files(call, spec, call.parse_arguments(spec, words=words))
    if not all(value.is_known and scripts.is_jq_filter_safe(value.text) for value in script):
        mark_unsafe = call.mark_revealing if call.name == "jq" else call.mark_writing
        mark_unsafe("has a filter that may load files or show variables")
    call.record_accesses(files, "read")
    if call.name == "yq":  # yq treats a single operand as a file if one of that name exists.
        call.record_accesses([value for value in script if os.path.isfile(call.get_path(value))], "read")


def analyze_date(call: Call) -> None:
    """Mark `date` as writing if it has an operand other than a `+format`."""
    if not all(value.text.startswith("+") for value in call.parse_arguments(catalog.DATE_SPEC).operands):
        call.mark_writing("sets the clock")


def analyze_ps(call: Call) -> None:
    """Mark `ps` as revealing if its arguments may request the environment of processes."""
    parsed = call.parse_arguments(OptionSpec("text", valued="-o -O -p -u -U -C -g -G -t --sort --pid --ppid"))
    has_bsd_environment_flag = any("e" in value.text for value in parsed.operands) or (
        parsed.has_option("-e") and parsed.has_option("-x")
    )
    has_environment_column = any("env" in value.text for value in call.arguments)
    if has_bsd_environment_flag or has_environment_column or parsed.has_option("-E") or parsed.ambiguous_argument:
        call.mark_revealing("may show the environment of other processes")


def analyze_printf(call: Call) -> None:
    """Mark `printf` as writing if it may use `-v` or `%n`, which assign to a variable."""
    words = [word for word in call.arguments[:2] if word.text != "--"][:1]
    if any(not word.is_known or re.search(r"^-v|%[-+ #\d.*]*[hlLjzt]*n", word.text) for word in words):
        call.mark_writing("may assign to a variable")


def analyze_test(call: Call) -> None:
    """Record the paths that `test` or `[` checks, and mark it as writing if it may evaluate an argument.

    `-v 'a[$(...)]'` runs a command, so an unknown value is unsafe in any position where it could be an operator.
    """
    words = [word for word in call.arguments if word.text != "]"]
    for previous_word, word, next_word in zip([None, *words], words, [*words[1:], None], strict=False):
        operator = previous_word.text if previous_word and previous_word.is_known else ""
        follows_operator = re.fullmatch(r"-[a-zA-Z]{1,2}|[!=]?=", operator) and operator not in ("-a", "-o")
        precedes_operator = next_word and next_word.is_known and re.fullmatch(r"-[a-z]{2}|[!=]?=", next_word.text)
        may_be_any_operator = not (word.is_known or follows_operator or precedes_operator or len(words) == 1)
        if word.text in ("-v", "-R") or word.may_split or may_be_any_operator:
            call.mark_writing("has an argument that bash may evaluate")
        elif re.fullmatch(r"-[bcdefghkprsuwxGLNOS]|-nt|-ot|-ef", operator):
            call.record_accesses([word], "list", follow_links=operator not in ("-L", "-h"))


def analyze_printenv(call: Call) -> None:
    """Mark `printenv` as revealing unless it names specific variables, none of which looks like a secret."""
    names = [word for word in call.arguments if not word.text.startswith("-")]
    if not names or any(not name.is_known or re.search(catalog.SECRET_VARIABLE_PATTERN, name.text) for name in names):
        call.mark_revealing("may show variables that hold secrets")


def analyze_set(call: Call) -> None:
    """Mark `set` as writing unless it only switches harmless shell options."""
    texts = [word.text for word in call.arguments]
    is_harmless = all(re.fullmatch(r"[-+][euxv]*o?", text) or text in catalog.HARMLESS_SHELL_OPTIONS for text in texts)
    if not texts or not is_harmless:
        call.mark_writing("changes how the shell works, or shows its variables")


def analyze_archiver(call: Call) -> None:
    """Mark `tar` or `unzip` as writing unless it only lists one local archive, with `tar -tf` or `unzip -l`."""
    mode, *operands = call.arguments or [Value("")]
    list_mode_pattern = r"-?[zjJv]*t[zjJv]*f" if call.name == "tar" else r"-l"
    has_one_local_archive = len(operands) == 1 and operands[0].is_known and re.match(r"[^-:][^:]*$", operands[0].text)
    if re.fullmatch(list_mode_pattern, mode.text) and has_one_local_archive:
        call.record_accesses(operands, "read")
    else:
        call.mark_writing("may write files")
        call.record_possible_paths(call.arguments)
