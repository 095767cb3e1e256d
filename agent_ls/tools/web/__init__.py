"""The implementation of `webfetch`: address checks, download and conversion. It is imported on the first fetch."""
