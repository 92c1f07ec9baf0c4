"""Packs: an agent or a suite, signed and shared through a git repository."""
