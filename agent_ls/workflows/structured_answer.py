"""The `answer` tool, and the validation of a run's final answer against its output schema."""

import json
import re
from collections.abc import Callable
from itertools import islice
from typing import Any

import msgspec
from jsonschema import Draft202012Validator, SchemaError
from jsonschema.validators import validator_for
from referencing import Registry, Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from agent_ls.errors import UsageError
from agent_ls.messages import Json
from agent_ls.providers.formats.schemas import make_portable_schema
from agent_ls.text import to_one_line
from agent_ls.tools.base import Tool, ToolCallOutput, ToolContext, ToolError, is_always_read_only

_MAX_REPORTED_ERRORS = 5
_MAX_ERROR_CHARACTERS = 300


class StructuredAnswer:
    """Collects an answer that matches `schema`. The constructor raises `UsageError` if `schema` is invalid.

    `find_problem` receives the JSON of an answer that matches, and returns a reason to reject it, if there is one.
    """

    def __init__(self, schema: Json, find_problem: Callable[[str], str | None] | None = None) -> None:
        self._find_problem = find_problem
        validator_class = validator_for(schema, Draft202012Validator)
        try:
            validator_class.check_schema(schema)
            root = Resource.from_contents(schema, default_specification=DRAFT202012)
            _check_references(root, Registry().resolver_with_root(root))
        except SchemaError as error:
            detail = f"at {error.json_path}, {to_one_line(error.message)}"
            raise UsageError(f"The output schema is not a valid JSON Schema: {detail}. Correct it.") from None
        except Unresolvable as error:
            raise UsageError(
                f"The output schema refers to {error.ref}, which it does not define. Add that definition to it."
            ) from None
        self._schema = schema
        self._validator = validator_class(schema, registry=Registry())  # An empty registry fetches no remote schema.
        self._is_wrapped = schema.get("type", "object" if "properties" in schema else None) != "object"
        """Tool arguments must be an object, so an answer of any other type is passed in an `answer` property."""
        self.text: str | None = None
        """The accepted answer as JSON, or None if there is none yet."""
        self.problem = "none was given"
        """Why no answer has been accepted."""

    @property
    def instruction(self) -> str:
        """The text that tells the model how to answer."""
        location = "in its `answer` argument" if self._is_wrapped else "as its arguments"
        schema_json = json.dumps(self._schema, ensure_ascii=False)
        return (
            "Give your final answer by calling the `answer` tool, "
            f"with JSON that fits this schema {location}:\n{schema_json}"
        )

    def create_tool(self) -> Tool:
        schema = self._schema
        if self._is_wrapped:
            definitions: Json = {key: schema[key] for key in ("$defs", "definitions") if key in schema}
            schema = {"properties": {"answer": schema}, "required": ["answer"], **definitions}
        description = "Give the final answer, and end."
        return Tool("answer", description, dict, self._handle_call, is_always_read_only, make_portable_schema(schema))

    async def _handle_call(self, arguments: Json, context: ToolContext) -> ToolCallOutput:
        if self._is_wrapped and "answer" not in arguments:
            raise ToolError("The `answer` argument is missing.")
        if not self._accept_value_if_valid(arguments["answer"] if self._is_wrapped else arguments):
            raise ToolError(f"This does not fit the schema: {self.problem}. Correct it and call `answer` again.")
        return ToolCallOutput("Accepted.", is_final_answer=True)

    def accept_reply_if_valid(self, reply: str) -> None:
        """Accept `reply` as the answer if it consists of JSON that matches the schema, optionally in a code block."""
        code_block_match = re.fullmatch(r"```\w*\n(.*)```", reply.strip(), re.DOTALL)
        try:
            self._accept_value_if_valid(msgspec.json.decode(code_block_match[1] if code_block_match else reply))
        except ValueError, RecursionError:
            return

    def _accept_value_if_valid(self, value: object) -> bool:
        """Set `text` and return True if `value` matches the schema. Otherwise set `problem` and return False."""
        errors = islice(self._validator.iter_errors(value), _MAX_REPORTED_ERRORS)  # type: ignore[arg-type]
        problems = [f"{error.json_path}: {to_one_line(error.message, _MAX_ERROR_CHARACTERS)}" for error in errors]
        try:
            text = json.dumps(value, allow_nan=False)
        except ValueError:
            problems.append("NaN and Infinity are not JSON")
        if not problems and self._find_problem and (problem := self._find_problem(text)):
            problems.append(to_one_line(problem, _MAX_REPORTED_ERRORS * _MAX_ERROR_CHARACTERS))
        if problems:
            self.problem = "; ".join(problems)
        else:
            self.text = text
        return not problems


def _check_references(resource: Resource[Any], resolver: Any) -> None:
    """Raise `Unresolvable` if a `$ref` in `resource` is broken. The validator would notice only at the run's end."""
    if isinstance(resource.contents, dict) and isinstance(reference := resource.contents.get("$ref"), str):
        resolver.lookup(reference)
    for subresource in resource.subresources():
        _check_references(subresource, resolver.in_subresource(subresource))
