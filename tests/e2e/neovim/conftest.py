"""Fixtures that start each supported version of Neovim with the plugin."""

import shutil

import pytest

from tests.e2e.neovim.driver import Neovim, write_init


@pytest.fixture(params=["nvim", "nvim-0.11"])
def neovim_executable(request):
    """The path of each supported Neovim. Skips the test if that version is not installed."""
    return shutil.which(request.param) or pytest.skip(f"{request.param} is not on PATH")


@pytest.fixture
def start_neovim(neovim_executable, project, model_server, tmp_path, monkeypatch):
    """A function that starts Neovim in `project`, by default on `app.py`. Teardown closes each instance."""
    monkeypatch.setenv("AGENT_LS_MODEL", "custom/m")
    monkeypatch.setenv("AGENT_LS_BASE_URL", model_server.url)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    (project / "app.py").write_text("a = 1\nb = 2\nc = 3\nd = 4\ne = 5\n")
    instances = []

    def start_instance(*arguments, posture="full", config="", load_plugin=True, **options):
        monkeypatch.setenv("AGENT_LS_POSTURE", posture)
        init_path = write_init(tmp_path / "init.lua", config, load_plugin=load_plugin)
        instances.append(Neovim(neovim_executable, project, init_path, arguments or ["app.py"], **options))
        return instances[-1]

    yield start_instance
    for neovim in instances:
        if not neovim.is_closed:
            neovim.close()
