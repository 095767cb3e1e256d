"""Tests of `/version` and `/update`, which read the installer's PEP 610 record."""

import json
import sys

import pytest

from agent_ls.app.installation import describe_installation, describe_upgrade

COMMIT = "0123456789abcdef0123456789abcdef01234567"


@pytest.fixture
def write_install_record(tmp_path, monkeypatch):
    """Return a function that creates a dist-info directory for agent-ls at the start of `sys.path`."""

    def write_record(installer, direct_url):
        (dist_info := tmp_path / "agent_ls-0.1.0.dist-info").mkdir()
        (dist_info / "METADATA").write_text("Name: agent-ls\nVersion: 0.1.0\n")
        (dist_info / "INSTALLER").write_text(f"{installer}\n")
        if direct_url:
            (dist_info / "direct_url.json").write_text(json.dumps(direct_url))
        monkeypatch.syspath_prepend(tmp_path)

    return write_record


def test_upgrade_of_checkout_pulls_and_reinstalls(write_install_record, tmp_path):
    (tmp_path / "my code/.git").mkdir(parents=True)
    write_install_record("uv", {"url": (tmp_path / "my code").as_uri(), "dir_info": {"editable": True}})
    assert f"with uv from the directory `{tmp_path}/my code`, in editable mode" in describe_installation()
    assert f"git -C '{tmp_path}/my code' pull --ff-only && uv pip install" in describe_upgrade()
    assert f"--editable '{tmp_path}/my code" in describe_upgrade()


@pytest.mark.parametrize(("revision", "suffix"), [("main", "@main"), (COMMIT[:8], "")])
def test_upgrade_from_repository_keeps_branch_and_omits_token(write_install_record, revision, suffix):
    vcs = {"vcs": "git", "commit_id": COMMIT, "requested_revision": revision}
    write_install_record("pip", {"url": "https://me:token@example.com/a.git", "vcs_info": vcs})
    command = describe_upgrade().split("\n")[-2]
    assert command.startswith(f"{sys.executable} -m pip install --force-reinstall ")
    assert command.rstrip("'").endswith(f"git+https://example.com/a.git{suffix}")
    assert "token" not in describe_installation() + command


def test_upgrade_from_unknown_source_never_installs_by_name(write_install_record):
    write_install_record("pip", None)
    assert "not recorded" in describe_installation()
    assert describe_upgrade().split("\n")[-2].split()[-1].lstrip("'").startswith("/path/to/agent-ls")


def test_version_and_update_commands_work_in_chat(cli):
    output = cli("chat", input="/version\n/update\n").stdout
    assert "installed with" in output and "To upgrade" in output
