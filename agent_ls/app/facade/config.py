"""Configuration, as far as frontends read or write it."""

from agent_ls.config import Config, Settings, load_config
from agent_ls.config.layers import create_default_config
from agent_ls.config.paths import PROJECT_FILE, find_workspace_root, get_workspace_state_directory, write_private_file
from agent_ls.config.settings import ActionSettings, McpSettings, Theme
from agent_ls.config.toml_files import read_utf8_file
from agent_ls.config.trust import grant_trust, has_trust_record

__all__ = [
    "PROJECT_FILE",
    "ActionSettings",
    "Config",
    "McpSettings",
    "Settings",
    "Theme",
    "create_default_config",
    "find_workspace_root",
    "get_workspace_state_directory",
    "grant_trust",
    "has_trust_record",
    "load_config",
    "read_utf8_file",
    "write_private_file",
]
