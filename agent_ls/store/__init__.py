"""Persistent storage: one SQLite database per workspace for conversations, checkpoints and blobs."""
