"""A loopback HTTP server that sends scripted responses byte for byte, and a listener and prompt for tests."""

import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from agent_ls.messages import ToolSpec, UserMessage
from agent_ls.providers.base import Prompt

READ_TOOL = ToolSpec("read", "Read a file.", {"type": "object", "properties": {"path": {"type": "string"}}})
API_KEY = "sk-test-0123456789"


@dataclass
class ScriptedResponse:
    """A scripted response. `body` is bytes, or a list of them to send as separate chunks.

    `end` is "clean" to end the body, "drop" to disconnect, or "hang" to wait for the client to close it.
    """

    body: bytes | list[bytes]
    status: int = 200
    headers: dict = field(default_factory=dict)
    end: str = "clean"


def create_json_response(value, status=200, **headers):
    """Return a response with `value` as JSON. Underscores in the names of `headers` become dashes."""
    headers = {name.replace("_", "-"): text for name, text in headers.items()}
    return ScriptedResponse(json.dumps(value).encode(), status, {"content-type": "application/json", **headers})


@dataclass
class RecordedRequest:
    method: str
    path: str
    headers: dict
    body: bytes
    client_port: int

    @property
    def json(self):
        return json.loads(self.body)


class _RequestHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        response = self.server.select_response(
            RecordedRequest(self.command, self.path, headers, body, self.client_address[1])
        )
        try:
            self._write_response(response)
        finally:  # A client that disconnects with unread bytes resets the connection, which raises here.
            if response.end == "hang" and self.command != "HEAD":
                self.server.client_disconnected.set()

    def _write_response(self, response):
        self.send_response(response.status)
        for name, value in {"content-type": "text/event-stream", **response.headers}.items():
            self.send_header(name, value)
        if self.command == "HEAD":
            self.send_header("content-length", len(response.body))
            self.end_headers()
            return
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        chunks = response.body if isinstance(response.body, list) else [response.body]
        self.wfile.write(b"".join(b"%x\r\n%s\r\n" % (len(chunk), chunk) for chunk in chunks if chunk))
        if response.end == "clean":
            self.wfile.write(b"0\r\n\r\n")
            return
        if response.end == "hang":
            self.rfile.read(1)
        self.close_connection = True

    do_GET = do_HEAD = do_POST


class ProviderServer(ThreadingHTTPServer):
    """Records requests and sends scripted responses. With `ssl_context`, it serves HTTPS."""

    def __init__(self, ssl_context=None):
        super().__init__(("127.0.0.1", 0), _RequestHandler)
        if ssl_context:
            self.socket = ssl_context.wrap_socket(self.socket, server_side=True)
        self.origin = f"{'https' if ssl_context else 'http'}://127.0.0.1:{self.server_port}"
        self.url = f"{self.origin}/v1"
        self.client_disconnected = threading.Event()
        """Set when a client disconnects from a response whose `end` is "hang"."""
        self.received = []
        self.responses_by_path = {}
        """Maps a path to a response, or to a function of the request. These do not advance `set_replies`."""
        self._scripted_responses = []
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    def set_replies(self, *responses):
        """Script the responses to the next POST requests. The last one repeats."""
        self._scripted_responses = [
            response if isinstance(response, ScriptedResponse) else ScriptedResponse(response) for response in responses
        ]

    def select_response(self, request):
        """Record `request`, and return its response."""
        self.received.append(request)
        if fixed_response := self.responses_by_path.get(request.path) or self.responses_by_path.get(
            request.path.partition("?")[0]
        ):
            return fixed_response(request) if callable(fixed_response) else fixed_response
        if request.method != "POST" or not self._scripted_responses:
            return create_json_response({"error": "no such page"}, 404)
        return self._scripted_responses.pop(0) if len(self._scripted_responses) > 1 else self._scripted_responses[0]

    @property
    def requests(self):
        """The model requests among the received ones."""
        return [
            request
            for request in self.received
            if request.method == "POST" and request.path not in self.responses_by_path
        ]

    def close(self):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Ignore errors, which occur when a cancelled client disconnects."""


class RecordingListener:
    """A `ReplyListener` that records what a frontend would display."""

    def __init__(self):
        self.streamed_text = ""
        self.streamed_reasoning = ""
        self.retries = []
        self.usages = []
        self.notices = []
        self.progress_events = []

    def on_text(self, delta):
        self.streamed_text += delta

    def on_reasoning(self, delta):
        self.streamed_reasoning += delta

    def on_retry(self, delay_seconds, error):
        self.streamed_text = ""
        self.streamed_reasoning = ""
        self.retries.append((delay_seconds, error))

    def on_usage(self, usage):
        self.usages.append(usage)

    def on_progress(self, label, completed=0, total=None):
        self.progress_events.append((label, completed, total))

    def on_notice(self, text):
        self.notices.append(text)


def create_prompt(*messages, budget=None):
    return Prompt("session-1", "Be brief.", (READ_TOOL,), messages or (UserMessage("Hello"),), budget)
