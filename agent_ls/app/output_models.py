"""Lets a pydantic model class serve as a workflow's `output_schema`."""

from pydantic import BaseModel, PydanticUserError, ValidationError

from agent_ls.app.function_parameters import describe_validation_errors
from agent_ls.errors import UsageError
from agent_ls.messages import Json


class OutputModel:
    """The JSON Schema and the validators of `model_class`. Raises `UsageError` unless that is a pydantic model."""

    def __init__(self, model_class: object) -> None:
        if not (isinstance(model_class, type) and issubclass(model_class, BaseModel)):
            raise UsageError(
                f"Invalid output_schema {model_class!r}.",
                fix="Pass a JSON Schema as a dict, or a pydantic model class.",
            )
        self._model_class = model_class
        try:
            self.schema: Json = model_class.model_json_schema()
        except PydanticUserError as error:
            cause = error.message.partition("\n")[0].rstrip(".")
            raise UsageError(
                f"The output_schema {model_class.__name__} has no JSON Schema: {cause}.", fix="Use JSON types in it."
            ) from None

    def find_problem(self, answer_json: str) -> str | None:
        """Return why the model class rejects `answer_json`, or None. Its validators can be stricter than its schema."""
        try:
            self._model_class.model_validate_json(answer_json)
        except ValidationError as error:
            return describe_validation_errors(error)
        return None
