"""Confines commands to the workspace. Importing this package is cheap: the backends load with the first command."""

from agent_ls.shell.sandbox.probe import get_sandbox_error, is_sandbox_available

__all__ = ["get_sandbox_error", "is_sandbox_available"]
