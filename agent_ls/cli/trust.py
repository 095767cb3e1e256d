"""`agent-ls trust`: grants or revokes trust in the project's configuration."""

import argparse

from agent_ls.config import Config, load_config
from agent_ls.config.paths import MCP_FILE, PROJECT_FILE
from agent_ls.config.trust import grant_trust, revoke_trust
from agent_ls.policy import Policy
from agent_ls.shell.sandbox import is_sandbox_available
from agent_ls.text import to_printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--revoke", action="store_true", help="stop trusting this project")


def run_command(args: argparse.Namespace, config: Config) -> int:
    if args.revoke:
        revoke_trust(config.root)
        print(to_printable(f"{config.root} is no longer trusted."))
        return 0
    # Validate the configuration and its rules first: once trusted, an invalid one would make every command fail.
    Policy(load_config(config.root, trust=True), is_sandbox_available)
    grant_trust(config.root, config.project_config_text)
    enabled_settings = f" Now in force: {', '.join(config.ignored_settings)}." if config.ignored_settings else ""
    print(to_printable(f"Trusted {config.root}, until its {PROJECT_FILE} or {MCP_FILE} changes.{enabled_settings}"))
    return 0
