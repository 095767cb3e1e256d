"""The four API formats, one module each, and the code that they share. Only the format in use is imported."""

from importlib import import_module

from agent_ls.providers.catalog.endpoint import ModelEndpoint
from agent_ls.providers.formats.reader import ReplyReader
from agent_ls.providers.formats.writer import RequestWriter

_MODULES_BY_FORMAT = {
    "openai-chat": "chat",
    "openai-responses": "responses",
    "anthropic": "anthropic",
    "gemini": "gemini",
}


def load_api_format(endpoint: ModelEndpoint) -> tuple[type[RequestWriter], type[ReplyReader]]:
    """Import the module for the API format of `endpoint`, and return its `Writer` and `Reader` classes."""
    module = import_module(f"{__name__}.{_MODULES_BY_FORMAT[endpoint.api_format]}")
    return module.Writer, module.Reader
