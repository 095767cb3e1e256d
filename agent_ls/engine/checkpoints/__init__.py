"""Undo, redo, review and auto-commit, built on the changes that each turn recorded."""
