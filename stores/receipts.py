"""Signed receipts, each holding the hash of the one before.

A chain cannot show that its end was cut off. So its head goes into each commit's message, and into a git ref.
"""

import mmap
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from typing import TYPE_CHECKING, Any

import rfc8785
from pydantic import BaseModel, ConfigDict
from pydantic_core import from_json, to_json

from nightforge.results import Iteration, now
from nightforge.stores.keys import as_text, signing_key
from nightforge.stores.project import Project

if TYPE_CHECKING:
    from nightforge.stores.repo import Repo

FORMAT = 1
TRAILER = "Nightforge-Receipt"
_BOUND = {"iteration", "night_id", "decision", "reason", "score", "gain", "odds", "odds_needed", "runs", "calls"}


@dataclass(frozen=True)
class Head:
    """A receipt's number, hash and key, which git keeps to show where a chain ended."""

    number: int
    hash: str
    key: str

    def __str__(self) -> str:
        return f"{self.number} {self.hash} {self.key}"

    @classmethod
    def parse(cls, text: str | None) -> Head | None:
        parts = (text or "").split()
        return cls(int(parts[0]), *parts[1:]) if len(parts) == 3 and parts[0].isdecimal() else None


class Receipt(BaseModel):
    """A signed record of one decision or served task."""

    model_config = ConfigDict(extra="forbid", strict=True)

    format: int
    agent_id: str
    number: int
    previous: str | None
    made_at: str
    kind: str
    facts: dict[str, Any]
    key: str
    signature: str = ""

    @property
    def signed(self) -> bytes:
        """Everything but the signature, as RFC 8785 JSON."""
        return rfc8785.dumps(self.model_dump(exclude={"signature"}))

    @property
    def head(self) -> Head:
        return Head(self.number, sha256(self.signed).hexdigest(), self.key)

    @property
    def line(self) -> bytes:
        return self.model_dump_json().encode() + b"\n"


class Chain:
    """An agent's file of receipts, `decisions` or `served`. The caller lets in one writer at a time."""

    def __init__(self, project: Project, agent_id: str, name: str = "decisions") -> None:
        self._project, self.agent_id = project, agent_id
        self.path = project.root / ".nightforge" / "receipts" / agent_id / f"{name}.jsonl"
        self._ref = f"refs/nightforge/receipts/{agent_id}/{name}"

    def draft(self, *records: tuple[str, Mapping[str, Any]]) -> list[Receipt]:
        """The next receipts, each from a kind and its facts. After a cut they go on from git's head, so it shows."""
        key = signing_key(self._project)
        name, drafts = as_text(key.public_key()), []
        heads = [head for head in (self.anchor(), self._last()) if head and head.key == name]
        head = max(heads, key=lambda head: head.number, default=None)
        for kind, facts in records:
            receipt = Receipt(
                format=FORMAT,
                agent_id=self.agent_id,
                number=head.number + 1 if head else 1,
                previous=head.hash if head else None,
                made_at=now().isoformat(),
                kind=kind,
                facts=as_json(facts),
                key=name,
            )
            receipt.signature = as_text(key.sign(receipt.signed))
            head = receipt.head
            drafts.append(receipt)
        return drafts

    def append(self, receipts: Sequence[Receipt]) -> None:
        """Safe to repeat."""
        self.write(receipts)
        if self._last() == receipts[-1].head:
            self.update_anchor()

    def write(self, receipts: Sequence[Receipt]) -> None:
        """Those that the file lacks. Half a line, as a full disk leaves it, is written over."""
        last = self._last()
        if new := [r for r in receipts if not last or last.key != r.key or r.number > last.number]:
            self._project.state("receipts", self.agent_id)
            with self.path.open("ab") as file:
                file.truncate(self._tail()[1])
                file.write(b"".join(receipt.line for receipt in new))
                file.flush()
                os.fsync(file.fileno())

    def update_anchor(self) -> None:
        """Point git's ref at the file's end. It never moves back, which would hide a cut."""
        head, old = self._last(), self.anchor()
        if (repo := self.repo) and head and not (old and old.key == head.key and old.number >= head.number):
            repo.run("update-ref", self._ref, repo.run("hash-object", "-w", "--stdin", stdin=str(head)).strip())

    def add(self, kind: str, **facts: Any) -> Receipt:
        self.append(receipts := self.draft((kind, facts)))
        return receipts[0]

    def anchor(self) -> Head | None:
        return Head.parse(self.repo.ask("cat-file", "blob", self._ref)) if self.repo else None

    def lines(self) -> Iterator[bytes]:
        """A line without its end is being written, or never was."""
        if self.path.exists():
            with self.path.open("rb") as file:
                yield from (line for line in file if line.endswith(b"\n"))

    @cached_property
    def repo(self) -> Repo | None:
        from nightforge.stores.repo import Repo

        return Repo(self._project) if self._project.has_git else None

    def _last(self) -> Head | None:
        try:
            return Receipt.model_validate_json(self._tail()[0]).head
        except ValueError:
            return None

    def _tail(self) -> tuple[bytes, int]:
        """The last whole line, and where it ends."""
        if not self.path.exists() or not self.path.stat().st_size:
            return b"", 0
        with self.path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            end = data.rfind(b"\n") + 1
            return data[data.rfind(b"\n", 0, max(0, end - 1)) + 1 : end], end


def with_head(message: str, receipt: Receipt) -> str:
    """A commit message, which ends in trailers, with one more."""
    return f"{message}{TRAILER}: {receipt.head}\n"


def fingerprint(text: str) -> str:
    """Of a file or an output, whatever line ends a checkout gives it."""
    return sha256(text.replace("\r\n", "\n").encode(errors="replace")).hexdigest()


def step_facts(step: Iteration) -> dict[str, Any]:
    """What a receipt says of an iteration, and the history must go on saying."""
    return dict(as_json(step.model_dump(include={*_BOUND, "cost_usd", "edit"}) | {"diff": fingerprint(step.diff)}))


def as_json(value: object) -> Any:
    """RFC 8785 has no NaN or infinity."""
    return from_json(to_json(value, inf_nan_mode="null"))
