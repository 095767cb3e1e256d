"""Command decisions in the auto posture."""

import pytest

pytestmark = pytest.mark.sandbox


@pytest.mark.parametrize(
    "line",
    [
        "pytest -q && npm run build",
        "rm -rf src tests/test_app.py",
        "echo a > README.md; echo a >> build/out.js; echo a > build/new",
        "cat > a.py <<'EOF'\nimport os\nEOF\npython a.py",
        "find src -name '*.py' -delete",
        "mv src lib",
        "make > /tmp/agent-log 2>/dev/null; tail /tmp/agent-log",
        "d=$(mktemp -d); cp README.md $d; rm -rf $d",
        'make > "$TMPDIR/log"',
        "ls /usr/lib",
        "git clean -n",
    ],
)
async def test_reversible_command_is_allowed_in_sandbox(line, policy_for, shared_repo):
    decision = await policy_for("auto", shared_repo).evaluate_command(line)
    assert (decision.verdict, decision.sandboxed) == ("allow", True), decision.reason


@pytest.mark.parametrize(
    "line",
    [
        "rm -rf build",
        "echo a > build/out.js",
        "cp src/app.py build/out.js",
        "sed -i s/a/b/ build/out.js",
        "find . -name '*.js' -delete",
        "find . -name '*.js' | xargs rm",
        "rm -rf $(cat README.md)",
        "cd $(cat README.md) && rm -rf src",
        "git reset --hard",
        "git clean -fdx",
        "git -C src push",
        "npm publish",
        "python x.py .env",
        "cat ../outside/file",
        "touch ../project-sibling/new",
        "touch /usr/new",
        "echo 'unclosed",
    ],
)
async def test_destructive_outside_or_secret_command_needs_approval(line, policy_for, shared_repo):
    policy = policy_for("auto", shared_repo)
    ask_decision = await policy.evaluate_command(line)
    assert (ask_decision.verdict, ask_decision.sandboxed) == ("ask", True)
    policy.add_allow_rules(ask_decision.rules, persist=False)
    assert (await policy.evaluate_command(line)).verdict == "allow"


async def test_allow_rule_skips_approval_but_not_sandbox(policy_for):
    policy = policy_for("auto", allow=["bash"])
    assert (await policy.evaluate_command("npm install")).sandboxed
    ask_decision = await policy.evaluate_command("npm install", unsandboxed=True)
    assert (ask_decision.verdict, ask_decision.rules, ask_decision.sandboxed) == (
        "ask",
        ("unsandboxed(npm install *)",),
        False,
    )
    policy.add_allow_rules(ask_decision.rules, persist=False)
    allow_decision = await policy.evaluate_command("npm install left-pad", unsandboxed=True)
    assert (allow_decision.verdict, allow_decision.sandboxed) == ("allow", False)
    assert (await policy.evaluate_command("npm install; make", unsandboxed=True)).verdict == "ask"


async def test_untracked_workspace_needs_approval_only_for_writes_without_allow_rule(policy_for):
    calls = []

    async def get_untracked_reason():
        calls.append(1)
        return "The tree is too large."

    policy = policy_for("auto", allow=["bash(make *)"])
    for line in ("ls", "make", "git push", "ls /usr"):
        await policy.evaluate_command(line, get_untracked_reason=get_untracked_reason)
    assert not calls
    decision = await policy.evaluate_command("pytest", get_untracked_reason=get_untracked_reason)
    assert (decision.verdict, decision.rules) == ("ask", ("bash(pytest *)",))
    assert "too large" in decision.reason


async def test_auto_needs_approval_without_sandbox(policy_for, no_sandbox):
    decision = await policy_for("auto").evaluate_command("pytest")
    assert (decision.verdict, decision.sandboxed, decision.rules) == ("ask", False, ("bash(pytest *)",))
    assert "no sandbox" in decision.reason
