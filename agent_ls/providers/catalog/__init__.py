"""Built-in providers, model families, endpoints and context windows."""
