"""Hooks that decide whether a turn's work is acceptable: the project's checks, and the gates of `strict`."""
