"""Pins the encoded fields, types and defaults of events, approvals, questions and stored messages."""

import msgspec

from agent_ls import events, messages
from tests.golden.helpers import assert_golden_json


def get_schema(data_class):
    """Return the JSON Schema of `data_class` with references inlined, and without class names or docstrings."""
    schema = msgspec.json.schema(data_class)

    def inline_references(node):
        if isinstance(node, list):
            return [inline_references(item) for item in node]
        if not isinstance(node, dict):
            return node
        if "$ref" in node:
            return inline_references(schema["$defs"][node["$ref"].rpartition("/")[2]])
        return {
            key: {name: inline_references(field) for name, field in value.items()}
            if key == "properties"
            else inline_references(value)
            for key, value in node.items()
            if key not in ("title", "description", "discriminator")
        }

    return inline_references(schema)


def get_classes(module):
    return [value for value in vars(module).values() if isinstance(value, type)]


def test_event_fields():
    event_classes = [member for member in get_classes(events) if isinstance(getattr(member, "type", None), str)]
    assert_golden_json("event_types", {event_class.type: get_schema(event_class) for event_class in event_classes})


def test_approval_and_question_fields():
    names = ("Approval", "Answer", "Question", "Option")
    assert_golden_json("prompt_types", {name: get_schema(getattr(events, name)) for name in names})


def test_stored_message_fields():
    configs = {member: getattr(member, "__struct_config__", None) for member in get_classes(messages)}
    schemas = {config.tag: get_schema(member) for member, config in configs.items() if getattr(config, "tag", None)}
    assert_golden_json("message_types", schemas)
