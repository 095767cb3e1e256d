"""Builds the authentication headers for an endpoint, and runs its `key_command`."""

import asyncio
import contextlib
import os
import re
import signal

from agent_ls.config import Config
from agent_ls.errors import NotConnected, UsageError
from agent_ls.providers.auth import keys
from agent_ls.providers.auth.keys import ApiKey
from agent_ls.providers.auth.redaction import SecretRedactor
from agent_ls.providers.base import ProviderError
from agent_ls.providers.catalog.endpoint import ModelEndpoint
from agent_ls.providers.errors import ADVICE_BY_KIND

_KEY_HEADERS_BY_FORMAT = {"anthropic": "x-api-key", "gemini": "x-goog-api-key"}
_KEY_COMMAND_TIMEOUT_SECONDS = 60


class Credentials:
    """The API key and the other request headers for one endpoint."""

    def __init__(self, endpoint: ModelEndpoint, config: Config, key: ApiKey | None = None) -> None:
        """Find the key for `endpoint`, unless `key` overrides it.

        Raises `UsageError` if a required key is missing, a header is invalid, or `base_url` is another provider's.
        """
        self._endpoint = endpoint
        self._config = config
        self._key_command = None if key else endpoint.provider_settings.key_command
        self._static_headers = {"user-agent": "agent-ls"}
        if endpoint.api_format == "anthropic":
            self._static_headers["anthropic-version"] = "2023-06-01"

        configured_provider = (config.settings.model or endpoint.id).partition("/")[0]
        is_configured_provider = configured_provider == endpoint.provider
        if config.settings.base_url and not is_configured_provider:
            raise UsageError(
                f"base_url is set for {configured_provider}, so {endpoint.id} cannot be used with it.",
                fix=f"Pass --model {endpoint.id} to send it there, or move base_url to a [providers.NAME] table.",
            )
        if not key and not self._key_command:
            saved_name = keys.get_saved_key_name(endpoint)
            key = keys.find_key(
                endpoint.provider, config, saved_name=saved_name, include_generic=is_configured_provider
            )
            if not key and endpoint.spec.needs_key:
                raise NotConnected(f"There is no key for {endpoint.provider}.", fix=self._describe_key_setup())
        self.key = key
        self._static_headers |= self._read_gateway_headers()
        self._static_headers |= {name.lower(): value for name, value in endpoint.provider_settings.headers.items()}
        _validate_headers(self._build_headers())

    def _read_gateway_headers(self) -> dict[str, str]:
        """Return the provider's headers that come from variables and, if there are any, its `gateway_headers`."""
        spec = self._endpoint.spec
        if not spec.headers_by_variable:
            return {}
        variables = keys.read_dotenv(self._config) | dict(os.environ)
        headers = {
            header: variables[name].strip() for name, header in spec.headers_by_variable.items() if variables.get(name)
        }
        return headers | spec.gateway_headers if headers else {}

    def _describe_key_setup(self) -> str:
        variable = next(iter(self._endpoint.spec.key_variables), keys.GENERIC_KEY_VARIABLE)
        return f"Set {variable} or run `agent-ls connect {self._endpoint.provider}`."

    async def get_headers(self) -> dict[str, str]:
        """Return the headers for a request. If there is a `key_command` and no current key, run it first."""
        if self._key_command and not self.key:
            value = await _run_key_command(self._key_command, self._config)
            self.key = ApiKey(value, f"providers.{self._endpoint.provider}.key_command")
            keys.command_keys.add(value)
            _validate_headers(self._build_headers())
        return self._build_headers()

    def _build_headers(self) -> dict[str, str]:
        if self.key is None:
            return dict(self._static_headers)
        default_header = _KEY_HEADERS_BY_FORMAT.get(self._endpoint.api_format, "authorization")
        name = (self._endpoint.provider_settings.key_header or default_header).lower()
        value = f"Bearer {self.key.value}" if name == "authorization" else self.key.value
        return {name: value} | self._static_headers

    def discard_command_key(self) -> bool:
        """Discard the key from `key_command`, which may have expired. Return False if there is no such key."""
        if not (self._key_command and self.key):
            return False
        self.key = None
        return True

    def build_public_error(self, error: ProviderError) -> ProviderError:
        """Return `error` for display: with secrets redacted and, for most kinds, the provider's name and advice."""
        message = SecretRedactor(self._config, self.key.value if self.key else "").redact_secrets(str(error))
        if error.kind in ("network", "bad_tool_call"):
            return ProviderError(error.kind, message)
        if error.kind != "auth":
            advice = ADVICE_BY_KIND[error.kind]
        elif self.key:
            advice = f"Check the key, which came from {self.key.source}."
        elif self._key_command:
            advice = ""
        else:
            advice = f"No key was sent. {self._describe_key_setup()}"
        if not message.endswith((".", "!", "?")):
            message += "."
        return ProviderError(error.kind, f"{self._endpoint.provider}: {message} {advice}".strip())


def _validate_headers(headers: dict[str, str]) -> None:
    """Raise `UsageError` if one of `headers` is invalid. Unlike httpx's error, it does not quote the secret value."""
    for name, value in headers.items():
        if not (value.isascii() and value.isprintable() and value == value.strip()):
            raise UsageError(
                f"The value of the {name} header contains a line break or another invalid character.",
                fix="Use printable ASCII without leading or trailing spaces.",
            )
        if not re.fullmatch(r"[a-z0-9_.-]+", name):
            raise UsageError(
                "A header name contains a space or another invalid character.", fix="Check the provider's `headers`."
            )


async def _run_key_command(command: str, config: Config) -> str:
    """Return the key that the shell command `command` prints. On failure, raise `ProviderError` without its output."""
    process = await asyncio.create_subprocess_shell(
        command,
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.DEVNULL,
        cwd=config.root,
        start_new_session=True,
    )
    try:
        async with asyncio.timeout(_KEY_COMMAND_TIMEOUT_SECONDS):
            output, _ = await process.communicate()
    except BaseException as error:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        await process.wait()
        if not isinstance(error, TimeoutError):
            raise
        failure = f"timed out after {_KEY_COMMAND_TIMEOUT_SECONDS} seconds"
    else:
        key = output.decode(errors="replace").strip()
        if key and not process.returncode:
            return key
        failure = f"exited with status {process.returncode}" if process.returncode else "printed nothing"
    raise ProviderError("auth", f"The key_command {failure}. Run it in a terminal to see why.")
