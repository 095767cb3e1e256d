"""Fixtures for the policy tests: a sample repository, and a factory for policies."""

import os
import subprocess

import pytest

from agent_ls.config import load_config
from agent_ls.policy import Policy
from agent_ls.shell.sandbox import is_sandbox_available

FILES = {
    "README.md": "# Project\n",
    "pyproject.toml": "[project]\n",
    "package.json": "{}\n",
    ".gitignore": ".env*\n!.env.example\nbuild/\nlink-*\nfolder-out\ncerts/private.pem\n",
    ".env": "KEY=hunter2\n",
    ".env.example": "KEY=\n",
    "config/.env.production": "KEY=hunter2\n",
    "certs/private.pem": "-----BEGIN PRIVATE KEY-----\n",
    "certs/public.pem": "-----BEGIN CERTIFICATE-----\n",
    "src/app.py": "KEY = None\n",
    "src/util.py": "import os\n",
    "src/my module/index.js": "\n",
    "tests/test_app.py": "\n",
    "build/out.js": "\n",
    "../outside/file": "outside text\n",
    "../project-sibling/file": "outside text\n",
}
SYMLINKS = {"link-in": "README.md", "link-out": "../outside/file", "link-secret": ".env", "folder-out": "../outside"}


def _run_git(root, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    subprocess.run(["git", *identity, *arguments], cwd=root, check=True, capture_output=True)


def _create_sample_repository(root):
    """Create `FILES` and `SYMLINKS` under `root`, commit those that are not ignored, and return `root`."""
    for name, text in FILES.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    for name, target in SYMLINKS.items():
        (root / name).symlink_to(target)
    _run_git(root, "init", "-q")
    _run_git(root, "add", ".")
    _run_git(root, "commit", "-qm", "Start")
    return root


@pytest.fixture
def repo(project):
    """A repository with secrets, ignored files and symlinks, and sibling directories outside it."""
    return _create_sample_repository(project)


@pytest.fixture(scope="session")
def shared_repo(tmp_path_factory):
    """The same as `repo`, but created once. Tests must not modify it."""
    root = tmp_path_factory.mktemp("policy").resolve() / "project"
    root.mkdir()
    return _create_sample_repository(root)


@pytest.fixture
def git(repo):
    """A function that runs git in `repo`."""
    return lambda *arguments: _run_git(repo, *arguments)


@pytest.fixture
def policy_for(project):
    """A function that returns a `Policy` for a posture, a root and the keys of `[permissions]`."""

    def create_policy(posture="ask", root=project, **permissions):
        return Policy(load_config(root, {"posture": posture, "permissions": permissions}), is_sandbox_available)

    return create_policy


@pytest.fixture
def no_sandbox(tmp_path, monkeypatch):
    """Reduce PATH to git, so that bubblewrap is not found."""
    if os.uname().sysname != "Linux":
        pytest.skip("only on Linux does the sandbox depend on PATH")
    bin_directory = tmp_path / "only-git"
    bin_directory.mkdir()
    (bin_directory / "git").symlink_to(subprocess.check_output(["which", "git"], text=True).strip())
    monkeypatch.setenv("PATH", str(bin_directory))
