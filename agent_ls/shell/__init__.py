"""Runs shell commands: their processes, environment, output and sandbox."""
