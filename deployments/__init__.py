"""Schedules, and the local Prefect server with its runner."""

import nightforge.flows  # noqa: F401  (turns Prefect's analytics off before Prefect is imported)
