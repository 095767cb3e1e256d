"""Files, buffers, search and checkpoints. Every read and write of the user's files goes through this package."""

from agent_ls.workspace.editor import Editor
from agent_ls.workspace.workspace import Workspace

__all__ = ["Editor", "Workspace"]
