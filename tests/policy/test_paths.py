"""Decisions on file paths: postures, protected paths and secret files."""

import pytest

from agent_ls.config.paths import get_user_cache_directory, get_user_config_directory, get_user_data_directory
from agent_ls.policy.secrets import SecretFileMatcher

POSTURES = ["plan", "ask", "auto", "full"]


def get_read_verdict(policy, path, tool="read"):
    return policy.evaluate_paths(tool, [path], write=False).verdict


def get_write_verdict(policy, path, tool="edit"):
    return policy.evaluate_paths(tool, [path], write=True).verdict


@pytest.mark.parametrize(
    ("get_verdict", "name", "expected_verdicts"),
    [
        (get_read_verdict, "src/app.py", "allow allow allow allow"),
        (get_read_verdict, "link-in", "allow allow allow allow"),
        (get_read_verdict, ".git/HEAD", "allow allow allow allow"),
        (get_read_verdict, ".env.example", "allow allow allow allow"),
        (get_read_verdict, "../outside/file", "ask ask ask allow"),
        (get_read_verdict, "../project-sibling/file", "ask ask ask allow"),
        (get_read_verdict, "link-out", "ask ask ask allow"),
        (get_read_verdict, "folder-out/../project-sibling/file", "ask ask ask allow"),
        (get_read_verdict, ".env", "ask ask ask allow"),
        (get_read_verdict, "link-secret", "ask ask ask allow"),
        (get_write_verdict, "src/new.py", "deny ask allow allow"),
        (get_write_verdict, "folder-out/new", "deny ask ask allow"),
        (get_write_verdict, ".env", "deny ask ask allow"),
        (get_write_verdict, ".git/hooks/pre-commit", "deny deny deny deny"),
        (get_write_verdict, ".GIT/config", "deny deny deny deny"),
        (get_write_verdict, "vendor/lib/.git/config", "deny deny deny deny"),
        (get_write_verdict, "agent-ls.toml", "deny deny deny deny"),
        (get_write_verdict, ".mcp.json", "deny deny deny deny"),
    ],
)
def test_path_verdict_in_each_posture(get_verdict, name, expected_verdicts, policy_for, shared_repo):
    actual = [get_verdict(policy_for(posture, shared_repo), shared_repo / name) for posture in POSTURES]
    assert actual == expected_verdicts.split()


def test_symlink_does_not_bypass_protection(repo, policy_for):
    (repo / "hooks").symlink_to(".git/hooks")
    (repo / "agent-ls.toml").symlink_to("settings.toml")
    policy = policy_for("full", allow=["edit"])
    assert [get_write_verdict(policy, repo / name) for name in ("hooks/pre-commit", "settings.toml")] == [
        "deny",
        "deny",
    ]


async def test_state_directories_are_protected_except_for_reading_saved_output(policy_for):
    policy = policy_for("full", allow=["read(/**)"])
    for directory in (get_user_config_directory(), get_user_data_directory(), get_user_cache_directory()):
        assert get_read_verdict(policy, directory / "file") == get_write_verdict(policy, directory / "file") == "deny"
        assert (await policy.evaluate_command(f"cat {directory}/file")).verdict == "deny"
    policy = policy_for("plan")
    output_file = get_user_cache_directory() / "output" / "1.log"
    assert (
        get_read_verdict(policy, output_file)
        == (await policy.evaluate_command(f"tail {output_file}")).verdict
        == "allow"
    )
    assert get_write_verdict(policy_for("full"), output_file) == "deny"


@pytest.mark.parametrize(
    "line",
    ["echo x > .git/config", "rm -rf .git", "rm -rf .", "cp README.md .git/hooks", "sed -i s/a/b/ agent-ls.toml"],
)
async def test_command_with_protected_path_is_denied(line, policy_for, shared_repo):
    assert (await policy_for("full", shared_repo).evaluate_command(line)).verdict == "deny"


@pytest.mark.parametrize(
    "name", [".env", ".env.local", "prod.env", "a/.ENV", "id_rsa", "tls.key", "x/.ssh/config", "a/vault/b/c", "a.token"]
)
def test_secret_file_names_match(name, project):
    assert SecretFileMatcher(["vault/", "*.token"]).matches(project / name)


@pytest.mark.parametrize("name", [".env.example", ".env.local.sample", "id_rsa.pub", "env.py", "key.py", "vaults/a"])
def test_non_secret_file_names_do_not_match(name, project):
    assert not SecretFileMatcher(["vault/"]).matches(project / name)


def test_certificate_and_virtualenv_named_env_are_not_secret(repo):
    (repo / "src" / ".env").mkdir()
    names = ["certs/public.pem", "src/.env", "src/.env/pyvenv.cfg", "certs/private.pem"]
    assert [SecretFileMatcher().matches(repo / name) for name in names] == [False, False, False, True]


@pytest.mark.parametrize("rule", ["read", "read(**)", "read(config)", "read(config/**)", "read(.env)", "bash(cat *)"])
async def test_secret_is_allowed_only_by_rule_that_names_it(rule, repo, policy_for):
    secret = repo / "config/.env.production"
    policy = policy_for(allow=[rule])
    assert get_read_verdict(policy, secret) == (await policy.evaluate_command(f"cat {secret}")).verdict == "ask"
    assert policy.is_hidden(secret) and not policy.is_secret_allowed(secret)
    policy.add_allow_rules(policy.evaluate_paths("read", [secret], write=False).rules, persist=False)
    assert get_read_verdict(policy, secret) == get_read_verdict(policy, secret, "grep") == "allow"
    assert policy.is_secret_allowed(secret) and not policy.is_hidden(secret)


def test_hidden_paths_include_symlinks_rule_matches_and_state(repo, policy_for):
    policy = policy_for(deny=["read(tests)"], ask=["read(*.toml)"])
    paths = [repo / name for name in ("link-secret", "tests/test_app.py", "pyproject.toml")] + [
        get_user_config_directory() / "keys"
    ]
    assert all(map(policy.is_hidden, paths))
    assert not policy.is_hidden(repo / "README.md")


def test_reason_for_several_files_includes_count(policy_for, repo):
    reason = policy_for("ask").evaluate_paths("apply_patch", [repo / name for name in "abc"], write=True).reason
    assert reason == "This changes `a`. The same applies to 2 more paths."
