"""The editor's `initializationOptions`, which override the config of all of its projects."""

import msgspec

from agent_ls.app.facade.config import Settings
from agent_ls.errors import UsageError
from agent_ls.messages import Json


class InitializationOptions:
    """The options as the editor sent them. They are validated when a config is loaded."""

    def __init__(self, raw_options: object) -> None:
        self._raw_options = raw_options

    def get_overrides(self) -> Json:
        """Return the options that are not null. Raise `UsageError` if the options are not an object."""
        options = self._raw_options or {}  # An empty Lua table arrives as a list.
        if not isinstance(options, dict):
            raise UsageError('initializationOptions must be an object of config keys, such as {"posture": "auto"}.')
        return {key: value for key, value in options.items() if value is not None}

    def replace_if_invalid(self, settings: object) -> None:
        """Replace the options with `settings` only if the current options fail validation.

        Valid options are kept because eglot sends a project's untrusted .dir-locals.el as settings.
        """
        try:
            msgspec.convert(self.get_overrides(), Settings, strict=False)
        except UsageError, msgspec.ValidationError:
            self._raw_options = settings
