"""What `optimize` returns, and how it is shown in a terminal and a notebook."""

from dataclasses import dataclass
from importlib.resources import files

from jinja2 import Environment

from nightforge.report import wording
from nightforge.results import Audit, Iteration, Outcome
from nightforge.text import count, dollars, printable

_MEANINGS = {
    "improved": "the gain is proven on held-out examples",
    "unconfirmed": "these are the best prompts found, but their gain is not proven",
    "undone": "the edits did worse on held-out examples, so the prompts are unchanged",
    "unchanged": "no edit helped",
    "inconclusive": "too little was tested to tell whether an edit helps",
}


@dataclass(frozen=True, repr=False)
class OptimizeResult[P: (str, dict[str, str])]:
    """The best prompts that `optimize` found, the evidence for them, and the bill."""

    prompts: P
    original: P
    outcome: Outcome
    """Only `improved` is proven."""
    held_out: Audit | None
    stop_reason: str
    edits: list[Iteration]
    """Each edit that was tried, with the decision on it."""
    calls: int
    cost_usd: float | None
    """None when the cost of any call is unknown."""
    known_cost_usd: float
    notes: list[str]

    def __repr__(self) -> str:
        lines: list[str] = self._summary()
        for name, before, after in self._changes():
            lines += [f"\n{name}, before:", before, f"\n{name}, after:", after] if before != after else []
        edits = [f"#{n} {decision} | {edit} | {evidence}" for n, decision, edit, evidence in self._edit_rows()]
        return printable("\n".join(lines + ["\nEdits:"] * bool(edits) + edits))

    def _repr_html_(self) -> str:
        source = (files("nightforge.optimizer") / "result.html.jinja").read_text("utf-8")
        template = Environment(autoescape=True).from_string(source)
        return printable(template.render(summary=self._summary(), changes=self._changes(), edits=self._edit_rows()))

    def _summary(self) -> list[str]:
        gain = "Held-out gain: not measured."
        if audit := self.held_out:
            gain = wording.held_out_gain(audit)
        cost = dollars(self.cost_usd) + f" ({dollars(self.known_cost_usd)} of it is known)" * (self.cost_usd is None)
        ended = wording.STOPS.get(self.stop_reason, f"it was {self.stop_reason}")
        work = f"{count(len(self.edits), 'edit')} tried; {count(self.calls, 'call')}, cost {cost}."
        return [f"{self.outcome}: {_MEANINGS[self.outcome]}.", gain, f"{work} It ended because {ended}.", *self.notes]

    def _changes(self) -> list[tuple[str, str, str]]:
        if isinstance(self.prompts, str):
            return [("Prompt", self.original, self.prompts)]
        return [(name, self.original[name], text) for name, text in self.prompts.items()]

    def _edit_rows(self) -> list[tuple[int, str, str, str]]:
        return [
            (
                step.iteration,
                {"commit": "kept", "reject": "rejected"}.get(step.decision, step.decision),
                step.edit.summary if step.edit else "",
                wording.evidence(step),
            )
            for step in self.edits
        ]
