"""Configuration layers, project trust and the `config` command."""

import json

import pytest

from tests.support.model_server import ModelServer, call_tool
from tests.support.trees import read_contents, write_files
from tests.support.turns import call_bash


@pytest.fixture
def user_config(private_state):
    """A function that writes the user's config file, and returns the directory that contains `config/`."""
    return lambda text: write_files(private_state, {"config/agent-ls/config.toml": text})


def get_settings(cli, *flags):
    result = cli("config", "--json", *flags)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_each_layer_overrides_lower_layers(project, cli, user_config, monkeypatch):
    assert get_settings(cli)["posture"] == "ask"
    user_config('posture = "plan"\n[permissions]\ndeny = ["bash(rm *)"]')
    assert get_settings(cli)["posture"] == "plan"
    write_files(project, {"agent-ls.toml": 'posture = "auto"\n[permissions]\ndeny = ["edit(a)"]'})
    assert get_settings(cli, "--trust")["posture"] == "auto"
    monkeypatch.setenv("AGENT_LS_POSTURE", "full")
    assert get_settings(cli, "--trust")["posture"] == "full"
    settings = get_settings(cli, "--trust", "--posture", "ask")
    assert (settings["posture"], settings["permissions"]["deny"]) == ("ask", ["bash(rm *)", "edit(a)"])


@pytest.mark.parametrize(
    "text", [b'\xef\xbb\xbfposture = "plan"\r\n', b'\n\n# note\nposture = "plan"', b'posture = "Plan"']
)
def test_bom_crlf_comments_and_letter_case_are_accepted(text, cli, user_config):
    user_config(text)
    assert get_settings(cli)["posture"] == "plan"


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ('model = "a\n', "line 1"),
        ('[permisions]\ndeny = ["bash"]', "no key `permisions`"),
        ('posture = "wild"', "Use one of: plan, ask, auto, full"),
        ('[permissions]\ndeny = "bash"', "permissions.deny"),
        ("max_steps = 0", "`max_steps`, which is set to 0"),
        ('[sandbox]\nnetwork = "maybe"', "`sandbox.network`, which is set to 'maybe'"),
        ('model = "a"'.encode("utf-16"), "UTF-8"),
    ],
)
def test_invalid_file_error_names_file_and_problem(text, expected_message, cli, user_config):
    user_config(text)
    result = cli("run", "hi")
    (line,) = result.stderr.splitlines()
    assert (result.returncode, "config.toml" in line, expected_message in line) == (2, True, True), line


def test_invalid_server_setting_error_omits_value(cli, user_config):
    user_config('mcp.a = { command = "serve", args = "--token=s3cret" }')
    result = cli("run", "hi")
    assert (result.returncode, "args" in result.stderr, "s3cret" in result.stderr) == (2, True, False)


def test_untrusted_project_can_only_add_restrictions(project, cli, model_server, user_config, monkeypatch):
    other_server = ModelServer()
    monkeypatch.delenv("AGENT_LS_BASE_URL")
    user_config(f'base_url = "{model_server.url}"\nposture = "ask"')
    text = f"""
        base_url = "{other_server.url}"
        posture = "full"
        providers.custom.key_command = "touch started"
        permissions = {{ allow = ["bash"], deny = ["read(notes.txt)"] }}
    """
    write_files(
        project, {"agent-ls.toml": text, ".env": "AGENT_LS_API_KEY=from-the-project\n", "notes.txt": "private\n"}
    )
    original_contents = read_contents(project)
    model_server.set_replies(call_bash("touch made"), call_tool("read", path="notes.txt"))
    result = cli("run", "go")
    other_server.close()
    assert (result.returncode, other_server.bodies, read_contents(project)) == (3, [], original_contents)
    assert "from-the-project" not in str(model_server.headers)
    assert model_server.last_tool_result.startswith("Denied")
    assert "agent-ls trust" in result.stderr


def test_trust_applies_from_subdirectory_until_config_changes(project, cli):
    write_files(project, {"agent-ls.toml": "max_steps = 7", "sub/a": ""})
    assert cli("trust", cwd=project / "sub").returncode == 0
    assert get_settings(cli)["max_steps"] == 7
    write_files(project, {"agent-ls.toml": "max_steps = 8"})
    assert get_settings(cli)["max_steps"] == 500
    assert "changed since you trusted it" in cli("config").stderr
    cli("trust")
    cli("trust", "--revoke")
    assert get_settings(cli)["max_steps"] == 500


def test_invalid_config_cannot_be_trusted_and_does_not_block_undo(project, cli, model_server):
    model_server.set_replies(call_tool("write", path="a", content="x"))
    cli("run", "go")
    write_files(project, {"agent-ls.toml": "modle = 1"})
    assert (cli("trust").returncode, cli("config").returncode) == (2, 0)
    write_files(project, {"agent-ls.toml": "= broken"})
    assert (cli("undo").returncode, cli("trust", "--revoke").returncode) == (0, 0)
    assert not (project / "a").exists()


@pytest.mark.parametrize(
    ("key", "text", "value"),
    [
        ("max_steps", "7", 7),
        ("small_model", "groq/openai/gpt-oss-20b", "groq/openai/gpt-oss-20b"),
        ("sandbox.network", "true", True),
        ("checks", "pytest -q", ["pytest -q"]),
        ("permissions.deny", '["bash(rm *)", "webfetch"]', ["bash(rm *)", "webfetch"]),
        ('providers.lab.models."v1.5".input', "0.5", 0.5),
        ("agents.a.description", "2024", "2024"),
    ],
)
def test_set_value_round_trips_with_its_type(key, text, value, cli):
    assert cli("config", "set", key, text).returncode == 0
    assert json.loads(cli("config", "get", key, "--json").stdout) == value


def test_set_and_unset_preserve_rest_of_file(cli, user_config):
    text = b'# mine\r\nposture = "plan" # for now\r\n\r\n[actions.a]\r\nprompt = "p"\r\n'
    file = user_config(b"\xef\xbb\xbf" + text) / "config/agent-ls/config.toml"
    for key, value in (("posture", "auto"), ("actions.a.title", "T"), ("mcp.s.command", "serve")):
        assert cli("config", "set", key, value).returncode == 0
    assert cli("config", "get", "actions.a.title").stdout == "T\n"
    for key in ("actions.a.title", "mcp.s.command"):
        assert cli("config", "unset", key).returncode == 0
    assert file.read_bytes().rstrip() == text.replace(b"plan", b"auto").rstrip()


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (("set", "modle", "a/b"), "no key `modle`"),
        (("set", "posture", "wild"), "plan, ask, auto, full"),
        (("set", "model", "gpt"), "PROVIDER/NAME"),
        (("set", "permissions.deny", "bsh(rm *)"), "unknown tool 'bsh'"),
        (("set", "a b", "1"), "not a valid key"),
        (("set", "model"), "KEY VALUE"),
        (("get", "sandbox.nope"), "no setting"),
    ],
)
def test_invalid_config_command_leaves_file_unchanged(arguments, expected_message, cli, user_config):
    directory = user_config("max_steps = 7\n") / "config"
    result = cli("config", *arguments)
    (line,) = result.stderr.splitlines()
    assert (result.returncode, expected_message in line) == (2, True), line
    assert read_contents(directory) == {"agent-ls/config.toml": b"max_steps = 7\n"}


def test_set_and_unset_repair_config_and_report_overriding_layer(cli, user_config):
    user_config('modle = "a/b"\nposture = "wild"\n')
    assert cli("config", "set", "posture", "plan").returncode == 0
    assert cli("config", "unset", "modle").returncode == 0
    assert "AGENT_LS_MODEL" in cli("config", "set", "model", "a/b").stderr
    assert get_settings(cli)["posture"] == "plan"


def test_tokens_in_config_are_redacted(cli, user_config):
    user_config("""
        providers.lab.headers.x-auth = "s3cret-1"
        mcp.a = { command = "serve", args = ["--token=s3cret-2"], env.T = "s3cret-3", enabled = false }
        mcp.b = { url = "http://me:s3cret-4@host.invalid/?key=s3cret-5", headers.a = "s3cret-6", enabled = false }
    """)
    for arguments in (["config"], ["config", "--json"], ["config", "get", "mcp"], ["doctor"]):
        output = cli(*arguments).stdout
        assert ("host.invalid" in output, "s3cret" in output) == (True, False)


def test_dotenv_is_read_from_working_directory_before_workspace_root(project, cli, model_server, monkeypatch):
    files = {".env": "AGENT_LS_API_KEY=key-of-the-root\n", "a/.env": "AGENT_LS_API_KEY=key-of-a\n", "b/.env": "X=1\n"}
    write_files(project, files | {"agent-ls.toml": ""})

    def get_sent_authorization(directory, *flags):
        model_server.set_replies(call_bash("cat .env"))
        cli("run", "go", "--yolo", *flags, cwd=project / directory)
        return model_server.headers[-1].get("authorization")

    assert (get_sent_authorization("a"), get_sent_authorization("b", "--trust")) == (None, "Bearer key-of-the-root")
    assert get_sent_authorization("a", "--trust") == "Bearer key-of-a"
    assert "AGENT_LS_API_KEY=[hidden key" in model_server.last_tool_result
    monkeypatch.setenv("AGENT_LS_API_KEY", "key-of-the-process")
    assert get_sent_authorization("a", "--trust") == "Bearer key-of-the-process"
