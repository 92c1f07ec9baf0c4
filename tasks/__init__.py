"""The Prefect tasks of an iteration."""
