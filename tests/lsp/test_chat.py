"""The chat document: rendering, the draft, slash commands and completion."""

import threading

import pytest
from lsprotocol import types

from agent_ls.lsp.ui.chat_document import DRAFT_MARKER
from tests.lsp.client import offset_to_position
from tests.support.model_server import ScriptedReply, call_tool, reply_text
from tests.support.trees import write_files
from tests.support.turns import call_edit, get_user_texts
from tests.support.waiting import wait_until_async

BUSY_LABEL = "working…"
APPROVAL_TITLE = "Allow edit"


class ChatBuffer:
    """The chat buffer of an `Editor`. The draft is the text after the input marker."""

    def __init__(self, editor, path):
        self.editor = editor
        self.path = path
        editor.open_buffer(path)

    @classmethod
    async def open(cls, editor):
        shown_count = len(editor.shown_paths)
        await editor.execute_command("chat")
        return cls(editor, (await wait_until_async(lambda: editor.shown_paths[shown_count:]))[0])

    @property
    def text(self):
        return self.editor.get_text(self.path)

    @property
    def draft(self):
        return self.text.partition(DRAFT_MARKER)[2].removesuffix("\n")

    @property
    def end_position(self):
        return offset_to_position(self.text, len(self.text) - 1, self.editor.encoding)

    def append_text(self, text):
        self.editor.apply_text_edits(
            self.editor.get_uri(self.path), [types.TextEdit(types.Range(self.end_position, self.end_position), text)]
        )

    async def send_message(self, text):
        self.append_text(text)
        await self.editor.execute_command(
            "send", *(await self.editor.get_code_actions(self.path, 0, 0))["Send"].arguments
        )
        await wait_until_async(lambda: not self.draft)

    async def wait_for_text(self, *texts, without=()):
        """Wait until the buffer contains all of `texts` and none of `without`."""
        await wait_until_async(
            lambda: all(text in self.text for text in texts) and not any(text in self.text for text in without),
            describe_state=lambda: self.text,
        )


@pytest.fixture
async def chat(start_editor, project, model_server):
    write_files(project, {"a.txt": "one\n"})
    providers = {"custom": {"models": {"m": {"input": 10, "output": 10}}}}
    return await ChatBuffer.open(await start_editor(settings={"posture": "ask", "providers": providers}))


async def test_turn_is_rendered_above_the_draft(chat, project, model_server):
    editor = chat.editor
    draft_typed = threading.Event()
    todo_call = call_tool("todo_write", todos=[{"content": "Count", "status": "in_progress"}])
    tool_reply = todo_call + call_edit("a.txt", "one", "1")
    model_server.set_replies(
        ScriptedReply("Let me see.", tool_reply.calls, before=draft_typed.wait),
        reply_text(f"First.\n{DRAFT_MARKER}\x1b[2JSecond."),
    )
    await chat.send_message("count 😀")
    chat.append_text("my next")
    draft_typed.set()
    await chat.wait_for_text(
        "## You\n\ncount 😀", "Let me see.", "- [>] Count", "-one\n+1\n", BUSY_LABEL, APPROVAL_TITLE
    )
    await wait_until_async(lambda: editor.message_texts)
    assert not editor.dialogs

    async def type_then_apply(edit):
        editor.on_edit = editor.apply_workspace_edit
        chat.append_text(" message")
        return await editor.apply_workspace_edit(edit)

    editor.on_edit = type_then_apply
    await editor.execute_command("approve")
    await chat.wait_for_text(
        "- ✓ edit `a.txt` · +1 -1", "Second.", "$0.0", without=[BUSY_LABEL, APPROVAL_TITLE, "\x1b"]
    )
    assert chat.draft == "my next message"
    assert len(editor.shown_paths) == 1
    assert not chat.path.is_relative_to(project)
    assert "a.txt" in await editor.execute_and_get_message("undo")
    await chat.wait_for_text(without=["count 😀"])


async def test_slash_command_output_is_rendered_and_back_restores_the_draft(chat, model_server):
    await chat.send_message("frist")
    await chat.wait_for_text("Done.", without=[BUSY_LABEL])
    await chat.send_message("/help")
    await chat.wait_for_text("## You\n\n/help", "/checkpoints")
    chat.append_text("/back")
    await chat.editor.execute_command("send")
    await wait_until_async(lambda: chat.draft == "frist")
    await chat.wait_for_text("## You\n\n/back", without=["## You\n\nfrist", "/checkpoints"])
    await chat.send_message("!")
    await wait_until_async(lambda: model_server.bodies[1:])
    assert get_user_texts(model_server.requests[-1]) == ["frist!"]


@pytest.mark.parametrize(
    ("typed_text", "expected_draft"),
    [("/checkp", "/checkpoints"), ("/model cu", "/model custom/m"), ("😀\nsee @a.", "😀\nsee @a.txt")],
)
async def test_completion_offers_commands_models_and_files(typed_text, expected_draft, chat):
    chat.append_text(typed_text)
    uri = chat.editor.get_uri(chat.path)
    params = types.CompletionParams(types.TextDocumentIdentifier(uri), chat.end_position)
    chat.editor.apply_text_edits(uri, [(await chat.editor.text_document_completion_async(params)).items[0].text_edit])
    assert chat.draft.strip() == expected_draft


async def test_draft_is_sent_if_the_input_marker_is_deleted(chat, model_server):
    chat.editor.replace_text(chat.path, DRAFT_MARKER, "hello")
    await chat.editor.execute_command("send")
    await chat.wait_for_text("## You\n\nhello", "Done.", DRAFT_MARKER)


async def test_each_editor_has_its_own_chat_file_and_only_a_saved_draft_persists(chat, start_editor):
    second_chat = await ChatBuffer.open(await start_editor())
    await chat.send_message("private")
    await chat.wait_for_text("Done.")
    chat.append_text("for later")
    chat.editor.save_buffer(chat.path)
    for editor in (chat.editor, second_chat.editor):
        await editor.shutdown_session()
    assert not second_chat.path.exists()
    assert "private" not in chat.path.read_text()
    assert (await ChatBuffer.open(await start_editor())).draft == "for later"
