"""The specs of a night: its starting spec with any subset of its edits."""

from collections.abc import Mapping
from functools import lru_cache

from nightforge.errors import BadEdit
from nightforge.search.record import Edits
from nightforge.spec.apply import apply_edit
from nightforge.spec.document import Spec
from nightforge.spec.edit import Edit
from nightforge.templates import PLACEHOLDER


class SpecBuilder:
    """Applies edits in the order of their iterations."""

    def __init__(self, start: Spec, edits: Mapping[int, Edit], max_size: int) -> None:
        self._start, self._max_size, self.edits = start, max(max_size, start.size), dict(edits)
        self._applied = lru_cache(512)(self._apply)

    def __getitem__(self, edits: Edits) -> Spec:
        spec = self._applied(tuple(sorted(edits)))
        assert spec, "only edits that fit together are run or kept"
        return spec

    def fits(self, edits: Edits) -> bool:
        """Whether these edits can be applied together. Each is allowed alone, but two may clash or add up."""
        spec = self._applied(tuple(sorted(edits)))
        return bool(spec and spec.size <= self._max_size and _placeholders(spec) == _placeholders(self._start))

    def overwritten_by(self, edit: Edit) -> set[int]:
        """The earlier edits that leave no trace under this one, because it rewrites their whole section."""
        return {number for number, other in self.edits.items() if edit.rewrites and other.section == edit.section}

    def _apply(self, numbers: tuple[int, ...]) -> Spec | None:
        if not numbers:
            return self._start
        try:
            return (before := self._applied(numbers[:-1])) and apply_edit(before, self.edits[numbers[-1]])
        except BadEdit:
            return None


def _placeholders(spec: Spec) -> set[object]:
    return set(PLACEHOLDER.findall(spec.sent))
