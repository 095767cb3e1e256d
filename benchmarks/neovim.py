"""Measures the Neovim plugin's startup time, and key latency during a 5,000-line reply.

Run: python -m benchmarks.neovim [EXECUTABLE]
"""

import json
import os
import re
import subprocess
import sys
import time
from http.server import BaseHTTPRequestHandler
from statistics import median, quantiles

from benchmarks.rig import open_rig, print_table
from tests.e2e.neovim.driver import Neovim, write_init

LINE_COUNT = 5000
LINES_PER_SECOND = 500
"""About a hundred times as fast as a hosted model."""
KEY_INTERVAL_SECONDS = 0.02
LINE_GENERATORS = {
    "prose": lambda index: f"- Item **{index}** calls `compute(items[{index}])`, and then returns.",
    "one code block": lambda index: (
        f"total_{index} = compute(items[{index}], 'text')  # note" if index else "```python"
    ),
}


def measure_startup_ms(executable, rig, init_path):
    """Return the median time that Neovim spends sourcing the plugin, over 21 starts."""
    log_path = init_path.with_name("startup.log")
    for _ in range(21):
        command = [executable, "--headless", "-u", init_path, "-i", "NONE", "--startuptime", log_path, "+qa"]
        subprocess.run(command, cwd=rig.project, check=True)
    return median(map(float, re.findall(r"([\d.]+) +[\d.]+: sourcing .*plugin/agent-ls.lua", log_path.read_text())))


def create_streaming_handler(generate_line):
    """Return an HTTP handler that streams `generate_line(index)` at `LINES_PER_SECOND`, one word per delta."""

    def encode_event(delta, finish_reason=None):
        chunk = {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}
        return f"data: {json.dumps(chunk)}\n\n".encode()

    class StreamingHandler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Type: text/event-stream\r\n\r\n")
            for index in range(LINE_COUNT):
                words = re.findall(r"\S+\s*", generate_line(index) + "\n")
                self.wfile.write(b"".join(encode_event({"content": word}) for word in words))
                time.sleep(1 / LINES_PER_SECOND)
            self.wfile.write(encode_event({}, "stop") + b"data: [DONE]\n\n")

    return StreamingHandler


def measure_key_latencies_ms(neovim):
    """Type while a reply streams, and return the time from each key press to Neovim's next RPC response."""
    latencies_ms = []
    neovim.run_command("Agent go")
    neovim.send_keys("o")
    neovim.wait_for_screen_text("compute")
    while True:
        start_time = time.perf_counter()
        neovim.send_keys("x" if len(latencies_ms) % 60 else "<CR>")
        if neovim.ended_turn_count:
            return latencies_ms
        latencies_ms.append((time.perf_counter() - start_time) * 1000)
        time.sleep(KEY_INTERVAL_SECONDS)


def main():
    executable = sys.argv[1] if len(sys.argv) > 1 else "nvim"
    with open_rig() as rig:
        os.environ.update(rig.environment, XDG_STATE_HOME=str(rig.project.with_name("state")))
        init_path = write_init(rig.project.with_name("init.lua"))
        print(f"The plugin adds {measure_startup_ms(executable, rig, init_path):.2f} ms to start-up (median).\n")
        results = {}
        for name, generate_line in LINE_GENERATORS.items():
            rig.server.RequestHandlerClass = create_streaming_handler(generate_line)
            neovim = Neovim(executable, rig.project, init_path, ["notes.txt"], size=(200, 50))
            try:
                latencies_ms = measure_key_latencies_ms(neovim)
                neovim.wait_for_turn_end()
                assert generate_line(LINE_COUNT - 1) in neovim.chat_text
                cpu_ms = neovim.exec_lua("return os.clock()") * 1000
            finally:
                neovim.close()
            results[name] = {
                "a key, median": median(latencies_ms),
                "a key, 99th percentile": quantiles(latencies_ms, n=100)[-1],
                "Neovim's CPU time for 100 lines": cpu_ms / LINE_COUNT * 100,
            }
        print_table(results, f"While {LINE_COUNT:,} lines stream, ms")


if __name__ == "__main__":
    main()
