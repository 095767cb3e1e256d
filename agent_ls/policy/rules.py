"""Parses, matches and saves the `allow`, `ask` and `deny` rules."""

import fnmatch
import os
import re
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from pathlib import Path

from agent_ls.config.paths import write_private_file
from agent_ls.errors import AgentError, UsageError
from agent_ls.globs import PathMatcher, compile_globs, expand_braces
from agent_ls.policy.patterns import anchor_pattern, escape_glob, has_wildcard, normalize_unicode, validate_pattern

PATH_TOOLS = ("read", "ls", "glob", "grep", "edit", "write", "apply_patch")
"""Tools that call `Policy.evaluate_paths`. A rule's pattern is a path."""
COMMAND_TOOLS = ("bash", "unsandboxed")
"""The rule names that `Policy.evaluate_command` applies to every shell command."""
SIDE_EFFECT_FREE_TOOLS = ("job", "todo_write", "question", "task", "skill")
"""Tools that call `Policy.evaluate_tool` and run without approval, even in `plan`, unless a rule names them."""
OTHER_TOOLS = ("webfetch",)
"""The remaining tools that call `Policy.evaluate_tool`. By default, they are assumed to have side effects."""
_BUILT_IN_TOOLS = (*PATH_TOOLS, *COMMAND_TOOLS, *SIDE_EFFECT_FREE_TOOLS, *OTHER_TOOLS)


class Rule:
    """One rule, written `tool` or `tool(pattern)`.

    An allow rule takes the narrowest interpretation of an ambiguous pattern, and a deny or ask rule takes all of them.
    """

    def __init__(self, text: str, root: str, *, is_allow_rule: bool) -> None:
        """Parse `text`, whose path pattern is relative to `root`. Raises `UsageError` if it is invalid."""
        self.text = text.strip()
        self._root = root
        self._is_allow_rule = is_allow_rule
        tool, parenthesis, remainder = self.text.partition("(")
        self.tool = tool.strip()
        self.pattern = remainder.removesuffix(")")
        if parenthesis and not (remainder.endswith(")") and self.pattern.strip()):
            raise UsageError(
                f"The rule `{self.text}` is malformed.", fix="Write it like `bash(pytest *)` or `edit(docs/**)`."
            )
        if self.tool not in _BUILT_IN_TOOLS and not self.tool.startswith(("mcp__", "plugin__")):
            raise UsageError(
                f"The rule `{self.text}` names the unknown tool {self.tool!r}.",
                fix=f"Start it with one of: {', '.join(_BUILT_IN_TOOLS)}.",
            )
        if parenthesis and self.tool not in (*PATH_TOOLS, *COMMAND_TOOLS, "webfetch"):
            raise UsageError(
                f"The rule `{self.text}` has a pattern, but {self.tool} does not take one.", fix=f"Write `{self.tool}`."
            )
        if not self.pattern.endswith("\\ "):  # An escaped trailing space is part of a file name.
            self.pattern = self.pattern.strip()
        if self.tool in PATH_TOOLS:
            validate_pattern(self.pattern, "narrow" if is_allow_rule else "wide")

    @property
    def matches_all(self) -> bool:
        return self.pattern in ("", "*")

    @property
    def is_exact(self) -> bool:
        """Whether the pattern is a command without a wildcard."""
        return len(self._command_literals) == 1 and not self.matches_all

    def matches_command(self, command: str) -> bool:
        """Return whether the pattern matches `command`. `*` matches any text, and a final ` *` also no arguments."""
        if self.is_exact:
            return command == self._command_literals[0]
        return self.matches_all or any(self._command_regex.match(text) for text in (command, command + " "))

    def matches_path(self, path: str) -> bool:
        """Return whether the pattern matches the absolute `path` or one of its parent directories."""
        return self._path_matcher(path if self._is_allow_rule else normalize_unicode(path))

    def names_file(self, path: str) -> bool:
        """Return whether this allow rule matches the file `path` by name, and not only as part of a directory."""
        last_segment = os.path.basename(self.pattern)
        if not last_segment.strip("*") or not self.matches_path(path):
            return False
        # Each alternative is tested separately: `{a/**,b}` does not name the files in `a`.
        anchored_globs = expand_braces(anchor_pattern(self.pattern, self._root))
        path_globs = [glob for glob in anchored_globs if os.path.basename(glob).strip("*")]
        if compile_globs(path_globs, "narrow")(path):
            return True
        last_segments = set(map(os.path.basename, expand_braces(self.pattern)))
        name_globs = [glob for glob in expand_braces(last_segment) if glob.strip("*") and glob in last_segments]
        return compile_globs(name_globs, "narrow")(os.path.basename(path))

    @cached_property
    def _command_literals(self) -> list[str]:
        """The literal text between the wildcards of a command pattern."""
        return [literal.replace("\\*", "*") for literal in re.split(r"(?<!\\)\*", self.pattern)]

    @cached_property
    def _command_regex(self) -> re.Pattern[str]:
        escaped_literals = (re.sub(r"[*?\[]", r"[\g<0>]", literal) for literal in self._command_literals)
        return re.compile(fnmatch.translate("*".join(escaped_literals)))

    @cached_property
    def _path_matcher(self) -> PathMatcher:
        pattern = self.pattern or "**"
        if self._is_allow_rule:
            return compile_globs(self._list_absolute_globs(pattern), "narrow", match_descendants=True)
        # Each alternative is also anchored separately, which resolves `~`, `..` and symlinks inside braces.
        variants = dict.fromkeys([pattern, *filter(None, expand_braces(pattern))])
        globs = [glob for variant in variants for glob in self._list_absolute_globs(variant)]
        return compile_globs(globs, "wide", ignore_case=True, match_descendants=True)

    def _list_absolute_globs(self, pattern: str) -> list[str]:
        """Return the interpretations of `pattern` as absolute globs."""
        root = escape_glob(self._root.rstrip("/"))
        globs = [anchor_pattern(pattern, self._root)]
        is_bare_name = "/" not in pattern.rstrip("/") and pattern not in ("~", ".", "..")
        if self._is_allow_rule:
            if is_bare_name and has_wildcard(pattern):
                globs.append(f"{root}/**/{pattern.rstrip('/')}")
            return globs
        if is_bare_name:
            globs.append(f"/**/{pattern.rstrip('/')}")
        # As in `.gitignore`, a leading slash may mean the workspace root. Symlinks stay unresolved in this one.
        globs.append(f"{root}/{pattern.removeprefix('./').strip('/')}")
        return list(map(normalize_unicode, globs))


class RuleList:
    """The `allow`, `ask` or `deny` list. Each `find_` method returns the first matching rule, or None."""

    def __init__(self, texts: Iterable[str], root: str, *, is_allow_list: bool) -> None:
        """Parse each of `texts` as a `Rule`. Raises `UsageError` if one is invalid."""
        self._rules = [Rule(text, root, is_allow_rule=is_allow_list) for text in dict.fromkeys(texts)]

    def filter_by_tools(self, tools: Collection[str]) -> list[Rule]:
        return [rule for rule in self._rules if rule.tool in tools]

    def find_tool_rule(self, tool: str, host: str = "") -> Rule | None:
        rules = (rule for rule in self._rules if fnmatch.fnmatchcase(tool, rule.tool))
        return next((rule for rule in rules if fnmatch.fnmatchcase(host, rule.pattern.lower() or "*")), None)

    def find_path_rule(self, tools: Collection[str], *paths: str) -> Rule | None:
        for rule in self._rules:
            if rule.tool in tools and any(map(rule.matches_path, paths)):
                return rule
        return None

    def find_command_rule(self, tools: Collection[str], *commands: str) -> Rule | None:
        return next((rule for rule in self.filter_by_tools(tools) if any(map(rule.matches_command, commands))), None)


def escape_command_pattern(command: str) -> str:
    """Return the rule pattern that matches only `command`."""
    return command.strip().replace("*", "\\*")


def save_allow_rules(file: Path, rules: Sequence[str]) -> None:
    """Add `rules` to `permissions.allow` in `file`, keeping its comments and layout. Raises `AgentError`."""
    import tomlkit
    from tomlkit.exceptions import TOMLKitError

    try:
        document = tomlkit.parse(file.read_text(encoding="utf-8-sig") if file.exists() else "")
        saved_rules = document.setdefault("permissions", tomlkit.table()).setdefault("allow", tomlkit.array())
        saved_rules.extend([rule for rule in dict.fromkeys(rules) if rule not in saved_rules])
        saved_rules.multiline(True)
        write_private_file(file, tomlkit.dumps(document))
    except (OSError, UnicodeError, TOMLKitError, AttributeError) as error:
        raise AgentError(f"Cannot save the rule in {file}: {error}.", fix="Correct or remove that file.") from None
