"""The examples in the docs run, and their links and tables match the product.

The editor configurations and the plugin, workflow and CI examples are run by the tests of those components.
"""

import ast
import os
import re
import shlex
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from agent_ls.config.settings import Settings
from tests.conftest import AGENT_LS
from tests.support.model_server import call_tool, reply_text
from tests.support.runs import call_route
from tests.support.trees import create_repository, read_contents, write_files
from tests.support.turns import call_edit, get_tool_names, run_scripted_turn

REPOSITORY_ROOT = Path(__file__).parents[2]
PAGE_PATHS = [*REPOSITORY_ROOT.glob("*.md"), *sorted(REPOSITORY_ROOT.glob("docs/*.md"))]
PAGE_TEXTS = {path: path.read_text() for path in PAGE_PATHS}
CODE_BLOCK_PATTERN = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.DOTALL | re.MULTILINE)
NON_CONFIG_TOML_PATTERN = re.compile(r"^\[(nodes|tools|project|language-server|editor)\.", re.MULTILINE)


def find_code_blocks(language, page_glob="*"):
    """Return a pytest parameter with the text of each `language` code block in the pages that match `page_glob`."""
    return [
        pytest.param(block_text, id=path.name)
        for path, page_text in PAGE_TEXTS.items()
        if path.match(page_glob)
        for block_language, block_text in CODE_BLOCK_PATTERN.findall(page_text)
        if block_language == language
    ]


def find_code_texts(language, page_glob="*"):
    """The same as `find_code_blocks`, but return plain strings."""
    return [block.values[0] for block in find_code_blocks(language, page_glob)]


def find_config_blocks():
    """Return the TOML blocks that are examples of agent-ls.toml."""
    return [block for block in find_code_blocks("toml") if not NON_CONFIG_TOML_PATTERN.search(block.values[0])]


def find_command_lines():
    """Return the lines of all `sh` blocks that run agent-ls, with continuation lines joined."""
    lines = (line for text in find_code_texts("sh") for line in text.replace("\\\n", "").splitlines())
    return [line for line in lines if re.match(r"(.*\| )?agent-ls ", line)]


@pytest.mark.parametrize("text", find_config_blocks())
def test_each_config_example_is_valid(text, cli, project):
    write_files(project, {"agent-ls.toml": text})
    process = cli("config", "--trust")
    assert (process.returncode, process.stderr) == (0, "")


@pytest.mark.parametrize("line", find_command_lines())
def test_each_documented_command_succeeds(line, cli, project, model_server, tmp_path):
    """Run `line` as documented, except that the model ID and the base URL are replaced."""

    def select_reply(request):
        tool_names = get_tool_names(request)
        if "route" in tool_names:
            return call_route(next(routes, "approve"))
        return call_tool("answer", answer=["app"]) if "answer" in tool_names else reply_text("Done.")

    routes = iter(["needs_input"] if "--continue" in line else [])
    model_server.respond = select_reply
    create_repository(project, {"task.md": "Say hello.\n", "app.py": "", "test_app.py": "def test_it(): assert 1\n"})
    write_files(project, {"app.py": "changed = True\n"})
    write_files(Path.home(), {".config/helix/languages.toml": ""})
    if "--continue" in line:
        assert cli("run", "--workflow", "flow", "Store it").returncode == 3
    plugin_path = shlex.quote(str(REPOSITORY_ROOT / "examples" / "plugin"))
    line = re.sub(r"--model \S+", "--model custom/m", re.sub(r"--base-url \S+| +#.*", "", line))
    if line.startswith("agent-ls connect"):
        line += f" --base-url {model_server.url} <<< sk-a-test-key"
    prelude = f"set -o pipefail; slow-build() {{ echo failed; }}; export AGENT_LS_PLUGINS={plugin_path}"
    environment = os.environ | {"PATH": f"{Path(AGENT_LS).parent}:{os.environ['PATH']}", "SHELL": "/bin/bash"}
    environment["AGENT_LS_POSTURE"] = "full"
    options = {"cwd": project, "env": environment, "stdin": subprocess.DEVNULL, "capture_output": True, "text": True}
    process = subprocess.run(["bash", "-c", f"{prelude}\n{line}"], check=False, **options)
    assert process.returncode == 0, process.stderr


@pytest.mark.parametrize("text", find_code_blocks("console"))
def test_each_console_example_matches_the_actual_output(text, cli):
    command, _, expected_output = text.removeprefix("$ agent-ls ").partition("\n")
    assert cli(*shlex.split(command)).stdout == expected_output


async def test_sdk_examples_run(project, cli, model_server, monkeypatch, capsys):
    write_files(
        project, {"app.py": "broken\n", "test_app.py": "def test_it(): assert 'fixed' in open('app.py').read()\n"}
    )
    monkeypatch.setenv("PATH", f"{Path(AGENT_LS).parent}:{os.environ['PATH']}")
    namespace = {"root": project, "url": model_server.url, "tracker": {812: SimpleNamespace(body="It is broken.")}}
    first_example, second_example = (
        compile(text, "sdk.md", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT) for text in find_code_texts("python", "sdk.md")
    )

    model_server.set_replies(reply_text("Nothing to fix."), call_edit("app.py", "broken", "documented"))
    await eval(first_example, namespace)
    assert capsys.readouterr().out.startswith("Nothing to fix. done")
    assert (project / "app.py").read_text() == "broken\n"

    fix_replies = call_tool("ticket", number=812), call_edit("app.py", "broken", "fixed"), reply_text("Fixed.")
    model_server.set_replies(*fix_replies, reply_text("Reviewed."), call_route("approve"))
    await eval(second_example, namespace)
    assert any(b"It is broken." in body for body in model_server.bodies)
    assert (namespace["result"].reason, (project / "app.py").read_text()) == ("done", "fixed\n")


async def test_patch_example_applies(project, agent_for, model_server):
    [patch] = find_code_texts("", "edits.md")
    class_template = "class {}:\n    def legs(self):\n        return {}\n"
    write_files(project, {"pets.py": class_template.format("Eel", 0) + class_template.format("Hen", 0), "old.py": ""})
    await run_scripted_turn(await agent_for(), model_server, call_tool("apply_patch", patch=patch))
    expected_text = class_template.format("Eel", 0) + class_template.format("Hen", 2)
    assert read_contents(project) == {"farm.py": expected_text.encode(), "notes.md": b"# Notes\n"}


@pytest.mark.parametrize("page", PAGE_TEXTS, ids=lambda page: page.name)
def test_relative_links_and_anchors_resolve(page):
    for relative_path, anchor in re.findall(
        r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", CODE_BLOCK_PATTERN.sub("", PAGE_TEXTS[page])
    ):
        target = (page.parent / relative_path).resolve() if relative_path else page
        assert target.exists(), relative_path
        if anchor:
            headings = re.findall(r"^#+ (.*)", CODE_BLOCK_PATTERN.sub("", target.read_text()), re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
            assert anchor in anchors, relative_path


def test_readme_links_to_every_page():
    linked_names = set(re.findall(r"\(docs/([\w-]+\.md)", PAGE_TEXTS[REPOSITORY_ROOT / "README.md"]))
    assert linked_names == {path.name for path in REPOSITORY_ROOT.glob("docs/*.md")}


def test_docs_mention_every_config_key_subcommand_and_run_flag(cli):
    config_page = PAGE_TEXTS[REPOSITORY_ROOT / "docs/configuration.md"]
    cli_page = PAGE_TEXTS[REPOSITORY_ROOT / "docs/cli.md"]
    assert [key for key in Settings.__struct_fields__ if not re.search(rf"`\[?{key}[`.\]]", config_page)] == []
    subcommands = re.findall(r"^  ([a-z]+)  ", cli("--help").stdout, re.MULTILINE)
    flags = set(re.findall(r"--[a-z-]+", cli("run", "--help").stdout)) - {"--help"}
    assert subcommands and flags
    assert [name for name in (*subcommands, *flags) if not re.search(rf"`(\w+ \[?)?{name}\b", cli_page)] == []
