"""Moving an agent's branches and records between a runner's clone and `origin`."""

import random
import re
import time
from collections.abc import Mapping, Sequence

from nightforge.errors import Unfinished
from nightforge.stores import records
from nightforge.stores.history import History
from nightforge.stores.publisher import review_ref, short
from nightforge.stores.records_branch import BRANCH, REF
from nightforge.stores.repo import Repo

PUSH_ATTEMPTS = 8
Tips = dict[str, str]
"""Commits, by the name of their branch."""


class Remote:
    """`origin`, for one agent. `environment` is what git needs to be let in."""

    def __init__(self, history: History, agent_id: str, environment: Mapping[str, str]) -> None:
        self._history, self._agent_id, self._repo = history, agent_id, Repo(history.project)
        self._environment = {"GIT_TERMINAL_PROMPT": "0", **environment}

    def fetch(self) -> Tips:
        """Fetch the records, the side branches and any history that the clone lacks. Returns the side branches."""
        if self._repo.run("rev-parse", "--is-shallow-repository").strip() == "true":
            self._repo.run("fetch", "--no-tags", "--unshallow", "origin", env=self._environment)
        self._fetch(short(review_ref(self._agent_id)), BRANCH)
        return self._side_branches("refs/remotes/origin/")

    def local_branches(self) -> Tips:
        return self._side_branches("refs/heads/")

    def push_records(self) -> None:
        """Other jobs push to this branch too, so each try first joins what they wrote."""
        for attempt in range(1, PUSH_ATTEMPTS + 1):
            self._fetch(BRANCH)
            records.publish(self._history, self._agent_id)
            try:
                if self._repo.tip(REF):
                    self._repo.run("push", "--no-verify", "origin", f"{REF}:{REF}", env=self._environment)
                return
            except Unfinished:
                if attempt == PUSH_ATTEMPTS:
                    raise
                time.sleep(random.uniform(0, attempt / 2))

    def move(self, branch: str, old: str | None, new: str | None, push_options: Sequence[str] = ()) -> None:
        """Move a branch there, or with None delete it, provided that it still stands at `old`."""
        lease = f"--force-with-lease=refs/heads/{branch}:{old or ''}"
        options = [f"--push-option={option}" for option in push_options]
        refspec = f"{new or ''}:refs/heads/{branch}"
        self._repo.run("push", "--no-verify", lease, *options, "origin", refspec, env=self._environment)

    def _fetch(self, *prefixes: str) -> None:
        """A pattern, unlike a name, may match nothing."""
        patterns = (f"+refs/heads/{prefix}*:refs/remotes/origin/{prefix}*" for prefix in prefixes)
        self._repo.run("fetch", "--no-tags", "--prune", "origin", *patterns, env=self._environment)

    def _side_branches(self, under: str) -> Tips:
        """The review branch, the unproven one, and earlier states of either that were set aside."""
        ours = re.compile(rf"{re.escape(short(review_ref(self._agent_id)))}(-unproven)?(-[0-9a-f]{{8}})*")
        listed = self._repo.run("for-each-ref", "--format=%(refname) %(objectname)", f"{under}nightforge/").split()
        tips = {ref.removeprefix(under): tip for ref, tip in zip(listed[::2], listed[1::2], strict=True)}
        return {name: tip for name, tip in tips.items() if ours.fullmatch(name)}
