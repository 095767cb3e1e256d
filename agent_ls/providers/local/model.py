"""The `Model` implementation for the embedded model. It is a client of the worker process."""

import asyncio
import contextlib
import json
import os
import sys
from collections.abc import Collection
from importlib.util import find_spec
from pathlib import Path

from agent_ls.config import Config
from agent_ls.errors import UsageError
from agent_ls.ids import create_id
from agent_ls.messages import AssistantMessage, ToolCall, Usage
from agent_ls.providers.auth.keys import get_key_variables
from agent_ls.providers.base import Prompt, ProviderError, Reply, ReplyListener
from agent_ls.providers.catalog.specs import DEFAULT_EMBEDDED_MODEL, EMBEDDED_PROVIDER
from agent_ls.providers.formats.reader import TextAccumulator
from agent_ls.providers.local.profiles import select_profile
from agent_ls.providers.local.template import ReplyParser, render_messages

_TERMINATE_TIMEOUT_SECONDS = 0.5
_MAX_EVENT_BYTES = 16 << 20
_HUB_TIMEOUT_VARIABLES = ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT")
_MAX_HUB_TIMEOUT_SECONDS = 600


class LocalModel:
    """A model that runs in a worker process, one request at a time. The first request starts the worker."""

    def __init__(self, model_name: str, config: Config) -> None:
        if not all(map(find_spec, ("mistralrs", "huggingface_hub"))):
            raise UsageError("The embedded model needs the `local` extra. Run: pip install 'agent-ls[local]'")
        self.id = f"{EMBEDDED_PROVIDER}/{model_name}"
        self._source = _resolve_source(model_name, config.root)
        self._profile = select_profile(self._source)
        self.capabilities = self._profile.capabilities
        self._context_window = config.settings.context_window or self._profile.context_window
        self._key_variables = get_key_variables(config)
        self._worker: asyncio.subprocess.Process | None = None
        self._request_lock = asyncio.Lock()

    async def get_context_window(self, request_tokens: int) -> int:
        return self._context_window

    async def has_price(self) -> bool:
        return True

    async def estimate_max_cost(self, prompt: Prompt) -> float:
        return 0

    async def request_reply(self, prompt: Prompt, listener: ReplyListener) -> Reply:
        async with self._request_lock:
            try:
                return await self._query_worker(prompt, listener)
            except BaseException as error:
                # A busy worker can only be stopped by terminating it. After an overflow error it is idle.
                if not (isinstance(error, ProviderError) and error.kind == "overflow"):
                    await self.aclose()
                raise

    async def aclose(self) -> None:
        worker = self._worker
        if worker is None:
            return
        self._worker = None
        with contextlib.suppress(ProcessLookupError, TimeoutError):
            try:
                worker.terminate()
                await asyncio.wait_for(worker.wait(), _TERMINATE_TIMEOUT_SECONDS)
            finally:
                worker.kill()
        await worker.wait()

    async def _start_worker(self) -> asyncio.subprocess.Process:
        # -P and the working directory keep the project's files off the import path.
        command = (sys.executable, "-P", "-m", f"{__package__}.worker", self._source)
        return await asyncio.create_subprocess_exec(
            *command,
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.DEVNULL,
            cwd=sys.prefix,
            env=_build_worker_environment(self._key_variables),
            start_new_session=True,
            limit=_MAX_EVENT_BYTES,
        )

    async def _query_worker(self, prompt: Prompt, listener: ReplyListener) -> Reply:
        """Send `prompt` to the worker, starting it if necessary, and build the reply from its events."""
        if self._worker is None or self._worker.returncode is not None:
            self._worker = await self._start_worker()
        worker = self._worker
        assert worker.stdin and worker.stdout
        request = {
            "messages": render_messages(prompt, self._profile),
            "context_window": self._context_window,
            "max_output_tokens": self._profile.max_output_tokens,
            "temperature": self._profile.temperature,
        }
        worker.stdin.write(json.dumps(request).encode() + b"\n")

        text = TextAccumulator(listener.on_text)
        reasoning = TextAccumulator(listener.on_reasoning)
        parser = ReplyParser(text.append)
        native_calls: list[ToolCall] = []
        async for line in worker.stdout:
            match json.loads(line) if line.endswith(b"\n") else None:
                case ["progress", *progress]:
                    listener.on_progress(*progress)
                case ["delta", text_delta, reasoning_delta]:
                    reasoning.append(reasoning_delta)
                    parser.feed(text_delta)
                case ["call", name, arguments]:
                    native_calls.append(ToolCall(create_id(4), name, arguments))
                case ["error", kind, error_message]:
                    raise ProviderError(kind, error_message)
                case ["end", finish_reason, input_tokens, output_tokens]:
                    listener.on_usage(Usage(input_tokens, output_tokens=output_tokens))
                    is_truncated = finish_reason == "length"
                    parsed_calls = parser.close(is_truncated=is_truncated)
                    message = AssistantMessage(
                        text.close(), tuple(native_calls) or parsed_calls, reasoning.close(), self.id
                    )
                    return Reply.from_message(message, is_truncated=is_truncated)
        raise ProviderError(
            "server",
            f"The embedded model's process exited with status {await worker.wait()}, possibly out of memory. "
            "Close other programs, or choose a smaller model.",
        )


def _build_worker_environment(excluded_variables: Collection[str]) -> dict[str, str]:
    """Return this process's environment without `excluded_variables`, and with the Hugging Face timeouts bounded.

    huggingface_hub prefers these variables to its timeout arguments, and a very large value overflows the socket
    timeout in its HTTP client.
    """
    environment = {name: value for name, value in os.environ.items() if name not in excluded_variables}
    for name in _HUB_TIMEOUT_VARIABLES:
        with contextlib.suppress(KeyError, ValueError):
            environment[name] = str(min(int(environment[name]), _MAX_HUB_TIMEOUT_SECONDS))
    return environment


def _resolve_source(model_name: str, root: Path) -> str:
    """Return the absolute directory that `model_name` names relative to `root`, else `model_name` as a repository id.

    A project directory never overrides the default model. Raises `UsageError` for a path that contains no model.
    """
    directory = root / os.path.expanduser(model_name)
    if model_name != DEFAULT_EMBEDDED_MODEL and (directory / "config.json").is_file():
        return str(directory.resolve())
    if model_name.startswith((".", "/", "~")):
        raise UsageError(f"{directory} contains no config.json. Specify the directory of a safetensors model.")
    return model_name
