"""report: from a night that has landed to its result, recorded as finished."""

import asyncio

from nightforge.night.night import Night
from nightforge.night.result import night_result
from nightforge.report.content import Report
from nightforge.results import now
from nightforge.stores.records import publish
from nightforge.stores.reports import report_at_end
from nightforge.stores.retention import prune
from nightforge.tasks import night_task


@night_task("report")
async def report(night: Night, unproven: str | None) -> Report:
    """Record the night's result and drop its working state. It only reads `night`, and each step is safe to repeat."""
    return await asyncio.to_thread(_report, night, unproven)


def _report(night: Night, unproven: str | None) -> Report:
    result = night_result(night, unproven)
    ended = {"status": "finished", "ended_at": now(), "last_spec": night.spec.digest, "result": result}
    night.history.save(record := night.record.model_copy(update=ended))
    night.publisher.store.carry(night.state if result.withheld else None)
    night.publisher.store.clear()
    publish(night.history, night.agent_id)
    night.agent.recall.thaw()
    if days := night.spec.config.keep_outputs_days:
        prune(night.history, days, night.agent_id)
    return report_at_end(night.history, record)
