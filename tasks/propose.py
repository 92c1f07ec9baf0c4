"""propose: from a briefing to an edit."""

from nightforge.adapters.half_price.scope import calls_for
from nightforge.errors import BadEdit, CallFailed, Stop
from nightforge.night.decision import Proposal
from nightforge.night.edit_source import EditSource
from nightforge.proposer.briefing import Briefing
from nightforge.spec.document import Spec
from nightforge.tasks import night_task


@night_task("propose")
async def propose(source: EditSource, number: int, spec: Spec, briefing: Briefing, reuses_work: bool) -> Proposal:
    """Ask for this iteration's edit. The source remembers it by number, so a retry or a resumed night pays nothing."""
    try:
        with calls_for(f"proposal {number}"):
            return Proposal(edit=await source.edit_for(number, spec, briefing, reuses_work))
    except BadEdit as error:
        return Proposal(refusal=f"no usable edit: {error}")
    except CallFailed as error:
        return Proposal(error=f"the proposer failed: {error}")
    except Stop as stop:
        return Proposal(stopped=stop.reason)
