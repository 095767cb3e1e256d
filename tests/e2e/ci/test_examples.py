"""The workflows in examples/ci, with a local repository as the remote and a stub for `gh`."""

import os
import shutil
import subprocess

import pytest
import yaml

from tests.conftest import AGENT_LS
from tests.e2e.ci.runner import ACTION_REFERENCE, EXAMPLES_DIRECTORY, REPOSITORY_ROOT
from tests.support.model_server import reply_text
from tests.support.runs import call_route, get_user_text, load_report
from tests.support.trees import create_repository, run_git, write_files
from tests.support.turns import call_bash, call_edit

FIX_CALL = call_edit("app.py", "1", "2")
INJECTION_TITLE = '-x "$(touch hacked)"'
EXPRESSION_CONTEXT = {
    "github.token": "token",
    "github.run_id": "7",
    "github.event.issue.number": "12",
    "github.event.issue.title": INJECTION_TITLE,
    "github.event.issue.body": "Make it 2.",
    "github.event.pull_request.number": "13",
    "github.event.workflow_run.id": "6",
    "github.event.workflow_run.head_sha": "main",
    "secrets.ANTHROPIC_API_KEY": "",
    "secrets.REPOSITORIES_TOKEN": "token",
    "inputs.task": "Make it 2",
    "matrix.repository": "owner/name",
    "strategy.job-index": "0",
}


@pytest.fixture
def run_example(runner, project, install_stub, tmp_path):
    """A function that runs an example's job, and returns its exit code, the input of `gh` and the pushed branches."""
    run_git(tmp_path, "init", "-q", "--bare", "origin")
    run_git(project, "remote", "add", "origin", tmp_path / "origin")
    write_files(project, {".git/hooks/pre-push": "#!/bin/sh\nexit 1\n"})  # A hook must not run with the token.
    (project / ".git/hooks/pre-push").chmod(0o755)
    gh_log = tmp_path / "gh.log"
    gh_log.touch()
    gh_script = f'printf "%s\\n" "$@" >>{gh_log}; case $2 in view) echo the failure;; comment) cat >>{gh_log}; esac'
    install_stub("gh", gh_script)

    def run_job(name):
        (job,) = yaml.safe_load((EXAMPLES_DIRECTORY / f"{name}.yml").read_text())["jobs"].values()
        exit_code = runner.run_steps(job["steps"], dict(EXPRESSION_CONTEXT))
        return exit_code, gh_log.read_text().splitlines(), run_git(tmp_path / "origin", "branch").split()

    return run_job


@pytest.mark.sandbox
@pytest.mark.parametrize(
    ("name", "expected_prompt_text", "title", "branch"),
    [
        ("open-pull-request", INJECTION_TITLE, f"--title={INJECTION_TITLE}", "agent/issue-12-7"),
        ("fix-failed-build", "the failure", "Fix the failed build", "agent/fix-7"),
        ("many-repositories", "Make it 2", "--title=Make it 2", "agent/change-7"),
    ],
)
def test_example_opens_a_pull_request_for_a_change(
    name, expected_prompt_text, title, branch, run_example, runner, model_server, tmp_path
):
    model_server.set_replies(FIX_CALL, reply_text("Fixed."), reply_text("No findings."), call_route("approve"))
    exit_code, gh_lines, branches = run_example(name)
    assert (exit_code, title in gh_lines, branches) == (0, True, [branch]), runner.log
    assert expected_prompt_text in get_user_text(model_server.requests[0])
    assert run_git(tmp_path / "origin", "show", "--name-only", "--format=", branch) == "app.py\n"
    assert gh_lines[-1] == str(next(iter(runner.artifact_paths.values())) / "summary.md")


@pytest.mark.sandbox
@pytest.mark.parametrize(("name", "expected_exit_code"), [("fix-failed-build", 1), ("many-repositories", 0)])
def test_example_opens_no_pull_request_without_a_change(name, expected_exit_code, run_example):
    exit_code, gh_lines, branches = run_example(name)
    assert (exit_code, "create" in gh_lines, branches) == (expected_exit_code, False, [])


@pytest.mark.sandbox
def test_review_example_posts_a_comment_and_changes_no_file(run_example, runner, project, model_server):
    write_files(project, {"app.py": "x = 1 / 0\n"})
    run_git(project, "commit", "-qam", "divide")
    model_server.set_replies(call_bash("git diff HEAD~1") + FIX_CALL, reply_text("app.py:1 divides by zero."))
    exit_code, gh_lines, _ = run_example("review-pull-request")
    assert exit_code == 0, runner.log
    assert gh_lines == ["pr", "comment", "13", "--body-file", "-", "app.py:1 divides by zero."], runner.log
    assert "+x = 1 / 0" in model_server.tool_results[0]
    assert run_git(project, "status", "--porcelain") == ""


def test_gitlab_example_writes_its_report_to_the_artifact_path(runner, project, model_server, install_stub):
    """The installation is stubbed here. test_action.py tests a real one."""
    install_stub("python3", f'mkdir -p "$3/bin" && ln -s {AGENT_LS} "$3/bin" && ln -s /bin/echo "$3/bin/pip"')
    example = yaml.safe_load((EXAMPLES_DIRECTORY / "gitlab-ci.yml").read_text())["agent"]
    model_server.set_replies(FIX_CALL)
    script = "\n".join(example["before_script"] + example["script"])
    variables = {"TASK": INJECTION_TITLE, "AGENT_LS_SOURCE": "x"}
    subprocess.run(["bash", "-eo", "pipefail", "-c", script], cwd=project, env=os.environ | variables, check=True)
    report = load_report(project / example["artifacts"]["paths"][0])
    assert (report["task"], report["changed_files"]) == (INJECTION_TITLE, ["app.py"])
    assert report["verification"]["status"] == "verified"


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not on PATH")
def test_actionlint_accepts_the_examples_and_their_action_inputs(project):
    workflows = {
        f".github/workflows/{path.name}": path.read_text().replace(ACTION_REFERENCE, "./")
        for path in EXAMPLES_DIRECTORY.glob("*.yml")
        if not path.name.startswith("gitlab")
    }
    create_repository(project, workflows | {"action.yml": (REPOSITORY_ROOT / "action.yml").read_text()})

    def run_actionlint():
        return subprocess.run(["actionlint"], cwd=project, capture_output=True, text=True, check=False)

    process = run_actionlint()
    assert (len(workflows), process.returncode) == (4, 0), process.stdout + process.stderr
    write_files(project, {name: text.replace("max-cost:", "max-price:") for name, text in workflows.items()})
    assert run_actionlint().stdout.count('input "max-price" is not defined') == 4
