import itertools
import re
import shutil
import subprocess

import pytest

from tests.support.model_server import call_tool, reply_text
from tests.terminal.tmux import PROMPT

RC_FILES = {"bash": ".bashrc", "zsh": ".zshrc", "fish": ".config/fish/config.fish"}
USER_RC_CONTENTS = {
    "bash": f"PS1='{PROMPT} '\ncommand_not_found_handle() {{ echo \"own handler: $1\"; return 127; }}\n",
    "zsh": f"PS1='{PROMPT} '\ncommand_not_found_handler() {{ echo \"own handler: $1\"; return 127; }}\n",
    "fish": f"function fish_prompt; printf '{PROMPT} '; end\n"
    'function fish_command_not_found; echo "own handler: $argv[1]"; end\n',
}

CONFIRMATION = "[y/N]"


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / ".config"))
    monkeypatch.setenv("SHELL", "/bin/bash")
    monkeypatch.delenv("ZDOTDIR", raising=False)
    return tmp_path


@pytest.mark.parametrize(
    "text", [None, b"", b"a=1\n", b"a=1", b"\xef\xbb\xbf", b"\xef\xbb\xbfa=1\r\n\r\n", b"# caf\xe9\n\n\n"]
)
def test_installing_twice_and_uninstalling_restores_the_file(cli, home, text):
    rc_file = home / ".bashrc"
    if text is not None:
        rc_file.write_bytes(text)
    assert cli("hook", "install").returncode == 0
    installed = rc_file.read_bytes()
    assert installed.startswith(text or b"") and installed.count(b">>> agent-ls hook >>>") == 1
    assert "already" in cli("hook", "install").stdout and rc_file.read_bytes() == installed
    assert cli("hook", "uninstall").returncode == 0
    assert (rc_file.read_bytes() if rc_file.exists() else None) == text


def test_uninstall_preserves_later_lines_the_symlink_and_the_mode(cli, home):
    (link_target := home / "dotfiles-bashrc").write_bytes(b"a=1")
    link_target.chmod(0o640)
    (home / ".bashrc").symlink_to(link_target)
    cli("hook", "install")
    link_target.write_bytes(link_target.read_bytes() + b"b=2\n")
    cli("hook", "uninstall")
    assert (link_target.read_bytes(), link_target.stat().st_mode & 0o777) == (b"a=1\nb=2\n", 0o640)
    assert (home / ".bashrc").is_symlink()


def test_malformed_block_and_unknown_shell_are_rejected(cli, home, monkeypatch):
    (home / ".bashrc").write_bytes(text := b"# >>> agent-ls hook >>>\nmine=1\n")
    result = cli("hook", "uninstall")
    assert result.returncode == 2 and "markers" in result.stderr
    assert (home / ".bashrc").read_bytes() == text
    monkeypatch.setenv("SHELL", "/bin/tcsh")
    assert "no hook for tcsh" in cli("hook", "install").stderr


def test_uninstall_works_with_an_invalid_config(cli, home):
    cli("hook", "install")
    (home / ".config/agent-ls").mkdir(parents=True, exist_ok=True)
    (home / ".config/agent-ls/config.toml").write_text("model = \n")
    assert cli("hook", "uninstall").returncode == 0 and not (home / ".bashrc").exists()


@pytest.mark.terminal
@pytest.mark.parametrize("shell", RC_FILES)
def test_hook_offers_only_typed_commands_to_the_agent(
    shell, home, open_terminal, cli, project, model_server, monkeypatch
):
    if not (program := shutil.which(shell)):
        pytest.skip(f"{shell} is not on PATH")
    monkeypatch.setenv("SHELL", program)
    rc_file = home / RC_FILES[shell]
    rc_file.parent.mkdir(parents=True, exist_ok=True)
    rc_file.write_text(USER_RC_CONTENTS[shell])
    (home / "data/fish/generated_completions").mkdir(parents=True)  # Otherwise fish parses every man page.
    cli("hook", "install")
    status_variable = "$status" if shell == "fish" else "$?"
    terminal = open_terminal(f"{shell} -i", XDG_DATA_HOME=str(home / "data"))

    command_counter = itertools.count()

    def run_command(line, answer=None):
        marker = f"line{next(command_counter)}"
        terminal.enter_line(f"clear; {line}; echo status {status_variable}. {marker}")
        if answer:
            terminal.wait_for_text(f"to agent-ls? {CONFIRMATION}")
            terminal.enter_line(answer)
        return terminal.wait_until(
            lambda screen: re.search(rf"status \d+\. {marker}\n", screen) and screen.endswith(PROMPT)
        )

    assert "own handler: nosuch" in (screen := run_command("nosuch one", "n")) and "status 127." in screen
    (project / "script").write_text("nosuch two\n")
    assert CONFIRMATION not in run_command("source ./script")
    if shell != "fish":  # fish calls the handler outside the pipeline.
        assert CONFIRMATION not in run_command("echo y | nosuch three")
    script = subprocess.run([shell, "-c", f"source {rc_file}; nosuch"], input="y\n", capture_output=True, text=True)
    assert script.returncode == 127 and "agent-ls" not in script.stdout + script.stderr
    assert not model_server.bodies

    run_command(f"source {rc_file}")
    model_server.set_replies(call_tool("write", path="made", content=""), reply_text("The answer."))
    screen = run_command("""nosuch '$(touch hit)' '`touch hit`' --yolo '%s "; touch hit'""", "y")
    assert "The answer." in screen and "status 127." in screen and screen.count("own handler") == 1
    assert 'nosuch $(touch hit) `touch hit` --yolo %s "; touch hit' in model_server.bodies[0].decode().replace("\\", "")
    assert "Denied" in model_server.last_tool_result
    assert [path.name for path in project.iterdir()] == ["script"]
