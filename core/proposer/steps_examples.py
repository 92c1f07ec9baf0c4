"""Writes a set of examples in two steps each: invent an input, then write its output and check it."""

import random
import re
from dataclasses import dataclass, replace

from nightforge.concurrency import gather_or_cancel
from nightforge.errors import BadEdit, CallFailed
from nightforge.grading.checks import passes
from nightforge.models import Ask, Reply, Request
from nightforge.proposer.briefing import Briefing
from nightforge.proposer.steps_demands import Demand, Demands, reply_schema, targets
from nightforge.proposer.steps_talk import chat, job, one_line, repeats, stems, words
from nightforge.replies import without_thinking
from nightforge.spec.edit import Edit
from nightforge.spec.examples import Example, parse_examples, render_examples
from nightforge.spec.layout import CONSTRAINTS, EXAMPLES, SYSTEM_PROMPT, TOOL_ROUTING

PER_LABEL, MOST_LABELS = 2, 12
FEWEST = 4
"""The size of a set that has no labels to tell apart."""
TRIES = 2
OUTPUT_TOKENS = 256
HEAT = 0.7

_INVENT = "Write one short message that a user sends to the assistant."
_INVENTED = (
    (
        "Assistant: You sort emails for a school.\nTopic: absence\nCondition: The date is copied from the email",
        '"My son will be absent on 12 May."',
    ),
    (
        "Assistant: You help the guests of a hotel.\nTopic: wifi not working",
        '"Why is the wifi not working in my room?"',
    ),
    ("Assistant: You answer questions for a gym.\nTopic: membership price", '"How much does a membership cost?"'),
)
_OPENINGS = ("I", "My", "Can I", "How do I", "Why is my", "I need", "What is")
"""A first word in the user's voice keeps a small model from answering as the assistant, and varies the set."""


@dataclass(frozen=True)
class _Plan:
    """What one example is to show."""

    label: Demand | None
    condition: Demand | None
    openings: list[str]


class ExampleWriter:
    """Has a small model write few-shot examples, and keeps those that pass the checks."""

    def __init__(self, ask: Ask, briefing: Briefing, demands: Demands, rng: random.Random) -> None:
        self._ask, self._briefing, self._demands, self._rng = ask, briefing, demands, rng
        self._present = parse_examples(briefing.spec.get(EXAMPLES, ""))
        self._conditions = [
            demand
            for demand in demands.sometimes
            if not demands.classes or (len(demand.group.ids) > 1 and not demand.label)
        ][:FEWEST]
        self._taken = {words(example.input) for example in self._present}

    async def write(self) -> Edit:
        plans = self._plans()
        written = await gather_or_cancel(map(self._example, plans))
        examples = [example for example in written if example]
        if not examples:
            raise BadEdit("the model wrote no example that passes the checks")
        self._rng.shuffle(examples)
        shown = [demand for plan in plans for demand in (plan.label, plan.condition) if demand]
        failing = [demand for demand in self._demands.always + shown if demand.fails]
        return Edit(
            section=EXAMPLES,
            op="add",
            text=render_examples(examples, first=len(self._present) + 1),
            diagnosis="The agent has too little to imitate for: "
            + "; ".join(list(dict.fromkeys(demand.group.text for demand in failing))[:3]),
            targets=targets(failing),
        )

    def _plans(self) -> list[_Plan]:
        """A first set covers the passing classes too, or the agent would stop giving their labels."""
        labels = [demand for demand in self._demands.classes if demand.fails or not self._present][:MOST_LABELS]
        self._rng.shuffle(labels)
        plans = []
        # Each round pairs the labels with other conditions, so that the agent cannot take one for the other.
        for round_ in range(PER_LABEL if len(labels) > 1 else FEWEST):
            for n, label in enumerate(labels or [None], round_):
                condition = self._conditions[n % len(self._conditions)] if self._conditions else None
                plans.append(_Plan(label, condition, self._rng.sample(_OPENINGS, TRIES)))
        return plans

    async def _example(self, plan: _Plan) -> Example | None:
        if (message := await self._input(plan)) and (output := await self._output(plan, message)):
            return Example(message, output)
        return None

    async def _input(self, plan: _Plan) -> str:
        """The first usable message that names its topic, else the last usable one."""
        role, topic = job(self._briefing), plan.label.topic if plan.label else ""
        question = f"Assistant: {role}\nTopic: {topic or 'anything'}"
        # Naming what must be absent only makes a small model write it.
        if plan.condition and not plan.condition.is_absence:
            question += f"\nCondition: {plan.condition.group.text}"
        seen = [run.prompt for run in self._briefing.runs]
        if likes := seen or [example.input for example in self._present]:
            question += f"\nIn the style of: {' '.join(self._rng.choice(likes).split()[:30])}"
        usable = ""
        for attempt, opening in enumerate(plan.openings):
            line = await one_line(self._ask, _INVENT, _INVENTED, question, f'"{opening}', HEAT if attempt else None)
            message = line.strip('"\u201c\u201d ')
            echo = repeats(message, role, 4) or any(repeats(message, prompt, 4) for prompt in seen)
            if len(words(message)) < 3 or echo or words(message) in self._taken:
                continue
            self._taken.add(words(message))
            usable = message
            if not topic or stems(topic) & stems(message):
                break
        return usable

    async def _output(self, plan: _Plan, message: str) -> str:
        """The first output that passes its checks and makes up no number, else the last that passes."""
        needed = [*self._demands.always, *filter(None, [plan.label])]
        if exact := next((demand for demand in (*needed, plan.condition) if demand and demand.is_whole_reply), None):
            return exact.label
        prose = [self._briefing.spec.get(section, "") for section in (SYSTEM_PROMPT, TOOL_ROUTING, CONSTRAINTS)]
        rules = "\n".join(f"- {demand.group.text}" for demand in [*self._demands.always, *self._conditions])
        system = "\n\n".join(filter(None, [*prose, rules]))
        question = f"{message}\n\n({plan.label.group.text})" if plan.label else message
        usable = ""
        for attempt in range(TRIES):
            # A made-up value is most often one that the suite wants left empty, so the second try fixes those.
            fixed = needed + [demand for demand in self._conditions if attempt and demand.is_absence]
            heat = HEAT if attempt else None
            reply = await self._answer(Request(system, chat((), question), OUTPUT_TOKENS, heat, reply_schema(fixed)))
            output = without_thinking(reply.text)
            if reply.truncated or not all(passes(demand.group.check, output) for demand in needed):
                continue
            usable = output
            if _numbers(output) <= _numbers(question):
                break
        return usable

    async def _answer(self, request: Request) -> Reply:
        """The owner's schema may use keywords that the model's provider cannot enforce."""
        try:
            return await self._ask(request)
        except CallFailed:
            if request.schema is None:
                raise
            return await self._ask(replace(request, schema=None))


def _numbers(text: str) -> set[str]:
    return set(re.findall(r"\d+", text))
