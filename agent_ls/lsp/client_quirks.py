"""How an editor counts lines and columns, and where it deviates from the LSP specification."""

from typing import NamedTuple

from lsprotocol import types

from agent_ls.lsp.capabilities import select_position_encoding


class ClientQuirks(NamedTuple):
    """An editor's position encoding and deviations. The defaults follow the specification."""

    encoding: str = "utf-16"
    cr_ends_line: bool = True
    """False if the editor treats a CR without an LF as an ordinary character."""
    is_neovim: bool = False
    """Neovim's buffers always end in a newline, and it reports success for an outdated edit that it skips."""
    no_focus_value: bool | None = False
    """The `takeFocus` value that does not move the focus. eglot treats false as true, and Neovim null as true."""


def detect_client_quirks(params: types.InitializeParams) -> ClientQuirks:
    """Return the quirks for the client's name. No capability declares them."""
    name = params.client_info.name.lower() if params.client_info else ""
    return ClientQuirks(
        select_position_encoding(params),
        cr_ends_line=name not in ("neovim", "helix", "eglot"),
        is_neovim=name == "neovim",
        no_focus_value=None if name == "eglot" else False,
    )
