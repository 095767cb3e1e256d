"""Decisions on recursive commands, which read files that do not appear in the command line."""

import pytest

SEARCHES_REACHING_SECRET = [
    "grep -r KEY",
    "grep -rn KEY config",
    "grep -d recurse KEY .",
    "grep -r --exclude='*.md' --include='*.py' KEY .",
    "rg -uu KEY",
    "rg -g '.env*' KEY",
    "rg -uu KEY < /dev/null",
    "diff -rN config src",
    "find . -type f -exec cat {} +",
    "find . -name '*.py' -o -name '.env' | xargs cat",
    'find config | while read f; do cat "$f"; done',
    "grep -r KEY $(find src -name none)",
    "git ls-files -o config | grep production | xargs cat",
]
SEARCHES_REACHING_NO_SECRET = [
    "grep -r KEY src",
    "grep -r --include='*.py' KEY .",
    "rg KEY",
    "rg --hidden KEY",
    "find . -name '*.py' | xargs cat",
    r"find . \( -name '*.py' -o -name '*.js' \) -exec cat {} +",
    "find . -type f | wc -l",
    "git ls-files | xargs cat",
    "git grep KEY",
    "git log -p",
]


@pytest.fixture
def repo(repo):
    """The sample repository without the symlinks that point outside it."""
    for link in ("link-out", "folder-out"):
        (repo / link).unlink()
    return repo


@pytest.mark.sandbox
async def test_search_that_may_reach_secret_runs_in_sandbox(repo, policy_for):
    for line in SEARCHES_REACHING_SECRET:
        decision = await policy_for().evaluate_command(line)
        assert (decision.kind, decision.verdict, decision.sandboxed) == ("read", "allow", True), line
        assert not (await policy_for("full").evaluate_command(line)).sandboxed
    assert not (await policy_for().evaluate_command("grep -r KEY src")).sandboxed


async def test_search_without_sandbox_needs_approval_only_if_it_reaches_secret(repo, policy_for, no_sandbox):
    for line in SEARCHES_REACHING_NO_SECRET:
        assert (await policy_for().evaluate_command(line)).verdict == "allow", line
    for line in SEARCHES_REACHING_SECRET:
        policy = policy_for()
        decision = await policy.evaluate_command(line)
        assert (decision.kind, decision.verdict) == ("read", "ask"), line
        policy.add_allow_rules(decision.rules, persist=False)
        assert (await policy.evaluate_command(line)).verdict == "allow", line


async def test_deny_rule_applies_to_search_in_full_posture(repo, policy_for):
    policy = policy_for("full", deny=["read(src/app.py)"])
    verdicts = [(await policy.evaluate_command(line)).verdict for line in ("grep -r a .", "git grep a", "rg a tests")]
    assert verdicts == ["deny", "deny", "allow"]


async def test_git_needs_approval_only_if_output_includes_tracked_secret(repo, git, policy_for):
    async def filter_needing_approval(*lines):
        return [line for line in lines if (await policy.evaluate_command(line)).verdict == "ask"]

    policy = policy_for()
    assert await filter_needing_approval("git show") == []
    git("add", "-f", ".env")
    git("commit", "-m", "Track a secret")
    (repo / "src/app.py").write_text("changed\n")
    assert (
        await filter_needing_approval(
            "git diff", "git show HEAD~1", "git show --stat", "git grep KEY -- src", "git log"
        )
        == []
    )
    (repo / ".env").write_text("KEY=changed\n")
    revealing_commands = [
        "git diff",
        "git show",
        "git log -p -1",
        "git grep KEY",
        "git grep KEY HEAD",
        "git status -vv",
    ]
    assert await filter_needing_approval(*revealing_commands, "git diff src", "git diff --cached") == revealing_commands


@pytest.mark.parametrize("name", ["-i", "a -i", "a ../b"])
async def test_file_name_parsed_as_option_or_other_path_is_not_read_only(name, repo, policy_for):
    line = "git ls-files -o --exclude-standard | xargs sed -n 1p"
    (repo / "notes - old.txt").touch()
    assert (await policy_for().evaluate_command(line)).verdict == "allow"
    (repo / name).parent.mkdir(exist_ok=True)
    (repo / name).touch()
    decision = await policy_for().evaluate_command(line)
    assert (decision.kind, decision.verdict, decision.writes) == ("other", "ask", True)


async def test_glob_that_expands_to_option_is_not_read_only(repo, policy_for):
    (repo / "-oREADME.md").touch()
    assert (await policy_for().evaluate_command("sort *.md")).writes


@pytest.mark.parametrize("setting", ["diff.external", "diff.x.textconv", "filter.x.clean", "include.path"])
async def test_git_is_not_read_only_if_repository_config_names_program(setting, repo, git, policy_for):
    git("config", "filter.lfs.clean", "git-lfs clean -- %f")
    assert policy_for().is_read_only("git diff")
    git("config", setting, "./program")
    assert not policy_for().is_read_only("git diff")


async def test_git_is_not_read_only_in_embedded_bare_repository(repo, git, policy_for):
    git("init", "--bare", "src/embedded")
    assert not policy_for().is_read_only("cd src/embedded && git log")
