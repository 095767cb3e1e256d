"""Real projects, with their dependencies downloaded beforehand, build and pass their tests in the sandbox."""

import json
import shutil
import subprocess

import pytest

pytestmark = [pytest.mark.sandbox, pytest.mark.registry, pytest.mark.timeout(300)]

PYPROJECT = """
[project]
name = "demo"
version = "1.0"
requires-python = ">=3.9"
dependencies = ["idna"]
[dependency-groups]
dev = ["pytest"]
[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"
"""
PYTHON_TEST = """
import demo, idna
def test_it(tmp_path):
    (tmp_path / "file").write_bytes(idna.encode("é"))
"""
NODE_TEST = 'it("works", () => require("assert").equal(require("ms")("1s"), 1000));'
CARGO_MANIFEST = '[package]\nname = "{}"\nversion = "1.0.0"\nedition = "2021"\n'
RUST_TEST = "#[test]\nfn works() { assert_eq!(seven::SEVEN, 7); }\n"


@pytest.fixture
def prepare_project(project, monkeypatch):
    """A function that writes `files` to a new repository, and runs `command` there outside the sandbox."""
    monkeypatch.delenv("VIRTUAL_ENV", raising=False)

    def write_and_install(files, *command):
        if not shutil.which(command[0]):
            pytest.skip(f"{command[0]} is not installed")
        for name, text in {".gitignore": ".venv\nnode_modules\ntarget\n", **files}.items():
            (project / name).parent.mkdir(exist_ok=True)
            (project / name).write_text(text)
        subprocess.run(["git", "init", "-q"], cwd=project, check=True)
        subprocess.run(command, cwd=project, check=True)

    return write_and_install


def supports_overlays():
    return "--overlay" in subprocess.run(["bwrap", "--help"], capture_output=True, text=True, check=False).stdout


async def test_uv_project_passes_its_tests_offline(prepare_project, open_shell, project):
    prepare_project({"pyproject.toml": PYPROJECT, "demo/__init__.py": "", "test_demo.py": PYTHON_TEST}, "uv", "sync")
    shell = await open_shell("auto")
    assert "1 passed" in await shell.check_output(".venv/bin/pytest")
    assert "1 passed" in await shell.check_output("uv run pytest")
    if supports_overlays():
        shutil.rmtree(project / ".venv")
        assert "1 passed" in await shell.check_output("uv run pytest")
    result = await shell.run_bash("uv add cowsay")
    assert "has no network" in result.output


async def test_npm_project_passes_its_tests_offline(prepare_project, open_shell, project):
    package = {"scripts": {"test": "mocha test.js"}, "dependencies": {"ms": "2", "mocha": "10"}}
    files = {"package.json": json.dumps(package), "test.js": NODE_TEST}
    prepare_project(files, "npm", "install", "--no-audit", "--no-omit-lockfile-registry-resolved")
    shell = await open_shell("auto")
    assert "1 passing" in await shell.check_output("npm test")
    if supports_overlays():
        shutil.rmtree(project / "node_modules")
        assert "1 passing" in await shell.check_output("npm ci && npm test")


async def test_cargo_project_passes_its_tests_offline(prepare_project, open_shell, project, tmp_path, monkeypatch):
    """The dependency comes from a repository that is then removed, so only cargo's cache can supply it."""
    (library := tmp_path / "library").mkdir()
    (library / "Cargo.toml").write_text(CARGO_MANIFEST.format("seven") + '[lib]\npath = "lib.rs"\n')
    (library / "lib.rs").write_text("pub const SEVEN: u8 = 7;\n")
    commit_command = "git init -q && git add . && git -c user.name=Test -c user.email=test@example.com commit -qm First"
    subprocess.run(commit_command, shell=True, cwd=library, check=True)
    monkeypatch.setenv("CARGO_HOME", str(tmp_path / "cargo"))
    manifest = CARGO_MANIFEST.format("demo") + f'[dependencies]\nseven = {{ git = "{library.as_uri()}" }}\n'
    prepare_project({"Cargo.toml": manifest, "src/lib.rs": RUST_TEST}, "cargo", "fetch")
    shutil.rmtree(library)
    assert "1 passed" in await (await open_shell("auto")).check_output("cargo test")
