"""The settings, the layers that they are loaded from, and the directories that agent-ls stores its files in."""

from agent_ls.config.layers import Config, load_config
from agent_ls.config.settings import Posture, Settings, Thinking

__all__ = ["Config", "Posture", "Settings", "Thinking", "load_config"]
