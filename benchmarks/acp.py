"""Measures the time from spawn to the `session/new` reply. Usage: python -m benchmarks.acp [RUN_COUNT]

If opencode is on PATH, it is measured too, and everything runs in a loopback-only network namespace, which needs root.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from statistics import median

from benchmarks.rig import AGENT_LS, enter_isolated_namespaces, open_rig, print_table
from tests.support.trees import create_repository


def build_opencode_environment(rig):
    options = {"baseURL": rig.server.url, "apiKey": "unused"}
    provider = {"npm": "@ai-sdk/openai-compatible", "options": options, "models": {"m": {}}}
    config = {"model": "mock/m", "share": "disabled", "enabled_providers": ["mock"], "provider": {"mock": provider}}
    offline_variables = {f"OPENCODE_DISABLE_{name}": "1" for name in ("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD")}
    return offline_variables | {"OPENCODE_CONFIG_CONTENT": json.dumps(config), "npm_config_offline": "true"}


def measure_session_start(executable, directory, environment):
    """Return the milliseconds from spawning `executable` until its `session/new` reply."""
    requests = {
        "initialize": {"protocolVersion": 1, "clientCapabilities": {}},
        "session/new": {"cwd": str(directory), "mcpServers": []},
    }
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "bufsize": 1}
    start_time = time.perf_counter()
    with subprocess.Popen(
        [executable, "acp"], cwd=directory, env=environment, text=True, start_new_session=True, **pipes
    ) as agent:
        try:
            for request_id, (method, params) in enumerate(requests.items()):
                request = {"jsonrpc": "2.0", "id": request_id, "method": method, "params": params}
                print(json.dumps(request), file=agent.stdin)
                messages = (json.loads(line) for line in agent.stdout if line.startswith("{"))
                reply = next(message for message in messages if "method" not in message)
                assert "result" in reply, reply
            return (time.perf_counter() - start_time) * 1000
        finally:
            os.killpg(agent.pid, signal.SIGKILL)


def main(run_count):
    with open_rig() as rig:
        create_repository(rig.project, {f"m{n}.py": f"x = {n}\n" for n in range(100)})
        environment = {name: value for name, value in rig.environment.items() if not name.lower().endswith("_proxy")}
        environment["HOME"] = str(rig.project.parent)
        agents = {"agent-ls": (AGENT_LS, rig.project, environment)}
        if opencode := shutil.which("opencode"):
            agents["opencode"] = opencode, rig.project, environment | build_opencode_environment(rig)
        # The agents alternate, so that both run under the same load. The first round warms the caches.
        rounds = [
            {name: measure_session_start(*agent) for name, agent in agents.items()} for _ in range(run_count + 1)
        ][1:]
        row = "Spawn to the `session/new` reply"
        print_table({name: {row: median(times[name] for times in rounds)} for name in agents})


if __name__ == "__main__":
    if shutil.which("opencode"):
        enter_isolated_namespaces()
    main(int(sys.argv[1]) if sys.argv[1:] else 7)
