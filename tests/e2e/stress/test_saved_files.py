"""Each variant of encoding, line endings and whitespace behaves like plain UTF-8, or gives an error with the cause."""

import unicodedata

import pytest

from agent_ls.config import load_config
from agent_ls.errors import UsageError
from agent_ls.policy import Policy
from agent_ls.providers.auth.keys import find_key
from agent_ls.shell.sandbox import is_sandbox_available
from tests.support.model_server import call_tool
from tests.support.trees import write_files
from tests.support.turns import call_edit, call_patch, run_scripted_turn

UTF_8_ENCODERS = {
    "plain": str.encode,
    "BOM and CRLF": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "mixed endings": lambda text: text.replace("\n", "\r\n", 2).encode(),
    "no final newline": lambda text: text.rstrip().encode(),
    "extra whitespace": lambda text: ("\n \n" + text.replace("\n", " \t\n") + "\n\n").encode(),
}
ENCODERS = UTF_8_ENCODERS | {"PowerShell": lambda text: text.replace("\n", "\r\n").encode("utf-16")}
SKILL_PATH = ".agents/skills/release/SKILL.md"
SOURCE_TEXT = "# café\nx = 1\ny = 2\nz = 3\n"


def normalize_to_nfd(text):
    return unicodedata.normalize("NFD", text)


async def get_prompt_and_warnings(agent, model_server):
    """Run a turn, and return its system prompt and the text of its notices."""
    warnings = [event.text async for event in agent.stream("go") if event.type == "notice"]
    return model_server.requests[-1]["messages"][0]["content"], warnings


def load_key_from_dotenv(project, content):
    """Write `content` to `.env`, and return the Groq API key that is loaded from it."""
    return find_key("groq", load_config(write_files(project, {".env": content}), trust=True)).value


@pytest.mark.parametrize("variant", UTF_8_ENCODERS)
def test_config_is_parsed_in_each_utf_8_variant(variant, project):
    write_files(
        project, {"agent-ls.toml": ENCODERS[variant]('posture = "Auto"\n[permissions]\ndeny = ["read(données)"]\n')}
    )
    settings = load_config(project, trust=True).settings
    assert (settings.posture, *settings.permissions.deny) == ("auto", "read(données)")


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_config_that_is_not_utf_8_is_rejected(encoding, project):
    with pytest.raises(UsageError, match=r"agent-ls\.toml is not UTF-8"):
        load_config(write_files(project, {"agent-ls.toml": "# café\n".encode(encoding)}))


@pytest.mark.parametrize(
    ("rule_name", "disk_name"), [("clés", normalize_to_nfd("clés")), (normalize_to_nfd("clés"), "clés")]
)
@pytest.mark.parametrize("kind", ["deny", "secrets"])
def test_path_restriction_ignores_unicode_normalization(kind, rule_name, disk_name, project):
    for pattern, path in ((rule_name, disk_name), (f"{rule_name}/**", f"{disk_name}/a.txt")):
        permissions = {kind: [f"read({pattern})" if kind == "deny" else pattern]}
        policy = Policy(load_config(project, {"permissions": permissions}), is_sandbox_available)
        assert policy.is_hidden(project / path)
        assert not policy.is_hidden(project / "cles")


@pytest.mark.parametrize("variant", ENCODERS)
def test_dotenv_is_parsed_in_each_variant(variant, project):
    assert load_key_from_dotenv(project, ENCODERS[variant]("GROQ_API_KEY=sk-1\nNAME=José\n")) == "sk-1"


@pytest.mark.parametrize(
    "line", [b"groq_api_key=sk-1", b"export GROQ_API_KEY = 'sk-1' # caf\xe9", b"A: b\nGROQ_API_KEY=sk-1"]
)
def test_dotenv_accepts_alternative_syntax(line, project):
    assert load_key_from_dotenv(project, line) == "sk-1"


@pytest.mark.parametrize("line", ["GROQ_API_KEY: sk-1", 'GROQ_API_KEY="sk-1', "set GROQ_API_KEY=sk-1"])
def test_malformed_dotenv_line_reports_the_variable_but_not_its_value(line, project):
    with pytest.raises(UsageError, match=r"GROQ_API_KEY in .*\.env") as error_info:
        load_key_from_dotenv(project, f"A=1\n\n{line}\n")
    assert "sk-1" not in str(error_info.value)


@pytest.mark.parametrize("variant", ENCODERS)
async def test_instructions_and_skills_are_loaded_in_each_variant(variant, project, agent_for, model_server):
    files = {"AGENTS.md": "Say café.\n@more.md\n", "more.md": "Be brief.\n"}
    files[SKILL_PATH] = "---\nname: release\ndescription: >\n  Ship it,\n  José.\n---\nTag it.\n"
    write_files(project, {name: ENCODERS[variant](text) for name, text in files.items()})
    prompt, warnings = await get_prompt_and_warnings(await agent_for(), model_server)
    assert "Say café. Be brief. </instructions>" in " ".join(prompt.split())
    assert "- release: Ship it, José.\n" in prompt
    assert (warnings, "\r" in prompt, "\ufeff" in prompt) == ([], False, False)


async def test_instructions_in_a_legacy_encoding_are_loaded_with_a_warning(project, agent_for, model_server):
    write_files(project, {"AGENTS.md": "Say café.\n".encode("cp1252")})
    prompt, [warning] = await get_prompt_and_warnings(await agent_for(), model_server)
    assert "Say caf\ufffd." in prompt
    assert warning.startswith("AGENTS.md is not UTF-8")


@pytest.mark.parametrize("yaml_value", ["true", "True", "yes", "'on'"])
async def test_disable_model_invocation_accepts_each_spelling_of_true(yaml_value, project, agent_for, model_server):
    write_files(project, {SKILL_PATH: f"---\ndescription: Ship it.\ndisable-model-invocation: {yaml_value}\n---\n"})
    prompt, warnings = await get_prompt_and_warnings(await agent_for(), model_server)
    assert ("Ship it." in prompt, warnings) == (False, [])


@pytest.mark.parametrize("variant", sorted(ENCODERS.keys() - {"extra whitespace"} | {"cp1252"}))
async def test_edit_and_undo_preserve_encoding_and_line_endings(variant, project, agent_for, model_server):
    encode = ENCODERS.get(variant, lambda text: text.encode(variant))
    write_files(project, {"a.py": encode(SOURCE_TEXT)})
    calls = (
        call_edit("a.py", "x = 1\ny", "x = 4\ny"),
        call_patch("*** Update File: a.py", "@@", " y = 2", "-z = 3", "+z = 5"),
    )
    agent = await agent_for()
    await run_scripted_turn(agent, model_server, *calls)
    assert (project / "a.py").read_bytes() == encode(SOURCE_TEXT.replace("1", "4").replace("3", "5"))
    await agent.undo()
    assert (project / "a.py").read_bytes() == encode(SOURCE_TEXT)


@pytest.mark.parametrize(
    ("content", "call", "expected_cause"),
    [
        (SOURCE_TEXT.replace("\n", "\r").encode(), call_edit("a.py", "x = 1\ny", "y"), "lone CR"),
        (normalize_to_nfd(SOURCE_TEXT).encode(), call_edit("a.py", "# café\nx", "x"), "e\u0301 (U+0065 U+0301)"),
        (SOURCE_TEXT.encode(), call_edit("a.py", normalize_to_nfd("# café\nx"), "x"), "é (U+00E9)"),
        (SOURCE_TEXT.encode("cp1252"), call_edit("a.py", "x = 1", "x = 'thé'"), "not UTF-8"),
        (SOURCE_TEXT.encode("cp1252"), call_tool("write", path="a.py", content="# caf\ufffd\n# thé\n"), "not UTF-8"),
    ],
    ids=["CR", "decomposed", "composed", "mixing by edit", "mixing by write"],
)
async def test_failed_edit_reports_the_encoding_problem(
    content, call, expected_cause, project, agent_for, model_server
):
    write_files(project, {"a.py": content})
    await run_scripted_turn(await agent_for(), model_server, call_tool("read", path="a.py"), call)
    assert expected_cause in model_server.last_tool_result
    assert (project / "a.py").read_bytes() == content
