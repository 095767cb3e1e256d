"""Verifies a provider's API key and saves it."""

from agent_ls.config import Config
from agent_ls.errors import AgentError, UsageError
from agent_ls.providers.auth import keys
from agent_ls.providers.base import ProviderError
from agent_ls.providers.catalog.endpoint import resolve_model_endpoint
from agent_ls.providers.catalog.listing import verify_key


class KeyRejectedError(AgentError):
    """The request that verifies a key failed, so the key was not saved."""


async def register_key(provider: str, key_text: str, config: Config, *, verify: bool = True) -> str:
    """Save `key_text` as the key of `provider`. Return a warning if another key takes precedence, else "".

    Raises `UsageError` if the key is malformed, and `KeyRejectedError` if `verify` is true and verification fails.
    """
    if not (key := key_text.strip()):
        raise UsageError("No key was given. Paste it at the prompt, or pipe it in.")
    if not (key.isascii() and key.isprintable()) or " " in key:
        raise UsageError("The key contains a space, a line break or another invalid character. Enter only the key.")
    saved_name = keys.get_saved_key_name(resolve_model_endpoint(provider, "", config))
    if verify:
        try:
            await verify_key(provider, key, config)
        except ProviderError as error:
            raise KeyRejectedError(f"{error} The key was not saved.") from None
    keys.write_saved_keys(keys.read_saved_keys() | {saved_name: key})
    active_key = keys.find_key(provider, config, saved_name=saved_name)
    if active_key and active_key.value != key:
        return f"{active_key.source} is set and takes precedence. Unset it to use the saved key."
    return ""
