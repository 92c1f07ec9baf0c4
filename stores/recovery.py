"""Opening the history: what a crash left half done is finished, and what other clones recorded is taken in."""

from nightforge.stores.history import History
from nightforge.stores.loose_files import import_loose_files
from nightforge.stores.night_state import NightStore
from nightforge.stores.project import Project
from nightforge.stores.records import take_in


def recover(project: Project, agent_id: str) -> History:
    """The history, brought up to date. The caller holds the agent's lock."""
    history = History(project)
    import_loose_files(history, agent_id)
    if history.working.get("checkout") or history.working.get(f"night/{agent_id}"):
        store = NightStore(history, agent_id)
        with store.repo.writing():
            if state := store.load():
                store.settle(state)
    take_in(history)
    return history


def read_history(project: Project, agent_id: str) -> History:
    """The history for a reader, who brings it up to date unless a night is running."""
    if not (project.root / ".nightforge").exists():
        take_in(history := History(project))
        return history
    if project.is_working_on(agent_id):
        return History(project)
    with project.working_on(agent_id):
        return recover(project, agent_id)
