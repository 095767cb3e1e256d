"""Rejects native Windows, which lacks the POSIX modules (`fcntl`, `termios`, `pwd`) that the package imports."""

import sys

from agent_ls.errors import UsageError


def require_supported_platform() -> None:
    """Raise `UsageError` on native Windows. Call it before importing any module that needs POSIX."""
    if sys.platform == "win32":
        raise UsageError("Native Windows is not supported: agent-ls needs WSL 2.", fix="Install and run it in WSL 2.")
