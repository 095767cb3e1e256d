"""Model prices and request costs."""
