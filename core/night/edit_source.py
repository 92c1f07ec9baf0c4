"""Where a night's edits come from, and which of them are worth a test."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress

from nightforge.adapters.client import MeteredClient
from nightforge.adapters.proposer_command import CommandProposer
from nightforge.adapters.providers.target import model_entry
from nightforge.environment import scrub, without_keys
from nightforge.errors import BadEdit, BadInput, CallFailed
from nightforge.night.edit_history import EditHistory
from nightforge.night.hints import adapts
from nightforge.proposer.briefer import MOST_FAILING, Briefer, edit_view, spec_view, tried_view, with_formats
from nightforge.proposer.briefing import Briefing, Proposer, Tried
from nightforge.proposer.case_examples import CaseExamples
from nightforge.proposer.mistakes import Mistakes
from nightforge.proposer.room import Room
from nightforge.proposer.traces import RunSampler
from nightforge.proposer.whole import WholeProposer
from nightforge.results import Iteration
from nightforge.scoring.harness import CaseRun, Harness
from nightforge.scoring.metered import MeteredAdapter
from nightforge.search.search import Search
from nightforge.settings import NightSettings
from nightforge.spec.apply import has_examples_as_text
from nightforge.spec.copies import COPIES, CopyRule
from nightforge.spec.document import Spec
from nightforge.spec.edit import Edit
from nightforge.spec.guards import EditRules, editable_sections
from nightforge.spec.layout import MODEL_CONFIG

LEAST_SIZE_CAP, GROWTH = 12_000, 1.5
"""By default a spec may grow to this many characters, or by half since its first night if that is more."""
SHORTER = 0.9
LOCAL_WINDOW = 8192
"""The tokens that a local proposer is taken to hold, unless its entry in `models` says otherwise."""


class EditSource:
    """Briefs the proposer, gets its edits and other agents' hints, and refuses those that are not allowed."""

    def __init__(self, harness: Harness, settings: NightSettings, seed: int, first_size: int) -> None:
        self._agent, self._harness, self._settings = harness.agent, harness, settings
        spec, suite = self._agent.spec, self._agent.suite
        self._models = self._agent.listed_models()
        self._feedback = settings.feedback_for(spec.config)
        self._copies = CopyRule(suite.training, suite.held_out, self._feedback == "traces")
        self.rules = EditRules(
            self._copies,
            self._models,
            spec.config.max_spec_chars or max(LEAST_SIZE_CAP, int(GROWTH * first_size)),
            self._agent.retrieves,
            self._agent.recall.has_episodes,
        )
        self.briefer = Briefer(suite.weighted)
        self.history = EditHistory(self._agent, harness.history, harness.writer, not settings.no_hints)
        self._mistakes, self._examples = Mistakes(suite.training), CaseExamples(suite.training, self._copies)
        self._sampler = RunSampler(self._mistakes, self._feedback == "traces", seed)
        self._propose, self._room = self._proposer(harness.client, seed)
        self._offered: set[str] = set()
        self._waiting: Edit | None = None
        self._chosen: dict[int, Edit] = {}

    def explores(self, rejections: int) -> bool:
        """Whether so many rejections in a row call for bolder edits."""
        return 0 < self._settings.plateau <= rejections

    def quoted_cases(self, spec: Spec) -> set[str]:
        """The keys of the training cases that a spec has as examples. They are no evidence for it."""
        return self._copies.quoted_cases(spec)

    def briefing(
        self,
        spec: Spec,
        search: Search,
        latest: Iterable[CaseRun],
        rejections: int,
        runs_left: int | None = None,
    ) -> Briefing:
        """What the proposer may know, apart from hints and retrieval, which have to be looked up.

        `latest` are graded runs of the spec, one for each case.
        """
        agent, quoted = self._agent, self.quoted_cases(spec)
        failing, holding, not_run = self.briefer.groups(search.counts(), search.pass_rates())
        runs = [(one.case, one.run) for one in latest if not one.case.held_out and one.case.key not in quoted]
        self._examples.remember(runs)
        shown, solved = self._sampler.sample(
            [] if self._feedback == "blind" else runs,
            self._room.runs,
            lambda case: bool(self._examples.example(case, spec)),
        )
        known_model = spec.model or not agent.adapter or agent.adapter.calls_the_model
        return Briefing(
            spec=spec_view(spec),
            editable=editable_sections(spec, agent.retrieves or agent.recall.has_episodes),
            locked={name: list(map(without_keys, passages)) for name, passages in spec.locked_passages.items()},
            examples_as_text=has_examples_as_text(spec),
            agent_model=agent.agent_target(spec).name if known_model else None,
            objective=agent.suite.objective.name if agent.suite.objective else None,
            mode="explore" if self.explores(rejections) else "exploit",
            failing=with_formats(failing, runs),
            confusions=self._mistakes.confusions(runs),
            holding=holding,
            not_run=not_run[:MOST_FAILING],
            cases=len(agent.suite.training),
            tried=tried_view([step for step in self.history.tried(failing) if self._may_show(spec, step)]),
            runs_left=runs_left,
            models=self._models,
            model_settings=agent.tunable_settings(spec),
            runs=shown,
            solved=solved,
        )

    def _may_show(self, spec: Spec, step: Iteration) -> bool:
        """A blind night is not shown the training prompts that an earlier night's proposer saw and quoted."""
        assert step.edit
        blind = self._feedback == "blind" and step.night_id != self._harness.writer.stamp["night_id"]
        quotes = blind and self._copies.quotes_a_prompt(f"{step.edit.find}\n{step.edit.text}", spec)
        return not quotes and not self._touches_held_out(spec, step.edit, step.reason)

    def _touches_held_out(self, spec: Spec, edit: Edit, reason: str) -> bool:
        """Such an edit is left out of every briefing: to show it refused would tell what a held-out case says."""
        return reason.endswith(COPIES) or self._copies.quotes_held_out(f"{edit.find}\n{edit.text}", spec)

    def without_held_out(self, refused: Edit, spec: Spec) -> Edit:
        """A refused edit as it is recorded. Records travel with the repository, so they quote no held-out case."""
        if self._copies.quotes_held_out(f"{refused.find}\n{refused.text}\n{refused.diagnosis}", spec):
            return Edit(section=refused.section, op="add", text="(text that a held-out case has)")
        return refused

    async def edit_for(self, number: int, spec: Spec, briefing: Briefing, resumed: bool) -> Edit:
        """An iteration's edit. It is paid for once, however often it is asked for, in this process or the next."""
        history, writer = self._harness.history, self._harness.writer
        if resumed and (earlier := await asyncio.to_thread(history.proposal, writer.stamp["night_id"], number)):
            return earlier
        if number not in self._chosen:
            if number == writer.stamp["iteration"]:
                edit = (not briefing.failing and self.saving(spec)) or await self._next(spec, briefing)
            else:  # hints go to the first of the iterations that overlap
                edit = await self._proposal(spec, briefing)
            if self._copies.quotes_a_prompt(edit.subject, spec):  # a subject is shown where no prompt may be
                edit = edit.model_copy(update={"subject": ""})
            self._chosen[number] = Edit.model_validate_json(without_keys(edit.model_dump_json()))
            writer.add("proposals", {"iteration": number, "edit": self._chosen[number].model_dump()})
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
            self._waiting = await self._proposal(spec, briefing)
            usable = None if adapts(self._waiting, hints) else usable
        if usable:
            return usable
        edit, self._waiting = self._waiting, None
        assert edit
        return edit

    async def _proposal(self, spec: Spec, briefing: Briefing) -> Edit:
        """The proposer's edit. A model whose edit is refused gets one more try, with the reason."""
        if not isinstance(self._propose, WholeProposer):
            return self._examples.written_out(await self._propose(briefing), spec)

        async def ask(briefing: Briefing) -> Edit:
            edit = await self._propose(briefing)
            return edit.model_copy(update={"text": self._copies.without_held_out(edit.text, spec)})

        proposed = await ask(briefing)
        try:
            self.candidate(spec, edit := self._examples.written_out(proposed, spec))
            return edit
        except BadEdit as error:
            reason = scrub(str(error))
        if not self._touches_held_out(spec, proposed, reason):
            first = edit_view(proposed, self.rules.max_size).model_dump()
            briefing = briefing.model_copy(update={"refused": Tried(**first, decision="reject", reason=reason)})
        with suppress(CallFailed):
            proposed = await ask(briefing)
        return self._examples.written_out(proposed, spec)

    def _fits(self, spec: Spec, edit: Edit) -> bool:
        with suppress(BadEdit):
            return bool(self.candidate(spec, edit))
        return False

    def _with_lookups(self, spec: Spec, briefing: Briefing) -> tuple[Briefing, list[Edit]]:
        offered = self.history.hints(briefing.failing)
        hints = [hint for hint in offered if not self._copies.quotes_a_prompt(hint.text, spec)]
        retrieval = self._agent.memory.survey(spec, self._agent.suite.training) if self._agent.retrieves else None
        found = {"hints": [hint.text for hint in hints], "retrieval": retrieval}
        return briefing.model_copy(update=found), [hint.edit for hint in hints]

    def candidate(self, spec: Spec, edit: Edit) -> Spec:
        """Raises BadEdit when the edit is not allowed, or has had its test."""
        candidate = self.rules.candidate(spec, edit)
        find, section = (" ".join(t.split()) for t in (edit.find, spec.sections.get(spec.named(edit.section), "")))
        if edit.op == "add" and find not in section:
            raise BadEdit(f"find is not in {edit.section}. Leave it empty to add, or use replace")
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

    def _proposer(self, client: MeteredClient, seed: int) -> tuple[Proposer, Room]:
        settings = self._settings
        if self._agent.own_proposer:
            return self._agent.own_proposer(client), Room()
        if settings.proposer_command:
            return CommandProposer(settings.proposer_command, client, settings.timeout), Room()
        if adapter := self._agent.proposing_adapter(settings.proposer):
            client.pool.exits.push_async_callback(adapter.close)
            return WholeProposer(MeteredAdapter(self._agent, adapter, "proposer").asker(client)), Room()
        target = self._agent.helper_target(settings.proposer)
        ask = client.asker(target, "proposer")
        if settings.proposes_in_steps(target.provider):
            from nightforge.proposer.steps import StepsProposer

            return StepsProposer(ask, seed), Room()
        window = model_entry(self._agent.spec, target.provider, target.name).context_window
        window = window or (LOCAL_WINDOW if target.provider == "local" else None)
        room = Room.of(target.tariff, window, settings.budget)
        return WholeProposer(ask, room.request), room
