"""Validates a request body against the types of its vendor's SDK. Unknown fields are errors."""

import types
from collections.abc import Iterable
from functools import cache
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from typing_extensions import NotRequired, Required, get_type_hints, is_typeddict  # noqa: UP035


def assert_valid_request(request, extensions=()):
    """Assert that the body of `request` is valid in its API format, ignoring the fields named in `extensions`."""
    body = _remove_fields(request.json, set(extensions))
    if request.path.endswith("/messages"):
        from anthropic.types.message_create_params import MessageCreateParamsStreaming as Params
    elif request.path.endswith("/responses"):
        from openai.types.responses.response_create_params import ResponseCreateParamsStreaming as Params
    elif request.path.endswith("/chat/completions"):
        from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming as Params
    else:
        return _assert_valid_gemini_body(body)
    mismatch = find_mismatch(body, Params)
    assert not mismatch, mismatch
    return None


def assert_valid_mistral_request(request):
    from mistralai.client.models import ChatCompletionStreamRequest

    parsed = ChatCompletionStreamRequest.model_validate(request.json)
    assert _is_json_subset(request.json, parsed.model_dump(by_alias=True))


def _assert_valid_gemini_body(body):
    from google.genai import types as gemini

    for content in [*body.pop("contents"), body.pop("systemInstruction")]:
        gemini.Content.model_validate(_encode_binary_fields(content))
    for tool in body.pop("tools"):
        gemini.Tool.model_validate(tool)
    gemini.GenerationConfig.model_validate(body.pop("generationConfig", {}))
    assert not body


def _encode_binary_fields(value):
    """Return `value` with `thoughtSignature` and `data` as bytes, which is their type in the SDK."""
    if isinstance(value, dict):
        return {
            key: item.encode() if key in ("thoughtSignature", "data") else _encode_binary_fields(item)
            for key, item in value.items()
        }
    return [_encode_binary_fields(item) for item in value] if isinstance(value, list) else value


def _remove_fields(value, names):
    if isinstance(value, dict):
        return {key: _remove_fields(item, names) for key, item in value.items() if key not in names}
    return [_remove_fields(item, names) for item in value] if isinstance(value, list) else value


def _is_json_subset(subset, superset):
    if isinstance(subset, dict):
        return all(key in superset and _is_json_subset(value, superset[key]) for key, value in subset.items())
    return all(map(_is_json_subset, subset, superset, strict=False)) if isinstance(subset, list) else subset == superset


@cache
def _get_field_types(expected_type):
    return get_type_hints(expected_type, include_extras=True)


def find_mismatch(value, expected_type, location="body"):
    """Return why `value` is not an `expected_type`, or None. pydantic is unsuitable: it checks iterables lazily."""
    origin = get_origin(expected_type)
    arguments = get_args(expected_type)
    if expected_type in (Any, object):
        return None
    if origin in (Required, NotRequired, Annotated):
        return find_mismatch(value, arguments[0], location)
    if origin in (Union, types.UnionType):
        mismatches = [find_mismatch(value, option, location) for option in arguments]
        return max(mismatches, key=lambda mismatch: mismatch.index(" ")) if all(mismatches) else None
    if origin is Literal:
        return None if value in arguments else f"{location} is not one of {arguments}"
    if is_typeddict(expected_type) and isinstance(value, dict):
        fields = _get_field_types(expected_type)
        required = {name for name, field_type in fields.items() if get_origin(field_type) is Required}
        if invalid_keys := (value.keys() - fields.keys()) | (required - value.keys()):
            return f"{location} has unknown or missing keys {invalid_keys} for {expected_type.__name__}"
        return next(
            filter(None, (find_mismatch(item, fields[key], f"{location}.{key}") for key, item in value.items())), None
        )
    if origin is dict and isinstance(value, dict):
        return None
    if origin in (list, Iterable) or getattr(origin, "__name__", "") in ("Sequence", "SequenceNotStr"):
        if isinstance(value, list):
            return next(
                filter(
                    None,
                    (find_mismatch(item, arguments[0], f"{location}[{index}]") for index, item in enumerate(value)),
                ),
                None,
            )
    elif type(value) is expected_type:
        return None
    return f"{location} is not a {expected_type}"
