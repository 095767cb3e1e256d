"""Lets the user write a message in their own editor."""

import asyncio
import os
import tempfile
from pathlib import Path

from agent_ls.errors import AgentError
from agent_ls.text import to_valid_unicode


async def edit_text(text: str) -> str:
    """Open `text` in $VISUAL or $EDITOR and return the result. Raises `AgentError` if the editor fails."""
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi"
    with tempfile.TemporaryDirectory(prefix="agent-ls-") as directory:
        file = Path(directory, "message.md")
        file.write_text(to_valid_unicode(text), encoding="utf-8")
        # As in git, the variable is a shell command, such as `code --wait`.
        process = await asyncio.create_subprocess_exec("sh", "-c", f'{editor} "$@"', editor, file)
        if exit_code := await process.wait():
            raise AgentError(f"`{editor}` exited with status {exit_code}, so the message is unchanged. Check $EDITOR.")
        return file.read_text(encoding="utf-8-sig", errors="replace").removesuffix("\n") if file.exists() else text
