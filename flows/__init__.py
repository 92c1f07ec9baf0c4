"""The Python API: Prefect flows that can be called from a script, a notebook, async code or another flow."""

import os

from nightforge.loading import lasting_imports

with lasting_imports():
    from nightforge.stores.prefect_server import QUIET_AND_COMPLETE

    # Prefect reads these, and would send analytics, as it is imported.
    os.environ.update(QUIET_AND_COMPLETE | dict(os.environ))

    from nightforge.flows.evaluation import evaluate_agent
    from nightforge.flows.fleet import improve_fleet
    from nightforge.flows.night import improve_agent

__all__ = ["evaluate_agent", "improve_agent", "improve_fleet"]
