"""Builds the specification of a tool that is sent to the model."""

import msgspec

from agent_ls.messages import Json, ToolSpec
from agent_ls.tools.base import Tool


def build_tool_spec(tool: Tool) -> ToolSpec:
    """Return the name, description and JSON schema of `tool`. Without a schema, derive one from its arguments type."""
    if tool.schema is not None:
        return ToolSpec(tool.name, tool.description, tool.schema)
    schema = msgspec.json.schema(tool.arguments_type)
    return ToolSpec(tool.name, tool.description, _simplify_schema(schema, schema["$defs"]))


def _simplify_schema(schema: Json, definitions: Json) -> Json:
    """Reduce `schema` to the subset that every provider accepts, with references to `definitions` inlined.

    Titles, defaults, bounds and class docstrings are dropped, because they cost tokens and tell the model little.
    """
    if "$ref" in schema:
        return _simplify_schema(definitions[schema["$ref"].rpartition("/")[2]], definitions)
    if "anyOf" in schema:
        variant = next(variant for variant in schema["anyOf"] if variant.get("type") != "null")
        return _simplify_schema({key: value for key, value in schema.items() if key != "anyOf"} | variant, definitions)
    simplified: Json = {"type": schema.get("type", "string")}
    simplified |= {key: schema[key] for key in ("description", "enum") if schema.get(key)}
    if "items" in schema:
        simplified["items"] = _simplify_schema(schema["items"], definitions)
    if "properties" in schema:
        simplified.pop("description", None)
        simplified["properties"] = {
            name: _simplify_schema(field, definitions) for name, field in schema["properties"].items()
        }
    if schema.get("required"):
        simplified["required"] = schema["required"]
    return simplified
