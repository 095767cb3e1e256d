"""The base error of a rejected edit, and the size limit of an edited file."""

from agent_ls.errors import AgentError

MAX_EDITED_BYTES = 20_000_000


class EditError(AgentError):
    """An edit was rejected and the text is unchanged. The model reads the message, so it says what to send instead."""


class ResultTooLargeError(EditError):
    """The edited file would exceed `MAX_EDITED_BYTES`."""

    def __init__(self) -> None:
        super().__init__(f"The result would be larger than the limit of {MAX_EDITED_BYTES / 1e6:g} MB.")
