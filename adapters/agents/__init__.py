"""Agents that are the user's own service, program or function."""
