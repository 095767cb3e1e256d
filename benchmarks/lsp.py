"""Language server latencies, measured by a client over stdio. Run: python -m benchmarks.lsp"""

import json
import socket
import sys
import threading
import time
from contextlib import contextmanager
from statistics import median, quantiles

from benchmarks.lsp_client import BenchmarkClient
from benchmarks.rig import open_rig
from tests.support.turns import call_edit
from tests.support.waiting import wait_until

BARE_SERVER_COMMAND = [
    sys.executable,
    "-c",
    "from pygls.lsp.server import LanguageServer; LanguageServer('bare', '1').start_io()",
]
LARGE_SOURCE = "".join(f"def f{n}():\n    return {n}\n" for n in range(10_000))
TOKEN_INTERVAL_SECONDS = 0.005
REQUEST_INTERVAL_SECONDS = 0.01


@contextmanager
def stream_timestamps(rig):
    """Make the model stream a token every `TOKEN_INTERVAL_SECONDS`. Each token is its own send time."""
    stop_requested = threading.Event()
    original_handler = rig.server.RequestHandlerClass

    def encode_chunk(delta, finish_reason=None):
        chunk = {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}
        return f"data: {json.dumps(chunk)}\n\n".encode()

    class StreamingHandler(original_handler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nConnection: close\r\n\r\n")
            while not stop_requested.wait(TOKEN_INTERVAL_SECONDS):
                self.wfile.write(encode_chunk({"content": f"{time.perf_counter()} "}))
            self.wfile.write(encode_chunk({}, "stop") + b"data: [DONE]\n\n")
            self.connection.shutdown(socket.SHUT_WR)

    rig.server.RequestHandlerClass = StreamingHandler
    try:
        yield
    finally:
        stop_requested.set()
        rig.server.RequestHandlerClass = original_handler


def print_row(name, seconds):
    median_ms = median(seconds) * 1000
    p95_ms = quantiles(seconds, n=20, method="inclusive")[-1] * 1000
    print(f"| {name} | {median_ms:.2f} | {p95_ms:.2f} |", flush=True)


def run_turn(client):
    client.measure_command("turn_ended", "ask", "go")
    assert client.last_result["reason"] == "done"


def measure_startup(rig):
    bare_seconds = []
    startup_seconds = []
    first_action_seconds = []
    for _ in range(11):
        with BenchmarkClient(rig, BARE_SERVER_COMMAND) as client:
            bare_seconds.append(client.startup_seconds)
        with BenchmarkClient(rig) as client:
            startup_seconds.append(client.startup_seconds)
            first_action_seconds.append(client.measure_code_actions(rig.project / "none", 0))
    print_row("initialize, a bare pygls server", bare_seconds)
    print_row(f"initialize ({median(startup_seconds) / median(bare_seconds):.2f} times that)", startup_seconds)
    print_row("from then to the first code actions", first_action_seconds)


def measure_ask(rig):
    latencies = []
    with BenchmarkClient(rig, extensions=["events"]) as client:
        for _ in range(41):
            time.sleep(0.05 if latencies else 2)  # Simulate user idle time between requests and after startup.
            start_time = time.perf_counter()
            run_turn(client)
            latencies.append(rig.server.request_times[-1] - start_time)
    print_row("agent-ls.ask to the model request, the first", latencies[:1] * 2)
    print_row("agent-ls.ask to the model request, once warm", latencies[1:])


def measure_streaming(rig):
    path = rig.project / "big.py"
    path.write_text(LARGE_SOURCE)
    with BenchmarkClient(rig, extensions=["events"]) as client:
        rig.server.set_replies(
            *(call_edit("big.py", f"return {n}\n", f"return -{n}\n") for n in range(100, 10_000, 500))
        )
        run_turn(client)
    with stream_timestamps(rig), BenchmarkClient(rig, extensions=["events"]) as client:
        client.open_buffer(path)
        client.measure_request("agentLs/resume")
        client.execute_command("ask", "go")
        wait_until(lambda: len(client.received_messages) >= 400)
        tokens = [
            (arrival_time, event["delta"])
            for arrival_time, _, event in client.received_messages
            if event.get("type") == "text"
        ]
        print_row(
            "a streamed token to the client", [arrival_time - float(delta.split()[0]) for arrival_time, delta in tokens]
        )
        latencies = []
        for iteration in range(500):
            if iteration % 50 < 5:  # The server recomputes the hunks in the pause after each burst of typing.
                client.insert_text(path)
            time.sleep(REQUEST_INTERVAL_SECONDS)
            latencies.append(client.measure_code_actions(path, 201))
        assert "Revert hunk" in [action["title"] for action in client.last_result]
        print_row("codeAction: 20,000 lines, 20 hunks, typing, a turn streaming", latencies)


def measure_typing(rig):
    path = rig.project / "big.py"
    for file_count in (1, 100, 2000):
        with BenchmarkClient(rig) as client:
            client.open_buffer(path)
            for number in range(file_count - 1):
                client.open_buffer(rig.project / f"m{number}.py", LARGE_SOURCE[:5000])
            client.measure_code_actions(path, 0)
            keystroke_seconds = []
            for _ in range(20):
                start_time = time.perf_counter()
                for _ in range(100):
                    client.insert_text(path)
                client.measure_code_actions(path, 0)
                keystroke_seconds.append((time.perf_counter() - start_time) / 100)
        noun = "file" if file_count == 1 else "files"
        print_row(f"a keystroke in 20,000 lines, with {file_count:,} {noun} open", keystroke_seconds)


def main(names):
    with open_rig() as rig:
        print("| | Median, ms | p95, ms |\n|---|--:|--:|")
        for benchmark in (measure_startup, measure_ask, measure_streaming, measure_typing):
            if not names or benchmark.__name__.removeprefix("measure_") in names:
                benchmark(rig)


if __name__ == "__main__":
    main(sys.argv[1:])
