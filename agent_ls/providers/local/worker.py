"""The process that runs the embedded model. It reads JSON requests from stdin and writes JSON events, one per line.

mistral.rs needs a separate process: it writes logs, holds the GIL while loading, and cannot be interrupted.
"""

import ctypes
import json
import os
import queue
import signal
import sys
import threading
from functools import partial
from pathlib import Path
from typing import Any, TextIO

from agent_ls.messages import Json
from agent_ls.providers.base import ProviderError

_PR_SET_PDEATHSIG = 1
_MAX_TEMPLATE_TOKENS_PER_MESSAGE = 8
_MIN_OUTPUT_TOKENS = 16


class Worker:
    """Runs a model with mistral.rs, and writes the events that `LocalModel` reads to `event_stream`."""

    def __init__(self, event_stream: TextIO) -> None:
        self._event_stream = event_stream

    def send_event(self, event_type: str, *values: Any) -> None:
        print(json.dumps([event_type, *values]), file=self._event_stream, flush=True)

    def load_model(self, source: str) -> None:
        """Load `source`, an absolute directory or a Hugging Face repository id, with 8-bit quantization."""
        directory = Path(source) if os.path.isabs(source) else self._fetch_model(source)
        self.send_event("progress", f"Loading {source}")
        from mistralrs import Runner, Which

        which: Any = Which.Plain(model_id=str(directory))
        self._runner: Any = Runner(which, max_seqs=1, prefix_cache_n=2, in_situ_quant="Q8_0", token_source="none")

    def _fetch_model(self, repository_id: str) -> Path:
        from agent_ls.providers.local.download import fetch_model

        signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # Unwinding the stack removes a partial download.
        try:
            return fetch_model(repository_id, partial(self.send_event, "progress", f"Downloading {repository_id}"))
        finally:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)

    def generate_reply(self, request: Json) -> None:
        """Send the events of a reply to `request`. Raises `ProviderError` if it does not fit or generation aborts."""
        from mistralrs import ChatCompletionRequest

        messages = request["messages"]
        window = min(request["context_window"], self._runner.max_sequence_length() or request["context_window"])
        input_tokens = sum(
            len(self._runner.tokenize_text(message["content"], False, None)) + _MAX_TEMPLATE_TOKENS_PER_MESSAGE
            for message in messages
        )
        if input_tokens + _MIN_OUTPUT_TOKENS > window:
            raise ProviderError(
                "overflow", f"The request has {input_tokens} tokens, but the context window is {window}. Use /new."
            )
        output_limit = min(request["max_output_tokens"], window - input_tokens)
        chat_request = ChatCompletionRequest(
            messages, "default", max_tokens=output_limit, temperature=request["temperature"], stream=True
        )
        for chunk in self._runner.send_chat_completion_request(chat_request):
            choice = chunk.choices[0]
            self.send_event("delta", choice.delta.content or "", choice.delta.reasoning_content or "")
            for call in choice.delta.tool_calls or ():
                self.send_event("call", call.function.name, call.function.arguments)
            if choice.finish_reason:
                usage = chunk.usage
                token_counts = (usage.prompt_tokens, usage.completion_tokens) if usage else (input_tokens, 0)
                self.send_event("end", choice.finish_reason, *token_counts)
                return
        raise ProviderError("server", "The embedded model stopped before its reply was complete. Try again.")


def _start_stdin_reader() -> queue.Queue[str]:
    """Return a queue of the lines of stdin. At end of file the parent has exited, so this process is terminated."""
    lines: queue.Queue[str] = queue.Queue()

    def read_lines() -> None:
        with open(os.dup(0), encoding="utf-8") as stdin:
            for line in stdin:
                lines.put(line)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=read_lines, daemon=True).start()
    if sys.platform == "linux":  # The thread cannot run while mistral.rs holds the GIL, so the kernel signals too.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)
    return lines


def main(source: str) -> None:
    """Serve requests with the model `source`, which the first request loads."""
    worker = Worker(open(os.dup(1), "w", encoding="utf-8"))  # noqa: SIM115
    os.dup2(2, 1)  # Keeps the libraries' output out of the event stream.
    request_lines = _start_stdin_reader()
    is_loaded = False
    while True:
        request = json.loads(request_lines.get())
        try:
            if not is_loaded:
                worker.load_model(source)
                is_loaded = True
            worker.generate_reply(request)
        except ProviderError as error:
            worker.send_event("error", error.kind, str(error))
        except Exception as error:
            reason = str(error).strip().partition("\n")[0].rstrip(".")
            worker.send_event("error", "bad_request", f"Cannot run {source} ({reason}). Choose another model.")


if __name__ == "__main__":
    main(sys.argv[1])
