"""The scripted model: a Chat Completions server on a loopback port."""

import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class ScriptedReply:
    """One HTTP response. Adding two replies concatenates their text and their calls."""

    text: str = ""
    calls: list = field(default_factory=list)
    finish: str | None = None
    status: int = 200
    body: bytes | None = None
    headers: dict = field(default_factory=dict)
    before: object = None
    """A function that runs in the server thread before the response is sent, to simulate a concurrent user action."""
    hang: bool = False
    """If true, send only the first event (or the `cut` fraction), then block until the server closes."""
    cut: float | None = None
    """The fraction of the body that is sent before the connection closes or hangs."""
    id_stem: str | None = None
    """The prefix of the call ids. The default, `call_N` for the Nth request, makes them unique."""

    def __add__(self, other):
        return ScriptedReply(self.text + other.text, self.calls + other.calls)


def reply_text(text):
    return ScriptedReply(text)


def call_tool(tool, /, **arguments):
    return ScriptedReply(calls=[(tool, json.dumps(arguments))])


def reply_error(status, message, **headers):
    """Return an HTTP error reply. An underscore in a name in `headers` becomes a hyphen."""
    body = json.dumps({"error": {"message": message}}).encode()
    return ScriptedReply(
        status=status, body=body, headers={name.replace("_", "-"): value for name, value in headers.items()}
    )


class _RequestHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        """Serve the model list, or 401 if `server.key` is set and the request has a different key."""
        is_unauthorized = self.server.key and self.headers["Authorization"] != f"Bearer {self.server.key}"
        body = json.dumps({"data": [{"id": name} for name in self.server.models]}).encode()
        self.send_response(401 if is_unauthorized else 200 if self.path.partition("?")[0].endswith("/models") else 404)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_POST(self):
        raw = self.rfile.read(int(self.headers["Content-Length"]))
        reply, request_number = self.server.take(raw, dict(self.headers))
        if reply.before:
            reply.before()
        body = reply.body if reply.body is not None else _encode_event_stream(reply, request_number, len(raw) // 4)
        self.send_response(reply.status)
        self.send_header("Content-Type", "text/event-stream" if reply.status == 200 else "application/json")
        self.send_header("Content-Length", str(len(body)))
        for name, value in reply.headers.items():
            self.send_header(name, value)
        self.end_headers()
        if reply.cut is not None:
            body, self.close_connection = body[: int(len(body) * reply.cut)], True
        elif reply.hang:
            body = body[: body.index(b"\n\n") + 2]
        self.wfile.write(body)
        if reply.hang:
            self.server.closing.wait()


def _encode_event_stream(reply, request_number, prompt_tokens):
    """Return `reply` as server-sent events, with the arguments of each call split across two chunks."""
    deltas = [{"role": "assistant", "content": reply.text}]
    for index, (name, arguments) in enumerate(reply.calls):
        midpoint = len(arguments) // 2
        call_header = {"index": index, "id": f"{reply.id_stem or f'call_{request_number}'}_{index}", "type": "function"}
        deltas.append({"tool_calls": [call_header | {"function": {"name": name, "arguments": arguments[:midpoint]}}]})
        deltas.append({"tool_calls": [{"index": index, "function": {"arguments": arguments[midpoint:]}}]})
    chunks = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    finish = reply.finish or ("tool_calls" if reply.calls else "stop")
    usage = {"prompt_tokens": prompt_tokens, "completion_tokens": 10, "total_tokens": prompt_tokens + 10}
    chunks.append({"choices": [{"index": 0, "delta": {}, "finish_reason": finish}], "usage": usage})
    return ("".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks) + "data: [DONE]\n\n").encode()


class ModelServer(ThreadingHTTPServer):
    """Records each request, and answers with `respond(request)`. Assign `respond` or call `set_replies`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _RequestHandler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.closing = threading.Event()
        self.bodies = []
        self.headers = []
        self.models = ["m"]
        self.key = None
        self.set_replies()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def set_replies(self, *replies):
        """Answer the next requests with `replies` in order, and all later ones with "Done."."""
        remaining_replies = iter(replies)
        self.respond = lambda request: next(remaining_replies, reply_text("Done."))

    def take(self, raw, headers):
        """Record the request with the body `raw`. Return its reply and its number, counted from 1."""
        self.bodies.append(raw)
        self.headers.append(headers)
        return self.respond(json.loads(raw)), len(self.bodies)

    @property
    def requests(self):
        return [json.loads(body) for body in self.bodies]

    @property
    def tool_results(self):
        """The content of each tool result in the latest request."""
        return [message["content"] for message in json.loads(self.bodies[-1])["messages"] if message["role"] == "tool"]

    @property
    def last_tool_result(self):
        return self.tool_results[-1]

    def close(self):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Ignore the error: a cancelled or killed client disconnects in the middle of a response."""
