"""Turning the training cases that a proposer names into few-shot examples with the right output."""

from collections.abc import Iterable, Sequence

from nightforge.cases import Case
from nightforge.errors import BadEdit
from nightforge.grading import checks
from nightforge.proposer.briefing import ProposedEdit
from nightforge.results import Run
from nightforge.spec.copies import CopyRule
from nightforge.spec.document import Spec
from nightforge.spec.edit import Edit
from nightforge.spec.examples import Example, render_examples
from nightforge.spec.layout import EXAMPLES
from nightforge.templates import PLACEHOLDER, fill

LONGEST_EXAMPLE = 4000
"""In characters, input and output together."""


class CaseExamples:
    """Knows a right output for each training case that was solved or has a label."""

    def __init__(self, training: Sequence[Case], rule: CopyRule) -> None:
        self._cases, self._rule = {str(case.id): case for case in training}, rule
        self._solved: dict[str, str] = {}

    def remember(self, runs: Iterable[tuple[Case, Run]]) -> None:
        self._solved |= {case.key: run.output for case, run in runs if run.output and run.passed and all(run.passed)}

    def example(self, case: Case, spec: Spec) -> Example | None:
        """None unless the case's whole input is its prompt, and a right output is known."""
        if not self._rule.may_be_example(case) or case.turns or case.files:
            return None
        used = (fill(match[0], case.variables) for match in PLACEHOLDER.finditer(spec.sent))
        if any(not PLACEHOLDER.fullmatch(value) and value not in case.prompt for value in used):
            return None
        output = self._solved.get(case.key) or _labelled(case)
        fits = output and len(case.prompt + output) <= LONGEST_EXAMPLE and not PLACEHOLDER.search(case.prompt + output)
        return Example(case.prompt, output) if fits else None

    def written_out(self, proposed: Edit, spec: Spec) -> Edit:
        """The edit with each named case after its text. Raises BadEdit for a case that cannot be an example."""
        edit = Edit.model_validate(proposed.model_dump())
        names = dict.fromkeys(proposed.examples if isinstance(proposed, ProposedEdit) and edit.op != "delete" else ())
        examples = []
        for name in names:
            if not (example := name in self._cases and self.example(self._cases[name], spec)):
                raise BadEdit("`examples` may name only cases that the briefing marks with can_be_example")
            examples.append(example)
        if not examples:
            return edit
        plain = (f"Input: {example.input}\nOutput: {example.output}" for example in examples)
        text = render_examples(examples) if edit.section == EXAMPLES else "\n\n".join(plain)
        return edit.model_copy(update={"text": f"{edit.text.strip()}\n\n{text}".strip()})


def _labelled(case: Case) -> str:
    """The right answer, if it passes the case's checks as it stands. For a judge it may only describe an answer."""
    answer = case.right_answer
    for assertion in case.assertions:
        text = assertion.graded_text(answer)
        if assertion.judged or text is None:
            return ""
        if assertion.test and checks.grade(assertion.test, text)[0] != (not assertion.negate):
            return ""
    return answer
