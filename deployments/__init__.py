"""Schedules, and the local Prefect server."""
