"""The `read`, `ls`, `glob` and `grep` tools."""

import os
import shutil

import pytest

from tests.support.model_server import call_tool
from tests.support.trees import create_repository, run_git, write_files
from tests.support.turns import run_scripted_turn

PNG = bytes.fromhex("89504e470d0a1a0a0000000d49484452")


@pytest.fixture(params=["rg", "git"])
def search_program(request, tmp_path, monkeypatch):
    """Restricts PATH so that `grep` runs once with ripgrep and once with git alone."""
    if not shutil.which(request.param):
        pytest.skip(f"{request.param} is not on PATH")
    (tmp_path / "bin").mkdir()
    for name in {"git", request.param}:
        (tmp_path / "bin" / name).symlink_to(shutil.which(name))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))


@pytest.fixture
async def run_tool(model_server, agent_for):
    """A function that executes one tool call in a new session, and returns its output."""

    async def get_output(tool, **arguments):
        (result,) = await run_scripted_turn(await agent_for(), model_server, call_tool(tool, **arguments))
        return result.output

    return get_output


async def test_read_paginates_and_reports_next_offset(project, run_tool):
    write_files(project, {"a.txt": "".join(f"line {n}\r\n" for n in range(1, 2501))})
    assert (await run_tool("read", path="a.txt")).endswith(
        "2000\tline 2000\n[Lines 1-2000 of 2500. Continue with offset=2001.]"
    )
    assert await run_tool("read", path="a.txt", offset=2499) == "2499\tline 2499\n2500\tline 2500"
    assert "ends at line 2500" in await run_tool("read", path="a.txt", offset=2501)


async def test_read_limits_multibyte_page_size_and_reports_next_offset(project, run_tool):
    write_files(project, {"a.txt": ("漢" * 900 + "\n") * 100})
    output = await run_tool("read", path="a.txt")
    *lines, hint = output.split("\n")
    assert len(output.encode()) <= 50_000
    assert all(line.endswith("漢" * 900) for line in lines)
    assert f"offset={len(lines) + 1}" in hint


async def test_read_splits_only_at_line_feeds_and_replaces_undecodable_bytes(project, run_tool):
    write_files(project, {"a.txt": b"a\x0cb\xe2\x80\xa8c\ncaf\xe9"})
    assert await run_tool("read", path="a.txt") == "1\ta\fb\u2028c\n2\tcaf\ufffd"


async def test_read_reports_missing_directory_binary_and_empty_paths(project, run_tool):
    write_files(project, {"src/server.py": "", "a.bin": b"\0\1", "a.png": PNG})
    assert "Did you mean src/server.py?" in await run_tool("read", path="src/servr.py")
    assert "is a directory" in await run_tool("read", path="src")
    assert "binary file" in await run_tool("read", path="a.bin")
    assert await run_tool("read", path="src/server.py") == "(empty file)"


@pytest.mark.parametrize("is_repository", [True, False])
async def test_ls_and_glob_respect_gitignore(is_repository, project, run_tool):
    (create_repository if is_repository else write_files)(
        project, {".gitignore": "build/\n*.log\n", "a.py": "", "src/b.py": ""}
    )
    write_files(project, {"build/c.py": "", "x.log": "", "src/.gitignore": "gen.py\n", "src/gen.py": ""})
    assert await run_tool("ls") == ".gitignore\na.py\nsrc/"
    assert await run_tool("glob", pattern="*.py") == "a.py\nsrc/b.py"
    assert await run_tool("glob", pattern="*.py", path="build") == "build/c.py"


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("**/*.ts", "a.ts src/b.ts src/deep/c.ts"),
        ("src/*.ts", "src/b.ts"),
        ("./src/**/*.{ts,tsx}", "src/[id]/d.tsx src/b.ts src/deep/c.ts"),
        ("src/[id]/*", "src/[id]/d.tsx"),
        ("[!b].t?", "a.ts src/deep/c.ts"),
    ],
)
async def test_glob_pattern_matches_expected_paths(pattern, expected, project, run_tool):
    write_files(project, dict.fromkeys(["a.ts", "src/b.ts", "src/deep/c.ts", "src/[id]/d.tsx"], ""))
    assert await run_tool("glob", pattern=pattern) == expected.replace(" ", "\n")


async def test_listings_are_truncated(project, run_tool):
    write_files(project, {f"f{n:03}.txt": "" for n in range(600)})
    assert (await run_tool("ls")).endswith("[500 of 600 names. Use glob with a pattern for the rest.]")
    assert "[200 of 600 files." in await run_tool("glob", pattern="*.txt")


@pytest.mark.parametrize("is_repository", [True, False])
async def test_grep_skips_ignored_and_binary_files(is_repository, search_program, project, run_tool):
    (create_repository if is_repository else write_files)(
        project, {".gitignore": "build/\n", ".gitattributes": "*.py -diff\n", "b.py": "x\nneedle\n"}
    )
    write_files(project, {"build/c.py": "needle\n", "a.bin": b"\0needle\n", ".hidden/ü: a.txt": "needle:1\n"})
    assert await run_tool("grep", pattern="needle") == ".hidden/ü: a.txt:1:needle:1\nb.py:2:needle"
    assert await run_tool("grep", pattern="needle", glob="*.py") == "b.py:2:needle"
    assert await run_tool("grep", pattern="needle", path="build") == "build/c.py:1:needle"
    assert await run_tool("grep", pattern="needle", path="b.py") == "b.py:2:needle"


async def test_grep_results_are_independent_of_encoding_and_line_endings(search_program, project, run_tool):
    text = "Größe = 12\nother\n"
    encoded_files = {"lf": text.encode(), "crlf": text.replace("\n", "\r\n").encode()}
    write_files(project, encoded_files | {encoding: text.encode(encoding) for encoding in ("utf-8-sig", "utf-16")})
    write_files(project, {"mixed": text.encode() + b"caf\xe9\n"})
    expected = "\n".join(f"{name}:1:Größe = 12" for name in ("crlf", "lf", "mixed", "utf-16", "utf-8-sig"))
    assert await run_tool("grep", pattern=r"^\w+\s=\s\d{2}$") == expected
    assert await run_tool("grep", pattern="GRÖßE|nothing", ignore_case=True) == expected


async def test_grep_returns_first_matches_in_path_order(search_program, project, run_tool):
    write_files(project, {f"f{n:03}.txt": f"match {'x' * 200}\n" * 60 for n in range(100)})
    *lines, hint = (await run_tool("grep", pattern="match")).split("\n")
    locations = [line.partition(":match")[0] for line in lines]
    assert locations == [f"f000.txt:{n}" for n in range(1, 61)] + [f"f001.txt:{n}" for n in range(1, 41)]
    assert "first 100 matches" in hint


async def test_grep_does_not_parse_pattern_as_option_and_reports_invalid_regex(search_program, project, run_tool):
    write_files(project, {"a.txt": "--files\n(?=x)\n"})
    assert await run_tool("grep", pattern="--files") == "a.txt:1:--files"
    assert await run_tool("grep", pattern=r"\(\?=x") == "a.txt:2:(?=x)"
    assert await run_tool("grep", pattern="absent") == "No matches."
    assert "no lookaround" in await run_tool("grep", pattern="a(?=b)")
    assert "The search failed" in await run_tool("grep", pattern="a(")


async def test_non_utf8_file_names_do_not_fail_turn(project, run_tool):
    (project / os.fsdecode(b"caf\xe9.txt")).write_text("needle\n")
    assert await run_tool("ls") == "caf\ufffd.txt"
    assert await run_tool("grep", pattern="needle") == "caf\ufffd.txt:1:needle"


@pytest.mark.parametrize("placeholder_key", ["lm-studio", "not-needed", "placeholder", "sk-no-key-required", "none"])
async def test_placeholder_api_key_is_not_redacted(placeholder_key, project, monkeypatch, run_tool):
    monkeypatch.setenv("AGENT_LS_API_KEY", placeholder_key)
    write_files(project, {"a.txt": placeholder_key})
    assert await run_tool("read", path="a.txt") == f"1\t{placeholder_key}"


async def test_credentials_in_git_config_are_redacted(project, run_tool):
    create_repository(project, {"a": ""})
    run_git(project, "remote", "add", "one", "https://user:first-SECRET@example.invalid/x.git")
    run_git(project, "remote", "add", "two", "https://a-long-second-SECRET-as-the-name:x@example.invalid/x.git")
    run_git(project, "config", "http.extraheader", "AUTHORIZATION: basic third-SECRET")
    for output in (
        await run_tool("bash", command="git remote -v; git config -l"),
        await run_tool("read", path=".git/config"),
    ):
        assert ("SECRET" in output, "example.invalid/x.git" in output) == (False, True)
