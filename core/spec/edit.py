"""One proposed change to one section of a spec."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from nightforge.files import digest
from nightforge.spec.layout import SECTIONS, section_name
from nightforge.spec.subject import LONGEST_SUBJECT, subject_for
from nightforge.text import one_line


class Edit(BaseModel):
    """`add` appends `text`; `delete` drops `find`; `replace` swaps `find`, or else the whole section, for `text`."""

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True)

    section: str
    op: Literal["add", "replace", "delete"]
    find: str = ""
    text: str = ""
    diagnosis: str = ""
    targets: tuple[str, ...] = ()
    """Ids of the assertions that the edit aims at."""
    subject: str = Field("", exclude_if=lambda subject: not subject)
    """What it does, in a few words. A dump has it only when it is given, since older receipts bind dumps without it."""

    @model_validator(mode="before")
    @classmethod
    def _null_is_absent(cls, values: Any) -> Any:
        return {k: v for k, v in values.items() if v is not None} if isinstance(values, dict) else values

    @field_validator("section")
    @classmethod
    def _in_capitals(cls, name: str) -> str:
        """A part's name keeps its letter case."""
        return section_name(name) if section_name(name) in SECTIONS else name.strip("[] ")

    @field_validator("subject")
    @classmethod
    def _on_one_line(cls, subject: str) -> str:
        return one_line(subject, LONGEST_SUBJECT)

    @property
    def rewrites(self) -> bool:
        """Whether it replaces the whole of its part."""
        return self.op == "replace" and not self.find.strip()

    @property
    def removed(self) -> str:
        """The text that it names to be taken out."""
        return self.find or (self.text if self.op == "delete" else "")

    @property
    def added(self) -> str:
        return "" if self.op == "delete" else self.text

    @property
    def summary(self) -> str:
        """What the edit does, in one short line: the proposer's words, or else some made from the edit."""
        return self.subject or subject_for(self.section, self.op, self.find, self.text)

    @property
    def fingerprint(self) -> str:
        """Equal for edits that differ only in spacing or a bullet."""
        return digest(self.section, self.op, *(part.lstrip("-* ").split() for part in (self.find, self.text)))
