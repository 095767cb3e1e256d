"""Classifies providers' error responses, which differ in their statuses, codes and JSON structure."""

import json
import math
import re
import time
from collections.abc import Mapping
from typing import Any

from agent_ls.messages import Json
from agent_ls.providers.base import ErrorKind, ProviderError, RetryableProviderError

_MAX_MESSAGE_LENGTH = 2000

# A pattern is a lower-case substring of an error's message or codes. `<...>` matches a whole code.
# These take precedence over the status: an invalid key can be a 400, and exhausted credit a 400, 403 or 429.
_PRIORITY_PATTERNS: dict[ErrorKind, tuple[str, ...]] = {
    "bad_tool_call": ("tool_use_failed", "output_parse_failed", "error parsing tool call"),
    "quota": (
        *("insufficient_quota", "exceeded_current_quota", "billing_error", "billing_hard_limit", "billing_not_active"),
        *("credit balance", "insufficient balance", "insufficient credits", "available credits", "creditserror"),
        *("usage limit", "usage_limit", "usagelimit", "spending limit", "<1113>", "<1308>", "<1310>", "<perday>"),
    ),
    "auth": ("api_key_invalid", "invalid_api_key", "incorrect api key", "api key not valid", "api key expired"),
}
_OVERFLOW_PATTERNS = (
    *("prompt is too long", "prompt too long", "input is too long", "<1261>", "request_too_large"),
    *("exceeds the context window", "context_length_exceeded", "context length exceeded", "context_window_exceeded"),
    *("maximum context length", "maximum prompt length is", "exceeded model token limit", "exceed context limit"),
    *("exceeds the available context size", "exceed_context_size", "context size has been exceeded"),
    *("reduce the length of the messages", "too large for model with", "exceeds the context length"),
    *("longer than the model's context length", "greater than the context length", "input token count"),
)
_MODEL_NOT_FOUND_PATTERNS = (
    *("model_not_found", "invalid_model", "not a valid model", "model not exist", "model not found", "<1211>"),
    "model_decommissioned",
)
_STALE_REASONING_PATTERNS = (
    *("bound to a different conversation", "invalid `signature`", "encrypted content", "thought signature"),
    "of type 'reasoning' was provided without",
)
_STATUS_BY_CODE_PREFIX = {
    "authentication_error": 401,
    "permission_error": 403,
    "not_found_error": 404,
    "rate_limit": 429,
    "too_many_requests": 429,
    "invalid": 400,
}

ADVICE_BY_KIND = {
    "overflow": "Use /compact or /new, or choose a model with a larger context window.",
    "rate_limit": "Wait a while and try again, or choose another model.",
    "quota": "Add credit to the account or wait for its limit to reset, or choose another provider.",
    "server": "Try again later, or choose another model.",
    "not_found": "Check the base URL and the model's name (`agent-ls models` lists them).",
    "bad_request": "Change the request or the model's settings, or choose another model.",
}


def classify_error(body: Any, status: int | None = None, headers: Mapping[str, str] | None = None) -> ProviderError:
    """Return the error that `body` reports, as a `RetryableProviderError` if a retry can help.

    `body` is decoded JSON or plain text. `status` is None for an error event in a stream.
    """
    headers = headers or {}
    error = _get_error_object(body)
    message = _extract_message(error) or f"HTTP {status}"
    details = [detail for detail in _coerce_list(error.get("details")) if isinstance(detail, dict)]
    codes = [error.get(key) for key in ("code", "type", "status")] + [detail.get("reason") for detail in details]
    if "PerDay" in str(details):
        codes.append("perday")
    bracketed_codes = "".join(f"<{code}>" for code in codes if code).lower()
    status = status or _infer_status(error, bracketed_codes)
    kind = _select_kind(status, f"{bracketed_codes} {message.lower()}")

    is_retryable = kind in ("rate_limit", "server") and status != 413
    if (should_retry := headers.get("x-should-retry")) in ("true", "false"):
        is_retryable = should_retry == "true"
    if is_retryable:
        return RetryableProviderError(kind, message, _parse_retry_delay(headers, details))
    return ProviderError(kind, message)


def classify_response(status: int, content: bytes, headers: Mapping[str, str]) -> ProviderError:
    """Return the error for an HTTP response whose `status` is not 2xx and whose body is `content`."""
    if 300 <= status < 400:
        return ProviderError("not_found", f"HTTP {status}, a redirect to {headers.get('location')}, was not followed")
    text = content.decode("utf-8-sig", "replace")
    try:
        body = json.loads(text)
    except ValueError, RecursionError:
        body = "" if text.lstrip().startswith("<") else text  # A proxy's HTML page adds nothing to the status.
    return classify_error(body, status, headers)


def create_refusal_error(reason: str) -> ProviderError:
    """Return the error for a reply that the model or a safety filter stopped for `reason`."""
    return ProviderError("bad_request", f"The model or its safety filter declined the request ({reason})")


def is_stale_reasoning(error: ProviderError) -> bool:
    """Return whether `error` rejects reasoning from earlier replies, so that the request may succeed without it."""
    return error.kind == "bad_request" and _contains_any(str(error).lower(), _STALE_REASONING_PATTERNS)


def parse_context_window(error: ProviderError) -> int | None:
    """Return the context window that the message of the overflow `error` states, if any."""
    pattern = r"(\d+) maximum|(?:length (?:is|of)|limit:|context size|context length|tokens allowed) \(?(\d+)"
    match = re.search(pattern, str(error))
    return int(match[1] or match[2]) if match else None


def _contains_any(text: str, patterns: tuple[str, ...]) -> bool:
    return any(pattern in text for pattern in patterns)


def _coerce_list(value: Any) -> list[Any]:
    """Return `value` if it is a list, else an empty list."""
    return value if isinstance(value, list) else []


def _get_error_object(body: Any) -> Json:
    """Return the object in `body` that has the error's fields. Plain text becomes its `message`."""
    if isinstance(body, list) and body:
        body = body[0]
    if not isinstance(body, dict):
        return {"message": str(body or "")}
    nested_error = body.get("error")
    return nested_error if isinstance(nested_error, dict) else body


def _extract_message(error: Json) -> str:
    """Return the message of the error object `error`, with the invalid field's path and the upstream cause."""
    message = error.get("message") or error.get("detail") or error.get("error") or error.get("msg") or ""
    if isinstance(message, dict):
        message = _extract_message(message)
    elif isinstance(message, list):
        message = "; ".join(_extract_message(_get_error_object(item)) for item in message)
    if field_path := _coerce_list(error.get("loc")):
        message = f"{message} (at {'.'.join(map(str, field_path))})"
    metadata = error.get("metadata")
    if isinstance(metadata, dict) and metadata.get("raw"):
        message = f"{message}: {metadata['raw']}"  # OpenRouter puts the upstream error here.
    return str(message).strip()[:_MAX_MESSAGE_LENGTH]


def _infer_status(error: Json, bracketed_codes: str) -> int:
    """Return the HTTP status that corresponds to an error event in a 200 response. The default is 500."""
    for key in ("status_code", "code", "status"):
        if re.fullmatch(r"[45]\d\d", code := str(error.get(key))):
            return int(code)
    return next((status for prefix, status in _STATUS_BY_CODE_PREFIX.items() if f"<{prefix}" in bracketed_codes), 500)


def _select_kind(status: int, error_text: str) -> ErrorKind:
    """Return the kind of error for `status` and `error_text`, which is the codes and the message in lower case."""
    for kind, patterns in _PRIORITY_PATTERNS.items():
        if _contains_any(error_text, patterns):
            return kind
    if status == 402:
        return "quota"
    if status == 429 or "<rate_limit" in error_text:
        return "rate_limit"
    if status == 413 or _contains_any(error_text, _OVERFLOW_PATTERNS):
        return "overflow"
    if status == 404 or _contains_any(error_text, _MODEL_NOT_FOUND_PATTERNS):
        return "not_found"
    if status in (401, 403, 407):
        return "auth"
    return "server" if status >= 500 or status in (408, 409) else "bad_request"


def _parse_retry_delay(headers: Mapping[str, str], details: list[Json]) -> float | None:
    """Return the retry delay in seconds that `headers` or Google's error `details` request, if any."""
    body_delay = next((str(detail["retryDelay"]) for detail in details if "retryDelay" in detail), "")
    retry_after = headers.get("retry-after", "")
    candidates = ((headers.get("retry-after-ms", ""), 0.001), (retry_after, 1), (body_delay.removesuffix("s"), 1))
    for text, seconds_per_unit in candidates:
        try:
            seconds = float(text) * seconds_per_unit
        except ValueError:
            continue
        if math.isfinite(seconds):
            return max(seconds, 0)
    from email.utils import mktime_tz, parsedate_tz

    date = parsedate_tz(retry_after)
    return max(mktime_tz(date) - time.time(), 0) if date else None
