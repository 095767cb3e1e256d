"""Builds response streams in each API format: a reply with reasoning and two `read` calls, and a final answer."""

import json

REASONING_TEXT = "I should read both."
READ_PATHS = ("a.txt", "b.txt")


def encode_sse(*events):
    """Return `events` as server-sent events. A string is sent unchanged, and anything else as JSON."""
    return "".join(f"data: {event if isinstance(event, str) else json.dumps(event)}\n\n" for event in events).encode()


def build_chat_delta(finish_reason=None, **fields):
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": finish_reason}]}


def build_call_delta(name=None, arguments="", **fields):
    return build_chat_delta(tool_calls=[{"function": {"name": name, "arguments": arguments}, **fields}])


def build_chat_text(text="Done.", **usage):
    usage = {"prompt_tokens": 100, "completion_tokens": 10, **usage}
    return encode_sse(
        build_chat_delta(content=text), build_chat_delta("stop"), {"choices": [], "usage": usage}, "[DONE]"
    )


def build_chat_calls(*reasoning):
    """Return a Chat Completions stream with the `reasoning` deltas, or a default one, and two `read` calls."""
    calls = [
        build_call_delta("read", json.dumps({"path": path}), index=index, id=f"read_{index}")
        for index, path in enumerate(READ_PATHS)
    ]
    return encode_sse(
        *(reasoning or [build_chat_delta(reasoning_content=REASONING_TEXT)]),
        *calls,
        build_chat_delta("tool_calls"),
        "[DONE]",
    )


def build_anthropic_stream(*blocks, stop="end_turn", **usage):
    """Return a Messages stream. Each of `blocks` is a list of a content block and its deltas."""
    events = [{"type": "message_start", "message": {"usage": {"input_tokens": 100, "output_tokens": 1, **usage}}}]
    for index, (start, *deltas) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": start})
        events += [{"type": "content_block_delta", "index": index, "delta": block_delta} for block_delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    stop_event = {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": 10}}
    return encode_sse(*events, stop_event, {"type": "message_stop"})


def build_anthropic_text(text="Done.", **options):
    return build_anthropic_stream([{"type": "text", "text": ""}, {"type": "text_delta", "text": text}], **options)


def build_anthropic_calls():
    thinking = {"type": "thinking", "thinking": "", "signature": ""}
    return build_anthropic_stream(
        [
            thinking,
            {"type": "thinking_delta", "thinking": REASONING_TEXT},
            {"type": "signature_delta", "signature": "SIG-1"},
        ],
        [{"type": "redacted_thinking", "data": "SIG-2"}],
        [thinking, {"type": "signature_delta", "signature": "SIG-3"}],
        [thinking, {"type": "thinking_delta", "thinking": " Unsigned."}],
        *(
            [
                {"type": "tool_use", "id": f"read_{index}", "name": "read", "input": {}},
                {"type": "input_json_delta", "partial_json": json.dumps({"path": path})},
            ]
            for index, path in enumerate(READ_PATHS)
        ),
        stop="tool_use",
    )


def build_responses_stream(*items, status="completed", **fields):
    item_events = [{"type": "response.output_item.done", "item": item} for item in items]
    usage = {"input_tokens": 100, "output_tokens": 10}
    return encode_sse(
        *item_events, {"type": f"response.{status}", "response": {"status": status, "usage": usage, **fields}}
    )


def build_message_item(text, phase="final_answer"):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return {"type": "message", "id": f"msg_{phase}", "role": "assistant", "status": "completed"} | {
        "content": content,
        "phase": phase,
    }


def build_reasoning_item(**fields):
    return {"type": "reasoning", "id": "rs_1", "summary": [{"type": "summary_text", "text": REASONING_TEXT}], **fields}


def build_call_items():
    return [
        {
            "type": "function_call",
            "id": f"fc_{index}",
            "call_id": f"read_{index}",
            "name": "read",
            "arguments": arguments,
        }
        for index, arguments in enumerate(json.dumps({"path": path}) for path in READ_PATHS)
    ]


def build_responses_calls():
    return build_responses_stream(
        build_reasoning_item(encrypted_content="SIG-1"),
        build_message_item("Reading.", "commentary"),
        *build_call_items(),
    )


def build_gemini_stream(*parts, finish_reason="STOP"):
    usage = {"promptTokenCount": 100, "candidatesTokenCount": 10}
    chunks = [{"candidates": [{"content": {"role": "model", "parts": [part]}}]} for part in parts]
    return encode_sse(*chunks, {"candidates": [{"finishReason": finish_reason}], "usageMetadata": usage}).replace(
        b"\n", b"\r\n"
    )


def build_gemini_calls(include_ids=True):
    first, second = (
        {"functionCall": {"name": "read", "args": {"path": path}, **({"id": f"read_{index}"} if include_ids else {})}}
        for index, path in enumerate(READ_PATHS)
    )
    return build_gemini_stream({"text": REASONING_TEXT, "thought": True}, first | {"thoughtSignature": "SIG-1"}, second)


# One model for each API format, with its tool call stream and its final answer stream.
STREAMS_BY_MODEL = {
    "custom/m": (build_chat_calls(), build_chat_text()),
    "anthropic/claude-sonnet-5-6": (build_anthropic_calls(), build_anthropic_text()),
    "openai/gpt-6.2-sol": (build_responses_calls(), build_responses_stream(build_message_item("Done."))),
    "google/gemini-3.8-flash": (
        build_gemini_calls(),
        build_gemini_stream({"text": "Done."}, {"text": "", "thoughtSignature": "SIG-2"}),
    ),
}
