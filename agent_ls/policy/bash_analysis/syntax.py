"""The syntax tree of a bash line, reduced to the constructs that the analysis needs."""

from msgspec import Struct


class Text(Struct, frozen=True):
    """Literal text, with its quotes and escapes removed."""

    text: str
    quoted: bool


class Variable(Struct, frozen=True):
    """`$name`, or `${name OPERATOR operand}` with a literal operand."""

    name: str
    quoted: bool
    operator: str = ""
    operand: str = ""


class Substitution(Struct, frozen=True):
    """A command substitution or a process substitution."""

    body: Node
    quoted: bool
    is_process: bool = False
    """True for `<(...)` and `>(...)`, which expand to the path of a pipe."""


class Arithmetic(Struct, frozen=True):
    """`$((expression))` that contains no substitution."""

    expression: str


class ComplexExpansion(Struct, frozen=True):
    """An expansion that may assign a variable or run a command, such as `${x@P}` or `${a[i]}`."""

    text: str
    bodies: tuple[Node, ...]
    """The bodies of the substitutions inside it."""


Segment = Text | Variable | Substitution | Arithmetic | ComplexExpansion


class Word(Struct, frozen=True):
    """A shell word before expansion: its source text and the segments that it concatenates."""

    source: str
    segments: tuple[Segment, ...]


class Redirect(Struct, frozen=True):
    """One redirection, such as `2> errors.log`."""

    operator: str
    """A here-document is represented as `<<<`, with its body as the target."""
    target: Word
    descriptor: str = ""


class Command(Struct, frozen=True):
    """A simple command. `words` includes any leading assignments."""

    words: tuple[Word, ...]
    redirects: tuple[Redirect, ...] = ()


class Test(Struct, frozen=True):
    """The words of `[[ ... ]]`, without connectives such as `&&`. Also the subject or patterns of a `case`."""

    words: tuple[Word, ...]


class Sequence(Struct, frozen=True):
    """Statements that run one after another."""

    steps: tuple[Node, ...] = ()


class Pipeline(Struct, frozen=True):
    """A pipeline. Each stage runs in a subshell, so a single stage represents `( ... )`."""

    stages: tuple[Node, ...]
    background: bool = False


class Branch(Struct, frozen=True):
    """`if`, `&&`, `||` or a `case` item. If an arm is None, the exit status is that of the condition."""

    condition: Node
    then: Node | None
    otherwise: Node | None


class For(Struct, frozen=True):
    """`for name in words; do body; done`."""

    name: str
    words: tuple[Word, ...]
    body: Node


class While(Struct, frozen=True):
    """A conditional loop. The condition is the first step of `body`, because either may be the last to run."""

    body: Sequence


class Function(Struct, frozen=True):
    """A function definition."""

    name: str
    body: Node


class Redirected(Struct, frozen=True):
    """A compound command with redirections."""

    body: Node
    redirects: tuple[Redirect, ...]


Node = Command | Test | Sequence | Pipeline | Branch | For | While | Function | Redirected


class Script(Struct, frozen=True):
    """The result of parsing a line."""

    body: Node
    is_exact: bool
    """If false, bash may parse the line differently, and `body` is only an approximation."""
