"""The `bash` tool: working directory, input, exit status, environment and PATH."""

import os
import subprocess
import sys

import pytest

from agent_ls.events import ToolOutput
from tests.support.model_server import call_tool


async def test_command_runs_in_bash_at_workspace_root_without_shared_state(shell, project, write_script):
    (project / "sub").mkdir()
    await shell.check_output("cd sub && export LEFT=1 && touch made")
    assert await shell.check_output(write_script("[[ -z $LEFT ]] && pwd")) == str(project)
    assert (project / "sub" / "made").exists()


async def test_failure_reports_interleaved_streams_and_exit_code(shell, write_script):
    result = await shell.run_bash(write_script("echo one; echo two >&2; echo three; exit 7"))
    assert (result.status, result.output) == ("error", "one\ntwo\nthree\nExit code 7.")


async def test_termination_by_signal_is_reported_as_failure(shell, write_script):
    assert (await shell.run_bash(write_script("kill -KILL $$"))).output.endswith("Exit code 137.")


async def test_command_has_no_stdin_terminal_or_pager(shell, write_script):
    code = 'cat; read -r line || echo "no input"; (: </dev/tty) 2>/dev/null || echo "no terminal"; echo $GIT_PAGER'
    assert await shell.check_output(write_script(code)) == "no input\nno terminal\ncat"


async def test_pipeline_exits_when_its_reader_exits(shell, write_script):
    assert await shell.check_output(write_script("yes | head -1")) == "y"


@pytest.mark.parametrize(
    ("command", "expected_reason"),
    [(" ", "empty"), ("echo a\0b", "NUL"), ("echo " + "a" * 3_000_000, "too long")],
    ids=["blank", "nul", "huge"],
)
async def test_invalid_command_is_rejected_with_reason(open_shell, command, expected_reason):
    result = await (await open_shell(context_window=10_000_000)).run_bash(command)
    assert result.status != "ok"
    assert expected_reason in result.output


async def test_output_is_streamed_while_command_runs(shell, project, write_script, model_server):
    """The command continues only after its first line has reached the frontend."""
    model_server.set_replies(
        call_tool("bash", command=write_script("echo first; until [ -e seen ]; do sleep 0.01; done; printf last"))
    )
    deltas = []
    async for event in shell.agent.stream("Go."):
        if isinstance(event, ToolOutput):
            deltas.append(event.delta)
            (project / "seen").touch()
    assert deltas == ["first\n", "last"]


async def test_provider_keys_are_removed_from_every_variable(open_shell, posture, monkeypatch, write_script):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-made-up-0123456789")
    monkeypatch.setenv("HEADER", "Bearer sk-made-up-0123456789")
    monkeypatch.setenv("ORDINARY", "kept")
    shell = await open_shell(posture, sandbox={"env": ["OPENAI_API_KEY"]})
    assert (
        await shell.check_output(write_script('echo "${OPENAI_API_KEY-none} ${HEADER-none} $ORDINARY"'))
        == "none none kept"
    )


async def test_variable_with_non_identifier_name_is_inherited(open_shell, posture, monkeypatch, write_script):
    monkeypatch.setenv("npm_config_@scope:registry", "kept")
    assert await (await open_shell(posture)).check_output(write_script("printenv npm_config_@scope:registry")) == "kept"


async def test_undo_reverts_command_changes(shell, project):
    (project / "a.txt").write_text("old\n")
    await shell.check_output("echo new > a.txt")
    await shell.agent.undo()
    assert (project / "a.txt").read_text() == "old\n"


async def test_patch_sent_to_bash_is_applied(open_shell, project):
    patch = "*** Begin Patch\n*** Add File: a.txt\n+hello\n*** End Patch"
    await (await open_shell()).check_output(f"apply_patch <<'EOF'\n{patch}\nEOF")
    assert (project / "a.txt").read_text() == "hello\n"


async def test_read_only_git_does_not_run_fsmonitor_or_write_index(open_shell, project):
    setup_command = (
        "git init -q; echo a > a; git add a; git config core.fsmonitor 'touch ran; false'; touch -t 200101010000 a"
    )
    subprocess.run(setup_command, shell=True, cwd=project, check=True)
    index = (project / ".git" / "index").read_bytes()
    assert await (await open_shell("plan")).check_output("git status --short") == "A  a"
    assert (project / ".git" / "index").read_bytes() == index


async def test_project_program_cannot_shadow_bash(open_shell, project, monkeypatch):
    (project / "bin").mkdir()
    (project / "bin" / "bash").write_text("#!/bin/sh\necho shadowed\n")
    (project / "bin" / "bash").chmod(0o755)
    monkeypatch.setenv("PATH", f"{project}/bin:{os.environ['PATH']}")
    assert await (await open_shell("plan")).check_output("echo real") == "real"


class TestLoginPath:
    @pytest.fixture(autouse=True)
    def editor_environment(self, home, monkeypatch):
        """The environment of a process that an editor started, whose PATH lacks what .bashrc adds."""
        monkeypatch.setenv("SHELL", "/bin/bash")
        monkeypatch.setenv("PATH", f"{os.path.dirname(sys.executable)}:/usr/bin:/bin")
        monkeypatch.delenv("SHLVL", raising=False)
        (home / ".bash_profile").write_text(". ~/.bashrc\n")
        (home / ".bashrc").write_text(
            '[[ $- == *i* ]] || return\nprintf welcome\necho x >> ~/queries\nexport PATH="$HOME/tools:/usr/bin:/bin"\n'
        )

    async def test_login_path_is_appended_and_cached(self, open_shell, home, write_script):
        for _ in range(2):
            shell = await open_shell()
            for _ in range(2):
                assert await shell.check_output(write_script("echo $PATH")) == f"{os.environ['PATH']}:{home}/tools"
        assert (home / "queries").read_text() == "x\n"

    async def test_login_path_precedes_system_only_path(self, open_shell, home, write_script, monkeypatch):
        monkeypatch.setenv("PATH", "/usr/bin:/bin")
        assert await (await open_shell()).check_output(write_script("echo $PATH")) == f"{home}/tools:/usr/bin:/bin"

    async def test_cache_is_invalidated_when_startup_file_changes(self, open_shell, home, write_script):
        await (await open_shell()).check_output("true")
        (home / ".bashrc").write_text("PATH=$HOME/newer:/usr/bin:/bin\n")
        assert (await (await open_shell()).check_output(write_script("echo $PATH"))).endswith(f":{home}/newer")

    async def test_hanging_login_shell_times_out(self, open_shell, home, sleep_processes, write_script):
        (home / ".bashrc").write_text(sleep_processes.command)
        assert (await (await open_shell()).check_output(write_script("echo $PATH"))).startswith(os.environ["PATH"])
        assert not sleep_processes.find_pids()
