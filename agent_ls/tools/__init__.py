"""The tools that a model can call: the built-in ones and those of MCP servers. `registry` explains how to add one."""
