"""`agent-ls permissions`: shows the permission decision for a shell command line, without running it."""

import argparse
import asyncio
import shlex
import sys

from agent_ls.cli.options import print_json
from agent_ls.config import Config
from agent_ls.policy import Policy
from agent_ls.shell.sandbox import is_sandbox_available
from agent_ls.text import to_printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("line", metavar="LINE", help="a shell command line, in quotes; it is not run")
    parser.add_argument(
        "--unsandboxed", action="store_true", help="evaluate it as a request to run outside the sandbox"
    )
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def run_command(args: argparse.Namespace, config: Config) -> int:
    policy = Policy(config, is_sandbox_available)
    decision = asyncio.run(policy.evaluate_command(args.line, unsandboxed=args.unsandboxed))
    if config.trust_warning:
        print(to_printable(config.trust_warning), file=sys.stderr)
    if args.json:
        fields = {"class": decision.kind, "decision": decision.verdict, "reason": decision.reason}
        print_json(fields | {"rules": decision.rules, "sandboxed": decision.sandboxed})
        return 0
    rows = {
        "class": decision.kind,
        "decision": f"{decision.verdict}{', in the sandbox' if decision.sandboxed else ''} (posture {policy.posture})",
        "reason": decision.reason,
        "to allow": " ".join(f"--allow {shlex.quote(rule)}" for rule in decision.rules),
    }
    for label, text in rows.items():
        if text:
            print(to_printable(f"{label:<10}{text}"))
    return 0
