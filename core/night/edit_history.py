"""The loop's own memory: what this agent has tried, and what has helped others."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from nightforge.night.conditions import TestConditions
from nightforge.night.hints import aim
from nightforge.night.rewording import find_rewording
from nightforge.proposer.briefer import MOST_TRIED
from nightforge.proposer.briefing import Failing
from nightforge.report.verdict import GONE
from nightforge.results import Iteration
from nightforge.scoring.agent import LoadedAgent
from nightforge.search.search import UNCLEAR
from nightforge.spec.copies import shares_a_phrase
from nightforge.spec.document import Spec
from nightforge.spec.edit import Edit
from nightforge.stores.history import History
from nightforge.stores.writer import HistoryWriter

MOST_HINTS, MOST_OLDER, MOST_OFFERS = 5, 10, 200
LOOK_AGAIN_SECONDS = 30
"""Agents of one fleet hear of each other's gains during the night."""


@dataclass(frozen=True)
class Hint:
    """Another agent's kept edit, aimed at this agent's assertions."""

    edit: Edit
    origin: Iteration

    @property
    def text(self) -> str:
        edit, origin = self.edit, self.origin
        what = f"{edit.op} in {edit.section}" + (f" (find: {edit.find})" if edit.find else "")
        return f"Gained {origin.gain:.0f} points for {origin.agent_id}, on '{origin.aims[0]}'. {what}: {edit.text}"


class EditHistory:
    """The edits that an agent and its ancestors have tried, and those that other agents offer as hints."""

    def __init__(self, agent: LoadedAgent, history: History, writer: HistoryWriter, hints: bool) -> None:
        self._agent, self._history, self._writer = agent, history, writer
        self._wants_hints = hints and agent.spec.config.share_edits
        self._steps: list[Iteration] = []
        self._offers: list[Iteration] = []
        self._looked = -math.inf
        family = [*agent.spec.ancestors, agent.spec.agent_id]
        self._tested = history.grounds(family)
        nights = [night for agent_id in family for night in history.nights(agent_id)]
        unproven = {night.id for night in nights if night.result and night.result.outcome == "inconclusive"}
        for step in (step for agent_id in family for step in history.iterations(agent_id)):
            undecided = step.reason == UNCLEAR or (step.fate == "withheld" and step.night_id in unproven)
            self.remember(step.model_copy(update={"tested_on": None}) if undecided else step)  # it may be tried again

    def remember(self, step: Iteration) -> None:
        if step.edit:
            self._steps.append(step.model_copy(update={"samples": [], "diff": ""}))

    def revise(self, decisions: Mapping[int, Mapping[str, Any]]) -> None:
        """Bring these fields of this agent's iterations up to date, as later runs have them."""
        agent_id = self._agent.spec.agent_id
        for place, step in enumerate(self._steps):
            if step.agent_id == agent_id and step.iteration in decisions:
                self._steps[place] = step.model_copy(update=decisions[step.iteration])

    def note_conditions(self, spec: Spec) -> str:
        """Record what an edit has just been tested on, and return its key."""
        conditions = self._conditions(spec)
        if conditions.key not in self._tested:
            self._tested[conditions.key] = conditions.settings, list(conditions.lines)
            self._writer.add(
                "grounds", {"key": conditions.key, "settings": conditions.settings, "lines": list(conditions.lines)}
            )
        return conditions.key

    def tried(self, failing: Sequence[Failing]) -> list[Iteration]:
        """The latest edits, after older ones that aimed at what fails now."""
        texts = {group.text for group in failing}
        older = [step for step in self._steps[:-MOST_TRIED] if texts.intersection(step.aims)]
        return [*older[-MOST_OLDER:], *self._steps[-MOST_TRIED:]]

    def rejection_of(self, spec: Spec, edit: Edit) -> Iteration | None:
        """The iteration that rejected this edit, in these words or others, on a spec like this one."""
        conditions = self._conditions(spec)
        standing = {
            step.edit: step
            for step in self._steps
            if step.edit
            and step.tested_on in self._tested
            and (step.decision != "commit" or step.fate not in (None, "unaudited"))
            and not self._may_differ(conditions, step.fate, step.tested_on, step.edit)
        }
        same = find_rewording(edit, list(standing))
        return standing[same] if same else None

    def hints(self, failing: Sequence[Failing]) -> list[Hint]:
        """Other agents' large gains on assertions like those that fail here, the most promising first."""
        if self._wants_hints and time.monotonic() - self._looked > LOOK_AGAIN_SECONDS:
            self._offers = self._history.offers(self._agent.spec.agent_id, MOST_OFFERS)
            self._looked = time.monotonic()
        tried = {step.edit.fingerprint for step in self._steps if step.edit and step.decision != "error"}
        offers = {s.edit.fingerprint: (s.edit, s) for s in self._offers if s.edit and s.edit.fingerprint not in tried}
        if not offers or not failing:
            return []
        found = []
        for edit, step in offers.values():
            if groups := aim(step.aims, failing, self._agent.recall.embedder):
                targets = tuple(id_ for group in groups for id_ in group.ids)
                why = f"It helped {step.agent_id}, which failed assertions like these. {edit.diagnosis}".strip()
                hint = Hint(edit.model_copy(update={"targets": targets, "diagnosis": why}), step)
                found.append((sum(g.weight * (1 - g.pass_rate) for g in groups) * (step.gain or 0), hint))
        return [hint for _, hint in sorted(found, key=lambda pair: -pair[0])[:MOST_HINTS]]

    def removes_owners_text(self, spec: Spec, candidate: Spec) -> bool:
        """Whether a line is lost or changed that has words of the night's first spec, and that no kept edit wrote."""
        kept = [step.edit.text for step in self._steps if step.edit and step.decision == "commit"]
        lost = set(spec.sent.splitlines()) - set(candidate.sent.splitlines())
        first = self._agent.spec.sent
        owners = (line for line in lost if line.strip() and (line in first or shares_a_phrase(line, first)))
        return any(not any(line.strip() in text for text in kept) for line in owners)

    def is_vouched_for(self, edit: Edit) -> bool:
        return any(step.edit and step.edit.fingerprint == edit.fingerprint for step in self._offers)

    def _may_differ(self, now: TestConditions, fate: str | None, tested_on: str, edit: Edit) -> bool:
        """The owner's no outlasts changes to the spec's lines, since the edits turned down with it are among those."""
        settings, lines = self._tested[tested_on]
        return settings != now.settings if fate in GONE else now.matters_since(settings, lines, edit.text)

    def _conditions(self, spec: Spec) -> TestConditions:
        references = self._agent.retrieves and self._agent.memory.references.digest
        judge = filter(None, [self._agent.settings.judge])
        return TestConditions.of(spec, (self._agent.suite.digest, references, *judge))
