"""apply: from a spec and an edit to a candidate."""

from collections.abc import Sequence

from nightforge.errors import BadEdit
from nightforge.night.decision import Candidate, Refusal
from nightforge.night.edit_source import EditSource
from nightforge.spec.document import Spec
from nightforge.spec.edit import Edit
from nightforge.tasks import night_task


@night_task("apply")
async def apply(source: EditSource, spec: Spec, edit: Edit, others: Sequence[Edit]) -> Candidate | Refusal:
    """The edited spec, in memory, or why the edit is not allowed. A refused edit costs no run.

    `others` are the edits of the iterations that overlap with this one.
    """
    if any(other.fingerprint == edit.fingerprint for other in others):
        return Refusal("refused: the same edit is being tested")
    try:
        edited = source.candidate(spec, edit)
    except BadEdit as error:
        return Refusal(f"refused: {error}")
    return Candidate(edited, source.is_cheaper(spec, edited), source.history.removes_owners_text(spec, edited))
