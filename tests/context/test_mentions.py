"""`@` mentions of files, directories and the diff, and their completion."""

import os

import pytest

from agent_ls.frontend import Excerpt
from agent_ls.messages import Image
from tests.support.model_server import call_tool
from tests.support.trees import create_repository, run_git, write_files
from tests.support.turns import run_scripted_turn


@pytest.fixture
def capture_attachments(agent_for, model_server):
    """A function that sends a prompt in a new session, and returns the text that was appended to it."""

    async def send_prompt(prompt, *root, files=()):
        assert (await (await agent_for(*root, posture="auto")).run(prompt, files=files)).reason == "done"
        return model_server.requests[-1]["messages"][1]["content"].removeprefix(prompt).strip()

    return send_prompt


@pytest.mark.parametrize("mention", ["@a.py:2-3", "(@a.py:2-3).", "@a.py#L2-L3", "@a.py:3-2?", '@"a.py":2-3'])
async def test_mention_attaches_line_range(project, capture_attachments, mention):
    write_files(project, {"a.py": "one\ntwo\nthree\nfour\n"})
    assert (await capture_attachments(f"See {mention}")).startswith(
        '<file path="a.py" selected="2-3">\n2\ttwo\n3\tthree\n['
    )


async def test_ambiguous_mentions_attach_only_existing_files(project, capture_attachments):
    write_files(
        project, {"a:1": "COLON", "b c.txt": "SPACE", "diff": "PLAIN", "app/(x)/p.tsx": "ROUTE", "d": "one\ntwo\n"}
    )
    text = await capture_attachments('@a:1 @"b c.txt", @./diff @app/(x)/p.tsx and @d:2')
    assert all(word in text for word in ("COLON", "SPACE", "PLAIN", "ROUTE", 'selected="2-2">\n2\ttwo\n<'))
    assert await capture_attachments(f"me@d @. @/ @... @:1 @property @{'x' * 300} @d:{'9' * 5000} @d:7") == ""


async def test_directory_mention_attaches_listing(project, capture_attachments):
    write_files(project, {"src/a.py": "TEXT", "src/b/c.py": "", "src/a.pyc": "", ".gitignore": "*.pyc"})
    assert await capture_attachments("In @src/, or @src.") == '<folder path="src">\na.py\nb/\n</folder>'


async def test_diff_includes_staged_unstaged_and_untracked_changes_but_no_secret(project, capture_attachments):
    create_repository(project, {"a.py": "a\n", "b.py": "b\n", ".env": "KEY=OLD\n", ".gitignore": "out\n"})
    assert "Nothing has changed" in await capture_attachments("@diff")
    run_git(write_files(project, {"a.py": "STAGED\n"}), "add", "a.py")
    run_git(project, "config", "diff.external", "false")
    write_files(
        project, {"b.py": "EDITED\n", "é.py": "NEW\n", "out": "IGNORED", ".env": "KEY=SECRET\n", "x.pem": "SECRET"}
    )
    text = await capture_attachments("Review @diff.")
    assert all(part in text for part in ("-a\n+STAGED", "-b\n+EDITED", "+NEW", "[.env has changed too"))
    assert not any(word in text for word in ("SECRET", "OLD", "IGNORED"))


async def test_diff_neither_writes_index_nor_runs_git_filters(project, capture_attachments):
    create_repository(
        project, {".gitattributes": "*.enc filter=mark\n", "a.enc": "old\n", "b.py": "b\n", ".env": "A=1\n"}
    )
    run_git(project, "config", "filter.mark.clean", "touch ran; cat")
    run_git(project, "config", "filter.mark.required", "true")
    write_files(project, {"a.enc": "PLAIN\n", "b.py": "b\n"})
    for name in ("b.py", ".env"):
        os.utime(project / name, (0, 0))
    index = (project / ".git/index").read_bytes()
    assert await capture_attachments("@diff") == "<diff>\n[a.enc has changed too, but is not shown.]\n</diff>"
    assert (project / ".git/index").read_bytes() == index and not (project / "ran").exists()


async def test_diff_handles_missing_repository_and_missing_commit(project, capture_attachments, agent_for):
    events = [event async for event in (await agent_for()).stream("@diff")]
    assert any("not a git repository" in event.text for event in events if event.type == "notice")
    run_git(write_files(project, {"a.py": "FIRST\n"}), "init", "-q")
    run_git(project, "add", ".")
    assert "+FIRST" in await capture_attachments("@diff")


class OpenBuffers(dict):
    """An implementation of `workspace.Editor` that maps paths to buffer texts."""

    name = "test"
    can_save = False
    list_open_paths = dict.keys
    get_buffer_text = dict.get


async def test_unsaved_buffers_are_used_for_completion_prompt_diff_and_outline(project, agent_for, model_server):
    create_repository(project, {"a.py": "def saved(): pass\r\nx = 1\r\n", "AGENTS.md": "SAVED"})
    texts = {"a.py": "def typed(): pass\nx = 1\n", "AGENTS.md": "TYPED", "z/new.py": "def new(): pass\n"}
    agent = await agent_for(editor=OpenBuffers({project / name: text for name, text in texts.items()}))
    assert await get_completions(agent, "@new") == ["@z/new.py"]
    [ls_result] = await run_scripted_turn(agent, model_server, call_tool("ls", symbols=True), prompt="@diff")
    system_prompt, request = (message["content"] for message in model_server.requests[0]["messages"])
    assert "TYPED" in system_prompt and "+def typed" in request and "+def new" in request and "+x" not in request
    assert ls_result.output == "a.py\n  function typed 1\nz/new.py\n  function new 1"


async def test_excerpt_is_attached_and_unsupported_image_fails_turn(capture_attachments, agent_for):
    assert (
        await capture_attachments("Why?", files=[Excerpt('The "log"', "boom")])
        == "<excerpt label=\"The 'log'\">\nboom\n</excerpt>"
    )
    result = await (await agent_for()).run("What is this?", files=[Image("image/png", "AAAA")])
    assert result.reason == "failed" and "not known to support images" in result.error.message


async def get_completions(agent, text):
    """Return the completion values for `text`, and assert that they replace it from its last `@`."""
    completions = await agent.complete_input(text)
    assert completions.start == text.rindex("@")
    return [item.value for item in completions.items]


async def test_completion_is_fuzzy_and_ranks_file_name_matches_first(project, agent_for):
    names = ["src/Session.py", "src/test_session.py", "sessions/x.py", "s/e/s/s.py", "src/subprocess.py", "other.py"]
    agent = await agent_for(create_repository(project, dict.fromkeys(names, "")))
    assert await get_completions(agent, "see @sess") == [
        "@sessions/",
        "@src/Session.py",
        "@src/test_session.py",
        "@sessions/x.py",
        "@src/subprocess.py",
        "@s/e/s/s.py",
    ]
    assert await get_completions(agent, "@sessx") == ["@sessions/x.py"]
    assert (await get_completions(agent, "@"))[:3] == ["@diff", "@other.py", "@s/"]
    assert await get_completions(agent, r"@[^\]*") == []


@pytest.mark.parametrize("create_tree", [write_files, create_repository])
async def test_completion_offers_only_existing_readable_files(project, agent_for, create_tree):
    agent = await agent_for(create_tree(project, {"gone.txt": "", ".gitignore": "build\n"}), posture="ask")
    assert await get_completions(agent, "@txt") == ["@gone.txt"]
    write_files(project, {"new one.txt": "", "build/out.txt": "", ".env": ""})
    (project / "gone.txt").unlink()
    assert await get_completions(agent, "@txt") == await get_completions(agent, '@"new o') == ['@"new one.txt"']
    assert await get_completions(agent, "@build/") == ["@build/out.txt"]
    assert await get_completions(agent, "@.env") == []


async def test_completion_in_subdirectory_attaches_the_completed_file(project, agent_for, capture_attachments):
    create_repository(project, {"a.py": "TOP", "sub/a.py": "NEAR", "lib/a.py": "FAR"})
    values = await get_completions(await agent_for(project / "sub"), "@a.py")
    assert values == ["@a.py", "@../a.py", "@lib/a.py"]
    for value, text in zip(values, ("NEAR", "TOP", "FAR"), strict=True):
        assert text in await capture_attachments(value, project / "sub")
