"""Finds and loads workflows by name or path."""

from pathlib import Path

from agent_ls.config import Config
from agent_ls.config.paths import get_user_config_directory
from agent_ls.config.toml_files import read_toml
from agent_ls.engine.agent_definitions import merge_agent_definitions
from agent_ls.engine.extensions import Extensions
from agent_ls.errors import UsageError
from agent_ls.workflows.definition import Workflow, find_first_problem

_PROJECT_WORKFLOW_DIRECTORY = Path(".agents", "workflows")


def find_workflows(config: Config, extensions: Extensions) -> dict[str, Path]:
    """Return the path of each available workflow by its name, built-in workflows first.

    A built-in workflow cannot be overridden. The project's workflows override the user's only if it is trusted.
    """
    builtin_paths = _list_workflow_files(Path(__file__).with_name("builtin"))
    project_paths = _list_workflow_files(config.root / _PROJECT_WORKFLOW_DIRECTORY)
    user_paths = extensions.workflows | _list_workflow_files(get_user_config_directory() / "workflows")
    custom_paths = user_paths | project_paths if config.trusted else project_paths | user_paths
    return builtin_paths | custom_paths | builtin_paths


def load_workflow(name: str, config: Config, extensions: Extensions) -> Workflow:
    """Return the workflow with the name or .toml path `name`.

    Raise `UsageError` if it is unknown or invalid, or if an untrusted project's workflow sets a model or runtime.
    """
    path = _resolve_workflow_path(name, config, extensions)
    workflow = read_toml(path, Workflow, "docs/workflows.md")
    if problem := find_first_problem(workflow, merge_agent_definitions(config.settings.agents, extensions.agents)):
        raise UsageError(f"The workflow {path} is invalid: {problem.cause}", fix=problem.fix)
    needs_trust = any(node.model or node.runtime for node in workflow.nodes.values())
    if needs_trust and not config.trusted and path == config.root / _PROJECT_WORKFLOW_DIRECTORY / f"{name}.toml":
        raise UsageError(
            f"The workflow {path} sets `model` or `runtime`, and this project is untrusted.",
            fix="Pass --trust, or run `agent-ls trust`.",
        )
    return workflow


def _resolve_workflow_path(name: str, config: Config, extensions: Extensions) -> Path:
    if name.lower().endswith(".toml"):
        return config.start_directory / name
    paths = find_workflows(config, extensions)
    if name not in paths:
        raise UsageError(
            f"There is no workflow {name!r}.", fix=f"Use one of {', '.join(paths)}, or the path of a .toml file."
        )
    return paths[name]


def _list_workflow_files(directory: Path) -> dict[str, Path]:
    return {path.stem: path for path in sorted(directory.glob("*.toml"))}
