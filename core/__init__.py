"""Nightforge improves an AI agent overnight, one tested edit at a time."""
