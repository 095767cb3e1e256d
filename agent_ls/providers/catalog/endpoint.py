"""Combines a provider spec with the user's settings into a model's base URL, API format and request options."""

import os
import re
from urllib.parse import SplitResult, urlsplit

from msgspec import Struct
from msgspec.structs import replace

from agent_ls.config import Config
from agent_ls.config.settings import ApiFormatName, ModelSettings, ProviderSettings
from agent_ls.errors import UsageError
from agent_ls.providers.catalog.families import ModelFamily, find_model_family
from agent_ls.providers.catalog.specs import EMBEDDED_PROVIDER, PROVIDERS, ProviderSpec


class ModelEndpoint(Struct, frozen=True):
    """Where and how the requests for one model are sent."""

    provider: str
    model_name: str
    """The model id without the provider."""
    spec: ProviderSpec
    provider_settings: ProviderSettings
    """The user's `[providers.NAME]` table."""
    model_settings: ModelSettings
    """The user's `[providers.NAME.models.NAME]` table."""
    family: ModelFamily
    api_format: ApiFormatName
    base_url: SplitResult
    reasoning_effort: str | None
    """None leaves the choice to the server."""

    @property
    def id(self) -> str:
        return f"{self.provider}/{self.model_name}"

    @property
    def origin(self) -> str:
        return f"{self.base_url.scheme}://{self.base_url.netloc}"

    @property
    def is_loopback(self) -> bool:
        return is_loopback_url(self.base_url)

    @property
    def is_self_hosted(self) -> bool:
        """Whether the user's Ollama or LM Studio runs the model.

        Ollama's cloud models are excluded: they need a subscription, and report overflows instead of truncating.
        """
        is_cloud = self.base_url.hostname == "ollama.com" or self.model_name.endswith(("-cloud", ":cloud"))
        return self.spec.local_server is not None and not is_cloud

    def build_url(self, path: str, *, unversioned: bool = False) -> str:
        """Return the URL of `path` under the base URL, without the latter's `/v1` if `unversioned` is true.

        The base URL's query, such as Azure's `api-version`, is kept.
        """
        path, _, query = path.partition("?")
        base_path = self.base_url.path.removesuffix("/v1") if unversioned else self.base_url.path
        return self.base_url._replace(
            path=base_path + path, query="&".join(filter(None, (self.base_url.query, query)))
        ).geturl()


def is_loopback_url(url: SplitResult) -> bool:
    return re.fullmatch(r"localhost|::1|127(\.\d+){3}", url.hostname or "") is not None


def split_model_id(model_id: str) -> tuple[str, str]:
    """Return the provider and the model name in `model_id`. Raises `UsageError` unless it is `PROVIDER/NAME`."""
    provider, _, model_name = model_id.strip().partition("/")
    if not provider or not model_name:
        raise UsageError(
            f"The model {model_id!r} is not of the form PROVIDER/NAME.", fix="See `agent-ls models` for names."
        )
    return provider, model_name


def get_provider_names(config: Config) -> list[str]:
    """Return the built-in providers, then the user's. The embedded provider is not included."""
    return list(dict.fromkeys([*PROVIDERS, *config.settings.providers]))


def get_provider_spec(provider: str, config: Config) -> ProviderSpec:
    """Return the spec of `provider` with the user's key settings applied. Raises `UsageError` if it is unknown."""
    provider_settings = config.settings.providers.get(provider)
    if provider in PROVIDERS:
        spec = PROVIDERS[provider]
    elif provider_settings is None:
        raise UsageError(
            f"There is no provider {provider!r}.",
            fix=(
                f"Use one of {', '.join([*get_provider_names(config), EMBEDDED_PROVIDER])}, "
                f"or add [providers.{provider}] to your config."
            ),
        )
    elif base_spec := PROVIDERS.get(provider_settings.like or "custom"):
        # A gateway inherits the quirks of its upstream provider, but never its base URL or key.
        spec = replace(
            base_spec,
            base_url=None,
            key_variables=(_build_variable_name(provider, "API_KEY"),),
            headers_by_variable={},
            default_model=next(iter(provider_settings.models), None),
            small_model=None,
            needs_key=False,
        )
    else:
        raise UsageError(
            f"providers.{provider}.like is {provider_settings.like!r}.", fix=f"Use one of: {', '.join(PROVIDERS)}."
        )
    if provider_settings and provider_settings.key_env:
        return replace(spec, key_variables=(provider_settings.key_env,), needs_key=True)
    if provider_settings and (provider_settings.headers or provider_settings.key_command):
        return replace(spec, needs_key=False)
    return spec


def _build_variable_name(provider: str, suffix: str) -> str:
    return f"{provider.upper().replace('-', '_')}_{suffix}"


def resolve_model_endpoint(provider: str, model_name: str, config: Config) -> ModelEndpoint:
    """Return the endpoint of `model_name` at `provider`. Raises `UsageError` for a bad provider or base URL."""
    spec = get_provider_spec(provider, config)
    provider_settings = config.settings.providers.get(provider) or ProviderSettings()
    model_settings = provider_settings.models.get(model_name) or ModelSettings()
    api_format = model_settings.wire or provider_settings.wire or spec.get_api_format(model_name)
    family = find_model_family(model_name)
    # A user's own server may reject an effort that the model's vendor accepts, so it gets one only if configured.
    omit_effort = config.settings.thinking is None and api_format == "openai-chat" and not spec.is_hosted
    effort = None if omit_effort else family.select_effort(config.settings.thinking)
    family = replace(
        family,
        supports_images=family.supports_images if model_settings.images is None else model_settings.images,
        max_output_tokens=model_settings.max_output or family.max_output_tokens,
    )

    environment_url = os.environ.get(_build_variable_name(provider, "BASE_URL"), "").strip()
    url_text = config.settings.base_url or environment_url or provider_settings.base_url or spec.base_url
    if not url_text:
        raise UsageError(
            f"The provider {provider} has no base URL.",
            fix=f"Pass --base-url URL, or set providers.{provider}.base_url.",
        )
    url = parse_base_url(url_text)
    # These vendors' SDKs take a base URL without the version, so users configure both forms.
    if (api_format == "anthropic" or spec.local_server) and not url.path.endswith("/v1"):
        url = url._replace(path=f"{url.path}/v1")
    elif api_format == "gemini" and not url.path:
        url = url._replace(path="/v1beta")
    return ModelEndpoint(provider, model_name, spec, provider_settings, model_settings, family, api_format, url, effort)


def parse_base_url(url_text: str) -> SplitResult:
    """Parse `url_text`, and remove a fragment, a trailing slash and a trailing `/chat/completions`.

    Raises `UsageError` unless it is an HTTP URL without credentials. The message omits the URL, which may be secret.
    """
    try:
        url = urlsplit(url_text.strip())
        is_valid = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        is_valid = False
    if not is_valid:
        raise UsageError("The base URL is not a valid HTTP URL.", fix="Use the form https://HOST[:PORT]/v1.")
    if "@" in url.netloc:
        raise UsageError(
            "The base URL contains a user name or password.", fix="Send those as `headers` of the provider."
        )
    return url._replace(path=url.path.rstrip("/").removesuffix("/chat/completions"), fragment="")
