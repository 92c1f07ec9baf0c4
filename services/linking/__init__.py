"""Linked memory: from what a search found to the texts that share its names."""
