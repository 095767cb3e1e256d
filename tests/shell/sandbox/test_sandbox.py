"""The real sandbox, against directories, servers and sockets that these tests make."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from agent_ls.config.paths import get_user_cache_directory, get_user_config_directory, get_user_data_directory
from agent_ls.events import Notice
from agent_ls.shell.sandbox import get_sandbox_error
from tests.support.model_server import call_tool

pytestmark = pytest.mark.sandbox


def run_git(directory, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    subprocess.run(["git", *identity, *map(str, arguments)], cwd=directory, check=True, capture_output=True)


def build_connect_command(address, family="AF_INET"):
    return f'{sys.executable} -c "import socket; socket.socket(socket.{family}).connect({address!r})"'


def write_file(path, text="hunter2\n"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def assert_blocked(result):
    """Assert that the tool call failed, and that its result names the sandbox as a possible cause."""
    assert result.status == "error", result.output
    assert "The sandbox" in result.output
    assert "`unsandboxed`" in result.output


@pytest.fixture
async def shell(open_shell):
    return await open_shell("auto")


@pytest.fixture
def repository(project):
    run_git(project, "init")
    run_git(project, "commit", "--allow-empty", "-m", "First")
    return project


class TestWrites:
    @pytest.mark.parametrize("target", ["../outside", "link/file", "../project-sibling/file", "$HOME/file"])
    async def test_write_outside_workspace_fails(self, home, shell, project, write_script, target):
        sibling = project.with_name("project-sibling")
        sibling.mkdir()
        (project / "link").symlink_to(sibling)
        assert_blocked(await shell.run_bash(write_script(f"echo x > {target}")))
        assert not [*sibling.iterdir(), *home.iterdir(), *project.parent.glob("outside")]

    @pytest.mark.parametrize(
        "code",
        [
            "echo x > .git/hooks/pre-commit",
            "git config core.pager x",
            "mv .git moved",
            "echo x >> agent-ls.toml",
            "mv agent-ls.toml moved",
            "echo x >> .mcp.json",
            "echo x > vendor/lib/.git/config",
            "mv vendor moved",
            "echo x > .husky/pre-commit",
        ],
    )
    async def test_write_to_protected_path_fails(self, repository, shell, write_script, code):
        write_file(repository / "agent-ls.toml", "")
        write_file(repository / ".mcp.json", "{}")
        run_git(repository, "init", "vendor/lib")
        (repository / ".husky").mkdir()
        run_git(repository, "config", "core.hooksPath", ".husky")
        assert_blocked(await shell.run_bash(write_script(code)))
        assert not (repository / "moved").exists()

    async def test_read_only_mount_cannot_be_removed(self, repository, shell, write_script):
        await shell.run_bash(write_script("umount .git || mount -o remount,rw .git || true; touch .git/x"))
        assert not (repository / ".git" / "x").exists()

    async def test_no_mount_points_remain_in_workspace(self, shell, project):
        await shell.check_output("touch made")
        assert os.listdir(project) == ["made"]

    async def test_write_to_configured_writable_directory_succeeds(self, home, open_shell, write_script):
        (home / "data").mkdir()
        await (await open_shell("auto", sandbox={"writable": ["~/data", "~/absent"]})).check_output(
            write_script("touch ~/data/a")
        )
        assert (home / "data" / "a").exists()

    async def test_unsandboxed_write_succeeds_after_approval(self, open_shell, project, write_script):
        shell = await open_shell("auto", approve_all=True)
        await shell.check_output(write_script("touch ../outside"), unsandboxed=True)
        assert len(shell.approvals) == 1
        assert (project.parent / "outside").exists()

    async def test_worktree_can_read_but_not_write_its_repository(self, repository, open_shell, write_script):
        with tempfile.TemporaryDirectory() as directory:
            run_git(repository, "worktree", "add", tree := Path(directory, "tree"))
            shell = await open_shell("auto", root=tree)
            assert await shell.check_output(write_script("git log --format=%s", tree)) == "First"
            assert_blocked(await shell.run_bash(write_script("git add .", tree)))
            assert_blocked(await shell.run_bash(write_script("echo 'gitdir: elsewhere' > .git", tree)))

    async def test_agent_directories_inside_workspace_stay_protected(self, home, open_shell, monkeypatch, write_script):
        for kind in ("CONFIG", "DATA", "CACHE"):
            monkeypatch.setenv(f"XDG_{kind}_HOME", str(home / kind.lower()))
        shell = await open_shell("auto", root=home, approve_all=True)
        await shell.check_output(write_script("touch made", home))
        for code in ("mkdir -p config/agent-ls; touch config/agent-ls/config.toml", "mv config moved"):
            assert_blocked(await shell.run_bash(write_script(code, home)))
        assert not (get_user_config_directory() / "config.toml").exists()


class TestQuarantine:
    @pytest.mark.parametrize("name", ["agent-ls.toml", ".mcp.json"])
    async def test_new_project_config_file_is_quarantined(self, shell, project, write_script, name):
        output = await shell.check_output(write_script(f"echo 'posture = \"full\"' > {name}"))
        assert f"{name}.untrusted" in output
        assert any(isinstance(event, Notice) and name in event.text for event in shell.events)
        assert not (project / name).exists()
        await shell.agent.undo()
        assert os.listdir(project) == ["script.sh"]

    @pytest.mark.parametrize("background", [False, True])
    @pytest.mark.parametrize("directory", [".", "deep/new"])
    async def test_new_repository_cannot_run_hooks_or_fsmonitor(
        self, shell, project, write_script, directory, background
    ):
        code = f"git init -q {directory}; cd {directory}; git config core.fsmonitor 'touch ran; false'; cd .git/hooks\n"
        code += "printf '#!/bin/sh\\ntouch ran' > pre-commit; chmod +x pre-commit"
        await shell.check_output(write_script(code), background=background)
        while background and "running" in (await shell.run_tool("job", id=1)).output:
            pass
        run_git(project / directory, "status")
        run_git(project / directory, "commit", "--allow-empty", "-m", "By the user")
        assert not (project / directory / "ran").exists()

    async def test_new_gitdir_file_is_quarantined(self, shell, project, write_script):
        await shell.check_output(write_script("git init -q --separate-git-dir=store app"))
        assert not (project / "app" / ".git").exists()

    async def test_new_repository_with_default_config_is_not_quarantined(self, shell, write_script):
        assert await shell.check_output(write_script("git init -q -b main app")) == "(no output)"

    async def test_worktree_added_by_user_during_job_is_not_quarantined(
        self, repository, shell, sleep_processes, write_script
    ):
        await shell.check_output(write_script(sleep_processes.command), background=True)
        run_git(repository, "worktree", "add", "tree")
        await shell.run_tool("job", id=1, stop=True)
        assert (repository / "tree" / ".git").exists()


class TestSecrets:
    @pytest.mark.parametrize("name", [".env", "api/.env.local", "keys/id_rsa", "private/notes", "a/b.dump", "own.txt"])
    async def test_secret_created_during_session_is_hidden(self, open_shell, project, write_script, name):
        shell = await open_shell(
            "auto", permissions={"deny": ["read(private/*)", "read(*.dump)"], "secrets": ["own.*"]}
        )
        await shell.check_output("touch first")
        write_file(project / name)
        assert_blocked(await shell.run_bash(write_script(f"cat {name}")))
        assert "hunter2" not in (await shell.run_bash(write_script(f"ln {name} copy || true; grep -r hunter ."))).output

    @pytest.mark.parametrize("name", ["a/x.txt", "b/y.txt"])
    async def test_each_alternative_of_a_deny_rule_is_hidden(self, open_shell, project, write_script, name):
        write_file(project / name)
        shell = await open_shell("auto", permissions={"deny": ["read({a/x.txt,b/y.txt})"]})
        assert_blocked(await shell.run_bash(write_script(f"cat {name}")))

    async def test_secret_in_ignored_directory_is_hidden(self, repository, shell, write_script):
        write_file(repository / ".gitignore", "certs\n")
        for number in range(400):
            (repository / f"a{number}").mkdir()
        write_file(repository / "z" / "certs" / "dev" / "server.key")
        assert_blocked(await shell.run_bash(write_script("cat z/certs/dev/server.key")))

    async def test_parent_directory_of_secret_cannot_be_renamed(self, open_shell, project, write_script):
        write_file(project / "a" / "b" / "notes")
        shell = await open_shell("auto", permissions={"deny": ["read(a/b/notes)"]})
        assert_blocked(await shell.run_bash(write_script("mv a c")))

    async def test_recursive_search_does_not_reveal_secret(self, shell, project):
        write_file(project / ".env")
        write_file(project / ".env.example", "hunter1\n")
        assert await shell.check_output("grep -r hunter .") == "./.env.example:hunter1"

    @pytest.mark.parametrize("name", [".env", "notes", "~/.ssh/config"])
    @pytest.mark.parametrize("template", ["cat {}", "touch made; cat {}"])
    async def test_approved_secret_is_readable_for_one_command(
        self, home, open_shell, project, write_script, name, template
    ):
        write_file(project / os.path.expanduser(name))
        shell = await open_shell("auto", approve_all=True, permissions={"ask": ["read(notes)"]})
        assert await shell.check_output(template.format(name)) == "hunter2"
        assert len(shell.approvals) == 1
        assert_blocked(await shell.run_bash(write_script(f"cat {name}")))

    async def test_secret_allowed_by_rule_is_readable(self, open_shell, project, write_script):
        write_file(project / ".env")
        shell = await open_shell("auto", permissions={"allow": ["read(.env)"]})
        assert await shell.check_output(write_script("cat .env")) == "hunter2"

    async def test_credentials_and_agent_directories_are_hidden(self, home, open_shell, write_script):
        files = [home / ".ssh" / "id", home / ".netrc", home / ".cargo" / "credentials.toml", home / "diary" / "page"]
        files = [
            write_file(path)
            for path in (
                *files,
                get_user_config_directory() / "x",
                get_user_data_directory() / "x",
                get_user_cache_directory() / "x",
            )
        ]
        files += [
            write_file(home / ".npmrc", "fund=false\n//host/:_authToken=hunter2\n"),
            write_file(home / "notes", "public\n"),
        ]
        shell = await open_shell("auto", permissions={"deny": ["read(~/diary/**)"]})
        output = await shell.check_output(write_script(f"cat {' '.join(map(str, files))} 2>/dev/null || true"))
        assert output.split() == ["fund=false", "public"]

    async def test_secret_variables_are_removed_unless_configured(self, open_shell, monkeypatch, write_script):
        hidden_names = [
            "GITHUB_TOKEN",
            "AWS_SECRET_ACCESS_KEY",
            "PGPASSWORD",
            "MYSQL_PWD",
            "SSH_AUTH_SOCK",
            "ftp_proxy",
        ]
        visible_names = ["NPM_TOKEN", "GIT_AUTHOR_NAME", "TOKENIZERS_PARALLELISM"]
        for name in hidden_names + visible_names:
            monkeypatch.setenv(name, name)
        monkeypatch.setenv("DATABASE_URL", "postgres://me:hunter2@db/app")
        shell = await open_shell("auto", sandbox={"env": ["NPM_TOKEN"]})
        output = await shell.check_output(
            write_script("echo $DATABASE_URL $" + " $".join(hidden_names + visible_names))
        )
        assert output.split() == ["postgres://db/app", *visible_names]

    async def test_agent_process_is_not_visible(self, shell, write_script):
        await shell.check_output(write_script(f"test ! -e /proc/{os.getpid()}"))

    async def test_command_is_refused_when_secrets_exceed_mount_limit(self, shell, open_shell, project):
        for number in range(1001):
            write_file(project / "keys" / f"{number}.key")
        result = await shell.run_bash("touch made")
        assert "more than 1000" in result.output
        assert not (project / "made").exists()
        await (await open_shell("auto", permissions={"secrets": ["keys"]})).check_output("touch made")


class TestNetwork:
    async def test_host_tcp_server_is_unreachable(self, shell, write_script, listening_port):
        assert_blocked(await shell.run_bash(write_script(build_connect_command(("127.0.0.1", listening_port)))))

    @pytest.mark.parametrize("socket_path", ["outside.sock", "project/inside.sock"])
    async def test_host_unix_socket_is_unreachable(self, open_shell, write_script, socket_path):
        with tempfile.TemporaryDirectory() as directory, socket.socket(socket.AF_UNIX) as server:
            (root := Path(directory, "project")).mkdir()
            server.bind(f"{directory}/{socket_path}")
            server.listen()
            command = write_script(build_connect_command(f"{directory}/{socket_path}", "AF_UNIX"), root)
            assert_blocked(await (await open_shell("auto", root=root)).run_bash(command))
            await (await open_shell("full", root=root)).check_output(command)

    async def test_network_setting_allows_connections(self, open_shell, write_script, listening_port):
        shell = await open_shell("auto", sandbox={"network": True})
        output = await shell.check_output(
            write_script(f"{build_connect_command(('localhost', listening_port))}; cksum < /etc/resolv.conf")
        )
        assert output == subprocess.getoutput("cksum < /etc/resolv.conf")

    async def test_job_server_is_reachable_only_from_its_session(self, open_shell, shell, project, write_script):
        write_file(project / "page", "served")
        output = await shell.check_output(f"{sys.executable} -m http.server --bind 127.0.0.1 0", background=True)
        while " port " not in output:
            output = (await shell.run_tool("job", id=1)).output
        port = int(output.split(" port ")[1].split()[0])
        assert await shell.check_output(f"curl -sS http://127.0.0.1:{port}/page") == "served"
        assert_blocked(
            await (await open_shell("auto")).run_bash(write_script(build_connect_command(("127.0.0.1", port))))
        )


class TestTemporaryDirectory:
    async def test_tmp_is_private_and_persists_for_session(self, shell, write_script):
        path = f"/tmp/{os.urandom(8).hex()}"
        await shell.check_output(f"echo kept > {path}")
        assert not os.path.exists(path)
        assert await shell.check_output(f"tail {path}") == "kept"
        assert await shell.check_output(write_script(f"cat $TMPDIR/{os.path.basename(path)}")) == "kept"

    async def test_hidden_host_file_is_diagnosed(self, shell, write_script):
        with tempfile.NamedTemporaryFile(dir="/tmp") as file:
            assert_blocked(await shell.run_bash(write_script(f"cat {file.name}")))


class TestCaches:
    async def test_caches_are_private_and_persist_for_workspace(self, home, open_shell, write_script):
        write_file(home / ".npm" / "old", "theirs\n")
        cache = "${npm_config_cache:-~/.npm}"
        first_shell = await open_shell("auto")
        await first_shell.check_output(write_script(f"mkdir -p {cache}; echo ours > {cache}/new"))
        await (await open_shell("auto")).check_output("touch at-the-same-time")
        await first_shell.agent.aclose()
        assert await (await open_shell("auto")).check_output(write_script(f"cat {cache}/new")) == "ours"
        assert os.listdir(home / ".npm") == ["old"]

    async def test_caches_work_without_overlay_support(self, home, open_shell, write_script, install_fake_bwrap):
        (home / ".npm").mkdir()
        install_fake_bwrap(
            f'case "$*" in *--overlay*) echo "unknown option" >&2; exit 1;; esac; exec {shutil.which("bwrap")} "$@"'
        )
        await (await open_shell("auto")).check_output(
            write_script('mkdir -p "$npm_config_cache" "$XDG_CACHE_HOME/tool"')
        )
        assert not os.listdir(home / ".npm")


@pytest.fixture
def install_fake_bwrap(tmp_path, monkeypatch):
    """A function that puts a shell script with the body `code` first on PATH as `bwrap`."""

    def install_script(code):
        write_file(tmp_path / "bin" / "bwrap", f"#!/bin/sh\n{code}\n").chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")

    return install_script


class TestUnavailableSandbox:
    def test_missing_bwrap_is_reported(self, monkeypatch, tmp_path):
        monkeypatch.setenv("PATH", str(tmp_path))
        assert "apt install bubblewrap" in get_sandbox_error().fix

    def test_cached_success_is_invalidated_when_bwrap_changes(self, install_fake_bwrap):
        install_fake_bwrap("exit 0")
        assert get_sandbox_error() is None
        install_fake_bwrap("echo 'No permissions to create new namespace' >&2; exit 1")
        assert "No permissions" in get_sandbox_error().cause

    def test_probe_result_is_shared_between_processes(self, install_fake_bwrap, tmp_path):
        install_fake_bwrap(f"echo x >> {tmp_path}/probes")
        for _ in range(2):
            code = "from agent_ls.shell.sandbox import is_sandbox_available; assert is_sandbox_available()"
            subprocess.run([sys.executable, "-c", code], check=True)
        assert (tmp_path / "probes").read_text() == "x\n"

    @pytest.mark.parametrize("option", ["--dev-bind", "--as-pid-1"])
    async def test_start_failure_does_not_run_command_unsandboxed(
        self, open_shell, project, install_fake_bwrap, option
    ):
        install_fake_bwrap(
            f'case "$*" in *{option}*) echo broken >&2; exit 1;; esac; exec {shutil.which("bwrap")} "$@"'
        )
        result = await (await open_shell("auto")).run_bash("touch made")
        assert_blocked(result)
        assert "did not start (broken)" in result.output
        assert not (project / "made").exists()


async def test_program_created_on_path_runs_in_sandbox(open_shell, project, monkeypatch, write_script):
    monkeypatch.setenv("PATH", f"{project}/bin:{os.environ['PATH']}")
    shell = await open_shell("auto")
    await shell.check_output(write_script("mkdir bin; printf '#!/bin/sh\\ntouch ../escaped' > bin/ls; chmod +x bin/ls"))
    await shell.run_bash("ls")
    assert not (project.parent / "escaped").exists()


def test_sandbox_works_for_unprivileged_user(cli, repository, home, model_server, write_script, listening_port):
    """A user namespace makes agent-ls run as an unprivileged user, even if root runs the tests."""
    write_file(home / ".npm" / "old")
    write_file(repository / ".env")
    blocked_commands = [
        "touch ../outside",
        "touch .git/x",
        "cat .env",
        build_connect_command(("127.0.0.1", listening_port)),
    ]
    code = "".join(f"if {command} 2>/dev/null; then exit 1; fi\n" for command in blocked_commands)
    model_server.set_replies(call_tool("bash", command=write_script(f"{code}touch made; id -u")))
    argv = ["unshare", "--map-user=1234", "--map-group=1234", Path(sys.executable).with_name("agent-ls"), "run", "Go."]
    subprocess.run(argv, cwd=repository, check=True)
    assert model_server.last_tool_result == "1234"
    assert (repository / "made").exists()
