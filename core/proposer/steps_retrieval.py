"""Edits to RETRIEVAL_CONFIG. Code writes them from what retrieval is seen to bring."""

from collections.abc import Iterator

from nightforge.proposer.briefing import Briefing
from nightforge.spec.config import RetrievalConfig
from nightforge.spec.edit import Edit
from nightforge.spec.layout import RETRIEVAL_CONFIG

SCRAP = 80
"""Characters below which a passage seldom holds a whole fact."""
LIKELY, WORTH_A_TRY = 4.0, 0.35


def retrieval_edits(briefing: Briefing) -> Iterator[tuple[float, Edit]]:
    """Each with the factor of its promise."""
    if RETRIEVAL_CONFIG not in briefing.editable:
        return
    targets = tuple(id_ for group in briefing.failing for id_ in group.ids)

    def edit(why: str, **settings: object) -> Edit:
        text = "\n".join(f"{key}: {value}" for key, value in settings.items())
        return Edit(section=RETRIEVAL_CONFIG, op="add", text=text, diagnosis=why, targets=targets)

    linking = edit("An answer may need two texts that share a name", follow_links="true")
    if not (seen := briefing.retrieval):  # the agent has episodes alone
        if linking.text not in briefing.spec.get(RETRIEVAL_CONFIG, ""):
            yield WORTH_A_TRY, linking
        return
    now, usual = seen.settings, RetrievalConfig()
    mends: dict[str, object] = {}
    if seen.found_nothing > 0.2:
        mends |= {"similarity_threshold": 0} if now.similarity_threshold else {}
        mends |= {} if now.retrieval_k else {"retrieval_k": usual.retrieval_k}
    if now.chunk_size < SCRAP or 0 < seen.passage_characters < SCRAP / 2:
        mends |= {"chunk_strategy": usual.chunk_strategy, "chunk_size": usual.chunk_size}
    if mends:
        why = f"Retrieval brings nothing for {seen.found_nothing:.0%} of prompts, or only scraps"
        yield LIKELY, edit(why, **mends)
        return
    yield WORTH_A_TRY, edit("The passage that is needed may rank too low", retrieval_k=min(20, 2 * now.retrieval_k + 1))
    if now.retrieval_k > 1:
        yield WORTH_A_TRY, edit("Other passages may distract the agent", retrieval_k=now.retrieval_k // 2)
        unlinking = edit("Linked passages may push out better ones", follow_links="false")
        yield WORTH_A_TRY, unlinking if now.follow_links else linking
    for strategy in (other for other in ("paragraph", "section") if other != now.chunk_strategy):
        yield WORTH_A_TRY, edit("Chunks may mix subjects, or split one", chunk_strategy=strategy)
