"""An editor's projects, and the tasks that its commands have started."""

import asyncio
import logging
from collections.abc import Coroutine, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from agent_ls.app.facade.config import find_workspace_root
from agent_ls.app.facade.workspace import Hunk
from agent_ls.errors import AgentError, UsageError
from agent_ls.lsp.connection import Connection
from agent_ls.lsp.documents.store import Document, TextChange
from agent_ls.lsp.project import Project
from agent_ls.lsp.ui.review import build_hint_diagnostics
from agent_ls.messages import Json

_Task = asyncio.Task[None]
_SHUTDOWN_GRACE_SECONDS = 1
"""How long an edit in progress has to finish at shutdown, before all documents are treated as closed."""


class ProjectRegistry:
    """Maps workspace folders and files to projects. Folders with the same workspace root share a project."""

    def __init__(self, connection: Connection, workspace_folders: list[Path]) -> None:
        self.connection = connection
        self.client = connection.client
        self.documents = connection.documents
        self._projects_by_folder: dict[Path, Project] = {}
        self._projects_by_root: dict[Path, Project] = {}
        self._last_used_project: Project | None = None
        self._has_workspace_folders = bool(workspace_folders)
        self._command_tasks: dict[_Task, str | None] = {}
        """The tasks that the user can cancel, each with its progress token if it has one."""
        self._background_tasks: set[_Task] = set()
        """The tasks that the user did not start and cannot cancel."""
        self._published_hunks: list[Json] = []
        self._add_folders(workspace_folders or [Path.cwd()])
        for document in self.documents.by_uri.values():
            self.handle_document_opened(document)

    @property
    def projects(self) -> Iterable[Project]:
        return self._projects_by_root.values()

    @property
    def is_busy(self) -> bool:
        return any(project.is_busy for project in self.projects)

    def update_workspace_folders(self, added: list[Path], removed: list[Path]) -> None:
        """Add and remove workspace folders. A turn that is running in a removed folder continues."""
        if added and not self._has_workspace_folders:
            removed = list(self._projects_by_folder)
        for folder in removed:
            if self._projects_by_folder.pop(folder, None) is self._last_used_project:
                self._last_used_project = None
        self._add_folders(added)
        self._has_workspace_folders |= bool(added)
        self._has_workspace_folders &= bool(self._projects_by_folder)

    def find_project(self, path: Path | None) -> Project | None:
        """Return the project whose chat file is `path`, or whose innermost folder or root contains `path`."""
        if path is None:
            return None
        if chat_project := next((project for project in self.projects if project.chat.is_chat_path(path)), None):
            return chat_project
        if folders := [folder for folder in self._projects_by_folder if path.is_relative_to(folder)]:
            return self._projects_by_folder[max(folders, key=lambda folder: len(folder.parts))]
        return next(
            (project for project in self._projects_by_folder.values() if path.is_relative_to(project.root)), None
        )

    def select_project(self, uri: str | None) -> Project:
        """Return the project that contains `uri`, or else the last selected one, or else the first.

        Raise `UsageError` if there is no project.
        """
        path = self.documents.get_path(uri)
        project = self.find_project(path)
        # Without workspace folders the working directory is arbitrary, so the file's location determines the project.
        if (
            path
            and not self._has_workspace_folders
            and (project is None or project.root in (Path.home(), Path(path.anchor)))
        ):
            self._add_folders([path if path.is_dir() else path.parent])
            project = self.find_project(path)
        project = project or self._last_used_project or next(iter(self._projects_by_folder.values()), None)
        if project is None:
            raise UsageError("The editor has no workspace folder.", fix="Open a project's directory.")
        self._last_used_project = project
        return project

    def handle_document_opened(self, document: Document) -> None:
        document.listeners.append(partial(self.handle_file_changed, document.path))
        self.connection.diagnostics.republish_diagnostics(document.uri)
        self.handle_file_changed(document.path, None)
        if (project := self.find_project(document.path)) and project.chat.is_chat_path(document.path):
            project.chat.handle_document_opened(document)

    def handle_file_changed(self, path: Path, change: TextChange | None) -> None:
        """Update the hunks of `path`. `change` is None unless the cause is an edit in a buffer."""
        for project in self.projects:
            project.hunk_tracker.handle_file_changed(path, change)

    def handle_document_saved(self, path: Path) -> None:
        for project in self.projects:
            project.handle_document_saved(path)

    def handle_document_closed(self, path: Path) -> None:
        for project in self.projects:
            if project.agent:
                project.agent.workspace.handle_buffer_closed(path)

    async def get_hunks_to_display(self, document: Document) -> list[Hunk]:
        """Return the hunks of `document` for hovers, code lenses and code actions, or [] if a plugin displays them."""
        project = self.find_project(document.path)
        if project is None or self.client.has_extension("review"):
            return []
        await project.hunk_tracker.wait_until_current()
        return project.hunk_tracker.by_path.get(document.path, [])

    def get_hunks_json(self) -> list[Json]:
        """Return the unreviewed hunks of all projects."""
        return [
            msgspec.to_builtins(hunk) | {"uri": self.documents.get_uri(path), "root": project.root.as_uri()}
            for project in self.projects
            for path, hunks in project.hunk_tracker.by_path.items()
            for hunk in hunks
        ]

    def start_command_task(self, coroutine: Coroutine[Any, Any, None], progress_token: str | None = None) -> _Task:
        """Run `coroutine` in a task that the user can cancel, and show its error if it fails."""
        task = asyncio.create_task(coroutine)
        self._command_tasks[task] = progress_token
        task.add_done_callback(self._command_tasks.pop)
        task.add_done_callback(self._report_failure)
        return task

    def cancel_commands(self, progress_token: object = None) -> bool:
        """Cancel the command with `progress_token`, or all commands if it is None. Return whether there were any."""
        tasks = [task for task, token in self._command_tasks.items() if progress_token in (None, token)]
        for task in tasks:
            # The delay lets a task that has not started yet reach the code that reports its cancellation.
            asyncio.get_running_loop().call_soon(task.cancel)
        if tasks:
            self.connection.editor.abort_waits()
        return bool(tasks)

    async def aclose(self) -> None:
        """Cancel all commands, wait for all tasks, and close the documents and projects."""
        if self.cancel_commands():
            await asyncio.wait(self._command_tasks, timeout=_SHUTDOWN_GRACE_SECONDS)
        for uri in list(self.documents.by_uri):
            if path := self.documents.close_document(uri):
                self.handle_document_closed(path)
        while self._command_tasks or self._background_tasks:
            await asyncio.wait([*self._command_tasks, *self._background_tasks])
        for project in self.projects:
            await project.aclose()
        self.client.close()

    def _add_folders(self, folders: list[Path]) -> None:
        error_messages: list[str] = []
        for folder in folders:
            try:
                root = find_workspace_root(folder)
                if is_new := root not in self._projects_by_root:
                    self._projects_by_root[root] = Project(
                        root, self.connection, self._start_background_task, self._publish_hunks
                    )
                self._projects_by_folder[folder] = self._projects_by_root[root]
                if is_new:
                    self._projects_by_root[root].start()
            except (AgentError, OSError) as error:
                error_messages.append(str(error))
        for message in dict.fromkeys(error_messages):
            self.client.show_error(message)

    def _publish_hunks(self) -> None:
        """Send the hunks to a plugin, or else show them as diagnostics and code lenses."""
        old_hunks = self._published_hunks
        self._published_hunks = hunks = self.get_hunks_json()
        if self.client.has_extension("review"):
            # Unchanged hunks are sent too, because the user's typing may have moved the plugin's decorations.
            if hunks or old_hunks:
                self.client.send_notification("agentLs/hunks", {"hunks": hunks})
            return
        for project in self.projects:
            hints = build_hint_diagnostics(project.hunk_tracker.by_path, self.documents)
            self.connection.diagnostics.set_diagnostics(project, hints)
        if hunks != old_hunks:
            self.client.refresh_code_lenses()

    def _start_background_task(self, coroutine: Coroutine[Any, Any, None]) -> _Task:
        task = asyncio.create_task(coroutine)
        self._background_tasks.add(task)
        task.add_done_callback(self._background_tasks.remove)
        task.add_done_callback(self._report_failure)
        return task

    def _report_failure(self, task: _Task) -> None:
        error = None if task.cancelled() else task.exception()
        if isinstance(error, AgentError | OSError):
            self.client.show_error(str(error))
        elif error:
            logging.getLogger(__name__).error("A command failed", exc_info=error)
            self.client.show_error(
                f"Internal error in agent-ls: {error!r}. Please report it with the traceback from the editor's log."
            )
