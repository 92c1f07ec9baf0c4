"""Where a night's edits come from, and which of them are worth a test."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable
from contextlib import suppress

from nightforge.adapters.client import MeteredClient
from nightforge.adapters.proposer_command import CommandProposer
from nightforge.cases import Case
from nightforge.environment import without_keys
from nightforge.errors import BadEdit, BadInput
from nightforge.gate.gate import Gate
from nightforge.night.edit_history import EditHistory
from nightforge.night.hints import adapts
from nightforge.proposer.briefer import MOST_FAILING, Briefer, failed_runs, spec_view, tried_view
from nightforge.proposer.briefing import Briefing, Proposer
from nightforge.proposer.whole import WholeProposer
from nightforge.scoring.harness import CaseRun, Harness
from nightforge.scoring.metered import MeteredAdapter
from nightforge.settings import NightSettings
from nightforge.spec.document import Spec
from nightforge.spec.edit import Edit
from nightforge.spec.guards import EditRules, editable_sections
from nightforge.spec.layout import MODEL_CONFIG

LEAST_SIZE_CAP, GROWTH = 12_000, 1.5
"""By default a spec may grow to this many characters, or by half since its first night if that is more."""
SHORTER = 0.9


class EditSource:
    """Briefs the proposer, gets its edits and other agents' hints, and refuses those that are not allowed."""

    def __init__(self, harness: Harness, settings: NightSettings, seed: int, first_size: int) -> None:
        self._agent, self._harness, self._settings = harness.agent, harness, settings
        spec, suite = self._agent.spec, self._agent.suite
        self._models = self._agent.listed_models()
        self.rules = EditRules(
            (text for case in (*suite.training, *suite.held_out) for text in _prompt_texts(case)),
            (text for case in suite.training for a in case.assertions for text in (a.text, a.check)),
            self._models,
            spec.config.max_spec_chars or max(LEAST_SIZE_CAP, int(GROWTH * first_size)),
            self._agent.retrieves,
        )
        self.briefer = Briefer(suite.weighted)
        self.history = EditHistory(self._agent, harness.history, harness.writer, not settings.no_hints)
        self._propose = self._proposer(harness.client, seed)
        self._offered: set[str] = set()
        self._waiting: Edit | None = None
        self._chosen: dict[int, Edit] = {}

    def explores(self, rejections: int) -> bool:
        """Whether so many rejections in a row call for bolder edits."""
        return 0 < self._settings.plateau <= rejections

    def briefing(self, spec: Spec, gate: Gate, latest: Iterable[CaseRun], rejections: int) -> Briefing:
        """What the proposer may know, apart from hints and retrieval, which have to be looked up."""
        failing, holding, not_run = self.briefer.groups(gate.counts(), gate.pass_rates())
        feedback = self._settings.feedback_for(self._agent.spec.config)
        return Briefing(
            spec=spec_view(spec),
            editable=editable_sections(spec, self._agent.retrieves),
            mode="explore" if self.explores(rejections) else "exploit",
            failing=failing,
            holding=holding,
            not_run=not_run[:MOST_FAILING],
            cases=len(self._agent.suite.training),
            tried=tried_view(self.history.tried(failing)),
            models=self._models,
            model_settings=self._agent.tunable_settings(spec),
            runs=[] if feedback == "blind" else failed_runs(((j.case, j.run) for j in latest), feedback == "traces"),
        )

    async def edit_for(self, number: int, spec: Spec, briefing: Briefing, resumed: bool) -> Edit:
        """An iteration's edit. It is paid for once, however often it is asked for, in this process or the next."""
        history, writer = self._harness.history, self._harness.writer
        if resumed and (earlier := await asyncio.to_thread(history.proposal, writer.stamp["night_id"], number)):
            return earlier
        if number not in self._chosen:
            edit = (not briefing.failing and self.saving(spec)) or await self._next(spec, briefing)
            self._chosen = {number: Edit.model_validate_json(without_keys(edit.model_dump_json()))}
            writer.add("proposals", {"edit": self._chosen[number].model_dump()})
        writer.flush()
        return self._chosen[number]

    async def _next(self, spec: Spec, briefing: Briefing) -> Edit:
        """The proposer is shown each hint, and may adapt one. If it does not, its edit waits until they are tried."""
        briefing, hints = await asyncio.to_thread(self._with_lookups, spec, briefing)
        usable = next((edit for edit in hints if self._fits(spec, edit)), None)
        failing = {id_ for group in briefing.failing for id_ in group.ids}
        if self._waiting and self._waiting.targets and failing.isdisjoint(self._waiting.targets):
            self._waiting = None  # a hint has mended what it aimed at
        if not self._waiting and not (usable and usable.fingerprint in self._offered):
            self._offered |= {edit.fingerprint for edit in hints}
            self._waiting = await self._propose(briefing)
            usable = None if adapts(self._waiting, hints) else usable
        if usable:
            return usable
        edit, self._waiting = self._waiting, None
        assert edit
        return edit

    def _fits(self, spec: Spec, edit: Edit) -> bool:
        with suppress(BadEdit):
            return bool(self.candidate(spec, edit))
        return False

    def _with_lookups(self, spec: Spec, briefing: Briefing) -> tuple[Briefing, list[Edit]]:
        hints = [hint for hint in self.history.hints(briefing.failing) if not self.rules.quotes_a_prompt(hint.text)]
        retrieval = self._agent.memory.survey(spec, self._agent.suite.training) if self._agent.retrieves else None
        found = {"hints": [hint.text for hint in hints], "retrieval": retrieval}
        return briefing.model_copy(update=found), [hint.edit for hint in hints]

    def candidate(self, spec: Spec, edit: Edit) -> Spec:
        """Raises BadEdit when the edit is not allowed, or has had its test."""
        candidate = self.rules.candidate(spec, edit)
        if earlier := self.history.rejection_of(spec, edit):
            raise BadEdit(f"it was tried and rejected before, in iteration {earlier.iteration} of {earlier.agent_id}")
        try:
            self._agent.recall.check(candidate)
        except BadInput:
            raise BadEdit("similarity_threshold needs an embedding model") from None
        retuned = candidate.model_config.temperature != spec.model_config.temperature
        if retuned and "temperature" not in self._agent.tunable_settings(candidate):
            local = self._agent.agent_target(candidate).provider == "local"
            raise BadEdit(
                f"this model {'keeps the temperature that its owner set' if local else 'takes no temperature'}"
            )
        return candidate

    def is_cheaper(self, spec: Spec, candidate: Spec) -> bool:
        if candidate.model != spec.model:
            return self._agent.price_of(candidate.model) < self._agent.price_of(spec.model)
        return candidate.size <= SHORTER * spec.size and spec.size > 0

    def saving(self, spec: Spec) -> Edit | None:
        """A move to a cheaper listed model that has not been tried: what is left to gain at a perfect score."""
        for model in self._models if MODEL_CONFIG in editable_sections(spec) else ():
            why = "Every assertion passes, and this model costs less."
            edit = Edit(section=MODEL_CONFIG, op="add", text=f"default_model: {model}", diagnosis=why)
            tried = self.history.rejection_of(spec, edit) or any(step.edit == edit for step in self.history.tried(()))
            if not tried and self._agent.price_of(model) < self._agent.price_of(spec.model):
                return edit
        return None

    def _proposer(self, client: MeteredClient, seed: int) -> Proposer:
        settings = self._settings
        if self._agent.own_proposer:
            return self._agent.own_proposer(client)
        if settings.proposer_command:
            return CommandProposer(settings.proposer_command, client, settings.timeout)
        if adapter := self._agent.proposing_adapter(settings.proposer):
            client.pool.exits.push_async_callback(adapter.close)
            return WholeProposer(MeteredAdapter(self._agent, adapter, "proposer").asker(client))
        target = self._agent.helper_target(settings.proposer)
        ask = client.asker(target, "proposer")
        if not settings.proposes_in_steps(target.provider):
            return WholeProposer(ask)
        from nightforge.proposer.steps import StepsProposer

        return StepsProposer(ask, seed)


def _prompt_texts(case: Case) -> list[str]:
    """A templated prompt is mostly its template, so each variable's value counts as a prompt too."""
    values = [value for value in case.variables.values() if isinstance(value, str)]
    return [case.prompt, *(turn.text for turn in case.turns), *values]
