"""The syntax, matching, precedence and persistence of rules."""

import pytest

from agent_ls.errors import AgentError, UsageError


@pytest.mark.parametrize("rule", ["bash(ls", "bash()", "Bash(ls)", "shell(ls)", "", "job(1)", "read([z-a])"])
def test_invalid_rule_raises_usage_error(rule, policy_for):
    with pytest.raises(UsageError, match=r"The (rule|pattern) `"):
        policy_for(deny=[rule])


@pytest.mark.parametrize(
    ("line", "verdict"),
    [
        ("pytest", "allow"),
        ("pytest -q tests 2>&1 | tail -5", "allow"),
        ("cd src && CI=1 timeout 60 pytest", "allow"),
        ("pytest $(git ls-files tests)", "allow"),
        ("bash -c 'pytest -x'", "allow"),
        ("pytest-evil", "ask"),
        ("./pytest", "ask"),
        ("pytest && rm x", "ask"),
        ("pytest\nrm x", "ask"),
        ("pytest > out", "ask"),
        ("pytest $(rm x)", "ask"),
        ("pytest ../outside", "ask"),
        ("LD_PRELOAD=x pytest", "ask"),
        ("PATH=.; pytest", "ask"),
        ("pytest() { rm x; }; pytest", "ask"),
    ],
)
async def test_allow_rule_covers_only_matching_command(line, verdict, policy_for, shared_repo):
    assert (await policy_for("ask", shared_repo, allow=["bash(pytest *)"]).evaluate_command(line)).verdict == verdict


@pytest.mark.parametrize(
    "line",
    [
        "git push",
        "ls && git  'push' origin",
        "/usr/bin/git push",
        "git -C src push",
        "A=1 env B=2 git push",
        "bash -c 'git push'",
        "echo $(git push)",
        "c=push; git $c",
        "uv run git push",
        "ls | xargs git push",
    ],
)
async def test_deny_rule_matches_equivalent_commands_and_takes_precedence(line, policy_for, shared_repo):
    policy = policy_for("full", shared_repo, deny=["bash(git push *)"], ask=["bash"], allow=["bash"])
    assert (await policy.evaluate_command(line)).verdict == "deny"


@pytest.mark.parametrize("line", ["$(cat README.md) push", "$GIT push", "echo 'a; git push"])
async def test_unanalyzable_line_needs_approval_if_deny_rule_exists(line, policy_for):
    assert (await policy_for("full", deny=["bash(git push *)"]).evaluate_command(line)).verdict == "ask"


async def test_ask_rule_overrides_allow_rule_and_suggests_no_rule(policy_for):
    decision = await policy_for("full", ask=["bash(ls *)"], allow=["bash(ls *)"]).evaluate_command("ls")
    assert (decision.verdict, decision.rules, decision.kind) == ("ask", (), "read")


async def test_plan_posture_overrides_allow_rule(project, policy_for):
    policy = policy_for("plan", allow=["bash", "edit"])
    assert (await policy.evaluate_command("touch a")).verdict == "deny"
    assert policy.evaluate_paths("write", [project / "a"], write=True).verdict == "deny"


@pytest.mark.parametrize(
    ("line", "rules"),
    [
        ("pytest -q tests", ["bash(pytest *)"]),
        ("npm run build 2>&1 | tail", ["bash(npm run build *)"]),
        ("python -m pytest -x", ["bash(python -m pytest *)"]),
        ("uv run pytest -x", ["bash(uv run pytest *)"]),
        ("uv run python x.py", ["bash(uv run python x.py)"]),
        ("git add -A && git commit -m x", ["bash(git add *)", "bash(git commit *)"]),
        ("git push origin main", ["bash(git push origin main)"]),
        ("python x.py", ["bash(python x.py)"]),
        ("rm src/*.py", [r"bash(rm src/\*.py)"]),
        ("FOO=1 make test", ["bash(FOO=1 make test *)"]),
        ("git diff > a.patch", ["edit(a.patch)"]),
        ("cat .env", ["read(.env)"]),
        ("ls > $(cat README.md)", ["bash(ls > $(cat README.md))"]),
    ],
)
async def test_suggested_rules_are_narrow(line, rules, policy_for, shared_repo):
    assert list((await policy_for("ask", shared_repo).evaluate_command(line)).rules) == rules


@pytest.mark.parametrize(
    ("rule", "name", "is_allowed", "is_denied"),
    [
        ("edit(docs/**)", "docs/a/b.md", True, True),
        ("edit(docs)", "docs/a.md", True, True),
        ("edit(docs/**)", "docs-old/a.md", False, False),
        ("edit(docs/**)", "docs/../a.md", False, False),
        ("edit(docs/*.md)", "docs/a/b.md", False, False),
        ("edit(*.{md,txt})", "a/b.txt", True, True),
        ("edit(app/[id]/**)", "app/[id]/page.tsx", True, True),
        ("edit(a.md)", "docs/a.md", False, True),
        ("edit(docs/**)", "DOCS/a.md", False, True),
        ("edit(/docs/**)", "docs/a.md", False, True),
        ("edit", "../a.md", False, True),
        ("edit(../outside/**)", "../outside/a.md", True, True),
    ],
)
def test_path_patterns_allow_narrowly_and_deny_widely(rule, name, is_allowed, is_denied, project, policy_for):
    for tool in ("edit", "write", "apply_patch"):
        allow_decision = policy_for(allow=[rule]).evaluate_paths(tool, [project / name], write=True)
        deny_decision = policy_for(deny=[rule]).evaluate_paths(tool, [project / name], write=True)
        assert (allow_decision.verdict == "allow", deny_decision.verdict == "deny") == (is_allowed, is_denied)


@pytest.mark.parametrize("name", ["a*b", "[id]/{a,b}", "~x", "a ", "a\\b", "a)b"])
def test_suggested_rule_escapes_special_characters_in_file_name(name, project, policy_for):
    policy = policy_for()
    policy.add_allow_rules(policy.evaluate_paths("write", [project / name], write=True).rules, persist=False)
    assert policy.evaluate_paths("write", [project / name], write=True).verdict == "allow"
    assert policy.evaluate_paths("write", [project / "axb"], write=True).verdict == "ask"


@pytest.mark.parametrize("line", ["cat src/app.py", "head s*/a*", "cd src; wc < app.py", "git show HEAD:src/app.py"])
async def test_read_rule_applies_to_commands(line, policy_for, shared_repo):
    assert (await policy_for("full", shared_repo, deny=["read(src/**)"]).evaluate_command(line)).verdict == "deny"


@pytest.mark.parametrize("line", ["echo > src/new", "rm src/app.py", "sed -i s/a/b/ src/app.py", "mv README.md src"])
async def test_edit_rule_applies_to_commands(line, policy_for, shared_repo):
    assert (await policy_for("full", shared_repo, deny=["edit(src/**)"]).evaluate_command(line)).verdict == "deny"


def test_decisions_for_tools_without_path(policy_for):
    assert policy_for("plan").evaluate_tool("todo_write").verdict == "allow"
    assert policy_for("full", deny=["job"]).evaluate_tool("job").verdict == "deny"
    assert policy_for("auto").evaluate_tool("webfetch").rules == ("webfetch",)


async def test_only_saved_rules_persist_across_sessions(policy_for):
    policy = policy_for()
    policy.rules_file.parent.mkdir(parents=True)
    policy.rules_file.write_text('# mine\n[permissions]\ndeny = ["bash(rm *)"]\n')
    policy.add_allow_rules(["bash(make *)"], persist=False)
    for _ in range(2):
        policy.add_allow_rules(["bash(pytest *)"], persist=True)
    assert (await policy.evaluate_command("make")).verdict == "allow"
    next_session_policy = policy_for()
    assert [(await next_session_policy.evaluate_command(line)).verdict for line in ("make", "pytest")] == [
        "ask",
        "allow",
    ]
    saved_text = policy.rules_file.read_text()
    assert saved_text.startswith('# mine\n[permissions]\ndeny = ["bash(rm *)"]\n') and saved_text.count("pytest") == 1


def test_invalid_rules_file_is_not_overwritten(policy_for):
    policy = policy_for()
    policy.rules_file.parent.mkdir(parents=True)
    policy.rules_file.write_text("[permissions")
    with pytest.raises(AgentError, match="Cannot save the rule"):
        policy.add_allow_rules(["bash(make *)"], persist=True)
    assert policy.rules_file.read_text() == "[permissions"
