"""Expected failures. A frontend displays the message alone, never a traceback."""


class AgentError(Exception):
    """An operation failed for a reason that the user or the model can act on."""

    kind: str = "error"
    """The machine-readable category, reported as `error.kind` in `turn_ended`."""

    def __init__(self, cause: str, *, fix: str = "") -> None:
        """`cause` says what failed, and `fix` what to do about it. The message is both, joined by a space."""
        super().__init__(f"{cause} {fix}" if fix else cause)
        self.cause = cause
        self.fix = fix


class UsageError(AgentError):
    """The arguments or the configuration are invalid, so nothing was started."""

    kind = "usage"


class NotConnected(UsageError):
    """No model is configured, or its provider has no key. `agent-ls connect` fixes both."""


def format_validation_error(error: Exception | str) -> str:
    """Return the message of a msgspec validation error, with its JSON path (`$.a.b`) written as a key (`a.b`)."""
    return str(error).replace("`$.", "`")
