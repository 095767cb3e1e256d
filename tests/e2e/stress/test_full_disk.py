"""A small tmpfs, in a private mount namespace, runs out of space at each stage of a turn."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from agent_ls.engine.turn_runner import INTERNAL_ERROR_PREFIX
from tests.conftest import AGENT_LS
from tests.e2e.stress.sizes import create_rng, select_by_size
from tests.e2e.stress.versions import (
    MAX_VERSION,
    TASK,
    assert_session_recovers,
    call_version_bump,
    create_initial_tree,
    detect_version,
)
from tests.support.turns import call_bash, call_edit

pytestmark = pytest.mark.sandbox
PAGE_BYTES = 4096


class SmallDisk:
    """A tmpfs at `mount_point` in the namespace of `namespace_pid`. The test process accesses it at `host_path`."""

    def __init__(self, mount_point, namespace_pid):
        self.mount_point = mount_point
        self.host_path = Path(f"/proc/{namespace_pid}/root{mount_point}")
        self.nsenter_command = ["nsenter", f"--target={namespace_pid}", "--user", "--mount", "--preserve-credentials"]

    def limit_free_space(self, free_pages):
        """Create a filler file that occupies all the free space except `free_pages` pages."""
        with (self.host_path / "filler").open("wb") as filler:
            os.posix_fallocate(filler.fileno(), 0, shutil.disk_usage(self.host_path).free - free_pages * PAGE_BYTES)

    def restore_free_space(self):
        (self.host_path / "filler").unlink()


@pytest.fixture
def disk(tmp_path):
    """A 16 MB `SmallDisk`. Its namespace ends when the stdin of the shell that mounted it is closed."""
    if not (shutil.which("unshare") and shutil.which("nsenter")):
        pytest.skip("unshare and nsenter are not on PATH")
    mount_point = tmp_path.resolve() / "disk"
    mount_point.mkdir()
    script = 'mount -t tmpfs -o size=16m none "$0" && echo mounted && read _'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, mount_point]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as namespace_process:
        if not namespace_process.stdout.readline():
            pytest.skip("this user is not permitted to create a mount namespace")
        yield SmallDisk(mount_point, namespace_process.pid)


def create_namespace_cli(disk, root):
    """Return a function like the `cli` fixture, which runs agent-ls for `root` in the namespace of `disk`."""

    def run_cli(subcommand, *arguments):
        command = [*disk.nsenter_command, AGENT_LS, subcommand, "-C", root, *map(str, arguments)]
        return subprocess.run(command, input="", capture_output=True, text=True, check=False)

    return run_cli


def assert_success_or_disk_full_error(process):
    assert "Traceback" not in process.stderr
    assert INTERNAL_ERROR_PREFIX not in process.stderr
    assert process.returncode == 0 or "space" in process.stderr, process.stderr


@pytest.mark.usefixtures("cli")
@pytest.mark.parametrize("free_pages", select_by_size(quick=[0], full=range(4)))
def test_patch_is_atomic_on_a_full_workspace_disk(free_pages, disk, model_server):
    root = disk.host_path / "project"
    cli = create_namespace_cli(disk, disk.mount_point / "project")
    initial_snapshot = create_initial_tree(root)
    disk.limit_free_space(free_pages)
    model_server.set_replies(call_version_bump(0))
    assert_success_or_disk_full_error(cli("run", TASK))
    assert detect_version(root) == (0 if "No space left" in model_server.last_tool_result else 1)
    assert free_pages or detect_version(root) == 0
    disk.restore_free_space()
    assert_session_recovers(root, cli, model_server, initial_snapshot)


@pytest.mark.usefixtures("cli")
@pytest.mark.parametrize(
    "free_pages", select_by_size(quick=[0, *create_rng().sample(range(40, 300), 2)], full=range(0, 330, 5))
)
def test_session_recovers_after_the_disk_of_workspace_and_store_fills_up(free_pages, disk, model_server, monkeypatch):
    for variable in ("XDG_DATA_HOME", "XDG_CACHE_HOME", "TMPDIR"):
        monkeypatch.setenv(variable, str(disk.mount_point))
    root = disk.host_path / "project"
    cli = create_namespace_cli(disk, disk.mount_point / "project")
    initial_snapshot = create_initial_tree(root)
    assert cli("run", "hello").returncode == 0
    disk.limit_free_space(free_pages)
    patch_calls = [call_version_bump(version) for version in range(MAX_VERSION)]
    model_server.set_replies(patch_calls[0], call_bash("chmod u+w src; seq 15000"), *patch_calls[1:])
    assert_success_or_disk_full_error(cli("run", "--continue", "--yolo", TASK))
    for subcommand in ("checkpoints", "diff"):
        assert_success_or_disk_full_error(cli(subcommand))
    disk.restore_free_space()
    assert_session_recovers(root, cli, model_server, initial_snapshot)


@pytest.mark.usefixtures("cli")
@pytest.mark.parametrize("free_pages", select_by_size(quick=[9], full=range(0, 60, 4)))
def test_first_run_fails_cleanly_without_space_for_the_store(free_pages, disk, project, model_server, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(disk.mount_point))
    cli = create_namespace_cli(disk, project)
    initial_snapshot = create_initial_tree(project)
    disk.limit_free_space(free_pages)
    model_server.set_replies(call_version_bump(0))
    failed_process = cli("run", TASK)
    assert_success_or_disk_full_error(failed_process)
    assert (failed_process.returncode, detect_version(project)) == (1, 0)
    disk.restore_free_space()
    model_server.set_replies(call_version_bump(0))
    assert cli("run", TASK).returncode == 0
    assert_session_recovers(project, cli, model_server, initial_snapshot)


@pytest.mark.parametrize("has_hard_link", [False, True])
async def test_buffer_flush_on_a_full_disk_preserves_file_and_buffer(
    has_hard_link, disk, start_editor, model_server, monkeypatch, tmp_path
):
    wrapper_script = tmp_path / "agent-ls-in-namespace"
    wrapper_script.write_text(f'#!/bin/sh\nexec {shlex.join([*disk.nsenter_command, AGENT_LS])} "$@"\n')
    wrapper_script.chmod(0o755)
    monkeypatch.setattr("tests.lsp.client.AGENT_LS", str(wrapper_script))
    saved_text = "one\ntwo\n"
    path = disk.host_path / "a.txt"
    path.write_text(saved_text)
    if has_hard_link:  # A file with a hard link is written in place.
        (disk.host_path / "b.txt").hardlink_to(path)
    editor = await start_editor(disk.mount_point)
    editor.open_buffer("a.txt", saved_text)
    disk.limit_free_space(0)
    long_text = "1" * 3 * PAGE_BYTES
    model_server.set_replies(call_edit("a.txt", "one", long_text), call_bash("cat a.txt"))
    await editor.run_turn()
    assert path.read_text() == saved_text
    assert "No space left" in model_server.last_tool_result
    assert editor.get_text("a.txt") == saved_text.replace("one", long_text)
