"""A simulated editor built on pytest-lsp, with versioned buffers, `workspace/applyEdit`, saving and dialogs."""

import re
from dataclasses import dataclass
from pathlib import Path

from lsprotocol import converters, types
from pygls.exceptions import JsonRpcMethodNotFound
from pygls.protocol import JsonRPCNotification, JsonRPCRequestMessage, JsonRPCResponseMessage
from pygls.uris import to_fs_path
from pytest_lsp.client import DEFAULT_CLIENT_FEATURES, LanguageClient, register_lsp_features

from tests.conftest import AGENT_LS
from tests.support.waiting import wait_until_async

BOM = b"\xef\xbb\xbf"
_LINE_ENDING = re.compile(r"\r\n|\r|\n")


def position_to_offset(text, position, encoding):
    """Return the index of `position` in `text`. This follows the LSP specification and uses no server code."""
    line_offsets = [0, *(ending.end() for ending in _LINE_ENDING.finditer(text)), len(text)]
    offset = line_offsets[position.line]
    unit_count = 0
    while unit_count < position.character and text[offset : offset + 1] not in ("", "\r", "\n"):
        unit_count += _count_code_units(text[offset], encoding)
        offset += 1
    return offset


def offset_to_position(text, offset, encoding):
    *previous_lines, line_prefix = _LINE_ENDING.split(text[:offset])
    column = sum(_count_code_units(character, encoding) for character in line_prefix)
    return types.Position(len(previous_lines), column)


def _count_code_units(character, encoding):
    return {"utf-8": len(character.encode()), "utf-16": 2 if character > "\uffff" else 1, "utf-32": 1}[encoding]


def apply_text_edit(text, edit, encoding):
    start = position_to_offset(text, edit.range.start, encoding)
    end = position_to_offset(text, edit.range.end, encoding)
    return text[:start] + edit.new_text + text[end:]


def create_workspace_folder(path):
    return types.WorkspaceFolder(path.as_uri(), path.name)


@dataclass
class Buffer:
    uri: str
    text: str
    bom: bytes
    version: int = 1


def _create_converter():
    """Return a converter that leaves the payloads of `agentLs/` messages as plain JSON values."""
    converter = converters.get_converter()
    for message_type in (JsonRPCNotification, JsonRPCRequestMessage, JsonRPCResponseMessage):
        converter.register_structure_hook(message_type, lambda message, cls: cls(**message))
    # lsprotocol decodes a `CodeAction` that has a `command` field as a `Command`.
    converter.register_structure_hook(
        types.Command | types.CodeAction,
        lambda item, _: converter.structure(item, types.CodeAction if "kind" in item else types.Command),
    )
    return converter


class Editor(LanguageClient):
    """An LSP client that runs the server in `root` and records the messages that it sends.

    To override the response to a server request, assign a coroutine function to its `on_*` attribute.
    A `name` parameter is a path relative to `root`, an absolute path or a URI.
    """

    def __init__(self, root):
        super().__init__(converter_factory=_create_converter)
        self.root = root
        self.buffers = {}
        self.events = []
        self.edits = []
        self.dialogs = []
        self.approvals = []
        self.statuses = []
        self.hunks = []
        self.on_edit = self.apply_workspace_edit
        self.on_dialog = None
        self.on_approve = None
        self.on_question = None
        self.on_diagnostics = None
        self.on_progress = None
        self._register_handlers()

    def _register_handlers(self):
        # pygls sets attributes on each handler, so bound methods cannot be registered.
        async def handle_apply_edit(params):
            self.edits.append(params.edit)
            return types.ApplyWorkspaceEditResult(applied=await self.on_edit(params.edit))

        async def handle_dialog(params):
            self.dialogs.append(params)
            if self.on_dialog is None:
                raise JsonRpcMethodNotFound
            title = await self.on_dialog(params)
            return types.MessageActionItem(title) if title else None

        async def handle_approval(params):
            self.approvals.append(params)
            return await self.on_approve(params)

        async def handle_question(params):
            return await self.on_question(params)

        async def handle_diagnostics(params):
            return await self.on_diagnostics(params)

        async def handle_progress_create(params):
            DEFAULT_CLIENT_FEATURES[types.WINDOW_WORK_DONE_PROGRESS_CREATE](self, params)
            if self.on_progress:
                await self.on_progress()

        handlers = {
            types.WINDOW_SHOW_MESSAGE_REQUEST: handle_dialog,
            types.WINDOW_WORK_DONE_PROGRESS_CREATE: handle_progress_create,
            types.WORKSPACE_APPLY_EDIT: handle_apply_edit,
            types.WORKSPACE_CODE_LENS_REFRESH: lambda _: None,
            "agentLs/approve": handle_approval,
            "agentLs/diagnostics": handle_diagnostics,
            "agentLs/event": lambda params: self.events.append(params),
            "agentLs/hunks": lambda params: setattr(self, "hunks", params["hunks"]),
            "agentLs/question": handle_question,
            "agentLs/save": lambda params: self.save_buffer(to_fs_path(params["uri"]), notify_server=False),
            "agentLs/status": lambda params: self.statuses.append(params),
        }
        register_lsp_features(self, DEFAULT_CLIENT_FEATURES | handlers)

    async def start(
        self, options, *, extensions=(), encoding="utf-16", versioned_edits=True, workspace_paths=None, **params
    ):
        """Start and initialize the server, and return `self`.

        `options` are the initialization options, `extensions` are the `agentLs` capabilities to declare, and
        `params` override fields of `InitializeParams`.
        """
        self.encoding = encoding
        await self.start_io(AGENT_LS, "--stdio", cwd=self.root)
        self.process = self._server
        if workspace_paths is None:
            workspace_paths = [self.root]
        literal_options = types.ClientCodeActionLiteralOptions(types.ClientCodeActionKindOptions([]))
        capabilities = types.ClientCapabilities(
            general=types.GeneralClientCapabilities(position_encodings=[encoding]),
            workspace=types.WorkspaceClientCapabilities(
                apply_edit=True, workspace_edit=types.WorkspaceEditClientCapabilities(document_changes=versioned_edits)
            ),
            text_document=types.TextDocumentClientCapabilities(
                code_action=types.CodeActionClientCapabilities(code_action_literal_support=literal_options)
            ),
            window=types.WindowClientCapabilities(work_done_progress=True),
            experimental={"agentLs": dict.fromkeys(extensions, True)},
        )
        default_params = {
            "capabilities": capabilities,
            "client_info": types.ClientInfo("Testpad"),
            "initialization_options": options,
            "workspace_folders": [create_workspace_folder(path) for path in workspace_paths],
        }
        self.initialize_result = await self.initialize_session(types.InitializeParams(**default_params | params))
        return self

    async def close(self):
        if self.process.returncode is None:
            await self.shutdown_session()
        await self.stop()

    def get_uri(self, name):
        return name if ":" in str(name) else (self.root / name).as_uri()

    def get_text(self, name):
        return self.buffers[self.get_uri(name)].text

    def get_diagnostics(self, name):
        """Return the diagnostics that the server last published for `name`."""
        return self.diagnostics.get(self.get_uri(name), ())

    def open_buffer(self, name, text=None):
        """Open a buffer with the contents of the file, or with the unsaved `text` if it is given."""
        data = (self.root / name).read_bytes() if text is None else text.encode()
        buffer = Buffer(self.get_uri(name), data.decode("utf-8-sig"), BOM if data.startswith(BOM) else b"")
        self.buffers[buffer.uri] = buffer
        item = types.TextDocumentItem(buffer.uri, "plaintext", buffer.version, buffer.text)
        self.text_document_did_open(types.DidOpenTextDocumentParams(item))

    def close_buffer(self, name):
        """Close the buffer without saving it."""
        buffer = self.buffers.pop(self.get_uri(name))
        self.text_document_did_close(types.DidCloseTextDocumentParams(types.TextDocumentIdentifier(buffer.uri)))

    def save_buffer(self, name, *, notify_server=True):
        buffer = self.buffers[self.get_uri(name)]
        (self.root / name).write_bytes(buffer.bom + buffer.text.encode())
        if notify_server:
            self.text_document_did_save(types.DidSaveTextDocumentParams(types.TextDocumentIdentifier(buffer.uri)))

    def create_text_edit(self, name, old_text, new_text):
        """Return the `TextEdit` that replaces the first occurrence of `old_text` with `new_text`."""
        text = self.get_text(name)
        offset = text.index(old_text)
        start = offset_to_position(text, offset, self.encoding)
        end = offset_to_position(text, offset + len(old_text), self.encoding)
        return types.TextEdit(types.Range(start, end), new_text)

    def replace_text(self, name, old_text, new_text):
        """Simulate the user typing `new_text` over the first occurrence of `old_text`."""
        self.apply_text_edits(self.get_uri(name), [self.create_text_edit(name, old_text, new_text)])

    def apply_text_edits(self, uri, edits):
        """Apply `edits` in order, and report them in one `didChange` notification."""
        buffer = self.buffers[uri]
        for edit in edits:
            buffer.text = apply_text_edit(buffer.text, edit, self.encoding)
        buffer.version += 1
        changes = [types.TextDocumentContentChangePartial(edit.range, edit.new_text) for edit in edits]
        document = types.VersionedTextDocumentIdentifier(buffer.version, uri)
        self.text_document_did_change(types.DidChangeTextDocumentParams(document, changes))

    async def apply_workspace_edit(self, workspace_edit):
        """Apply a single-document `workspace_edit` and return true, or return false if its version is outdated."""
        if workspace_edit.changes:
            [(uri, edits)] = workspace_edit.changes.items()
        else:
            [change] = workspace_edit.document_changes
            uri = change.text_document.uri
            edits = change.edits
            if change.text_document.version != self.buffers[uri].version:
                return False
        self.apply_text_edits(uri, list(reversed(edits)))
        return True

    async def execute_command(self, command, *arguments):
        """Execute `agent-ls.<command>` and return its result."""
        params = types.ExecuteCommandParams(f"agent-ls.{command}", list(arguments))
        return await self.workspace_execute_command_async(params)

    async def execute_and_get_message(self, command, *arguments):
        """Execute `agent-ls.<command>` and return the text of the next `window/showMessage` notification."""
        await self.wait_for_server()
        message_count = len(self.messages)
        await self.execute_command(command, *arguments)
        new_messages = await wait_until_async(lambda: self.message_texts[message_count:])
        return new_messages[0]

    async def call_extension(self, method, **params):
        """Send the request `agentLs/<method>` and return its result."""
        return await self.protocol.send_request_async(f"agentLs/{method}", params)

    async def start_turn(self, argument="go"):
        """Execute `agent-ls.ask` with `argument`, and return the progress token of the turn once it has begun."""
        previous_tokens = set(self.progress_reports)
        await self.execute_command("ask", argument)
        [token] = await wait_until_async(lambda: set(self.progress_reports) - previous_tokens)
        await wait_until_async(lambda: self.progress_reports[token])
        return token

    async def wait_for_turn_end(self, token):
        await wait_until_async(lambda: any(report.kind == "end" for report in self.progress_reports[token]))
        await self.wait_for_server()

    async def run_turn(self, argument="go"):
        await self.wait_for_turn_end(await self.start_turn(argument))

    async def get_code_actions(self, name, start_line, end_line, diagnostics=(), **context):
        """Return the command of each code action by title. `start_line` and `end_line` are zero-based."""
        params = types.CodeActionParams(
            types.TextDocumentIdentifier(self.get_uri(name)),
            types.Range(types.Position(start_line, 0), types.Position(end_line, 0)),
            types.CodeActionContext(list(diagnostics), **context),
        )
        actions = await self.text_document_code_action_async(params)
        return {action.title: action.command if isinstance(action, types.CodeAction) else action for action in actions}

    async def wait_for_server(self):
        """Make a round trip, so that the server has read every message sent so far."""
        await self.get_code_actions("no such file", 0, 0)

    @property
    def message_texts(self):
        """The text of each `window/showMessage` notification."""
        return [message.message for message in self.messages]

    @property
    def shown_paths(self):
        """The path of each `window/showDocument` request."""
        return [Path(to_fs_path(params.uri)) for params in self.shown_documents]
