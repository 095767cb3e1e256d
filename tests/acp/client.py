"""An ACP client for the installed command. As in Zed, its buffers use LF, and writing a file also saves it."""

import asyncio
import itertools
import json
from pathlib import Path

from tests.acp import schema
from tests.conftest import AGENT_LS

FILE_CAPABILITIES = {"fs": {"readTextFile": True, "writeTextFile": True}}
PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
AUTH_REQUIRED = -32000
RESOURCE_NOT_FOUND = -32002


class ResponseError(Exception):
    """The agent responded with a JSON-RPC error."""

    def __init__(self, error):
        super().__init__(error["message"])
        self.code = error["code"]


class Client:
    def __init__(self, directory):
        self.directory = directory
        self.messages = []
        """Every message that the agent has sent."""
        self.buffers = {}
        """The text of each open file, by path. Other files are read from disk."""
        self.permission_option_id = "once"
        """The option that answers permission requests. If None, they get no response."""
        self.elicitation_result = {"action": "cancel"}
        self.save_file = lambda path, text: path.write_bytes(text.encode())
        self._request_ids = itertools.count(1)
        self._request_methods = {}
        self._response_futures = {}

    async def start_agent(self, *arguments):
        pipe = asyncio.subprocess.PIPE
        self.process = await asyncio.create_subprocess_exec(
            AGENT_LS, "acp", *arguments, stdin=pipe, stdout=pipe, stderr=pipe, limit=1 << 26, cwd="/"
        )
        self._stdout_task = asyncio.create_task(self._read_messages())
        self._stderr_task = asyncio.create_task(self.process.stderr.read())

    async def stop_agent(self):
        """Close stdin, check the exit code, validate the agent's messages, and return its stderr."""
        self.process.stdin.close()
        assert await asyncio.wait_for(self.process.wait(), 60) == 0
        await self._stdout_task
        if schema.load_definitions():
            for message in self.messages:
                schema.validate_agent_message(message, self._request_methods.get(message.get("id")))
        return (await self._stderr_task).decode()

    def send_message(self, **message):
        self.process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")

    def send_request(self, method, **params):
        """Send a request now, and return a future for its result."""
        request_id = next(self._request_ids)
        self._request_methods[request_id] = method
        self._response_futures[request_id] = asyncio.get_running_loop().create_future()
        self.send_message(id=request_id, method=method, params=params)
        return self._response_futures[request_id]

    async def open_session(self, method="session/new", **params):
        result = await self.send_request(method, **{"cwd": str(self.directory), "mcpServers": []} | params)
        self.session_id = result.get("sessionId") or params["sessionId"]
        return result

    def send_session_request(self, method, **params):
        return self.send_request(method, **{"sessionId": self.session_id} | params)

    def start_prompt(self, *blocks, **params):
        prompt = [{"type": "text", "text": block} if isinstance(block, str) else block for block in blocks]
        return self.send_session_request("session/prompt", prompt=prompt, **params)

    async def run_prompt(self, *blocks, **params):
        """Return the stop reason."""
        return (await self.start_prompt(*blocks, **params))["stopReason"]

    def cancel_prompts(self):
        self.send_message(method="session/cancel", params={"sessionId": self.session_id})

    def get_received_params(self, method):
        return [message["params"] for message in self.messages if message.get("method") == method]

    def get_updates(self, kind):
        updates = (params["update"] for params in self.get_received_params("session/update"))
        return [update for update in updates if update["sessionUpdate"] == kind]

    def get_text(self, kind="agent_message_chunk"):
        return "".join(update["content"]["text"] for update in self.get_updates(kind))

    def get_tool_calls(self):
        """Return each tool call, with all of its updates applied."""
        tool_calls = {}
        for update in (params["update"] for params in self.get_received_params("session/update")):
            if "toolCallId" in update:
                tool_calls.setdefault(update["toolCallId"], {}).update(update)
        return list(tool_calls.values())

    async def _read_messages(self):
        while line := await self.process.stdout.readline():
            message = json.loads(line)
            self.messages.append(message)
            if "method" in message and "id" in message:
                try:
                    if (result := self._handle_request(message["method"], message["params"])) is not None:
                        self.send_message(id=message["id"], result=result)
                except (OSError, UnicodeError) as error:
                    self.send_message(id=message["id"], error={"code": INTERNAL_ERROR, "message": str(error)})
            elif "error" in message and message["id"]:
                self._response_futures[message["id"]].set_exception(ResponseError(message["error"]))
            elif "result" in message:
                self._response_futures[message["id"]].set_result(message["result"])
        for future in self._response_futures.values():
            if not future.done():
                future.set_exception(EOFError((await self._stderr_task).decode()))

    def _handle_request(self, method, params):
        """Return the result for a request from the agent, or None to send no response."""
        if method == "session/request_permission":
            option_id = self.permission_option_id
            return option_id and {"outcome": {"outcome": "selected", "optionId": option_id}}
        if method == "elicitation/create":
            return self.elicitation_result
        path = Path(params["path"])
        if method == "fs/read_text_file":
            return {"content": self.buffers[path] if path in self.buffers else path.read_text("utf-8-sig", "replace")}
        self.save_file(path, params["content"])
        if path in self.buffers:
            self.buffers[path] = params["content"]
        return {}
