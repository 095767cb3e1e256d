"""The arguments of `agent-ls run`, and the reading of the files and pipes that they name."""

import os
import stat
from pathlib import Path

import msgspec
from msgspec import Struct

from agent_ls.errors import UsageError
from agent_ls.frontend import Attachment, Excerpt
from agent_ls.headless import stdin
from agent_ls.messages import Json


class RunRequest(Struct, frozen=True):
    """The arguments that are not settings. Paths are absolute, and `-` in `prompt` or `files` means stdin."""

    prompt: str
    files: list[str]
    resume: str | bool
    workflow: str | None
    runtime: str | None
    runtime_command: str | None
    output_schema: str | None
    require_changes: bool
    artifact_dir: Path | None
    trace: bool
    as_json: bool


class RunInputs(Struct):
    """The prompt, the attachments and the output schema of a `RunRequest`, after reading."""

    prompt: str
    files: list[Attachment | Excerpt] = []
    schema: Json | None = None


def read_inputs(request: RunRequest, timeout_seconds: float) -> RunInputs:
    """Read the inputs of `request`. Raise `UsageError` if one is invalid, or is a pipe that does not end in time."""
    stdin_use_count = [request.prompt, *request.files].count("-")
    if stdin_use_count > 1:
        raise UsageError("Stdin can be read only once.", fix="Pass `-` either as the prompt or as one --file.")
    inputs = RunInputs(stdin.read_until_eof(0, "Stdin", timeout_seconds) if request.prompt == "-" else request.prompt)
    inputs.schema = None if request.output_schema is None else _read_schema(request.output_schema)
    inputs.files = [_read_attachment(name, timeout_seconds) for name in request.files]
    if (
        not stdin_use_count
        and stdin.should_attach()
        and (text := stdin.read_until_eof(0, "Stdin", timeout_seconds)).strip()
    ):
        inputs.files.append(Excerpt("stdin", text))
    return inputs


def _read_attachment(name: str, timeout_seconds: float) -> Attachment | Excerpt:
    if name == "-":
        return Excerpt("stdin", stdin.read_until_eof(0, "Stdin", timeout_seconds))
    if os.path.isfile(name):
        return Attachment(Path(name))
    if not (os.path.exists(name) and stat.S_ISFIFO(os.stat(name).st_mode)):
        raise UsageError(f"Cannot attach {name}: it is not a file.", fix="Check the path.")
    with open(os.open(name, os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:  # Without O_NONBLOCK, this waits for a writer.
        return Excerpt("piped input", stdin.read_until_eof(pipe.fileno(), name, timeout_seconds))


def _read_schema(source: str) -> Json:
    """Return the JSON object in `source`, which is either inline JSON or a file path."""
    from agent_ls.app.facade.config import read_utf8_file

    is_inline = source.lstrip().startswith("{")
    try:
        return msgspec.json.decode(source if is_inline else read_utf8_file(Path(source)), type=dict)
    except ValueError as error:
        name = "The output schema" if is_inline else source
        raise UsageError(f"{name} is not a JSON object: {error}.", fix="Pass a JSON Schema.") from None
