"""What a briefing's assertions ask for, sorted in code, since a small model cannot work it out."""

import copy
import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from nightforge.proposer.briefing import Briefing, Failing

MOST = 0.8
"""An assertion made of this share of the cases is taken to hold for every reply."""
_WHOLE_REPLY = ("equals", "iequals", "label")
_PART_OF_REPLY = ("contains", "icontains", "starts_with")


@dataclass(frozen=True)
class Demand:
    """A group of assertions, with its check taken apart."""

    group: Failing
    kind: str = ""
    """Empty for a judged assertion and for a negated check."""
    value: Any = None

    @classmethod
    def of(cls, group: Failing) -> Demand:
        kind, _, value = group.check.partition(" ")
        return cls(group) if kind in ("", "not") else cls(group, kind, json.loads(value or "null"))

    @property
    def field(self) -> tuple[str, Any] | None:
        """The JSON path that the check fixes, and the value."""
        if self.kind != "json_field" or not isinstance(self.value, dict):
            return None
        if "path" in self.value:
            return (self.value["path"], self.value["equals"]) if "equals" in self.value else None
        return next(iter(self.value.items())) if len(self.value) == 1 else None

    @property
    def label(self) -> str:
        """The name that the reply has to give, if any."""
        wanted = self.field[1] if self.field else self.value if self.kind in _WHOLE_REPLY + _PART_OF_REPLY else None
        return wanted if isinstance(wanted, str) else ""

    @property
    def topic(self) -> str:
        return self.label.replace("_", " ")

    @property
    def is_whole_reply(self) -> bool:
        return self.kind in _WHOLE_REPLY and bool(self.label)

    @property
    def is_one_answer(self) -> bool:
        """Whether it is a single case's answer, which teaches nothing about any other."""
        return len(self.group.ids) == 1 and (self.is_whole_reply or self.field is not None)

    @property
    def is_absence(self) -> bool:
        """Whether it asks that something be left out."""
        return self.group.check.startswith("not ") or (self.field is not None and not self.field[1])

    @property
    def fails(self) -> bool:
        return self.group.pass_rate < 1


@dataclass(frozen=True)
class Demands:
    """Each list has the most lost weight first."""

    always: list[Demand]
    """Asked of every reply."""
    classes: list[Demand]
    """Rival labels, of which a reply gives one."""
    sometimes: list[Demand]
    """The rest of what a rule or an example can teach."""
    lost: float
    """The weight that all of the failing assertions lose."""

    @classmethod
    def of(cls, briefing: Briefing) -> Demands:
        demands = [Demand.of(group) for group in (*briefing.failing, *briefing.holding)]
        cases = briefing.cases or max((len(demand.group.ids) for demand in demands), default=0)
        always = [d for d in demands if len(d.group.ids) >= MOST * cases and d.kind != "label"]
        rivals: dict[str, list[Demand]] = defaultdict(list)
        for demand in demands:
            if demand.label and demand not in always:
                rivals[demand.field[0] if demand.field else demand.kind].append(demand)
        # An extracted value differs in every case, and a label comes back.
        families = [family for family in rivals.values() if len(family) > 1 and _repeats(family) >= len(family) / 2]
        classes = max(families, key=_repeats, default=[])
        sometimes = [demand for demand in demands if demand not in always + classes and not demand.is_one_answer]
        return cls(always, classes, sometimes, lost(demands))


def _repeats(family: list[Demand]) -> int:
    return sum(len(demand.group.ids) - 1 for demand in family)


def lost(demands: Iterable[Demand]) -> float:
    return sum(demand.group.weight * (1 - demand.group.pass_rate) for demand in demands)


def targets(demands: Iterable[Demand]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(id_ for demand in demands if demand.fails for id_ in demand.group.ids))


def reply_schema(demands: Iterable[Demand]) -> dict[str, Any] | None:
    """The JSON schema that these checks give a reply, with the fields that they fix filled in."""
    demands = list(demands)
    schema: dict[str, Any] | None = copy.deepcopy(next((d.value for d in demands if d.kind == "json_schema"), None))
    if schema and "properties" in schema:
        # A check's keys come sorted, and `required` keeps the owner's order.
        keys = [key for key in schema.get("required", ()) if key in schema["properties"]]
        schema["properties"] = dict.fromkeys(keys) | schema["properties"]
    for path, wanted in (demand.field for demand in demands if demand.field):
        node = schema or {}
        for step in path.split("."):
            node = node.get("properties", {}).get(step, {})
        if node:
            node.clear()
            node["enum"] = [wanted]
    return schema
