"""One proposed change to one section of a spec."""

from __future__ import annotations

from typing import Literal

from pydantic import BaseModel, ConfigDict


class Edit(BaseModel):
    """`add` appends `text`. `replace` swaps `find` for `text`, or the whole section without `find`. `delete` drops `find`."""

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True)

    section: str
    op: Literal["add", "replace", "delete"]
    find: str = ""
    text: str = ""
    diagnosis: str = ""
    targets: tuple[str, ...] = ()
    """Ids of the assertions that the edit aims at."""

    @property
    def summary(self) -> str:
        """The edit in one short line."""
        words = " ".join((self.text or self.find).split()).removeprefix("- ")
        return f"{self.op} in {self.section}: {words if len(words) <= 80 else words[:77] + '...'}"
