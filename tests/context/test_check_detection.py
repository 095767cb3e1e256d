"""Detection of the check commands that a project's files declare."""

import json

import pytest

from agent_ls.context.check_detection import detect_checks
from tests.support.trees import write_files


def build_package_json(**scripts):
    return {"package.json": json.dumps({"scripts": scripts})}


PYPROJECT = "[tool.ruff]\n[tool.mypy]\nstrict = true\n[tool.pytest.ini_options]\n"
CASES = [
    ({"a.py": "", "pyproject.toml": "[project]\nname = 'x'\n"}, []),
    ({"pyproject.toml": PYPROJECT, "uv.lock": ""}, ["uv run ruff check .", "uv run mypy .", "uv run pytest"]),
    ({"pyproject.toml": "[tool.mypy]\nfiles = ['src']\n", ".venv/bin/mypy": ""}, [".venv/bin/mypy"]),
    ({"setup.cfg": "[flake8]\n[tool:pytest]\n[options]\npackages = x\n[mypy]\n"}, ["flake8", "mypy .", "pytest"]),
    ({"pyproject.toml": "[dependency-groups]\ndev = ['pytest>=8']\n"}, ["pytest"]),
    (
        build_package_json(test="jest", lint="eslint .", typecheck="tsc"),
        ["npm run lint", "npm run typecheck", "npm test"],
    ),
    (build_package_json(test="jest --watchAll=false") | {"pnpm-lock.yaml": ""}, ["pnpm test"]),
    (build_package_json(test="vitest run") | {"bun.lock": ""}, ["bun run test"]),
    (build_package_json(test='echo "Error: no test specified" && exit 1', lint="eslint --fix ."), []),
    (build_package_json(test="jest --watch"), []),
    ({"Makefile": "lint := x\ntest: build\n\tgo test\n", "go.mod": ""}, ["go vet ./...", "make test"]),
    ({"justfile": "test *args:\n    cargo test\nlint:\n    cargo clippy --fix\n", "Cargo.toml": ""}, ["just test"]),
    ({"Cargo.toml": "", "build.gradle.kts": "", "gradlew": ""}, ["cargo test", "./gradlew test"]),
    ({"package.json": "[1]", "pyproject.toml": "tool = [", "Makefile/x": "", "composer.json": "\0"}, []),
]


@pytest.mark.parametrize(("files", "expected"), CASES)
@pytest.mark.parametrize(
    "convert_text", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")], ids=["clean", "windows"]
)
def test_declared_checks_are_detected(project, files, expected, convert_text):
    assert detect_checks(write_files(project, {name: convert_text(text) for name, text in files.items()})) == expected
