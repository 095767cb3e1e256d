"""`Agent`, and everything else that frontends share. A frontend imports this package and the shared types only."""
