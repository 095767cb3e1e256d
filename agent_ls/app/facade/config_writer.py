"""Writing the user's config file. It is apart from `config`, because importing tomlkit would slow every start."""

from agent_ls.config.writer import set_user_value

__all__ = ["set_user_value"]
