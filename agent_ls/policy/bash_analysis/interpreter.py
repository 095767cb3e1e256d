"""An abstract interpreter that visits every branch of a line and collects a `CommandPart` for each command.

It tracks only what determines the files that a command accesses: the working directory, variables and pipe contents.
"""

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from functools import partial

from msgspec.structs import replace

from agent_ls.policy.bash_analysis import builtins, catalog, programs, syntax
from agent_ls.policy.bash_analysis.blocklist import block_device_writes, is_fork_bomb
from agent_ls.policy.bash_analysis.call import Call
from agent_ls.policy.bash_analysis.effects import NUMBER, UNKNOWN, UNKNOWN_TEXT, CommandPart, Value
from agent_ls.policy.bash_analysis.expansion import (
    SegmentEvaluator,
    UnsupportedExpansionError,
    apply_operator,
    expand_without_splitting,
    expand_word,
)
from agent_ls.policy.bash_analysis.parser import parse_line
from agent_ls.policy.bash_analysis.redirects import PIPE_PATH, analyze_redirect, apply_redirects, get_redirected_input
from agent_ls.policy.bash_analysis.state import UNREACHABLE, Outcome, State, merge_outcome, merge_states
from agent_ls.policy.bash_analysis.syntax import Node, Segment, Text, Word
from agent_ls.policy.rules import escape_command_pattern

_MAX_COMMANDS = 3000
"""The work budget for one line. A nested script and expanded words count as commands at the rates below."""
_COMMANDS_PER_SCRIPT = 20
_WORDS_PER_COMMAND = 10
_MAX_DIRECTORIES = 8
_MAX_FIXED_POINT_ITERATIONS = 4


def analyze_line(line: str, root: str, variables: Mapping[str, str]) -> tuple[list[CommandPart], bool]:
    """Return the parts of `line`, run in the workspace `root` with `variables`, and whether the analysis is complete.

    If it is incomplete, the line may have effects that the parts do not list.
    """
    line = line.replace("\0", UNKNOWN_TEXT)
    interpreter = _Interpreter(root)
    state = State(frozenset({root}), {name: Value(text) for name, text in variables.items()})
    try:
        interpreter.visit_line(line, state, None)
    except RecursionError, ValueError:  # `ValueError` is raised for a path that the operating system cannot represent.
        interpreter.is_complete = False
    return interpreter.parts, interpreter.is_complete


class _Interpreter:
    """Collects the parts of one line. Each visit takes the state before a node and its standard input."""

    def __init__(self, root: str) -> None:
        self.parts: list[CommandPart] = []
        self.is_complete = True
        self._root = root
        self._remaining_commands = _MAX_COMMANDS
        self._jump_states: list[State] = []
        """The states at the `break` and `continue` commands visited so far."""
        self._may_have_untracked_variables = False

    def visit_line(self, line: str, state: State, stdin: Value | None) -> Outcome:
        """Parse `line` and visit its statements."""
        script = parse_line(line)
        self.is_complete &= script.is_exact
        return self._visit_node(script.body, state, stdin)

    def _visit_node(self, node: Node, state: State, stdin: Value | None) -> Outcome:
        """Add the parts of `node` and return its outcome."""
        if not state.directories:
            # Unreachable code is analyzed too, in case the reachability analysis is wrong.
            self._visit_node(node, State(frozenset({self._root}), state.variables), stdin)
            return Outcome(state, state)
        match node:
            case syntax.Command() | syntax.Test():
                directories = self._get_directories(state)
                outcomes = [self._visit_command(node, cwd, state.variables, stdin) for cwd in directories]
                if len(outcomes) == 1:
                    return outcomes[0]
                return Outcome(
                    merge_states(*(outcome.success for outcome in outcomes)),
                    merge_states(*(outcome.failure for outcome in outcomes)),
                    replace(UNKNOWN, is_downloaded=any(outcome.output.is_downloaded for outcome in outcomes)),
                )
            case syntax.Sequence(steps=steps):
                outcome = Outcome(state, state)
                is_downloaded = False
                for step in steps:
                    outcome = self._visit_node(step, merge_outcome(outcome), stdin)
                    is_downloaded |= outcome.output.is_downloaded
                if len(steps) == 1:
                    return outcome
                return replace(outcome, output=replace(UNKNOWN, is_downloaded=is_downloaded))
            case syntax.Pipeline(stages=stages, background=background):
                stdin = None if background else stdin
                for stage in stages:
                    stdin = self._visit_node(stage, state, stdin).output
                return Outcome(state, state, stdin or UNKNOWN)
            case syntax.Branch():
                return self._visit_branch(node, state, stdin)
            case syntax.For():
                return self._visit_for(node, state, stdin)
            case syntax.While(body=body):
                return self._visit_unbounded_loop(body, state, stdin, {})
            case syntax.Redirected(body=body, redirects=redirects):
                for cwd in self._get_directories(state):
                    body_stdin = self._visit_redirects(redirects, cwd, state.variables, stdin)
                return apply_redirects(self._visit_node(body, state, body_stdin), state, redirects)
            case syntax.Function(name=name, body=body):
                part = self._add_unsafe_part(f"{name}()", "defines a function")
                part.blocked_reason = "is a fork bomb" if is_fork_bomb(node) else None
                unknown_variables = dict.fromkeys([*state.variables, *"123456789@"], UNKNOWN)
                self._visit_node(body, State(state.directories, unknown_variables), stdin)
                return Outcome(state, state)

    def _get_directories(self, state: State) -> list[str]:
        """Return the working directories of `state`. More than `_MAX_DIRECTORIES` make the analysis incomplete."""
        self.is_complete &= len(state.directories) <= _MAX_DIRECTORIES
        return sorted(state.directories)[:_MAX_DIRECTORIES]

    def _visit_branch(self, node: syntax.Branch, state: State, stdin: Value | None) -> Outcome:
        """Visit the condition and both arms of `node`, and merge the outcomes of the arms."""
        condition = self._visit_node(node.condition, state, stdin)
        then = Outcome(condition.success, UNREACHABLE)
        if node.then:
            then = self._visit_node(node.then, condition.success, stdin)
        otherwise = Outcome(UNREACHABLE, condition.failure)
        if node.otherwise:
            otherwise = self._visit_node(node.otherwise, condition.failure, stdin)
        return Outcome(
            merge_states(then.success, otherwise.success),
            merge_states(then.failure, otherwise.failure),
            replace(UNKNOWN, is_downloaded=any(arm.output.is_downloaded for arm in (condition, then, otherwise))),
        )

    def _visit_for(self, node: syntax.For, state: State, stdin: Value | None) -> Outcome:
        """Visit the body of `node` once for each literal item, and as an unbounded loop for any other item."""
        values = [
            value
            for cwd in self._get_directories(state)
            for value in self._expand_words(node.words, cwd, state.variables, stdin)
        ]
        self._check_assignment(node.name)
        exit_states = [state]
        has_one_directory = len(state.directories) == 1
        for value in values or [UNKNOWN]:
            if self._remaining_commands < 0:
                self.is_complete = False
                break
            value = NUMBER if value.kind == "count" and value.may_split else value
            # Unquoted file names were split into words here, so every use of the variable keeps `may_split`.
            may_split = value.may_split and value.kind == "names"
            binding = {node.name: replace(value, may_split=may_split, wildcard_directory="")}
            if value.kind == "text" and has_one_directory:
                state = self._visit_iteration(node.body, state, stdin, binding)
            else:
                state = self._visit_unbounded_loop(node.body, state, stdin, binding).success
            exit_states.append(state)
        state = merge_states(*exit_states)
        return Outcome(state, state)

    def _visit_unbounded_loop(
        self, body: Node, state: State, stdin: Value | None, loop_variables: Mapping[str, Value]
    ) -> Outcome:
        """Visit a `body` that repeats an unknown number of times, until the state reaches a fixed point."""
        state = State(state.directories, {**state.variables, **loop_variables})
        for _ in range(_MAX_FIXED_POINT_ITERATIONS):
            next_state = merge_states(state, self._visit_iteration(body, state, stdin, loop_variables))
            if next_state == state or self._remaining_commands < 0:
                break
            state = next_state
        else:
            self.is_complete = False
        state = State(state.directories, {**state.variables, **dict.fromkeys(loop_variables, UNKNOWN)})
        return Outcome(state, state)

    def _visit_iteration(
        self, body: Node, state: State, stdin: Value | None, loop_variables: Mapping[str, Value]
    ) -> State:
        """Visit `body` once with `loop_variables` set. Return its final state, merged with those at its jumps.

        The jump states remain recorded for the enclosing loops, which `break 2` also exits.
        """
        first_jump = len(self._jump_states)
        outcome = self._visit_node(body, State(state.directories, {**state.variables, **loop_variables}), stdin)
        jump_states = self._jump_states[first_jump:]
        if jump_states:
            self._jump_states[first_jump:] = [merge_states(*jump_states)]
        return merge_states(merge_outcome(outcome), *jump_states)

    def _visit_command(
        self, node: syntax.Command | syntax.Test, cwd: str, variables: Mapping[str, Value], stdin: Value | None
    ) -> Outcome:
        """Visit a simple command or a test in `cwd`: expand its words, then apply its assignments and redirects."""
        self._remaining_commands -= 1
        state = State(frozenset({cwd}), variables)
        if isinstance(node, syntax.Test):
            evaluate = partial(self._evaluate_segment, state, stdin)
            values = [expand_without_splitting(word.segments, evaluate) for word in node.words]
            text = " ".join(["[[", *(value.text for value in values), "]]"])
            builtins.analyze_double_brackets(self._add_non_command_part(text, cwd), values)
            return Outcome(state, state)
        name_index = next((i for i, word in enumerate(node.words) if not programs.ASSIGNMENT.match(word.source)), None)
        is_declaration = name_index == 0 and node.words[0].source in ("export", "local", "declare", "readonly")
        arguments = [] if name_index is None else self._expand_words(node.words[name_index:], cwd, variables, stdin)
        assigned = {}
        for word in node.words[1:] if is_declaration else node.words[:name_index]:
            if programs.ASSIGNMENT.match(word.source):
                evaluate = partial(self._evaluate_segment, State(state.directories, variables), stdin)
                name, value = _evaluate_assignment(word, evaluate)
                assigned[name] = value
                if is_declaration or not arguments:
                    variables = {**variables, name: value}
        stdin = self._visit_redirects(node.redirects, cwd, state.variables, stdin)
        if assigned and not arguments:  # Versions of bash differ on whether the redirects use the new values.
            self._visit_redirects(node.redirects, cwd, variables, stdin)
        if variables is not state.variables:
            state = State(state.directories, variables)
        if not arguments:
            for name in assigned:
                self._check_assignment(name)
            return Outcome(state, state)
        assignments = [] if is_declaration else [f"{name}={value.text}" for name, value in assigned.items()]
        if arguments[0] == Value("read"):
            assignments = [assignment for assignment in assignments if not assignment.startswith("IFS=")]
        analyze_script = partial(self._analyze_script, variables)
        parent = Call("", (), cwd, self._root, stdin, CommandPart("", []), self._analyze_command, analyze_script)
        call = self._analyze_command(parent, arguments, assignments, node.words[name_index:])
        outcome = builtins.apply_builtin(call, state, splits_fields=assigned.get("IFS", Value("")).text != "")
        self._may_have_untracked_variables |= call.name in builtins.VARIABLE_CLOBBERING_BUILTINS
        if call.name in ("break", "continue"):
            self._jump_states.append(state)
        return apply_redirects(outcome, state, node.redirects)

    def _analyze_command(
        self, parent: Call, words: Sequence[Value], assignments: Sequence[str], source_words: Sequence[Word] = ()
    ) -> Call:
        """Add the part for the expanded command `words`, with its suggested rule pattern, and return its call.

        `source_words` are the words before expansion. They are empty if another program starts the command.
        """
        if not words:
            return replace(parent, part=self._add_unsafe_part(parent.part.text, "runs a command that is not specified"))
        name = programs.get_program_name(words[0].text)
        words = [programs.normalize_argument(name, word) for word in words]
        unsafe_assignments = [text for text in assignments if not programs.is_harmless_assignment(text)]
        prefix = [_quote_assignment(text) for text in unsafe_assignments]
        quoted_words = [_quote_value(word) for word in words]
        segments = [segment for word in source_words for segment in word.segments]
        is_literal = bool(source_words) and all(isinstance(segment, Text) for segment in segments)
        displayed_words = [word.source for word in source_words] if is_literal else quoted_words
        equivalent_texts = [
            " ".join([name, *(word.text for word in words[1:])]),
            " ".join(prefix + quoted_words),
            " ".join(quoted_words),
            " ".join(word.source for word in source_words),
        ]
        part = CommandPart(" ".join(prefix + displayed_words), equivalent_texts)
        self.parts.append(part)
        call = replace(parent, name=name, arguments=words[1:], part=part, output=UNKNOWN)
        if unsafe_assignments:
            variable_name = unsafe_assignments[0].partition("=")[0]
            call.mark_writing(f"runs with `{variable_name}` set, which may change what it does")
        if not (source_words and words[0].text in builtins.INTERPRETED_BUILTINS):
            programs.analyze_program(call, words[0])
            block_device_writes(call)
        if part.unsafe_reason:
            length = None if part.destructive_reason else programs.get_rule_prefix_length([word.text for word in words])
            if length and all(word.kind == "text" for word in words[:length]) and UNKNOWN_TEXT not in "".join(prefix):
                part.suggested_pattern = escape_command_pattern(" ".join(prefix + quoted_words[:length])) + " *"
                if displayed_words[:length] != quoted_words[:length]:  # The pattern must match the part's text.
                    part.text = " ".join(prefix + quoted_words)
            elif all(word.kind == "text" for word in words) and UNKNOWN_TEXT not in part.text:
                part.suggested_pattern = escape_command_pattern(part.text)
        return call

    def _analyze_script(
        self, outer_variables: Mapping[str, Value], call: Call, line: str, arguments: Sequence[Value]
    ) -> Value:
        """Visit the bash source `line` that `call` runs with the positional `arguments`, and return its output."""
        self._remaining_commands -= _COMMANDS_PER_SCRIPT
        if self._remaining_commands < 0:
            self.is_complete = False
            return UNKNOWN
        # A new shell inherits only exported variables, and exports are not tracked.
        variables = dict(outer_variables) if call.name == "eval" else dict.fromkeys(outer_variables, UNKNOWN)
        first_unknown = next((value for value in arguments if not value.is_known), None)
        if first_unknown is None or (len(arguments) == 1 and first_unknown.kind == "names"):
            variables |= {str(number): value for number, value in enumerate(arguments, 1)}
            if first_unknown:
                variables["@"] = replace(first_unknown, may_split=True)
        return self.visit_line(line, State(frozenset({call.cwd}), variables), call.stdin).output

    def _visit_redirects(
        self, redirects: Sequence[syntax.Redirect], cwd: str, variables: Mapping[str, Value], stdin: Value | None
    ) -> Value | None:
        """Add a part for each file redirect in `redirects`, and return the command's resulting standard input."""
        for redirect in redirects:
            operator = redirect.operator
            is_input = int(redirect.descriptor[:9]) == 0 if redirect.descriptor else operator[0] == "<"
            if operator == "<<<":
                evaluate = partial(self._evaluate_segment, State(frozenset({cwd}), variables), stdin)
                content = expand_without_splitting(redirect.target.segments, evaluate)
                if is_input:
                    stdin = content
                continue
            targets = self._expand_words([redirect.target], cwd, variables, stdin)
            if is_input:
                stdin = get_redirected_input(targets, cwd)
            if operator[-1] == "&" and re.fullmatch(r"\d+-?|-", redirect.target.source):
                continue  # It duplicates, moves or closes a file descriptor.
            analyze_redirect(self._add_non_command_part(f"{operator} {redirect.target.source}", cwd), operator, targets)
        return stdin

    def _expand_words(
        self, words: Sequence[Word], cwd: str, variables: Mapping[str, Value], stdin: Value | None
    ) -> list[Value]:
        """Expand `words` to arguments. A word that cannot be expanded becomes an unknown value that may split."""
        evaluate = partial(self._evaluate_segment, State(frozenset({cwd}), variables), stdin)
        values: list[Value] = []
        for word in words:
            try:
                values += expand_word(word, evaluate, cwd)
            except UnsupportedExpansionError:
                values.append(replace(UNKNOWN, may_split=True))
        self._remaining_commands -= len(values) // _WORDS_PER_COMMAND
        return values

    def _evaluate_segment(self, state: State, stdin: Value | None, segment: Segment) -> Value:
        """Return the value of `segment`, and add parts for any commands that it runs or may run."""
        match segment:
            case Text(text=text):
                return Value(text)
            case syntax.Variable(operator="length"):
                return NUMBER
            case syntax.Variable():
                return apply_operator(segment, self._evaluate_variable(segment.name, state))
            case syntax.Substitution(body=body, is_process=is_process):
                output = self._visit_node(body, state, stdin).output
                if is_process:
                    trees = output.trees if output.relative_to in state.directories else ()
                    return Value(PIPE_PATH, trees=trees, is_downloaded=output.is_downloaded)
                return replace(output, text=output.text.rstrip("\n"))
            case syntax.Arithmetic(expression=expression):
                values = [state.variables.get(name, UNKNOWN) for name in re.findall(r"\b[A-Za-z_]\w*", expression)]
                has_safe_syntax = re.fullmatch(r"(?:[\w\s+*/%()<>-]|\$(?=[A-Za-z_]))*", expression)
                if not has_safe_syntax or not all(value.is_numeric for value in values):
                    self._add_unsafe_part(f"$(({expression}))", "is arithmetic on text, which can run commands")
                return NUMBER
            case syntax.ComplexExpansion(text=text, bodies=bodies):
                self._add_unsafe_part(text, "is an expansion that may assign a variable or run a command")
                outputs = [self._visit_node(body, state, stdin).output for body in bodies]
                return replace(UNKNOWN, is_downloaded=any(output.is_downloaded for output in outputs))

    def _evaluate_variable(self, name: str, state: State) -> Value:
        """Return the value of the variable `name`, and add a part if it is untracked and may hold a secret."""
        if name in state.variables:
            return state.variables[name]
        if name == "PWD":
            return Value(next(iter(state.directories)))
        if name == "HOME":
            return Value(os.path.expanduser("~"))
        if name in ("?", "#", "$", "RANDOM", "LINENO", "SECONDS"):
            return NUMBER
        if re.search(catalog.SECRET_VARIABLE_PATTERN, name):
            part = self._add_unsafe_part(f"${name}", "may hold a secret")
            part.writes = False
        if name.isidentifier() and name not in os.environ and not self._may_have_untracked_variables:
            # It is probably unset. Empty text lets the blocklist detect that `rm -rf "$BUILD/"` targets `/`.
            return Value("", "unknown")
        return replace(UNKNOWN, may_split=name == "@")

    def _check_assignment(self, name: str) -> None:
        """Add an unsafe part if assigning the variable `name` may affect later commands."""
        if not builtins.is_safe_to_assign(name):
            self._add_unsafe_part(f"{name}=", builtins.UNSAFE_ASSIGNMENT_REASON)

    def _add_non_command_part(self, text: str, cwd: str) -> Call:
        """Add a part that no command rule can allow, such as a redirect. Return a call that records its effects."""
        part = CommandPart(text, [])
        self.parts.append(part)
        return Call("", (), cwd, self._root, None, part, self._analyze_command, partial(self._analyze_script, {}))

    def _add_unsafe_part(self, text: str, reason: str) -> CommandPart:
        """Add and return a non-command part that may write, for `reason`."""
        part = CommandPart(text, [], reason, writes=True)
        self.parts.append(part)
        return part


def _evaluate_assignment(word: Word, evaluate: SegmentEvaluator) -> tuple[str, Value]:
    """Return the name and value that `word` assigns. The result of `NAME+=value` is unknown."""
    first, *rest = word.segments
    assert isinstance(first, Text)
    name, _, text = first.text.partition("=")
    value = expand_without_splitting([Text(text, quoted=False), *rest], evaluate)
    if name.endswith("+"):
        return name[:-1], replace(UNKNOWN, is_downloaded=value.is_downloaded)
    return name, value


def _quote_value(value: Value) -> str:
    """Shell-quote the text of a fully or partly known `value`. Return `UNKNOWN_TEXT` for any other value."""
    return (
        shlex.quote(value.text)
        if value.is_known or (value.text.strip(UNKNOWN_TEXT) and UNKNOWN_TEXT in value.text)
        else UNKNOWN_TEXT
    )


def _quote_assignment(assignment: str) -> str:
    """Shell-quote the value in the `NAME=value` string `assignment`."""
    name, _, value = assignment.partition("=")
    return f"{name}={_quote_value(Value(value))}"
