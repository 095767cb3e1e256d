"""Parses the YAML front matter of a Markdown file, one field at a time.

Published files often contain unquoted colons, which YAML rejects. Most values are also plain words, and importing a
YAML parser takes longer than building the rest of the prompt. So only quoted and block values go to the parser.
"""

import re

from agent_ls.errors import AgentError


class MarkdownDocument:
    """A Markdown text with LF line endings, split into its optional front matter and its body."""

    def __init__(self, text: str) -> None:
        front_matter = re.match(r"\s*---[ \t]*\n(.*?)^---[ \t]*$", text, re.DOTALL | re.MULTILINE)
        self.body = text[front_matter.end() if front_matter else 0 :].lstrip("\n")
        self.body_line = text.count("\n", 0, len(text) - len(self.body)) + 1
        """The 1-based number of the line at which `body` starts."""
        parts = re.split(r"""(?m)^["']?([\w-]+)["']?[ \t]*:""", front_matter[1] if front_matter else "")
        self._raw_values = {key.lower(): value for key, value in zip(parts[1::2], parts[2::2], strict=True)}

    def get_field(self, key: str) -> str:
        """Return the value of the lowercase `key` as one line; empty if absent. Raise `AgentError` if invalid."""
        raw_value = self._raw_values.get(key, "")
        if not raw_value.lstrip().startswith(('"', "'", "|", ">")):
            without_comments = re.sub(r"(?m)(?<!\S)#(?:[ \t].*)?$", "", raw_value)
            return " ".join(without_comments.split())
        import yaml

        raw_value = "\n".join(line.rstrip() for line in raw_value.split("\n"))  # YAML rejects a trailing tab.
        try:
            return " ".join(yaml.load(f"value:{raw_value}", yaml.BaseLoader)["value"].split())
        except yaml.YAMLError, AttributeError, TypeError, RecursionError:
            raise AgentError(f"Its `{key}` is not valid YAML. Check its quotes and indentation.") from None
