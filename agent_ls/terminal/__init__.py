"""The terminal chat and the shell hook.

`chat` drives the agent, and `transcript` converts its events to blocks of text. `screen` shows the blocks above the
live area, which is redrawn and contains the input box. `plain` prints them line by line instead.
"""
