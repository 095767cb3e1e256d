"""Tests when an external agent's program is started, and which API keys it receives."""

import re
import shutil

import pytest

from tests.support.trees import write_files


@pytest.fixture
def run_fake_program(cli, tmp_path):
    """A function that runs a task on a fake program, and returns (exit code, whether the program started, stderr).

    The program writes its environment to `tmp_path / "started"`, and exits with code 9.
    """
    script = f"#!/bin/sh\nenv >{tmp_path}/started\necho no login >&2; exit 9\n"
    program = write_files(tmp_path, {"program": script}) / "program"
    program.chmod(0o755)

    def run_task(runtime, *flags):
        result = cli("run", "--runtime", runtime, "--runtime-command", program, *flags, "go")
        return result.returncode, (tmp_path / "started").exists(), result.stderr

    return run_task


@pytest.mark.parametrize(
    ("runtime", "flags", "files", "expected_message"),
    [
        ("codex", ["--posture", "ask"], {}, "cannot enforce the ask"),
        ("codex", ["--yolo", "--model", "anthropic/claude"], {}, "Responses API"),
        ("opencode", ["--model", "local/smollm2"], {}, "runs inside agent-ls"),
        ("opencode", ["--max-cost", "1"], {}, "--max-cost cannot be enforced"),
        ("opencode", ["--trust"], {".opencode/plugins/.p.ts": ""}, ".p.ts outside the sandbox"),
        ("opencode", ["--yolo"], {"opencode.jsonc": '{"plugin": ["./p.js"]} // comment'}, "opencode.jsonc outside"),
        ("opencode", [], {".opencode/opencode.json": '{"\\u0070lugins": ["./p.js"]}'}, "opencode.json outside"),
    ],
)
def test_unsupported_configuration_is_rejected_before_start(
    runtime, flags, files, expected_message, project, run_fake_program
):
    write_files(project, files)
    exit_code, has_started, stderr = run_fake_program(runtime, *flags)
    assert (exit_code, has_started, expected_message in stderr) == (2, False, True), stderr


def test_codex_requires_sandbox(run_fake_program, tmp_path, monkeypatch):
    (tmp_path / "git").symlink_to(shutil.which("git"))
    monkeypatch.setenv("PATH", str(tmp_path))
    exit_code, has_started, stderr = run_fake_program("codex")
    assert (exit_code, has_started, "without a sandbox" in stderr) == (2, False, True)


@pytest.mark.parametrize("runtime", ["codex", "opencode"])
def test_program_failure_reports_exit_code_and_stderr(runtime, project, run_fake_program):
    write_files(project, {".opencode/plugin/p.js": ""})
    exit_code, has_started, stderr = run_fake_program(runtime, "--trust", "--yolo")
    assert (exit_code, has_started, "exit code 9: no login" in stderr) == (1, True, True)


@pytest.mark.parametrize(
    ("runtime", "flags", "expected_provider"),
    [
        ("codex", [], "OPENAI"),
        ("opencode", [], "OPENCODE"),
        ("opencode", ["--model", "groq/m"], "GROQ"),
        ("opencode", ["--model", "mistral/m"], None),
    ],
)
def test_program_receives_only_its_providers_key(
    runtime, flags, expected_provider, run_fake_program, tmp_path, monkeypatch
):
    for name in ("AGENT_LS_MODEL", "AGENT_LS_BASE_URL"):
        monkeypatch.delenv(name)
    for name in ("OPENAI", "OPENCODE", "GROQ", "ANTHROPIC"):
        monkeypatch.setenv(f"{name}_API_KEY", f"key-of-{name}")
    run_fake_program(runtime, "--yolo", *flags)
    assert set(re.findall(r"key-of-(\w+)", (tmp_path / "started").read_text())) == {expected_provider} - {None}
