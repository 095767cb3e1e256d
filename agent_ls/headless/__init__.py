"""`agent-ls run`: the frontend that runs one task non-interactively."""
