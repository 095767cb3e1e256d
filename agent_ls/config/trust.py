"""Records which projects the user has trusted. A record is a hash of the project's config, so a change voids it."""

import hashlib
from pathlib import Path

from agent_ls.config.paths import get_user_config_directory, get_workspace_id, write_private_file


def _get_record_file(root: Path) -> Path:
    return get_user_config_directory() / "trusted" / get_workspace_id(root)


def _hash_config(config_text: str) -> str:
    return hashlib.sha256(config_text.encode()).hexdigest()


def matches_trust_record(root: Path, config_text: str) -> bool:
    """Return whether the user trusted the project at `root` with exactly `config_text` as its config."""
    record_file = _get_record_file(root)
    return record_file.exists() and record_file.read_text() == _hash_config(config_text)


def has_trust_record(root: Path) -> bool:
    """Return whether the project at `root` has a trust record, even one for an earlier config."""
    return _get_record_file(root).exists()


def grant_trust(root: Path, config_text: str) -> None:
    """Trust the project at `root` for as long as its config is `config_text`.

    Pass the text that the user was shown: the files may have changed before they answered.
    """
    write_private_file(_get_record_file(root), _hash_config(config_text))


def revoke_trust(root: Path) -> None:
    _get_record_file(root).unlink(missing_ok=True)
