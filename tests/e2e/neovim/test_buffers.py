"""Buffer edits, saves and reloads, and diagnostics from other language servers."""

import itertools

import pytest

from tests.support.model_server import ScriptedReply, call_tool, reply_text
from tests.support.turns import call_bash, call_edit

pytestmark = pytest.mark.editor

_RUFF_CONFIG = """
vim.lsp.config("ruff", { cmd = { "ruff", "server" }, filetypes = { "python" }, capabilities = CAPABILITIES })
vim.lsp.enable("ruff")
"""
_PULL_CAPABILITIES = "{}"
_PUBLISH_CAPABILITIES = "{ textDocument = { diagnostic = vim.NIL } }"


def _wait_for_next_edit(neovim):
    """Wait until the agent adds another `w` assignment to the current buffer, or the turn ends."""

    def count_edits():
        return sum(line.startswith("w") for line in neovim.get_lines())

    previous_count = count_edits()
    neovim.wait_until(lambda: count_edits() > previous_count or neovim.ended_turn_count)


def test_concurrent_typing_and_edits_are_both_preserved(start_neovim, project, model_server):
    (project / "app.py").write_text("# \n" + "".join(f"v{n} = 'é😀'\n" for n in range(6)))
    model_server.set_replies(*(call_edit("app.py", f"v{n} = 'é😀'", f"v{n} = '😀'\nw{n} = 0") for n in range(6)))
    neovim = start_neovim()
    neovim.run_command("Agent go")
    neovim.send_keys("ggA")
    typed_text = ""
    for key_count in itertools.count(1):
        typed_text += "\n# " if key_count % 9 == 0 else "yna"[key_count % 3]
        neovim.send_keys("<CR># " if key_count % 9 == 0 else typed_text[-1])
        if neovim.ended_turn_count:
            break
        if key_count % 40 == 0:  # The server retries a rejected edit only when typing pauses.
            _wait_for_next_edit(neovim)
    expected = f"# {typed_text}\n" + "\n".join(f"v{n} = '😀'\nw{n} = 0" for n in range(6))
    assert "\n".join(neovim.get_lines()) == expected
    assert neovim.mode == "i"


def test_stale_edit_is_rejected_and_retried(start_neovim, model_server):
    """The buffer changes after the server sends an edit for version 0, and before the plugin handles it."""
    neovim = start_neovim()
    neovim.wait_until(lambda: neovim.exec_lua("return #vim.lsp.get_clients({ bufnr = 0 })"))
    neovim.exec_lua("""
        local handlers = vim.lsp.get_clients()[1].handlers
        local apply_edit = handlers["workspace/applyEdit"]
        responses = {}
        handlers["workspace/applyEdit"] = function(...)
          if #responses == 0 then vim.api.nvim_buf_set_lines(1, 0, 0, true, { "# typed" }) end
          table.insert(responses, apply_edit(...))
          return responses[#responses]
        end
    """)
    model_server.set_replies(call_edit("app.py", "c = 3", "c = 30"))
    neovim.run_turn()
    assert [response["applied"] for response in neovim.exec_lua("return responses")] == [False, True]
    assert neovim.get_lines() == ["# typed", "a = 1", "b = 2", "c = 30", "d = 4", "e = 5"]
    neovim.send_keys("u")
    neovim.wait_until(lambda: neovim.get_lines() == ["# typed", "a = 1", "b = 2", "c = 3", "d = 4", "e = 5"])


def test_command_reads_saved_edit_and_its_writes_reload_buffers(start_neovim, project, model_server):
    (project / "app.py").write_bytes(b"\xef\xbb\xbfa = 1\r\nb = 2\r\n")
    (project / "other.txt").write_text("old\n")
    model_server.set_replies(
        call_edit("app.py", "a = 1", "a = 10"),
        call_bash("cat app.py; echo new > other.txt"),
        call_tool("read", path="other.txt"),
    )
    neovim = start_neovim("-o", "app.py", "other.txt", config="vim.o.autoread = false; vim.cmd('au BufWritePre * %d')")
    neovim.run_turn()
    assert "a = 10" in model_server.tool_results[1]
    assert "new" in model_server.tool_results[2]
    assert (project / "app.py").read_bytes() == b"\xef\xbb\xbfa = 10\r\nb = 2\r\n"
    assert neovim.get_lines("other.txt") == ["new"]
    assert neovim.rpc.call("getbufinfo", {"bufmodified": 1, "buflisted": 1}) == []
    neovim.run_command("Agent undo")
    neovim.wait_until(
        lambda: (neovim.get_lines("app.py"), neovim.get_lines("other.txt")) == (["a = 1", "b = 2"], ["old"])
    )
    neovim.run_command("Agent redo")
    neovim.wait_until(lambda: neovim.get_lines("app.py") == ["a = 10", "b = 2"])


def test_save_does_not_overwrite_external_write(start_neovim, project, model_server):
    external_write = ScriptedReply(
        calls=call_bash("true > made").calls, before=lambda: (project / "app.py").write_text("theirs\n")
    )
    model_server.set_replies(call_edit("app.py", "a = 1", "a = 10"), external_write)
    neovim = start_neovim()
    neovim.run_turn()
    assert (project / "app.py").read_text() == "theirs\n"
    assert neovim.get_lines()[0] == "a = 10"


@pytest.mark.parametrize("capabilities", [_PULL_CAPABILITIES, _PUBLISH_CAPABILITIES], ids=["pulled", "published"])
def test_model_receives_ruff_diagnostics_for_open_and_closed_files(start_neovim, project, model_server, capabilities):
    (project / "closed.py").write_text("x = 1\n")
    model_server.set_replies(
        call_edit("app.py", "b = 2", "b = missing_one"), call_edit("closed.py", "1", "missing_two"), reply_text("Oh.")
    )
    neovim = start_neovim(config=_RUFF_CONFIG.replace("CAPABILITIES", capabilities))
    neovim.wait_until(lambda: neovim.exec_lua("return #vim.lsp.get_clients({ bufnr = 0 })") == 2)
    neovim.run_turn()
    assert "Undefined name `missing_one`" in model_server.tool_results[0]
    assert "Undefined name `missing_two`" in model_server.tool_results[1]
    assert (project / "closed.py").read_text() == "x = missing_two\n"
    assert not neovim.rpc.call("bufloaded", "closed.py")
    neovim.wait_until(lambda: neovim.exec_lua("return vim.diagnostic.get(0)[1]"))
    neovim.run_turn("2Agent fix")
    assert "Undefined name `missing_one`" in str(model_server.requests[-1]["messages"][-1])


@pytest.mark.parametrize("neovim_executable", ["nvim"], indirect=True)
def test_existing_diagnostic_is_not_reported_as_new_when_ruff_starts_late(start_neovim, project, model_server):
    (project / "app.py").write_text("old = missing_before\nb = 2\n")
    model_server.set_replies(call_edit("app.py", "b = 2", "b = 20"))
    config = """
        vim.lsp.config("ruff", {
          cmd = { "sh", "-c", "until [ -e go ]; do sleep 0.02; done; exec ruff server" },
          filetypes = { "python" },
        })
        vim.lsp.enable("ruff")
        vim.api.nvim_create_autocmd("TextChanged", { pattern = "app.py", command = "call writefile([], 'go')" })
    """
    neovim = start_neovim(config=config)
    neovim.run_turn()
    neovim.wait_until(lambda: neovim.exec_lua("return vim.diagnostic.get(0)[1]"))
    assert neovim.get_lines()[1] == "b = 20"
    assert "missing_before" not in model_server.tool_results[0]


def test_open_buffers_handle_file_creation_and_deletion(start_neovim, project, model_server):
    model_server.set_replies(
        call_bash("rm app.py; echo made > new.txt"), call_tool("read", path="app.py"), call_tool("read", path="new.txt")
    )
    neovim = start_neovim("-o", "app.py", "new.txt")
    neovim.run_turn()
    assert "a = 1" not in model_server.tool_results[1]
    assert "made" in model_server.tool_results[2]
    assert neovim.get_lines("new.txt") == ["made"]
    neovim.run_command("Agent undo")
    neovim.wait_until(lambda: (project / "app.py").exists() and not (project / "new.txt").exists())
    model_server.set_replies(call_edit("app.py", "a = 1", "a = 10"))
    neovim.run_turn()
    assert neovim.get_lines("app.py")[0] == "a = 10"
