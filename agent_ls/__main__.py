"""The entry point of `python -m agent_ls`."""

from agent_ls.cli import main

main()
