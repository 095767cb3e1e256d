"""Discovery, loading and permissions of Agent Skills."""

import re
import shutil
from importlib import metadata
from pathlib import Path

import pytest
import yaml

from tests.support.model_server import call_tool
from tests.support.trees import create_repository, write_files
from tests.support.turns import call_bash, run_scripted_turn


def build_skill_text(name, description="Does it", body="BODY", extra_fields=""):
    """Return the text of a SKILL.md. `extra_fields` are further lines of front matter."""
    return f"---\nname: {name}\ndescription: {description}\n{extra_fields}---\n\n{body}\n"


async def test_only_description_is_sent_until_skill_is_loaded(project, model_server, agent_for):
    write_files(
        project,
        {".claude/skills/ship/SKILL.md": build_skill_text("ship", "Make a release"), ".claude/skills/ship/a.md": ""},
    )
    [loaded] = await run_scripted_turn(await agent_for(posture="plan"), model_server, call_tool("skill", name="ship"))
    assert b"- ship: Make a release" in model_server.bodies[0] and b"BODY" not in model_server.bodies[0]
    assert loaded.output == "[Follow the skill ship. Paths in it are relative to .claude/skills/ship/.]\nBODY"


async def test_bundled_skills_load(model_server, agent_for):
    names = ["code-review", "debugging", "writing-tests", "nothing"]
    *loaded, unknown = await run_scripted_turn(
        await agent_for(), model_server, *(call_tool("skill", name=name) for name in names)
    )
    assert all(result.status == "ok" and "\n4. **" in result.output for result in loaded)
    assert unknown.output.endswith("Use one of: code-review, debugging, writing-tests.")


async def test_nearest_skill_takes_precedence(project, home, user_config_directory, capture_prompt):
    files = {
        ".agents/skills/a/SKILL.md": build_skill_text("a", "root"),
        "sub/.github/skills/a/SKILL.md": build_skill_text("a", "near"),
    }
    create_repository(project, files | {".opencode/skills/group/b/SKILL.md": build_skill_text("b", "project")})
    write_files(
        home,
        {
            ".agents/skills/b/SKILL.md": build_skill_text("b", "user"),
            ".claude/skills/c/SKILL.md": build_skill_text("c", "user"),
        },
    )
    write_files(user_config_directory, {"skills/debugging/SKILL.md": build_skill_text("debugging", "user")})
    descriptions = dict(re.findall(r"(?m)^- (a|b|c|debugging): (.*)", (await capture_prompt(project / "sub"))[0]))
    assert descriptions == {"a": "near", "b": "project", "c": "user", "debugging": "user"}


@pytest.mark.parametrize(
    "text",
    [
        build_skill_text("a", "Use when: C# fails"),
        build_skill_text("a  # the name", '"Use when: C# fails"'),
        build_skill_text(
            "'a'", ">-\n  Use when:\n  C# fails", extra_fields="metadata:\n  description: other\nallowed-tools: [Bash\n"
        ),
        build_skill_text("a", "\n  Use when: C#\n  fails"),
        "\ufeff\r\n" + build_skill_text("a", "Use when: C# fails").replace("\n", " \r\n"),
        build_skill_text("a", "Use when: C# fails").replace("\n", "\r"),
        "---\nDescription: Use when: C# fails\n---",
        build_skill_text("a", "Use when: C# fails").encode("utf-16"),
    ],
)
async def test_front_matter_variants_are_parsed(project, capture_prompt, text):
    system_prompt, warnings = await capture_prompt(write_files(project, {".agents/skills/a/skill.md": text}))
    assert "\n- a: Use when: C# fails\n" in system_prompt and not warnings


async def test_invalid_skill_causes_warning_and_others_load(project, capture_prompt):
    texts = {
        "bare": "No header",
        "quote": build_skill_text("quote", '"unclosed'),
        "loud": build_skill_text("Loud Name"),
        "binary": b"\0",
    }
    texts["deep"] = build_skill_text("deep", '"x"\n? ' + "[" * 1000)
    system_prompt, warnings = await capture_prompt(
        write_files(project, {f".agents/skills/{n}/SKILL.md": text for n, text in texts.items()})
    )
    assert "- loud-name: Does it" in system_prompt and len(warnings) == 5
    for name, cause in {"bare": "`description`", "quote": "not valid YAML", "binary": "binary file"}.items():
        assert any(f".agents/skills/{name}/SKILL.md" in warning and cause in warning for warning in warnings)


async def test_slash_command_sends_skill_with_request(project, model_server, agent_for):
    user_only_skill = build_skill_text(
        "ship-2", body="Release $ARGUMENTS now.", extra_fields="disable-model-invocation: true\n"
    )
    model_only_skill = build_skill_text("lore", extra_fields="user-invocable: false\n")
    write_files(
        project,
        {
            ".agents/skills/ship-2/SKILL.md": user_only_skill,
            ".agents/skills/lore/SKILL.md": model_only_skill,
            "a.txt": "ATTACHED",
        },
    )
    agent = await agent_for()
    assert {"/ship-2", "/lore"} & {option.value for option in agent.list_commands()} == {"/ship-2"}
    await agent.run(r"/ship-2 v1\1", files=["a.txt"])
    system_prompt, request = (message["content"] for message in model_server.requests[0]["messages"])
    assert "ship-2" not in system_prompt and "- lore:" in system_prompt
    assert request.startswith("/ship-2 v1") and r"Release v1\1 now." in request and "ATTACHED" in request
    [rejected_result] = await run_scripted_turn(agent, model_server, call_tool("skill", name="ship-2"))
    assert rejected_result.status == "error" and "Only the user" in rejected_result.output
    assert "- `/ship-2` (.agents/skills): Does it" in (await agent.run("/skills")).text


async def test_user_skill_files_are_readable_but_not_writable(
    tmp_path, home, user_config_directory, model_server, agent_for
):
    write_files(
        user_config_directory, {"skills/a/SKILL.md": build_skill_text("a"), "skills/a/ref.md": "REF", "config.toml": ""}
    )
    write_files(
        tmp_path,
        {"dot/b/SKILL.md": build_skill_text("b"), "dot/b/ref.md": "REF", "dot/b/.env": "KEY=1", "dot/other": ""},
    )
    (home / ".claude/skills").mkdir(parents=True)
    (home / ".claude/skills/b").symlink_to(tmp_path / "dot/b")
    (tmp_path / "dot/b/out").symlink_to(tmp_path / "dot/other")
    readable_paths = [user_config_directory / "skills/a/ref.md", home / ".claude/skills/b/ref.md"]
    denied_paths = [user_config_directory / "config.toml", tmp_path / "dot/b/.env", tmp_path / "dot/b/out"]
    writes = [call_tool("write", path=str(path), content="x") for path in readable_paths]
    model_server.set_replies(*(call_tool("read", path=str(path)) for path in readable_paths + denied_paths), *writes)
    events = [event async for event in (await agent_for(posture="auto")).stream("go")]
    assert [event.status for event in events if event.type == "tool_finished"] == ["ok"] * 2 + ["denied"] * 5


@pytest.mark.sandbox
async def test_sandbox_runs_skill_script_and_hides_adjacent_secrets(home, model_server, agent_for):
    if not shutil.which("bwrap"):
        pytest.skip("needs bubblewrap")
    script = 'echo RAN; cat "$HOME/.claude/token" "$HOME/.claude/skills/a/.env"'
    files = {
        "skills/a/SKILL.md": build_skill_text("a"),
        "skills/a/run.sh": script,
        "skills/a/.env": "SECRET",
        "token": "SECRET",
    }
    write_files(home / ".claude", files)
    [result] = await run_scripted_turn(
        await agent_for(posture="auto"), model_server, call_bash("sh ~/.claude/skills/a/run.sh")
    )
    assert "RAN" in result.output and "SECRET" not in result.output


async def test_truncated_skill_reports_continuation_offset(project, model_server, agent_for):
    write_files(
        project, {".agents/skills/a/SKILL.md": build_skill_text("a", body="\n".join(f"step {n}" for n in range(9000)))}
    )
    agent = await agent_for(context_window=1_000_000)
    [loaded] = await run_scripted_turn(agent, model_server, call_tool("skill", name="a"))
    last_step, path, offset = re.search(
        r"step (\d+)\n\[It continues: read (.*) with offset=(\d+)", loaded.output
    ).groups()
    [continuation] = await run_scripted_turn(
        agent, model_server, call_tool("read", path=path, offset=int(offset), limit=1)
    )
    assert continuation.output.startswith(f"{offset}\tstep {int(last_step) + 1}\n")


async def test_published_skills_load_unchanged(home, model_server, agent_for):
    """The skills under test are those in Playwright's wheel."""
    files = [Path(file.locate()) for file in metadata.files("playwright") if file.name == "SKILL.md"]
    assert len(files) >= 3
    for file in files:
        shutil.copytree(file.parent, home / ".agents/skills" / file.parent.name)
    agent = await agent_for(context_window=1_000_000)
    for file in files:
        _, front_matter, body = file.read_text().split("---\n", 2)
        fields = yaml.safe_load(front_matter)
        [loaded] = await run_scripted_turn(agent, model_server, call_tool("skill", name=fields["name"]))
        description = " ".join(fields["description"].split())[:1024]
        assert f"- {fields['name']}: {description}\n" in model_server.requests[0]["messages"][0]["content"]
        assert body.strip()[:40_000] in loaded.output
