"""Pins the command line: arguments, exit codes, `--json` outputs, run files and configuration keys."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

from tests.golden.helpers import (
    assert_golden_json,
    build_error_reply,
    build_text_reply,
    build_tool_call,
    get_shape,
    script_editing_turn,
    write_pausing_workflow,
)

CONFIG_WITH_EVERY_TABLE = """
checks = ["true", { command = "true" }]
[actions.example]
prompt = "Example"
[agents.example]
[mcp.example]
command = "true"
[providers.example.models.example]
"""


def parse_options(help_text):
    """Return each option's flags with its metavar or choices."""
    return sorted(re.findall(r"^  (-\S+(?: \S+)*)", help_text, re.MULTILINE))


def parse_command_help(help_text):
    usage = " ".join(help_text.partition("\n\n")[0].split()[3:])
    tokens = re.findall(r"\[(?:[^\[\]]|\[[^\]]*\])*\]|\S+", usage)
    return {
        "options": parse_options(help_text),
        "positionals": [token for token in tokens if not token.startswith("[-")],
        "mutually_exclusive": [token for token in tokens if " | " in token],
    }


def test_commands_and_arguments(cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "1000")
    monkeypatch.setenv("PYTHON_COLORS", "0")
    main_help = cli("--help").stdout
    commands = re.findall(r"^ {2,4}([a-z]+)  ", main_help, re.MULTILINE)
    with ThreadPoolExecutor(2) as executor:
        arguments = executor.map(lambda command: parse_command_help(cli(command, "--help").stdout), commands)
    assert_golden_json(
        "cli_arguments", {"options": parse_options(main_help), "commands": dict(zip(commands, arguments, strict=True))}
    )


def test_exit_codes_and_error_kinds(cli, model_server):
    write_call = build_tool_call("write", path="new.txt", content="text\n")
    cases = {
        "provider_error": ([build_error_reply(401, "Invalid key")], []),
        "no_changes": ([], ["--require-changes"]),
        "unknown_flag": ([], ["--unknown-flag"]),
        "approval_required": ([write_call], ["--posture", "ask"]),
        "step_limit": ([build_tool_call("ls")], ["--max-steps", "1"]),
    }
    outcomes = {}
    for name, (replies, flags) in cases.items():
        model_server.set_replies(*replies)
        process = cli("run", "--json", *flags, "Task")
        last_event = json.loads(process.stdout.splitlines()[-1])
        outcomes[name] = {"exit_code": process.returncode, "last_event": get_shape(last_event)}
    for command in ("--version", "unknown-command", "redo"):
        outcomes[command] = {"exit_code": cli(command).returncode}
    assert_golden_json("cli_exit_codes", outcomes)


def test_run_events_report_and_session_listings(cli, model_server, project, tmp_path):
    script_editing_turn(model_server, project)
    directory = tmp_path / "artifacts"
    process = cli("run", "--json", "--yolo", "--check", "true", "--trace", "--artifact-dir", directory, "Change it")
    assert process.returncode == 0, process.stderr
    assert_golden_json("run_events", [get_shape(json.loads(line)) for line in process.stdout.splitlines()])
    assert_golden_json(
        "run_files",
        {
            "files": sorted(path.name for path in directory.iterdir()),
            "changes.patch": (directory / "changes.patch").read_text(),
            "report.json": get_shape(json.loads((directory / "report.json").read_text())),
            "trace.json": get_shape(json.loads((directory / "trace.json").read_text())),
        },
    )
    commands = ("status", "sessions", "checkpoints", "undo", "redo", "restore 1")
    outputs = {command: get_shape(json.loads(cli(*command.split(), "--json").stdout)) for command in commands}
    assert_golden_json("cli_session_outputs", outputs)


def test_workflow_events_and_report(cli, model_server, project, tmp_path):
    write_pausing_workflow(model_server, project)
    process = cli("run", "--json", "--yolo", "--workflow", "pausing", "--artifact-dir", tmp_path / "artifacts", "Task")
    assert_golden_json(
        "workflow_run",
        {
            "exit_code": process.returncode,
            "events": [get_shape(json.loads(line)) for line in process.stdout.splitlines()],
            "report.json": get_shape(json.loads((tmp_path / "artifacts" / "report.json").read_text())),
        },
    )


def test_status_during_run(cli, model_server):
    statuses = []

    def record_status(request):
        statuses.append(json.loads(cli("status", "--json").stdout))
        return build_text_reply("Done.")

    model_server.respond = record_status
    assert cli("run", "--yolo", "Task").returncode == 0
    assert_golden_json("cli_status_running", get_shape(statuses[0]["running"]))


def test_setup_command_outputs(cli, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "example-key")
    commands = ("status", "connect --list", "models custom", "permissions --posture plan ls")
    outputs = {command: get_shape(json.loads(cli(*command.split(), "--json").stdout)) for command in commands}
    findings = json.loads(cli("doctor", "--json").stdout)
    # The status and fix of a finding depend on the programs that are installed.
    outputs["doctor"] = {
        "names": sorted({finding["name"] for finding in findings}),
        "keys": sorted({key for finding in findings for key in finding}),
    }
    assert_golden_json("cli_setup_outputs", outputs)


def test_config_keys_and_defaults(cli, monkeypatch, tmp_path):
    monkeypatch.delenv("AGENT_LS_MODEL")
    monkeypatch.delenv("AGENT_LS_BASE_URL")
    config_file = tmp_path / "config.toml"
    config_file.write_text(CONFIG_WITH_EVERY_TABLE)
    defaults = json.loads(cli("config", "--json").stdout)
    settings = json.loads(cli("config", "--json", "--config", config_file).stdout)
    tables = {key: value for key, value in settings.items() if value != defaults[key]}
    assert_golden_json("config", {"defaults": defaults, "table_defaults": tables})
