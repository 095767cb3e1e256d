"""Models behind one interface: the provider catalog, the API formats and the embedded model."""
