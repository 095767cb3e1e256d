"""Resolves the model that an external agent must use, and the credentials that it gets for that model."""

from msgspec import Struct

from agent_ls.config import Config
from agent_ls.errors import UsageError
from agent_ls.providers.auth import keys
from agent_ls.providers.auth.credentials import Credentials
from agent_ls.providers.catalog.endpoint import (
    ModelEndpoint,
    get_provider_names,
    resolve_model_endpoint,
    split_model_id,
)
from agent_ls.providers.catalog.specs import EMBEDDED_PROVIDER

_CLIENT_MANAGED_HEADERS = ("user-agent", "anthropic-version")


class RuntimeModel(Struct, frozen=True):
    """A model, and how an external agent connects to it."""

    provider: str
    name: str
    endpoint: ModelEndpoint | None = None
    """None if the provider is unknown to agent-ls, and so must be in the external agent's own config."""
    uses_agent_login: bool = True
    """Whether the external agent uses its own URL and credentials for the provider."""
    api_key: str | None = None
    headers: dict[str, str] = {}
    """The request headers, including those that contain `api_key`."""


def find_model_endpoint(model_id: str, config: Config) -> ModelEndpoint | None:
    """Return the endpoint of `model_id`, or None if its provider is unknown. Raise `UsageError` if it is embedded."""
    provider, model_name = split_model_id(model_id)
    if provider == EMBEDDED_PROVIDER:
        raise UsageError(
            f"{model_id} runs inside agent-ls, so another runtime cannot connect to it.", fix="Choose another model."
        )
    if provider not in get_provider_names(config) and not config.settings.base_url:
        return None
    return resolve_model_endpoint(provider, model_name, config)


async def resolve_runtime_model(model_id: str, config: Config) -> RuntimeModel:
    endpoint = find_model_endpoint(model_id, config)
    return await build_runtime_model(endpoint, config) if endpoint else RuntimeModel(*split_model_id(model_id))


async def build_runtime_model(endpoint: ModelEndpoint, config: Config) -> RuntimeModel:
    """Return the model at `endpoint` with agent-ls's credentials, or with the agent's own login if there is no key.

    That login is valid only for the provider's default URL, so a missing key is an error with any other URL.
    """
    can_use_agent_login = endpoint.spec.needs_key and endpoint.build_url("") == endpoint.spec.base_url
    if can_use_agent_login and not (endpoint.provider_settings.key_command or keys.find_key(endpoint.provider, config)):
        return RuntimeModel(endpoint.provider, endpoint.model_name, endpoint)
    credentials = Credentials(endpoint, config)
    headers = await credentials.get_headers()
    return RuntimeModel(
        endpoint.provider,
        endpoint.model_name,
        endpoint,
        uses_agent_login=False,
        api_key=credentials.key and credentials.key.value,
        headers={name: value for name, value in headers.items() if name not in _CLIENT_MANAGED_HEADERS},
    )
