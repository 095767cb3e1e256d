"""The project information that is sent to the model: instructions, memory, skills, diffs and code outlines."""
