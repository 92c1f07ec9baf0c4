"""A suite's cases and assertions, as the product uses them."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from nightforge.attachments import Attachment, from_file
from nightforge.errors import BadInput
from nightforge.files import MEGABYTE, digest, read_bytes, read_text, shown
from nightforge.grading import checks
from nightforge.grading.answers import AnswerCheck
from nightforge.grading.classes import LabelSet
from nightforge.grading.extract import Extractor
from nightforge.grading.metrics import Metric
from nightforge.grading.probes import Probe
from nightforge.grading.promptfoo import PromptfooCheck
from nightforge.grading.records import Record
from nightforge.models import Message
from nightforge.text import gist

_EXACT = ("equals ", "iequals ")


@dataclass(frozen=True)
class Assertion:
    """One weighted statement on which a run scores from 0 to 1, decided by code or by a judge model."""

    id: str
    text: str
    weight: float
    guard: bool
    negate: bool
    test: checks.Test | None
    probe: Probe | None
    check: str
    """The code check in one line, or "" when there is none with a value."""
    grader_model: str | None
    metric: Metric | None = None
    extract: Extractor | None = None
    promptfoo: PromptfooCheck | None = None
    in_set: tuple[str, float] | None = None
    """The name of the case's assertions that pass together, and the weighted mean score at which they do."""

    def graded_text(self, output: str) -> str | None:
        """The piece of an output that this assertion grades. None when `extract` finds none."""
        try:
            return self.extract.find(output) if self.extract else output
        except TimeoutError:
            return None

    rubric: bool = False
    """Whether the judge gives a grade, where it would give a verdict."""
    threshold: float | None = None
    """The least grade that passes a rubric. Without one, the grade is partial credit."""

    @property
    def judged(self) -> bool:
        return not (self.test or self.probe or self.metric or (self.promptfoo and not self.promptfoo.judged))

    @property
    def statement(self) -> str:
        """What a passing output does."""
        return f"NOT: {self.text}" if self.negate and not self.check else self.text

    @property
    def wording(self) -> str:
        return " ".join(self.statement.casefold().split()).rstrip(".")


@dataclass(frozen=True)
class Case:
    """One eval case: a prompt, its context, and the assertions on the answer."""

    id: int | str
    key: str
    """Made from what the agent is given, so that it survives reordering and renumbering."""
    prompt: str
    expected_output: str
    held_out: bool
    assertions: tuple[Assertion, ...]
    turns: tuple[Message, ...] = ()
    """What comes before the prompt. The agent answers each user message that no scripted answer follows."""
    variables: Mapping[str, Any] = field(default_factory=dict)
    files: tuple[tuple[str, Path], ...] = ()
    """Each file's name in the run's folder, and where it is."""
    labels: LabelSet = field(default_factory=LabelSet, compare=False, repr=False)
    """The suite's labels: those of its `label` checks, or else its short expected outputs."""
    promptfoo_test: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)
    """The description and metadata that a promptfoo check may read."""

    @property
    def right_answer(self) -> str:
        """The right label or answer, spelt as `answer` spells it. Empty when the case states none."""
        test = self._answered.test
        return test.accepted[0] if isinstance(test, AnswerCheck) else self.expected_output.strip()

    def answer(self, output: str) -> str | None:
        """The label, number or short answer that an output gives, after `extract` and after any reasoning.

        A label is spelt as the suite spells it. None means that the output has no clear answer.
        """
        assertion = self._answered
        if (text := assertion.graded_text(output)) is None:
            return None
        if isinstance(assertion.test, AnswerCheck):
            given = assertion.test.read(text)
            return self.right_answer if given in assertion.test.accepted else given
        return self.labels.exactly(text) if assertion.check.startswith(_EXACT) else self.labels.read(text)

    @property
    def _answered(self) -> Assertion:
        """The assertion that checks the answer itself."""
        return max(
            self.assertions,
            key=lambda a: (not a.negate, isinstance(a.test, AnswerCheck), a.check.startswith(_EXACT), bool(a.extract)),
        )

    @property
    def example(self) -> Record:
        """The case as a row, for the owner's functions: its variables, id, prompt and expected output."""
        variables = deepcopy(dict(self.variables))
        own = {"prompt": self.prompt, "expected_output": self.expected_output, "vars": variables}
        return Record({"id": self.id} | variables | own)

    @property
    def commands(self) -> list[str]:
        return list(dict.fromkeys(a.probe.command for a in self.assertions if a.probe and a.probe.command))

    @property
    def is_timed(self) -> bool:
        return any(a.probe and a.probe.timed for a in self.assertions)

    @property
    def transcript(self) -> str:
        """The prompt, after whatever the case scripts before it."""
        return "\n\n".join(
            [*(f"{turn.role}: {turn.text}" for turn in self.turns), "user: " * bool(self.turns) + self.prompt]
        )

    @cached_property
    def attachments(self) -> tuple[Attachment, ...]:
        """The files that are images or PDFs."""
        return tuple(filter(None, (from_file(name, path) for name, path in self.files)))

    @property
    def other_files(self) -> list[tuple[str, Path]]:
        attached = {attachment.name for attachment in self.attachments}
        return [(name, path) for name, path in self.files if name not in attached]

    def message_with_files(self) -> Message:
        """The prompt for an agent that has no folder to find them in."""
        texts = (f'<file name="{name}">\n{_text_of(path)}\n</file>' for name, path in self.other_files)
        return Message("user", "\n\n".join([self.prompt, *texts]), attachments=self.attachments)

    @property
    def gist(self) -> str:
        """Equal for cases that give the agent the same input, apart from letter case and punctuation."""
        variables = sorted((name, gist(str(value))) for name, value in self.variables.items())
        return digest(gist(self.transcript), variables, [str(path) for _, path in self.files])

    def judged_only(self) -> Case:
        return replace(self, assertions=tuple(assertion for assertion in self.assertions if assertion.judged))

    @property
    def weight(self) -> float:
        return sum(assertion.weight for assertion in self.assertions)


def _text_of(path: Path) -> str:
    if b"\0\0" in read_bytes(path, 100 * MEGABYTE)[:4096]:
        raise BadInput(f"{shown(path)} is neither text nor a PNG, JPEG, GIF, WebP or PDF. Convert it to one of those.")
    return read_text(path)
