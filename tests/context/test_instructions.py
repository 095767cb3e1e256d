"""Loading of AGENTS.md and CLAUDE.md files and of the `instructions` setting."""

import subprocess
import sys

import pytest

from tests.conftest import AGENT_LS
from tests.support.model_server import call_tool
from tests.support.trees import create_repository, write_files
from tests.support.turns import call_edit, run_scripted_turn


def is_in_order(text, *parts):
    """Return whether the first occurrences of `parts` in `text` are in the given order."""
    indexes = [text.index(part) for part in parts]
    return indexes == sorted(indexes)


async def test_instructions_are_ordered_from_user_to_root_to_start_directory(
    project, user_config_directory, capture_prompt
):
    write_files(user_config_directory, {"AGENTS.md": "USER"})
    files = {"AGENTS.md": "ROOT", "CLAUDE.md": "OTHER", "a/CLAUDE.md": "MIDDLE", "a/b/AGENTS.md": "NEAR"}
    create_repository(project, files | {"a/b/c/AGENTS.md": "BELOW", "z/AGENTS.md": "ASIDE"})
    system_prompt, warnings = await capture_prompt(project / "a" / "b")
    assert is_in_order(system_prompt, "USER", "ROOT", "OTHER", "MIDDLE", "NEAR")
    assert "BELOW" not in system_prompt and "ASIDE" not in system_prompt and not warnings


@pytest.mark.parametrize("kind", ["copy", "link", "import"])
async def test_claude_file_that_duplicates_agents_file_is_omitted(project, capture_prompt, kind):
    write_files(project, {"AGENTS.md": "RULE\n"})
    if kind == "link":
        (project / "CLAUDE.md").symlink_to("AGENTS.md")
    else:
        write_files(project, {"CLAUDE.md": "RULE\r\n" if kind == "copy" else "@AGENTS.md\n"})
    system_prompt, _ = await capture_prompt()
    assert system_prompt.count("RULE") == system_prompt.count("<instructions") == 1


async def test_imports_are_expanded_once(project, capture_prompt):
    write_files(project, {"CLAUDE.md": "ONE\n@docs/a.md\n@property\nFOUR", "docs/a.md": "TWO\n@../CLAUDE.md\nTHREE"})
    assert "ONE\nTWO\n\nTHREE\n@property\nFOUR" in (await capture_prompt())[0]


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("AGENTS.md", "\ufeffCafé\r\nrule\r\n".encode()),
        ("AGENTS.md", "Café\r\nrule".encode("utf-16")),
        ("agents.md", "\n\nCafé\nrule\n\n".encode()),
    ],
)
async def test_encodings_line_endings_and_name_case_are_normalized(project, capture_prompt, name, data):
    assert f'"{name}">\nCafé\nrule\n</instructions>' in (await capture_prompt(write_files(project, {name: data})))[0]


@pytest.mark.parametrize("target", ["../outside.txt", ".env", ".git/config", "private/notes.txt"])
async def test_project_cannot_import_or_link_restricted_files(project, capture_prompt, target):
    create_repository(project, {"CLAUDE.md": f"@{target}\n"})
    with open(write_files(project, {"private/other": ""}) / target, "a") as file:
        file.write("\n# description: LEAKED\n")
    rules = {"deny": ["read(private/**)"]}
    system_prompt, warnings = await capture_prompt(permissions=rules)
    assert "LEAKED" not in system_prompt and warnings[-1].startswith("Skipped")
    for name in ("AGENTS.md", ".agents/memory/a.md", ".agents/skills/a/SKILL.md"):
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).symlink_to(project / target)
    system_prompt, warnings = await capture_prompt(permissions=rules)
    assert "LEAKED" not in system_prompt and sum(warning.startswith("Skipped") for warning in warnings) == 3


async def test_user_instruction_file_may_be_a_symlink(tmp_path, user_config_directory, capture_prompt):
    user_config_directory.mkdir(parents=True)
    (user_config_directory / "AGENTS.md").symlink_to(
        write_files(tmp_path, {"dotfiles/rules.md": "USER_RULE"}) / "dotfiles/rules.md"
    )
    assert "USER_RULE" in (await capture_prompt())[0]


async def test_long_file_is_truncated_with_warning_and_short_file_is_kept(project, capture_prompt):
    write_files(project, {"AGENTS.md": "word " * 2000, "CLAUDE.md": "SHORT"})
    system_prompt, warnings = await capture_prompt(context_window=8000)
    assert "Read AGENTS.md for the rest" in system_prompt and "SHORT" in system_prompt
    assert warnings == ["Only the first 7,995 of the 9,999 characters of AGENTS.md are sent. Shorten it."]


async def test_setting_accepts_text_files_directories_and_globs(project, home, capture_prompt):
    files = {
        ".cursorrules": "FILE",
        ".cursor/rules/a.mdc": "DIRECTORY",
        "p/x/RULES.md": "DEEP",
        "my rules.md": "SPACED",
    }
    write_files(
        project, files | {"d/a.md": "GLOB", "d/a.txt": "UNMATCHED", ".gitignore": "out", "out/RULES.md": "IGNORED"}
    )
    write_files(home, {"rules.md": "FROM_HOME"})
    entries = [".cursorrules", ".cursor/rules", "d/*.md", "**/RULES.md", "my rules.md", "~/rules.md", "gone.md"]
    system_prompt, warnings = await capture_prompt(instructions=[*entries, "Use and/or sparingly.", "Terse."])
    assert is_in_order(
        system_prompt, "FILE", "DIRECTORY", "GLOB", "DEEP", "SPACED", "FROM_HOME", "Use and/or sparingly.", "Terse."
    )
    assert "UNMATCHED" not in system_prompt and "IGNORED" not in system_prompt
    assert warnings == ["`instructions` names gone.md, but there is no such file. Correct or remove it."]


async def test_nested_instructions_are_sent_once_after_first_access(project, model_server, agent_for):
    write_files(project, {"a/AGENTS.md": "OUTER", "a/b/CLAUDE.md": "INNER", "a/b/x.py": "x = 1\n", "y.py": "y\n"})
    agent = await agent_for()
    await run_scripted_turn(
        agent,
        model_server,
        call_tool("read", path="y.py"),
        call_tool("read", path="a/b/x.py"),
        call_tool("ls", path="a"),
    )
    assert b"OUTER" not in model_server.bodies[1]
    assert is_in_order(model_server.requests[2]["messages"][-1]["content"], "OUTER", "INNER")

    resumed = await agent_for(resume=agent.session.id)
    await run_scripted_turn(resumed, model_server, call_edit("a/b/x.py", "1", "2"))
    assert model_server.bodies[-1].count(b"OUTER") == model_server.bodies[-1].count(b"INNER") == 1


async def test_nested_instructions_are_sent_again_after_undo(project, model_server, agent_for):
    agent = await agent_for(write_files(project, {"a/AGENTS.md": "RULE", "a/x.py": "x = 1\n"}))
    await run_scripted_turn(agent, model_server, call_edit("a/x.py", "1", "2"))
    await agent.undo()
    await run_scripted_turn(agent, model_server, call_tool("read", path="a/x.py"))
    assert model_server.bodies[-1].count(b"RULE") == 1


async def test_attached_file_loads_its_directory_instructions_once(project, model_server, agent_for):
    agent = await agent_for(write_files(project, {"a/AGENTS.md": "RULE", "a/x.py": "x = 1\n"}))
    await run_scripted_turn(agent, model_server, call_tool("read", path="a/x.py"), prompt="Look at @a/x.py")
    await run_scripted_turn(agent, model_server, prompt="Again @a/x.py")
    assert model_server.bodies[0].count(b"RULE") == model_server.bodies[-1].count(b"RULE") == 1


async def test_ignored_directories_and_lowercase_nested_files_are_not_loaded(project, model_server, agent_for):
    write_files(
        project, {".gitignore": "deps", "deps/p/AGENTS.md": "DEPENDENCY", "deps/p/x.js": "x", "docs/agents.md": "PAGE"}
    )
    await run_scripted_turn(
        await agent_for(), model_server, call_tool("read", path="deps/p/x.js") + call_tool("ls", path="docs")
    )
    assert b"DEPENDENCY" not in model_server.bodies[-1] and b"PAGE" not in model_server.bodies[-1]


def test_bash_only_agent_gets_short_prompt_with_project_instructions(project, model_server, cli):
    write_files(project, {"AGENTS.md": "RULE", ".agents/memory/a.md": "FACT"})
    assert cli("run", "--tools", "bash", "go").returncode == 0
    request = model_server.requests[0]
    system_prompt = request["messages"][0]["content"].replace(str(project), "")
    assert [tool["function"]["name"] for tool in request["tools"]] == ["bash"]
    assert (
        "RULE" in system_prompt
        and "FACT" not in system_prompt
        and "skill" not in system_prompt.lower()
        and len(system_prompt) < 350
    )


def test_plain_project_skips_optional_imports_and_keeps_request_small(project, model_server, cli):
    command = [sys.executable, "-X", "importtime", AGENT_LS, "run", "go"]
    imports = subprocess.run(command, cwd=project, capture_output=True, text=True, check=True).stderr
    lazy_modules = ("context.outline", "context.check_detection", "context.repo_map", "tools.web.")
    assert "context.skills" in imports
    assert [
        name for name in (" yaml", " html_to_markdown", "tree_sitter_python", *lazy_modules) if name in imports
    ] == []
    assert len(model_server.bodies[0].replace(str(project).encode(), b"/home/user/project")) < 5540


def test_init_requests_instructions_and_proposes_detected_checks(project, model_server, cli):
    write_files(project, {"Cargo.toml": ""})
    model_server.set_replies(call_tool("write", path="AGENTS.md", content="Run cargo test.\n"))
    assert cli("run", "/init mention the licence").returncode == 0
    user_message = model_server.requests[0]["messages"][1]["content"]
    assert user_message.startswith("/init mention the licence\n") and 'checks = ["cargo test"]' in user_message
    cli("run", "go")
    assert "Run cargo test." in model_server.requests[-1]["messages"][0]["content"]
    assert "read-only" in cli("run", "--posture", "plan", "/init").stderr


@pytest.mark.parametrize(
    "command",
    [
        "cat a/x.py",
        "cd a && false",
        "sed -i s/1/2/ a/x.py",
        "cd a && apply_patch <<'EOF'\n*** Begin Patch\n*** Delete File: x.py\n*** End Patch\nEOF",
    ],
)
async def test_command_loads_instructions_of_directories_in_its_arguments(project, model_server, agent_for, command):
    agent = await agent_for(write_files(project, {"a/AGENTS.md": "RULE", "a/x.py": "x = 1\n", "b/AGENTS.md": "OTHER"}))
    await run_scripted_turn(agent, model_server, call_tool("bash", command=command))
    assert model_server.bodies[-1].count(b"RULE") == 1 and b"OTHER" not in model_server.bodies[-1]


async def test_nested_instructions_over_size_limit_are_deferred(project, model_server, agent_for):
    agent = await agent_for(write_files(project, {f"p{n}/AGENTS.md": f"RULE-{n}. " + "x" * 30_000 for n in range(12)}))
    await run_scripted_turn(agent, model_server, call_tool("bash", command="ls p*"))
    note = model_server.requests[-1]["messages"][-1]["content"]
    assert "RULE-0." in note and len(note) < 100_000
    await run_scripted_turn(agent, model_server, call_tool("ls", path="p9"))
    assert model_server.bodies[-1].count(b"RULE-9. " + b"x" * 30_000) == 1
