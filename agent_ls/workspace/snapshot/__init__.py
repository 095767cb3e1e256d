"""Detection of the files that a shell command changes."""
