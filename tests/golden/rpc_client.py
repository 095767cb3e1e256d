"""A minimal synchronous JSON-RPC client for an `agent-ls` subprocess."""

import json
import subprocess
from contextlib import contextmanager

from tests.golden.helpers import EXECUTABLE


class RpcClient:
    """Records the server's requests and notifications in `received`, and answers requests with `handlers[method]`."""

    def __init__(self, process, uses_headers):
        self.handlers = {}
        self.received = []
        self._process = process
        self._uses_headers = uses_headers
        self._request_count = 0

    def send_notification(self, method, params):
        self._write_message({"method": method, "params": params})

    def send_request(self, method, params):
        """Return the whole response message, which has either `result` or `error`."""
        self._request_count += 1
        self._write_message({"id": self._request_count, "method": method, "params": params})
        while "method" in (message := self._read_message()):
            pass
        assert message["id"] == self._request_count
        return message

    def get_result(self, method, params):
        response = self.send_request(method, params)
        assert "error" not in response, (method, response)
        return response["result"]

    def get_received_params(self, method, start_index=0):
        return [message["params"] for message in self.received[start_index:] if message["method"] == method]

    def wait_for_params(self, method, start_index=0, predicate=lambda params: True):
        """Return the params of the first `method` message from `received[start_index]` on that fits `predicate`."""
        while not (matches := list(filter(predicate, self.get_received_params(method, start_index)))):
            self._read_message()
        return matches[0]

    def _write_message(self, message):
        body = json.dumps({"jsonrpc": "2.0", **message}).encode()
        frame = b"Content-Length: %d\r\n\r\n%b" % (len(body), body) if self._uses_headers else body + b"\n"
        self._process.stdin.write(frame)
        self._process.stdin.flush()

    def _read_message(self):
        stdout = self._process.stdout
        line = stdout.readline()
        assert line, "The server closed stdout."
        if self._uses_headers:
            headers = {}
            while line.strip():
                name, _, value = line.partition(b":")
                headers[name.lower()] = value
                line = stdout.readline()
            line = stdout.read(int(headers[b"content-length"]))
        message = json.loads(line)
        if "method" in message:
            self.received.append(message)
            if "id" in message:
                handler = self.handlers.get(message["method"])
                self._write_message({"id": message["id"], "result": handler(message["params"]) if handler else None})
        return message


@contextmanager
def start_server(argument, directory):
    """Yield a client of `agent-ls {argument}`, where `argument` is `--stdio` or `acp`, running in `directory`."""
    with subprocess.Popen(
        [EXECUTABLE, argument], cwd=directory, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as process:
        try:
            yield RpcClient(process, uses_headers=argument == "--stdio")
        finally:
            process.terminate()
            process.communicate()
