"""The effective settings in a form that is safe to print into a log."""

import json
import re
from typing import Any

import msgspec

from agent_ls.config import Config
from agent_ls.messages import Json
from agent_ls.providers.auth.redaction import SecretRedactor

_PLACEHOLDER = "(hidden)"
_SECRET_TABLES = ("headers", "env")
_SECRET_IN_URL = r"(?i)(?<=://)[^/\s@]+(?=@)|((?:key|token|secret|password)=)[^&\s]+"


def get_redacted_settings(config: Config) -> Json:
    """Return the settings as JSON, without keys, URL credentials, or the values of `headers` and `env` tables."""
    redactor = SecretRedactor(config)

    def redact_value(value: Any, key: str = "") -> Any:
        if isinstance(value, dict):
            is_secret = key in _SECRET_TABLES
            return {name: _PLACEHOLDER if is_secret else redact_value(item, name) for name, item in value.items()}
        if isinstance(value, list | tuple):
            return [redact_value(item) for item in value]
        return (
            redactor.redact_secrets(re.sub(_SECRET_IN_URL, rf"\1{_PLACEHOLDER}", value))
            if isinstance(value, str)
            else value
        )

    return {key: redact_value(value) for key, value in msgspec.to_builtins(config.settings).items()}


def format_assignment(key: str, value: object) -> str:
    return f"{key} = {json.dumps(value, ensure_ascii=False)}"
