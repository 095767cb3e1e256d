"""The output of `agent-ls setup`. The tests in `tests/e2e/editors` load it in real editors."""

import json
import os
import re
import shutil
import tomllib
from pathlib import Path

import pytest

from tests.support.trees import write_files

EDITORS_DOC_PATH = Path(__file__).parents[2] / "docs" / "editors.md"
USER_LANGUAGES_TOML = """\ufeff[[language]]\r
name = "python"\r
language-servers = [{ name = "ruff", only-features = ["format"] }, "pyright"]\r
"""


def parse_language_servers(text):
    return {entry["name"]: entry["language-servers"] for entry in tomllib.loads(text).get("language", ())}


@pytest.mark.parametrize("arguments", [["neovim"], ["emacs"], ["zed"], ["helix", "--only", "keys"]])
def test_docs_match_the_setup_output(arguments, cli):
    assert f"\n{cli('setup', *arguments).stdout.strip()}\n```" in EDITORS_DOC_PATH.read_text()


@pytest.mark.parametrize("is_installed", [pytest.param(True, marks=pytest.mark.editor), False])
def test_helix_setup_preserves_user_and_default_servers(is_installed, cli, monkeypatch):
    if is_installed and not shutil.which("hx"):
        pytest.skip("Helix is not on PATH")
    if not is_installed:
        monkeypatch.setenv("PATH", "")
    config_path = Path(os.environ["XDG_CONFIG_HOME"], "helix", "languages.toml")
    write_files(config_path.parent, {config_path.name: USER_LANGUAGES_TOML.encode()})
    output = cli("setup", "helix", "--only", "languages").stdout
    servers_by_language = parse_language_servers(output)
    assert servers_by_language["python"] == [{"name": "ruff", "only-features": ["format"]}, "pyright", "agent-ls"]
    assert servers_by_language["rust"] == ["rust-analyzer", "agent-ls"]
    assert servers_by_language["markdown"][-1] == "agent-ls"
    assert servers_by_language["ini"] == ["agent-ls"]
    config_path.write_bytes(config_path.read_bytes() + output.encode())
    assert tomllib.loads(cli("setup", "helix", "--only", "languages").stdout) == {}

    config_path.write_text("[[language")
    result = cli("setup", "helix")
    assert result.returncode == 2
    assert result.stdout == ""
    assert "not valid TOML" in result.stderr


def test_zed_setup_prints_two_json_documents(cli):
    settings, keymap = map(json.loads, re.split(r"(?m)(?:^//.*\n)+", cli("setup", "zed").stdout)[1:])
    assert settings["agent_servers"]["agent-ls"]["args"] == ["acp"]
    assert len(keymap) == 2
