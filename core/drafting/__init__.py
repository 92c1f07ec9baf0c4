"""Eval cases that a model drafts, from traces, episodes or the prompt alone, for a person to accept."""
