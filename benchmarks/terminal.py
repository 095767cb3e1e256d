"""Measures the chat's startup time, and its CPU time per chunk of a long reply.

Run: python -m benchmarks.terminal (Linux)

If `$PEERS_DIR/pi` holds an npm install of pi, its startup is measured too, in alternating runs. Everything then runs in
a namespace whose only network is loopback, which needs root.
"""

import fcntl
import json
import os
import pty
import struct
import subprocess
import termios
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from queue import Queue
from statistics import median

from benchmarks.rig import AGENT_LS, enter_isolated_namespaces, open_rig, print_table

RUN_COUNT = 7
LINE_COUNT = 5000
SEGMENT_COUNT = 5
CHUNKS_PER_LINE = 2
CHUNK_INTERVAL_SECONDS = 0.001
REPLIES = {
    "prose": ("", "Line {} has **bold** and `code` in it, and some more words.\n"),
    "one code block": ("```python\n", "value = compute('some text', 12) + other  # Line {} here\n"),
    "one table": ("| Name | Note |\n|---|---|\n", "| Line {} here | a cell with `code` in it |\n"),
}


class PtyProcess:
    """A command that runs on a pseudo-terminal of 120 columns and 40 rows."""

    def __init__(self, command, directory, environment):
        self.terminal, child_fd = pty.openpty()
        fcntl.ioctl(child_fd, termios.TIOCSWINSZ, struct.pack("4H", 40, 120, 0, 0))
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), child_fd)
        self.started_at = time.perf_counter()
        self.process = subprocess.Popen(command, cwd=directory, env=environment | {"TERM": "xterm-256color"}, **streams)
        os.close(child_fd)

    def type_text(self, text):
        os.write(self.terminal, text.encode())

    def wait_for_text(self, text):
        """Wait until `text` is output, and return the milliseconds since the program started."""
        output = b""
        while text.encode() not in output:
            try:
                output = output[-2000:] + os.read(self.terminal, 1 << 16)
            except OSError:
                raise SystemExit(f"The program exited. Its last output: {output.decode(errors='replace')}") from None
        return (time.perf_counter() - self.started_at) * 1000

    def get_cpu_microseconds(self):
        """Return the CPU time of the program's main thread."""
        return int(Path(f"/proc/{self.process.pid}/schedstat").read_text().split()[0]) / 1e3

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self.terminal)


@contextmanager
def serve_queued_chunks():
    """Yield a model server's URL and a queue. The server streams each text in the queue as one chunk."""
    chunks = Queue()

    class Handler(BaseHTTPRequestHandler):
        disable_nagle_algorithm = True

        def do_POST(self):
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Type: text/event-stream\r\n\r\n")
            while text := chunks.get():
                self.wfile.write(f"data: {json.dumps({'choices': [{'delta': {'content': text}}]})}\n\n".encode())
                time.sleep(CHUNK_INTERVAL_SECONDS)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/v1", chunks
        chunks.put(None)


def create_pi_environment(rig):
    home = rig.project.with_name("pi")
    (settings := home / ".pi/agent").mkdir(parents=True)
    provider = {
        "baseUrl": rig.server.url,
        "api": "openai-completions",
        "apiKey": "none",
        "models": [{"id": "scripted"}],
    }
    (settings / "models.json").write_text(json.dumps({"providers": {"own": provider}}))
    (settings / "settings.json").write_text(json.dumps({"defaultProvider": "own", "defaultModel": "scripted"}))
    return {"HOME": str(home), "PATH": os.environ["PATH"], "LANG": "C.UTF-8", "PI_OFFLINE": "1", "PI_TELEMETRY": "0"}


def measure_startup(directory, program, environment, first_frame_text):
    """Return the milliseconds until `first_frame_text` is displayed, and until the first typed key is."""
    with PtyProcess([program], directory, environment) as chat:
        prompt_milliseconds = chat.wait_for_text(first_frame_text)
        chat.type_text("§")
        return prompt_milliseconds, chat.wait_for_text("§")


def measure_chunk_costs(rig, prefix, line):
    """Yield a label and the CPU microseconds per chunk for each segment of a long reply."""
    with (
        serve_queued_chunks() as (url, chunks),
        PtyProcess([AGENT_LS, "chat", "go", "--base-url", url], rig.project, rig.environment) as chat,
    ):
        chunks.put(f"Begun.\n\n{prefix}")
        chat.wait_for_text("Begun.")
        for segment in range(SEGMENT_COUNT):
            cpu_before = chat.get_cpu_microseconds()
            numbers = range(segment * LINE_COUNT // SEGMENT_COUNT, (segment + 1) * LINE_COUNT // SEGMENT_COUNT)
            for text in map(line.format, numbers):
                size = -(-len(text) // CHUNKS_PER_LINE)
                for start in range(0, len(text), size):
                    chunks.put(text[start : start + size])
            marker = chr(ord("à") + segment)  # A frame sends only what changed, so a longer marker could be split.
            chunks.put(line.format(marker))
            chat.wait_for_text(marker)
            yield (
                f"to line {numbers.stop:,}",
                (chat.get_cpu_microseconds() - cpu_before) / (len(numbers) * CHUNKS_PER_LINE),
            )


def main():
    pi = Path(os.environ.get("PEERS_DIR", os.devnull), "pi/node_modules/.bin/pi")
    if pi.exists():
        enter_isolated_namespaces()
    with open_rig() as rig:
        chats = {"agent-ls": (AGENT_LS, rig.environment, "Describe")}
        if pi.exists():
            chats["pi"] = (pi, create_pi_environment(rig), "scripted")
        rounds = [[measure_startup(rig.project, *chat) for chat in chats.values()] for _ in range(RUN_COUNT + 1)][1:]
        metric_names = ("to the prompt", "to the first key on the screen")
        startup_times = {
            name: dict(zip(metric_names, map(median, zip(*runs, strict=True)), strict=True))
            for name, runs in zip(chats, zip(*rounds, strict=True), strict=True)
        }
        print_table(startup_times, f"Start-up, median of {RUN_COUNT}, ms")
        print()
        costs = {name: dict(measure_chunk_costs(rig, *reply)) for name, reply in REPLIES.items()}
        print_table(costs, "CPU time for a chunk, µs")


if __name__ == "__main__":
    main()
