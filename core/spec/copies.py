"""The rule against copying eval text into a spec, and its one exception: a whole training case as an example."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from nightforge.cases import Case
from nightforge.errors import BadEdit
from nightforge.spec.document import Spec
from nightforge.text import one_line, words

COPIED_WORDS = 8
"""This many words in a row from an eval prompt are a copy."""
SHORTEST_PROMPT = 4
"""A whole prompt of fewer words is a copy only as an example's input: "thank you" may stand in a rule."""
_EXAMPLE_INPUT = re.compile(r"^[-* ]*Input\**:((?:(?!^[-* ]*Input\**:).)*?)^[-* ]*Output\**:", re.M | re.S | re.I)
_PIECE = re.compile(r"(?<![^\n])(?:(?<=\n\n)(?:.+\n){1,2}.+\n\n|[-* ]*Input\**:.*\n.*\n?|.*\n?)", re.I)
"""A paragraph of two or three lines, an `Input:` line with the next, or else a line."""
COPIES = "it copies text from an eval prompt"
"""The whole reason when the prompt is held out. For a training prompt, the copied words follow."""
Words = tuple[str, ...]


class CopyRule:
    """Finds the text of a suite's prompts in edits and specs."""

    def __init__(self, training: Sequence[Case], held_out: Sequence[Case], allows_examples: bool = False) -> None:
        """With `allows_examples`, up to half of the training cases may be the inputs of examples."""
        self._most_examples = len(training) // 2 if allows_examples else 0
        self._training, self._held_out = _prompts(training), _prompts(held_out) - _prompts(training)
        wordings = {text for case in training for a in case.assertions for text in (a.text, a.check)}
        shown = {hash(phrase) for text in wordings for phrase in _phrases(text)}
        self._open = _telling_phrases(self._training) - shown
        self._hidden = _telling_phrases(self._held_out) - self._open - shown
        alike: dict[Words, list[Case]] = defaultdict(list)
        for case in training:
            alike[words(case.prompt)].append(case)
        # A prompt that goes with different files or variables stands for no one case.
        self._cases = {said: cases for said, cases in alike.items() if said and len({c.gist for c in cases}) == 1}

    def quoted_cases(self, spec: Spec) -> set[str]:
        """The keys of the training cases whose prompt is an example's input. They are no evidence for that spec."""
        return {case.key for said in _example_inputs(spec) for case in self._cases.get(said, ())}

    def may_be_example(self, case: Case) -> bool:
        return bool(self._most_examples) and words(case.prompt) in self._cases

    def quotes_a_prompt(self, text: str, spec: Spec) -> bool:
        """Whether a text has eval text that the spec does not have already."""
        return _quotes(text, spec, self._training, self._open) or self.quotes_held_out(text, spec)

    def quotes_held_out(self, text: str, spec: Spec) -> bool:
        """Whether it has text that only a held-out case has, beyond what the spec and its own training examples do."""
        examples = [said for said in _inputs_in(text) if said in self._training]
        return _quotes(text, spec, self._held_out, self._hidden, examples)

    def has_held_out_phrase(self, text: str) -> bool:
        """Whether it has words in a row that only a held-out case has, whatever the spec holds."""
        return any(hash(phrase) in self._hidden for phrase in _phrases(text))

    def without_held_out(self, text: str, spec: Spec) -> str:
        """A text less the examples or lines that match a held-out prompt, as invented ones often do by chance.

        A text that would lose half or more is returned as it is, to be refused.
        """
        pieces = _PIECE.findall(text)
        rest = "".join(piece for piece in pieces if not self.quotes_held_out(piece, spec))
        return rest if 2 * len(rest) > len(text) else text

    def check(self, spec: Spec, candidate: Spec) -> None:
        """Raises BadEdit for new eval text. Only text of a training case is named, and in the edit's own words."""
        inputs, text = _example_inputs(candidate), candidate.sent
        examples = inputs & self._cases.keys() if self._most_examples else set()
        fresh = inputs - _example_inputs(spec) - examples
        allowed = {phrase for said in (spec.sent, *map(" ".join, examples)) for phrase in _phrases(said)}
        new = [phrase for phrase in _phrases(text) if phrase not in allowed]
        if fresh & self._held_out or any(hash(phrase) in self._hidden for phrase in new):
            raise BadEdit(COPIES)
        if copied := sorted(fresh & self._training) or [phrase for phrase in new if hash(phrase) in self._open]:
            raise BadEdit(f'{COPIES}: "{one_line(" ".join(copied[0]), 200)}"')
        if examples and len(self.quoted_cases(candidate)) > max(self._most_examples, len(self.quoted_cases(spec))):
            raise BadEdit(f"at most {self._most_examples} training cases may be examples, to leave some as evidence")


def shares_a_phrase(one: str, other: str) -> bool:
    return not set(_runs(words(one), SHORTEST_PROMPT)).isdisjoint(_runs(words(other), SHORTEST_PROMPT))


def _prompts(cases: Iterable[Case]) -> set[Words]:
    """A templated prompt is mostly its template, so each variable's value counts as a prompt too."""
    return {
        words(text)
        for case in cases
        for text in (case.prompt, *(turn.text for turn in case.turns), *case.variables.values())
        if isinstance(text, str)
    } - {()}


def _telling_phrases(prompts: Iterable[Words]) -> set[int]:
    long_enough = (said for said in prompts if len(said) >= SHORTEST_PROMPT)
    return {hash(run) for said in long_enough for run in _runs(said, min(len(said), COPIED_WORDS))}


def _quotes(text: str, spec: Spec, prompts: set[Words], phrases: set[int], examples: Sequence[Words] = ()) -> bool:
    found = {phrase for phrase in _phrases(text) if hash(phrase) in phrases} | (_inputs_in(text) & prompts)
    known = (spec.sent, *map(" ".join, examples))
    return bool(found and found - _example_inputs(spec) - {phrase for said in known for phrase in _phrases(said)})


def _example_inputs(spec: Spec) -> set[Words]:
    """Those of FEW_SHOT_EXAMPLES, and of `Input:` and `Output:` pairs in any other part."""
    return {words(example.input) for example in spec.examples}.union(*map(_inputs_in, spec.sections.values()))


def _inputs_in(text: str) -> set[Words]:
    return set(map(words, _EXAMPLE_INPUT.findall(text)))


def _runs(said: Words, length: int) -> list[Words]:
    return [said[start : start + length] for start in range(len(said) - length + 1)]


def _phrases(text: str) -> list[Words]:
    said = words(text)
    return [run for length in range(COPIED_WORDS, SHORTEST_PROMPT - 1, -1) for run in _runs(said, length)]
