"""Builds the environment variables of sandboxed commands."""

import fnmatch
import re
from collections.abc import Mapping

from agent_ls.config.settings import SandboxSettings

SECRET_NAME_PATTERN = (
    r"(?i)(TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIAL|KEY)S?(_|\d|$)"
    r"|(^|_)(AUTH|PASS|PAT|DSN|COOKIE|WEBHOOK)(_|$)|_PWD$|^(OP|BW)_SESSION"
)
_URL_CREDENTIALS_PATTERN = r"(?<=://)[^/\s]+@"
# Without these, package managers retry network requests for a minute before they use their caches.
_OFFLINE_VARIABLES = {"UV_OFFLINE": "1", "CARGO_NET_OFFLINE": "true", "npm_config_offline": "true", "PIP_RETRIES": "0"}


def build_sandbox_environment(environment: Mapping[str, str], settings: SandboxSettings) -> dict[str, str]:
    """Return `environment` without secret variables and credentials in URLs, except those that match `settings.env`.

    Without `settings.network`, proxy variables are removed too, and package managers are set to offline mode.
    """
    variables = {} if settings.network else dict(_OFFLINE_VARIABLES)
    for name, value in environment.items():
        if any(fnmatch.fnmatchcase(name, pattern) for pattern in settings.env):
            variables[name] = value
        elif name.lower().endswith("_proxy"):
            # Without network access, a proxy setting would only break requests to servers inside the sandbox.
            if settings.network:
                variables[name] = value
        elif name.startswith("GIT_CONFIG_KEY_") or not re.search(SECRET_NAME_PATTERN, name):
            variables[name] = re.sub(_URL_CREDENTIALS_PATTERN, "", value) if "@" in value else value
    return variables
