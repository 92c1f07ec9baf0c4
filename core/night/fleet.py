"""A fleet's agents, their order, and what is kept between its nights."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from datetime import datetime
from pathlib import Path

from nightforge.adapters.registry import takes_edits
from nightforge.errors import BadInput
from nightforge.files import digest, read_text, shown
from nightforge.night.resuming import lowered_too_far
from nightforge.results import NightResult, now
from nightforge.spec.document import Spec
from nightforge.stores.history import History, Spend
from nightforge.stores.loose_files import import_loose_files
from nightforge.stores.night_state import RESUME_WITHIN
from nightforge.stores.project import Project, agent_folders
from nightforge.stores.repo import Repo
from nightforge.text import dollars
from nightforge.verse import Verse


class Fleet:
    """The agents under one folder, and which of them calls which."""

    def __init__(self, agents_root: str | Path, only: str | None = None) -> None:
        self.root = Path(agents_root).resolve()
        self.project = Project.around(self.root)
        self.folders: dict[str, Path] = {}
        """Every agent of the project, in the fleet or not."""
        self.unreadable: dict[str, str] = {}
        self.members: list[str] = []
        members = agent_folders(self.root)
        if not members:
            raise BadInput(f"No folder under {shown(self.root)} has an AGENT.md. Check --agents-root.")
        self._repo, self.history = Repo(self.project), History(self.project)
        for folder in dict.fromkeys([*members, *agent_folders(self.project.root)]):
            self._add(folder, folder in members)
        if only:
            self._keep([name.strip() for name in only.split(",")])
        self._verse = Verse.find(self.root, self.project.root)
        if self._verse.named - self.folders.keys():
            from nightforge.services.serving.storage.peers import Peers

            self._verse.listed |= Peers(self.project).listed().keys()
        if self.unreadable:  # their ids cannot be known, and must not stop the others
            self._verse.listed |= self._verse.named
        self.callees = self._verse.callees(self.folders)
        self._name = f"fleet-{digest(str(self.root), only)[:8]}"

    def running(self) -> AbstractContextManager[None]:
        return self.project.exclusively(self._name, f"The fleet in {shown(self.root)} is already running.")

    def begin(self, flow_run_id: str, budget: float, fresh: bool) -> tuple[datetime, list[str]]:
        """When this fleet's night started, which is earlier if this resumes it, and the run that was cut short."""
        import_loose_files(self.history, self._name)
        working = self.history.working
        written, *dead = working.get(f"fleet/{self._name}") or [now().isoformat()]
        start = datetime.fromisoformat(written)
        if fresh or now() - start > RESUME_WITHIN:
            start = now()
        spent = self.spent_since(start).known_cost
        if lowered_too_far(budget, working.get(f"fleet-budget/{self._name}") or 0, spent):
            raise BadInput(
                f"The unfinished fleet has spent {dollars(spent)}, so a budget of {dollars(budget)} leaves too little "
                "to finish it. Raise the cap to resume it, or add --fresh to start new nights."
            )
        working.put(f"fleet-budget/{self._name}", budget)
        working.put(f"fleet/{self._name}", [start, flow_run_id])
        return start, dead

    def spent_since(self, start: datetime) -> Spend:
        """On the members' nights, and on scoring their callers outside the fleet."""
        callers = [agent_id for agent_id, callees in self.callees.items() if callees and agent_id not in self.members]
        return self.history.spend_since(start, self.members, callers)

    def finished_since(self, start: datetime, agent_id: str) -> NightResult | None:
        nights = self.history.nights(agent_id)
        return next((n.result for n in reversed(nights) if n.ended_at and n.ended_at >= start), None)

    def end(self, scores: Mapping[str, float]) -> list[str]:
        """Commit these scores to AGENT_VERSE.md. Returns what the owner should know."""
        repo, path, notes = self._repo, self._verse.path, []
        with repo.writing():
            if path.exists() and scores:
                text, branch, head = read_text(path), repo.branch(), repo.tip("HEAD")
                scored = Verse(path, text).with_scores(scores)
                if scored != text and (repo.changed([path]) or not branch or not head):
                    notes.append(f"{shown(path)} has uncommitted changes or no branch, so its scores were left alone.")
                elif scored != text and branch and head:
                    commit = repo.build([head], {path: scored}, "Update the scores in AGENT_VERSE.md\n")
                    repo.land(branch, commit, head, {path: scored})
        return notes

    def finish(self) -> None:
        """Nothing is left to resume, so the next run starts new nights with a new budget."""
        self.history.working.put(f"fleet/{self._name}", None)

    def parts(self, most: int) -> list[list[str]]:
        """The members in up to this many even parts. Agents that call each other stay together."""
        groups = [{agent_id} for agent_id in self.folders]
        for caller, callees in self.callees.items():
            linked = [group for group in groups if group & {caller, *callees}]
            groups = [*(group for group in groups if group not in linked), set().union(*linked)]
        parts: list[list[str]] = [[] for _ in range(most)]
        for group in sorted(groups, key=len, reverse=True):
            min(parts, key=len).extend(sorted(group & set(self.members)))
        return [part for part in parts if part]

    def _keep(self, wanted: list[str]) -> None:
        if unknown := [name for name in wanted if name not in self.members]:
            raise BadInput(f"--only: no agent under {shown(self.root)} has the id {unknown[0]!r}.")
        self.members = [agent_id for agent_id in self.members if agent_id in wanted]

    def _add(self, folder: Path, member: bool) -> None:
        try:
            spec = Spec.load(folder)
        except BadInput as error:
            if member:
                self.unreadable[shown(folder)] = str(error)
            return
        agent_id = spec.agent_id
        if member and takes_edits(spec.config.framework):
            self.members.append(agent_id)
        if (twin := self.folders.setdefault(agent_id, folder)) != folder and member:
            raise BadInput(f"{shown(twin)} and {shown(folder)} both have the agent_id {agent_id}. Change one of them.")
