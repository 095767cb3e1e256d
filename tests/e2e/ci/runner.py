"""The subset of a GitHub Actions runner that action.yml and the examples need. Their shell steps run unmodified."""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import yaml

REPOSITORY_ROOT = Path(__file__).parents[3]
EXAMPLES_DIRECTORY = REPOSITORY_ROOT / "examples/ci"
ACTION_DEFINITION = yaml.safe_load((REPOSITORY_ROOT / "action.yml").read_text())
ACTION_REFERENCE = "YOUR_ORG/agent-ls@main"
"""The value of `uses` with which the examples refer to action.yml."""


def _expand_expressions(value, context):
    """Return the YAML scalar `value` as text, with each `${{ name }}` replaced by `context[name]`."""
    text = str(value).lower() if isinstance(value, bool) else str(value)
    return re.sub(r"\$\{\{ (.+?) \}\}", lambda match: context[match[1]], text)


def _expand_mapping(mapping, context):
    return {name: _expand_expressions(value, context) for name, value in mapping.items()}


def _should_run_step(condition, context, has_failed):
    """Evaluate a step's `if`, which may join `always()` and string comparisons with `&&`."""
    terms = condition.split(" && ") if condition else []
    comparisons = [re.fullmatch(r"(\S+) ([=!]=) '(.*)'", term).groups() for term in terms if term != "always()"]
    is_true = all((context.get(name, "") == value) == (operator == "==") for name, operator, value in comparisons)
    return is_true and ("always()" in terms or not has_failed)


class GitHubRunner:
    """Runs steps in `workspace`, and records their output in `log` and their uploads in `artifact_paths`."""

    def __init__(self, workspace, temp_directory):
        self.workspace = workspace
        self.temp_directory = temp_directory
        self.summary_path = temp_directory / "summary"
        self.log = ""
        self.artifact_paths = {}
        self.runs_install_step = False
        """If false, the action uses the agent-ls of the test environment instead of installing it."""
        self.on_task_started = lambda process: None
        """Called with the shell process of the step `run`, while that step is running."""

    def run_action(self, inputs):
        """Run action.yml with `inputs`. Return the exit code, as `run_steps` does, and the action's outputs."""
        assert inputs.keys() <= ACTION_DEFINITION["inputs"].keys()
        defaults = {name: spec.get("default", "") for name, spec in ACTION_DEFINITION["inputs"].items()}
        context = {f"inputs.{name}": value for name, value in (defaults | inputs).items()}
        context["steps.python.outputs.python-path"] = sys.executable
        context["steps.install.outputs.bin"] = str(Path(sys.executable).parent)
        steps = ACTION_DEFINITION["runs"]["steps"]
        if not self.runs_install_step:
            steps = [step for step in steps if step.get("id") != "install"]
        exit_code = self.run_steps(steps, context)
        output_specs = ACTION_DEFINITION["outputs"]
        return exit_code, {name: context.get(spec["value"].strip("${ }"), "") for name, spec in output_specs.items()}

    def run_steps(self, steps, context):
        """Run `steps`, and add their outputs to `context`. Return the exit code of the first failed step, or 0."""
        job_exit_code = 0
        for step in steps:
            if _should_run_step(step.get("if"), context, has_failed=job_exit_code != 0):
                exit_code, outputs = self._run_step(step, context)
                context |= {f"steps.{step.get('id')}.outputs.{name}": value for name, value in outputs.items()}
                job_exit_code = job_exit_code or exit_code
        return job_exit_code

    def _run_step(self, step, context):
        """Return the exit code and the outputs of `step`. Third-party actions succeed without running."""
        inputs = _expand_mapping(step.get("with", {}), context)
        variables = _expand_mapping(step.get("env", {}), context)
        if "run" in step:
            working_directory = _expand_expressions(step.get("working-directory", "."), context)
            return self._run_shell_step(step, variables, working_directory)
        if step["uses"].startswith("actions/upload-artifact@"):
            self.artifact_paths[inputs["name"]] = Path(inputs["path"])
        return self.run_action(inputs) if step["uses"] == ACTION_REFERENCE else (0, {})

    def _run_shell_step(self, step, variables, working_directory):
        assert "${{" not in step["run"], "An expression in `run` allows script injection. Pass its value in `env`."
        step_directory = Path(tempfile.mkdtemp(dir=self.temp_directory))
        script_path = step_directory / "script"
        script_path.write_text(step["run"])
        output_path = step_directory / "output"
        output_path.touch()
        variables |= {
            "GITHUB_ACTIONS": "true",
            "GITHUB_ACTION_PATH": str(REPOSITORY_ROOT),
            "GITHUB_OUTPUT": str(output_path),
            "GITHUB_STEP_SUMMARY": str(self.summary_path),
            "RUNNER_TEMP": str(self.temp_directory),
        }
        bash_options = ["-eo", "pipefail"] if step.get("shell") == "bash" else ["-e"]
        with subprocess.Popen(
            ["bash", *bash_options, script_path],
            cwd=self.workspace / working_directory,
            env=os.environ | variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        ) as process:
            if step.get("id") == "run":
                self.on_task_started(process)
            self.log += process.stdout.read()
        return process.returncode, dict(line.split("=", 1) for line in output_path.read_text().splitlines())
