"""Model providers. Each is imported only when a spec names it."""
