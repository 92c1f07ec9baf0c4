"""Grading: code checks, and a model as judge for the rest."""
