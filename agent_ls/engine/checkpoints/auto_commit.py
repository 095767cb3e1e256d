"""The hook behind `--commit`."""

import asyncio
from pathlib import Path
from typing import override

from agent_ls.cancellation import run_uninterrupted
from agent_ls.engine.hooks import TurnHook
from agent_ls.engine.tool_environment import ToolEnvironment
from agent_ls.engine.turn_state import TurnState
from agent_ls.errors import AgentError, UsageError
from agent_ls.events import Failure, Notice, TurnEnded
from agent_ls.text import to_valid_unicode


def require_repository(root: Path) -> None:
    """Raise `UsageError` unless `root` is the top directory of a git repository."""
    if not (root / ".git").exists():
        raise UsageError(f"{root} is not a git repository, so nothing can be committed.", fix="Run `git init` there.")


class AutoCommitHook(TurnHook):
    """Commits the changes of a turn that ended as `done`, with `prompt` as the commit message."""

    def __init__(self, prompt: str, turn: TurnState, environment: ToolEnvironment) -> None:
        self._prompt = prompt
        self._turn = turn
        self._environment = environment

    @override
    async def before_turn_end(self, ended: TurnEnded) -> TurnEnded:
        """Create the commit. Fail the turn, with the repository unchanged, if it would include the user's work."""
        if ended.reason != "done" or not self._turn.list_changed_files():
            return ended
        from agent_ls.engine.checkpoints.turn_commit import commit_turn

        workspace = self._environment.workspace
        prompt = self._environment.redact_secrets(self._prompt)
        try:
            require_repository(workspace.root)
            async with workspace.hold_lock():
                summary = await run_uninterrupted(asyncio.to_thread(commit_turn, workspace, self._turn.id, prompt))
        except AgentError as error:
            return TurnEnded("failed", ended.text, Failure("commit", to_valid_unicode(str(error))))
        self._turn.emit(Notice(summary))
        return ended
