"""Where a night's edits come from, and which of them are worth a test."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace

from nightforge.adapters.caller import Caller
from nightforge.adapters.proposer_command import CommandProposer
from nightforge.cases import Case
from nightforge.errors import BadEdit
from nightforge.files import digest
from nightforge.models import Reply, Request
from nightforge.proposer.briefer import MOST_TRIED, Briefer, failed_runs, spec_view, tried_view
from nightforge.proposer.briefing import Briefing, Proposer
from nightforge.proposer.whole import WholeProposer
from nightforge.replies import without_thinking
from nightforge.results import Iteration
from nightforge.settings import NightSettings
from nightforge.spec.document import Spec
from nightforge.spec.edit import Edit
from nightforge.spec.guards import Guards, editable_sections
from nightforge.spec.layout import MODEL_CONFIG
from nightforge.tasks.night.opening import Opening
from nightforge.tasks.scoring.harness import Job
from nightforge.tasks.scoring.runner import Metered

LEAST_SIZE_CAP, GROWTH = 12_000, 1.5
"""By default a spec may grow to this many characters, or by half since its first night if that is more."""
SHORTER = 0.9


class Ideas:
    def __init__(self, opening: Opening, settings: NightSettings, caller: Caller) -> None:
        self._setup, self._state, self._settings = opening.setup, opening.state, settings
        spec, suite = self._setup.spec, self._setup.suite
        self._models = self._setup.listed_models()
        first_size = [*opening.earlier, opening.record][0].spec_size
        self.guards = Guards(
            (text for case in (*suite.training, *suite.held_out) for text in _prompt_texts(case)),
            (text for case in suite.training for a in case.assertions for text in (a.text, a.check)),
            self._models,
            spec.config.max_spec_chars or max(LEAST_SIZE_CAP, int(GROWTH * first_size)),
        )
        self.briefer = Briefer(suite.training)
        self._tried: list[Iteration] = []
        self._rejected: set[tuple[str, str | None]] = set()
        for step in opening.history.iterations(spec.agent_id):
            self.remember(step)
        self.propose = self._proposer(caller)

    def remember(self, step: Iteration) -> None:
        self._tried = [*self._tried[-MOST_TRIED:], step] if step.edit else self._tried
        if step.edit and step.tested_on and (step.decision != "commit" or step.fate):
            self._rejected |= {(step.edit.fingerprint, step.tested_on), (step.edit.fingerprint, step.night_id)}

    def ground(self, spec: Spec) -> str:
        return digest(spec.digest, self._state.suite)

    def briefing(self, spec: Spec, pass_rates: Mapping[str, float], latest: Iterable[Job]) -> Briefing:
        failing, holding = self.briefer.groups(pass_rates)
        feedback, plateau = self._settings.feedback, self._settings.plateau
        return Briefing(
            spec=spec_view(spec),
            editable=editable_sections(spec),
            mode="explore" if 0 < plateau <= self._state.rejections else "exploit",
            failing=failing,
            holding=holding,
            cases=len(self._setup.suite.training),
            tried=tried_view(self._tried),
            models=self._models,
            runs=[] if feedback == "blind" else failed_runs(((j.case, j.run) for j in latest), feedback == "traces"),
        )

    def candidate(self, spec: Spec, edit: Edit) -> Spec:
        """Raises BadEdit when the edit is not allowed, or has had its test."""
        if self._was_rejected(spec, edit):
            raise BadEdit("it was tried and rejected before")
        candidate = self.guards.candidate(spec, edit)
        provider = self._setup.agent(candidate).provider
        if provider in ("anthropic", "local") and candidate.model_config.temperature != spec.model_config.temperature:
            why = "takes no temperature" if provider == "anthropic" else "keeps the temperature that its owner set"
            raise BadEdit(f"this model {why}")
        return candidate

    def is_cheaper(self, spec: Spec, candidate: Spec) -> bool:
        if candidate.model != spec.model:
            return self._setup.price_of(candidate.model) < self._setup.price_of(spec.model)
        return candidate.size <= SHORTER * spec.size and spec.size > 0

    def saving(self, spec: Spec) -> Edit | None:
        """A move to a cheaper listed model that has not been tried: what is left to gain at a perfect score."""
        for model in self._models if MODEL_CONFIG in editable_sections(spec) else ():
            why = "Every assertion passes, and this model costs less."
            edit = Edit(section=MODEL_CONFIG, op="add", text=f"default_model: {model}", diagnosis=why)
            tried = self._was_rejected(spec, edit) or any(step.edit == edit for step in self._tried)
            if not tried and self._setup.price_of(model) < self._setup.price_of(spec.model):
                return edit
        return None

    def _was_rejected(self, spec: Spec, edit: Edit) -> bool:
        """Tonight, or on this very spec and suite."""
        return any((edit.fingerprint, on) in self._rejected for on in (self._state.night_id, self.ground(spec)))

    def _proposer(self, caller: Caller) -> Proposer:
        settings = self._settings
        if settings.proposer_command:
            return CommandProposer(settings.proposer_command, caller, settings.timeout)
        if adapter := self._setup.proposing_adapter(settings.proposer):
            caller.exits.push_async_callback(adapter.close)
            return WholeProposer(Metered(self._setup, caller, adapter, "proposer").asker())
        target = self._setup.helper(settings.proposer)
        ask = caller.asker(target, "proposer")
        if settings.proposer_style == "whole" or (settings.proposer_style == "auto" and target.provider != "local"):
            return WholeProposer(ask)
        from nightforge.proposer.steps import StepsProposer

        async def ask_plainly(request: Request) -> Reply:
            reply = await ask(request)
            return replace(reply, text=without_thinking(reply.text))

        return StepsProposer(ask_plainly, self._state.seed)


def _prompt_texts(case: Case) -> list[str]:
    """A templated prompt is mostly its template, so each variable's value counts as a prompt too."""
    values = [value for value in case.variables.values() if isinstance(value, str)]
    return [case.prompt, *(turn.text for turn in case.turns), *values]
