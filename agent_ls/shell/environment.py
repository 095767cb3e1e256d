"""Builds the environment variables of commands."""

import os
from collections.abc import Collection, Mapping

_MIN_KEY_LENGTH = 12
"""A shorter value is a placeholder for a local server, and could occur in other variables by chance."""
# Commands have no terminal, so a pager, an editor or a prompt would block them.
_NON_INTERACTIVE_VARIABLES = {
    "PAGER": "cat",
    "GIT_PAGER": "cat",
    "GH_PAGER": "cat",
    "MANPAGER": "cat",
    "AWS_PAGER": "",
    "GIT_EDITOR": "true",
    "GIT_SEQUENCE_EDITOR": "true",
    "EDITOR": "false",
    "VISUAL": "false",
    "GIT_TERMINAL_PROMPT": "0",
    "TERM": "dumb",
    "PYTHONUNBUFFERED": "1",
}
# Git must not run a program that a repository's config names, or treat a project directory as a bare repository.
_READ_ONLY_GIT_CONFIG = {"core.fsmonitor": "false", "safe.bareRepository": "explicit"}


def build_command_environment(key_variable_names: Collection[str]) -> dict[str, str]:
    """Return this process's environment, made non-interactive and without provider keys.

    The variables in `key_variable_names` are removed, and so is any variable that contains one of their values.
    CDPATH is removed too, because it would make `cd` enter a different directory than the policy analyzed.
    """
    variables = dict(os.environ)
    keys = [value for name in key_variable_names if len(value := variables.pop(name, "").strip()) >= _MIN_KEY_LENGTH]
    variables.pop("CDPATH", None)
    safe_variables = {name: value for name, value in variables.items() if not any(key in value for key in keys)}
    return safe_variables | _NON_INTERACTIVE_VARIABLES


def add_read_only_git_config(environment: Mapping[str, str]) -> dict[str, str]:
    """Return `environment` with variables that stop git from writing files or running programs as a side effect."""
    count_text = environment.get("GIT_CONFIG_COUNT", "")
    existing_count = int(count_text) if count_text.isdecimal() else 0
    git_variables = {"GIT_OPTIONAL_LOCKS": "0", "GIT_CONFIG_COUNT": str(existing_count + len(_READ_ONLY_GIT_CONFIG))}
    for index, (key, value) in enumerate(_READ_ONLY_GIT_CONFIG.items(), existing_count):
        git_variables |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
    return {**environment, **git_variables}
