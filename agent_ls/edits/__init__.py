"""Edits as pure functions of text: matching, patches, diffs and merges. This package does no I/O.

Unless a docstring says otherwise, a line index or a character offset is 0-based, and a range excludes its end.
Line numbers in messages are 1-based. *Expected* lines are those that the model sent, and *actual* lines are the file's.
"""
