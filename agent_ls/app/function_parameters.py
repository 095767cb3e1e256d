"""Derives a JSON Schema from a Python function's signature, and validates a model's arguments against it."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, NewType, get_type_hints, override

from pydantic import ConfigDict, Field, PydanticUserError, ValidationError, create_model
from pydantic.json_schema import GenerateJsonSchema

from agent_ls.errors import UsageError
from agent_ls.messages import Json
from agent_ls.tools.base import ToolError

Root = NewType("Root", Path)
"""A parameter of this type receives the workspace's root directory. The model does not see it."""


class _SchemaWithoutFieldTitles(GenerateJsonSchema):
    """A field's title only repeats its name, and would cost tokens in every request."""

    @override
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


class FunctionParameters:
    """The parameters of `function`. Raises `UsageError`, naming `tool_name`, if a model could not supply them."""

    def __init__(self, function: Callable[..., Any], tool_name: str) -> None:
        self._root_names: list[str] = []
        self._names_by_field: dict[str, str] = {}
        try:
            self._model = create_model(
                "Arguments", __config__=ConfigDict(extra="forbid"), **self._build_fields(function)
            )
            schema = self._model.model_json_schema(schema_generator=_SchemaWithoutFieldTitles)
        except (NameError, TypeError, ValueError, PydanticUserError) as error:
            cause = str(error).partition(". ")[0].partition("\n")[0].rstrip(".")
            raise UsageError(
                f"{tool_name} cannot be a tool: {cause}.",
                fix="Give it named parameters of JSON types or pydantic models.",
            ) from None
        self.schema: Json = {
            "type": "object",
            "properties": schema["properties"],
            "required": schema.get("required", []),
        }
        if "$defs" in schema:
            self.schema["$defs"] = schema["$defs"]

    def _build_fields(self, function: Callable[..., Any]) -> dict[str, Any]:
        """Return the field definitions. Parameter names are only aliases, because `BaseModel` reserves some names."""
        hints = get_type_hints(function, include_extras=True)
        fields: dict[str, Any] = {}
        for index, (name, parameter) in enumerate(inspect.signature(function).parameters.items()):
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise TypeError(f"`{parameter}` cannot be passed by name")
            if hints.get(name) is Root:
                self._root_names.append(name)
                continue
            default = ... if parameter.default is parameter.empty else parameter.default
            fields[f"field_{index}"] = Annotated[hints.get(name, str), Field(alias=name)], default
            self._names_by_field[f"field_{index}"] = name
        return fields

    def build_arguments(self, raw_arguments: Json, root: Path) -> dict[str, Any]:
        """Return the keyword arguments for a call with the model's `raw_arguments`. Raise `ToolError` if invalid."""
        try:
            values = self._model.model_validate(raw_arguments)
        except ValidationError as error:
            raise ToolError(f"Invalid arguments: {describe_validation_errors(error)}.") from None
        arguments = {name: getattr(values, field) for field, name in self._names_by_field.items()}
        return arguments | dict.fromkeys(self._root_names, root)


def describe_validation_errors(error: ValidationError) -> str:
    """Return each of pydantic's messages with the path of its field, on one line."""
    return "; ".join(
        f"{item['msg']} at `{'.'.join(map(str, item['loc']))}`" if item["loc"] else item["msg"]
        for item in error.errors()
    )
