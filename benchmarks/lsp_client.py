"""A minimal LSP client over stdio, for benchmarks. It avoids LSP libraries to keep its own overhead low."""

import itertools
import json
import queue
import subprocess
import threading
import time

from benchmarks.rig import AGENT_LS

SERVER_COMMAND = [AGENT_LS, "--stdio"]
_TIMEOUT_SECONDS = 100


class BenchmarkClient:
    """Timestamps each server message on arrival, and confirms each `workspace/applyEdit` with a `didChange`.

    The `measure_*` methods return a duration in seconds, and store the server's payload in `last_result`.
    """

    def __init__(self, rig, command=SERVER_COMMAND, extensions=(), root=None):
        root = root or rig.project
        self._request_ids = itertools.count(1)
        self._versions = itertools.count(2)
        self._write_lock = threading.Lock()
        self._responses = queue.SimpleQueue()
        self._message_received = threading.Condition()
        self.received_messages = []
        """The arrival time, method and params of each request and notification from the server."""
        start_time = time.perf_counter()
        self._process = subprocess.Popen(
            command, cwd=root, env=rig.environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        threading.Thread(target=self._read_messages, daemon=True).start()
        self.measure_request(
            "initialize",
            capabilities={"experimental": {"agentLs": dict.fromkeys(extensions, True)}},
            rootUri=root.as_uri(),
            initializationOptions={"posture": "full"},
        )
        self.startup_seconds = time.perf_counter() - start_time
        self._send_notification("initialized")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        """Close the server's stdin, and return the seconds until it exits."""
        start_time = time.perf_counter()
        self._process.stdin.close()
        self._process.wait()
        return time.perf_counter() - start_time

    def measure_request(self, method, **params):
        start_time = time.perf_counter()
        self._send_message(id=next(self._request_ids), method=method, params=params)
        arrival_time, response = self._responses.get(timeout=_TIMEOUT_SECONDS)
        self.last_result = response["result"]
        return arrival_time - start_time

    def measure_code_actions(self, path, line=0):
        position = {"line": line, "character": 0}
        return self.measure_request(
            "textDocument/codeAction",
            textDocument={"uri": path.as_uri()},
            range={"start": position, "end": position},
            context={"diagnostics": []},
        )

    def measure_command(self, expected_text, command, *arguments):
        """Return the seconds from executing `command` to the first server message that contains `expected_text`."""
        start_time = time.perf_counter()
        index = len(self.received_messages)
        self.execute_command(command, *arguments)
        while True:
            arrival_time, method, self.last_result = self.wait_for_message(index)
            if expected_text in f"{method} {self.last_result}":
                return arrival_time - start_time
            index += 1

    def wait_for_message(self, index):
        """Return `received_messages[index]` once it has arrived."""
        with self._message_received:
            has_arrived = self._message_received.wait_for(lambda: len(self.received_messages) > index, _TIMEOUT_SECONDS)
        assert has_arrived, f"Timed out waiting for message {index}. Last messages: {self.received_messages[-3:]}"
        return self.received_messages[index]

    def execute_command(self, command, *arguments):
        self.measure_request("workspace/executeCommand", command=f"agent-ls.{command}", arguments=arguments)

    def open_buffer(self, path, text=None):
        text = path.read_text() if text is None else text
        document = {"uri": path.as_uri(), "languageId": "", "version": 1, "text": text}
        self._send_notification("textDocument/didOpen", textDocument=document)

    def insert_text(self, path, text="x", line=0, character=5):
        position = {"line": line, "character": character}
        self._send_changes(path.as_uri(), [{"range": {"start": position, "end": position}, "text": text}])

    def _send_changes(self, uri, changes):
        document = {"uri": uri, "version": next(self._versions)}
        self._send_notification("textDocument/didChange", textDocument=document, contentChanges=changes)

    def _send_notification(self, method, **params):
        self._send_message(method=method, params=params)

    def _send_message(self, **message):
        body = json.dumps({"jsonrpc": "2.0", **message}).encode()
        with self._write_lock:
            if not self._process.stdin.closed:
                self._process.stdin.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
                self._process.stdin.flush()

    def _read_messages(self):
        stream = self._process.stdout
        while length_header := stream.readline():
            while stream.readline().strip():  # Skip the other headers.
                pass
            message = json.loads(stream.read(int(length_header.split(b":")[1])))
            arrival_time = time.perf_counter()
            if "method" not in message:
                self._responses.put((arrival_time, message))
                continue
            if message["method"] == "workspace/applyEdit":
                [(uri, edits)] = message["params"]["edit"]["changes"].items()
                self._send_changes(uri, [{"range": edit["range"], "text": edit["newText"]} for edit in reversed(edits)])
                self._send_message(id=message["id"], result={"applied": True})
            elif "id" in message:
                self._send_message(id=message["id"], result={"success": True})
            with self._message_received:
                self.received_messages.append((arrival_time, message["method"], message.get("params")))
                self._message_received.notify()
