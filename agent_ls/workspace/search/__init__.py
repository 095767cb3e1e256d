"""Directory listings, glob matching and text search."""
