"""The types and functions with which a frontend implements `Editor` and displays changes."""

from agent_ls.context.outline import extract_symbols
from agent_ls.engine.checkpoints.diffs import FileChange
from agent_ls.store.locks import FileLock
from agent_ls.workspace import Workspace, disk
from agent_ls.workspace.changes.commit import CommitError, MisplacedEditError
from agent_ls.workspace.changes.review import Hunk
from agent_ls.workspace.disk import FileContent
from agent_ls.workspace.editor import PolledEditor
from agent_ls.workspace.files import WorkspaceFiles, decode_content, replace_content_text

__all__ = [
    "CommitError",
    "FileChange",
    "FileContent",
    "FileLock",
    "Hunk",
    "MisplacedEditError",
    "PolledEditor",
    "Workspace",
    "WorkspaceFiles",
    "decode_content",
    "disk",
    "extract_symbols",
    "replace_content_text",
]
