"""Redacts secrets in text for a model or a log, and restores them when the model edits a file that contains one."""

import hashlib
import re
from contextlib import suppress
from pathlib import Path

from agent_ls.config import Config
from agent_ls.policy.git_directories import resolve_git_directories
from agent_ls.providers.auth import keys

_MIN_SECRET_LENGTH = 8
_DUMMY_KEY_PATTERN = r"(?i)(sk-)?(lm-?studio|placeholder|password|changeme|anything|(not?|your)[-_][a-z_-]+)"
_GIT_CREDENTIAL_PATTERN = r"(?im)://(?:([^/:@\s]{20,})|[^/:@\s]*)(?::([^/@\s]+))?@|^\s*extraheader\s*=.*\s(\S+?)\"?$"


class SecretRedactor:
    """Replaces API keys, Git credentials and `extra_secrets` with placeholders such as `[hidden key 0d3b]`."""

    def __init__(self, config: Config, *extra_secrets: str) -> None:
        self._static_secrets = {*keys.collect_key_values(config), *_read_git_credentials(config.root), *extra_secrets}
        self._placeholders: dict[str, str] = {}
        self._command_key_count: int | None = None

    def _get_placeholders(self) -> dict[str, str]:
        """Return the placeholder of each secret, longest secret first, including new keys from a `key_command`."""
        if self._command_key_count != len(keys.command_keys):
            self._command_key_count = len(keys.command_keys)
            secrets = sorted(filter(_is_real_secret, self._static_secrets | keys.command_keys), key=len, reverse=True)
            self._placeholders = {secret: _create_placeholder(secret) for secret in secrets}
        return self._placeholders

    def redact_secrets(self, text: str) -> str:
        """Return `text` with each secret replaced by its placeholder."""
        for secret, placeholder in self._get_placeholders().items():
            text = text.replace(secret, placeholder)
        return text

    def restore_secrets(self, text: str, original: str) -> str | None:
        """Return `text` with placeholders replaced by the secrets that occur in `original`.

        Return None if `text` has a placeholder and `original` has neither its secret nor the placeholder itself.
        """
        for secret, placeholder in self._get_placeholders().items():
            if placeholder in text and secret in original:
                text = text.replace(placeholder, secret)
            elif placeholder in text and placeholder not in original:
                return None
        return text


def _is_real_secret(value: str) -> bool:
    """Return False for a dummy key, as used with servers that need none. Redacting it would corrupt ordinary text."""
    return len(value) >= _MIN_SECRET_LENGTH and not re.fullmatch(_DUMMY_KEY_PATTERN, value)


def _create_placeholder(secret: str) -> str:
    digest = hashlib.sha256(secret.encode(errors="replace")).hexdigest()
    return f"[hidden key {digest[:4]}]"


def _read_git_credentials(root: Path) -> list[str]:
    """Return the tokens and passwords in the Git config of the repository at `root`.

    CI checkouts store a token there, which `git remote -v` or `git config -l` prints.
    """
    matches = []
    for git_directory in resolve_git_directories(root / ".git"):
        with suppress(OSError):
            matches += re.findall(_GIT_CREDENTIAL_PATTERN, (git_directory / "config").read_text(errors="replace"))
    return [group for groups in matches for group in groups]
