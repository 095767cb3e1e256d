"""The language server in headless Neovim, without the plugin."""

import json
import random

import pytest

from tests.e2e.editors.neovim import run_neovim_script
from tests.support.model_server import call_tool, reply_text
from tests.support.trees import write_files
from tests.support.turns import call_bash, call_edit

pytestmark = pytest.mark.editor


@pytest.fixture(autouse=True)
def model_environment(model_server, monkeypatch):
    for key, value in {"MODEL": "custom/m", "BASE_URL": model_server.url, "POSTURE": "full"}.items():
        monkeypatch.setenv(f"AGENT_LS_{key}", value)


def test_unsaved_text_is_preserved_by_a_turn_and_its_undo(project, model_server):
    write_files(project, {"app.py": "a = 1\nb = 2\nc = 3\n"})
    model_server.set_replies(call_edit("app.py", "b = 2", "b = 20"))
    script = """
        open_file("app.py")
        feed_keys("ggO# unsaved 😀<Esc>")
        run_command("Agent go")
        local changed = get_lines()
        feed_keys("Go# typed later<Esc>")
        run_command("AgentDo undo")
        return { changed, get_lines(), vim.bo.modified }
    """
    edited_lines, undone_lines, is_modified = run_neovim_script(project, script)
    assert edited_lines == ["# unsaved 😀", "a = 1", "b = 20", "c = 3"]
    assert undone_lines == ["# unsaved 😀", "a = 1", "b = 2", "c = 3", "# typed later"]
    assert is_modified is True
    assert (project / "app.py").read_text() == "a = 1\nb = 2\nc = 3\n"


def test_edit_is_retried_after_typing_in_an_unmodified_buffer(project, model_server):
    write_files(project, {"a.txt": "one\ntwo\n"})
    model_server.set_replies(call_edit("a.txt", "two", "2"))
    script = """
        local apply_edit, request_count = vim.lsp.handlers["workspace/applyEdit"], 0
        vim.lsp.handlers["workspace/applyEdit"] = function(...)
          request_count = request_count + 1
          if request_count == 1 then vim.api.nvim_buf_set_lines(0, 0, 0, true, { "zero" }) end
          return apply_edit(...)
        end
        open_file("a.txt")
        run_command("Agent go")
        return { get_lines(), request_count }
    """
    assert run_neovim_script(project, script) == [["zero", "one", "2"], 2]


@pytest.mark.parametrize(
    "saved_content",
    [
        "\ufeff😀\f\r\none\r\ntwo\r\n".encode(),
        b"caf\xe9\none\ntwo\n",
        b"10%\r20%\none\ntwo\n",
        b"mixed\r\none\ntwo\n",
    ],
    ids=["BOM and CRLF", "Latin-1", "lone CR", "mixed endings"],
)
def test_command_sees_the_edit_and_the_buffer_saves_without_a_conflict(saved_content, project, model_server):
    write_files(project, {"a.txt": saved_content})
    model_server.set_replies(call_edit("a.txt", "one", "1"), call_bash("cp a.txt seen.txt"))
    script = """
        local conflict = false
        vim.api.nvim_create_autocmd("FileChangedShell", { callback = function() conflict = true end })
        open_file("a.txt")
        run_command("Agent go")
        vim.cmd("checktime | write")
        return conflict
    """
    assert run_neovim_script(project, script) is False
    assert [(project / name).read_bytes() for name in ("seen.txt", "a.txt")] == [
        saved_content.replace(b"one", b"1")
    ] * 2


def join_snapshots(snapshots):
    """Join each list of lines, without trailing newlines: Neovim's `didChange` is ambiguous for a last empty line."""
    return ["\n".join(lines).rstrip("\n") for lines in snapshots]


@pytest.mark.parametrize("saved_content", ["one\ntwo\n", "one\r\ntwo\r\n", "one\ntwo", ""])
def test_server_copy_matches_the_buffer_after_random_typing_and_rewrites(saved_content, project, model_server):
    rng = random.Random(saved_content)
    key_sequences = [
        "Go😀<Esc>",
        "ggOé<Esc>",
        "Gdd",
        "ggdd",
        "ggdG",
        "GAx<CR>y<Esc>",
        "ggix<CR><Esc>",
        "ggA漢<Esc>",
        "ggyyGp",
    ]
    keys_per_turn = [rng.choices(key_sequences, k=3) for _ in range(12)]
    appended_lines = [rng.choices(["é", "😀 x", "", "one", "x"], k=rng.randrange(4)) for _ in keys_per_turn]
    kept_line_counts = [rng.choice([0, 1, 99]) for _ in keys_per_turn]
    read_snapshots = []
    written_snapshots = []

    def create_reply(request):
        last_message = request["messages"][-1]
        if last_message["role"] == "user":
            return call_tool("read", path="a.txt")
        if request["messages"][-2]["tool_calls"][0]["function"]["name"] == "write":
            return reply_text("Done.")
        read_snapshots.append([line.partition("\t")[2] for line in last_message["content"].split("\n") if "\t" in line])
        written_snapshots.append(
            read_snapshots[-1][: kept_line_counts[len(written_snapshots)]] + appended_lines[len(written_snapshots)]
        )
        return call_tool("write", path="a.txt", content="".join(line + "\n" for line in written_snapshots[-1]))

    write_files(project, {"a.txt": saved_content})
    model_server.respond = create_reply
    script = f"""
        open_file("a.txt")
        local before, after = {{}}, {{}}
        for _, key_sequences in ipairs(vim.json.decode([==[{json.dumps(keys_per_turn)}]==])) do
          vim.tbl_map(feed_keys, key_sequences)
          table.insert(before, get_lines())
          run_command("Agent go")
          table.insert(after, get_lines())
        end
        return {{ before, after }}
    """
    before, after = run_neovim_script(project, script)
    assert join_snapshots(before) == join_snapshots(read_snapshots)
    assert join_snapshots(after) == join_snapshots(written_snapshots)
    assert all(result.startswith(("Wrote", "No change")) for result in model_server.tool_results[1::2])
