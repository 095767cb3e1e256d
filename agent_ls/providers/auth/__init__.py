"""API keys: lookup, storage, request headers and redaction."""
