"""The proposer for small models. Code chooses the kind of edit, and the model only ever takes one small step."""

import random
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from functools import partial

from nightforge.errors import BadEdit
from nightforge.grading.checks import passes
from nightforge.models import Ask
from nightforge.proposer.briefing import Briefing
from nightforge.proposer.steps_demands import Demand, Demands, lost, targets
from nightforge.proposer.steps_examples import MOST_LABELS, ExampleWriter
from nightforge.proposer.steps_retrieval import retrieval_edits
from nightforge.proposer.steps_rules import FAITHFUL, command, definitions, format_rule, overlap, rules_of, verbatim
from nightforge.proposer.steps_talk import job, words
from nightforge.spec.edit import Edit
from nightforge.spec.examples import parse_examples, render_examples
from nightforge.spec.layout import CONSTRAINTS, EXAMPLES, SECTIONS, SYSTEM_PROMPT

MOVES_PER_PROPOSAL = 3
MOST_EXAMPLES = 32

# A move promises the lost weight that it aims at, times the factor of its kind. They only set the order.
FIRST_EXAMPLES, MORE_EXAMPLES, BAD_EXAMPLE = 1.0, 0.4, 2.0
FORMAT, RULE, REWORDING, PRUNING = 2.0, 0.5, 0.3, 0.01
WEAR = 0.5
"""Each use of a move multiplies its promise by this."""


@dataclass(frozen=True)
class _Move:
    name: str
    promise: float
    make: Edit | Callable[[], Awaitable[Edit]]


class StepsProposer:
    """A proposer for small models, which builds an edit from many short calls."""

    def __init__(self, ask: Ask, seed: int) -> None:
        self._ask, self._seed = ask, seed
        self._uses: Counter[str] = Counter()

    async def __call__(self, briefing: Briefing) -> Edit:
        rng = random.Random(f"{self._seed} {len(briefing.tried)} {self._uses.total()}")
        demands = Demands.of(briefing)
        moves = [*self._example_moves(briefing, demands, rng), *self._rule_moves(briefing, demands)]
        moves += [_Move(edit.text, demands.lost * factor, edit) for factor, edit in retrieval_edits(briefing)]
        moves = [move for move in moves if not (isinstance(move.make, Edit) and _was_tried(move.make, briefing))]
        rng.shuffle(moves)
        if briefing.mode == "explore":
            moves.sort(key=lambda move: self._uses[move.name])
        else:
            moves.sort(key=lambda move: -move.promise * WEAR ** self._uses[move.name])
        refusal = BadEdit("no small step is left to try")
        for move in moves[:MOVES_PER_PROPOSAL]:
            self._uses[move.name] += 1
            try:
                edit = move.make if isinstance(move.make, Edit) else await move.make()
            except BadEdit as error:
                refusal = error
                continue
            if not _was_tried(edit, briefing):
                return edit
        raise refusal

    def _example_moves(self, briefing: Briefing, demands: Demands, rng: random.Random) -> Iterator[_Move]:
        if EXAMPLES not in briefing.editable:
            return
        examples = parse_examples(briefing.spec.get(EXAMPLES, ""))
        if demands.lost and len(examples) < MOST_EXAMPLES:
            writer = ExampleWriter(self._ask, briefing, demands, rng)
            yield _Move("examples", demands.lost * (MORE_EXAMPLES if examples else FIRST_EXAMPLES), writer.write)
        for example in examples:
            broken = [
                d for d in demands.always if d.fails and d.group.check and not passes(d.group.check, example.output)
            ]
            why = f"An example goes against: {broken[0].group.text}" if broken else "An example may mislead the agent"
            find = (
                example.input
                if briefing.spec[EXAMPLES].count(example.input) == 1
                else render_examples([example]).partition("\n")[2]
            )
            edit = Edit(section=EXAMPLES, op="delete", find=find, diagnosis=why, targets=targets(broken))
            yield _Move("drop bad" if broken else "drop", lost(broken) * BAD_EXAMPLE or demands.lost * PRUNING, edit)

    def _rule_moves(self, briefing: Briefing, demands: Demands) -> Iterator[_Move]:
        sections = [section for section in (CONSTRAINTS, SYSTEM_PROMPT) if section in briefing.editable]
        sections = sections or [name for name in briefing.editable if name not in SECTIONS]
        if not sections:
            return
        present = {rule: section for section in sections for rule in rules_of(briefing.spec.get(section, ""))}
        undefined = [d for d in demands.classes if not any(f'"{d.label}"' in rule for rule in present)][:MOST_LABELS]
        if lost(undefined) and not self._uses["define"]:
            yield _Move("define", lost(undefined) * RULE, partial(self._define, briefing, sections[0], undefined))
        for demand in (demand for demand in demands.always + demands.sometimes if demand.fails):
            text = demand.group.text
            if (form := format_rule(demand)) and demand in demands.always:
                # A reply in the wrong form fails its other checks too, and a line costs less than examples.
                if form not in present:
                    promise = demands.lost * (1 - demand.group.pass_rate) * FORMAT
                    yield _Move(f"rule {text}", promise, _added(sections[0], form, demand))
            elif old := next((rule for rule in present if overlap(rule, text) >= FAITHFUL), None):
                edit = Edit(
                    section=present[old],
                    op="replace",
                    find=old,
                    text=verbatim(demand),
                    diagnosis=f"A rule covers this, and the agent still misses it: {text}",
                    targets=targets([demand]),
                )
                if edit.text != old:
                    yield _Move(f"reword {text}", lost([demand]) * REWORDING, edit)
            elif not self._uses[f"rule {text}"]:
                yield _Move(f"rule {text}", lost([demand]) * RULE, partial(self._add_rule, sections[0], demand))
        for rule, section in present.items():
            edit = Edit(section=section, op="delete", find=rule, diagnosis="A rule may distract the agent")
            yield _Move("delete", demands.lost * PRUNING, edit)

    async def _add_rule(self, section: str, demand: Demand) -> Edit:
        return _added(section, await command(self._ask, demand), demand)

    async def _define(self, briefing: Briefing, section: str, classes: list[Demand]) -> Edit:
        return Edit(
            section=section,
            op="add",
            text=await definitions(self._ask, job(briefing), classes),
            diagnosis="The agent mixes up its labels, and no rule says what each is for",
            targets=targets(classes),
        )


def _added(section: str, rule: str, demand: Demand) -> Edit:
    diagnosis = f"No rule asks for this: {demand.group.text}"
    return Edit(section=section, op="add", text=f"- {rule}", diagnosis=diagnosis, targets=targets([demand]))


def _was_tried(edit: Edit, briefing: Briefing) -> bool:
    ours = (edit.op, words(edit.find), words(edit.text))
    return any((tried.op, words(tried.find), words(tried.text)) == ours for tried in briefing.tried)
