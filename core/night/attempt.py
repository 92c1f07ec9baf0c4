"""One iteration as it goes from a proposal to a recorded decision."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import date
from itertools import islice

from nightforge.environment import scrub
from nightforge.gate.evidence import Evidence
from nightforge.gate.trial import Trial
from nightforge.night.hints import HINT_GAIN
from nightforge.night.state import Night
from nightforge.results import STORED_CHARACTERS, Iteration, Sample
from nightforge.scoring.harness import Job
from nightforge.spec.document import Spec
from nightforge.spec.edit import Edit
from nightforge.spec.layout import CONFIGS
from nightforge.stores.messages import accepted_message
from nightforge.stores.receipts import step_facts
from nightforge.text import unified_diff

MOST_SAMPLES, MOST_UNPROVEN = 2, 20


class Attempt:
    def __init__(self, number: int, flow_run_id: str) -> None:
        self.number, self._flow_run_id = number, flow_run_id
        self.edit: Edit | None = None
        self.candidate: Spec | None = None
        self.trial: Trial | None = None
        self.jobs: list[Job] = []
        """The candidate's runs."""
        self.controls: list[Job] = []
        """The current spec's, in the same rounds."""
        self.refusal: str | None = None
        self.failure: str | None = None
        self.step: Iteration | None = None

    def decide(self, night: Night) -> None:
        """Conclude the test, then commit or only record. A retry repeats the writing, not the concluding."""
        if self.step:
            night.checkpoint.settle(night.harness.journal)
        step = self.step = self.step or self._conclude(night)
        facts = step_facts(step) | {"results": {"candidate": _results(self.jobs), "current": _results(self.controls)}}
        if step.decision == "commit" and self.candidate and self.edit and step.score is not None:
            spec = self.candidate.stamped(step.score, self.number, date.today())
            if spec.text != night.spec.text:
                night.commit(spec, accepted_message(step, self.edit), ("iteration", facts), step)
        else:
            night.save(step, ("iteration", facts))

    def _conclude(self, night: Night) -> Iteration:
        state, spend = night.state, night.step_spend()
        evidence = night.gate.conclude(self.trial) if self.trial else None
        made = [job for job in self.jobs if not job.stopped]
        if made and all(job.run.passed is None for job in made):
            self.failure = f"every run failed: {made[0].run.problem}"
        accepted = bool(evidence and evidence.accepted)
        cut_short = state.stop_reason and not accepted
        reason = f"cut short by {state.stop_reason}" if cut_short else evidence.reason if evidence else ""
        step = Iteration(
            agent_id=night.agent_id,
            iteration=self.number,
            night_id=state.night_id,
            decision="commit" if accepted else "error" if self.failure else "reject",
            reason=scrub(self.failure or self.refusal or reason),
            edit=self.edit,
            score=night.gate.score(),
            interval=night.gate.interval(),
            candidate=self.candidate.digest if self.candidate else None,
            explored=night.ideas.exploring,
            calls=spend.calls,
            cost_usd=spend.cost_usd,
            flow_run_id=self._flow_run_id,
        )
        if evidence:
            self._add_evidence(night, step, evidence, finished=not cut_short and not self.failure)
        state.iterations, state.last_number = state.iterations + 1, self.number
        state.rejections = 0 if accepted else state.rejections + 1
        night.count_failure(self.failure)
        night.ideas.lessons.remember(step)
        if accepted:
            night.latest = {job.case.key: job for job in made if job.run.passed is not None}
        return step

    def _add_evidence(self, night: Night, step: Iteration, evidence: Evidence, finished: bool) -> None:
        assert self.candidate and self.edit
        step.gain, step.odds, step.odds_needed, step.runs = evidence.gain, evidence.odds, evidence.needed, evidence.runs
        step.samples = list(islice(self._samples(night), MOST_SAMPLES))
        name, before = night.opening.repo.name, night.spec.files
        step.diff = scrub(
            "".join(unified_diff(name(path), before[path], text) for path, text in self.candidate.files.items())
        )
        step.aims = night.ideas.briefer.wording(evidence.mended or self.edit.targets)
        worth_sharing = (
            evidence.accepted and evidence.gain + evidence.spread > HINT_GAIN and self.edit.section not in CONFIGS
        )
        step.offered = worth_sharing and bool(step.aims) and night.spec.config.share_edits
        if finished:
            step.tested_on = night.ideas.lessons.note_ground(night.spec)
            night.state.tested += 1
        if evidence.promising and len(night.state.unproven) < MOST_UNPROVEN:
            night.state.unproven.append(self.edit)

    def _samples(self, night: Night) -> Iterator[Sample]:
        """Cases on which the candidate passed more than the current spec did."""
        for job in {job.case.key: job for job in self.jobs}.values():
            if (old := night.latest.get(job.case.key)) and sum(job.run.passed or ()) > sum(old.run.passed or ()):
                prompt, before, after = (
                    scrub(t or "")[:STORED_CHARACTERS] for t in (job.case.prompt, old.run.output, job.run.output)
                )
                yield Sample(prompt=prompt, before=before, after=after)


def _results(jobs: list[Job]) -> list[str]:
    """Each run as its case and verdicts, such as `7:110-`."""
    marks = {True: "1", False: "0", None: "-"}
    return [f"{job.case.id}:{''.join(marks[v.passed] for v in job.run.assertions)}" for job in jobs if not job.stopped]
