"""`agent-ls doctor`: checks the installation and the configuration, and exits 1 if there is a problem."""

import argparse
import asyncio

from agent_ls.app.doctor import Finding, build_error_finding, diagnose_setup
from agent_ls.cli.options import load_command_config, print_json
from agent_ls.config.layers import create_default_config
from agent_ls.errors import UsageError
from agent_ls.text import to_printable

_CONFIG_INDEPENDENT_FINDINGS = ("git", "lock", "sessions", "sandbox", "search")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--runtime", metavar="NAME", help="check this runtime")
    parser.add_argument("--runtime-command", metavar="PATH", help="the path of that runtime's executable")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def run_command_without_config(args: argparse.Namespace) -> int:
    findings = _collect_findings(args)
    if args.json:
        print_json(findings)
    else:
        for finding in findings:
            print(to_printable(f"{finding.status:<9}{finding.name:<11}{finding.detail}"))
            if finding.fix:
                print(to_printable(f"{'':<20}Fix: {finding.fix}"))
    return int(any(finding.status == "problem" for finding in findings))


def _collect_findings(args: argparse.Namespace) -> list[Finding]:
    """Return all findings. If the configuration is invalid, return that error and the findings that do not need it."""
    try:
        config = load_command_config(args)
    except UsageError as error:
        findings = asyncio.run(diagnose_setup(create_default_config(args.directory)))
        return [
            build_error_finding("config", error),
            *(finding for finding in findings if finding.name in _CONFIG_INDEPENDENT_FINDINGS),
        ]
    return asyncio.run(diagnose_setup(config))
