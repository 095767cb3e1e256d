"""Rewrites a tool's JSON Schema into the subset that every provider accepts."""

from typing import Any

from agent_ls.messages import Json

_COMBINATORS = ("anyOf", "oneOf", "allOf")
_TYPE_NAMES = {bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}


def make_portable_schema(schema: Json) -> Json:
    """Return `schema` as an object without root combinators, `$ref` or `const`, and with a type on every property."""
    root = _rewrite_schema({"type": "object", **schema}, schema, ())
    properties = root.get("properties", {})
    for combinator in _COMBINATORS:
        for branch in root.pop(combinator, ()):
            properties = branch.get("properties", {}) | properties
    return root | {"type": "object", "properties": properties}


def _rewrite_schema(schema: Any, root: Json, active_references: tuple[str, ...]) -> Json:
    """Return a portable copy of `schema`, with references into `root` inlined.

    A reference in `active_references` is recursive, and becomes a plain object.
    """
    node: Json = dict(schema) if isinstance(schema, dict) else {}
    if reference := node.pop("$ref", None):
        if reference in active_references:
            return {"type": "object"}
        return _rewrite_schema(_resolve_reference(reference, root) | node, root, (*active_references, reference))
    for key in ("$schema", "$defs", "definitions"):
        node.pop(key, None)
    if "const" in node:
        node["enum"] = [node.pop("const")]
    if "properties" in node:
        node["properties"] = {
            name: _rewrite_schema(value, root, active_references) for name, value in node["properties"].items()
        }
    for key in ("items", "additionalProperties"):
        if isinstance(node.get(key), dict):
            node[key] = _rewrite_schema(node[key], root, active_references)
    combinators = [key for key in _COMBINATORS if key in node]
    for key in combinators:
        node[key] = [_rewrite_schema(branch, root, active_references) for branch in node[key]]
    if "type" not in node and not combinators:
        node["type"] = _infer_type(node)
    return node


def _infer_type(schema: Json) -> str:
    """Return the type that the keywords or the first `enum` value of `schema` imply. The default is "string"."""
    if "properties" in schema:
        return "object"
    if "items" in schema:
        return "array"
    first_value = next(iter(schema.get("enum", ())), "")
    return _TYPE_NAMES.get(type(first_value), "string")


def _resolve_reference(reference: str, root: Json) -> Json:
    """Return the schema in `root` at the JSON pointer `reference`, or an empty schema if there is none."""
    target: Any = root
    for segment in reference.split("/")[1:]:
        target = target.get(segment) if isinstance(target, dict) else None
    return target if isinstance(target, dict) else {}
