"""Prices, and the meter that every model call passes."""
