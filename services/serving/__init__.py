"""Agents at work: answering real requests."""
