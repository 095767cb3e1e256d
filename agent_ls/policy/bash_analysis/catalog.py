"""Tables that describe known programs. An unlisted program is assumed to have arbitrary effects.

The options are the union of the GNU and BSD versions. See `OptionSpec` for what each field means.
A name such as `npm:publish` is a program and its subcommand, or in the git tables a subcommand and its action.
"""

from agent_ls.policy.bash_analysis.options import OptionSpec


def _split_names(names: str) -> frozenset[str]:
    return frozenset(names.split())


def _map_names(names: str, spec: OptionSpec) -> dict[str, OptionSpec]:
    """Map each of the space-separated program `names` to `spec`."""
    return dict.fromkeys(names.split(), spec)


READERS: dict[str, OptionSpec] = {
    **_map_names(
        "echo true false : break continue exit basename dirname seq sleep expr tr yes pwd whoami id groups uname arch "
        "nproc uptime free tty locale getconf which whereis type sw_vers lscpu pgrep cal factor logname",
        OptionSpec("text"),
    ),
    **_map_names("cat rev strings sum bzcat xzcat zcat", OptionSpec()),
    **_map_names("md5sum sha1sum sha224sum sha256sum sha384sum sha512sum b2sum cksum", OptionSpec(unsafe="-c --check")),
    **_map_names("head tail", OptionSpec(valued="-n -c --lines --bytes")),
    **_map_names("expand unexpand", OptionSpec(valued="-t --tabs")),
    **_map_names("fold fmt", OptionSpec(valued="-w --width")),
    **_map_names("readlink df", OptionSpec("list")),
    "base64": OptionSpec(valued="-w -b --wrap", inputs="-i", outputs="-o --output", max_operands=1),
    "cmp": OptionSpec(valued="-i -n"),
    "column": OptionSpec(valued="-s -o -c -N --separator --output-separator"),
    "comm": OptionSpec(valued="--output-delimiter"),
    "cut": OptionSpec(valued="-b -c -d -f --bytes --characters --delimiter --fields --output-delimiter"),
    "du": OptionSpec(
        "list",
        valued="-d -t -B --max-depth --threshold --exclude",
        inputs="-X --exclude-from",
        unsafe="--files0-from -L --dereference",
    ),
    "file": OptionSpec(
        "list", valued="-e -F -P", inputs="-m --magic-file", unsafe="-C --compile -f --files-from -z -Z"
    ),
    "hexdump": OptionSpec(valued="-e -n -s", inputs="-f"),
    "hostname": OptionSpec("text", unsafe="-F --file -b --boot", max_operands=0),
    "join": OptionSpec(valued="-a -e -j -o -t -v -1 -2"),
    **_map_names(
        "less more",
        OptionSpec(unsafe="-o -O -k --log-file --LOG-FILE --lesskey-file --lesskey-src", has_standard_clusters=False),
    ),
    "md5": OptionSpec(valued="-s"),
    "nl": OptionSpec(valued="-b -d -f -h -i -l -n -s -v -w"),
    "od": OptionSpec(valued="-A -j -N -S -t", attached="-w"),
    "paste": OptionSpec(valued="-d --delimiters"),
    "realpath": OptionSpec("list"),
    "shasum": OptionSpec(valued="-a", unsafe="-c --check"),
    "shuf": OptionSpec(valued="-i -n", inputs="--random-source", outputs="-o --output"),
    "sort": OptionSpec(
        valued="-k -t -S --key --field-separator --buffer-size --parallel --sort --batch-size",
        inputs="--random-source",
        outputs="-o --output",
        unsafe="--compress-program --files0-from -T --temporary-directory -y",
    ),
    "stat": OptionSpec("list", valued="-c --format --printf"),
    "tac": OptionSpec(valued="-s --separator"),
    "tree": OptionSpec(
        "list",
        valued="-I -L -P --filelimit --charset --sort",
        unsafe="-o -R -l -H -T --fromfile",
        has_standard_clusters=False,
    ),
    "uniq": OptionSpec(valued="-f -s -w --skip-fields --skip-chars --check-chars", max_operands=1),
    "wc": OptionSpec(unsafe="--files0-from"),
    "xxd": OptionSpec(valued="-c -g -l -n -o -s", unsafe="-r", max_operands=1, has_standard_clusters=False),
}
"""Programs that are read-only, except with the options or extra operands that their spec marks as writing."""

LINK_INSPECTORS = _split_names("du stat file readlink")
"""Programs that inspect a symlink itself by default, not its target."""

LINE_FILTERS = {
    "cat": "",
    "head": "-n -0 -1 -2 -3 -4 -5 -6 -7 -8 -9",
    "tail": "-n -0 -1 -2 -3 -4 -5 -6 -7 -8 -9",
    "sort": "-d -f -k -n -r -t -u -V -z",
    "uniq": "-d -u",
    "tac": "",
    "shuf": "-n",
    "grep": "-E -F -P -e -i -m -v -w -x",
    "egrep": "-e -i -v -w",
    "rg": "-F -e -i -v -w",
}
"""Programs that output whole input lines if given only these options, and so preserve a list of file names."""

DATE_SPEC = OptionSpec(
    "text",
    valued="-d --date -v",
    attached="-I",
    inputs="-r --reference -f --file",
    unsafe="-s --set",
    flags="--rfc-3339",
)
DIFF_SPEC = OptionSpec(
    valued="-C -D -F -I -L -S -U -W -x --exclude --label --ignore-matching-lines",
    inputs="-X --exclude-from",
    unsafe="-l --paginate --from-file --to-file",
)
FD_SPEC = OptionSpec(
    valued="-d -e -E -t -S -c -j -o --max-depth --extension --exclude --type --size --changed-within",
    unsafe="-x -X --exec --exec-batch -l --list-details -L --follow --base-directory --search-path -C",
    script_options="",
)
GREP_SPEC = OptionSpec(
    valued="-A -B -C -D -d -e -m --regexp --include --exclude --exclude-dir --max-count --context --after-context "
    "--before-context --directories --devices --binary-files --label --group-separator",
    inputs="-f --file --exclude-from",
    flags="--binary",
    script_options="-e --regexp -f --file",
)
JQ_SPEC = OptionSpec(valued="--indent", unsafe="-L --library-path --run-tests -f --from-file", script_options="")
LS_SPEC = OptionSpec("list", valued="--ignore --hide --time-style --sort --format")
RG_SPEC = OptionSpec(
    valued="-A -B -C -E -M -T -d -e -g -j -m -r -t --regexp --glob --iglob --type --type-not --type-add --type-clear "
    "--max-count --max-depth --max-columns --max-filesize --context --after-context --before-context --replace "
    "--color --colors --sort --sortr --encoding --engine --threads --context-separator --path-separator --maxdepth "
    "--field-match-separator --field-context-separator --dfa-size-limit --regex-size-limit --hyperlink-format",
    inputs="-f --file --ignore-file",
    unsafe="--pre --hostname-bin -z --search-zip",
    flags="--files --type-list --ignore",
    script_options="-e --regexp -f --file --files --type-list",
)
SED_SPEC = OptionSpec(valued="-e -l --expression --line-length", attached="-i -I --in-place", unsafe="-f --file")
AWK_SPEC = OptionSpec(valued="-F -v --field-separator --assign", stops_at_operand=True)
YQ_SPEC = OptionSpec(
    valued="-o -p -I",
    unsafe="-i --inplace --in-place -s --split-exp --split-exp-file --from-file -f",
    script_options="",
)

WRITERS: dict[str, OptionSpec] = {
    **_map_names("rm unlink", OptionSpec("remove")),
    "shred": OptionSpec("overwrite", valued="-n -s"),
    "truncate": OptionSpec("overwrite", valued="-s --size", inputs="-r"),
    "rmdir": OptionSpec("write"),
    "mkdir": OptionSpec("write", valued="-m --mode"),
    "touch": OptionSpec("write", valued="-d -t --date", inputs="-r"),
    "tee": OptionSpec("overwrite"),
    **_map_names("chmod chown chgrp", OptionSpec("write")),
}
"""Programs that modify only their operands."""
COPIERS = _split_names("cp mv ln install rsync")
COPY_SPEC = OptionSpec(valued="-t -S -m --target-directory --suffix --mode --exclude --include")

WRAPPERS: dict[str, OptionSpec] = {
    "builtin": OptionSpec("text", stops_at_operand=True),
    "busybox": OptionSpec("text", stops_at_operand=True),
    "command": OptionSpec("text", stops_at_operand=True),
    "env": OptionSpec(
        "text", valued="-u --unset", unsafe="-S --split-string -C --chdir -P -a --argv0 -i", stops_at_operand=True
    ),
    "exec": OptionSpec("text", unsafe="-a", stops_at_operand=True),
    "nice": OptionSpec("text", valued="-n --adjustment", stops_at_operand=True),
    "nohup": OptionSpec("text", stops_at_operand=True),
    "stdbuf": OptionSpec("text", valued="-i -o -e --input --output --error", stops_at_operand=True),
    "time": OptionSpec("text", valued="-f --format", outputs="-o --output", stops_at_operand=True),
    "timeout": OptionSpec("text", valued="-k -s --kill-after --signal", stops_at_operand=True),
}
"""Programs that run their operands as a command and have no other effects."""
XARGS_SPEC = OptionSpec(
    "text",
    valued="-E -I -J -L -P -R -S -d -n -s --delimiter --max-args --max-procs --max-chars",
    attached="-e -i -l --replace --eof --max-lines",
    unsafe="-a --arg-file --process-slot-var",
    stops_at_operand=True,
)
RUNNERS = _split_names(
    "setsid watch ionice npx bunx uvx uv:run poetry:run pipenv:run pdm:run bundle:exec pnpm:exec npm:exec"
)
"""Commands that have effects of their own and then run their operands as a command."""

SHELLS = _split_names("sh bash dash zsh ksh ash fish csh tcsh")
INTERPRETERS = _split_names("python node nodejs perl ruby php lua deno bun tsx ts-node pwsh Rscript osascript")
DOWNLOADERS = _split_names("curl wget fetch http https xh aria2c")
SYSTEM_PROGRAM_DIRECTORIES = _split_names("/bin /usr/bin /usr/local/bin /opt/homebrew/bin")

VERSION_FLAGS: dict[str, frozenset[str]] = {
    **dict.fromkeys(
        _split_names(
            "python pip uv ruff mypy black poetry node npm bun deno tsc cargo rustc rustup gcc g++ cc c++ clang "
            "clang++ make cmake ninja ruby gem perl php java javac dotnet swift docker git gh curl wget bash zsh awk "
            "sqlite3 psql nvim vim tar"
        ),
        _split_names("--version"),
    ),
    **dict.fromkeys(_split_names("python pip uv cargo rustc ruff"), _split_names("--version -V")),
    **dict.fromkeys(_split_names("node npm bun tsc ruby perl php gcc docker make"), _split_names("--version -v")),
    **dict.fromkeys(_split_names("java javac"), _split_names("--version -version")),
    **dict.fromkeys(_split_names("go openssl zig"), _split_names("version")),
}
"""Arguments that only print a version. pytest, yarn, gradle and others that load project code even then are omitted."""

BLOCKED_PROGRAMS: dict[str, str] = {
    **dict.fromkeys(_split_names("sudo sudoedit doas su pkexec run0"), "runs a command as another user"),
    **dict.fromkeys(_split_names("mkfs mke2fs mkswap mkdosfs newfs wipefs blkdiscard"), "erases a disk"),
}
"""The programs on the blocklist, each with the reason."""
SYSTEM_DIRECTORIES = _split_names(
    "/ /bin /boot /dev /etc /home /lib /lib64 /opt /root /sbin /usr /var /Applications /Library /System /Users"
)
PUBLIC_PATHS = _split_names(
    "/usr /bin /sbin /lib /lib64 /nix/store /opt/homebrew /System /etc/os-release /proc/cpuinfo /proc/meminfo"
)
"""Paths outside the workspace that contain no user data."""
RAW_DEVICE_PATTERN = r"/dev/(?:[shv]d\w|xvd|nvme|mmcblk|r?disk|mapper/|dm-|md\d|loop\d|nbd\d|k?mem$|port$)"

DESTRUCTIVE_COMMANDS: dict[str, str] = {
    **dict.fromkeys(_split_names("shutdown reboot halt poweroff"), "shuts down or restarts the machine"),
    **dict.fromkeys(
        _split_names(
            "npm:publish pnpm:publish yarn:publish cargo:publish uv:publish poetry:publish twine:upload docker:push"
        ),
        "publishes, which cannot be undone",
    ),
}
"""Commands whose effects are irreversible, each with the reason."""

SUBCOMMAND_DEPTH: dict[str, int] = {
    **dict.fromkeys(
        _split_names(
            "git npm pnpm yarn bun deno cargo go make just pip uv poetry pdm pipenv bundle gem docker kubectl dotnet "
            "mvn gradle gradlew rake composer mix swift brew apt apt-get terraform ruff rustup conda systemctl npx "
            "bunx uvx"
        ),
        1,
    ),
    **dict.fromkeys(_split_names("gh aws gcloud az"), 2),
    **dict.fromkeys(
        _split_names(
            "npm:run npm:exec pnpm:run pnpm:exec yarn:run bun:run deno:task uv:run uv:pip uv:tool poetry:run pdm:run "
            "pipenv:run bundle:exec docker:compose go:mod git:stash git:remote git:worktree git:submodule"
        ),
        2,
    ),
}
"""The number of words after the program name that a suggested rule includes."""
EXACT_RULE_COMMANDS = (
    SHELLS
    | INTERPRETERS
    | DOWNLOADERS
    | _split_names(
        "rm unlink shred truncate dd mv cp ln rsync chmod chown chgrp kill pkill killall ssh scp nc eval source . env "
        "export declare typeset local alias hash set unset shopt trap xargs "
        "find sed awk gawk mawk tar watch setsid git:config git:checkout git:restore git:branch git:tag "
        "git:reset git:clean git:push git:rebase docker:run docker:exec"
    )
)
"""Commands that can have arbitrary effects with other arguments, so a suggested rule matches the exact command."""

HARMLESS_VARIABLE_PATTERN = (
    r"LC_[A-Z]+|LANG|LANGUAGE|TZ|TERM|COLUMNS|LINES|NO_COLOR|FORCE_COLOR|CLICOLOR|CI|DEBUG|NODE_ENV|RUST_LOG"
    r"|RUST_BACKTRACE|PYTHONUNBUFFERED|PYTHONDONTWRITEBYTECODE"
)
"""Variables that affect neither which code a command runs nor which files it accesses."""
HARMLESS_ASSIGNMENTS = _split_names("PAGER=cat PAGER= GIT_PAGER=cat GIT_PAGER= GIT_OPTIONAL_LOCKS=0")
UNSAFE_VARIABLE_PATTERN = (
    r"PATH|HOME|IFS|ENV|CDPATH|(?:OLD)?PWD|S?RANDOM|SECONDS|OPTIND|LINENO|HISTCMD|MAILCHECK|E?UID|PPID|TMPDIR|_|PS\d"
    r"|POSIXLY_CORRECT|\w*(?:IGNORE|OPTS|PAGER)|(?:BASH|GIT_|LD_|DYLD_|XDG_|GLOB|TEXTDOMAIN|AGENT_LS)\w*"
)
"""Variables that change the behavior of bash or of programs, or whose assigned value bash evaluates."""
SECRET_VARIABLE_PATTERN = r"(?i)key|token|secret|passw|credential|auth|cookie|_(?:url|uri|dsn)$"
HARMLESS_SHELL_OPTIONS = _split_names("errexit nounset pipefail xtrace verbose")

GIT_READ_ONLY_SUBCOMMANDS = _split_names(
    "annotate blame cat-file check-attr check-ignore check-ref-format cherry count-objects describe diff diff-files "
    "diff-index diff-tree for-each-ref grep log ls-files ls-tree merge-base name-rev rev-list rev-parse shortlog show "
    "show-branch show-ref status var version whatchanged range-diff"
)
GIT_READ_ONLY_SPEC = OptionSpec(
    valued="--grep --author --committer --since --until --after --before",
    attached="--format --pretty --date --diff-filter --sort --exclude --word-diff-regex",
    inputs="--contents --exclude-from --ignore-revs-file",
    unsafe="--output --ext-diff --textconv --filters --open-files-in-pager --show-signature --help --stdin --batch "
    "--batch-command --dirty --broken --remerge-diff --pathspec-from-file -O",
    flags="--text --filter --exclude-standard --ignore-rev",
)
GIT_VALUED_OPTIONS = {
    **dict.fromkeys(_split_names("log show diff whatchanged rev-list shortlog"), "-G -I -L -S -n"),
    **dict.fromkeys(_split_names("blame annotate"), "-L"),
    "grep": "-A -B -C -e -m --max-depth",
}
GIT_INPUT_OPTIONS = {"blame": "-S", "annotate": "-S", "grep": "-f", "ls-files": "-X"}
GIT_HARMLESS_GLOBAL_OPTIONS = _split_names("--no-pager -P --no-optional-locks --literal-pathspecs --no-replace-objects")
GIT_HARMLESS_SETTING_PATTERN = (
    r"(?i)color\.[\w.]+=\w+|core\.quotepath=\w+|core\.pager=(?:cat)?|pager\.\w+=false|log\.date=\w+"
)
GIT_SUMMARY_OPTIONS = (
    "--stat --numstat --shortstat --dirstat --name-only --name-status --summary --raw --quiet -s --no-patch "
    "--compact-summary"
)
"""With one of these options and none of `GIT_PATCH_OPTIONS`, a diff shows no file content."""
GIT_PATCH_OPTIONS = (
    "-p -u -U -L -c --cc --patch --unified --patch-with-stat --patch-with-raw --word-diff --binary --check"
)

_REF_FILTER_OPTIONS = "--contains --no-contains --merged --no-merged --points-at"
GIT_LISTING_OPTIONS: dict[str, tuple[str, str]] = {
    "branch": (
        f"--list -l {_REF_FILTER_OPTIONS}",
        "-a -r -v -i --all --remotes --verbose --show-current --sort --format --color --no-color --column --no-column "
        "--abbrev --no-abbrev --ignore-case",
    ),
    "tag": (
        f"--list -l -n {_REF_FILTER_OPTIONS}",
        "-i --sort --format --color --column --no-column --ignore-case -0 -1 -2 -3 -4 -5 -6 -7 -8 -9",
    ),
    "config": (
        "--get --get-all --get-regexp --list -l",
        "--local --global --system --show-origin --show-scope --name-only --bool --int --null -z",
    ),
    "symbolic-ref": ("", "--short -q --quiet"),
}
"""For subcommands that list or write: the options that turn operands into filters, and the other harmless options."""
GIT_READ_ONLY_ACTIONS = {
    "stash": _split_names("list show"),
    "remote": frozenset({"", "get-url"}),
    "worktree": _split_names("list"),
    "submodule": frozenset({"", "status"}),
    "reflog": frozenset({"", "show", "exists", "HEAD"}),
    "notes": frozenset({"", "list", "show"}),
}
"""The read-only actions of subcommands that can also write. An empty string means that no action is specified."""
GIT_DESTRUCTIVE_OPTIONS: dict[str, str | None] = {
    **dict.fromkeys(_split_names("push clean filter-branch filter-repo prune stash:drop stash:clear reflog:expire")),
    **dict.fromkeys(_split_names("reflog:delete")),
    "reset": "--hard --merge",
    "checkout": "-f --force -B",
    "switch": "-f --force --discard-changes -C",
    "branch": "-D -M -f --force",
    "update-ref": "-d",
    "gc": "--prune",
    "worktree:remove": "-f --force",
}
"""The options with which a subcommand can lose data irreversibly. None means always, except in a dry run."""
GIT_PROGRAM_SETTING_PATTERN = (
    r"(?im)(?:^|\])\s*(?:(?:external|textconv|command|clean|smudge|process|program|uploadpack)\s*="
    r"(?!\s*git-lfs [\w %-]*$)|\[include)"
)
"""Settings in a repository's config that can make a read-only subcommand start a program."""

FIND_TESTS = _split_names(
    "-name -iname -path -ipath -wholename -iwholename -regex -iregex -regextype -type -xtype -size -perm -user -group "
    "-uid -gid -links -inum -mtime -atime -ctime -mmin -amin -cmin -maxdepth -mindepth -lname -ilname -newermt "
    "-newerat -newerct -fstype -printf"
)
"""The `find` primaries that take one value that is not a path."""
FIND_FILE_TESTS = _split_names("-newer -anewer -cnewer -samefile")
"""The `find` primaries that take one path."""
FIND_FLAGS = _split_names(
    "( ) ! , -a -and -o -or -not -print -print0 -ls -prune -quit -empty -depth -xdev -mount -true -false -readable "
    "-writable -executable -nouser -nogroup -daystart -noleaf"
)
"""The read-only `find` operators and primaries that take no value."""
