"""Validates messages against the published ACP schema, which npm installs next to acpx."""

import json
import shutil
from functools import cache
from pathlib import Path

from jsonschema import Draft202012Validator


@cache
def load_definitions():
    """Return the schema's `$defs`, or None if it is not installed."""
    acpx = shutil.which("acpx")
    directories = Path(acpx).resolve().parents if acpx else ()
    files = (directory / "@agentclientprotocol/sdk/schema/v1/schema.json" for directory in directories)
    return next((json.loads(file.read_text())["$defs"] for file in files if file.exists()), None)


def _find_definition_name(method, suffixes):
    names = (name for name, definition in load_definitions().items() if definition.get("x-method") == method)
    return next(name for name in names if name.endswith(suffixes))


def validate_agent_message(message, request_method=None):
    """Validate a `message` from the agent. For a response, `request_method` is the method that it answers."""
    assert message["jsonrpc"] == "2.0"
    if "method" in message:
        name = _find_definition_name(message["method"], ("Request", "Notification"))
        value = message["params"]
    elif "error" in message:
        name = "Error"
        value = message["error"]
    else:
        name = _find_definition_name(request_method, "Response")
        value = message["result"]
    Draft202012Validator({"$ref": f"#/$defs/{name}", "$defs": load_definitions()}).validate(value)
