"""The configuration that each editor needs, as `agent-ls setup` prints it."""

from importlib.resources import files

EDITORS = ("helix", "neovim", "emacs", "zed")
_CONFIG_FILES = {"neovim": "neovim.lua", "emacs": "emacs.el", "zed": "zed.jsonc"}


def build_editor_config(editor: str, only: str | None = None) -> str:
    """Return the configuration text for `editor`. For Helix, `only` selects one file: `languages` or `keys`."""
    if editor != "helix":
        return _read_resource(_CONFIG_FILES[editor])
    from agent_ls.cli.editor_setup import helix

    languages = "" if only == "keys" else f"\n# Add to the end of languages.toml:\n{helix.build_languages_toml()}"
    keys = "" if only == "languages" else f"\n# Add to config.toml:\n{_read_resource('helix-keys.toml')}"
    return languages + keys


def _read_resource(name: str) -> str:
    return files(__name__).joinpath(name).read_text(encoding="utf-8")
